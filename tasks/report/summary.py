"""All tasks in one table, with their mean: the paper's Table 6."""

import re
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tasks.data.catalogue import Published, Source, Suite
from tasks.report.outcome import Outcome, has_mean, on_every_task, over_seeds, systems_in
from tasks.report.parts import (
    COLLAPSED,
    Heading,
    Paragraph,
    Part,
    Table,
    comparison_table,
    flagged,
    grouped,
    metric_name,
    spread,
)
from tasks.report.plots import scores_plot
from tasks.report.results import mixes_in_linear
from tasks.report.statistics import Compared, compare_means
from tasks.systems.facts import in_prose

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
    yield _summary_table(outcomes)
    yield from suite_tables(outcomes)
    yield from map(scores_plot, outcomes)
    yield Paragraph(_PLOTS)
    yield Paragraph(_COSTS)


def _summary_table(outcomes: Sequence[Outcome]) -> Table:
    systems = systems_in(outcomes)
    headers = []
    for outcome in outcomes:
        mark = " ‡" if any(row.differs for row in outcome.published) else ""
        headers.append(f"{outcome.title} {metric_name(outcome.metric)}{mark}")
    rows = []
    for system in systems:
        title = flagged(system, any(outcome.has_collapsed(system) for outcome in outcomes))
        rows.append([title, *(spread(outcome.scores(system)) for outcome in outcomes)])
    for key, title in row_titles(row for o in outcomes for row in o.published).items():
        rows.append([title, *(_published_cell(outcome, *key) for outcome in outcomes)])
    columns = dict(enumerate((outcome.compared for outcome in outcomes), 1))
    caption = f"Test scores, {over_seeds(outcomes)}."

    mean = _mean([[outcome] for outcome in outcomes]) if has_mean(outcomes) else None
    if mean:
        headers.append("Mean")
        # The best of the few that have every task may still be the best on none.
        if all(set(outcome.ranked()[:1]) <= set(mean.estimates) for outcome in outcomes):
            columns[len(headers)] = mean
        cells = (_cell(mean, system) for system in systems)
        for row in rows:
            row.append(next(cells, ""))  # the published rows have none
        tasks = in_prose([outcome.title for outcome in outcomes])
        caption += f" Mean is the unweighted mean of {tasks}, for the systems that have them all."
    notes = _notes(outcomes, systems)
    return comparison_table("summary", headers, rows, systems, columns, caption, notes)


def _mean(columns: Iterable[Sequence[Outcome]]) -> Compared | None:
    """The mean of the columns, among the systems that have them all."""
    parts = [(outcome, 1 / len(column)) for column in columns for outcome in column]
    outcomes, weights = zip(*parts, strict=True)
    if len(outcomes) == 1:
        return outcomes[0].compared
    systems = on_every_task(outcomes)
    tasks = [(o.kind, {system: o.by_item[system] for system in systems}) for o in outcomes]
    return compare_means(tasks, weights) if systems else None


def _cell(column: Compared | None, system: str) -> str:
    return f"{column.estimates[system].mean:.2f}" if column and system in column.estimates else ""


def _notes(outcomes: Sequence[Outcome], systems: Sequence[str]) -> Iterator[str]:
    mixed = ((s, o.title) for s in systems for o in outcomes if mixes_in_linear(o.rows(s)))
    for system, tasks in grouped(mixed).items():
        yield f"The scores of {system} on {in_prose(tasks)} include a linear part."
    collapsed = [f"{s} on {o.title}" for o in outcomes for s in o.runs if o.has_collapsed(s)]
    if collapsed:
        yield f"{COLLAPSED} That is {', '.join(collapsed)}."
    yield from source_notes(row for outcome in outcomes for row in outcome.published)
    for outcome in outcomes:
        yield from (f"‡ {outcome.title}: {how}" for how in differences(outcome.published))
    yield from task_notes(outcomes)


def task_notes(outcomes: Sequence[Outcome]) -> Iterator[str]:
    for note, tasks in grouped((o.note, o.title) for o in outcomes if o.note).items():
        yield f"{', '.join(tasks)}: {note}"


# Other people's published scores.


def row_titles(rows: Iterable[Published]) -> dict[tuple[str, Source], str]:
    """A title for each system and source. A system's second and later rows name their source."""
    titles: dict[tuple[str, Source], str] = {}
    for row in sorted(rows, key=lambda row: row.source.name):
        title = f"{row.system}, published"
        further = f"{title} in {row.source.name}"
        titles.setdefault((row.system, row.source), further if title in titles.values() else title)
    return titles


