"""Benchmarks that are reported together, as BasqueGLUE's are, with their official mean."""

import re
import statistics
from collections.abc import Iterator, Mapping, Sequence

from tasks.datasets.catalogue import Published, Suite
from tasks.report import published
from tasks.report.marks import marks, with_legend
from tasks.report.outcome import Outcome, systems_in
from tasks.report.parts import Table, in_prose, metric_name
from tasks.scoring.statistics import Compared, compare_means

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
        return [published.quoted(row, column) for column in compared]

    titles = published.row_titles(suite.published)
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
        notes=[_metrics(columns), *published.source_notes(suite.published)],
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
