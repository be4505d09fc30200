"""From a task's texts or sentences to an encoder's batches."""

import dataclasses
import functools
import heapq
import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from bert_flax.model.config import ModelConfig
from tasks.inference.windows import Reading, Window
from tasks.kinds.example import Inputs
from tasks.systems.objective import (
    Batching,
    Group,
    HeadBatch,
    Items,
    compilation_cost,
    keeping_texts_whole,
)

log = logging.getLogger(__name__)


class Packing(Batching):
    """Batches of `size` items, in which each run of `per_row` items shares a row."""

    def __init__(
        self, lengths: Sequence[int], size: int, per_row: int, config: ModelConfig, passes: int
    ) -> None:
        self._item_lengths = np.asarray(lengths)
        self.per_row = per_row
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


class Placed(NamedTuple):
    """A window in a batch."""

    window: Window
    row: int
    slot: int  # how many windows come before it in the row
    start: int  # its first position in the row


@dataclasses.dataclass(frozen=True)
class Collator:
    config: ModelConfig
    reading: Reading

    def windows(self, inputs: Sequence[Inputs]) -> list[Window]:
        return self.reading.windows(inputs)

    def items(
        self, windows: list[Window], batch_size: int, passes: int = 1, counts: Sequence[int] = ()
    ) -> Items:
        """`counts` are as `Reading.covering` gives them."""
        lengths = [len(w.ids) for w in windows]
        places = [len(w.places) for w in windows]
        width = 2 ** (max(places) - 1).bit_length()  # a power of two, so few shapes are compiled
        packing = functools.partial(
            cheapest_packing, size=batch_size, config=self.config, passes=passes
        )

        def collate(groups: Sequence[Group], first: int) -> Iterator[HeadBatch]:
            return (self.batch(windows, group, group.per_row, width) for group in groups[first:])

        return Items(
            keeping_texts_whole(lengths, counts, batch_size, packing), places, collate, counts
        )

    def batch(
        self, windows: list[Window], group: Group, per_row: int = 1, width: int | None = None
    ) -> HeadBatch:
        """The batch for a group of windows, each of which has at most `width` places."""
        ids, segments, texts, positions = np.zeros((4, group.rows, group.length), np.int32)
        placed = []
        for number, item in enumerate(group.items):
            window = windows[item]
            (row, slot) = divmod(number, per_row)
            start = np.count_nonzero(texts[row])
            counted = np.arange(len(window.ids))
            span = row, start + counted
            ids[span] = window.ids
            texts[span] = slot + 1
            positions[span] = counted
            segments[span] = counted >= window.second
            placed.append(Placed(window, row, slot, int(start)))
        length = self.reading.length
        width = min(width or length, length) if self.reading.labels_words else 1
        places, scored = self._places(placed, group, per_row, width)
        return HeadBatch((ids, segments, texts, positions, places), scored)

    def log_unknown_and_long(self, name: str, windows: list[Window], counts: Sequence[int]) -> None:
        pieces = sum(len(window.ids) - 2 for window in windows)
        length = self.reading.length
        unknown = sum(window.ids.count(self.reading.tokenizer.special.unk) for window in windows)
        message = f"{name}: {unknown / max(pieces, 1):.2%} of the training pieces are unknown"
        full = sum(len(window.ids) == length for window in windows)
        if len(windows) > len(counts) > 0:
            message += f"; its {len(counts):,} texts take {len(windows):,} windows of {length}"
        elif full and not (counts or self.reading.labels_words):
            message += f"; {full:,} texts reach `length`, {length}, and are cut there"
        log.info("%s", message)

    def _places(
        self, placed: list[Placed], group: Group, per_row: int, width: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The positions that the network reads, and which of its outputs are not padding."""
        places = np.zeros((group.rows, per_row, min(width, group.length)), np.int32)
        scored = np.zeros(places.shape, bool)
        for window, row, slot, start in placed:
            used = row, slot, slice(len(window.places))
            places[used] = np.add(start, window.places)
            scored[used] = True
        return places, np.concatenate(scored)


class WordVectorCollator(Collator):
    """Keeps all the words of a packed row in one row of output, with a gap after each sentence.

    A row for each sentence would need more padding, which is expensive for a parser.
    """

    def _places(
        self, placed: list[Placed], group: Group, per_row: int, width: int
    ) -> tuple[np.ndarray, np.ndarray]:
        spans = np.zeros((group.rows, min(group.length, per_row * (width + 1)), 2), np.int32)
        scored = np.zeros(spans.shape[:2], bool)
        for window, row, slot, start in placed:
            first = np.count_nonzero(scored[row]) + slot
            used = row, slice(first, first + len(window.spans))
            spans[used] = np.add(start, window.spans)
            scored[used] = True
        return spans, scored


class SpanPairCollator(Collator):
    def _places(
        self, placed: list[Placed], group: Group, per_row: int, width: int
    ) -> tuple[np.ndarray, np.ndarray]:
        spans = np.zeros((group.rows, per_row, 2, 2), np.int32)
        scored = np.zeros((group.rows, per_row, 1), bool)
        for window, row, slot, start in placed:
            spans[row, slot] = np.add(start, window.spans)
            scored[row, slot] = True
        return spans.reshape(group.rows, -1, 2), np.concatenate(scored)


def masked(items: Items, share: float, mask: int) -> Items:
    """The items with a share of their pieces masked, so that the model must also use context."""

    def collate(groups: Sequence[Group], first: int) -> Iterator[HeadBatch]:
        for group, batch in zip(groups[first:], items.collate(groups, first), strict=True):
            ids, _, _, positions, _ = batch.inputs
            # Seeding by the group gives new masks in each epoch, and the same masks after resuming.
            draws = np.random.default_rng([*group.items]).random(ids.shape)
            ids[(draws < share) & (positions > 0)] = mask
            yield batch

    return dataclasses.replace(items, collate=collate)
