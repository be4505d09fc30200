"""What the perceptron sees of a word, and its scores for a sentence."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from tasks.labels.example import Inputs
from tasks.serving.linear.sparse import SparseRows

# For each feature that one word decides, where that word stands, counted from the tagged word.
_OFFSETS = np.array([0, 0, *range(-2, 3), *range(-2, 3), *[0] * 12, -1, -1, 1, 1])
_PLACES = np.arange(len(_OFFSETS))
# Places among the features: of the word in lower case, and of its last one to six letters.
LOWER, ENDINGS = 4, list(range(18, 24))
# The bias, and the tagged word's lower case, shape, first two letters and endings.
CONTEXT_FREE = [0, LOWER, 9, 13, *ENDINGS]


def remembered(function: Callable) -> Callable:
    """Cache a function of a word. Very long words are not cached, so that memory stays bounded."""
    cached = functools.lru_cache(1 << 14)(function)
    return lambda word: cached(word) if len(word) <= 40 else function(word)


class WordFeatures:
    """All words have the same number of features. A feature's name starts with its place."""

    def __init__(
        self,
        number: Callable[[str], int | None],
        clusters: Callable[[str], list[int]] | None = None,
    ) -> None:
        """`number` gives a feature's number, if it has one. `clusters` gives those of a word."""
        self._number, self._clusters = number, clusters
        self._of_word = remembered(self._describe)

    def __call__(self, sentence: Inputs) -> np.ndarray:
        """A row of features' numbers for each word. An unknown feature is 0."""
        cased = ["", "", *sentence, "", ""]
        lower, shape, single = zip(*map(self._of_word, cased), strict=True)
        joint = []
        for at in range(2, len(cased) - 2):
            values: list[object] = [
                f"{lower[at - 1]} {lower[at]}",
                f"{lower[at]} {lower[at + 1]}",
                " ".join(shape[at - 1 : at + 2]),
            ]
            if self._clusters:
                values += [one for word in cased[at - 1 : at + 2] for one in self._clusters(word)]
            joint.append(self._numbers(values, len(_PLACES)))
        words = np.arange(2, len(cased) - 2)[:, None] + _OFFSETS
        return np.hstack([np.array(single)[words, _PLACES], np.array(joint, int, ndmin=2)])

    def _describe(self, word: str) -> tuple[str, str, np.ndarray]:
        """Its lower case, its shape, and the features that it gives itself and its neighbours."""
        lower, shape = word.lower(), _shape(word)
        values = [
            "always",
            word,
            *[lower] * 5,
            *[shape] * 5,
            *(lower[:size] for size in range(1, 7)),
            *(lower[-size:] for size in range(1, 7)),
            *[lower[-2:], lower[-3:]] * 2,
        ]
        return lower, shape, np.array(self._numbers(values, 0), np.int32)

    def _numbers(self, values: Sequence[object], first: int) -> list[int]:
        return [self._number(f"{place} {value}") or 0 for place, value in enumerate(values, first)]


@dataclasses.dataclass(frozen=True)
class WordScorer:
    features: WordFeatures
    weights: SparseRows  # a row for each feature, a column for each tag

    def __call__(self, inputs: Sequence[Inputs]) -> list[np.ndarray]:
        """For each sentence, a row for each word with a score for each tag."""
        return [self.weights.sums(self.features(words), self.weights.values) for words in inputs]


def _shape(word: str) -> str:
    """`Xx-d` for `Covid-19`."""
    kinds = (
        "X" if c.isupper() else "x" if c.isalpha() else "d" if c.isdigit() else c for c in word
    )
    return "".join(kind for kind, _ in itertools.groupby(kinds))
