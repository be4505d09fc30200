"""From a task's texts or sentences to an encoder's batches."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence

import numpy as np

from bert_flax.interop.names import Family
from bert_flax.model.config import ModelConfig
from bert_flax.vocab.tokenizer import Tokenizer
from tasks.labels.example import Inputs
from tasks.systems.encoder.windows import Window, text_windows, word_windows
from tasks.systems.fitting.batching import Batching, Group
from tasks.systems.fitting.objective import HeadBatch, Items

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Collator:
    config: ModelConfig
    tokenizer: Tokenizer
    family: Family
    length: int
    labels_words: bool

    def windows(self, inputs: Sequence[Inputs]) -> list[Window]:
        if self.labels_words:
            return word_windows(self.tokenizer, inputs, self.length)
        return text_windows(self.tokenizer, inputs, self.length, self.family)

    def items(self, windows: list[Window], batch_size: int, passes: int = 1) -> Items:
        def collate(groups: Sequence[Group], first: int) -> Iterator[HeadBatch]:
            return (self.batch(windows, group) for group in groups[first:])

        config, lengths = self.config, [len(window.ids) for window in windows]
        weights = config.layers * sum(rows * columns for rows, columns in config.kernels)
        batching = Batching(lengths, batch_size, limit=self.length, weights=weights, passes=passes)
        return Items(batching, [len(window.places) for window in windows], collate)

    def batch(self, windows: list[Window], group: Group) -> HeadBatch:
        ids, segments = np.zeros((2, group.rows, group.length), np.int32)
        present = np.zeros(ids.shape, bool)
        scored = np.zeros((group.rows, group.length if self.labels_words else 1), bool)
        for row, item in enumerate(group.items):
            pieces, places, second = windows[item]
            ids[row, : len(pieces)], present[row, : len(pieces)] = pieces, True
            segments[row, second : len(pieces)] = 1
            scored[row, places] = True
        return HeadBatch((ids, segments, present), scored)

    def log_unknown_and_cut(self, name: str, windows: list[Window]) -> None:
        pieces = sum(len(window.ids) - 2 for window in windows)
        unknown = sum(window.ids.count(self.tokenizer.special.unk) for window in windows)
        message = f"{name}: {unknown / max(pieces, 1):.2%} of the training pieces are unknown"
        if not self.labels_words and (full := sum(len(w.ids) == self.length for w in windows)):
            message += f"; {full:,} texts reach `length`, {self.length}, and are cut there"
        log.info("%s", message)
