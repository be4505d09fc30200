import itertools

import numpy as np
import pytest
import scipy.stats
import sklearn.metrics

from tasks.kinds import KINDS
from tasks.report.statistics import _tail, compare, holm

ITEMS = 300
TAGGING = KINDS["tagging"]


def system(random, hardness, skill, seeds):
    """Items are as hard for every system, each system has its quirks, and each seed its luck."""
    quirks, luck = random.normal(size=ITEMS), 0.15 * random.normal(size=(seeds, 1))
    correct = skill + luck + quirks + random.normal(size=(seeds, ITEMS)) > hardness
    return np.stack([correct, np.ones_like(correct)], axis=-1).astype(float)


def simulate(skills, seeds, trials):
    random = np.random.default_rng(0)
    for trial in range(trials):
        hardness = 2 * random.normal(size=ITEMS)
        systems = {str(n): system(random, hardness, s, seeds) for n, s in enumerate(skills)}
        yield compare(TAGGING, systems, 400, trial)


@pytest.mark.parametrize(("systems", "seeds"), [(2, 5), (4, 3)])
def test_equal_systems_differ_in_under_a_twentieth_of_simulations(systems, seeds):
    truth = 100 * scipy.stats.norm.cdf(1 / np.sqrt(4 + 1 + 1 + 0.15**2))
    results = list(simulate([1] * systems, seeds, 400))
    assert np.mean([any(c.p < 0.05 for c in comparisons) for _, comparisons in results]) <= 0.05
    covered = [estimates["0"].low < truth < estimates["0"].high for estimates, _ in results]
    assert 0.95 <= np.mean(covered) < 0.999


def test_a_real_difference_is_found():
    found = [comparisons[0] for _, comparisons in simulate([1, 2], 5, 50)]
    assert np.mean([c.better == "1" and c.p < 0.05 for c in found]) > 0.8


def test_with_one_seed_the_interval_is_scipys():
    statistics = system(np.random.default_rng(0), 0, 1, 1)
    theirs = scipy.stats.bootstrap([100 * statistics[0, :, 0]], np.mean, method="percentile", rng=0)
    estimates, (same,) = compare(TAGGING, {"a": statistics, "b": statistics})
    assert estimates["a"][1:] == pytest.approx(theirs.confidence_interval, abs=0.4)
    assert same.p == 1 and same.difference == (0, 0, 0)


@pytest.mark.parametrize("differing", [1, 4, 5])
def test_a_few_disagreements_prove_no_more_than_by_the_sign_test(differing):
    right = np.ones((3, 9, 2))
    wrong = right - (np.arange(9) < differing)[:, None] * [1, 0]
    (found,) = compare(TAGGING, {"a": right, "b": wrong})[1]
    assert found.p >= scipy.stats.binomtest(differing, differing).pvalue > 0.05


@pytest.mark.parametrize("seeds", [1, 5])
def test_a_clear_lead_is_significant_among_many_systems(seeds):
    random = np.random.default_rng(0)
    halves = random.integers(2, size=(22, seeds, ITEMS))
    systems = {str(n): np.stack([h, np.ones_like(h)], axis=-1) for n, h in enumerate(halves)}
    comparisons = compare(TAGGING, systems | {"best": np.ones((seeds, ITEMS, 2))})[1]
    assert all(c.p < 0.05 for c in comparisons if c.better == "best")


@pytest.mark.parametrize(("error", "freedom"), [(0, 0), (0.3, 1), (0.5, 4)])
def test_the_tail_beyond_the_resamples_is_what_more_of_them_would_give(error, freedom):
    random, size = np.random.default_rng(0), 1_000_000
    noise = random.normal(size=size) + error * random.standard_t(freedom or 1, size)
    assert _tail(3, 1, error, freedom) == pytest.approx(np.mean(noise > 3), rel=0.1)


def test_holms_correction():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


@pytest.mark.parametrize("kind", ["tagging", "entities"])
def test_items_add_up_to_the_score_and_classes_are_scikit_learns(kind):
    tags = np.random.default_rng(0).choice(["O", "B-A", "I-A", "B-B"], (2, 50, 6)).tolist()
    kind, weights = KINDS[kind], np.arange(50) % 3
    weighted = kind.score(kind.statistics(*tags), weights)[kind.headlines[0]]
    repeated = (np.repeat(side, weights, axis=0).tolist() for side in tags)
    assert weighted == pytest.approx(kind.headline(*repeated))
    ours, flat = TAGGING.f1_by_class(*tags), [list(itertools.chain(*side)) for side in tags]
    theirs = 100 * sklearn.metrics.f1_score(*flat, labels=list(ours), average=None)
    assert [f1 for _, f1 in ours.values()] == pytest.approx(theirs)
    assert kind.has_collapsed(tags[0], [("O",) * 6] * 50) and not kind.has_collapsed(*tags)
