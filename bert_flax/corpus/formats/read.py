"""From a source to its records: plain text, JSON, Parquet and TFDS here, and others elsewhere."""

import contextlib
import functools
import importlib
import itertools
import json
import logging
import random
import struct
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

import regex

from bert_flax import files, text
from bert_flax.corpus.formats import detect, fields, record
from bert_flax.corpus.formats.fields import SAMPLE_RECORDS, named_column, text_field
from bert_flax.corpus.formats.record import Document, RawDocument, check_size, paragraphs
from bert_flax.corpus.formats.tabular import Line, peek
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError, first_line, suggestion
from bert_flax.files import Path

log = logging.getLogger(__name__)

_FEWEST_TO_WARN = 10  # lines; fewer may be a list in an article
# An object with a longer string beside its array is a record: an article with its tags, say.
_LONGEST_NOTE = 100
_LEAST_SHARE = 200_000  # words from one file: about what one block of a download holds
# In scripts without spaces, three letters count as a word.
_UNSPACED = regex.compile(r"[\p{lb=ID}\p{lb=SA}\p{Tibetan}]{1,3}")
_FRAME = struct.Struct("<Q4x")  # a TFRecord's length, and that length's checksum
# Where a format's `read_NAME` is, if not here. Its library is imported only if it is used.
_MODULES = {
    **dict.fromkeys(("csv", "tsv", "xlsx"), "table"),
    **dict.fromkeys(("mediawiki", "wikiextractor"), "wikipedia"),
    **dict.fromkeys(("html", "warc"), "web"),
}


def records(
    source: Source,
    paths: Sequence[Path] | None = None,
    *,
    quiet: bool = False,
    said: set[str] | None = None,
) -> Generator[RawDocument]:
    """The records of all the source's files, or of `paths` among them.

    What was detected in a file, such as its column of text, is logged unless `quiet` is set.
    `said` collects those messages, so that several calls give each only once.
    """
    if source.format == "tfds":
        yield from read_tfds(source)
        return
    said = set() if said is None else said
    for path in paths or source.files():
        name = source.format_of(path)
        module = importlib.import_module(f"{__package__}.{_MODULES.get(name, 'read')}")
        stream = getattr(module, f"read_{name}")(source, path)
        for first in stream:
            notes = {_choice(source, name, first): logging.INFO, first.warning: logging.WARNING}
            for note, level in notes.items():
                if note and note not in said and not quiet:
                    said.add(note)
                    log.log(level, "%s: %s", path, note)
            yield first
            yield from stream


def wanted_records(source: Source) -> Iterator[RawDocument]:
    """All the source's records, or those that make up its `words`.

    Each file gives its share from its start. They come in a shuffled order, since a few words are
    taken from only some of them.
    """
    if not source.words:
        yield from records(source)
        return
    paths = source.files()[: 1 if source.format == "tfds" else None]
    random.Random(0).shuffle(paths)
    sizes = list(map(files.size, paths))
    unread = sum(sizes)
    wanted = source.words
    said = set[str]()
    for path, size in zip(paths, sizes, strict=True):
        enough = wanted - max(_LEAST_SHARE, wanted * size / max(unread, 1))
        unread -= size
        with contextlib.closing(records(source, [path], said=said)) as stream:
            for raw in stream:
                yield raw
                wanted -= _words_in(raw)
                if wanted <= 0:
                    return
                if wanted <= enough:
                    break


def _words_in(raw: RawDocument) -> int:
    with contextlib.suppress(UserError):  # it is reported when its record is cleaned
        return len(_UNSPACED.sub(" w ", " ".join(raw.document())).split())
    return 0


def _choice(source: Source, name: str, first: RawDocument) -> str:
    """A message about what was detected in a file and not set in the config, or nothing."""
    if name == "numbered" and not source.format:
        return f"its lines' numbers are left out. {source.setting('format: text')} keeps them."
    if first.field and source.fields == ("text",) and fields.plain_name(str(first.field)) != "text":
        which = f"column {first.field}" if isinstance(first.field, int) else f"`{first.field}`"
        return f"the text is taken from {which}. {source.setting('field')} chooses another."
    return ""


def read_text(source: Source, path: Path) -> Iterator[RawDocument]:
    """Plain text, with a paragraph on each line. It gets a warning if the lines may hold more."""
    opening, lines = _with_opening(source, path)
    warning = ""
    if not source.format and all("\t" in line.strip() for line in opening):
        advice = f"To read one column, set {source.setting('field')}."
        warning = f"its lines have tabs, and are read whole. {advice}"
    if detect.has_id_cells(opening) or (not source.format and detect.counts_up(opening)):
        advice = f"If they only count the lines, set {source.setting('format: numbered')}."
        warning = f"the numbers that open its lines are kept as text. {advice}"
    documents = _documents(source, path, lines)
    return record.with_warning(documents, warning if len(opening) >= _FEWEST_TO_WARN else "")


def read_numbered(source: Source, path: Path) -> Iterator[RawDocument]:
    opening, lines = _with_opening(source, path)
    return _documents(source, path, detect.without_numbers(lines, opening))


def _with_opening(source: Source, path: Path) -> tuple[list[str], Iterator[Line]]:
    start, lines = peek(record.lines(source, path), detect.OPENING_LINES)
    return [line for _, line in start if line.strip()], lines


