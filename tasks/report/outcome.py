"""Every system's runs on one task, as the report takes them."""

import collections
import dataclasses
import functools
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tasks.config import Study
from tasks.data.catalogue import Benchmark, Published, benchmark_named
from tasks.data.splitting import copies_in
from tasks.data.stored import read_stored
from tasks.data.task import Task
from tasks.kinds.example import Labels
from tasks.kinds.kind import Kind, Statistics
from tasks.layout import FitKey, Variant
from tasks.report.parts import visible
from tasks.report.results import Cost, Row, Run, dev_score, note_on, rank, read_cost, read_run
from tasks.report.statistics import Compared, compare
from tasks.systems.facts import Origin


class Profile(NamedTuple):
    """A system, apart from its scores."""

    origin: Origin = "none"
    is_neural: bool = False
    cost: Cost = Cost()
    members: tuple[str, ...] = ()  # of an ensemble
    teachers: tuple[str, ...] = ()  # a student's teacher, and all that it is made from
    name: str = ""  # in the config
    position: int = 0  # among the config's systems
    is_trivial: bool = False  # whether it is the majority baseline


@dataclasses.dataclass
class Outcome:
    """Systems go by their titles."""

    title: str
    task: Task
    runs: dict[str, list[Run]]
    profiles: dict[str, Profile]
    note: str | None = None
    benchmark: Benchmark | None = None
    copies: Sequence[int] = ()  # the test items that are also trained on, by index
    folds: Sequence[Task] = ()
    # The runs by the size of the training set, and the further test sets by name.
    curve: dict[int, dict[str, list[Run]]] = dataclasses.field(default_factory=dict)
    more_tests: dict[str, "Outcome"] = dataclasses.field(default_factory=dict)

    @property
    def kind(self) -> Kind:
        return self.task.kind

    @property
    def first_split(self) -> Task:
        """The first fold, or else the task."""
        return self.folds[0] if self.folds else self.task

    @property
    def metric(self) -> str:
        return self.kind.headlines[0]

    @property
    def unit(self) -> str:
        return "sentence" if self.kind.labels_words else "text"

    @property
    def gold(self) -> list[Labels]:
        return [example.labels for example in self.task.test]

    @property
    def published(self) -> list[Published]:
        """There are no scores to compare with folds, which test on other items."""
        rows = list(self.benchmark.published_rows) if self.benchmark and not self.folds else []
        if not self.task.borrowed:
            return rows
        further = "Our training set has items from further files."
        return [row._replace(differs=f"{row.differs} {further}".strip()) for row in rows]

    def statistics_of(self, runs: Sequence[Run]) -> Statistics:
        return np.array([self.kind.statistics(self.gold, run.predicted) for run in runs])

    @functools.cached_property
    def by_item(self) -> dict[str, Statistics]:
        return {system: self.statistics_of(runs) for system, runs in self.runs.items()}

    @functools.cached_property
    def compared(self) -> Compared:
        return compare(self.kind, self.by_item)

    def compared_by(self, metric: str) -> Compared | None:
        """The comparison by a metric, or None for one that cannot be resampled, like macro F1."""
        if metric == self.metric:
            return self.compared
        resampled = self.kind.score(next(iter(self.by_item.values())), np.ones(len(self.gold)))
        return compare(self.kind, self.by_item, metric=metric) if metric in resampled else None

    def rows(self, system: str) -> list[Row]:
        return [run.row for run in self.runs.get(system, ())]

    def scores(self, system: str, metric: str | None = None, split: str = "test") -> list[float]:
        """Each seed's score, by the headline unless a `metric` is given."""
        metric = metric or self.metric
        rows = self.rows(system)
        if split == "dev":
            return [dev_score(row, metric, self.all_rows) for row in rows]
        return [row[split][metric] for row in rows]

    @property
    def all_rows(self) -> list[Row]:
        return [run.row for runs in self.runs.values() for run in runs]

    def mean(self, system: str, split: str) -> float:
        """The mean headline score, rounded so that equal scores tie for any number of seeds."""
        return round(statistics.mean(self.scores(system, split=split)), 9)

    def ranked(self) -> list[str]:
        """The systems, the best on dev first. Other tools' predictions have no dev score."""

        def place(system: str) -> tuple[float, ...]:
            profile = self.profiles[system]
            return rank(self.mean(system, "dev"), profile.is_trivial, profile.cost)

        return sorted((system for system in self.runs if "dev" in self.rows(system)[0]), key=place)

    def f1_by_class(self, system: str) -> dict[str, tuple[int, float]]:
        """For each class in test, the commonest first: its count, and its mean F1 over seeds."""
        seeds = [self.kind.f1_by_class(self.gold, run.predicted) for run in self.runs[system]]
        return {
            label: (count, statistics.mean(seed[label][1] for seed in seeds))
            for label, (count, _) in seeds[0].items()
            if count
        }

    def has_collapsed(self, system: str) -> bool:
        return any(row.get("collapsed") for row in self.rows(system))


