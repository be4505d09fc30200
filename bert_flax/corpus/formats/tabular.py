"""From CSV, TSV and workbooks to rows of cells, for the corpus and the tasks alike.

Separators, quotes and the rows that may be a header are found here. Callers say which header they
want, and what a bad row costs.
"""

import collections
import csv
import io
import itertools
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self, TypeVar

from bert_flax import text
from bert_flax.errors import UserError
from bert_flax.files import Path

Line = tuple[int, str]
Cells = list[str]
Row = tuple[int, Cells]  # the number of its first line, and its cells; none if it is blank
IsSkipped = Callable[[int, str], bool] | None  # asked of each line that would start a row
T = TypeVar("T")

SEPARATORS = "\t,;|"
ROWS_ABOVE_HEADER = 10
DECLARED = re.compile(r'"?sep=([,;|\t])"?[,;]*')  # a first line that Excel understands
ONE_COLUMN = "\x1f"  # a separator that no text has, so that only a CSV's quotes are read
QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
UNCLOSED = 'a quote is not closed. Within quotes, write one as ""'
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_UNPACKED_BYTES = 500_000_000

_QUOTED_IN_LINE = re.compile(r'(?<![^\t\n])"((?:[^"\t\n]|"")*+)"(?![^\t\n])')
# A sample may end inside a cell, before its closing quote.
_QUOTED_OVER_LINES = re.compile(r'(?<![^\t\n])"((?:[^"]|"")*+)(?:"(?![^\t\n])|\Z)')


class Verbatim(str):
    """A line whose cells keep their leading spaces and line breaks, since offsets count them."""

    end: str

    def __new__(cls, with_end: str) -> Self:
        line = super().__new__(cls, with_end.rstrip("\r\n"))
        line.end = with_end[len(line) :] or "\n"
        return line


class Unclosed(list[str]):
    """In place of a row's cells: its whole line, in which a quote opens and never closes."""


def peek(items: Iterable[T], count: int | None) -> tuple[list[T], Iterator[T]]:
    """The first `count` items, or all for None, and the whole stream with them in it."""
    rest = iter(items)
    start = list(itertools.islice(rest, count))
    return start, itertools.chain(start, rest)


class _LineReader:
    """Lines with look-ahead, to find where a quoted cell that spans several lines ends."""

    def __init__(self, lines: Iterable[Line], is_skipped: IsSkipped) -> None:
        csv.field_size_limit(text.MAX_CHARACTERS)
        self._stream = iter(lines)
        self._is_skipped = is_skipped
        self._ahead = collections.deque[Line]()

    def __iter__(self) -> Iterator[Line]:
        while line := self._ahead.popleft() if self._ahead else next(self._stream, None):
            if not (self._is_skipped and self._is_skipped(*line)):
                yield line

    def following(self) -> Iterator[str]:
        yield from (line for _, line in self._ahead)
        for line in self._stream:
            self._ahead.append(line)
            yield line[1]

    def take_row(self, first: str, separator: str, trims: bool, width: int = 0) -> Cells | None:
        """Take the row that starts at `first`. None if its quotes stay open or `width` is wrong."""
        lines = itertools.chain([first], self.following())
        ended = (line + getattr(line, "end", "\n") for line in lines)
        reader = csv.reader(ended, delimiter=separator, skipinitialspace=trims, strict=True)
        try:
            cells = next(reader)
        except csv.Error:
            return None
        if width and len(cells) != width:
            return None
        for _ in range(reader.line_num - 1):
            self._ahead.popleft()
        return cells


def split_rows(
    lines: Iterable[Line], separator: str, *, trims: bool = False, is_skipped: IsSkipped = None
) -> Iterator[Row]:
    """The rows of a CSV, whose quoted cells may hold separators and line breaks.

    Spaces after a separator other than a tab are dropped in a row with quotes, or with `trims` in
    any, unless its line is `Verbatim`.
    """
    reader = _LineReader(lines, is_skipped)
    quoted_cell = re.compile(f'(?:^|[{separator}])( *)"(?:[^"]|"")*+')
    for number, line in reader:
        if trims or '"' in line:
            # Spaces before an opening quote are never part of the cell.
            keeps_spaces = isinstance(line, Verbatim) and not any(quoted_cell.findall(line))
            row = reader.take_row(line, separator, separator != "\t" and not keeps_spaces)
            cells = Unclosed([line]) if row is None else row
        else:
            cells = line.split(separator)
        yield number, cells if any(map(str.strip, cells)) else []


def tabbed_rows(
    lines: Iterable[Line], is_quoted: bool, width: int, is_skipped: IsSkipped = None
) -> Iterator[Row]:
    """The rows of a TSV, in which a quote is just text unless the file `is_quoted`.

    A quote joins lines only into a row of `width` cells, and not if they are whole rows already.
    """
    reader = _LineReader(lines, is_skipped)
    for number, line in reader:
        cells = line.split("\t")
        if '"' not in line:
            yield number, cells
            continue
        joined = None
        if width and any(cell.startswith('"') and not QUOTED.fullmatch(cell) for cell in cells):
            after = next((line for line in reader.following() if line.strip()), "")
            if is_quoted or not len(cells) == after.count("\t") + 1 == width:
                joined = reader.take_row(line, "\t", False, width)
        yield number, joined or [unquoted(cell, is_quoted) for cell in cells]


def are_quoted(lines: Iterable[Line], *, joins_lines: bool) -> bool:
    """Whether a program put the quotes around a TSV's cells, so that they are no part of it."""
    content = "\n".join(line for _, line in lines if line.strip())
    if '"' not in content:
        return False
    pattern = _QUOTED_OVER_LINES if joins_lines else _QUOTED_IN_LINE
    quoted = pattern.findall(content)
    bare = pattern.sub("", content)
    if not quoted or '"' in bare:
        return False
    if any('""' in cell for cell in quoted):
        return True
    if any("\n" in cell or "\t" in cell for cell in quoted):  # unless the lines are whole rows
        return len({line.count("\t") for line in content.split("\n")}) > 1
    # R quotes every text, and Excel those with a comma.
    is_from_excel = "," not in bare and all("," in cell for cell in quoted)
    return is_from_excel or len(quoted) > max(1, bare.count("\n"))


def possible_headers(lines: Sequence[Line]) -> Iterator[tuple[int, Cells, str]]:
    """The number, cells and separator of each row that may be the header, the likeliest first.

    These are the first rows that are not blank, as each of the separators would split them.
    """
    tables = {
        separator: (row for row in split_rows(lines, separator, trims=True) if row[1])
        for separator in SEPARATORS
    }
    for _, separator in itertools.product(range(ROWS_ABOVE_HEADER), SEPARATORS):
        for number, cells in itertools.islice(tables[separator], 1):
            is_open = isinstance(cells, Unclosed)
            yield number, loose_cells(cells[0], separator) if is_open else cells, separator


def loose_cells(line: str, separator: str) -> list[str]:
    """The cells of a single line, whose quotes need not be closed."""
    return next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))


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
            raise UserError(f"{path} unpacks to over {MAX_UNPACKED_BYTES:,} bytes. Save it as CSV.")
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
