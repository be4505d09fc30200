"""Workbooks of Excel and LibreOffice."""

import io
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from bert_flax import text
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.datasets.forms.cells import Row

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_sheets(path: Path) -> dict[str, list[Row]]:
    """The rows of each sheet that is neither hidden nor empty, by the sheet's name."""
    with text.opened(path) as file:
        content = io.BytesIO(file.read())
    try:
        book = CalamineWorkbook.from_filelike(content)
        sheets = {
            sheet.name: book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
            for sheet in book.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
        }
    except (CalamineError, OSError) as error:
        raise UserError(
            f"{path} cannot be read as a workbook ({error}). Save it again, without a password. "
            "If it is text, name it .csv."
        ) from None
    rows = {name: list(enumerate(map(_cells, values), 1)) for name, values in sheets.items()}
    return {name: rows[name] for name in rows if any(cells for _, cells in rows[name])}


def _cells(values: list[Any]) -> list[str]:
    cells = [_as_typed(value) for value in values]
    return cells if any(cell.strip() for cell in cells) else []


def _as_typed(value: Any) -> str:
    """A cell's value as the sheet shows it: `3` and not `3.0`, with at most 15 digits."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else f"{value:.15g}"
    return str(value).lower() if isinstance(value, bool) else str(value)
