"""Spreadsheets: a document a row, of every visible sheet that has a column of text."""

import itertools
from collections.abc import Iterator

from bert_flax.corpus.formats.cells import read_sheets
from bert_flax.corpus.formats.record import RawDocument, with_warning
from bert_flax.corpus.formats.table import Row, table_records
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError
from bert_flax.files import Path


def read_xlsx(source: Source, path: Path) -> Iterator[RawDocument]:
    tables, refusals = [], []
    for name, sheet in read_sheets(path).items():
        rows = (Row(number, cells) for number, cells in sheet if cells)
        try:
            tables.append(table_records(source, f"{path}, sheet {name}", ", row ", rows))
        except UserError as error:
            refusals.append(error)
    if refusals and not tables:
        raise refusals[0]
    warning = " ".join(f"A sheet is left out: {refusal}" for refusal in refusals)
    return with_warning(itertools.chain(*tables), warning)
