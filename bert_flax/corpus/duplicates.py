"""Finding repeats: of whole documents, of nearly whole ones, and of a benchmark's sentences.

Texts are compared as hashed runs of words, whatever their case, punctuation and spacing.
"""

import collections
import hashlib
import itertools
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import regex
from jaxtyping import Bool, UInt16

from bert_flax.language import UNSPACED, is_unspaced

RUN = 5  # words

_WORD = regex.compile(r"\w+")
_BARE_ASCII = "".join(c.lower() if _WORD.match(c) else " " for c in map(chr, range(128)))
_UNIT = regex.compile(rf"{UNSPACED}|[\w--{UNSPACED}]+", regex.V1)
_FEWEST_LETTERS = 12  # in a script without spaces, about five words
_MIX = np.uint64(0x9E3779B97F4A7C15)
SHORTEST = 20  # words; a shorter document is a duplicate only if it is identical
_SIMILARITY = 0.75  # Jaccard's index of two documents' runs of words
_HASHES = 64  # so an estimated similarity has a standard error of about 0.05
_SEEDS = (hashlib.blake2b(bytes([n]), digest_size=8).digest() for n in range(_HASHES))
_MULTIPLIERS = np.array([int.from_bytes(seed) | 1 for seed in _SEEDS], np.uint64)

Signatures = UInt16[np.ndarray, "documents hashes"]


def bare_words(text: str) -> list[str]:
    if text.isascii():  # the same words, in a fifth of the time
        return text.translate(_BARE_ASCII).split()
    return _WORD.findall(unicodedata.normalize("NFC", text.lower()))


def shingles(words: Iterable[str]) -> np.ndarray:
    """For each word, a hash of the run that starts there. The last few runs are short."""
    hashes = np.fromiter(map(zlib.crc32, map(str.encode, words)), np.uint64)
    padded = np.pad(hashes, (0, RUN))
    runs = np.zeros_like(hashes)
    for offset in range(RUN):
        runs = (runs ^ (runs >> np.uint64(29)) ^ padded[offset : offset + len(hashes)]) * _MIX
    return runs


def digests(texts: Iterable[str]) -> np.ndarray:
    hashed = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(hashed), "<i8")


def is_repeat(hashes: np.ndarray) -> Bool[np.ndarray, "items"]:
    """True for each hash that has occurred before."""
    repeats = np.ones(len(hashes), bool)
    repeats[np.unique(hashes, return_index=True)[1]] = False
    return repeats


def signatures(texts: Sequence[str]) -> tuple[Bool[np.ndarray, "texts"], Signatures]:
    """Which texts are long enough, and their MinHash signatures (Broder 1997), 16 bits a hash."""
    words = [bare_words(text) for text in texts]
    sizes = np.array([len(text) for text in words], int)
    is_long = sizes >= SHORTEST
    runs = shingles(itertools.chain(*itertools.compress(words, is_long)))
    sizes = sizes[is_long]
    # The odd spans are the runs that would reach into the next text.
    spans = np.column_stack([np.cumsum(sizes) - sizes, np.cumsum(sizes) - RUN + 1]).ravel()
    least = [np.minimum.reduceat(runs * multiplier, spans)[::2] for multiplier in _MULTIPLIERS]
    return is_long, (np.column_stack(least) >> np.uint64(16)).astype(np.uint16)


def is_near_repeat(signed: Signatures) -> Bool[np.ndarray, "documents"]:
    """True for each document whose signature mostly agrees with an earlier document's.

    Only documents that share a band of four hashes are compared (locality-sensitive hashing).
    """
    repeats = np.zeros(len(signed), bool)
    for band in signed.view(np.uint64).T:
        _, first, bucket = np.unique(band, return_index=True, return_inverse=True)
        suspects = np.flatnonzero((first[bucket] != np.arange(len(band))) & ~repeats)
        for some in np.array_split(suspects, len(suspects) // 100_000 + 1):
            agreement = (signed[some] == signed[first[bucket[some]]]).mean(axis=1)
            repeats[some[agreement >= _SIMILARITY]] = True
    return repeats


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
