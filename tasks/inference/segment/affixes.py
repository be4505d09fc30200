"""Where a labelled span starts or ends inside a word: Basque `Mabeko|k`, Zulu `e|Thekwini`.

A word may be cut where that leaves a known name or a known affix, and a perceptron decides. The
prefix comes off first, and then the suffix.
"""

import bisect
import collections
import dataclasses
import functools
import itertools
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Self

from bert_flax.language import is_unspaced
from tasks.inference.segment.atoms import Gap, Offsets, fold, gap_score, learn_weights
from tasks.kinds.example import hashed, hashed_keys
from tasks.kinds.spans import SpanWords

_SIDES = ("prefix", "suffix")
_LONGEST_WORD = 60
_MOST_USES = 3  # of a word that the perceptron learns from


class Affixed(NamedTuple):
    """A word of the training set. One that no span touches has no affixes, and is no name."""

    prefix: str
    stem: str
    suffix: str
    is_name: bool

    def parts(self) -> set[str]:
        """What it adds to the known names and affixes."""
        if not self.is_name:
            return set()
        named = {"prefix": self.prefix, "name": self.stem, "suffix": self.suffix}
        return {f"{role} {fold(part)}" for role, part in named.items() if part}


@dataclasses.dataclass(frozen=True)
class Affixes:
    known: frozenset[str] = frozenset()
    """The hashes of the names, prefixes and suffixes."""
    weights: dict[str, float] = dataclasses.field(default_factory=dict)
    sides: list[str] = dataclasses.field(default_factory=list)
    """`prefix` and `suffix`, if the training set has any."""

    @classmethod
    def learn(cls, texts: Iterable[tuple[SpanWords, list[Offsets]]]) -> Self:
        """From labelled texts, each with the places of its words."""
        counts = collections.Counter(word for text in texts for word in _affixed(*text))
        sides = [side for side in _SIDES if any(getattr(word, side) for word in counts)]
        if not sides:
            return cls()
        uses = collections.Counter(part for word in counts for part in word.parts())
        gaps = [
            gap
            for word, count in counts.items()
            for gap in list(_examples(word, uses, sides)) * min(count, _MOST_USES)
        ]
        return cls(frozenset(map(hashed, uses)), hashed_keys(learn_weights(gaps)), sides)

    def cut(self, text: str, words: list[Offsets]) -> list[Offsets]:
        if not self.sides:
            return words
        parts: list[Offsets] = []
        for start, end in words:
            cuts = self._cuts(text[start:end])
            parts += itertools.pairwise([start, *(start + cut for cut in cuts), end])
        return parts

    @functools.cached_property
    def _cuts(self) -> Callable[[str], list[int]]:
        def affix_size(word: str, side: str) -> int:
            if side not in self.sides:
                return 0
            candidates = _candidates(word, side, lambda part: hashed(part) in self.known)
            scores = {size: gap_score(self.weights, named, False) for size, named in candidates}
            best = max(scores, key=scores.__getitem__, default=0)
            return best if scores.get(best, 0) > 0 else 0

        @functools.lru_cache(1 << 16)
        def cuts(word: str) -> list[int]:
            if is_unspaced(word) or len(word) > _LONGEST_WORD:
                return []
            start = affix_size(word, "prefix")
            end = len(word) - affix_size(word[start:], "suffix")
            return [place for place in (start, end) if 0 < place < len(word)]

        return cuts


def _affixed(labelled: SpanWords, words: list[Offsets]) -> Iterator[Affixed]:
    """Each word, in the parts that its first span makes. `UnspacedWords` learns its own scripts."""
    ends = [span.end for span in labelled.spans]
    for start, end in words:
        word = labelled.text[start:end]
        if is_unspaced(word):
            continue
        following = bisect.bisect_right(ends, start)
        if following == len(ends) or labelled.spans[following].start >= end:
            yield Affixed("", word, "", is_name=False)
            continue
        first = max(labelled.spans[following].start - start, 0)
        last = ends[following] - start
        yield Affixed(word[:first], word[first:last], word[last:], is_name=True)


def _examples(word: Affixed, uses: collections.Counter[str], sides: list[str]) -> Iterator[Gap]:
    """Each candidate as it will be met again, as if in a new word, and as if in a new name."""
    rest = word.stem + word.suffix
    if len(word.prefix + rest) > _LONGEST_WORD:
        return
    own = word.parts()

    def in_other_words(part: str) -> bool:
        return uses[part] > (part in own)

    def is_affix(part: str) -> bool:
        return in_other_words(part) and not part.startswith("name ")

    for is_known, is_new in ((uses.__contains__, False), (in_other_words, True), (is_affix, True)):
        for side in sides:
            text = word.prefix + rest if side == "prefix" else rest
            for size, features in _candidates(text, side, is_known):
                shown = features[:-1] if is_new else features  # the last names the word itself
                yield Gap(shown, False, size == len(getattr(word, side)))


def _candidates(
    word: str, side: str, is_known: Callable[[str], bool]
) -> Iterator[tuple[int, list[str]]]:
    """The size of each affix that the word may have on this side, with the features of that cut."""
    whole = fold(word)
    is_name = is_known(f"name {whole}")
    has_longer_name = False
    for size in range(1, len(word)):
        place = size if side == "prefix" else len(word) - size
        left = unicodedata.normalize("NFC", word[:place])
        right = unicodedata.normalize("NFC", word[place:])
        if not unicodedata.is_normalized("NFC", left + right):  # between a letter and its accent
            continue
        stem = fold(right if side == "prefix" else left)
        affix = fold(left if side == "prefix" else right)
        has_name = is_known(f"name {stem}")
        has_affix = is_known(f"{side} {affix}")
        if not (has_name or has_affix):
            continue
        inward = stem if side == "prefix" else stem[::-1]
        shape = "".join(map(unicodedata.category, (left[0], left[-1], right[0])))
        evidence = f"{has_name:d}{has_affix:d}{is_name:d}{has_longer_name:d}"
        features = [
            f"evidence {evidence}",
            f"evidence {evidence} {shape}",
            f"shape {shape}",
            f"length {min(len(stem), 6)} {has_name:d}",
            f"affix {affix}",
            f"affix {affix} {shape}",
            f"affix {affix} {has_name:d}{is_name:d}",
            *(f"joint {affix} {inward[:letters]}" for letters in (1, 2, 3)),
            f"word {stem} {affix} {shape}",
        ]
        yield size, [f"{side} {feature}" for feature in features]
        has_longer_name |= has_name
