"""Spreadsheets: a document a row, of every sheet that has a column of text."""

import io
import itertools
import zipfile
from collections.abc import Iterator

from python_calamine import CalamineError, CalamineWorkbook

from bert_flax.corpus.formats.record import RawDocument, whole_file, with_warning
from bert_flax.corpus.formats.table import Row, table_records
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError
from bert_flax.files import Path

MAX_UNPACKED_BYTES = 500_000_000
_ADVICE = "Save it as CSV, which has no limit."


def read_xlsx(source: Source, path: Path) -> Iterator[RawDocument]:
    tables, refusals = [], []
    for name, rows in _sheets(path).items():
        try:
            tables.append(table_records(source, f"{path}, sheet {name}", ", row ", iter(rows)))
        except UserError as error:
            refusals.append(error)
    if refusals and not tables:
        raise refusals[0]
    warning = " ".join(f"A sheet is left out: {refusal}" for refusal in refusals)
    return with_warning(itertools.chain(*tables), warning)


def _sheets(path: Path) -> dict[str, list[Row]]:
    """The workbook's sheets that are not empty."""
    file, sheets = io.BytesIO(whole_file(path, _ADVICE)), {}
    try:
        _check_unpacked_size(path, file)
        book = CalamineWorkbook.from_filelike(file)
        for name in book.sheet_names:
            values = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            rows = (Row(number, list(map(_cell, row))) for number, row in enumerate(values, 1))
            sheets[name] = [row for row in rows if any(map(str.strip, row.cells))]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is cut short, or is not a spreadsheet: {error}") from None
    return {name: rows for name, rows in sheets.items() if rows}


def _check_unpacked_size(path: Path, file: io.BytesIO) -> None:
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise UserError(f"{path} unpacks to over {MAX_UNPACKED_BYTES:,} bytes. {_ADVICE}")
    file.seek(0)


def _cell(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
