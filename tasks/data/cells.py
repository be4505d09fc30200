"""From the lines of a table to its cells: separators and quotes."""

import ast
import csv
import itertools
import json
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from bert_flax import text
from bert_flax.corpus.formats.cells import (
    ONE_COLUMN,
    QUOTED,
    UNCLOSED,
    LineReader,
    Row,
    Verbatim,
    unquoted,
)
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.conllu import Lines, is_comment
from tasks.kinds.example import LABEL_HEADERS, NoLabelColumn, Record

_MARKED = re.compile('[,"]')
_RULE = re.compile(r" *:?-+:? *")


def rows_of(path: Path, lines: Lines, separator: str, is_quoted: bool = False) -> Iterator[Row]:
    """Split the lines into rows of cells.

    With tabs or spaces as the separator, each line is one row, and quotes are usually kept as text.
    `is_quoted` says that they were added around the cells, and removes them.
    """
    if separator not in "\t ":
        yield from _csv_rows(path, lines, separator)
        return
    is_quoted = is_quoted or (separator == "\t" and _is_from_excel(lines))
    for number, line in lines:
        cells = line.split("\t") if separator == "\t" else [c for c in line.split(" ") if c]
        is_blank = not line.strip(" \t") or line.startswith("-DOCSTART-")
        yield number, [] if is_blank else [unquoted(cell, is_quoted) for cell in cells]


def table_rows(path: Path, lines: Lines, separator: str, is_quoted: bool = False) -> list[Row]:
    """The rows of a table, which must all be as wide as the first. Comments are left out.

    In a tab-separated file, a quoted cell may span lines only if the rows are uneven otherwise.
    """
    rows = list(rows_of(path, lines, separator, is_quoted))
    if separator == "\t":
        width = _width(lines, separator)
        rows = [row for row in rows if not _is_stray_comment(row[1], width)]
    if problem := _uneven(path, rows):
        try:
            rows = list(_csv_rows(path, lines, separator)) if separator == "\t" else rows
        except UserError:
            raise problem from None
        if _uneven(path, rows):
            raise problem
    return rows


def _csv_rows(path: Path, lines: Lines, separator: str) -> Iterator[Row]:
    width = _width(lines, separator)
    reader = LineReader(lines)
    spaced_quote = re.compile(f'(?:^|[{separator}]) +"')
    for number, line in reader:
        if is_comment(line) and _is_stray_comment(loose_cells(line, separator), width):
            continue
        # Spaces before an opening quote are never part of the cell.
        keeps_spaces = isinstance(line, Verbatim) and not spaced_quote.search(line)
        skips = separator != "\t" and not keeps_spaces
        row = reader.take_row(line, separator, skips=skips)
        if not row:
            raise UserError(f"{path}:{number}: {UNCLOSED}.")
        cells = row.cells
        filled = [cell for cell in cells if cell.strip()]
        # Markdown rules off its header. Further down, dashes are data.
        is_second = len(lines) > 1 and number == lines[1][0]
        is_rule = separator == "|" and is_second and all(map(_RULE.fullmatch, filled))
        yield number, cells if filled and not is_rule else []


def _width(lines: Lines, separator: str) -> int:
    first = next((line for _, line in lines if line.strip() and not is_comment(line)), "")
    return len(loose_cells(first, separator))


def loose_cells(line: str, separator: str) -> list[str]:
    """The cells of a single line, whose quotes need not be closed."""
    return next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))


def _is_stray_comment(cells: list[str], width: int) -> bool:
    """Whether a row starts like a comment and is not as wide as the table.

    In a table of one column, a comment cannot be told from a text.
    """
    return width > 1 and len(cells) != width and bool(cells) and is_comment(cells[0])


def _is_from_excel(lines: Lines) -> bool:
    """Whether a TSV quotes exactly the cells that have a comma or a quote, as Excel does."""
    marked = (cell for _, line in lines for cell in line.split("\t") if _MARKED.search(cell))
    return all(QUOTED.fullmatch(cell) and _MARKED.search(cell[1:-1]) for cell in marked)


def _uneven(path: Path, rows: list[Row]) -> UserError | None:
    """An error for the first row that is not as wide as the table, or None."""
    filled = [row for row in rows if row[1]]
    first, head = filled[0] if filled else (0, [""])
    used = max((place for place, cell in enumerate(head) if cell.strip()), default=0) + 1
    # A test set may keep the header of the labels that were cut from it.
    if head[used - 1].strip().lower() in LABEL_HEADERS:
        used -= all(len(cells) == used - 1 for _, cells in filled[1:])
    for number, cells in filled:
        if len(cells) < used or any(cell.strip() for cell in cells[len(head) :]):
            advice = "Is there a separator or a line break inside a text? Quote such a text."
            if cells[0].startswith("#"):
                advice += " If this is a comment, put a space after the `#`."
            return UserError(
                f"{path}:{number}: {len(cells)} columns, but line {first} has {len(head)}. {advice}"
            )
    return None


