"""Sentence pairs for next-sentence prediction, any of which can be built on its own.

A document is cut into evenly spaced windows, one example each. An epoch visits the windows in a
shuffled order. The label is a fair coin that knows nothing of A, so only B can give it away.
"""

import functools
import logging
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bert_flax.corpus.stored import Corpus
from bert_flax.data.store import TokenStore
from bert_flax.errors import UserError

log = logging.getLogger(__name__)

DRAWS = 8  # the uniform numbers that one pair takes
SHORT_SHARE = 0.1  # of pairs aim at a shorter length, as the inputs of tasks will be


class Pairs(NamedTuple):
    """Spans of the token store. Together they leave room for [CLS] and two [SEP]."""

    a_start: np.ndarray
    a_length: np.ndarray
    b_start: np.ndarray
    b_length: np.ndarray
    is_random: np.ndarray


def check_documents(corpus: Corpus) -> None:
    """Refuse a corpus whose document boundaries would make the task meaningless."""
    train, valid = corpus.total("train"), corpus.total("valid")
    share = train.connected_words / train.words
    finding = (
        f"{1 - share:.0%} of the words are in documents of one sentence, which has no next one"
    )
    advice = (
        "If blank lines or line ends part sentences in your files, and not documents, set "
        "`documents: file` or `documents: blank-line` on the source to say what does."
    )
    if share < 0.1:
        raise UserError(f"corpus.sources: {finding}, and BERT learns from pairs. {advice}")
    if valid.connected_documents < 2:
        raise UserError(
            "corpus.sources: BERT needs at least four different documents of several sentences, "
            "to draw a random pair and to hold some out. Put a blank line between documents, or "
            "set `documents: line` on the source if each line is one."
        )
    if share < 0.5:
        log.warning("corpus: %s. They serve only as random second segments. %s", finding, advice)


class PairSampler:
    def __init__(
        self, store: TokenStore, length: int, seed: int, weights: Mapping[str, float]
    ) -> None:
        self._sentences, self._documents = store.sentences, store.documents
        self._room, self._seed = length - 3, seed
        self._epoch = functools.lru_cache(maxsize=2)(self._shuffle)

        self._offsets = store.sentences[store.documents]
        connected = np.diff(store.documents) > 1
        if connected.sum() < 2:
            raise UserError("corpus.sources: too few documents have two sentences of real text.")
        windows = np.where(connected, -(-np.diff(self._offsets) // self._room), 0)
        self._first_window = np.concatenate([[0], np.cumsum(windows)])
        # Unrelated sentences may fill a random B together. Alone, their shortness would tell.
        self._run_starts = np.flatnonzero(np.r_[True, connected[1:] | connected[:-1], True])

        bounds = np.cumsum([0, *store.sources.values()])
        weight = np.array([weights.get(name, 1.0) for name in store.sources])
        self._source_windows = self._first_window[bounds]
        self._quota = np.ceil(weight * np.diff(self._source_windows)).astype(np.int64)
        self._source_sentences = store.documents[bounds]
        self._source_mass = np.r_[0, np.cumsum(weight * np.diff(self._source_sentences))]
        self.epoch_size = int(self._quota.sum())

    def __call__(self, examples: np.ndarray, draws: np.ndarray) -> Pairs:
        """The pairs with these numbers, given `DRAWS` uniform numbers for each."""
        short, size, split, coin, place, retry, trim_a, trim_b = draws.T
        offset = self._sentences
        target = np.where(short < SHORT_SHARE, _between(2, self._room + 1, size), self._room)

        document, first = self._opening(self._windows(examples))
        end = self._reach(first, target, self._documents[document + 1]).clip(min=first + 2)
        middle = _between(first + 1, end, split)
        a_length = offset[middle] - offset[first]

        is_random = coin < 0.5
        other, limit = self._elsewhere(document, place, retry)
        b_first = np.where(is_random, other, middle)
        # No longer than the true one would be: near a document's end, length would tell them apart.
        wanted = np.minimum(target - a_length, offset[end] - offset[middle])
        b_end = np.where(is_random, self._reach(other, wanted, limit), end)
        b_length = offset[b_end] - offset[b_first]

        # The longer side gives way, at either end.
        a_kept = np.minimum(a_length, np.maximum(self._room - b_length, self._room // 2))
        b_kept = np.minimum(b_length, self._room - a_kept)
        a_start = offset[first] + _between(0, a_length - a_kept + 1, trim_a)
        b_start = offset[b_first] + _between(0, b_length - b_kept + 1, trim_b)
        return Pairs(a_start, a_kept, b_start, b_kept, is_random)

    def _windows(self, examples: np.ndarray) -> np.ndarray:
        epochs, places = np.divmod(examples, self.epoch_size)
        windows = np.empty_like(places)
        for epoch in np.unique(epochs):
            windows[epochs == epoch] = self._epoch(int(epoch))[places[epochs == epoch]]
        return windows

    def _shuffle(self, epoch: int) -> np.ndarray:
        """Each source's windows as often as its weight says, a fraction being a fresh sample."""
        random = np.random.default_rng([self._seed, self._room, epoch])
        bounds = self._source_windows
        order = np.concatenate(
            [
                np.resize(start + random.permutation(end - start), quota)
                for start, end, quota in zip(bounds[:-1], bounds[1:], self._quota, strict=True)
            ]
        )
        random.shuffle(order)
        return order

    def _opening(self, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each window's document and first sentence, which always has a next one."""
        document = _containing(self._first_window, windows)
        first, count = self._first_window[document], self._first_window[document + 1]
        start, end = self._offsets[document], self._offsets[document + 1]
        piece = start + (end - start) * (windows - first) // (count - first)
        sentence = np.searchsorted(self._sentences, piece)
        return document, np.minimum(sentence, self._documents[document + 1] - 2)

    def _reach(self, first: np.ndarray, pieces: np.ndarray, limit: np.ndarray) -> np.ndarray:
        """Where a run of at least one whole sentence ends, once it has this many pieces."""
        end = np.searchsorted(self._sentences, self._sentences[first] + pieces)
        return end.clip(first + 1, limit)

    def _elsewhere(
        self, document: np.ndarray, place: np.ndarray, retry: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A sentence of another document, and the sentence before which B has to stop."""
        total = self._documents[-1]
        mass = place * self._source_mass[-1]
        sentence = np.interp(mass, self._source_mass, self._source_sentences).astype(np.int64)
        sentence = sentence.clip(max=total - 1)
        start, end = self._documents[document], self._documents[document + 1]
        outside = _between(end, total + start, retry) % total
        sentence = np.where((start <= sentence) & (sentence < end), outside, sentence)
        run = _containing(self._run_starts, _containing(self._documents, sentence))
        return sentence, self._documents[self._run_starts[run + 1]]


def _between(low: np.ndarray | int, high: np.ndarray | int, uniform: np.ndarray) -> np.ndarray:
    return low + (uniform * (high - low)).astype(np.int64)


def _containing(starts: np.ndarray, items: np.ndarray) -> np.ndarray:
    return np.searchsorted(starts, items, side="right") - 1
