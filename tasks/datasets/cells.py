"""From the lines of a table to its cells: separators, quotes and comments."""

import csv
import re
from collections.abc import Iterator

from bert_flax import text
from bert_flax.errors import UserError
from bert_flax.files import Path

Row = tuple[int, list[str]]  # the number of its first line, and its cells; none if it is blank
Lines = list[tuple[int, str]]

ONE_COLUMN = "\x1f"  # a separator that no text has, so that only a CSV's quotes are read
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_MARKED = re.compile('[,"]')
_RULE = re.compile(r" *:?-+:? *")
_SPACED_COMMENT = re.compile(r"# (\S+ ?=|(newdoc|newpar|sentence|sent_id)\b)")


def has_tabs(lines: Lines) -> bool:
    return any("\t" in line.rstrip(" \t") for _, line in lines)


def without_comments(lines: Lines) -> Lines:
    """As in CoNLL, where `#` with a label is a word."""
    if has_tabs(lines):
        return [(n, line) for n, line in lines if line[:2] != "# " or "\t" in line.rstrip(" \t")]
    return [(n, line) for n, line in lines if not _SPACED_COMMENT.match(line)]


def rows_of(path: Path, lines: Lines, separator: str, is_quoted: bool = False) -> Iterator[Row]:
    """Between tabs a quote never joins rows, and is mostly just text."""
    if separator in "\t ":
        is_quoted = is_quoted or (separator == "\t" and _is_from_excel(lines))
        for number, line in lines:
            cells = line.split("\t") if separator == "\t" else [c for c in line.split(" ") if c]
            is_blank = not line.strip(" \t") or line.startswith("-DOCSTART-")
            yield number, [] if is_blank else [_unquoted(cell, is_quoted) for cell in cells]
        return
    csv.field_size_limit(text.MAX_CHARACTERS)
    ended = (f"{line}\n" for _, line in lines)
    reader = csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=True)
    while reader.line_num < len(lines):
        number = lines[reader.line_num][0]
        try:
            cells = next(reader)
        except csv.Error:
            raise UserError(
                f'{path}:{number}: a quote is not closed. Within quotes, write one as "".'
            ) from None
        filled = [cell for cell in cells if cell.strip()]
        # Markdown rules off its header. Further down, dashes are data.
        is_rule = separator == "|" and reader.line_num == 2 and all(map(_RULE.fullmatch, filled))
        yield number, cells if filled and not is_rule else []


def _is_from_excel(lines: Lines) -> bool:
    """Between tabs too, it quotes just those cells that have a comma or a quote."""
    marked = (cell for _, line in lines for cell in line.split("\t") if _MARKED.search(cell))
    return all(_QUOTED.fullmatch(cell) and _MARKED.search(cell[1:-1]) for cell in marked)


def _unquoted(cell: str, is_quoted: bool) -> str:
    """Only doubled quotes inside show that a spreadsheet added the outer ones."""
    quoted = _QUOTED.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted and (is_quoted or '""' in quoted[1]) else cell


def check_widths(path: Path, rows: list[Row]) -> None:
    first, head = next(row for row in rows if row[1])
    used = max((place for place, cell in enumerate(head) if cell.strip()), default=0) + 1
    for number, cells in rows:
        if cells and (len(cells) < used or any(cell.strip() for cell in cells[len(head) :])):
            raise UserError(
                f"{path}:{number}: {len(cells)} columns, but line {first} has {len(head)}. Is "
                "there a separator or a line break inside a text? In a CSV, quote such a text."
            )


def even_rows(path: Path, lines: Lines, width: int, *, by_spaces: bool) -> list[Row]:
    """With no header to show the separator: by the one that gives each row `width` or more."""
    fitting: dict[str, list[Row]] = {}
    problems = []
    for separator in "\t,;|" + " " * by_spaces:
        if "\t" in fitting or (fitting and separator == " "):
            break
        try:
            rows = list(rows_of(path, lines, separator))
            if len(next((cells for _, cells in rows if cells), [])) >= max(width, 2):
                check_widths(path, rows)
                fitting[separator] = rows
        except UserError as error:
            if separator == "\t":  # tabs are never there by chance
                raise
            problems.append(error)
    if len(fitting) > 1:
        both = " and ".join(f"`{separator}`" for separator in fitting)
        raise UserError(f"{path}: {both} each part all rows evenly. Add a header row to tell.")
    if fitting:
        return next(iter(fitting.values()))
    if problems:
        raise problems[0]
    if width == 1:
        return list(rows_of(path, lines, ONE_COLUMN if text.suffix(path) == ".csv" else "\t"))
    raise UserError(
        f"{path}: its first row has no column {width}. Check the task's `columns`, and remove any "
        "title."
    )
