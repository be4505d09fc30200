"""Masked examples. A batch is a pure function of the seed and its examples' numbers."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from pydantic import Field

from bert_flax.data import samplers
from bert_flax.data.samplers import PackedSampler
from bert_flax.data.store import TokenStore
from bert_flax.language import is_unspaced
from bert_flax.settings import Settings
from bert_flax.vocab.tokenizer import Tokenizer

Layout = Literal["pairs", "packed"]


class MaskingConfig(Settings):
    rate: float = Field(0.15, gt=0, le=0.8)
    """The share of each example's positions to predict."""
    whole_words: bool = True
    """Mask all of a word's pieces together. In a script without spaces each piece is on its own."""

    def budget(self, length: np.ndarray | int) -> np.ndarray:
        """How many pieces to predict in an example of this length."""
        return np.maximum(1, np.rint(self.rate * length)).astype(np.int32)


def word_starts(tokenizer: Tokenizer) -> Bool[np.ndarray, "pieces"]:
    """For each id, whether its piece opens something to be masked as a whole.

    In a script without spaces, a "word" would be a clause, too long ever to be masked. So there
    every piece counts as a word, as does the first byte of any character of three bytes or more.
    """
    starts = tokenizer.starts_word | [is_unspaced(text) for _, text in tokenizer.spellings]
    starts[[number for number, byte in tokenizer.byte_pieces.items() if byte >= 0xE0]] = True
    return starts


def choose_words(
    starts: Bool[np.ndarray, "batch length"],
    is_text: Bool[np.ndarray, "batch length"],
    budget: Int[np.ndarray, "batch"],
    draws: Float[np.ndarray, "batch length"],
) -> Bool[np.ndarray, "batch length"]:
    """Take words in random order until the budget is spent, passing over any that overshoots."""
    batch, length = starts.shape
    rows = np.arange(batch)
    # Words are numbered through the batch. Number 0 of each row is everything that is not text.
    word = np.cumsum(starts & is_text, axis=1) * is_text + length * rows[:, None]
    sizes = np.bincount(word[is_text], minlength=batch * length)

    order = np.argsort(draws, axis=1) + length * rows[:, None]
    sizes = sizes[order]
    taken = np.cumsum(sizes, axis=1) <= budget[:, None]
    left = budget - (sizes * taken).sum(axis=1)
    while (fits := ~taken & (sizes > 0) & (sizes <= left[:, None])).any():
        row = np.flatnonzero(fits.any(axis=1))
        first = fits[row].argmax(axis=1)
        taken[row, first] = True
        left[row] -= sizes[row, first]

    chosen = np.zeros(batch * length, bool)
    chosen[order[taken]] = True
    return chosen[word] & is_text


def corrupt(
    originals: Int[np.ndarray, "n"],
    action: Float[np.ndarray, "n"],
    pick: Float[np.ndarray, "n"],
    tokenizer: Tokenizer,
) -> Int[np.ndarray, "n"]:
    """80% become [MASK], 10% a random piece, 10% stay. A random [SEP] would be a false boundary."""
    random = tokenizer.ordinary[(pick * len(tokenizer.ordinary)).astype(np.int32)]
    return np.select([action < 0.8, action < 0.9], [tokenizer.special.mask, random], originals)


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
        self._masks = int(config.budget(length))
        self._word_starts = word_starts(tokenizer)
        sampler = samplers.PairSampler if layout == "pairs" else PackedSampler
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
        chosen = choose_words(starts, is_text, budget, word_draws)

        scored = np.arange(self._masks) < chosen.sum(axis=1, keepdims=True)
        positions, targets = np.zeros((2, *scored.shape), np.int32)
        positions[scored], targets[scored] = np.nonzero(chosen)[1], ids[chosen]
        ids[chosen] = corrupt(ids[chosen], action[scored], pick[scored], self._tokenizer)
        return Batch(ids, rows.segments, rows.groups, positions, targets, scored, rows.is_random)

    def _draws(self, first: int, count: int) -> list[np.ndarray]:
        """The uniform random numbers of these examples.

        Each has its own stretch of one stream, so it is the same in whichever batch it is built.
        """
        ends = np.cumsum([samplers.DRAWS, self._length, self._masks, self._masks])
        stream = np.random.PCG64([self._seed, self._length]).advance(first * int(ends[-1]))
        return np.split(np.random.Generator(stream).random((count, ends[-1])), ends[:-1], axis=1)
