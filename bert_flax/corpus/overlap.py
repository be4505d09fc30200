"""Finding a benchmark's sentences in the corpus."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import regex

from bert_flax.corpus.shingles import RUN, bare_words, shingles
from bert_flax.language.characters import UNSPACED, is_unspaced

_UNIT = regex.compile(rf"{UNSPACED}|[\w--{UNSPACED}]+", regex.V1)
_FEWEST_LETTERS = 12  # in a script without spaces, about five words


class Match(NamedTuple):
    probe: int
    document: int
    sentences: range  # of that document


def _units(sentence: str) -> list[str]:
    """A sentence's words or, in a script without spaces, its letters."""
    words = bare_words(sentence)
    return _UNIT.findall(" ".join(words)) if is_unspaced(sentence) else words


def _is_distinctive(units: list[str]) -> bool:
    letters = sum(map(is_unspaced, units))
    return (len(units) - letters) / RUN + letters / _FEWEST_LETTERS >= 1


class Probes:
    """Sentences to search for. One matches wherever its words stand in a row.

    Those of under five words are too common to search for. `searched` numbers the others.
    """

    def __init__(self, sentences: Iterable[str]) -> None:
        self._words = [_units(sentence) for sentence in sentences]
        self.searched = [n for n, words in enumerate(self._words) if _is_distinctive(words)]
        openings = shingles(word for n in self.searched for word in self._words[n][:RUN])[::RUN]
        self._by_opening = collections.defaultdict(list)
        for opening, number in zip(openings.tolist(), self.searched, strict=True):
            self._by_opening[opening].append(number)
        self._openings = np.unique(openings)

    def find(self, documents: Sequence[Sequence[str]]) -> Iterator[Match]:
        if not self.searched:
            return
        sentences = [_units(sentence) for document in documents for sentence in document]
        words = list(itertools.chain.from_iterable(sentences))
        word_ends = np.cumsum([len(sentence) for sentence in sentences])
        starts = np.cumsum([0, *map(len, documents)])
        runs = shingles(words)
        nearest = self._openings.take(np.searchsorted(self._openings, runs), mode="clip")
        for place in np.flatnonzero(nearest == runs):
            for number in self._by_opening[int(runs[place])]:
                end = place + len(self._words[number])
                if words[place:end] == self._words[number]:
                    ends = np.searchsorted(word_ends, [place, end - 1], side="right")
                    document, other = np.searchsorted(starts, ends, side="right") - 1
                    if document == other:
                        first, last = ends - starts[document]
                        yield Match(number, int(document), range(first, last + 1))
