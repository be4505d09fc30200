"""All tasks in one table, with their mean: the paper's Table 6."""

from collections.abc import Iterator, Sequence

from tasks.report import published
from tasks.report.linear import mixes_in_linear
from tasks.report.marks import COLLAPSED, marks, with_legend
from tasks.report.outcome import Outcome, has_mean, on_every_task, over_seeds, systems_in
from tasks.report.parts import Heading, Paragraph, Part, Table, in_prose, metric_name, spread
from tasks.report.plots import scores_plot
from tasks.report.suites import suite_tables
from tasks.scoring.statistics import Compared, compare_means

_PLOTS = (
    "In the plots a dot is a mean, a line its interval and a tick one seed. An interval holds 95% "
    "of bootstrap resamples of the test items, widened by the variation between seeds; with one "
    "seed it cannot show the latter."
)
_COSTS = (
    "Each task's section ranks the systems by dev, beside their size and speed. Those are of the "
    "first seed, on the machine that fitted it, and leave out pre-training. A blank was not "
    "measured."
)


def summary(outcomes: Sequence[Outcome]) -> Iterator[Part]:
    yield Heading("Summary")
    yield summary_table(outcomes)
    yield from suite_tables(outcomes)
    for outcome in outcomes:
        seeds = {system: outcome.scores(system, outcome.metric) for system in outcome.runs}
        metric = metric_name(outcome.metric)
        yield scores_plot(outcome.name, outcome.title, metric, outcome.compared[0], seeds)
    yield from (Paragraph(_PLOTS), Paragraph(_COSTS))


def summary_table(outcomes: Sequence[Outcome]) -> Table:
    systems = systems_in(outcomes)
    headers = ["System", *map(_header, outcomes)]
    rows = [
        [
            f"{system} †" if any(outcome.has_collapsed(system) for outcome in outcomes) else system,
            *(spread(outcome.scores(system, outcome.metric)) for outcome in outcomes),
        ]
        for system in systems
    ]
    theirs = published.row_titles(row for outcome in outcomes for row in outcome.published)
    for key, title in theirs.items():
        cells = (published.quoted(published.row_of(o.published, key), o.metric) for o in outcomes)
        rows.append([title, *cells])
    columns = {number: outcome.compared for number, outcome in enumerate(outcomes, 1)}
    caption = f"Test scores, {over_seeds(outcomes)}."

    if has_mean(outcomes):
        columns[len(headers)] = mean = _mean(outcomes)
        headers.append("Mean")
        cells = (f"{mean[0][system].mean:.2f}" if system in mean[0] else "" for system in systems)
        for row in rows:
            row.append(next(cells, ""))
        tasks = in_prose([outcome.title for outcome in outcomes])
        caption += f" Mean is the unweighted mean of {tasks}, for the systems that have them all."
    found = marks(systems, columns)
    return Table(
        headers,
        rows,
        range(1, len(headers)),
        "summary",
        len(theirs),
        caption=with_legend(caption, found),
        notes=list(_notes(outcomes, systems)),
        marks=found,
    )


def _header(outcome: Outcome) -> str:
    mark = " ‡" if any(row.differs for row in outcome.published) else ""
    return f"{outcome.title} {metric_name(outcome.metric)}{mark}"


def _mean(outcomes: Sequence[Outcome]) -> Compared:
    whole = on_every_task(outcomes)
    tasks = [(one.kind, {system: one.by_item[system] for system in whole}) for one in outcomes]
    return compare_means(tasks, [1] * len(tasks))


def _notes(outcomes: Sequence[Outcome], systems: Sequence[str]) -> Iterator[str]:
    for system in systems:
        if mixed := [one.title for one in outcomes if mixes_in_linear(one.rows(system))]:
            yield f"The scores of {system} on {in_prose(mixed)} include a linear part."
    collapsed = (
        f"{s} on {one.title}" for one in outcomes for s in one.runs if one.has_collapsed(s)
    )
    if where := ", ".join(collapsed):
        yield f"{COLLAPSED} That is {where}."
    yield from published.source_notes(row for one in outcomes for row in one.published)
    for outcome in outcomes:
        yield from (f"‡ {outcome.title}: {how}" for how in published.differences(outcome.published))
    for note in dict.fromkeys(outcome.note for outcome in outcomes if outcome.note):
        yield f"{', '.join(outcome.title for outcome in outcomes if outcome.note == note)}: {note}"
