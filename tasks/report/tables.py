"""A table as CSV, for a spreadsheet."""

import csv
import io
import re

from tasks.report.parts import Table, visible

_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_GROUPED = re.compile(r"-?\d{1,3}(,\d{3})+")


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
        return list(map(_formula_escaped, found))

    file = io.StringIO()
    csv.writer(file).writerows(
        [row(table.headers, True), *(row(cells, False) for cells in table.rows)]
    )
    return f"\ufeff{file.getvalue()}"


def _formula_escaped(cell: str) -> str:
    """The cell, with an apostrophe in front if a spreadsheet would run it as a formula."""
    cell = visible(cell)
    return f"'{cell}" if cell.startswith(tuple("=+-@")) and not _NUMBER.fullmatch(cell) else cell
