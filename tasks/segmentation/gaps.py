"""An averaged perceptron that says yes or no to a gap between characters, given a first guess."""

import collections
import itertools
import random
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tasks.labels.hashing import hashed

_GUESS_WEIGHT = 4
_EPOCHS = 4


class Gap(NamedTuple):
    features: list[str]
    guess: bool
    answer: bool


def gap_score(weights: Mapping[str, float], features: Iterable[str], guess: bool) -> float:
    """Positive for yes. The `weights` are by the hash of each feature."""
    return _prior(guess) + sum(weights.get(hashed(feature), 0) for feature in features)


def learn_weights(gaps: Iterable[Gap]) -> dict[str, float]:
    index: dict[str, int] = collections.defaultdict(itertools.count().__next__)
    examples = [([index[f] for f in features], guess, answer) for features, guess, answer in gaps]
    weights = [0] * len(index)
    dated = [0] * len(index)  # each change times its step, for the mean
    shuffle = random.Random(0).shuffle
    step = 1
    for _ in range(_EPOCHS):
        shuffle(examples)
        for features, guess, answer in examples:
            sign = 1 if answer else -1
            if sign * (_prior(guess) + sum(map(weights.__getitem__, features))) < _GUESS_WEIGHT:
                for feature in features:
                    weights[feature] += sign
                    dated[feature] += sign * step
            step += 1
    means = {name: round(weights[n] - dated[n] / step, 1) for name, n in index.items()}
    return {name: mean for name, mean in means.items() if mean}


def _prior(guess: bool) -> int:
    return _GUESS_WEIGHT if guess else -_GUESS_WEIGHT
