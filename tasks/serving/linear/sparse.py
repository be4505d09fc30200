"""A table of weights, one row for each feature, that stores only the cells that were changed."""

from typing import Self

import numpy as np

Indices = np.ndarray  # a whole number for each cell


class SparseRows:
    """Rows lie unordered in shared arrays. A changed row is written anew at their end.

    SciPy's formats are quick either to read by row or to grow, and a perceptron does both for
    every sentence.
    """

    def __init__(self, counts: np.ndarray, columns: Indices, values: np.ndarray, width: int):
        """Row after row, as in CSR. `counts` has the number of cells of each row."""
        self.counts, self.columns, self.values, self.width = counts, columns, values, width
        self._starts, self._end = counts.cumsum() - counts, len(columns)

    @classmethod
    def from_dense(cls, table: np.ndarray) -> Self:
        rows, columns = table.nonzero()
        counts = np.bincount(rows, minlength=len(table))
        return cls(counts, columns.astype(np.int32), table[rows, columns], table.shape[1])

    def take(self, rows: np.ndarray) -> Self:
        """A table of these rows, in this order."""
        cells = self._cells(rows)
        return type(self)(self.counts[rows], self.columns[cells], self.values[cells], self.width)

    def product(self, rows: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """The sum of these rows, each times its factor."""
        cells = self._cells(rows)
        terms = self.values[cells] * factors.repeat(self.counts[rows])
        return np.bincount(self.columns[cells], terms, self.width)

    def sums(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For each word, the sum of the `rows` of its features. `values` has one for each cell."""
        cells, counts = self._cells(rows.ravel()), self.counts[rows].sum(axis=1)
        totals = np.zeros(len(rows) * self.width, np.float32)
        places = np.arange(0, len(totals), self.width).repeat(counts) + self.columns[cells]
        np.add.at(totals, places, values[cells].astype(np.float32, copy=False))
        return totals.reshape(len(rows), self.width)

    def add(self, rows: Indices, columns: Indices, amounts: np.ndarray) -> None:
        changed = np.unique(rows)
        cells = self._cells(changed)
        stored = changed.repeat(self.counts[changed]) * self.width + self.columns[cells]
        keys, places = np.unique(np.r_[stored, rows * self.width + columns], return_inverse=True)
        values = np.zeros((len(keys), *self.values.shape[1:]), self.values.dtype)
        values[places[: len(cells)]] = self.values[cells]
        np.add.at(values, places[len(cells) :], amounts)

        if self._end + len(keys) > len(self.columns):
            self.compact(spare=len(keys) + len(self.counts) + int(self.counts.sum()) // 2)
        starts, end = np.searchsorted(keys, changed * self.width), self._end + len(keys)
        self._starts[changed] = self._end + starts
        self.counts[changed] = np.diff(starts, append=len(keys))
        self.columns[self._end : end], self.values[self._end : end] = keys % self.width, values
        self._end = end

    def compact(self, spare: int = 0) -> None:
        """Put the rows in order, without their older copies, before `spare` free cells."""
        cells = self._cells(np.arange(len(self.counts)))
        self._starts, self._end = self.counts.cumsum() - self.counts, len(cells)
        self.columns, self.values = (
            np.concatenate([array[cells], np.zeros((spare, *array.shape[1:]), array.dtype)])
            for array in (self.columns, self.values)
        )

    def _cells(self, rows: np.ndarray) -> Indices:
        counts = self.counts[rows]
        offsets = self._starts[rows] - (counts.cumsum() - counts)
        return np.arange(counts.sum()) + offsets.repeat(counts)
