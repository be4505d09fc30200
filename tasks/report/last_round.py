"""Whether this round helped: each system beside its last fit, on the items that both tested."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bert_flax.errors import UserError
from tasks.config import Study
from tasks.data.stored import read_stored
from tasks.kinds.example import Inputs, Labels
from tasks.layout import FitKey
from tasks.report.outcome import Outcome
from tasks.report.parts import Heading, Paragraph, Part, Table, metric_name
from tasks.report.statistics import SIGNIFICANT, Estimate, compare
from tasks.systems.facts import counted

_FEWEST_ITEMS = 10


class Change(NamedTuple):
    items: int
    before: float
    now: float
    gain: Estimate
    p: float


def last_round(study: Study, outcomes: Sequence[Outcome]) -> Iterator[Part]:
    """The section, which is empty until some fit has been replaced."""
    answers = []
    rows = []
    for outcome in outcomes:
        earlier = {system: _earlier(study, outcome, system) for system in outcome.ranked()}
        changes = {s: _change(outcome, s, seeds) for s, seeds in earlier.items() if seeds}
        if not changes:
            continue
        first, change = next(iter(changes.items()))
        answers.append(f"On {outcome.title}, {_answer(first, change, outcome.unit)}")
        for system, change in changes.items():
            if change:
                figures = (f"{x:.2f}" for x in (change.before, change.now, *change.gain))
                title = f"{outcome.title}, {metric_name(outcome.metric)}"
                rows.append([title, system, *figures, f"{max(change.p, 0.0001):.4f}"])
    if answers:
        yield Heading("Did this round help?")
        yield Paragraph(" ".join(answers))
    if rows:
        headers = ["Task", "System", "Last round", "Now", "Gain", "95% from", "95% to", "p"]
        yield Table(headers, rows, range(2, len(headers)), "last-round")


def _earlier(study: Study, outcome: Outcome, system: str) -> list[dict[Inputs, Labels]]:
    """Each seed's predictions, by item."""
    name = outcome.profiles[system].name
    seeds = []
    for seed in study.seeds_of(study.systems[name]):
        path = study.folder.last_predictions(FitKey(name, outcome.task.name, seed))
        with contextlib.suppress(UserError, FileNotFoundError):  # the task's kind may have changed
            seeds.append(dict(read_stored(path, outcome.kind)))
    return seeds


def _change(outcome: Outcome, system: str, earlier: list[dict[Inputs, Labels]]) -> Change | None:
    """A paired bootstrap, against today's gold labels."""
    test = outcome.task.test
    common = [n for n, item in enumerate(test) if all(item.inputs in seed for seed in earlier)]
    if len(common) < min(_FEWEST_ITEMS, len(test)):
        return None
    gold = [test[n].labels for n in common]
    before = [
        outcome.kind.statistics(gold, [seed[test[n].inputs] for n in common]) for seed in earlier
    ]
    rounds = {"before": np.array(before), "now": outcome.by_item[system][:, common]}
    compared = compare(outcome.kind, rounds)
    better, _, gain, p = compared.pairs[0]
    if better == "before":
        gain = Estimate(0 - gain.mean, 0 - gain.high, 0 - gain.low)
    estimates = compared.estimates
    return Change(len(common), estimates["before"].mean, estimates["now"].mean, gain, p)


def _answer(system: str, change: Change | None, unit: str) -> str:
    if not change:
        return "too few items are in both rounds' test sets to tell."
    gain = change.gain.mean
    verdict = "that cannot be told from noise"
    if change.p < SIGNIFICANT:
        verdict = "yes" if gain > 0 else "no"
    return (
        f"{verdict}: {system} went from {change.before:.2f} to {change.now:.2f} on the "
        f"{counted(change.items, unit)} that both rounds tested (p = {max(change.p, 0.001):.3f}, "
        "by a paired bootstrap)."
    )
