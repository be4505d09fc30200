"""Grouping items into batches of a few shapes, with little padding."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

_BATCHES_SORTED_TOGETHER = 50
_MOST_SHAPES = 8


class Group(NamedTuple):
    """The items of one batch, and the shape that they are padded to."""

    items: np.ndarray
    rows: int
    length: int


class Batching:
    """Batches of items of similar length.

    Each padded length is compiled separately, so one is added only if it saves enough work.
    """

    def __init__(
        self, lengths: Sequence[int], size: int, *, limit: int, weights: int, passes: int = 1
    ) -> None:
        """`weights` is the model's size, and `passes` how often it will read the items."""
        self._lengths, self._size = np.asarray(lengths), size
        self._rows = -(-size // jax.local_device_count()) * jax.local_device_count()
        price = compilation_cost(weights) * (1 if jax.default_backend() == "cpu" else 100)
        typical = [self._lengths[items].max() for items in self._mixed(np.random.default_rng(0))]
        top = min(limit, -(-self._lengths.max() // 16) * 16)
        self._steps = _padded_lengths(np.array(typical), top, price / (passes * self._rows))

    def __len__(self) -> int:
        return -(-len(self._lengths) // self._size)

    def shuffled(self, random: np.random.Generator) -> Iterator[Group]:
        batches = self._mixed(random)
        return (self._group(batches[index]) for index in random.permutation(len(batches)))

    def by_length(self) -> Iterator[Group]:
        return map(self._group, self._cut(np.arange(len(self._lengths))))

    def _mixed(self, random: np.random.Generator) -> list[np.ndarray]:
        order, span = random.permutation(len(self._lengths)), self._size * _BATCHES_SORTED_TOGETHER
        parts = np.split(order, range(span, len(order), span))
        return [batch for part in parts for batch in self._cut(part)]

    def _cut(self, items: np.ndarray) -> list[np.ndarray]:
        items = items[np.argsort(self._lengths[items], kind="stable")]
        return np.split(items, range(self._size, len(items), self._size))

    def _group(self, items: np.ndarray) -> Group:
        step = np.searchsorted(self._steps, self._lengths[items].max())
        return Group(items, self._rows, self._steps[step])


def compilation_cost(weights: int) -> float:
    """Roughly how many positions a CPU could process in the time that one compilation takes."""
    return max(5e3, 5e10 / weights)


def _padded_lengths(lengths: np.ndarray, top: int, price: float) -> list[int]:
    """The lengths to pad to: `top`, then greedily each that saves more padding than `price`."""

    def padded(steps: list[int]) -> int:
        return np.take(steps, np.searchsorted(steps, lengths)).sum()

    steps = [int(top)]
    while len(steps) < _MOST_SHAPES:
        more = min((sorted([*steps, int(step)]) for step in np.unique(lengths)), key=padded)
        if padded(steps) - padded(more) <= max(price, 0.01 * lengths.sum()):
            break
        steps = more
    return steps
