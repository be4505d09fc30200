"""A task's score taken apart: by fold, by test set, and by what was seen in training."""

import statistics
from collections.abc import Iterator, Sequence

import numpy as np

from tasks.data.task import Task
from tasks.report.outcome import Outcome, over_seeds
from tasks.report.parts import UNSCORED, Table, comparison_table, metric_name, spread
from tasks.report.results import Run
from tasks.report.statistics import Compared, compare, count_by_familiarity, names_in
from tasks.systems.facts import counted, in_prose

_SEEN = (
    "A name is seen if the same words, in the same letter case, are an entity of any type in the "
    "training set. A predicted entity counts as seen or unseen by its own words."
)


def breakdowns(outcome: Outcome) -> Iterator[Table]:
    tests = [outcome, *outcome.more_tests.values()]
    if outcome.folds:
        yield _folds(outcome)
    if outcome.more_tests:
        yield _more_tests(outcome, tests)
    if any(test.copies for test in tests):
        yield _copies(outcome, [test for test in tests if test.copies])
    if outcome.kind.inner_tag("label"):  # its answers are spans of words, as entities are
        yield _names(outcome)


def score_without(task: Task, runs: Sequence[Run], copies: Sequence[int]) -> str:
    """The headline score of these seeds, on the test items that are not among `copies`."""
    kept = sorted(set(range(len(task.test))).difference(copies))
    if not kept:
        return UNSCORED
    gold = [task.test[index].labels for index in kept]
    return spread([task.kind.headline(gold, [run.predicted[n] for n in kept]) for run in runs])


def _copies(outcome: Outcome, tests: Sequence[Outcome]) -> Table:
    rows = [
        [
            system,
            test.title,
            spread(test.scores(system)),
            score_without(test.task, runs, test.copies),
        ]
        for test in tests
        for system, runs in test.runs.items()
    ]
    counts = [
        f"{len(test.copies):,} of the {counted(len(test.gold), outcome.unit)} of {test.title}"
        for test in tests
    ]
    caption = (
        f"Test {metric_name(outcome.metric)} with and without the items that are also in the "
        f"training set, {over_seeds([outcome])}. Those are {in_prose(counts)}."
    )
    headers = ["System", "Test set", "All", "Without copies"]
    return Table(headers, rows, range(2, 4), f"{outcome.task.name}-copies", caption=caption)


def _folds(outcome: Outcome) -> Table:
    def cells(system: str) -> list[str]:
        seeds = (row.get("folds", ()) for row in outcome.rows(system))
        scores = [
            statistics.mean(seed["test"][outcome.metric] for seed in fold)
            for fold in zip(*seeds, strict=True)
        ]
        ends = (f"{end(scores):.2f}" if scores else "" for end in (min, max))
        return [f"{outcome.mean(system, 'test'):.2f}", spread(scores), *ends]

    caption = (
        f"Test {metric_name(outcome.metric)} on {outcome.title} in {len(outcome.folds)} folds, as "
        "means over seeds. Pooled is the score of all folds' predictions together, and is the one "
        "tested. Beside it are the mean ± standard deviation over folds, and their range."
    )
    systems = list(outcome.runs)
    headers = ["Pooled", "Over folds", "Lowest", "Highest"]
    rows = [[system, *cells(system)] for system in systems]
    name = f"{outcome.task.name}-folds"
    return comparison_table(name, headers, rows, systems, {1: outcome.compared}, caption)


def _more_tests(outcome: Outcome, tests: Sequence[Outcome]) -> Table:
    systems = list(outcome.runs)
    headers = [test.title for test in tests]
    rows = [[system, *(spread(test.scores(system)) for test in tests)] for system in systems]
    columns = {number: test.compared for number, test in enumerate(tests, 1) if test.runs}
    sizes = in_prose([f"{test.title} ({counted(len(test.gold), outcome.unit)})" for test in tests])
    caption = (
        f"The models of {outcome.title} on each test set: {sizes}. Scores are "
        f"{metric_name(outcome.metric)}, {over_seeds([outcome])}."
    )
    whole = "The further sets are scored by models that were fitted on all folds together."
    notes = [whole] if outcome.folds else []
    name = f"{outcome.task.name}-tests"
    return comparison_table(name, headers, rows, systems, columns, caption, notes)


def _names(outcome: Outcome) -> Table:
    task = outcome.task
    kind = task.kind
    systems = list(outcome.runs)
    by_fold = [names_in(kind, fold.train) for fold in outcome.folds or [task]]
    known = [by_fold[fold - 1] for fold in task.folds or (1,) * len(task.test)]
    counts = {  # [seeds, seen or unseen, items, columns]
        system: np.array([count_by_familiarity(kind, task.test, r.predicted, known) for r in runs])
        for system, runs in outcome.runs.items()
    }
    seen, unseen = (int(count) for count in counts[systems[0]][0, :, :, 1].sum(axis=-1))
    rows = [[system, spread(outcome.scores(system))] for system in systems]
    columns: dict[int, Compared | None] = {1: outcome.compared}
    for side, in_gold in enumerate((seen, unseen)):
        by_item = {system: both[:, side] for system, both in counts.items()}
        columns[2 + side] = compare(kind, by_item) if in_gold else None
        for row, items in zip(rows, by_item.values(), strict=True):
            scores = kind.score(items, np.ones(len(task.test)))[outcome.metric]
            row.append(spread(scores.tolist()) if in_gold else "")
    caption = (
        f"Test F1 on {outcome.title} for names seen and unseen in training, "
        f"{over_seeds([outcome])}. Of the {seen + unseen:,} names in the test set, {seen:,} are "
        f"seen and {unseen:,} unseen."
    )
    headers = ["All", "Seen", "Unseen"]
    note = _SEEN + (" Each fold has its own training set." if outcome.folds else "")
    return comparison_table(f"{task.name}-names", headers, rows, systems, columns, caption, [note])
