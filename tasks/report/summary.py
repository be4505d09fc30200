"""All tasks in one table, with their mean: the paper's Table 6."""

import re
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tasks.data.catalogue import Published, Suite
from tasks.data.catalogue.benchmark import Source
from tasks.report.outcome import Outcome, has_mean, on_every_task, over_seeds, systems_in
from tasks.report.parts import (
    COLLAPSED,
    Heading,
    Paragraph,
    Part,
    Table,
    in_prose,
    marks,
    metric_name,
    mixes_in_linear,
    spread,
    with_legend,
)
from tasks.report.plots import scores_plot
from tasks.report.statistics import Compared, compare_means


def row_titles(rows: Iterable[Published]) -> dict[tuple[str, Source], str]:
    """A title for each system and source. A system's second and later rows name their source."""
    titles: dict[tuple[str, Source], str] = {}
    for row in sorted(rows, key=lambda row: row.source.name):
        title = f"{row.system}, published"
        further = f"{title} in {row.source.name}"
        titles.setdefault((row.system, row.source), further if title in titles.values() else title)
    return titles


def row_of(rows: Iterable[Published], key: tuple[str, Source]) -> Published | None:
    return next((row for row in rows if (row.system, row.source) == key), None)


def quoted(row: Published | None, metric: str) -> str:
    return f"{row.scores[metric]:.2f}" if row and metric in row.scores else ""


def source_notes(rows: Iterable[Published]) -> Iterator[str]:
    by_source: dict[Source, list[str]] = {}
    for system, source in row_titles(rows):
        by_source.setdefault(source, []).append(system)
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
        if outcome.is_official and outcome.benchmark and (suite := outcome.benchmark.suite):
            by_benchmark.setdefault(outcome.benchmark.name, outcome)
            suites[suite.title] = suite
    for suite in suites.values():
        columns = {
            task: [by_benchmark[name] for name in names]
            for task, names in suite.tasks.items()
            if set(names) <= set(by_benchmark)
        }
        if sum(map(len, columns.values())) > 1:
            yield _table(suite, columns)


def _table(suite: Suite, columns: Columns) -> Table:
    systems = systems_in([outcome for parts in columns.values() for outcome in parts])
    compared = {task: _compare({task: parts}, systems) for task, parts in columns.items()}
    absent = [task for task in suite.tasks if task not in columns]
    mean = f"Mean of {len(columns)}" if absent else "Mean"
    if len(columns) > 1:
        compared[mean] = _compare(columns, systems)

    def ours(system: str, column: Compared | None) -> str:
        return f"{column[0][system].mean:.2f}" if column and system in column[0] else ""

    def theirs(row: Published) -> list[str]:
        if absent and set(columns) <= set(row.scores):
            partial = statistics.mean(row.scores[task] for task in columns)
            row = row._replace(scores=row.scores | {mean: partial})
        return [quoted(row, column) for column in compared]

    titles = row_titles(suite.published)
    rows = [[system, *(ours(system, one) for one in compared.values())] for system in systems]
    rows += [[titles[row.system, row.source], *theirs(row)] for row in suite.published]
    found = marks(systems, dict(enumerate(compared.values(), 1)))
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
    return Table(
        ["System", *compared],
        rows,
        range(1, 1 + len(compared)),
        re.sub(r"\W+", "-", suite.title.lower()),
        len(suite.published),
        caption=with_legend(caption, found),
        notes=[_metrics(columns), *source_notes(suite.published)],
        marks=found,
    )


def _compare(columns: Columns, systems: Sequence[str]) -> Compared | None:
    """The mean of the columns, among the systems that have them all."""
    parts = [(outcome, 1 / len(some)) for some in columns.values() for outcome in some]
    if len(parts) == 1:
        return parts[0][0].compared
    if not (whole := [system for system in systems if all(system in one.runs for one, _ in parts)]):
        return None
    tasks = [(one.kind, {system: one.by_item[system] for system in whole}) for one, _ in parts]
    return compare_means(tasks, [weight for _, weight in parts])


def _metrics(columns: Columns) -> str:
    tasks: dict[str, list[str]] = {}
    for task, parts in columns.items():
        tasks.setdefault(metric_name(parts[0].metric), []).append(task)
    metrics = "; ".join(f"{metric} for {in_prose(names)}" for metric, names in tasks.items())
    means = (
        f" {task} is the mean of {in_prose([outcome.title for outcome in parts])}."
        for task, parts in columns.items()
        if len(parts) > 1
    )
    return f"Scores are {metrics}.{''.join(means)}"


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
    theirs = row_titles(row for outcome in outcomes for row in outcome.published)
    for key, title in theirs.items():
        cells = (quoted(row_of(o.published, key), o.metric) for o in outcomes)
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
    yield from source_notes(row for one in outcomes for row in one.published)
    for outcome in outcomes:
        yield from (f"‡ {outcome.title}: {how}" for how in differences(outcome.published))
    for note in dict.fromkeys(outcome.note for outcome in outcomes if outcome.note):
        yield f"{', '.join(outcome.title for outcome in outcomes if outcome.note == note)}: {note}"
