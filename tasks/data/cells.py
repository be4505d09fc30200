"""The rows of a task's table or CoNLL file: without comments, all as wide, and in blocks.

Separators and quotes are read as in a corpus, but a bad row is refused and never skipped.
"""

import ast
import itertools
import json
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from bert_flax import text
from bert_flax.corpus.formats.cells import (
    ONE_COLUMN,
    SEPARATORS,
    UNCLOSED,
    Cells,
    Line,
    LineReader,
    Row,
    Unclosed,
    Verbatim,
    are_quoted,
    loose_cells,
    split_rows,
    tabbed_rows,
    unquoted,
)
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.kinds.example import LABEL_HEADERS, NoLabelColumn, Record

Lines = list[Line]

_COMMENT = re.compile(r"#+( |$)")
_METADATA = re.compile(r"# (\S+ ?=|(newdoc|newpar|sentence|sent_id|id)\b)")
_NUMBERED = re.compile(r"\d+([-.]\d+)?[\t ]")
_HASHTAG = re.compile(r"#\w+\s*")
_IN_QUOTES = re.compile(r'".+"')
_RULE = re.compile(r" *:?-+:? *")


def is_comment(line: str) -> bool:
    """Whether the line starts like a comment. A hashtag does not: it has no space after the `#`."""
    return bool(_COMMENT.match(line))


def has_tabs(lines: Lines) -> bool:
    return any("\t" in line.rstrip(" \t") for _, line in lines if not _METADATA.match(line))


def without_comments(lines: Lines) -> Lines:
    """Remove the comments from a file with a word on each line.

    A line with `#` or `#Korrika` and then a label is a word, and stays.
    """
    plain = [(number, line) for number, line in lines if line[:1] != "#"]
    filled = [line for _, line in plain if line.strip() and not line.startswith("-DOCSTART-")]
    if len(plain) == len(lines):
        return lines
    separator = "\t" if has_tabs(plain if filled else lines) else " "
    rows = [_cells(line, separator) for line in filled]
    if rows and all(map(_NUMBERED.match, filled)) and len(rows[0]) > 2:  # no word comes first
        return [(n, line) for n, line in lines if line[:1] != "#" or _is_header(line, separator)]
    widths = set(map(len, rows))
    has_plain_tags = any(_is_plain_word(row[-1]) for row in rows)
    kept: Lines = []
    for number, line in lines:
        if line[:1] == "#":
            cells = _cells(line, separator)
            if _METADATA.match(line) or (line[:2] == "# " and " " in cells[0] and len(cells) == 1):
                continue
            # Above a sentence, it is a comment if it does not look like the file's other rows.
            is_odd = len(cells) not in widths and not _HASHTAG.fullmatch(line)
            is_odd |= line[:2] == "# " and _is_plain_word(cells[-1]) and not has_plain_tags
            if rows and is_odd and not (kept and kept[-1][1].strip()):
                continue
        kept.append((number, line))
    return kept


def _cells(line: str, separator: str) -> list[str]:
    cells = line.rstrip(" \t").split(separator)
    return cells if separator == "\t" else list(filter(None, cells))


def _is_header(line: str, separator: str) -> bool:
    """Whether the line is a header that calls the column of word numbers `#`."""
    first, *others = _cells(line, separator)
    return separator == "\t" and first == "#" and len(others) > 1 and all(map(str.isalpha, others))


def _is_plain_word(cell: str) -> bool:
    return cell.isalpha() and not cell.isupper()


def rows_of(path: Path, lines: Lines, separator: str, is_quoted: bool = False) -> Iterator[Row]:
    """Split the lines into rows of cells.

    With tabs or spaces as the separator, each line is one row, and quotes are usually kept as text.
    `is_quoted` says that they were added around the cells, and removes them.
    """
    if separator == " ":
        rows: Iterable[Row] = (
            (number, [unquoted(cell, is_quoted) for cell in line.split(" ") if cell])
            for number, line in lines
        )
    elif separator == "\t":
        rows = tabbed_rows(lines, is_quoted or are_quoted(lines, joins_lines=False))
    else:
        yield from _csv_rows(path, lines, separator)
        return
    for (number, cells), (_, line) in zip(rows, lines, strict=True):
        is_blank = not line.strip(" \t") or line.startswith("-DOCSTART-")
        yield number, [] if is_blank else cells