def read_outcomes(study: Study) -> list[Outcome]:
    """The outcome of each task that a system does, in the config's order."""
    done = {task for system in study.systems.values() for task in study.tasks_of(system)}
    return [_outcome(study, task) for task in study.tasks if task in done]


def _outcome(study: Study, name: str) -> Outcome:
    config = study.tasks[name]
    titles = titles_of(study.systems)
    systems = {n: system for n, system in study.systems.items() if name in study.tasks_of(system)}

    def runs(names: Iterable[str], **variant: Any) -> dict[str, list[Run]]:
        seeds = {system: study.seeds_of(systems[system], name) for system in names}
        keys = {s: [FitKey(s, name, seed, **variant) for seed in seeds[s]] for s in seeds}
        return {titles[s]: [read_run(study, key) for key in keys[s]] for s in keys}

    task = Task.open(study.folder.task(name))
    folds = (Variant(name, fold=number + 1) for number in range(config.folds or 0))
    outcome = Outcome(
        titles_of(study.tasks)[name],
        task,
        runs(systems),
        {titles[system]: _profile(study, system, name) for system in systems},
        note_on(study, name),
        benchmark_named(config.benchmark, task.kind) if config.benchmark else None,
        task.copies,
        [Task.open(study.folder.task(fold.name)) for fold in folds],
    )
    if config.train_sizes:  # a size counts the items of the first training file
        fitted = [system for system in systems if systems[system].has_model]
        sizes = (len(fold.train) - fold.borrowed for fold in outcome.folds or [task])
        outcome.curve = {size: runs(fitted, size=size) for size in sorted(config.train_sizes)}
        outcome.curve[round(statistics.mean(sizes))] = runs(fitted)
    for test in config.more_tests:
        examples = read_stored(study.folder.more_test(name, test), task.kind)
        tested = (n for n, system in systems.items() if test in study.more_tests_of(name, system))
        outcome.more_tests[test] = Outcome(
            test,
            dataclasses.replace(task, test=examples),
            runs(tested, test=test),
            outcome.profiles,
            copies=copies_in(task.kind, examples, task.train),
        )
    return outcome


def _profile(study: Study, name: str, task: str) -> Profile:
    system = study.systems[name]
    lineage = system.lineage()
    titles = titles_of(study.systems)
    teachers: tuple[str, ...] = ()
    if lineage.teacher:
        teacher = _profile(study, lineage.teacher, task)
        teachers = (titles[lineage.teacher], *teacher.members, *teacher.teachers)
    return Profile(
        lineage.origin,
        system.uses_devices,
        read_cost(study, name, task),
        tuple(dict.fromkeys(titles[member] for member in lineage.members)),
        teachers,
        name,
        list(study.systems).index(name),
        is_trivial=not system.can_collapse,
    )


def titles_of(entries: Mapping[str, Any]) -> dict[str, str]:
    """The titles of a config's tasks or systems, with its name added to any that two share."""
    titles = {name: visible(entry.title or "") or name for name, entry in entries.items()}
    while len(set(titles.values())) < len(titles):
        counts = collections.Counter(titles.values())
        titles = {n: f"{t} ({n})" if counts[t] > 1 and t != n else t for n, t in titles.items()}
    return titles


def systems_in(outcomes: Sequence[Outcome]) -> list[str]:
    """The systems that ran on any of the tasks, in the config's order."""
    profiles = {title: profile for o in outcomes for title, profile in o.profiles.items()}
    return sorted(profiles, key=lambda system: profiles[system].position)


def on_every_task(outcomes: Sequence[Outcome]) -> list[str]:
    return [name for name in systems_in(outcomes) if all(name in o.runs for o in outcomes)]


def has_seeds(outcomes: Sequence[Outcome]) -> bool:
    """Whether any system has more than one seed."""
    return any(len(runs) > 1 for outcome in outcomes for runs in outcome.runs.values())


def over_seeds(outcomes: Sequence[Outcome]) -> str:
    """The phrase with which a caption says how the scores of seeds are combined."""
    if has_seeds(outcomes):
        return "as mean ± standard deviation over seeds"
    return "from one run of each system"


def has_mean(outcomes: Sequence[Outcome]) -> bool:
    """Whether the summary has a mean over tasks, which takes a real model that ran on them all.

    The majority baseline alone is not enough.
    """
    profiles = (outcomes[0].profiles[system] for system in on_every_task(outcomes))
    return len(outcomes) > 1 and not all(profile.is_trivial for profile in profiles)
