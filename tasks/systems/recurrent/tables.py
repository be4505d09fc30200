"""Frozen word vectors for the sentences of a split, computed once, and their pooled memory."""

import functools
import math
import os
import pathlib
import tempfile
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bert_flax.errors import working_on
from bert_flax.progress import track
from classic_embeddings.embedder import Embedder, Sentence

LARGEST_IN_MEMORY = 1 << 29  # bytes
_ROWS_AT_ONCE = 4096  # since the table may be on disk


class NamedEmbedder(NamedTuple):
    name: str
    embedder: Embedder
    pooled: bool = False


class VectorTable:
    """A row for each word, with the parts side by side and those that are pooled first."""

    def __init__(
        self, parts: Sequence[NamedEmbedder], sentences: Sequence[Sentence], disk: pathlib.Path
    ) -> None:
        parts = sorted(parts, key=lambda part: not part.pooled)
        self.sentences, self._disk = sentences, disk
        self.pooled = sum(part.embedder.width for part in parts if part.pooled)
        self._starts = np.cumsum([0, *map(len, sentences)])
        self._rows = self._allocate(sum(part.embedder.width for part in parts))
        self.width = self._rows.shape[1] + self.pooled  # of the network's input
        streams = zip(*(part.embedder.embed(sentences) for part in parts), strict=True)
        for number, vectors in enumerate(track(streams, "vectors", len(sentences), "sentences")):
            np.concatenate(vectors, axis=1, out=self[number])

    def __getitem__(self, sentence: int) -> np.ndarray:
        return self._rows[self._starts[sentence] : self._starts[sentence + 1]]

    def read(self, sentence: int, memory: "Memory") -> np.ndarray:
        """Update the memory with a sentence, and return its vectors joined to the pooled ones."""
        if not self.pooled:
            return self[sentence]
        recalled = memory.update_with(self.sentences[sentence], self[sentence][:, : self.pooled])
        return np.concatenate([self[sentence], recalled], axis=1)

    @functools.cached_property
    def memory(self) -> "Memory":
        """The memory after all the sentences. It is a minimum, so their order does not matter."""
        memory = Memory()
        for sentence in range(len(self.sentences) if self.pooled else 0):
            self.read(sentence, memory)
        return memory

    @functools.cached_property
    def moments(self) -> dict[str, np.ndarray]:
        """Each feature's mean and deviation over the words. A constant one has a deviation of 1."""
        from sklearn.preprocessing import StandardScaler

        scaler = StandardScaler()
        for start in range(0, len(self._rows), _ROWS_AT_ONCE):
            scaler.partial_fit(self._rows[start : start + _ROWS_AT_ONCE])
        return {"mean": scaler.mean_.astype("f4"), "deviation": scaler.scale_.astype("f4")}

    def in_order(self, earlier: "Memory") -> list[np.ndarray]:
        """Each sentence's vectors, pooled over `earlier` and the sentences up to it.

        `earlier` is not changed.
        """
        if not self.pooled:
            return np.split(self._rows, self._starts[1:-1])
        memory = Memory(earlier)
        read = np.split(self._allocate(self.width), self._starts[1:-1])
        for sentence, rows in enumerate(read):
            rows[:] = self.read(sentence, memory)
        return read

    def _allocate(self, width: int) -> np.ndarray:
        shape = (int(self._starts[-1]), width)
        if 4 * math.prod(shape) <= LARGEST_IN_MEMORY:
            return np.empty(shape, np.float32)
        self._disk.mkdir(parents=True, exist_ok=True)
        # The file lasts as long as the mapping.
        with working_on(self._disk), tempfile.TemporaryFile(dir=self._disk) as file:
            # Reserve the space, so that a full disk raises an error here and not a crash later.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, 4 * math.prod(shape))
            return np.asarray(np.memmap(file, np.float32, "w+", shape=shape))


class Memory(dict[str, np.ndarray]):
    """Each word's element-wise minimum over its vectors so far (Akbik et al. 2019)."""

    def update_with(self, words: Sentence, vectors: np.ndarray) -> list[np.ndarray]:
        for word, vector in zip(words, vectors, strict=True):
            self[word] = np.minimum(self.get(word, vector), vector)
        return [self[word] for word in words]
