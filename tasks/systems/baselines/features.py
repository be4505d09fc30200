"""What the perceptron sees of a word: shallow features, and clusters of word vectors."""

import functools
import itertools
from collections.abc import Iterator
from typing import Self

import numpy as np

from classic_embeddings.fasttext.vectors import WordVectors
from tasks.labels.example import Inputs

_CLUSTER_COUNTS = (50, 200, 800)
_CLUSTERED_WORDS = 50_000


class Clusters:
    """Coarse to fine classes of words, by k-means on the directions of their vectors."""

    def __init__(self, vectors: WordVectors, centres: list[np.ndarray]) -> None:
        self.vectors, self.centres = vectors, centres
        self._bias = [(level**2).sum(axis=1) / 2 for level in centres]
        self.of = functools.lru_cache(maxsize=1 << 18)(self._of)

    @classmethod
    def learn(cls, vectors: WordVectors) -> Self:
        from sklearn.cluster import MiniBatchKMeans

        points = np.array([_unit(vectors[word]) for word in vectors.words[:_CLUSTERED_WORDS]])
        counts = sorted({min(count, max(1, len(points) // 4)) for count in _CLUSTER_COUNTS})
        models = (MiniBatchKMeans(count, init="random", random_state=0) for count in counts)
        return cls(vectors, [model.fit(points).cluster_centers_ for model in models])

    def _of(self, word: str) -> list[int]:
        point = _unit(self.vectors[word])
        return [(c @ point - b).argmax() for c, b in zip(self.centres, self._bias, strict=True)]


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / max(np.linalg.norm(vector), np.float32(1e-12))


def features(sentence: Inputs, clusters: Clusters | None) -> Iterator[list[str]]:
    """The same number for every word. Each starts with its place in the list."""
    cased = ["", "", *sentence, "", ""]
    lower, shape = [word.lower() for word in cased], [_shape(word) for word in cased]
    for at in range(2, len(cased) - 2):
        word, near = lower[at], (at - 1, at, at + 1)
        found: list[object] = [
            "always",
            cased[at],
            *lower[at - 2 : at + 3],
            *shape[at - 2 : at + 3],
            *(word[:size] for size in range(1, 7)),
            *(word[-size:] for size in range(1, 7)),
            *(lower[other][-size:] for other in (at - 1, at + 1) for size in (2, 3)),
            *(f"{lower[first]} {lower[first + 1]}" for first in (at - 1, at)),
            " ".join(shape[other] for other in near),
        ]
        if clusters:
            found += [number for other in near for number in clusters.of(cased[other])]
        yield [f"{place} {value}" for place, value in enumerate(found)]


def _shape(word: str) -> str:
    """`Xx-d` for `Covid-19`."""
    kinds = (
        "X" if c.isupper() else "x" if c.isalpha() else "d" if c.isdigit() else c for c in word
    )
    return "".join(kind for kind, _ in itertools.groupby(kinds))
