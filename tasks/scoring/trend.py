"""Extrapolating a learning curve, to estimate what more training data would add."""

import math
from collections.abc import Sequence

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
    first, second = scores[1] - scores[0], scores[2] - scores[1]

    def misfit(power: float) -> float:
        return (middle**-power - 1) / (small**-power - middle**-power) - second / first

    flattest, steepest = 1e-6, 20.0
    if misfit(flattest) <= 0:
        gain = first / math.log2(middle / small)
    else:
        power = steepest if misfit(steepest) >= 0 else brentq(misfit, flattest, steepest)
        gain = second * (1 - 2**-power) / (middle**-power - 1)
    return min(gain, 100 - scores[2])
