"""Grouping items into batches of a few shapes, with little padding."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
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
    per_row: int = 1
    # If the items are windows of long texts: for each row, the first row of its text.
    first_rows: np.ndarray | None = None


class Batching:
    """Batches of items of similar length.

    Each padded length is compiled separately, so one is added only if it saves enough work.
    """

    def __init__(
        self, lengths: Sequence[int], size: int, *, limit: int, weights: int, passes: int = 1
    ) -> None:
        """`weights` is the model's size, and `passes` how often it will read the items."""
        self._lengths, self._size = np.asarray(lengths), size
        self._rows = _rows_for(size)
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


class WholeTexts(Batching):
    """Batches of `size` windows that keep a text's together, so that its loss can be of their mean.

    A text with more windows than that counts as several, so memory does not grow with its length.
    Texts of one window have batches of their own, from `batching`.
    """

    def __init__(
        self,
        lengths: Sequence[int],
        counts: Sequence[int],
        size: int,
        batching: Callable[[Sequence[int]], Batching],
    ) -> None:
        """`lengths` are those of the windows, and `counts` say how many of them each text has."""
        texts = np.split(np.arange(len(lengths)), np.cumsum(counts[:-1], dtype=int))
        self._single = np.array([text[0] for text in texts if len(text) == 1], int)
        self._short = batching([lengths[n] for n in self._single]) if len(self._single) else None
        long = (np.array_split(text, -(-len(text) // size)) for text in texts if len(text) > 1)
        self._parts = sorted(itertools.chain.from_iterable(long), key=len, reverse=True)
        self._batches = _best_fit(list(map(len, self._parts)), size)
        self._rows = _rows_for(size)
        self._length = max(lengths)

    def __len__(self) -> int:
        return len(self._batches) + len(self._short or ())

    def shuffled(self, random: np.random.Generator) -> Iterator[Group]:
        """Texts with as many windows swap places, so every epoch has as many batches."""
        parts = [self._parts[number] for number in random.permutation(len(self._parts))]
        short = self._short.shuffled(random) if self._short else ()
        groups = self._groups(short, sorted(parts, key=len, reverse=True))
        return (groups[index] for index in random.permutation(len(groups)))

    def by_length(self) -> Iterator[Group]:
        return iter(self._groups(self._short.by_length() if self._short else (), self._parts))

    def _groups(self, short: Iterable[Group], parts: list[np.ndarray]) -> list[Group]:
        groups = [group._replace(items=self._single[group.items]) for group in short]
        for batch in self._batches:
            texts = [parts[rank] for rank in batch]
            counts = list(map(len, texts))
            first_rows = np.arange(self._rows, dtype=np.int32)
            first_rows[: sum(counts)] = np.repeat(np.cumsum(counts) - counts, counts)
            groups.append(Group(np.concatenate(texts), self._rows, self._length, 1, first_rows))
        return groups


def keeping_texts_whole(
    lengths: Sequence[int],
    counts: Sequence[int],
    size: int,
    batching: Callable[[Sequence[int]], Batching],
) -> Batching:
    if max(counts, default=1) == 1:
        return batching(lengths)
    return WholeTexts(lengths, counts, size, batching)


def _best_fit(descending: list[int], size: int) -> list[list[int]]:
    """Put each count's index in the fullest batch that has room for it."""
    batches: list[list[int]] = []
    by_room: list[list[list[int]]] = [[] for _ in range(size + 1)]
    for index, count in enumerate(descending):
        room = next((room for room in range(count, size) if by_room[room]), size)
        if room == size:
            batches.append([])
            by_room[size].append(batches[-1])
        batch = by_room[room].pop()
        batch.append(index)
        by_room[room - count].append(batch)
    return batches


def _rows_for(size: int) -> int:
    return -(-size // jax.local_device_count()) * jax.local_device_count()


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
