"""Finding repeats: of whole documents, of nearly whole ones, and of paragraphs across them."""

import hashlib
import itertools
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Bool, UInt16

from bert_flax.corpus.shingles import RUN, bare_words, shingles

SHORTEST = 20  # words; a shorter document is a duplicate only if it is identical
_SIMILARITY = 0.75  # Jaccard's index of two documents' runs of words
_HASHES = 64  # so an estimated similarity has a standard error of about 0.05
_MULTIPLIERS = np.array(
    [
        int.from_bytes(hashlib.blake2b(bytes([n]), digest_size=8).digest()) | 1
        for n in range(_HASHES)
    ],
    np.uint64,
)

Signatures = UInt16[np.ndarray, "documents hashes"]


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
    runs, sizes = shingles(itertools.chain(*itertools.compress(words, is_long))), sizes[is_long]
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
