"""A batch is a pure function of the seed and its examples' numbers."""

import collections
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Bool, Int

from bert_flax.data import masking, pairs
from bert_flax.data.masking import MaskingConfig
from bert_flax.data.store import TokenStore
from bert_flax.vocab.tokenizer import Tokenizer

T = TypeVar("T")


class Batch(NamedTuple):
    ids: Int[Any, "batch length"]
    segments: Int[Any, "batch length"]
    present: Bool[Any, "batch length"]  # false on padding
    positions: Int[Any, "batch masks"]
    targets: Int[Any, "batch masks"]
    scored: Bool[Any, "batch masks"]  # false on unused slots, which hold position 0 and id 0
    is_random: Int[Any, "batch"]

    @staticmethod
    def blank(size: int, length: int, masks: int) -> "Batch":
        def zeros(dtype: type, *shape: int) -> np.ndarray:
            return np.zeros((size, *shape), dtype)

        return Batch(
            ids=zeros(np.int32, length),
            segments=zeros(np.int32, length),
            present=zeros(bool, length),
            positions=zeros(np.int32, masks),
            targets=zeros(np.int32, masks),
            scored=zeros(bool, masks),
            is_random=zeros(np.int32),
        )


class Examples:
    """An endless sequence of masked pairs of one length, which can be entered anywhere."""

    def __init__(
        self,
        store: TokenStore,
        tokenizer: Tokenizer,
        config: MaskingConfig,
        length: int,
        seed: int,
        weights: Mapping[str, float] | None = None,
    ) -> None:
        self._store, self._tokenizer, self._config = store, tokenizer, config
        self._length, self._seed = length, seed
        self._masks = int(config.budget(length))
        self._pairs = pairs.PairSampler(store, length, seed, weights or {})
        self.epoch_size = self._pairs.epoch_size

    def batch(self, first: int, count: int) -> Batch:
        pair_draws, word_draws, action, pick = self._draws(first, count)
        batch = Batch.blank(count, self._length, self._masks)
        pair = self._pairs(np.arange(first, first + count), pair_draws)
        is_text = self._lay_out(batch, pair)

        starts = is_text
        if self._config.whole_words:
            starts = self._tokenizer.starts_word[batch.ids]
            starts[:, 1:] |= ~is_text[:, :-1]  # trimming may have cut a segment's first word
        budget = self._config.budget(batch.present.sum(axis=1))
        chosen = masking.choose_words(starts, is_text, budget, word_draws)

        scored = batch.scored
        scored[:] = np.arange(self._masks) < chosen.sum(axis=1, keepdims=True)
        batch.positions[scored] = np.nonzero(chosen)[1]
        batch.targets[scored] = originals = batch.ids[chosen]
        batch.ids[chosen] = masking.corrupt(
            originals, action[scored], pick[scored], self._tokenizer
        )
        return batch

    def _draws(self, first: int, count: int) -> list[np.ndarray]:
        """Every example owns a stretch of one random stream, so slicing a batch changes nothing."""
        ends = np.cumsum([pairs.DRAWS, self._length, self._masks, self._masks])
        stream = np.random.PCG64([self._seed, self._length]).advance(first * int(ends[-1]))
        return np.split(np.random.Generator(stream).random((count, ends[-1])), ends[:-1], axis=1)

    def _lay_out(self, batch: Batch, pair: pairs.Pairs) -> np.ndarray:
        """Write [CLS] A [SEP] B [SEP], and return where the text is."""
        special, place = self._tokenizer.special, np.arange(self._length)
        first_sep = (1 + pair.a_length)[:, None]
        last_sep = first_sep + 1 + pair.b_length[:, None]
        in_b = place > first_sep
        source = (
            place - 1 + np.where(in_b, pair.b_start[:, None] - first_sep, pair.a_start[:, None])
        )
        is_sep = (place == first_sep) | (place == last_sep)

        batch.present[:] = place <= last_sep
        batch.segments[:] = in_b & batch.present
        batch.is_random[:] = pair.is_random
        batch.ids[:] = np.where(
            batch.present, self._store.ids.take(source, mode="clip"), special.pad
        )
        batch.ids[is_sep] = special.sep
        batch.ids[:, 0] = special.cls
        return batch.present & ~is_sep & (place > 0)


def prefetch(build: Callable[[int], T], steps: Iterable[int], ahead: int = 4) -> Generator[T]:
    """`build(step)` for each step, computed on another thread while the last is in use."""
    with ThreadPoolExecutor(1, "batches") as pool:
        queue: collections.deque[Future[T]] = collections.deque()
        for step in steps:
            queue.append(pool.submit(build, step))
            if len(queue) > ahead:
                yield queue.popleft().result()
        while queue:
            yield queue.popleft().result()