def even_rows(path: Path, lines: Lines, width: int, *, by_spaces: bool) -> list[Row]:
    """The rows of a headerless table, split by the separator that gives `width` or more cells."""
    fitting: dict[str, list[Row]] = {}
    problems = []
    for separator in "\t,;| " if by_spaces else "\t,;|":
        if "\t" in fitting or (fitting and separator == " "):
            break
        try:
            rows = (cells for _, cells in rows_of(path, lines, separator) if cells)
            first = next(
                (cells for cells in rows if len(cells) > 1 or not is_comment(cells[0])), []
            )
            if len(first) >= max(width, 2):
                fitting[separator] = table_rows(path, lines, separator)
        except UserError as error:
            if separator == "\t":  # tabs are never there by chance
                raise
            problems.append(error)
    if len(fitting) > 1:
        both = " and ".join(f"`{separator}`" for separator in fitting)
        raise UserError(f"{path}: {both} both split all rows evenly. Add a header row.")
    if fitting:
        return next(iter(fitting.values()))
    if problems:
        raise problems[0]
    if width == 1:
        return list(rows_of(path, lines, ONE_COLUMN if text.suffix(path) == ".csv" else "\t"))
    raise NoLabelColumn(
        f"{path}: its first row has no column {width}. Check the task's `columns`, and remove any "
        "title.",
        sample_cells(lines),
    )


def sample_cells(lines: Lines) -> list[list[str]]:
    """The cells of the first lines, split at any of the usual separators."""
    filled = itertools.islice((line for _, line in lines if line.strip()), 50)
    return [[cell.strip('" ') for cell in re.split("[\t,;|]", line)] for line in filled]


# Cutting a large table or CoNLL file into blocks of lines, each of which can be read as a file.

MOST_LINES, MOST_CHARACTERS = 20_000, 2_000_000
_HEAD = 20  # rows or sentences: more than a title and a header take


class Block(NamedTuple):
    """Some lines of a file, after a copy of its first lines, which show its columns."""

    lines: Lines
    after: int = 0  # the number of the last repeated line, or 0 in the first block

    def new(self, records: Iterable[Record]) -> Iterator[Record]:
        """The records that do not come from the repeated first lines."""
        return itertools.dropwhile(lambda r: int(r.where.rpartition(":")[2]) <= self.after, records)


def sentence_blocks(path: Path) -> Iterator[Block]:
    def sentences() -> Iterator[Lines]:
        lines: Lines = []
        for number, line in text.lines(path):
            lines.append((number, line))
            if not line.strip(" \t"):
                yield lines
                lines = []
        yield lines

    return _blocks(sentences())


def row_blocks(path: Path, separator: str | None, *, is_verbatim: bool) -> Iterator[Block]:
    """The blocks of a table, none of which ends inside a quoted cell.

    Without a `separator`, it is guessed from the first row.
    """
    lines = text.lines(path)
    if is_verbatim:
        lines = ((number, Verbatim(line)) for number, line in text.lines(path, keep_ends=True))
    if not separator:
        filled = (line for _, line in text.lines(path) if line.strip() and not is_comment(line))
        first = next(filled, "")
        separator = "\t" if "\t" in first else max(",;|", key=first.count)

    def rows() -> Iterator[Lines]:
        reader = LineReader(lines)
        for number, line in reader:
            row = None
            if '"' in line and not (is_comment(line) and line.count('"') % 2):
                row = reader.take_row(line, separator, skips=separator != "\t", strict=False)
            yield [(number, line), *(row.further if row else ())]

    return _blocks(rows())


def _blocks(groups: Iterator[Lines]) -> Iterator[Block]:
    """Gather groups of lines into blocks, without splitting any group."""
    head: Lines = []
    filled = 0
    for group in groups:
        head += group
        filled += any(line.strip() and not is_comment(line) for _, line in group)
        if filled == _HEAD:
            break
    after = 0
    while True:
        lines, size = head.copy(), 0
        for group in groups:
            lines += group
            size += sum(len(line) for _, line in group)
            if len(lines) - len(head) >= MOST_LINES or size >= MOST_CHARACTERS:
                break
        if after and len(lines) == len(head):
            return
        yield Block(lines, after)
        if not head:
            return
        after = head[-1][0]


_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d++""")
_FLAT_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM.pattern})[,\s]*+)*+\]")


def are_lists(cells: Iterable[str]) -> bool:
    """Whether a column holds lists, apart from empty cells. `[` alone is a word."""
    found = (list_in(cell) is not None for cell in cells if cell.strip())
    return next(found, False) and all(found)


def list_in(cell: str) -> list[Any] | None:
    cell = cell.strip()
    if cell[:1] + cell[-1:] != "[]":
        return None
    for parse in (json.loads, _from_python):
        try:
            value = parse(cell)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(value, list):
            return [list(item) if isinstance(item, tuple) else item for item in value]
    return None


def _from_python(cell: str) -> Any:
    if _FLAT_LIST.fullmatch(cell):  # NumPy writes no commas, and Python would join its strings
        cell = f"[{', '.join(_ITEM.findall(cell))}]"
    with warnings.catch_warnings(action="ignore"):  # of unknown escapes
        return ast.literal_eval(cell)


# A signed number is only a number.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*+(?![+-]\d+([.,]\d+)?\Z)[=+@-])")


def as_text(cell: str) -> str:
    """The cell, with an apostrophe in front if it starts like a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def without_apostrophes(cell: str) -> str:
    """The cell without leading apostrophes that `as_text` may have added."""
    return cell.lstrip("'") if re.match(r"'+[\s=+@-]", cell) else cell
