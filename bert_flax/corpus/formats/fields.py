"""Records with named fields, for the corpus and the tasks alike: JSON, Parquet, and their names."""

import contextlib
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

from bert_flax import text
from bert_flax.errors import UserError
from bert_flax.files import Path

Field = str | int  # a name, or a place counted from 1

SAMPLE_RECORDS = 200
_CLEAR_LEAD = 3
_FILLED = re.compile(r"\S")
_NOT_PROSE = re.compile(r"[!-~]*|(?=.*\d).{,20}")  # an address, a label, an id or a date


def whole_text(path: Path, most_bytes: int, encoding: str, encoding_advice: str) -> str:
    """A JSON file's content. An export is often one line, and longer than `text.lines` allows."""
    with text.opened(path) as file:
        raw = file.read(most_bytes + 1)
    if len(raw) > most_bytes:
        raise UserError(
            f"{path} is read whole, and has over {most_bytes:,} bytes. Save it as JSON Lines or "
            "Parquet, which have no limit."
        )
    try:
        return raw.decode(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        number = raw.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise UserError(
            f"{path}:{number}: this is not {encoding} text. {encoding_advice}"
        ) from None


def json_values(path: Path, content: str, advice: str) -> Iterator[tuple[int, Any]]:
    """Each value with its first line's number. There may be several, as `jq` prints them."""
    decoder = json.JSONDecoder()
    number = 1
    start = end = 0
    while filled := _FILLED.search(content, end):
        number += content.count("\n", start, filled.start())
        start = filled.start()
        try:
            value, end = decoder.raw_decode(content, start)
        except json.JSONDecodeError as error:
            problem = f"{error.msg}: column {error.colno}"
            raise UserError(
                f"{path}:{error.lineno}: not valid JSON ({problem}). {advice}"
            ) from None
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path}:{number}: not valid JSON ({error}). {advice}") from None
        yield number, value


@contextlib.contextmanager
def opened_parquet(path: Path) -> Iterator[Any]:
    """The `ParquetFile`. Damage that shows while it is read becomes a message that names it."""
    import pyarrow.parquet  # slow to import

    with opened_arrow(path) as file:
        yield pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)


@contextlib.contextmanager
def opened_arrow(path: Path) -> Iterator[IO[bytes]]:
    """A file for pyarrow to read."""
    import pyarrow

    with text.opened(path) as file:
        try:
            yield file
        except (pyarrow.ArrowException, UnicodeError) as error:
            raise UserError(
                f"{path} is cut short, or is not Parquet ({error}). Fetch it again; from a git "
                "repository, with `git lfs pull`."
            ) from None


def plain_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().lower()


def named_column(names: Sequence[str], fields: Iterable[Field]) -> int | None:
    """The index of the first of `fields` that is among the columns, in any letter case."""
    plain = list(map(plain_name, names))
    for field in fields:
        if isinstance(field, int):
            if field <= len(names):
                return field - 1
        elif field in names:
            return names.index(field)
        elif plain_name(field) in plain:
            return plain.index(plain_name(field))
    return None


def clear_column(rows: Iterable[Sequence[Any]]) -> int | None:
    """The index of the column that has far more prose than any other, if one has.

    It must lead in both characters and bytes. Otherwise, in a table of translations, one language
    could win only because of its script.
    """
    columns: dict[int, set[str]] = {}
    for row in rows:
        for index, value in enumerate(row):
            if isinstance(value, str) and not _NOT_PROSE.fullmatch(value.strip()):
                columns.setdefault(index, set()).add(value)
    prose = {index: "".join(values) for index, values in columns.items()}
    if not prose:
        return None
    best = max(prose, key=lambda index: len(prose[index]))
    longest = prose.pop(best)
    is_clear = all(
        size(longest) >= _CLEAR_LEAD * size(other)
        for other in prose.values()
        for size in (len, _bytes)
    )
    return best if is_clear else None


def text_field(sample: Sequence[Mapping[str, Any]], fields: Sequence[Field]) -> str:
    """The field to read in records like these. If they lack it, reading a record reports that."""
    names = list(dict.fromkeys(name for record in sample for name in record))
    index = named_column(names, fields)
    if index is None and list(fields) == ["text"]:
        index = clear_column([record.get(name) for name in names] for record in sample)
    return str(fields[0]) if index is None else names[index]


def _bytes(prose: str) -> int:
    return len(prose.encode(errors="replace"))
