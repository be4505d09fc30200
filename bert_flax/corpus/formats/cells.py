"""From CSV, TSV and workbooks to rows of cells, for the corpus and the tasks alike."""

import collections
import csv
import io
import itertools
import re
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

from bert_flax import text
from bert_flax.errors import UserError
from bert_flax.files import Path

Line = tuple[int, str]
Row = tuple[int, list[str]]  # the number of its first line, and its cells; none if it is blank

ONE_COLUMN = "\x1f"  # a separator that no text has, so that only a CSV's quotes are read
QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
UNCLOSED = 'a quote is not closed. Within quotes, write one as ""'
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_UNPACKED_BYTES = 500_000_000

_ADVICE = "Save it as CSV, which has no limit."


class Verbatim(str):
    """A line whose cells keep their leading spaces and line breaks, since offsets count them."""

    end: str

    def __new__(cls, with_end: str) -> Self:
        line = super().__new__(cls, with_end.rstrip("\r\n"))
        line.end = with_end[len(line) :]
        return line


class QuotedRow(NamedTuple):
    cells: list[str]
    further: list[Line]  # the lines after the first that its quoted cells take


class LineReader:
    """Lines with look-ahead, to find where a quoted cell that spans several lines ends."""

    def __init__(self, lines: Iterable[Line]) -> None:
        csv.field_size_limit(text.MAX_CHARACTERS)
        self._stream = iter(lines)
        self._ahead = collections.deque[Line]()

    def __iter__(self) -> Iterator[Line]:
        while line := self._ahead.popleft() if self._ahead else next(self._stream, None):
            yield line

    def following(self) -> Iterator[str]:
        yield from (line for _, line in self._ahead)
        for line in self._stream:
            self._ahead.append(line)
            yield line[1]

    def take_row(
        self, first: str, separator: str, *, width: int = 0, skips: bool = True, strict: bool = True
    ) -> QuotedRow | None:
        """Take the row that starts at `first`. None if its quotes stay open or `width` is wrong.

        `skips` drops the spaces after a separator. Without `strict`, text may follow a quote.
        """
        lines = itertools.chain([first], self.following())
        ended = (line + getattr(line, "end", "\n") for line in lines)
        reader = csv.reader(ended, delimiter=separator, skipinitialspace=skips, strict=strict)
        try:
            cells = next(reader)
        except csv.Error:
            return None
        if width and len(cells) != width:
            return None
        return QuotedRow(cells, [self._ahead.popleft() for _ in range(reader.line_num - 1)])


def unquoted(cell: str, is_quoted: bool) -> str:
    """The cell without its outer quotes, if `is_quoted` or if it has doubled quotes inside."""
    quoted = QUOTED.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted and (is_quoted or '""' in quoted[1]) else cell


def read_sheets(path: Path) -> dict[str, list[Row]]:
    """The rows of each sheet that is neither hidden nor empty, by the sheet's name."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with text.opened(path) as file:
        content = file.read(MAX_UNPACKED_BYTES + 1)
    try:
        if _unpacked_size(content) > MAX_UNPACKED_BYTES:
            raise UserError(f"{path} unpacks to over {MAX_UNPACKED_BYTES:,} bytes. {_ADVICE}")
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {
            sheet.name: book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
            for sheet in book.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
        }
    except (CalamineError, zipfile.BadZipFile, OSError) as error:
        raise UserError(
            f"{path} is cut short, or cannot be read as a workbook ({error}). Save it again, "
            "without a password. If it is text, name it .csv."
        ) from None
    rows = {name: list(enumerate(map(_cells, values), 1)) for name, values in sheets.items()}
    return {name: rows[name] for name in rows if any(cells for _, cells in rows[name])}


def _unpacked_size(content: bytes) -> int:
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return len(content)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return sum(part.file_size for part in archive.infolist())


def _cells(values: list[Any]) -> list[str]:
    cells = [_as_typed(value) for value in values]
    return cells if any(cell.strip() for cell in cells) else []


def _as_typed(value: Any) -> str:
    """A cell's value as the sheet shows it: `3` and not `3.0`, with at most 15 digits."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else f"{value:.15g}"
    return str(value).lower() if isinstance(value, bool) else str(value)
