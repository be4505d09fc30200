"""The report's figures, as SVG and as PDF."""

import functools
import io
import itertools
import textwrap
import unicodedata
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import matplotlib.figure
from matplotlib import font_manager

from tasks.report.latex import as_printed
from tasks.report.outcome import Outcome
from tasks.report.parts import Figure, metric_name, visible
from tasks.report.statistics import Estimate

_OURS, _OTHER, _FAINT = "#1f5fa8", "#d1571c", "#8a93a3"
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

# Draws on the axes, with each of the user's names passed through the function.
Draw = Callable[[Any, Callable[[str], str]], None]


def scores_plot(outcome: Outcome) -> Figure:
    estimates = outcome.compared.estimates
    metric = metric_name(outcome.metric)
    ranked = sorted(estimates, key=lambda system: estimates[system].mean)

    def draw(axes: Any, label: Callable[[str], str]) -> None:
        for row, system in enumerate(ranked):
            mean, low, high = estimates[system]
            axes.plot([low, high], [row, row], color=_OURS)
            seeds = outcome.scores(system)
            axes.plot(seeds, [row] * len(seeds), "|", color=_FAINT)
            axes.plot(mean, row, "o", color=_OURS, markersize=4)
        axes.set_yticks(range(len(ranked)), list(map(label, ranked)))
        axes.set(title=label(outcome.title), xlabel=metric, ylim=(-0.6, len(ranked) - 0.4))
        axes.grid(axis="x", alpha=0.25)

    lines = sum(1 + (len(system) > _LONGEST_LABEL) for system in ranked)
    description = f"{metric} on {outcome.title}, with 95% intervals"
    return _figure(f"scores-{outcome.task.name}", description, 0.9 + 0.24 * lines, draw)


def curve_plot(outcome: Outcome, curves: Mapping[str, Mapping[int, Estimate]]) -> Figure:
    metric = metric_name(outcome.metric)
    sizes = sorted(set().union(*curves.values()))

    def draw(axes: Any, label: Callable[[str], str]) -> None:
        lines = []
        for points, color, marker in zip(
            curves.values(), itertools.cycle(_COLORS), itertools.cycle(_MARKERS), strict=False
        ):
            means, lows, highs = zip(*points.values(), strict=True)
            lines += axes.plot(list(points), means, color=color, marker=marker, markersize=4)
            axes.fill_between(list(points), lows, highs, color=color, alpha=0.13, linewidth=0)
        axes.set(title=label(outcome.title), ylabel=metric)
        axes.set(xlabel=f"training {outcome.unit}s", xscale="log")
        ticks = [sizes[-1]]
        for size in reversed(sizes):  # leave out those whose labels would overlap
            if ticks[-1] / size > (sizes[-1] / sizes[0]) ** 0.1:
                ticks.append(size)
        axes.set_xticks(ticks, [f"{size:,}" for size in ticks])
        axes.minorticks_off()
        axes.grid(alpha=0.25)
        names = [f" {label(system)}" for system in curves]  # a legend hides a leading `_`
        axes.figure.legend(lines, names, loc="outside lower center", ncols=2, frameon=False)

    description = f"{metric} on {outcome.title} by the size of the training set, with 95% intervals"
    return _figure(f"curve-{outcome.task.name}", description, 3 + 0.15 * len(curves), draw)


def loss_plot(
    key: str, title: str, training: Sequence[dict[str, Any]], held_out: Sequence[dict[str, Any]]
) -> Figure:
    def draw(axes: Any, _: object) -> None:
        shown = training[:: 1 + len(training) // _MOST_POINTS]
        for rows, style, color, label in (
            (shown, "-", _OURS, "training"),
            (held_out, "o", _OTHER, "held out"),
        ):
            points = [row["step"] for row in rows], [row[key] for row in rows]
            axes.plot(*points, style, color=color, label=label, linewidth=0.8, markersize=3)
        for before, after in itertools.pairwise(training):
            if before["length"] != after["length"]:
                label = f"switch to length {after['length']}"
                axes.axvline(before["step"], color=_FAINT, linestyle="--", label=label)
        axes.set(title=title, xlabel="step", ylabel="loss")
        axes.legend(frameon=False)

    return _figure(key.replace("_", "-"), f"{title}: loss by step", 2.8, draw)


def _figure(name: str, description: str, height: float, draw: Draw) -> Figure:
    labels: set[str] = set()

    def drawn(spell: Callable[[str], str]) -> matplotlib.figure.Figure:
        def label(text: str) -> str:
            labels.add(text)
            return textwrap.fill(spell(visible(text)), _LONGEST_LABEL, max_lines=2, placeholder="…")

        figure = matplotlib.figure.Figure((5, height), layout="constrained")
        draw(figure.subplots(), label)
        return figure

    svg, pdf = io.StringIO(), io.BytesIO()
    with matplotlib.rc_context(matplotlib.rcParamsDefault | _STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = drawn(str)
        figure.savefig(svg, format="svg", metadata={"Date": None})
        figure.set_layout_engine(None)  # the SVG's layout serves the PDF too
        if any(_printable(label) != label for label in labels):
            figure = drawn(_printable)
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Figure(name, description, svg.getvalue(), pdf.getvalue())


def _printable(text: str) -> str:
    """The text with each word romanised that the PDF's font lacks or that runs right to left."""

    def can_print(character: str) -> bool:
        is_right_to_left = unicodedata.bidirectional(character) in ("R", "AL")
        return ord(character) in _characters() and not is_right_to_left

    return " ".join(w if all(map(can_print, w)) else as_printed(w) for w in text.split(" "))


@functools.cache
def _characters() -> frozenset[int]:
    return frozenset(font_manager.get_font(font_manager.findfont(_FONT)).get_charmap())
