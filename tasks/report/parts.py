"""A report's parts, whose strings are plain text, and writing them as HTML, Markdown or CSV."""

import base64
import csv
import dataclasses
import functools
import io
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import regex

from tasks.report.statistics import SIGNIFICANT, Compared
from tasks.systems.facts import counted, in_prose

K = TypeVar("K")
V = TypeVar("V")

# The best score of a column, or one that cannot be told from it.
Mark = Literal["best", "close"]

UNSCORED = "–"  # for a metric whose column the test set leaves unannotated
COLLAPSED = "† A seed collapsed: it gave every test item the same label. It still counts."
_LEGEND = (
    "The best of a column is bold. Underlined scores cannot be told from it (paired bootstrap, "
    f"Holm-corrected p of {SIGNIFICANT} or more)."
)
_HIDDEN = regex.compile(r"(?![\u200c\u200d])[\p{Cc}\p{Cf}]")  # those two are part of a spelling
_METRICS = {"upos": "UPOS", "feats": "UFeats", "uas": "UAS", "las": "LAS"}


class Heading(NamedTuple):
    text: str
    level: int = 2


class Paragraph(NamedTuple):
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


Part = Heading | Paragraph | Method | Figure | Table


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
    return _HIDDEN.sub(lambda match: f"<U+{ord(match[0]):04X}>", " ".join(text.split()))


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


def grouped(pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    """The values that go with each key, so that a sentence can list them together."""
    groups: dict[K, list[V]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def template(name: str) -> Any:
    """A file of templates/. Only HTML is escaped unasked: Markdown has the filter `paragraph`."""
    return _environment().get_template(name)


@functools.cache
def _environment() -> Any:
    import jinja2

    jinja = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    jinja.filters |= {f.__name__: f for f in (counted, in_prose, metric_name, visible)}
    jinja.filters |= {"paragraph": _markdown_escaped, "code": _code, "number": "{:,}".format}
    return jinja


def page(parts: Sequence[Part]) -> str:
    """The parts as HTML. The first is its title, and links come before the first section."""
    headings = {number: part for number, part in enumerate(parts) if isinstance(part, Heading)}
    return template("report.html").render(
        title=headings[0].text,
        sections={number: text for number, (text, level) in headings.items() if level == 2},
        parts=[(type(part).__name__, part) for part in parts],
        data_url=lambda svg: f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}",
    )


# Also what a renderer would make a link of: addresses with :// or @, and www.
_SPECIAL = re.compile(r"[\\`*\[\]<>&|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]")
_LIST_NUMBER = re.compile(r"^(\d+)(?=[.)](?: |$))")
_MARKDOWN_MARKS = {"best": "**{}**", "close": "<ins>{}</ins>"}


def markdown(parts: Iterable[Part], figures: str = ".") -> str:
    """The parts as Markdown. `figures` is the folder of the SVG files, relative to the Markdown."""
    return "\n\n".join(_markdown_part(part, figures) for part in parts) + "\n"


def _markdown_part(part: Part, figures: str) -> str:
    if isinstance(part, Figure):
        return f"![{_markdown_escaped(part.description)}]({figures}/{part.name}.svg)"
    if isinstance(part, Heading):
        return f"{'#' * part.level} {_markdown_escaped(part.text)}"
    if not isinstance(part, Table):
        return _markdown_escaped(part.text)
    title = f"{_markdown_escaped(part.folded)}:" if part.folded else ""
    notes = map(_markdown_escaped, (part.caption, *part.notes))
    return "\n\n".join(filter(None, (title, _markdown_table(part), *notes)))


def _markdown_table(table: Table) -> str:
    rule = ["--:" if column in table.numbers else "---" for column in range(len(table.headers))]
    head, *body = (
        [_markdown_escaped(cell) for cell in row] for row in (table.headers, *table.rows)
    )
    for (number, column), mark in table.marks.items():
        body[number][column] = _MARKDOWN_MARKS[mark].format(body[number][column])
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *body))


def _markdown_escaped(text: str) -> str:
    return _LIST_NUMBER.sub(r"\1\\", _SPECIAL.sub(r"\\\g<0>", visible(text)))


def _code(name: str) -> str:
    """Inline code, between more backticks than the name has in a row."""
    ticks = max(re.findall("`+", name), default="")
    return f"`{ticks} {visible(name)} {ticks}`" if ticks else f"`{visible(name)}`"


_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_GROUPED = re.compile(r"-?\d{1,3}(,\d{3})+")


def spreadsheet(table: Table) -> str:
    """CSV, with the BOM by which Excel knows UTF-8. `mean ± deviation` becomes two columns."""
    columns: list[Sequence[str]] = []
    for number, (header, *cells) in enumerate(zip(table.headers, *table.rows, strict=True)):
        if number in table.numbers and any(" ± " in cell for cell in cells):
            columns.append([header, *(cell.partition(" ± ")[0] for cell in cells)])
            columns.append([f"{header} deviation", *(cell.partition(" ± ")[2] for cell in cells)])
        elif number in table.numbers:
            plain = (cell.replace(",", "") if _GROUPED.fullmatch(cell) else cell for cell in cells)
            columns.append([header, *plain])
        else:
            columns.append([header, *cells])
    file = io.StringIO()
    csv.writer(file).writerows(map(_formula_escaped, row) for row in zip(*columns, strict=True))
    return f"\ufeff{file.getvalue()}"


def _formula_escaped(cell: str) -> str:
    """The cell, with an apostrophe in front if a spreadsheet would run it as a formula."""
    cell = visible(cell)
    return f"'{cell}" if cell.startswith(tuple("=+-@")) and not _NUMBER.fullmatch(cell) else cell
