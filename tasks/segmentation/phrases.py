"""Words with spaces inside: Vietnamese `học sinh` or `học_sinh`, names, and `10 000`."""

import collections
import dataclasses
import functools
import itertools
import unicodedata
from collections.abc import Sequence
from typing import Self

import regex

from tasks.labels.example import Inputs
from tasks.labels.hashing import hashed, hashes
from tasks.segmentation.atoms import fold

Offsets = tuple[int, int]

_UNDERSCORE = regex.compile(r"(?<=[\p{L}\p{M}\d.])_(?=[\p{L}\d])")
_PLAIN_WORDS = regex.compile(r"[\p{L}\p{M}]+(?:_[\p{L}\p{M}]+)+")
_SPACE = regex.compile(r"\p{Zs}+")
_NUMBER = regex.compile(r"\d{1,3}(?: \d{3})+(?:[.,]\d+)?")
_LEAST_UNDERSCORED = 0.02  # of all different words; user names and file names stay under it
_LEAST_NAMES = 3
_LONGEST = 8  # parts of one word


def uses_underscores(sentences: Sequence[Inputs]) -> bool:
    """Whether the training set writes `_` for the space inside a word."""
    words = set(itertools.chain.from_iterable(sentences))
    return sum(bool(_PLAIN_WORDS.fullmatch(w)) for w in words) > _LEAST_UNDERSCORED * len(words)


def with_spaces(word: str) -> str:
    return _UNDERSCORE.sub(" ", word)


def with_underscores(word: str) -> str:
    return _SPACE.sub("_", word)


@dataclasses.dataclass(frozen=True)
class Phrases:
    known: list[str]
    joins_numbers: bool
    joins_names: bool
    """Whether capitalised words in a row are one word."""
    titles: list[str]
    """Capitalised words that stay apart from a name that follows."""

    @classmethod
    def learn(cls, sentences: Sequence[Inputs]) -> Self:
        words = itertools.chain.from_iterable(sentences)
        spaced = collections.Counter(word for word in words if _SPACE.search(word.strip()))
        if not spaced:
            return cls([], False, False, [])
        whole = collections.Counter(map(fold, spaced.elements()))
        apart = collections.Counter(
            phrase
            for sentence in sentences
            for size in (2, 3)
            for start in range(len(sentence) - size + 1)
            if (phrase := fold(" ".join(sentence[start : start + size]))) in whole
        )
        names = [word.split() for word in spaced if all(map(_is_capitalised, word.split()))]
        before_names = {
            fold(word)
            for sentence in sentences
            for word, following in itertools.pairwise(sentence)
            if _is_capitalised(word) and following[:1].isupper()
        }
        titles = before_names - {fold(name[0]) for name in names}
        joins_names = len(names) >= max(_LEAST_NAMES, len(before_names))
        return cls(
            sorted(phrase for phrase, count in whole.items() if count >= apart[phrase]),
            any(map(_NUMBER.fullmatch, whole)),
            joins_names,
            sorted(titles) if joins_names else [],
        )

    def with_hashes(self) -> Self:
        return dataclasses.replace(self, known=hashes(self.known), titles=hashes(self.titles))

    def join(self, text: str, spans: list[Offsets]) -> list[Offsets]:
        """Merge the spans that form one word, taking the longest match from the left."""
        if not self.known:
            return spans
        joined, first = [], 0
        while first < len(spans):
            start = spans[first][0]
            lasts = range(min(first + _LONGEST, len(spans)) - 1, first, -1)
            last = next((n for n in lasts if self._is_word(text[start : spans[n][1]])), first)
            joined.append((start, spans[last][1]))
            first = last + 1
        return joined

    def _is_word(self, phrase: str) -> bool:
        parts = _SPACE.split(phrase)
        if len(parts) != len(phrase.split()):  # it goes over a tab or the end of a line
            return False
        folded = fold(phrase)
        if hashed(folded) in self._known or (self.joins_numbers and _NUMBER.fullmatch(folded)):
            return True
        is_name = self.joins_names and len(parts) > 1 and all(map(_is_capitalised, parts))
        return is_name and hashed(fold(parts[0])) not in self._titles

    @functools.cached_property
    def _known(self) -> frozenset[str]:
        return frozenset(self.known)

    @functools.cached_property
    def _titles(self) -> frozenset[str]:
        return frozenset(self.titles)


def _is_capitalised(word: str) -> bool:
    composed = unicodedata.normalize("NFC", word)
    return composed.istitle() and composed.isalpha()
