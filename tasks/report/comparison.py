"""The comparison of the systems on one task: the paper's Tables 2 to 5, with their uncertainty."""

import statistics
from collections.abc import Iterator, Sequence

from tasks.report import costs, published
from tasks.report.breakdowns import breakdowns
from tasks.report.curve import learning_curve
from tasks.report.disagreements import disagreements
from tasks.report.linear import linear_note
from tasks.report.marks import COLLAPSED, marks, with_legend
from tasks.report.outcome import Outcome, over_seeds
from tasks.report.parts import (
    UNSCORED,
    Heading,
    Paragraph,
    Part,
    Table,
    in_prose,
    metric_name,
    spread,
)
from tasks.scoring import statistics as bootstrap


def task_section(outcome: Outcome) -> Iterator[Part]:
    yield Heading(outcome.title)
    yield _costs(outcome)
    for system in outcome.runs:
        if note := linear_note(outcome.rows(system), outcome.kind, (system, outcome.title)):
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
    if comparisons := outcome.compared[1]:
        yield _differences(outcome, comparisons)
        yield from _two_best(outcome, comparisons)
    yield from learning_curve(outcome)


def _two_best(outcome: Outcome, comparisons: list[bootstrap.Comparison]) -> Iterator[Part]:
    first, second, difference, p = comparisons[0]
    verdict = "That is significant" if p < bootstrap.SIGNIFICANT else "That may be chance"
    if min(len(outcome.runs[first]), len(outcome.runs[second])) == 1:
        verdict += " for these test items, but one seed cannot show what others would do"
    shown = "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
    corrected = f", corrected for {len(comparisons)} pairs" if len(comparisons) > 1 else ""
    lead = f"{first} leads by {difference.mean:.2f}. {verdict} ({shown}, by a paired bootstrap"
    lead = f"{lead}{corrected})." if difference.mean else "They score the same."
    yield Heading(f"{first} and {second}", 3)
    if (table := disagreements(outcome, first, second)).rows:
        yield from (Paragraph(f"{lead} Where their first seeds disagree:"), table)
    else:
        yield Paragraph(f"{lead} Their first seeds agree on every item.")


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
    headers = ["System", f"Dev {metric}", f"Test {metric}", *costs.HEADERS]
    notes = [f"Of {in_prose(outside)}, only the test predictions are known."] if outside else []
    return Table(headers, rows, range(1, len(headers)), f"{outcome.name}-costs", notes=notes)


def _scores(outcome: Outcome) -> Table:
    metrics = outcome.kind.metrics
    unannotated = outcome.kind.unannotated(outcome.gold)

    def cell(system: str, metric: str) -> str:
        return UNSCORED if metric in unannotated else spread(outcome.scores(system, metric))

    rows = [
        [
            f"{system} †" if outcome.has_collapsed(system) else system,
            str(len(outcome.runs[system])),
            *(cell(system, metric) for metric in metrics),
            f"{estimate.low:.2f} to {estimate.high:.2f}",
        ]
        for system, estimate in outcome.compared[0].items()
    ]
    titles = published.row_titles(outcome.published)
    for row in outcome.published:
        title = titles[row.system, row.source] + (" ‡" if row.differs else "")
        rows.append([title, "", *(published.quoted(row, metric) for metric in metrics), ""])
    interval = f"95% interval of {metric_name(outcome.metric)}"
    headers = ["System", "Seeds", *map(metric_name, metrics), interval]

    columns = {
        number: outcome.compared_by(metric)
        for number, metric in enumerate(metrics, 2)
        if metric not in unannotated
    }
    found = marks(list(outcome.runs), columns)
    caption = f"Test scores on {outcome.title}, {over_seeds([outcome])}."
    caption = with_legend(caption, found)
    if found and (untested := [headers[n] for n, compared in columns.items() if not compared]):
        caption += f" Differences in {in_prose(untested)} are neither tested nor marked."
    notes = [COLLAPSED] if any(map(outcome.has_collapsed, outcome.runs)) else []
    notes += [f"{UNSCORED} The test set is not annotated for this."] if unannotated else []
    notes += published.source_notes(outcome.published)
    notes += (f"‡ Other data. {how}" for how in published.differences(outcome.published))
    return Table(
        headers,
        rows,
        range(1, len(headers)),
        f"{outcome.name}-scores",
        len(outcome.published),
        caption=caption,
        notes=[*notes, outcome.note] if outcome.note else notes,
        marks=found,
    )


def _classes(outcome: Outcome) -> Table:
    found = {
        system: [outcome.kind.f1_by_class(outcome.gold, run.predicted) for run in runs]
        for system, runs in outcome.runs.items()
    }
    rows = [
        [
            label,
            str(count),
            *(f"{statistics.mean(run[label][1] for run in runs):.1f}" for runs in found.values()),
        ]
        for label, (count, _) in next(iter(found.values()))[0].items()
        if count
    ]
    headers = ["Class", "In test", *found]
    return Table(
        headers, rows, range(1, len(headers)), f"{outcome.name}-classes", folded="F1 by class"
    )


def _differences(outcome: Outcome, comparisons: list[bootstrap.Comparison]) -> Table:
    rows = [
        [better, worse, *(f"{value:.2f}" for value in difference), f"{max(p, 0.0001):.4f}"]
        for better, worse, difference, p in comparisons
    ]
    headers = ["System", "Against", "Lead", "95% from", "95% to", "Corrected p"]
    return Table(
        headers, rows, range(2, 6), f"{outcome.name}-pairs", folded="Every pair of systems"
    )


def tokenizers(outcomes: Sequence[Outcome]) -> Iterator[Part]:
    """The section on tokenizers, which is empty unless some system cuts words into pieces."""
    cuts = [
        (outcome.title, system, details)
        for outcome in outcomes
        for system, runs in outcome.runs.items()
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
