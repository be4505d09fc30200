"""The order in which epochs visit the corpus's windows or blocks, given its sources' weights."""

import functools
from collections.abc import Sequence

import numpy as np


class Epochs:
    def __init__(self, bounds: np.ndarray, weights: np.ndarray, seed: Sequence[int]) -> None:
        """Source i has the windows from `bounds[i]` to `bounds[i + 1]`, and `weights[i]`."""
        self._bounds, self._seed = bounds, seed
        self._quota = np.ceil(weights * np.diff(bounds)).astype(np.int64)
        self._epoch = functools.lru_cache(maxsize=2)(self.order)
        self.size = int(self._quota.sum())

    def windows(self, examples: np.ndarray) -> np.ndarray:
        epochs, places = np.divmod(examples, self.size)
        windows = np.empty_like(places)
        for epoch in np.unique(epochs):
            windows[epochs == epoch] = self._epoch(int(epoch))[places[epochs == epoch]]
        return windows

    def order(self, epoch: int) -> np.ndarray:
        """The epoch's windows, shuffled.

        A source of weight 1.5 gives all of its windows once, and a random half of them again.
        """
        random, bounds = np.random.default_rng([*self._seed, epoch]), self._bounds
        order = np.concatenate(
            [
                np.resize(start + random.permutation(end - start), quota)
                for start, end, quota in zip(bounds[:-1], bounds[1:], self._quota, strict=True)
            ]
        )
        random.shuffle(order)
        return order
