"""Lists that a table holds as text, as JSON, pandas and NumPy write them."""

import ast
import json
import re
import warnings
from collections.abc import Iterable
from typing import Any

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
