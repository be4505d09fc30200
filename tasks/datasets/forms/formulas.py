"""Keeping a cell of a CSV from being run as a formula by a spreadsheet."""

import re

# A signed number is only a number.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*+(?![+-]\d+([.,]\d+)?\Z)[=+@-])")


def as_text(cell: str) -> str:
    """The cell, with an apostrophe in front if it starts like a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def without_apostrophes(cell: str) -> str:
    """The cell without leading apostrophes that `as_text` may have added."""
    return cell.lstrip("'") if re.match(r"'+[\s=+@-]", cell) else cell
