"""A table as LaTeX that any engine compiles with booktabs alone, and that fits the page."""

import math
from collections.abc import Iterator

from tasks.report.latex_text import breakable, escape, text_width, with_macro, word_pieces
from tasks.report.parts import Table, visible

# In points, on the page of a 10-point article.
PAGE_WIDTH, _PADDING, _SMALL_PADDING = 345, 12, 6
_SMALL = 0.85  # the width of \footnotesize text
_BOLD = 1.05  # bold digits are wider, but `text_width` already allows for most of that
_LINES_ON_A_PAGE = 40
_MARKS = {"best": r"\textbf", "close": r"\underline"}


def latex(table: Table) -> str:
    """The table as one `tabular`, or as several if it is too wide or long for a page."""
    parts = tabulars(table)
    if len(parts) > 1:
        parts = [rf"\par\medskip\noindent{part}" for part in parts]
    return with_macro("".join(f"{part}%\n" for part in parts))


def tabulars(table: Table, page: float = PAGE_WIDTH, lines: int = _LINES_ON_A_PAGE) -> list[str]:
    """The table in parts, none wider than `page` or longer than so many `lines`."""
    rows = [[visible(cell) for cell in row] for row in (table.headers, *table.rows)]
    widths = [max(map(text_width, column)) for column in zip(*rows, strict=True)]
    for number, column in table.marks:
        widths[column] = max(widths[column], _BOLD * text_width(rows[number + 1][column]))
    if sum(widths) + _PADDING * len(widths) <= PAGE_WIDTH:
        return list(_tabulars(table, rows, dict.fromkeys(range(len(widths))), page, lines))
    setup = rf"{{\footnotesize\setlength{{\tabcolsep}}{{{_SMALL_PADDING // 2}pt}}%"
    return [
        f"{setup}\n{tabular}}}"
        for layout in _wrapped_columns(table, rows, widths, page)
        for tabular in _tabulars(table, rows, layout, page, lines)
    ]


def latex_paragraph(text: str) -> str:
    return with_macro(f"{breakable(visible(text), PAGE_WIDTH / 3)}\n")


def _wrapped_columns(
    table: Table, rows: list[list[str]], widths: list[float], page: float
) -> Iterator[dict[int, float | None]]:
    """Divide the columns into groups that fit the page, each of which repeats the first column.

    A group maps each of its columns to a share of the line's width.
    """
    least = []
    for number, (header, *cells) in enumerate(zip(*rows, strict=True)):
        whole = [max(cells, key=text_width, default="")] if number in table.numbers else []
        pieces = [
            piece for word in " ".join((header, *cells)).split() for piece in word_pieces(word)
        ]
        # Long text needs a wide column, or one row would fill a page.
        width = max([widths[number] / 15, *map(text_width, pieces + whole)])
        if any(column == number for _, column in table.marks):
            width *= _BOLD
        if number == 0:
            width = max(width, min(widths[0], page / 4))
        least.append(min(_SMALL * width + _SMALL_PADDING, page / 2))

    groups = [[0]]
    for number in range(1, len(least)):
        if sum(least[member] for member in groups[-1]) + least[number] > page:
            groups.append([0])
        groups[-1].append(number)
    for group in groups:
        spare = page - sum(least[number] for number in group)
        wanted = {n: max(0, _SMALL * widths[n] + _SMALL_PADDING - least[n]) for n in group}
        granted = min(1, spare / max(1, sum(wanted.values())))
        yield {n: (least[n] + granted * wanted[n]) / page for n in group}


def _tabulars(
    table: Table,
    rows: list[list[str]],
    shares: dict[int, float | None],
    page: float,
    most_lines: int,
) -> Iterator[str]:
    """A `tabular` for each page of the columns in `shares`.

    A column whose share is None is as wide as its text.
    """
    rooms = {n: (s * page - _SMALL_PADDING) / _SMALL for n, s in shares.items() if s}

    def column(number: int) -> str:
        if share := shares[number]:
            return rf"p{{\dimexpr{math.floor(1000 * share) / 1000}\linewidth-2\tabcolsep}}"
        return "r" if number in table.numbers else "l"

    def cell(row: int, number: int) -> str:
        text = rows[row][number]
        text = breakable(text, rooms[number]) if rooms else escape(text)
        return f"{_MARKS[mark]}{{{text}}}" if (mark := table.marks.get((row - 1, number))) else text

    def line(row: int) -> str:
        cells = (cell(row, number) for number in shares)
        if not rooms:
            return " & ".join(cells) + r" \\"
        sides = ("left" if number in table.numbers else "right" for number in shares)
        joined = " & ".join(map(r"\ragged{} {}".format, sides, cells))
        return rf"{joined} \tabularnewline"

    def height(row: list[str]) -> int:
        return max([1, *(_line_count(row[number], room) for number, room in rooms.items())])

    pages: list[list[str]] = [[]]
    used = height(rows[0])
    for number, row in enumerate(rows[1:]):
        if pages[-1] and used + height(row) > most_lines:
            pages.append([])
            used = height(rows[0])
        if pages[-1] and number == len(table.rows) - table.quoted:
            pages[-1].append(r"\midrule")
        pages[-1].append(line(number + 1))
        used += height(row)
    opening = rf"\begin{{tabular}}{{{''.join(map(column, shares))}}}"
    for body in pages:
        lines = [opening, r"\toprule", line(0), r"\midrule", *body, r"\bottomrule"]
        yield "\n".join([*lines, r"\end{tabular}"])


def _line_count(text: str, room: float) -> int:
    count, used = 1, 0.0
    for width in (text_width(f"{piece} ") for word in text.split() for piece in word_pieces(word)):
        count, used = (count + 1, width) if used and used + width > room else (count, used + width)
    return count
