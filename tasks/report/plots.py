"""The report's figures, as SVG and as PDF.

Drawing takes most of a report's time, so each figure is a function of plain values, and a process
that reports on a run again draws only those that have changed.
"""

import functools
import io
import itertools
import textwrap
import unicodedata
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import matplotlib
import matplotlib.figure
from matplotlib import font_manager

from tasks.report.latex import as_printed
from tasks.report.outcome import Outcome
from tasks.report.parts import Figure, metric_name, visible
from tasks.report.statistics import Estimate

_OURS = "#1f5fa8"
_OTHER = "#d1571c"
_FAINT = "#8a93a3"
# Lines differ in their markers too, for print and for the colour-blind.
_COLORS = (_OURS, _OTHER, "#1b8a6b", "#a8479a", "#b8860b", "#444b57")
_MARKERS = "os^Dv<>"
_FONT = "DejaVu Sans"  # matplotlib brings it
_STYLE: Any = {
    "svg.hashsalt": "bert-flax",  # the same figure is the same file
    "svg.fonttype": "none",  # the browser has fonts for every script
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_MOST_POINTS = 1000
_LONGEST_LABEL = 28  # characters

Label = Callable[[str], str]  # each of the user's names is passed through it
Points = tuple[tuple[int, Any], ...]


def scores_plot(outcome: Outcome) -> Figure:
    estimates = outcome.compared.estimates
    metric = metric_name(outcome.metric)
    ranked = sorted(estimates, key=lambda system: estimates[system].mean)
    rows = tuple((system, estimates[system], tuple(outcome.scores(system))) for system in ranked)
    lines = sum(1 + (len(system) > _LONGEST_LABEL) for system in ranked)
    drawn = _drawn(0.9 + 0.24 * lines, _draw_scores, outcome.title, metric, rows)
    description = f"{metric} on {outcome.title}, with 95% intervals"
    return Figure(f"scores-{outcome.task.name}", description, *drawn)


def _draw_scores(axes: Any, label: Label, title: str, metric: str, rows: Sequence[Any]) -> None:
    for row, (_, (mean, low, high), seeds) in enumerate(rows):
        axes.plot([low, high], [row, row], color=_OURS)
        axes.plot(seeds, [row] * len(seeds), "|", color=_FAINT)
        axes.plot(mean, row, "o", color=_OURS, markersize=4)
    axes.set_yticks(range(len(rows)), [label(system) for system, *_ in rows])
    axes.set(title=label(title), xlabel=metric, ylim=(-0.6, len(rows) - 0.4))
    axes.grid(axis="x", alpha=0.25)


def curve_plot(outcome: Outcome, curves: Mapping[str, Mapping[int, Estimate]]) -> Figure:
    metric = metric_name(outcome.metric)
    lines = tuple((system, tuple(points.items())) for system, points in curves.items())
    drawn = _drawn(3 + 0.15 * len(curves), _draw_curves, outcome.title, metric, outcome.unit, lines)
    description = f"{metric} on {outcome.title} by the size of the training set, with 95% intervals"
    return Figure(f"curve-{outcome.task.name}", description, *drawn)


def _draw_curves(
    axes: Any, label: Label, title: str, metric: str, unit: str, curves: Sequence[Any]
) -> None:
    styles = zip(itertools.cycle(_COLORS), itertools.cycle(_MARKERS), strict=False)
    for (system, points), (color, marker) in zip(curves, styles, strict=False):
        sizes, estimates = zip(*points, strict=True)  # every system has the same sizes
        means, lows, highs = zip(*estimates, strict=True)
        name = f" {label(system)}"  # a legend hides a leading `_`
        axes.plot(sizes, means, color=color, marker=marker, markersize=4, label=name)
        axes.fill_between(sizes, lows, highs, color=color, alpha=0.13, linewidth=0)
    axes.set(title=label(title), ylabel=metric, xlabel=f"training {unit}s", xscale="log")
    ticks = [max(sizes)]
    for size in sorted(sizes, reverse=True):  # leave out those whose labels would overlap
        if ticks[-1] / size > (max(sizes) / min(sizes)) ** 0.1:
            ticks.append(size)
    axes.set_xticks(ticks, [f"{size:,}" for size in ticks])
    axes.minorticks_off()
    axes.grid(alpha=0.25)
    axes.figure.legend(loc="outside lower center", ncols=2, frameon=False)


def loss_plot(
    key: str, title: str, training: Sequence[dict[str, Any]], held_out: Sequence[dict[str, Any]]
) -> Figure:
    shown = training[:: 1 + len(training) // _MOST_POINTS]
    losses = (tuple((row["step"], row[key]) for row in rows) for rows in (shown, held_out))
    switches = tuple(
        (before["step"], after["length"])
        for before, after in itertools.pairwise(training)
        if before["length"] != after["length"]
    )
    drawn = _drawn(2.8, _draw_loss, title, *losses, switches)
    return Figure(key.replace("_", "-"), f"{title}: loss by step", *drawn)


def _draw_loss(
    axes: Any, _: Label, title: str, training: Points, held_out: Points, switches: Points
) -> None:
    axes.plot(*zip(*training, strict=True), color=_OURS, label="training", linewidth=0.8)
    axes.plot(*zip(*held_out, strict=True), "o", color=_OTHER, label="held out", markersize=3)
    for step, length in switches:
        axes.axvline(step, color=_FAINT, linestyle="--", label=f"switch to length {length}")
    axes.set(title=title, xlabel="step", ylabel="loss")
    axes.legend(frameon=False)


@functools.lru_cache(maxsize=64)
def _drawn(height: float, draw: Callable[..., None], *values: Hashable) -> tuple[str, bytes]:
    """The SVG and the PDF of what `draw` puts on the axes."""
    labels: set[str] = set()

    def figure_with(spell: Label) -> matplotlib.figure.Figure:
        def label(text: str) -> str:
            labels.add(text)
            return textwrap.fill(spell(visible(text)), _LONGEST_LABEL, max_lines=2, placeholder="…")

        figure = matplotlib.figure.Figure((5, height), layout="constrained")
        draw(figure.subplots(), label, *values)
        return figure

    svg = io.StringIO()
    pdf = io.BytesIO()
    with matplotlib.rc_context(matplotlib.rcParamsDefault | _STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = figure_with(str)
        figure.savefig(svg, format="svg", metadata={"Date": None})
        figure.set_layout_engine(None)  # the SVG's layout serves the PDF too
        if any(_printable(label) != label for label in labels):
            figure = figure_with(_printable)
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return svg.getvalue(), pdf.getvalue()


def _printable(text: str) -> str:
    """The text with each word romanised that the PDF's font lacks or that runs right to left."""

    def can_print(character: str) -> bool:
        is_right_to_left = unicodedata.bidirectional(character) in ("R", "AL")
        return ord(character) in _characters() and not is_right_to_left

    return " ".join(w if all(map(can_print, w)) else as_printed(w) for w in text.split(" "))


@functools.cache
def _characters() -> frozenset[int]:
    return frozenset(font_manager.get_font(font_manager.findfont(_FONT)).get_charmap())
