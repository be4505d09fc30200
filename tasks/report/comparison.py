"""The comparison of the systems on one task: the paper's Tables 2 to 5, with their uncertainty."""

import math
import statistics
from collections.abc import Iterator, Sequence

from tasks.report import summary
from tasks.report.breakdowns import breakdowns
from tasks.report.outcome import Outcome, over_seeds
from tasks.report.parts import (
    COLLAPSED,
    UNSCORED,
    Heading,
    Paragraph,
    Part,
    Table,
    comparison_table,
    flagged,
    metric_name,
    spread,
)
from tasks.report.plots import curve_plot
from tasks.report.results import linear_note
from tasks.report.statistics import (
    SIGNIFICANT,
    Compared,
    Estimate,
    compare,
    halvings,
    next_doubling,
)
from tasks.systems.facts import in_prose

_DISAGREEMENTS = 6  # test items
_LONGEST_CELL = 240  # characters


def task_section(outcome: Outcome) -> Iterator[Part]:
    yield Heading(outcome.title)
    yield _costs(outcome)
    for system in outcome.runs:
        note = linear_note(outcome.rows(system), outcome.kind, system, outcome.title)
        if note:
            yield Paragraph(note)
    yield _scores(outcome)
    if outcome.benchmark:
        yield Paragraph(f"{outcome.benchmark.citation} Licence: {outcome.benchmark.licence}.")
        if "dev" not in outcome.benchmark.files:
            yield Paragraph(
                "It has no dev set, so ours is taken from train, and is not trained on."
            )
    yield from breakdowns(outcome)
    if outcome.kind.has_classes:
        yield _classes(outcome)
    if outcome.compared.pairs:
        yield _differences(outcome)
        yield from _two_best(outcome)
    yield from _learning_curve(outcome)


def _two_best(outcome: Outcome) -> Iterator[Part]:
    comparisons = outcome.compared.pairs
    first, second, difference, p = comparisons[0]
    verdict = "That is significant" if p < SIGNIFICANT else "That may be chance"
    if min(len(outcome.runs[first]), len(outcome.runs[second])) == 1:
        verdict += " for these test items, but one seed cannot show what others would do"
    shown = "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
    corrected = f", corrected for {len(comparisons)} pairs" if len(comparisons) > 1 else ""
    lead = f"{first} leads by {difference.mean:.2f}. {verdict} ({shown}, by a paired bootstrap"
    lead = f"{lead}{corrected})." if difference.mean else "They score the same."
    yield Heading(f"{first} and {second}", 3)
    table = _disagreements(outcome, first, second)
    if table.rows:
        yield Paragraph(f"{lead} Where their first seeds disagree:")
        yield table
    else:
        yield Paragraph(f"{lead} Their first seeds agree on every item.")


def _disagreements(outcome: Outcome, first: str, second: str) -> Table:
    """A few of the test items on which the first seeds of two systems differ."""
    answers = (outcome.runs[system][0].predicted for system in (first, second))
    items = [item for item in zip(outcome.task.test, *answers, strict=True) if item[1] != item[2]]
    rows = [
        [f"{cell[:_LONGEST_CELL]}…" if len(cell) > _LONGEST_CELL else cell for cell in row]
        for row in outcome.kind.disagreements(items, _DISAGREEMENTS)
    ]
    headers = [*outcome.kind.disagreement_headers, first, second]
    return Table(headers, rows, name=f"{outcome.task.name}-disagreements")


def _costs(outcome: Outcome) -> Table:
    """Each system's scores beside its size and speed.

    Timings are in no other table, so that the other tables are the same in every run.
    """
    ranked = outcome.ranked()
    outside = [system for system in outcome.runs if system not in ranked]
    rows = [
        [
            system,
            f"{outcome.mean(system, 'dev'):.2f}" if system in ranked else "",
            f"{outcome.mean(system, 'test'):.2f}",
            *outcome.profiles[system].cost.cells(),
        ]
        for system in (*ranked, *outside)
    ]
    metric = metric_name(outcome.metric)
    headers = ["System", f"Dev {metric}", f"Test {metric}", "Parameters", "MB on disk"]
    headers += ["Words a second", "Seconds to fit"]
    notes = [f"Of {in_prose(outside)}, only the test predictions are known."] if outside else []
    return Table(headers, rows, range(1, len(headers)), f"{outcome.task.name}-costs", notes=notes)


