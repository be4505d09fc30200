"""Packing several texts into each row of a batch, so that all batches have about one shape."""

import heapq
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from bert_flax.model.config import ModelConfig
from tasks.systems.fitting.batching import Batching, Group, compilation_cost


class Packing(Batching):
    """Batches of `size` items, in which each run of `per_row` items shares a row."""

    def __init__(
        self, lengths: Sequence[int], size: int, per_row: int, config: ModelConfig, passes: int
    ) -> None:
        self._item_lengths, self.per_row = np.asarray(lengths), per_row
        descending = np.sort(lengths)[::-1]
        self._ranks = _balanced_rows(descending.tolist(), per_row)
        totals = [descending[row].sum() for row in self._ranks]
        multiple = 4 if passes > 1 else 16  # so that calls to predict often share a compilation
        limit = -(-max(totals) // multiple) * multiple
        weights = config.layers * sum(rows * columns for rows, columns in config.kernels)
        super().__init__(totals, size // per_row, limit=limit, weights=weights, passes=passes)

        padded = np.array([group.length for group in super().shuffled(np.random.default_rng(0))])
        # The cost is counted in positions. On a CPU, attention doubles a layer's time once a row
        # has twice `hidden` positions.
        work = passes * self._rows * (padded * (1 + padded / (2 * config.hidden))).sum()
        self.cost = work + len(set(padded)) * compilation_cost(weights)

    def shuffled(self, random: np.random.Generator) -> Iterator[Group]:
        """Items of equal length swap places, so rows change with each epoch but shapes do not."""
        ties = random.permutation(len(self._item_lengths))
        return self._of_items(super().shuffled(random), np.lexsort((ties, -self._item_lengths)))

    def by_length(self) -> Iterator[Group]:
        return self._of_items(super().by_length(), np.argsort(-self._item_lengths, kind="stable"))

    def _of_items(self, groups: Iterator[Group], longest_first: np.ndarray) -> Iterator[Group]:
        for group in groups:
            # A row that is not full goes last.
            rows = sorted((self._ranks[row] for row in group.items), key=len, reverse=True)
            yield group._replace(items=longest_first[np.concatenate(rows)], per_row=self.per_row)


def cheapest_packing(
    lengths: Sequence[int], size: int, config: ModelConfig, passes: int
) -> Packing:
    """The packing with the lowest estimated cost.

    Fuller rows have less padding and fewer shapes, but their attention costs more.
    """
    most = size if jax.default_backend() == "cpu" else 1  # elsewhere, padding costs little
    divisors = (number for number in range(1, most + 1) if size % number == 0)
    options = (Packing(lengths, size, per_row, config, passes) for per_row in divisors)
    return min(options, key=lambda option: option.cost)


def _balanced_rows(descending: list[int], per_row: int) -> list[list[int]]:
    """Put each item's index in the shortest row with room. Only the first row may be part full."""
    rows: list[list[int]] = [[] for _ in range(0, len(descending), per_row)]
    room = [len(descending) % per_row or per_row] + [per_row] * (len(rows) - 1)
    open_rows = [(0, row) for row in range(len(rows))]
    for index, length in enumerate(descending):
        total, row = heapq.heappop(open_rows)
        rows[row].append(index)
        if len(rows[row]) < room[row]:
            heapq.heappush(open_rows, (total + length, row))
    return rows
