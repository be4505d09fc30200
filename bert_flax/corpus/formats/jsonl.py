"""JSON Lines, with a document a line, and JSON, with a document for each item of an array."""

import contextlib
import functools
import itertools
import json
from collections.abc import Iterator
from typing import Any

from bert_flax import text
from bert_flax.corpus.formats.fields import SAMPLE_RECORDS, named_column, text_field
from bert_flax.corpus.formats.record import (
    Document,
    RawDocument,
    lines,
    paragraphs,
    whole_file,
)
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError
from bert_flax.files import Path

# An object with a longer string beside its array is a record: an article with its tags, say.
_LONGEST_NOTE = 100


def read_jsonl(source: Source, path: Path) -> Iterator[RawDocument]:
    filled = ((number, line) for number, line in lines(source, path) if line.strip())
    start, sample = list(itertools.islice(filled, SAMPLE_RECORDS)), []
    for _, line in start:
        with contextlib.suppress(UserError):  # it is reported when its record is parsed
            sample.append(text.json_object(line, ""))
    name, field = str(path), text_field(sample, source.fields)
    parse = functools.partial(_document, source, field)
    return (
        RawDocument(f"{name}:{n}", line, parse, field) for n, line in itertools.chain(start, filled)
    )


def read_json(source: Source, path: Path) -> Iterator[RawDocument]:
    items = _items(source, _load(source, path))
    sample = [item for item in items[:SAMPLE_RECORDS] if isinstance(item, dict)]
    field = text_field(sample, source.fields)
    parse = functools.partial(_document, source, field)
    for number, item in enumerate(items, 1):
        where = f"{path}, item {number}"
        if isinstance(item, dict):
            yield RawDocument(where, json.dumps(item, ensure_ascii=False), parse, field)
        else:
            yield RawDocument(where, item, paragraphs)


def _load(source: Source, path: Path) -> Any:
    content = whole_file(path, "Save it as JSON Lines, which has no limit.")
    encoding = source.encoding or "utf-8"
    try:
        return json.loads(content.decode(encoding).removeprefix("\ufeff"))
    except UnicodeError:
        advice = f"Set {source.setting('encoding')} to the one that it was saved in."
        raise UserError(f"{path}: this is not {encoding} text. {advice}") from None
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"{path}: not valid JSON ({error}). If it is in another form, set "
            f"{source.setting('format')}."
        ) from None


def _items(source: Source, value: Any) -> list[Any]:
    """An object is one record, unless it only wraps an array of them, as {"data": [...]} does."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    named = named_column(list(value), source.fields)
    inner = list(value.values()) if named is None else [list(value.values())[named]]
    arrays = [found for found in inner if isinstance(found, list)]
    has_prose = any(isinstance(found, str) and len(found) > _LONGEST_NOTE for found in inner)
    return arrays[0] if len(arrays) == 1 and not has_prose else [value]


def _document(source: Source, field: str, line: str, where: str) -> Document:
    advice = f"Set {source.setting('field')}."
    return paragraphs(text.field(text.json_object(line, where), field, where, advice), where)
