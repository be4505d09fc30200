"""What a report is made of, in whatever form it is then written. Every string is plain text."""

import dataclasses
import statistics
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeVar

from tasks.report.statistics import SIGNIFICANT, Compared

T = TypeVar("T")

# The best score of a column, or one that cannot be told from it.
Mark = Literal["best", "close"]

UNSCORED = "–"  # for a metric whose column the test set leaves unannotated
COLLAPSED = "† A seed collapsed: it gave every test item the same label. It still counts."
_LEGEND = (
    "The best of a column is bold. Underlined scores cannot be told from it (paired bootstrap, "
    f"Holm-corrected p of {SIGNIFICANT} or more)."
)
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


@dataclasses.dataclass
class Table:
    headers: list[str]
    rows: list[list[str]]
    numbers: range = range(0)  # the columns that are aligned to the right
    name: str = ""  # of its LaTeX and CSV files, if it has any
    quoted: int = 0  # how many of its last rows are someone else's figures
    folded: str = ""  # a title to fold it away under, where that is possible
    caption: str = ""  # with one, it is also written as a whole table for a paper
    notes: Sequence[str] = ()  # that go under it
    marks: dict[tuple[int, int], Mark] = dataclasses.field(default_factory=dict)  # row, column


Part = Heading | Paragraph | Verdict | Method | Figure | Table


def comparison_table(
    name: str,
    headers: Sequence[str],
    rows: list[list[str]],
    systems: Sequence[str],
    columns: Mapping[int, Compared | None],
    caption: str,
    notes: Iterable[str] = (),
) -> Table:
    """A table of scores, with the best marked in each of the `columns` that compares systems.

    `systems` are its first rows. Any later rows are someone else's figures.
    """
    marks: dict[tuple[int, int], Mark] = {}
    for column, compared in columns.items():
        if not (compared and compared.pairs):
            continue
        means = {system: round(score.mean, 9) for system, score in compared.estimates.items()}
        best = {system for system in means if means[system] == max(means.values())}
        close = {p.worse for p in compared.pairs if p.better in best and p.p >= SIGNIFICANT}
        for system in best | close:
            marks[systems.index(system), column] = "best" if system in best else "close"
    return Table(
        ["System", *headers],
        rows,
        range(1, 1 + len(headers)),
        name,
        quoted=len(rows) - len(systems),
        caption=f"{caption} {_LEGEND}" if marks else caption,
        notes=list(notes),
        marks=marks,
    )


def visible(text: str) -> str:
    """The text on one line, with each control or invisible character shown as its code point."""

    def shown(character: str) -> str:
        is_hidden = unicodedata.category(character) in ("Cc", "Cf")
        is_spelling = character in "\u200c\u200d"
        return f"<U+{ord(character):04X}>" if is_hidden and not is_spelling else character

    return "".join(map(shown, " ".join(text.split())))


def metric_name(key: str) -> str:
    return _METRICS.get(key) or key.replace("_", " ").replace("f1", "F1")


def spread(values: Sequence[float]) -> str:
    """The mean ± the standard deviation, or the value itself if there is only one."""
    if len(values) < 2:
        return f"{values[0]:.2f}" if values else ""
    return f"{statistics.mean(values):.2f} ± {statistics.stdev(values):.2f}"


def flagged(system: str, has_collapsed: bool) -> str:
    """A row's title, with the mark that `COLLAPSED` explains."""
    return f"{system} †" if has_collapsed else system


def grouped(pairs: Iterable[tuple[T, str]]) -> dict[T, list[str]]:
    """The names that go with each key, so that a sentence can list them together."""
    groups: dict[T, list[str]] = {}
    for key, name in pairs:
        groups.setdefault(key, []).append(name)
    return groups
