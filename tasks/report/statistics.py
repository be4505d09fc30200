"""How far a score, or a difference of two, would move with other seeds and test items."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tasks.kinds.example import Example, Inputs, Labels
from tasks.kinds.kind import Kind, Statistics

RESAMPLES = 10_000
SIGNIFICANT = 0.05  # a difference with a lower p counts as more than noise
_CELLS_AT_ONCE = 5_000_000


class Estimate(NamedTuple):
    mean: float
    low: float  # of the 95% interval
    high: float


class Comparison(NamedTuple):
    better: str
    worse: str
    difference: Estimate
    p: float  # two-sided, and corrected by Holm's method for all pairs of the task


class Compared(NamedTuple):
    estimates: dict[str, Estimate]  # by system
    pairs: list[Comparison]  # the best system's come first

    def between(self, first: str, second: str) -> Comparison:
        return next(pair for pair in self.pairs if {pair.better, pair.worse} == {first, second})


class _Draws(NamedTuple):
    """One system's score, and its bootstrap distribution."""

    mean: float
    of_items: np.ndarray  # on each resample of the test items
    of_both: np.ndarray  # the same, with the noise of the seeds
    seeds: list[tuple[float, int]]  # on each task: their standard error and degrees of freedom
    items: list[np.ndarray]  # on each task: its statistics, averaged over the seeds


def compare(
    kind: Kind,
    systems: Mapping[str, Statistics],
    resamples: int = RESAMPLES,
    seed: int = 0,
    metric: str | None = None,
) -> Compared:
    """A paired bootstrap: every system is scored on the same resamples of the test items.

    A handful of seeds is too few to resample, so each resample is shifted by a draw from Student's
    t for the mean over seeds. That counts some noise twice, and errs towards caution. The `metric`
    is one that `kind.score` gives, and by default the headline.
    """
    draws = _draws(kind, systems, metric or kind.headlines[0], resamples, seed)
    return _compared(draws, kind.lowest_score)


def compare_means(
    tasks: Sequence[tuple[Kind, Mapping[str, Statistics]]],
    weights: Sequence[float],
    resamples: int = RESAMPLES,
) -> Compared:
    """As `compare`, for a weighted mean of headline scores. Each task is resampled on its own."""
    by_task = [
        _draws(kind, systems, kind.headlines[0], resamples, seed)
        for seed, (kind, systems) in enumerate(tasks)
    ]
    shares = np.divide(weights, sum(weights))

    def mean(parts: list[_Draws]) -> _Draws:
        means, of_items, of_both, seeds, items = zip(*parts, strict=True)
        return _Draws(
            float(shares @ means),
            shares @ of_items,
            shares @ of_both,
            [(share * error, n) for share, [(error, n)] in zip(shares, seeds, strict=True)],
            list(itertools.chain(*items)),
        )

    draws = {name: mean([task[name] for task in by_task]) for name in by_task[0]}
    return _compared(draws, min(kind.lowest_score for kind, _ in tasks))


def _draws(
    kind: Kind, systems: Mapping[str, Statistics], metric: str, resamples: int, seed: int
) -> dict[str, _Draws]:
    random = np.random.default_rng(seed)
    draws = {}
    for name, of_items in _resampled(kind, systems, metric, resamples, random).items():
        scores = kind.score(systems[name], np.ones(systems[name].shape[1]))[metric]
        freedom = len(scores) - 1
        error = scores.std(ddof=1) / np.sqrt(len(scores)) if freedom else 0.0
        of_both = of_items + error * random.standard_t(freedom, resamples) if freedom else of_items
        items = [systems[name].mean(axis=0)]
        draws[name] = _Draws(float(scores.mean()), of_items, of_both, [(error, freedom)], items)
    return draws


def _compared(draws: Mapping[str, _Draws], lowest: float) -> Compared:
    ranked = sorted(draws, key=lambda name: -draws[name].mean)
    pairs = list(itertools.combinations(ranked, 2))
    differences = []
    raw = []
    for better, worse in itertools.combinations(map(draws.__getitem__, ranked), 2):
        lead = better.mean - worse.mean
        gap = better.of_both - worse.of_both
        reversals = min((gap <= 0).sum(), (gap >= 0).sum())
        p = 2 * (1 + reversals) / (1 + len(gap))
        # Counting cannot give a p below 2 / resamples, which is too coarse for Holm's correction
        # over many pairs. So beyond that, p is computed from the tail.
        if not reversals:
            spread = (better.of_items - worse.of_items).std()
            p = min(p, 2 * sum(_tail(lead, spread, *noise) for noise in better.seeds + worse.seeds))
        raw.append(max(p, _least_p(better, worse)))
        differences.append(_estimate(lead, gap.clip(lowest - 100, 100 - lowest)))
    comparisons = [
        Comparison(*pair, difference, p)
        for pair, difference, p in zip(pairs, differences, holm(raw), strict=True)
    ]
    estimates = {n: _estimate(d.mean, d.of_both.clip(lowest, 100)) for n, d in draws.items()}
    return Compared(estimates, comparisons)


