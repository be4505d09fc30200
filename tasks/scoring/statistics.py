"""How far a score, or a difference of two, would move with other seeds and test items."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tasks.kinds.kind import Kind, Statistics, Weights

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


def compare(
    kind: Kind, systems: Mapping[str, Statistics], resamples: int = RESAMPLES, seed: int = 0
) -> tuple[dict[str, Estimate], list[Comparison]]:
    """A paired bootstrap: every system is scored on the same resamples of the test items.

    A handful of seeds is too few to resample, so each resample is shifted by a draw from Student's
    t for the mean over seeds. That counts some noise twice, and errs towards caution.
    """
    random = np.random.default_rng(seed)
    once = np.ones(next(iter(systems.values())).shape[1])
    scores = {name: _score(kind, statistics, once) for name, statistics in systems.items()}
    draws = _resampled(kind, systems, resamples, random)
    item_draws = {name: values.copy() for name, values in draws.items()}
    errors = {name: s.std(ddof=1) / np.sqrt(len(s)) for name, s in scores.items() if len(s) > 1}
    for name, error in errors.items():
        draws[name] += error * random.standard_t(len(scores[name]) - 1, resamples)

    means = {name: float(by_seed.mean()) for name, by_seed in scores.items()}
    ranked = sorted(systems, key=lambda name: -means[name])
    pairs = list(itertools.combinations(ranked, 2))
    differences, raw, lowest = [], [], kind.lowest_score
    for better, worse in pairs:
        lead, gap = means[better] - means[worse], draws[better] - draws[worse]
        reversals = min((gap <= 0).sum(), (gap >= 0).sum())
        p = 2 * (1 + reversals) / (1 + resamples)
        if not reversals:  # counting gives no smaller p, and Holm multiplies it by all the pairs
            spread = (item_draws[better] - item_draws[worse]).std()
            noises = [(errors.get(name, 0), len(scores[name]) - 1) for name in (better, worse)]
            p = min(p, 2 * sum(_tail(lead, spread, *noise) for noise in noises))
        raw.append(max(p, _least_p(systems[better], systems[worse])))
        differences.append(_estimate(lead, gap.clip(lowest - 100, 100 - lowest)))
    comparisons = [
        Comparison(*pair, difference, p)
        for pair, difference, p in zip(pairs, differences, holm(raw), strict=True)
    ]
    estimates = {name: _estimate(means[name], draws[name].clip(lowest, 100)) for name in systems}
    return estimates, comparisons


def holm(p: Sequence[float]) -> list[float]:
    order, corrected = np.argsort(p), np.empty(len(p))
    corrected[order] = np.maximum.accumulate(np.take(p, order) * np.arange(len(p), 0, -1))
    return corrected.clip(max=1).tolist()


def _tail(lead: float, spread: float, error: float, freedom: int) -> float:
    """The chance of losing a lead to the items' noise, taken as normal, and one system's seeds'.

    So far out, the chances for the two systems' seeds add up.
    """
    from scipy.special import ndtr, stdtr

    if not error:
        return float(ndtr(-lead / spread)) if spread else 0.0
    normal = np.linspace(-10, 10, 401)
    chances = stdtr(freedom, (spread * normal - lead) / error)
    return float(np.average(chances, weights=np.exp(-(normal**2) / 2)))


def _least_p(one: Statistics, other: Statistics) -> float:
    """The chance that all the items on which two systems differ would favour the same one."""
    differing = ~np.isclose(one.mean(axis=0), other.mean(axis=0)).all(axis=-1)
    return 2 * 0.5 ** int(differing.sum())


def _resampled(
    kind: Kind, systems: Mapping[str, Statistics], resamples: int, random: np.random.Generator
) -> dict[str, np.ndarray]:
    items = next(iter(systems.values())).shape[1]
    found: dict[str, list[np.ndarray]] = {name: [] for name in systems}
    for some in np.array_split(np.arange(resamples), 1 + resamples * items // _CELLS_AT_ONCE):
        picks = (
            random.integers(items, size=(len(some), items)) + items * np.arange(len(some))[:, None]
        )
        uses = np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape).astype(float)
        for name, statistics in systems.items():
            found[name].append(_score(kind, statistics, uses).mean(axis=1))
    return {name: np.concatenate(scores) for name, scores in found.items()}


def _score(kind: Kind, statistics: Statistics, weights: Weights) -> np.ndarray:
    return kind.score(statistics, weights)[kind.headlines[0]]


def _estimate(mean: float, draws: np.ndarray) -> Estimate:
    return Estimate(mean, *np.percentile(draws, [2.5, 97.5]).tolist())
