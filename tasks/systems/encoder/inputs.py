"""From a task's texts or sentences to an encoder's batches."""

import dataclasses
import functools
import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bert_flax.model.config import ModelConfig
from tasks.labels.example import Inputs
from tasks.serving.readings import Reading
from tasks.serving.windows import Window
from tasks.systems.encoder.packing import cheapest_packing
from tasks.systems.fitting.batching import Group, keeping_texts_whole
from tasks.systems.fitting.objective import HeadBatch, Items

log = logging.getLogger(__name__)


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
        lengths, places = [len(w.ids) for w in windows], [len(w.places) for w in windows]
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
            window, (row, slot) = windows[item], divmod(number, per_row)
            start, counted = np.count_nonzero(texts[row]), np.arange(len(window.ids))
            span = row, start + counted
            ids[span], texts[span], positions[span] = window.ids, slot + 1, counted
            segments[span] = counted >= window.second
            placed.append(Placed(window, row, slot, int(start)))
        length = self.reading.length
        width = min(width or length, length) if self.reading.labels_words else 1
        places, scored = self._places(placed, group, per_row, width)
        return HeadBatch((ids, segments, texts, positions, places), scored)

    def log_unknown_and_long(self, name: str, windows: list[Window], counts: Sequence[int]) -> None:
        pieces, length = sum(len(window.ids) - 2 for window in windows), self.reading.length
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
            places[used], scored[used] = np.add(start, window.places), True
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
            spans[used], scored[used] = np.add(start, window.spans), True
        return spans, scored


class SpanPairCollator(Collator):
    def _places(
        self, placed: list[Placed], group: Group, per_row: int, width: int
    ) -> tuple[np.ndarray, np.ndarray]:
        spans = np.zeros((group.rows, per_row, 2, 2), np.int32)
        scored = np.zeros((group.rows, per_row, 1), bool)
        for window, row, slot, start in placed:
            spans[row, slot], scored[row, slot] = np.add(start, window.spans), True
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
