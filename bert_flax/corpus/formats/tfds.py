"""A prepared TensorFlow Datasets set, read without TensorFlow or the network."""

import itertools
import struct
from collections.abc import Iterator
from typing import Any

import tensorflow_datasets as tfds

from bert_flax import text
from bert_flax.corpus.formats.fields import text_field
from bert_flax.corpus.formats.record import RawDocument, check_size, paragraphs
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError, first_line, suggestion
from bert_flax.files import Path

_FRAME = struct.Struct("<Q4x")  # a TFRecord's length, and that length's checksum


def read_tfds(source: Source) -> Iterator[RawDocument]:
    folder, field = source.tfds_folder(), ""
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
    if builder.info.file_format in tfds.core.FileFormat.with_random_access():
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
