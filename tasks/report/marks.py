"""Which scores of a table are the best, and which cannot be told from them."""

from collections.abc import Mapping, Sequence

from tasks.report.parts import Mark
from tasks.scoring.statistics import SIGNIFICANT, Compared

LEGEND = (
    "The best of a column is bold. Underlined scores cannot be told from it (paired bootstrap, "
    f"Holm-corrected p of {SIGNIFICANT} or more)."
)
COLLAPSED = "† A seed collapsed: it gave every test item the same label. It still counts."


def marks(
    systems: Sequence[str], columns: Mapping[int, Compared | None]
) -> dict[tuple[int, int], Mark]:
    """The mark of each cell that has one, by its row and column.

    `systems` are the table's first rows. A column with only one system has no marks.
    """
    found: dict[tuple[int, int], Mark] = {}
    for column, compared in columns.items():
        if not (compared and compared[1]):
            continue
        estimates, pairs = compared
        top = max(round(one.mean, 9) for one in estimates.values())
        best = {system for system, one in estimates.items() if round(one.mean, 9) == top}
        close = {pair.worse for pair in pairs if pair.better in best and pair.p >= SIGNIFICANT}
        for system in best | close:
            found[systems.index(system), column] = "best" if system in best else "close"
    return found


def with_legend(caption: str, found: Mapping[tuple[int, int], Mark]) -> str:
    return f"{caption} {LEGEND}" if found else caption
