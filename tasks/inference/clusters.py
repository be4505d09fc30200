"""Classes of words, from their fastText vectors, as features of the perceptron."""

import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from tasks.inference.model import Store
from tasks.kinds.example import hashed, hashed_keys

if TYPE_CHECKING:
    from classic_embeddings.fasttext.vectors import WordVectors

FILE = "clusters.npz"
ROWS_FILE = "vectors.npy"  # it may take gigabytes, so it is mapped into memory and not read

_ROWS_AT_ONCE = 4096


class Clusters:
    """Coarse to fine classes: at each level, the centre that is nearest to a word's direction."""

    def __init__(self, vectors: "WordVectors | StoredVectors", centres: list[np.ndarray]) -> None:
        self.vectors = vectors
        self.centres = centres
        self._bias = [(level**2).sum(axis=1) / 2 for level in centres]
        self.of = functools.lru_cache(maxsize=1 << 18)(self._of)

    @classmethod
    def read(cls, store: Store, settings: dict[str, Any]) -> Self | None:
        if "clusters" not in settings:
            return None
        with np.load(store / FILE) as file:
            arrays = dict(file)
        rows = np.load(store / ROWS_FILE, mmap_mode="r")
        return cls(StoredVectors(rows, arrays, **settings["clusters"]), centres_in(arrays))

    def write(self, store: Store, small: bool) -> dict[str, Any]:
        """A new word's vector comes from its n-grams, so every row that training set is kept."""
        vectors = cast("WordVectors", self.vectors)
        matrix, ngram_sizes, is_lower = vectors.subwords()
        words = hashed_keys({word: row for row, word in enumerate(vectors.words)})
        by_bucket = matrix[len(vectors.words) :]
        buckets = np.flatnonzero(by_bucket.any(axis=1))
        kept = np.r_[list(words.values()), len(vectors.words) + buckets]

        shape = len(kept), vectors.width
        rows = np.lib.format.open_memmap(store / ROWS_FILE, "w+", "i1" if small else "f4", shape)
        scales = np.ones((len(kept), 1), np.float32)
        for start in range(0, len(kept), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            block = matrix[kept[part]]
            if small:
                scales[part] = np.abs(block).max(axis=1, keepdims=True).clip(min=1e-30) / 127
                block = np.rint(block / scales[part])
            rows[part] = block
        arrays: dict[str, Any] = self.arrays()
        arrays |= {"words": np.array(list(words), bytes), "buckets": buckets}
        np.savez_compressed(store / FILE, scales=scales, **arrays)
        settings = {"buckets": len(by_bucket), "ngram_sizes": ngram_sizes, "is_lower": is_lower}
        return {"clusters": settings}

    def arrays(self) -> dict[str, Any]:
        return {f"centres{number}": points for number, points in enumerate(self.centres)}

    def _of(self, word: str) -> list[int]:
        point = direction(self.vectors[word])
        return [(c @ point - b).argmax() for c, b in zip(self.centres, self._bias, strict=True)]


class StoredVectors:
    """A .bin's vectors, at any scale, without its library and with its words as hashes."""

    def __init__(
        self,
        rows: np.ndarray,
        arrays: dict[str, np.ndarray],
        buckets: int,
        ngram_sizes: Sequence[int],
        is_lower: bool,
    ) -> None:
        self._rows = rows  # those of the words, and then those of the buckets
        self._scales = arrays["scales"]
        self._words = {key: row for row, key in enumerate(arrays["words"].astype(str).tolist())}
        self._bucket_rows = np.full(buckets, -1, np.int32)
        self._bucket_rows[arrays["buckets"]] = np.arange(len(self._words), len(rows))
        self._ngram_sizes = ngram_sizes
        self._is_lower = is_lower

    def __getitem__(self, word: str) -> np.ndarray:
        if self._is_lower and hashed(word) not in self._words:
            word = word.lower()
        buckets = [key % len(self._bucket_rows) for key in _ngram_hashes(word, *self._ngram_sizes)]
        rows = np.append(self._words.get(hashed(word), -1), self._bucket_rows[buckets])
        rows = rows[rows >= 0]
        return (self._rows[rows] * self._scales[rows]).sum(axis=0)


def centres_in(arrays: dict[str, np.ndarray]) -> list[np.ndarray]:
    return [arrays[name] for name in sorted(arrays) if name.startswith("centres")]


def direction(vector: np.ndarray) -> np.ndarray:
    return vector / max(np.linalg.norm(vector), np.float32(1e-12))


def _ngram_hashes(word: str, shortest: int, longest: int) -> Iterator[int]:
    """As fastText has them: FNV-1a, over bytes that it reads as signed."""
    characters = [memoryview(character.encode()).cast("b") for character in f"<{word}>"]
    for first in range(len(characters)):
        digest = 2166136261
        for size, character in enumerate(characters[first : first + longest], 1):
            for byte in character:
                digest = (digest ^ byte) * 16777619 & 0xFFFFFFFF
            if size >= shortest and (size > 1 or 0 < first < len(characters) - 1):
                yield digest
