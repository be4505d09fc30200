"""The results of one task, as the report takes them. Systems are keyed by their titles."""

import dataclasses
import functools
import statistics
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from tasks.data.catalogue import Benchmark, Published
from tasks.kinds.example import Example, Inputs, Labels
from tasks.kinds.kind import Kind, Statistics
from tasks.report import statistics as bootstrap

HEADERS = ["Parameters", "MB on disk", "Words a second", "Seconds to fit"]


class Cost(NamedTuple):
    """A model's size, speed and time to fit. None stands for what was not measured."""

    parameters: float | None = None
    bytes: float | None = None
    words_per_second: float | None = None
    fit_seconds: float | None = None

    def cells(self) -> list[str]:
        """The cells under `HEADERS`, as plain numbers so that a spreadsheet can sort them."""
        return [
            "" if self.parameters is None else f"{self.parameters:,.0f}",
            _rounded(self.bytes and self.bytes / 1e6),
            _rounded(self.words_per_second),
            _rounded(self.fit_seconds),
        ]


def of_vote(voters: Sequence[Cost]) -> Cost:
    """The cost of an ensemble, which keeps all its voters and runs them one after another."""

    def total(figures: Sequence[float | None]) -> float | None:
        return None if None in figures else sum(filter(None, figures))

    parameters, sizes, speeds, times = zip(*voters, strict=True)
    seconds_per_word = total([speed and 1 / speed for speed in speeds])
    speed = seconds_per_word and 1 / seconds_per_word
    return Cost(total(parameters), total(sizes), speed, total(times))


def _rounded(figure: float | None) -> str:
    """The figure to three significant digits, and at most two decimals."""
    if figure is None:
        return ""
    figure = float(f"{figure:.3g}")
    return f"{figure:,.{0 if figure >= 100 else 1 if figure >= 10 else 2}f}"


# What a system knows before it sees any labels: this run's BERT, this run's word vectors or
# character models, someone else's model, or nothing.
Origin = Literal["bert", "embeddings", "outside", "none"]


class Run(NamedTuple):
    row: dict[str, Any]  # as in results.json
    predicted: list[Labels]


class Profile(NamedTuple):
    """A system, apart from its scores."""

    origin: Origin = "none"
    is_neural: bool = False
    cost: Cost = Cost()
    members: tuple[str, ...] = ()  # of an ensemble
    teachers: tuple[str, ...] = ()  # a student's teacher, and all that it is made from
    name: str = ""  # in the config
    place: int = 0  # among the config's systems
    is_trivial: bool = False  # whether it is the majority baseline


@dataclasses.dataclass
class Outcome:
    """Every system's runs on one task."""

    name: str  # in the config, and of its files
    kind: Kind
    note: str | None
    benchmark: Benchmark | None
    train_size: int
    test: list[Example]
    runs: dict[str, list[Run]]
    profiles: dict[str, Profile]
    title: str = ""
    published: Sequence[Published] = ()
    is_official: bool = True  # whether a benchmark is on its own splits, with nothing added
    folds: int = 0
    borrowed: int = 0  # the training items that are from further files
    copies: Sequence[int] = ()  # the test items that are also trained on, by index
    # The runs by the size of the training set, and the further test sets by name.
    curve: dict[int, dict[str, list[Run]]] = dataclasses.field(default_factory=dict)
    more_tests: dict[str, "Outcome"] = dataclasses.field(default_factory=dict)
    # For entities: the names that each test item's model was trained on.
    known_names: Sequence[frozenset[Inputs]] = ()

    def __post_init__(self) -> None:
        self.title = self.title or self.name

    @property
    def metric(self) -> str:
        return self.kind.headlines[0]

    @property
    def unit(self) -> str:
        return "sentence" if self.kind.labels_words else "text"

    @property
    def gold(self) -> list[Labels]:
        return [example.labels for example in self.test]

    def statistics_of(self, runs: Sequence[Run]) -> Statistics:
        return np.array([self.kind.statistics(self.gold, run.predicted) for run in runs])

    @functools.cached_property
    def by_item(self) -> dict[str, Statistics]:
        return {system: self.statistics_of(runs) for system, runs in self.runs.items()}

    @functools.cached_property
    def compared(self) -> bootstrap.Compared:
        return bootstrap.compare(self.kind, self.by_item)

    def compared_by(self, metric: str) -> bootstrap.Compared | None:
        """The comparison by a metric, or None for one that cannot be resampled, like macro F1."""
        if metric == self.metric:
            return self.compared
        if metric not in self.kind.score(
            next(iter(self.by_item.values())), np.ones(len(self.test))
        ):
            return None
        return bootstrap.compare(self.kind, self.by_item, metric=metric)

    def rows(self, system: str) -> list[dict[str, Any]]:
        return [run.row for run in self.runs.get(system, ())]

    def scores(self, system: str, metric: str, split: str = "test") -> list[float]:
        rows = self.rows(system)
        return [dev_score(row, metric) if split == "dev" else row[split][metric] for row in rows]

    def mean(self, system: str, split: str) -> float:
        """The mean headline score, rounded so that equal scores tie for any number of seeds."""
        return round(statistics.mean(self.scores(system, self.metric, split)), 9)

    def ranked(self) -> list[str]:
        """The systems, the best on dev first. Of those that tie, the smaller on disk comes first.

        Other tools' predictions have no dev score, and are left out.
        """

        def rank(system: str) -> tuple[float, float]:
            return -self.mean(system, "dev"), self.profiles[system].cost.bytes or np.inf

        return sorted((system for system in self.runs if "dev" in self.rows(system)[0]), key=rank)

    def has_collapsed(self, system: str) -> bool:
        return any(row.get("collapsed") for row in self.rows(system))


def dev_score(row: dict[str, Any], metric: str) -> float:
    """The dev score that systems are ranked by. With folds it is their mean, which varies less."""
    return statistics.mean(fit["dev"][metric] for fit in row.get("folds") or [row])


def systems_in(outcomes: Sequence[Outcome]) -> list[str]:
    """The systems that ran on any of the tasks, in the config's order."""
    places = {system: one.profiles[system].place for one in outcomes for system in one.runs}
    return sorted(places, key=places.__getitem__)


def has_seeds(outcomes: Sequence[Outcome]) -> bool:
    """Whether any system has more than one seed."""
    return any(len(runs) > 1 for outcome in outcomes for runs in outcome.runs.values())


def over_seeds(outcomes: Sequence[Outcome]) -> str:
    """The phrase with which a caption says how the scores of seeds are combined."""
    if has_seeds(outcomes):
        return "as mean ± standard deviation over seeds"
    return "from one run of each system"


def on_every_task(outcomes: Sequence[Outcome]) -> list[str]:
    return [name for name in systems_in(outcomes) if all(name in one.runs for one in outcomes)]


def has_mean(outcomes: Sequence[Outcome]) -> bool:
    """Whether the summary has a mean over tasks, which takes a real model that ran on them all.

    The majority baseline alone is not enough.
    """
    profiles = (outcomes[0].profiles[system] for system in on_every_task(outcomes))
    return len(outcomes) > 1 and not all(profile.is_trivial for profile in profiles)
