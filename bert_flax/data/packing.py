"""Rows filled to the end with documents, for a model that learns from masked words alone.

The corpus is read as one stream, with [CLS] before each document and [SEP] after it. A row is a
window of that stream, whose own ends are marked in the same way.
"""

from collections.abc import Mapping

import numpy as np

from bert_flax.corpus.epochs import Epochs
from bert_flax.data.rows import Rows
from bert_flax.data.store import TokenStore
from bert_flax.vocab.tokenizer import SpecialIds

_GOLDEN = (5**0.5 - 1) / 2  # its multiples never fall close together


class PackedSampler:
    def __init__(
        self, store: TokenStore, length: int, seed: int, weights: Mapping[str, float]
    ) -> None:
        self._ids, self._length, self._room = store.ids, length, length - 2
        self._starts = store.sentences[store.documents] + 2 * np.arange(len(store.documents))
        bounds = self._starts[np.cumsum([0, *store.sources.values()])]
        self._epochs = Epochs(-(-bounds // self._room), store.weights(weights), [seed, self._room])
        self.epoch_size = self._epochs.size

    def rows(self, examples: np.ndarray, draws: np.ndarray, special: SpecialIds) -> Rows:
        # Each epoch cuts the stream in other places.
        shift = (examples // self.epoch_size * _GOLDEN % 1 * self._room).astype(np.int64)
        first = self._epochs.windows(examples) * self._room + shift
        place = (first[:, None] + np.arange(self._length)) % self._starts[-1]

        document = np.searchsorted(self._starts, place, side="right") - 1
        opens, closes = place == self._starts[document], place == self._starts[document + 1] - 1
        opens[:, 0], opens[:, -1], closes[:, -1] = True, False, True
        text = self._ids.take(place - 2 * document - 1, mode="clip")
        ids = np.select([opens, closes], [special.cls, special.sep], text.astype(np.int32))
        zeros, groups = np.zeros_like(ids), opens.cumsum(axis=1, dtype=np.int32)
        return Rows(ids, zeros, groups, is_text=~(opens | closes), is_random=zeros[:, 0])