def _scores(outcome: Outcome) -> Table:
    metrics = outcome.kind.metrics
    unannotated = outcome.kind.unannotated(outcome.gold)

    def cell(system: str, metric: str) -> str:
        return UNSCORED if metric in unannotated else spread(outcome.scores(system, metric))

    rows = [
        [
            flagged(system, outcome.has_collapsed(system)),
            str(len(outcome.runs[system])),
            *(cell(system, metric) for metric in metrics),
            f"{estimate.low:.2f} to {estimate.high:.2f}",
        ]
        for system, estimate in outcome.compared.estimates.items()
    ]
    titles = summary.row_titles(outcome.published)
    for row in outcome.published:
        title = titles[row.system, row.source] + (" ‡" if row.differs else "")
        rows.append([title, "", *(summary.quoted(row, metric) for metric in metrics), ""])
    interval = f"95% interval of {metric_name(outcome.metric)}"
    headers = ["Seeds", *map(metric_name, metrics), interval]

    columns = {
        number: outcome.compared_by(metric)
        for number, metric in enumerate(metrics, 2)
        if metric not in unannotated
    }
    caption = f"Test scores on {outcome.title}, {over_seeds([outcome])}."
    notes = [COLLAPSED] if any(map(outcome.has_collapsed, outcome.runs)) else []
    notes += [f"{UNSCORED} The test set is not annotated for this."] if unannotated else []
    notes += summary.source_notes(outcome.published)
    notes += (f"‡ Other data. {how}" for how in summary.differences(outcome.published))
    notes += [outcome.note] if outcome.note else []
    name = f"{outcome.task.name}-scores"
    table = comparison_table(name, headers, rows, list(outcome.runs), columns, caption, notes)
    untested = [table.headers[number] for number, compared in columns.items() if not compared]
    if table.marks and untested:
        table.caption += f" Differences in {in_prose(untested)} are neither tested nor marked."
    return table


def _classes(outcome: Outcome) -> Table:
    by_system = [
        [outcome.kind.f1_by_class(outcome.gold, run.predicted) for run in runs]
        for runs in outcome.runs.values()
    ]
    rows = []
    for label, (count, _) in by_system[0][0].items():
        if count:
            means = (statistics.mean(seed[label][1] for seed in seeds) for seeds in by_system)
            rows.append([label, str(count), *(f"{mean:.1f}" for mean in means)])
    headers = ["Class", "In test", *outcome.runs]
    name = f"{outcome.task.name}-classes"
    return Table(headers, rows, range(1, len(headers)), name, folded="F1 by class")


def _differences(outcome: Outcome) -> Table:
    rows = [
        [better, worse, *(f"{value:.2f}" for value in difference), f"{max(p, 0.0001):.4f}"]
        for better, worse, difference, p in outcome.compared.pairs
    ]
    headers = ["System", "Against", "Lead", "95% from", "95% to", "Corrected p"]
    return Table(
        headers, rows, range(2, 6), f"{outcome.task.name}-pairs", folded="Every pair of systems"
    )


# A task's learning curve, and what it says of annotating more.


def _learning_curve(outcome: Outcome) -> Iterator[Part]:
    """The section on a task's learning curve, which is empty without `train_sizes`."""
    ranked = outcome.ranked()
    if not (outcome.curve and ranked):
        return
    compared = {
        system: _across_sizes(outcome, system) for system in outcome.runs if system in ranked
    }
    curves = {
        system: {int(size): estimate for size, estimate in estimates.items()}
        for system, (estimates, _) in compared.items()
    }
    metric = metric_name(outcome.metric)
    rows = [
        [
            flagged(system, _has_collapsed(outcome, system, [size])),
            f"{size:,}",
            *(f"{score:.2f}" for score in estimate),
        ]
        for system, points in curves.items()
        for size, estimate in points.items()
    ]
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
    yield Table(
        headers, rows, range(1, 5), f"{outcome.task.name}-curve", caption=caption, notes=notes
    )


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


def tokenizers(outcomes: Sequence[Outcome]) -> Iterator[Part]:
    """The section on tokenizers, which is empty unless some system cuts words into pieces."""
    rows = []
    for outcome in outcomes:
        for system, runs in outcome.runs.items():
            details = runs[0].row["details"]
            if "pieces_per_word" in details:
                figures = (details["pieces_per_word"], details["coverage"]["pieces"])
                cells = (f"{figure:.2f}" for figure in figures)
                rows.append([outcome.title, system, *cells, details["example"]])
    if rows:
        headers = ["Test text", "System", "Pieces per word", "Known words, %", "Three long words"]
        yield Heading("Tokenizers")
        yield Table(headers, rows, range(2, 4), "tokenizers")
