"""Single tables, for a paper and for a spreadsheet."""

import csv
import io
import re

from tasks.report.parts import Table, visible

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}",
    "[": "{[}", "]": "{]}", "*": "{*}",  # after a row's end they would be its options
    "±": r"$\pm$", "†": r"\dag{}", "‡": r"\ddag{}", "`": r"\textasciigrave{}",
}  # fmt: skip
_LIGATURE = re.compile(r"([-,'])(?=\1)")  # TeX would join the two into a dash or a quote
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_GROUPED = re.compile(r"-?\d{1,3}(,\d{3})+")


def latex(table: Table) -> str:
    """It needs the booktabs package."""

    def row(cells: list[str]) -> str:
        joined = " & ".join(visible(cell).translate(str.maketrans(_LATEX)) for cell in cells)
        return _LIGATURE.sub(r"\1{}", joined) + r" \\"

    def column(number: int) -> str:
        is_prose = any(len(cells[number]) > 60 for cells in table.rows)
        return "r" if number in table.numbers else r"p{0.45\linewidth}" if is_prose else "l"

    body = list(map(row, table.rows))
    if table.quoted:
        body.insert(-table.quoted, r"\midrule")
    opening = rf"\begin{{tabular}}{{{''.join(map(column, range(len(table.headers))))}}}"
    lines = [opening, r"\toprule", row(table.headers), r"\midrule", *body, r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def spreadsheet(table: Table) -> str:
    """CSV, with the BOM by which Excel knows UTF-8. `mean ± deviation` becomes two columns."""
    spread = {n for n in table.numbers if any(" ± " in cells[n] for cells in table.rows)}

    def row(cells: list[str], is_header: bool) -> list[str]:
        found = []
        for number, cell in enumerate(cells):
            if number not in spread:
                is_grouped = number in table.numbers and not is_header and _GROUPED.fullmatch(cell)
                found.append(cell.replace(",", "") if is_grouped else cell)
            else:
                found += [cell, f"{cell} deviation"] if is_header else cell.partition(" ± ")[::2]
        return list(map(_inert, found))

    file = io.StringIO()
    csv.writer(file).writerows([row(table.headers, True), *(row(own, False) for own in table.rows)])
    return f"\ufeff{file.getvalue()}"


def _inert(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    cell = visible(cell)
    return f"'{cell}" if cell.startswith(tuple("=+-@")) and not _NUMBER.fullmatch(cell) else cell
