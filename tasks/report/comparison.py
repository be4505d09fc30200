"""The comparison of the systems: the paper's Tables 2 to 7, with their uncertainty."""

import dataclasses
import functools
import statistics
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tasks.datasets.catalogue import PAPER, Benchmark
from tasks.datasets.chunks import chunks
from tasks.datasets.example import Example, Kind, Labels
from tasks.report.parts import Heading, Paragraph, Part, Table, metric_name, spread
from tasks.report.plots import scores_plot
from tasks.scoring import statistics as bootstrap
from tasks.scoring.metrics import HEADLINES, f1_by_class

_DISAGREEMENTS, _LONGEST_EXAMPLE = 6, 240
_COLLAPSED = "† A seed collapsed: it gave every test item the same label. It still counts."
_METHOD = (
    "Test scores, as mean ± standard deviation over seeds. An interval holds 95% of bootstrap "
    "resamples of the test items, widened by the variation between seeds; with one seed it cannot "
    "show the latter. In the plots a dot is a mean, a line its interval and a tick one seed."
)


class Run(NamedTuple):
    row: dict[str, Any]  # as in results.json
    predicted: list[Labels]


@dataclasses.dataclass
class Outcome:
    """Every system's runs on one task."""

    name: str
    kind: Kind
    note: str | None
    benchmark: Benchmark | None
    test: list[Example]
    runs: dict[str, list[Run]]

    @property
    def metric(self) -> str:
        return HEADLINES[self.kind][0]

    @property
    def gold(self) -> list[Labels]:
        return [example.labels for example in self.test]

    @functools.cached_property
    def compared(self) -> tuple[dict[str, bootstrap.Estimate], list[bootstrap.Comparison]]:
        parts = {
            name: np.array([bootstrap.parts(self.kind, self.gold, run.predicted) for run in own])
            for name, own in self.runs.items()
        }
        return bootstrap.compare(parts)

    def scores(self, system: str, metric: str) -> list[float]:
        return [run.row["test"][metric] for run in self.runs.get(system, ())]

    def published(self) -> dict[str, dict[str, float]]:
        return self.benchmark.published() if self.benchmark else {}

    def has_collapsed(self, system: str) -> bool:
        return any(run.row.get("collapsed") for run in self.runs.get(system, ()))


def summary(outcomes: Sequence[Outcome]) -> Iterator[Part]:
    yield Heading("Summary")
    yield summary_table(outcomes)
    yield Paragraph(_METHOD)
    collapsed = (f"{s} on {own.name}" for own in outcomes for s in own.runs if own.has_collapsed(s))
    if where := ", ".join(collapsed):
        yield Paragraph(f"{_COLLAPSED} That is {where}.")
    if any(own.published() for own in outcomes):
        yield Paragraph(
            f"Published rows are from {PAPER}, whose BMC models and BERTeus saw 225M words."
        )
    for own in outcomes:
        if own.benchmark and own.benchmark.differs:
            yield Paragraph(f"‡ {own.name}: {own.benchmark.differs}")
    for note in dict.fromkeys(own.note for own in outcomes if own.note):
        yield Paragraph(f"{', '.join(own.name for own in outcomes if own.note == note)}: {note}")
    for own in outcomes:
        seeds = {system: own.scores(system, own.metric) for system in own.runs}
        yield scores_plot(own.name, metric_name(own.metric), own.compared[0], seeds)


def summary_table(outcomes: Sequence[Outcome]) -> Table:
    def quoted(own: Outcome, system: str) -> str:
        return f"{own.published()[system][own.metric]:.2f}" if system in own.published() else ""

    rows = [
        [
            system + " †" * any(own.has_collapsed(system) for own in outcomes),
            *(spread(own.scores(system, own.metric)) for own in outcomes),
        ]
        for system in dict.fromkeys(system for own in outcomes for system in own.runs)
    ]
    theirs = list(dict.fromkeys(system for own in outcomes for system in own.published()))
    rows += [[f"{name}, published", *(quoted(own, name) for own in outcomes)] for name in theirs]
    headers = [
        f"{own.name} {metric_name(own.metric)}"
        + " ‡" * bool(own.benchmark and own.benchmark.differs)
        for own in outcomes
    ]
    return Table(["System", *headers], rows, range(1, 1 + len(headers)), "summary", len(theirs))


def task_section(own: Outcome) -> Iterator[Part]:
    yield Heading(own.name)
    yield _scores(own)
    if any(map(own.has_collapsed, own.runs)):
        yield Paragraph(_COLLAPSED)
    if own.benchmark and own.benchmark.differs:
        yield Paragraph(f"‡ Other data. {own.benchmark.differs}")
    if own.note:
        yield Paragraph(own.note)
    if own.benchmark:
        yield Paragraph(f"{own.benchmark.citation} Licence: {own.benchmark.licence}.")
        if "dev" not in own.benchmark.files:
            yield Paragraph(
                "It has no dev set, so ours is taken from train, and is not trained on."
            )
    yield _classes(own)
    if comparisons := own.compared[1]:
        yield _differences(own, comparisons)
        yield from _two_best(own, comparisons)


