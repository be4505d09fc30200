"""The full stops that end no sentence in a training set."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Self

from tasks.labels.example import Inputs
from tasks.labels.hashing import hashed, hashes
from tasks.segmentation.atoms import fold

_LONGEST_ABBREVIATION = 5
_LEAST_USES = 2
_LEAST_SHARE = 0.3  # of an abbreviation's uses must have a stop and then more words


@dataclasses.dataclass(frozen=True)
class InnerStops:
    abbreviations: list[str]
    """With their stop, even if the training set makes it a word, as in `Dr . Ali`."""
    keeps_final_stops: bool
    """Whether a sentence's last word keeps the stop, as in a set that is cut only at spaces."""

    @classmethod
    def learn(cls, sentences: Sequence[Inputs]) -> Self:
        uses = collections.Counter(fold(w).removesuffix(".") for s in sentences for w in s)
        inner: collections.Counter[str] = collections.Counter()
        for sentence in sentences:
            for index, (word, following) in enumerate(itertools.pairwise(sentence)):
                if word.endswith(".") and following[:1].isalnum():
                    inner[fold(sentence[index - 1] if index and word == "." else word[:-1])] += 1
        final = {fold("".join(s[-2:]) if s[-1] == "." else s[-1]) for s in sentences if s}
        abbreviations = [
            f"{word}."
            for word, count in sorted(inner.items())
            if word[:1].isalpha() and len(word) <= _LONGEST_ABBREVIATION
            if count >= max(_LEAST_USES, _LEAST_SHARE * uses[word]) and f"{word}." not in final
        ]
        last_words = [sentence[-1] for sentence in sentences if sentence]
        kept = sum(map(_has_stop, last_words))
        return cls(abbreviations, kept > max(_LEAST_USES, last_words.count(".")))

    def with_hashes(self) -> Self:
        return dataclasses.replace(self, abbreviations=hashes(self.abbreviations))

    def goes_on(self, before: str, word: str) -> bool:
        """Whether the sentence goes on after `word`."""
        if hashed(fold(before + word if word == "." else word)) in self._abbreviations:
            return True
        return _has_stop(word) and not self.keeps_final_stops

    @functools.cached_property
    def _abbreviations(self) -> frozenset[str]:
        return frozenset(self.abbreviations)


def _has_stop(word: str) -> bool:
    return word.endswith(".") and any(map(str.isalnum, word))
