"""A task's learning curve, and what it says of annotating more."""

import math
from collections.abc import Iterator, Sequence

from tasks.report.outcome import Outcome
from tasks.report.parts import COLLAPSED, Heading, Paragraph, Part, Table, flagged, metric_name
from tasks.report.plots import curve_plot
from tasks.report.statistics import Compared, Estimate, compare, halvings, next_doubling


def learning_curve(outcome: Outcome) -> Iterator[Part]:
    """The section on a task's learning curve, which is empty without `train_sizes`."""
    ranked = outcome.ranked()
    if not (outcome.curve and ranked):
        return
    compared = {name: _across_sizes(outcome, name) for name in outcome.runs if name in ranked}
    curves = {}
    rows = []
    for system, (estimates, _) in compared.items():
        curves[system] = {int(size): estimate for size, estimate in estimates.items()}
        for size, estimate in curves[system].items():
            title = flagged(system, _has_collapsed(outcome, system, [size]))
            rows.append([title, f"{size:,}", *(f"{score:.2f}" for score in estimate)])
    metric = metric_name(outcome.metric)
    headers = ["System", f"Training {outcome.unit}s", metric, "95% from", "95% to"]
    caption = (
        f"Test {metric} on {outcome.title} by the size of the training set, as means over seeds. "
        "The intervals cover the test items and the seeds, but not the choice of each subset."
    )
    borrowed = outcome.task.borrowed
    if borrowed:
        caption += f" Each size also has {borrowed:,} {outcome.unit}s from further files."
    has_collapsed = any(_has_collapsed(outcome, system, list(outcome.curve)) for system in curves)
    notes = [COLLAPSED] if has_collapsed else []
    yield Heading("Learning curve", 3)
    yield Paragraph(_how_much_more(outcome, ranked[0], compared[ranked[0]]))
    yield curve_plot(outcome, curves)
    name = f"{outcome.task.name}-curve"
    yield Table(headers, rows, range(1, 5), name, caption=caption, notes=notes)


def _across_sizes(outcome: Outcome, system: str) -> Compared:
    """Compare one system's scores at each training size, as if the sizes were systems.

    The largest size keeps the interval that the other tables give it.
    """
    by_size = {str(n): outcome.statistics_of(runs[system]) for n, runs in outcome.curve.items()}
    estimates, pairs = compare(outcome.kind, by_size)
    estimates[str(max(outcome.curve))] = outcome.compared.estimates[system]
    return Compared(estimates, pairs)


def _how_much_more(outcome: Outcome, system: str, compared: Compared) -> str:
    sizes = halvings(list(outcome.curve))
    unit = f"{outcome.unit}s"
    if len(sizes) < 2:
        return "The sizes are too close together to show what more labels would give."
    before, whole = sizes[-2:]
    gain = _gain(compared, before, whole)
    measured = (
        f"For {system}, the best on dev, going from {before:,} to {whole:,} training {unit} "
        f"{'raised' if gain.mean > 0 else 'lowered'} {metric_name(outcome.metric)} by "
        f"{abs(gain.mean):.1f} points "
        f"(95% interval of the change: {gain.low:.1f} to {gain.high:.1f})."
    )
    if not gain.mean:
        measured = (
            f"{system}, the best on dev, scores the same with {before:,} and {whole:,} {unit}."
        )
    reason = _objection(outcome, system, compared, sizes)
    if reason:
        return f"{measured} No estimate is given for more labels: {reason}."
    estimate = next_doubling(sizes, [compared.estimates[str(size)].mean for size in sizes])
    points = f"about {estimate:.1f} points" if estimate >= 0.05 else "less than 0.1 points"
    return (
        f"{measured} If the trend holds, labelling another {whole:,} {unit} like them would add "
        f"{points}. That is an estimate from the scores at {sizes[0]:,}, {before:,} and {whole:,}, "
        "not a measurement."
    )


def _objection(outcome: Outcome, system: str, compared: Compared, sizes: list[int]) -> str | None:
    """Why the curve cannot be extrapolated from these sizes, or None if it can."""
    last = _gain(compared, *sizes[-2:])
    if last.high <= 0:
        return "the last step brought no gain"
    if last.low <= 0:
        return "that change may be noise"
    if len(sizes) < 3:
        return f"a trend needs a third size, such as {max(2, sizes[0] // 2):,}"
    if _has_collapsed(outcome, system, sizes):
        return "a seed collapsed at one of the last sizes"
    first = _gain(compared, *sizes[:2])
    if first.low <= 0:
        return f"the step before it, from {sizes[0]:,}, shows no clear gain"
    if last.low / math.log(sizes[2] / sizes[1]) > first.mean / math.log(sizes[1] / sizes[0]):
        return "the curve is still getting steeper, so more should help, by an unknown amount"
    return None


def _gain(compared: Compared, smaller: int, larger: int) -> Estimate:
    pair = compared.between(str(smaller), str(larger))
    mean, low, high = pair.difference
    return pair.difference if int(pair.better) == larger else Estimate(-mean, 0 - high, 0 - low)


def _has_collapsed(outcome: Outcome, system: str, sizes: Sequence[int]) -> bool:
    return any(run.row.get("collapsed") for size in sizes for run in outcome.curve[size][system])