def holm(p: Sequence[float]) -> list[float]:
    """The p-values after Holm's correction for multiple comparisons, in the same order."""
    order = np.argsort(p)
    corrected = np.empty(len(p))
    corrected[order] = np.maximum.accumulate(np.take(p, order) * np.arange(len(p), 0, -1))
    return corrected.clip(max=1).tolist()


def _tail(lead: float, spread: float, error: float, freedom: int) -> float:
    """The chance that noise reverses a lead, for leads that no resample reversed.

    The test items add normal noise with the deviation `spread`, and one system's seeds add
    Student's t with the standard `error` and `freedom` degrees of freedom. This far into the tail,
    the chances for the two systems' seeds can be added.
    """
    from scipy.special import ndtr, stdtr

    if not error:
        return float(ndtr(-lead / spread)) if spread else 0.0
    normal = np.linspace(-10, 10, 401)
    chances = stdtr(freedom, (spread * normal - lead) / error)
    return float(np.average(chances, weights=np.exp(-(normal**2) / 2)))


def _least_p(first: _Draws, other: _Draws) -> float:
    """A floor for p: the chance that all items on which two systems differ favour the same one."""
    tasks = zip(first.items, other.items, strict=True)
    return 2 * 0.5 ** sum(int((~np.isclose(*task).all(axis=-1)).sum()) for task in tasks)


def _resampled(
    kind: Kind,
    systems: Mapping[str, Statistics],
    metric: str,
    resamples: int,
    random: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Each system's score on each resample of the test items, as a mean over its seeds."""
    items = next(iter(systems.values())).shape[1]
    parts: dict[str, list[np.ndarray]] = {name: [] for name in systems}
    for some in np.array_split(np.arange(resamples), 1 + resamples * items // _CELLS_AT_ONCE):
        picks = (
            random.integers(items, size=(len(some), items)) + items * np.arange(len(some))[:, None]
        )
        uses = np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape).astype(float)
        for name, statistics in systems.items():
            parts[name].append(kind.score(statistics, uses)[metric].mean(axis=1))
    return {name: np.concatenate(scores) for name, scores in parts.items()}


def _estimate(mean: float, draws: np.ndarray) -> Estimate:
    return Estimate(mean, *np.percentile(draws, [2.5, 97.5]).tolist())


_LEAST_STEP = 1.3  # sizes that are closer than this ratio say too little about a doubling


def halvings(sizes: Sequence[int]) -> list[int]:
    """Up to three of the sizes, rising to the largest, each the nearest to half of the next."""
    chosen = [max(sizes)]
    while len(chosen) < 3 and (smaller := [n for n in sizes if n * _LEAST_STEP <= chosen[0]]):
        chosen.insert(0, min(smaller, key=lambda size: abs(math.log(2 * size / chosen[0]))))
    return chosen


def next_doubling(sizes: Sequence[int], scores: Sequence[float]) -> float:
    """The gain from doubling the last size, by a power law through three rising points.

    No power law fits points that do not flatten, so those are continued at the gentler of their two
    slopes.
    """
    from scipy.optimize import brentq

    small, middle = (size / sizes[2] for size in sizes[:2])
    first = scores[1] - scores[0]
    second = scores[2] - scores[1]

    def misfit(power: float) -> float:
        return (middle**-power - 1) / (small**-power - middle**-power) - second / first

    flattest = 1e-6
    steepest = 20.0
    if misfit(flattest) <= 0:
        gain = first / math.log2(middle / small)
    else:
        power = steepest if misfit(steepest) >= 0 else brentq(misfit, flattest, steepest)
        gain = second * (1 - 2**-power) / (middle**-power - 1)
    return min(gain, 100 - scores[2])


def names_in(kind: Kind, examples: Iterable[Example]) -> frozenset[Inputs]:
    return frozenset(
        words[start:end] for words, labels in examples for start, end, _ in kind.spans(labels)
    )


def count_by_familiarity(
    kind: Kind,
    test: Sequence[Example],
    predicted: Sequence[Labels],
    known: Sequence[frozenset[Inputs]],
) -> tuple[Statistics, Statistics]:
    """`Kind.count_spans`, separately for seen and unseen names.

    `known` has, for each test item, the names that its model was trained on. A predicted entity is
    seen or unseen by its own words, so that the two counts add up to the task's.
    """
    counts = np.zeros((2, len(test), 3))
    for item, (example, guess, names) in enumerate(zip(test, predicted, known, strict=True)):
        true = set(kind.spans(example.labels))
        guessed = set(kind.spans(guess))
        for column, spans in enumerate((true & guessed, true, guessed)):
            for start, end, _ in spans:
                counts[int(example.inputs[start:end] not in names), item, column] += 1
    return counts[0], counts[1]