def _published_cell(outcome: Outcome, system: str, source: Source) -> str:
    rows = [row for row in outcome.published if (row.system, row.source) == (system, source)]
    return quoted(rows[0], outcome.metric) if rows else ""


def quoted(row: Published, metric: str) -> str:
    return f"{row.scores[metric]:.2f}" if metric in row.scores else ""


def source_notes(rows: Iterable[Published]) -> Iterator[str]:
    by_source = grouped((source, system) for system, source in row_titles(rows))
    for source, systems in by_source.items():
        which = f"Published rows of {in_prose(systems)}" if len(by_source) > 1 else "Published rows"
        yield f"{which} are from {source.name}, and take no part in the tests. {source.note}"


def differences(rows: Sequence[Published]) -> Iterator[str]:
    """Sentences on how the data behind these rows differs from ours."""
    for sentence in dict.fromkeys(row.differs for row in rows if row.differs):
        sources = list(dict.fromkeys(row.source.name for row in rows if row.differs == sentence))
        is_all = all(row.differs == sentence for row in rows)
        yield sentence if is_all else f"For the rows from {in_prose(sources)}: {sentence}"


# Benchmarks that are reported together, as BasqueGLUE's are, with their official mean.

Columns = Mapping[str, Sequence[Outcome]]  # a suite's tasks, each with its benchmarks' outcomes


def suite_tables(outcomes: Sequence[Outcome]) -> Iterator[Table]:
    """A table for each suite of which the run has several benchmarks.

    A task counts only if it uses its benchmark's official splits. If two tasks use the same
    benchmark, the first counts.
    """
    by_benchmark: dict[str, Outcome] = {}
    suites: dict[str, Suite] = {}
    for outcome in outcomes:
        benchmark = outcome.benchmark
        if benchmark and benchmark.suite and not (outcome.folds or outcome.task.borrowed):
            by_benchmark.setdefault(benchmark.name, outcome)
            suites[benchmark.suite.title] = benchmark.suite
    for suite in suites.values():
        columns = {
            task: [by_benchmark[name] for name in names]
            for task, names in suite.tasks.items()
            if set(names) <= set(by_benchmark)
        }
        if sum(map(len, columns.values())) > 1:
            yield _suite_table(suite, columns)


def _suite_table(suite: Suite, columns: Columns) -> Table:
    systems = systems_in([outcome for parts in columns.values() for outcome in parts])
    compared = {task: _mean([parts]) for task, parts in columns.items()}
    absent = [task for task in suite.tasks if task not in columns]
    mean = f"Mean of {len(columns)}" if absent else "Mean"
    if len(columns) > 1:
        compared[mean] = _mean(columns.values())

    def theirs(row: Published) -> list[str]:
        if absent and set(columns) <= set(row.scores):
            partial = statistics.mean(row.scores[task] for task in columns)
            row = row._replace(scores=row.scores | {mean: partial})
        return [quoted(row, column) for column in compared]

    titles = row_titles(suite.published)
    rows = [
        [system, *(_cell(column, system) for column in compared.values())] for system in systems
    ]
    rows += [[titles[row.system, row.source], *theirs(row)] for row in suite.published]
    caption = f"Test scores on {suite.title}, as means over seeds."
    if not absent:
        caption += (
            f" Mean is the official score, for the systems that have all {len(columns)} tasks."
        )
    elif len(columns) > 1:
        caption += (
            f" This run lacks {in_prose(absent)}, so the last column is not the official mean. It "
            "is computed from the columns shown, for the published rows too."
        )
    name = re.sub(r"\W+", "-", suite.title.lower())
    numbered = dict(enumerate(compared.values(), 1))
    notes = [_metrics(columns), *source_notes(suite.published)]
    return comparison_table(name, list(compared), rows, systems, numbered, caption, notes)


def _metrics(columns: Columns) -> str:
    tasks = grouped((metric_name(parts[0].metric), task) for task, parts in columns.items())
    metrics = "; ".join(f"{metric} for {in_prose(names)}" for metric, names in tasks.items())
    means = (
        f" {task} is the mean of {in_prose([outcome.title for outcome in parts])}."
        for task, parts in columns.items()
        if len(parts) > 1
    )
    return f"Scores are {metrics}.{''.join(means)}"
