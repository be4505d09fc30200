"""A batch is a pure function of the seed and its examples' numbers."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Int, Shaped

from bert_flax.data import masking, pairs
from bert_flax.data.masking import MaskingConfig
from bert_flax.data.packing import PackedSampler
from bert_flax.data.store import TokenStore
from bert_flax.vocab.tokenizer import Tokenizer

Layout = Literal["pairs", "packed"]


class Batch(NamedTuple):
    ids: Int[Any, "batch length"]
    segments: Int[Any, "batch length"]
    groups: Shaped[Any, "batch length"]  # false on padding or, if packed, each document's number
    positions: Int[Any, "batch masks"]
    targets: Int[Any, "batch masks"]
    scored: Bool[Any, "batch masks"]  # false on unused slots, which hold position 0 and id 0
    is_random: Int[Any, "batch"]

    @staticmethod
    def blank(size: int, length: int, masks: int, layout: Layout = "pairs") -> "Batch":
        def zeros(dtype: type, *shape: int) -> np.ndarray:
            return np.zeros((size, *shape), dtype)

        return Batch(
            ids=zeros(np.int32, length),
            segments=zeros(np.int32, length),
            groups=zeros(bool if layout == "pairs" else np.int32, length),
            positions=zeros(np.int32, masks),
            targets=zeros(np.int32, masks),
            scored=zeros(bool, masks),
            is_random=zeros(np.int32),
        )


class Examples:
    """An endless sequence of masked examples of one length, with random access."""

    def __init__(
        self,
        store: TokenStore,
        tokenizer: Tokenizer,
        config: MaskingConfig,
        length: int,
        seed: int,
        weights: Mapping[str, float] | None = None,
        layout: Layout = "pairs",
    ) -> None:
        self._tokenizer, self._config, self._length, self._seed = tokenizer, config, length, seed
        self._masks, self._word_starts = int(config.budget(length)), masking.word_starts(tokenizer)
        sampler = pairs.PairSampler if layout == "pairs" else PackedSampler
        self._sampler = sampler(store, length, seed, weights or {})
        self.layout, self.epoch_size = layout, self._sampler.epoch_size

    def blank(self, count: int) -> Batch:
        return Batch.blank(count, self._length, self._masks, self.layout)

    def batch(self, first: int, count: int) -> Batch:
        row_draws, word_draws, action, pick = self._draws(first, count)
        rows = self._sampler.rows(first + np.arange(count), row_draws, self._tokenizer.special)
        ids, is_text = rows.ids, rows.is_text

        starts = is_text
        if self._config.whole_words:
            starts = self._word_starts[ids]
            starts[:, 1:] |= ~is_text[:, :-1]  # a segment's first word may have been cut
        budget = self._config.budget(np.count_nonzero(rows.groups, axis=1))
        chosen = masking.choose_words(starts, is_text, budget, word_draws)

        scored = np.arange(self._masks) < chosen.sum(axis=1, keepdims=True)
        positions, targets = np.zeros((2, *scored.shape), np.int32)
        positions[scored], targets[scored] = np.nonzero(chosen)[1], ids[chosen]
        ids[chosen] = masking.corrupt(ids[chosen], action[scored], pick[scored], self._tokenizer)
        return Batch(ids, rows.segments, rows.groups, positions, targets, scored, rows.is_random)

    def _draws(self, first: int, count: int) -> list[np.ndarray]:
        """The uniform random numbers of these examples.

        Each has its own stretch of one stream, so it is the same in whichever batch it is built.
        """
        ends = np.cumsum([pairs.DRAWS, self._length, self._masks, self._masks])
        stream = np.random.PCG64([self._seed, self._length]).advance(first * int(ends[-1]))
        return np.split(np.random.Generator(stream).random((count, ends[-1])), ends[:-1], axis=1)
