"""The lemmas of a training set, as evidence for choosing among a word's edit scripts."""

import collections
import functools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tasks.labels.annotation import unpacked
from tasks.labels.example import Example
from tasks.labels.hashing import hashed, hashed_keys
from tasks.labels.tagsets import Tagsets

LemmaCounts = Mapping[str, Mapping[str, int]]  # by the word in lower case, and then by its lemma


class Candidates(NamedTuple):
    """The scripts that apply to a word."""

    scripts: np.ndarray
    lemmas: list[str]
    counts: np.ndarray  # [scripts, 2]: how often training gives the lemma to any word, and to this


class Lexicon:
    def __init__(self, tagsets: Tagsets, counts: LemmaCounts, *, is_hashed: bool = False) -> None:
        """It keeps only hashes of the words and lemmas, since `counts` goes into bundles."""
        if not is_hashed:
            counts = hashed_keys({word: hashed_keys(lemmas) for word, lemmas in counts.items()})
        self.tagsets, self.counts = tagsets, counts
        self._totals = collections.Counter[str]()
        for lemmas in counts.values():
            self._totals.update(lemmas)
        self.candidates = functools.lru_cache(1 << 14)(self._candidates)

    def _candidates(self, word: str) -> Candidates:
        lemmas = self.tagsets.lemmas(word)
        of_word = self.counts.get(hashed(word.lower()), {})
        keys = map(hashed, lemmas.values())
        counts = [(self._totals.get(key, 0), of_word.get(key, 0)) for key in keys]
        return Candidates(
            np.fromiter(lemmas, np.int32),
            list(lemmas.values()),
            np.array(counts, np.float32).reshape(-1, 2),
        )


def count_lemmas(examples: Iterable[Example]) -> LemmaCounts:
    """A repeated sentence counts once, so that one subtraction leaves a word out of the counts."""
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for words, labels in dict.fromkeys(examples):
        for word, annotation in zip(words, unpacked(labels), strict=True):
            counts[word.lower()][annotation.lemma] += 1
    return dict(counts)


def lexicon_scores(xp: Any, gates: Any, counts: Any) -> Any:
    """What is added to the scripts' logits. The parser gives each word its own two `gates`.

    `xp` is `numpy` or `jax.numpy`.
    """
    return gates[..., :1] * (counts[..., 0] > 0) + gates[..., 1:] * xp.log1p(counts[..., 1])