def table_rows(path: Path, lines: Lines, separator: str, is_quoted: bool = False) -> list[Row]:
    """The rows of a table, which must all be as wide as the first. Comments are left out.

    In a tab-separated file, a quoted cell may span lines only if the rows are uneven otherwise.
    """
    rows = list(rows_of(path, lines, separator, is_quoted))
    if separator == "\t":
        width = _width(lines, separator)
        rows = [row for row in rows if not _is_stray_comment(row[1], width)]
    problem = _uneven(path, rows)
    if problem:
        try:
            rows = list(_csv_rows(path, lines, separator)) if separator == "\t" else rows
        except UserError:
            raise problem from None
        if _uneven(path, rows):
            raise problem
    return rows


def _csv_rows(path: Path, lines: Lines, separator: str) -> Iterator[Row]:
    width = _width(lines, separator)

    def is_stray(line: str) -> bool:
        return is_comment(line) and _is_stray_comment(loose_cells(line, separator), width)

    for number, cells in split_rows(lines, separator, trims=True, is_skipped=is_stray):
        if isinstance(cells, Unclosed):
            raise UserError(f"{path}:{number}: {UNCLOSED}.")
        # Markdown rules off its header. Further down, dashes are data.
        may_be_rule = separator == "|" and len(lines) > 1 and number == lines[1][0]
        is_rule = may_be_rule and all(map(_RULE.fullmatch, filter(str.strip, cells)))
        yield number, [] if is_rule else cells


def _width(lines: Lines, separator: str) -> int:
    first = next((line for _, line in lines if line.strip() and not is_comment(line)), "")
    return len(loose_cells(first, separator))


def _is_stray_comment(cells: list[str], width: int) -> bool:
    """Whether a row starts like a comment and is not as wide as the table.

    In a table of one column, a comment cannot be told from a text.
    """
    return width > 1 and len(cells) != width and bool(cells) and is_comment(cells[0])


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
    for separator in f"{SEPARATORS} " if by_spaces else SEPARATORS:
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


def conll_rows(path: Path, most: int | None = None) -> list[Row]:
    return word_rows(path, itertools.islice(text.lines(path), most))


def word_rows(path: Path, given: Iterable[Line]) -> list[Row]:
    """Split the lines at tabs if there are any, so that `10 000` is one word, or else at spaces."""
    lines = without_comments([(number, line.rstrip(" \t")) for number, line in given])
    separator = "\t" if has_tabs(lines) else " "
    cells = (cell for _, line in lines for cell in line.split(separator) if cell)
    is_quoted = all(_IN_QUOTES.fullmatch(cell) for cell in cells)  # as R writes
    rows = []
    for number, row in rows_of(path, lines, separator, is_quoted):
        if row[1:3] == ["-X-", "_"]:  # Label Studio's, whose labels may have spaces
            row[3:] = [" ".join(row[3:])]
        rows.append((number, [cell.strip(" ") for cell in row]))
    return rows


def sample_cells(lines: Lines) -> list[Cells]:
    """The cells of the first lines, split at any of the usual separators."""
    filled = itertools.islice((line for _, line in lines if line.strip()), 50)
    return [[cell.strip('" ') for cell in re.split(f"[{SEPARATORS}]", line)] for line in filled]


# Cutting a large table or CoNLL file into blocks of lines, each of which can be read as a file.

MOST_LINES = 20_000
MOST_CHARACTERS = 2_000_000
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
        lines = head.copy()
        size = 0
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


# Cells that hold a list, as JSON, Python or NumPy writes it.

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


# Cells that a spreadsheet would run. A signed number is only a number.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*+(?![+-]\d+([.,]\d+)?\Z)[=+@-])")


def as_text(cell: str) -> str:
    """The cell, with an apostrophe in front if it starts like a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def without_apostrophes(cell: str) -> str:
    """The cell without leading apostrophes that `as_text` may have added."""
    return cell.lstrip("'") if re.match(r"'+[\s=+@-]", cell) else cell
