"""The training text in blocks, for the models that read it as one long stream."""

import itertools
import os
from collections.abc import Mapping

import numpy as np

from bert_flax import files
from bert_flax.corpus.epochs import Epochs
from bert_flax.corpus.stored import Corpus

_LARGEST = 1 << 16  # bytes
_FEWEST = 200  # for each source, so that a fraction of a small one can be drawn too


class Blocks:
    """Any block can be read on its own, so an epoch is only a list of their numbers."""

    def __init__(self, corpus: Corpus, weights: Mapping[str, float]) -> None:
        self._spans: list[tuple[os.PathLike[str], int, int]] = []
        bounds = [0]
        for name in corpus.sources:
            path = files.on_disk(corpus.path("train", name))
            size = path.stat().st_size
            edges = [*range(0, size, min(_LARGEST, size // _FEWEST + 1)), size]
            self._spans += [(path, start, end) for start, end in itertools.pairwise(edges)]
            bounds.append(len(self._spans))
        self._bounds = np.array(bounds)
        self._source_weights = np.array([weights.get(name, 1.0) for name in corpus.sources])
        self.weights = np.repeat(self._source_weights, np.diff(bounds))
        self.sizes = np.array([end - start for _, start, end in self._spans])

    def __len__(self) -> int:
        return len(self._spans)

    def read(self, number: int) -> list[str]:
        """The sentences that start inside this block."""
        path, start, end = self._spans[number]
        with open(path, "rb") as file:
            if start:
                file.seek(start - 1)
                file.readline()
            content = file.read(max(0, end - file.tell()))
            if content and not content.endswith(b"\n"):
                content += file.readline()
        return [line for line in content.decode().split("\n") if line]

    def epoch(self, seed: int, epoch: int) -> np.ndarray:
        """The numbers of the blocks that an epoch reads, in order."""
        return Epochs(self._bounds, self._source_weights, [seed]).order(epoch)