def _two_best(own: Outcome, comparisons: list[bootstrap.Comparison]) -> Iterator[Part]:
    first, second, difference, p = comparisons[0]
    verdict = "That is significant" if p < 0.05 else "That may be chance"
    if min(len(own.runs[first]), len(own.runs[second])) == 1:
        verdict += " for these test items, but one seed cannot show what others would do"
    shown = "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
    corrected = f", corrected for {len(comparisons)} pairs" * (len(comparisons) > 1)
    lead = f"{first} leads by {difference.mean:.2f}. {verdict} ({shown}, by a paired bootstrap"
    lead = f"{lead}{corrected})." if difference.mean else "They score the same."
    yield Heading(f"{first} and {second}", 3)
    if (table := _disagreements(own, first, second)).rows:
        yield from (Paragraph(f"{lead} Where their first seeds disagree:"), table)
    else:
        yield Paragraph(f"{lead} Their first seeds agree on every item.")


def _scores(own: Outcome) -> Table:
    metrics = ("precision", "recall", "f1") if own.kind == "entities" else HEADLINES[own.kind]
    rows = [
        [
            system + " †" * own.has_collapsed(system),
            str(len(own.runs[system])),
            *(spread(own.scores(system, metric)) for metric in metrics),
            f"{estimate.low:.2f} to {estimate.high:.2f}",
        ]
        for system, estimate in own.compared[0].items()
    ]
    mark = " ‡" * bool(own.benchmark and own.benchmark.differs)
    for system, scores in own.published().items():
        rows.append([f"{system}, published{mark}", "", *(f"{scores[m]:.2f}" for m in metrics), ""])
    headers = [
        "System",
        "Seeds",
        *map(metric_name, metrics),
        f"95% interval of {metric_name(own.metric)}",
    ]
    return Table(headers, rows, range(1, len(headers)), f"{own.name}-scores", len(own.published()))


def _classes(own: Outcome) -> Table:
    found = {
        system: [f1_by_class(own.kind, own.gold, run.predicted) for run in runs]
        for system, runs in own.runs.items()
    }
    rows = [
        [
            label,
            str(count),
            *(f"{statistics.mean(run[label][1] for run in runs):.1f}" for runs in found.values()),
        ]
        for label, (count, _) in next(iter(found.values()))[0].items()
    ]
    headers = ["Class", "In test", *found]
    return Table(headers, rows, range(1, len(headers)), f"{own.name}-classes", folded="F1 by class")


def _differences(own: Outcome, comparisons: list[bootstrap.Comparison]) -> Table:
    rows = [
        [better, worse, *(f"{value:.2f}" for value in difference), f"{max(p, 0.0001):.4f}"]
        for better, worse, difference, p in comparisons
    ]
    headers = ["System", "Against", "Lead", "95% from", "95% to", "Corrected p"]
    return Table(headers, rows, range(2, 6), f"{own.name}-pairs", folded="Every pair of systems")


def _disagreements(own: Outcome, first: str, second: str) -> Table:
    """Spread evenly over all that there are, so that they favour neither."""
    triples = zip(
        own.test, own.runs[first][0].predicted, own.runs[second][0].predicted, strict=True
    )
    differing = [(example, one, other) for example, one, other in triples if one != other]
    rows = []
    for (inputs, gold), one, other in differing[:: max(1, len(differing) // _DISAGREEMENTS)]:
        text = (" | " if own.kind == "classification" else " ").join(inputs)
        places = [place for place in range(len(gold)) if one[place] != other[place]]
        cells = (_shown(own.kind, inputs, labels, places) for labels in (gold, one, other))
        rows.append([_shortened(cell) for cell in (text, *cells)])
    headers = ["Text", "Gold", first, second]
    return Table(headers, rows[:_DISAGREEMENTS], name=f"{own.name}-disagreements")


def _shortened(text: str) -> str:
    return f"{text[:_LONGEST_EXAMPLE]}…" if len(text) > _LONGEST_EXAMPLE else text


def _shown(kind: Kind, words: Sequence[str], labels: Labels, places: list[int]) -> str:
    if kind == "classification":
        return labels[0]
    spans = chunks(labels) if kind == "entities" else [(n, n + 1, labels[n]) for n in places]
    near = [span for span in spans if any(span[0] <= place < span[1] for place in places)]
    return (
        "; ".join(f"{' '.join(words[start:end])}: {label}" for start, end, label in near) or "none"
    )


def tokenizers(outcomes: Sequence[Outcome]) -> Iterator[Part]:
    """Nothing, unless some system cuts words into pieces."""
    cuts = [
        (own.name, system, details)
        for own in outcomes
        for system, runs in own.runs.items()
        if "pieces_per_word" in (details := runs[0].row["details"])
    ]
    if cuts:
        rows = [
            [
                task,
                system,
                f"{d['pieces_per_word']:.2f}",
                f"{d['coverage']['pieces']:.2f}",
                d["example"],
            ]
            for task, system, d in cuts
        ]
        headers = ["Test text", "System", "Pieces per word", "Known words, %", "Three long words"]
        yield Heading("Tokenizers")
        yield Table(headers, rows, range(2, 4), "tokenizers")
