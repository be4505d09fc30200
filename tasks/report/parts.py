"""What a report is made of, in whatever form it is then written. Every string is plain text."""

import dataclasses
import statistics
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from tasks.kinds import Kind
from tasks.report.statistics import SIGNIFICANT, Compared

# The best score of a column, or one that cannot be told from it.
Mark = Literal["best", "close"]

UNSCORED = "–"  # for a metric whose column the test set leaves unannotated
_METRICS = {"upos": "UPOS", "feats": "UFeats", "uas": "UAS", "las": "LAS"}


class Heading(NamedTuple):
    text: str
    level: int = 2


class Paragraph(NamedTuple):
    text: str


class Verdict(NamedTuple):
    """The paragraph that a report opens with."""

    text: str


class Reference(NamedTuple):
    key: str
    label: str  # as in `Devlin et al., 2019`, or empty where the sentence names it
    bibtex: str


class Method(NamedTuple):
    """A paragraph of the method section: pieces of text, with citations between them."""

    pieces: Sequence[str | tuple[Reference, ...]]

    @property
    def text(self) -> str:
        def cited(works: tuple[Reference, ...]) -> str:
            labels = "; ".join(work.label for work in works)
            return labels and f" ({labels})"

        return "".join(piece if isinstance(piece, str) else cited(piece) for piece in self.pieces)


class Figure(NamedTuple):
    name: str  # of its files
    description: str
    svg: str
    pdf: bytes


@dataclasses.dataclass(frozen=True)
class Table:
    headers: list[str]
    rows: list[list[str]]
    numbers: range = range(0)  # the columns that are aligned to the right
    name: str = ""  # of its LaTeX and CSV files, if it has any
    quoted: int = 0  # how many of its last rows are someone else's figures
    folded: str = ""  # a title to fold it away under, where that is possible
    caption: str = ""  # with one, it is also written as a whole table for a paper
    notes: Sequence[str] = ()  # that go under it
    marks: Mapping[tuple[int, int], Mark] = dataclasses.field(default_factory=dict)  # row, column


Part = Heading | Paragraph | Verdict | Method | Figure | Table


def visible(text: str) -> str:
    """The text on one line, with each control or invisible character shown as its code point."""

    def shown(character: str) -> str:
        is_hidden = unicodedata.category(character) in ("Cc", "Cf")
        is_spelling = character in "\u200c\u200d"
        return f"<U+{ord(character):04X}>" if is_hidden and not is_spelling else character

    return "".join(map(shown, " ".join(text.split())))


def metric_name(key: str) -> str:
    return _METRICS.get(key) or key.replace("_", " ").replace("f1", "F1")


def in_prose(names: Sequence[str]) -> str:
    """The names as a list in a sentence: `a, b and c`."""
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def spread(values: Sequence[float]) -> str:
    """The mean ± the standard deviation, or the value itself if there is only one."""
    if len(values) < 2:
        return f"{values[0]:.2f}" if values else ""
    return f"{statistics.mean(values):.2f} ± {statistics.stdev(values):.2f}"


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


Rows = Sequence[dict[str, Any]]  # one system's seeds on one task, as in results.json


def mixes_in_linear(rows: Rows) -> bool:
    return any(row["details"].get("linear_weight") for row in rows)


def linear_note(rows: Rows, kind: Kind, titles: tuple[str, str] | None = None) -> str | None:
    """The note, or None if the system has no linear part. `titles` are the system's and task's."""
    if not rows or not all("linear_weight" in row["details"] for row in rows):
        return None
    system, task = titles or (rows[0]["system"], rows[0]["task"])
    metric = kind.headlines[0]
    model = "a perceptron" if kind.labels_words else "an SVM"
    if not mixes_in_linear(rows):
        return f"On {task}, dev gave no weight to the linear part of {system}, {model}."
    weights = sorted(row["details"]["linear_weight"] for row in rows)
    weight = " to ".join(dict.fromkeys(f"{one:.2g}" for one in (weights[0], weights[-1])))
    mixed = statistics.mean(row["dev"][metric] for row in rows)
    alone = statistics.mean(row["details"]["dev_without_linear"] for row in rows)
    return (
        f"On {task}, {system} has a linear part: the scores of {model} are mixed into the "
        f"encoder's, with a weight of {weight} out of 1 that dev chose. Its {metric_name(metric)} "
        f"on dev is {mixed:.2f} with that part and {alone:.2f} without."
    )
