"""The comparison of the systems: the paper's Tables 2 to 7, with their uncertainty."""

import statistics
from collections.abc import Iterator, Sequence

from tasks.datasets.catalogue import PAPER
from tasks.report import costs
from tasks.report.linear import linear_note, mixes_in_linear
from tasks.report.outcome import Outcome
from tasks.report.parts import Heading, Paragraph, Part, Table, in_prose, metric_name, spread
from tasks.report.plots import scores_plot
from tasks.scoring import statistics as bootstrap

_DISAGREEMENTS, _LONGEST_EXAMPLE = 6, 240
_COLLAPSED = "† A seed collapsed: it gave every test item the same label. It still counts."
_METHOD = (
    "Test scores, as mean ± standard deviation over seeds. An interval holds 95% of bootstrap "
    "resamples of the test items, widened by the variation between seeds; with one seed it cannot "
    "show the latter. In the plots a dot is a mean, a line its interval and a tick one seed."
)
_COSTS = (
    "Each task's section ranks the systems by dev, beside their size and speed. Those are of the "
    "first seed, on the machine that fitted it, and leave out pre-training. A blank was not "
    "measured."
)


def summary(outcomes: Sequence[Outcome]) -> Iterator[Part]:
    yield Heading("Summary")
    yield summary_table(outcomes)
    yield from (Paragraph(_METHOD), Paragraph(_COSTS))
    for system in dict.fromkeys(system for outcome in outcomes for system in outcome.runs):
        if mixed := [one.name for one in outcomes if mixes_in_linear(one.rows(system))]:
            yield Paragraph(f"The scores of {system} on {in_prose(mixed)} include a linear part.")
    collapsed = (
        f"{s} on {outcome.name}"
        for outcome in outcomes
        for s in outcome.runs
        if outcome.has_collapsed(s)
    )
    if where := ", ".join(collapsed):
        yield Paragraph(f"{_COLLAPSED} That is {where}.")
    if any(outcome.published() for outcome in outcomes):
        yield Paragraph(
            f"Published rows are from {PAPER}, whose BMC models and BERTeus saw 225M words."
        )
    for outcome in outcomes:
        if outcome.benchmark and outcome.benchmark.differs:
            yield Paragraph(f"‡ {outcome.name}: {outcome.benchmark.differs}")
    for note in dict.fromkeys(outcome.note for outcome in outcomes if outcome.note):
        yield Paragraph(
            f"{', '.join(outcome.name for outcome in outcomes if outcome.note == note)}: {note}"
        )
    for outcome in outcomes:
        seeds = {system: outcome.scores(system, outcome.metric) for system in outcome.runs}
        yield scores_plot(outcome.name, metric_name(outcome.metric), outcome.compared[0], seeds)


def summary_table(outcomes: Sequence[Outcome]) -> Table:
    def quoted(outcome: Outcome, system: str) -> str:
        return (
            f"{outcome.published()[system][outcome.metric]:.2f}"
            if system in outcome.published()
            else ""
        )

    rows = [
        [
            f"{system} †" if any(outcome.has_collapsed(system) for outcome in outcomes) else system,
            *(spread(outcome.scores(system, outcome.metric)) for outcome in outcomes),
        ]
        for system in dict.fromkeys(system for outcome in outcomes for system in outcome.runs)
    ]
    theirs = list(dict.fromkeys(system for outcome in outcomes for system in outcome.published()))
    rows += [
        [f"{name}, published", *(quoted(outcome, name) for outcome in outcomes)] for name in theirs
    ]
    headers = [
        f"{outcome.name} {metric_name(outcome.metric)}{outcome.mark}" for outcome in outcomes
    ]
    return Table(["System", *headers], rows, range(1, 1 + len(headers)), "summary", len(theirs))


def task_section(outcome: Outcome) -> Iterator[Part]:
    yield Heading(outcome.name)
    yield _costs(outcome)
    for system in outcome.runs:
        if note := linear_note(outcome.rows(system), outcome.kind):
            yield Paragraph(note)
    yield _scores(outcome)
    if any(map(outcome.has_collapsed, outcome.runs)):
        yield Paragraph(_COLLAPSED)
    if outcome.benchmark and outcome.benchmark.differs:
        yield Paragraph(f"‡ Other data. {outcome.benchmark.differs}")
    if outcome.note:
        yield Paragraph(outcome.note)
    if outcome.benchmark:
        yield Paragraph(f"{outcome.benchmark.citation} Licence: {outcome.benchmark.licence}.")
        if "dev" not in outcome.benchmark.files:
            yield Paragraph(
                "It has no dev set, so ours is taken from train, and is not trained on."
            )
    if outcome.kind.has_classes:
        yield _classes(outcome)
    if comparisons := outcome.compared[1]:
        yield _differences(outcome, comparisons)
        yield from _two_best(outcome, comparisons)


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
    if (table := _disagreements(outcome, first, second)).rows:
        yield from (Paragraph(f"{lead} Where their first seeds disagree:"), table)
    else:
        yield Paragraph(f"{lead} Their first seeds agree on every item.")


def _costs(outcome: Outcome) -> Table:
    """Timings are in no other table, so that the others are the same in every run."""
    rows = [
        [
            system,
            *(f"{outcome.mean(system, split):.2f}" for split in ("dev", "test")),
            *outcome.profiles[system].cost.cells(),
        ]
        for system in outcome.ranked()
    ]
    metric = metric_name(outcome.metric)
    headers = ["System", f"Dev {metric}", f"Test {metric}", *costs.HEADERS]
    return Table(headers, rows, range(1, len(headers)), f"{outcome.name}-costs")


def _scores(outcome: Outcome) -> Table:
    metrics = outcome.kind.metrics
    rows = [
        [
            f"{system} †" if outcome.has_collapsed(system) else system,
            str(len(outcome.runs[system])),
            *(spread(outcome.scores(system, metric)) for metric in metrics),
            f"{estimate.low:.2f} to {estimate.high:.2f}",
        ]
        for system, estimate in outcome.compared[0].items()
    ]
    for system, scores in outcome.published().items():
        rows.append(
            [f"{system}, published{outcome.mark}", "", *(f"{scores[m]:.2f}" for m in metrics), ""]
        )
    headers = [
        "System",
        "Seeds",
        *map(metric_name, metrics),
        f"95% interval of {metric_name(outcome.metric)}",
    ]
    return Table(
        headers, rows, range(1, len(headers)), f"{outcome.name}-scores", len(outcome.published())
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


def _disagreements(outcome: Outcome, first: str, second: str) -> Table:
    """Spread evenly over all that there are, so that they favour neither."""
    triples = zip(
        outcome.test,
        outcome.runs[first][0].predicted,
        outcome.runs[second][0].predicted,
        strict=True,
    )
    differing = [(example, one, other) for example, one, other in triples if one != other]
    chosen = differing[:: max(1, len(differing) // _DISAGREEMENTS)][:_DISAGREEMENTS]
    rows = [list(map(_shortened, outcome.kind.show(*triple))) for triple in chosen]
    headers = ["Text", "Gold", first, second]
    return Table(headers, rows, name=f"{outcome.name}-disagreements")


def _shortened(text: str) -> str:
    return f"{text[:_LONGEST_EXAMPLE]}…" if len(text) > _LONGEST_EXAMPLE else text


def tokenizers(outcomes: Sequence[Outcome]) -> Iterator[Part]:
    """Nothing, unless some system cuts words into pieces."""
    cuts = [
        (outcome.name, system, details)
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
