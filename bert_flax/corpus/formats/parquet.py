"""Parquet: a document a row."""

from collections.abc import Iterator

import pyarrow
import pyarrow.parquet

from bert_flax import text
from bert_flax.corpus.formats.fields import SAMPLE_RECORDS, named_column, text_field
from bert_flax.corpus.formats.record import RawDocument, paragraphs
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError
from bert_flax.files import Path


def read_parquet(source: Source, path: Path) -> Iterator[RawDocument]:
    with text.opened(path) as file:
        try:
            table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            column = _column(source, path, table)
            batches = table.iter_batches(64, columns=[column], use_threads=False)
            values = (value for batch in batches for value in batch[0].to_pylist())
            for row, value in enumerate(values, 1):
                yield RawDocument(f"{path}, row {row}", value, paragraphs, column)
        except (pyarrow.ArrowException, UnicodeError) as error:
            raise UserError(f"{path} is cut short, or is not Parquet: {error}") from None


def _column(source: Source, path: Path, table: pyarrow.parquet.ParquetFile) -> str:
    names = table.schema_arrow.names
    if (index := named_column(names, source.fields)) is not None:
        return names[index]
    first = next(table.iter_batches(SAMPLE_RECORDS, use_threads=False), None)
    field = text_field(first.to_pylist() if first else [], source.fields)
    advice = f"Set {source.setting('field')}."
    return text.field({name: name for name in names}, field, str(path), advice)