def _documents(source: Source, path: Path, numbered: Iterable[Line]) -> Iterator[RawDocument]:
    advice = f"Put a blank line between documents, or set {source.setting('documents: line')}."
    name_of_file = str(path)
    document: list[str] = []
    size = start = 0
    for number, line in numbered:
        blank = not line.strip()
        ends = source.documents == "line" or (blank and source.documents == "blank-line")
        if not blank or (document and not ends):
            start = start if document else number
            size += len(line) + 1
            document.append(line)
            check_size(size, f"{name_of_file}:{number}", advice)
        if ends and document:
            yield RawDocument(f"{name_of_file}:{start}", "\n".join(document), paragraphs)
            document = []
            size = 0
    if document:
        yield RawDocument(f"{name_of_file}:{start}", "\n".join(document), paragraphs)


def read_jsonl(source: Source, path: Path) -> Iterator[RawDocument]:
    filled = ((number, line) for number, line in record.lines(source, path) if line.strip())
    start, lines = peek(filled, SAMPLE_RECORDS)
    sample = []
    for _, line in start:
        with contextlib.suppress(UserError):  # it is reported when its record is parsed
            sample.append(text.json_object(line, ""))
    name = str(path)
    field = text_field(sample, source.fields)
    parse = functools.partial(_from_json, source, field)
    return (RawDocument(f"{name}:{number}", line, parse, field) for number, line in lines)


def read_json(source: Source, path: Path) -> Iterator[RawDocument]:
    advice = f"If it is in another form, set {source.setting('format')}."
    values, _ = peek(fields.json_values(path, record.whole_file(source, path), advice), 2)
    if len(values) != 1:
        raise UserError(f"{path}: not valid JSON (it must hold one value). {advice}")
    items = _items(source, values[0][1])
    sample = [item for item in items[:SAMPLE_RECORDS] if isinstance(item, dict)]
    field = text_field(sample, source.fields)
    parse = functools.partial(_from_json, source, field)
    for number, item in enumerate(items, 1):
        where = f"{path}, item {number}"
        if isinstance(item, dict):
            yield RawDocument(where, json.dumps(item, ensure_ascii=False), parse, field)
        else:
            yield RawDocument(where, item, paragraphs)


def _items(source: Source, value: Any) -> list[Any]:
    """An object is one record, unless it only wraps an array of them, as {"data": [...]} does."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    named = named_column(list(value), source.fields)
    inner = list(value.values()) if named is None else [list(value.values())[named]]
    arrays = [part for part in inner if isinstance(part, list)]
    has_prose = any(isinstance(part, str) and len(part) > _LONGEST_NOTE for part in inner)
    return arrays[0] if len(arrays) == 1 and not has_prose else [value]


def _from_json(source: Source, field: str, line: str, where: str) -> Document:
    return paragraphs(_value(source, text.json_object(line, where), field, where), where)


def _value(source: Source, values: dict[str, Any], field: str, where: str) -> Any:
    return text.field(values, field, where, f"Set {source.setting('field')}.")


def read_parquet(source: Source, path: Path) -> Iterator[RawDocument]:
    with fields.opened_parquet(path) as table:
        names = {name: name for name in table.schema_arrow.names}
        sample = [names]
        if named_column(list(names), source.fields) is None:  # the other columns may be large
            first = next(table.iter_batches(SAMPLE_RECORDS, use_threads=False), None)
            sample = first.to_pylist() if first else []
        column = _value(source, names, text_field(sample, source.fields), str(path))
        batches = table.iter_batches(64, columns=[column], use_threads=False)
        values = (value for batch in batches for value in batch[0].to_pylist())
        for row, value in enumerate(values, 1):
            yield RawDocument(f"{path}, row {row}", value, paragraphs, column)


def read_tfds(source: Source) -> Iterator[RawDocument]:
    """A prepared TensorFlow Datasets set, read without TensorFlow or the network."""
    import tensorflow_datasets as tfds  # slow to import

    folder = source.tfds_folder()
    field = ""
    try:
        builder = tfds.builder_from_directory(folder)
        if source.split not in (splits := builder.info.splits):
            hint = suggestion(source.split, map(str, splits))
            advice = f"Set {source.setting('split')}."
            raise UserError(f"{folder} has no split `{source.split}`. {hint} {advice}")
        for number, example in enumerate(_examples(builder, source.split), 1):
            where = f"{folder}, example {number}"
            field = field or text_field([example], source.fields)
            yield RawDocument(where, _value(source, example, field, where), paragraphs)
    except UserError:
        raise
    except Exception as error:  # TFDS, ArrayRecord and protobuf have no one type for this
        raise UserError(f"{folder} is cut short or cannot be read: {first_line(error)}") from None


def _examples(builder: Any, split: str) -> Iterator[dict[str, Any]]:
    from tensorflow_datasets.core import FileFormat

    if builder.info.file_format in FileFormat.with_random_access():
        return iter(builder.as_data_source(split))
    # Google's prepared copies are TFRecords, which TFDS itself reads only through TensorFlow.
    shards = builder.info.splits[split]
    records = itertools.chain(*map(_tfrecords, shards.filepaths, shards.shard_lengths))
    return map(builder.info.features.deserialize_example_np, records)


def _tfrecords(path: Path, count: int) -> Iterator[bytes]:
    with text.opened(path) as file:
        for _ in range(count):
            if len(frame := file.read(_FRAME.size)) < _FRAME.size:
                raise EOFError
            (size,) = _FRAME.unpack(frame)
            check_size(size, str(path))
            record, checksum = file.read(size), file.read(4)
            if len(checksum) < 4:
                raise EOFError
            yield record
