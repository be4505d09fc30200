"""JSON Lines, JSON, Parquet and TFDS as a corpus: a document for each record, from its text."""

import contextlib
import functools
import itertools
import json
import struct
from collections.abc import Iterator
from typing import Any

from bert_flax import text
from bert_flax.corpus.formats.fields import (
    SAMPLE_RECORDS,
    json_values,
    named_column,
    opened_parquet,
    text_field,
)
from bert_flax.corpus.formats.record import (
    Document,
    RawDocument,
    check_size,
    lines,
    paragraphs,
    whole_file,
)
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError, first_line, suggestion
from bert_flax.files import Path

# An object with a longer string beside its array is a record: an article with its tags, say.
_LONGEST_NOTE = 100
_FRAME = struct.Struct("<Q4x")  # a TFRecord's length, and that length's checksum


def read_jsonl(source: Source, path: Path) -> Iterator[RawDocument]:
    filled = ((number, line) for number, line in lines(source, path) if line.strip())
    start = list(itertools.islice(filled, SAMPLE_RECORDS))
    sample = []
    for _, line in start:
        with contextlib.suppress(UserError):  # it is reported when its record is parsed
            sample.append(text.json_object(line, ""))
    name = str(path)
    field = text_field(sample, source.fields)
    parse = functools.partial(_document, source, field)
    return (
        RawDocument(f"{name}:{n}", line, parse, field) for n, line in itertools.chain(start, filled)
    )


def read_json(source: Source, path: Path) -> Iterator[RawDocument]:
    advice = f"If it is in another form, set {source.setting('format')}."
    values = list(itertools.islice(json_values(path, whole_file(source, path), advice), 2))
    if len(values) != 1:
        raise UserError(f"{path}: not valid JSON (it must hold one value). {advice}")
    items = _items(source, values[0][1])
    sample = [item for item in items[:SAMPLE_RECORDS] if isinstance(item, dict)]
    field = text_field(sample, source.fields)
    parse = functools.partial(_document, source, field)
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
    arrays = [found for found in inner if isinstance(found, list)]
    has_prose = any(isinstance(found, str) and len(found) > _LONGEST_NOTE for found in inner)
    return arrays[0] if len(arrays) == 1 and not has_prose else [value]


def _document(source: Source, field: str, line: str, where: str) -> Document:
    advice = f"Set {source.setting('field')}."
    return paragraphs(text.field(text.json_object(line, where), field, where, advice), where)


def read_parquet(source: Source, path: Path) -> Iterator[RawDocument]:
    with opened_parquet(path) as table:
        column = _column(source, path, table)
        batches = table.iter_batches(64, columns=[column], use_threads=False)
        values = (value for batch in batches for value in batch[0].to_pylist())
        for row, value in enumerate(values, 1):
            yield RawDocument(f"{path}, row {row}", value, paragraphs, column)


def _column(source: Source, path: Path, table: Any) -> str:
    names = table.schema_arrow.names
    index = named_column(names, source.fields)
    if index is not None:
        return names[index]
    first = next(table.iter_batches(SAMPLE_RECORDS, use_threads=False), None)
    field = text_field(first.to_pylist() if first else [], source.fields)
    advice = f"Set {source.setting('field')}."
    return text.field({name: name for name in names}, field, str(path), advice)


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
            value = text.field(example, field, where, f"Set {source.setting('field')}.")
            yield RawDocument(where, value, paragraphs)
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
