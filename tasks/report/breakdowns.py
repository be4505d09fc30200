"""A task's score taken apart: by fold, by test set, and by what was seen in training."""

import statistics
from collections.abc import Iterator, Sequence

import numpy as np

from tasks.kinds import Kind
from tasks.kinds.example import Labels
from tasks.report.outcome import Outcome, over_seeds
from tasks.report.parts import (
    UNSCORED,
    Table,
    counted,
    in_prose,
    marks,
    metric_name,
    spread,
    with_legend,
)
from tasks.report.statistics import Compared, compare, count_by_familiarity

_SEEN = (
    "A name is seen if the same words, in the same letter case, are an entity of any type in the "
    "training set. A predicted entity counts as seen or unseen by its own words."
)


def breakdowns(outcome: Outcome) -> Iterator[Table]:
    if outcome.folds:
        yield _folds(outcome)
    if outcome.more_tests:
        yield _more_tests(outcome)
    if any(test.copies for test in (outcome, *outcome.more_tests.values())):
        yield _copies(outcome)
    if outcome.known_names:
        yield _names(outcome)


def score_without(
    kind: Kind, gold: Sequence[Labels], seeds: Sequence[Sequence[Labels]], copies: Sequence[int]
) -> str:
    """The headline score of each seed's predictions, on the items that are not among `copies`."""
    kept = sorted(set(range(len(gold))).difference(copies))
    if not kept:
        return UNSCORED
    gold = [gold[index] for index in kept]
    return spread([kind.headline(gold, [seed[index] for index in kept]) for seed in seeds])


def _copies(outcome: Outcome) -> Table:
    tests = [(outcome.title, outcome), *outcome.more_tests.items()]
    tests = [(name, test) for name, test in tests if test.copies]
    rows = [
        [
            system,
            name,
            spread(test.scores(system, test.metric)),
            score_without(test.kind, test.gold, [run.predicted for run in runs], test.copies),
        ]
        for name, test in tests
        for system, runs in test.runs.items()
    ]
    counts = [
        f"{len(test.copies):,} of the {counted(len(test.test), outcome.unit)} of {name}"
        for name, test in tests
    ]
    caption = (
        f"Test {metric_name(outcome.metric)} with and without the items that are also in the "
        f"training set, {over_seeds([outcome])}. Those are {in_prose(counts)}."
    )
    headers = ["System", "Test set", "All", "Without copies"]
    return Table(headers, rows, range(2, 4), f"{outcome.name}-copies", caption=caption)


def _folds(outcome: Outcome) -> Table:
    def cells(system: str) -> list[str]:
        seeds = (row.get("folds", ()) for row in outcome.rows(system))
        scores = [
            statistics.mean(seed["test"][outcome.metric] for seed in fold)
            for fold in zip(*seeds, strict=True)
        ]
        ends = (f"{end(scores):.2f}" if scores else "" for end in (min, max))
        return [f"{outcome.mean(system, 'test'):.2f}", spread(scores), *ends]

    found = marks(list(outcome.runs), {1: outcome.compared})
    caption = (
        f"Test {metric_name(outcome.metric)} on {outcome.title} in {outcome.folds} folds, as means "
        "over seeds. Pooled is the score of all folds' predictions together, and is the one "
        "tested. Beside it are the mean ± standard deviation over folds, and their range."
    )
    return Table(
        ["System", "Pooled", "Over folds", "Lowest", "Highest"],
        [[system, *cells(system)] for system in outcome.runs],
        range(1, 5),
        f"{outcome.name}-folds",
        caption=with_legend(caption, found),
        marks=found,
    )


def _more_tests(outcome: Outcome) -> Table:
    tests, systems = [(outcome.title, outcome), *outcome.more_tests.items()], list(outcome.runs)
    rows = [
        [system, *(spread(test.scores(system, outcome.metric)) for _, test in tests)]
        for system in systems
    ]
    found = marks(systems, {n: test.compared for n, (_, test) in enumerate(tests, 1) if test.runs})
    sizes = in_prose([f"{name} ({counted(len(test.test), outcome.unit)})" for name, test in tests])
    caption = (
        f"The models of {outcome.title} on each test set: {sizes}. Scores are "
        f"{metric_name(outcome.metric)}, {over_seeds([outcome])}."
    )
    whole = "The further sets are scored by models that were fitted on all folds together."
    return Table(
        ["System", *(name for name, _ in tests)],
        rows,
        range(1, 1 + len(tests)),
        f"{outcome.name}-tests",
        caption=with_legend(caption, found),
        notes=[whole] if outcome.folds else (),
        marks=found,
    )


def _names(outcome: Outcome) -> Table:
    kind, systems = outcome.kind, list(outcome.runs)
    counts = {  # [seeds, seen or unseen, items, columns]
        system: np.array(
            [
                count_by_familiarity(kind, outcome.test, run.predicted, outcome.known_names)
                for run in runs
            ]
        )
        for system, runs in outcome.runs.items()
    }
    seen, unseen = (int(count) for count in counts[systems[0]][0, :, :, 1].sum(axis=-1))
    rows = [[system, spread(outcome.scores(system, outcome.metric))] for system in systems]
    columns: dict[int, Compared | None] = {1: outcome.compared}
    for side, in_gold in enumerate((seen, unseen)):
        by_item = {system: both[:, side] for system, both in counts.items()}
        columns[2 + side] = compare(kind, by_item) if in_gold else None
        for row, items in zip(rows, by_item.values(), strict=True):
            scores = kind.score(items, np.ones(len(outcome.test)))[outcome.metric]
            row.append(spread(scores.tolist()) if in_gold else "")
    found = marks(systems, columns)
    caption = (
        f"Test F1 on {outcome.title} for names seen and unseen in training, "
        f"{over_seeds([outcome])}. Of the {seen + unseen:,} names in the test set, {seen:,} are "
        f"seen and {unseen:,} unseen."
    )
    return Table(
        ["System", "All", "Seen", "Unseen"],
        rows,
        range(1, 4),
        f"{outcome.name}-names",
        caption=with_legend(caption, found),
        notes=[_SEEN + (" Each fold has its own training set." if outcome.folds else "")],
        marks=found,
    )
