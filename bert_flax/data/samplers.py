"""Laying out examples before they are masked, as sentence pairs or as packed rows."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from bert_flax.corpus.stored import Corpus, Epochs
from bert_flax.data.store import TokenStore
from bert_flax.errors import UserError
from bert_flax.vocab.tokenizer import SpecialIds

log = logging.getLogger(__name__)


DRAWS = 8  # the uniform numbers that one pair takes
SHORT_SHARE = 0.1  # this share of the pairs is cut shorter, since tasks have short inputs too
_GOLDEN = (5**0.5 - 1) / 2  # its multiples never fall close together


class Rows(NamedTuple):
    ids: Int[np.ndarray, "batch length"]
    segments: Int[np.ndarray, "batch length"]
    groups: Bool[np.ndarray, "batch length"] | Int[np.ndarray, "batch length"]
    is_text: Bool[np.ndarray, "batch length"]
    is_random: Int[np.ndarray, "batch"]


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
        "`documents: file` or `documents: blank-line` on the source to say what does. If the "
        "sentences really are unrelated, set `bert.examples: packed`."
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


def has_pairs(store: TokenStore) -> bool:
    return (np.diff(store.documents) > 1).sum() >= 2


def connected_share(store: TokenStore) -> float:
    """The share of the pieces that are in documents of several sentences."""
    sizes = np.diff(store.sentences[store.documents])
    return sizes[np.diff(store.documents) > 1].sum() / sizes.sum()


class PairSampler:
    """Sentence pairs for next-sentence prediction, any of which can be built on its own.

    A document is cut into evenly spaced windows, one example each. An epoch visits the windows in a
    shuffled order. Whether B is random is drawn independently of A, so A gives no clue to it.
    """

    def __init__(
        self, store: TokenStore, length: int, seed: int, weights: Mapping[str, float]
    ) -> None:
        self._sentences, self._documents = store.sentences, store.documents
        self._ids, self._length, self._room = store.ids, length, length - 3

        self._offsets = store.sentences[store.documents]
        connected = np.diff(store.documents) > 1
        if not has_pairs(store):
            raise UserError("corpus.sources: too few documents have two sentences of real text.")
        windows = np.where(connected, -(-np.diff(self._offsets) // self._room), 0)
        self._first_window = np.concatenate([[0], np.cumsum(windows)])
        # A random B may run through several one-sentence documents. From only one, it would be
        # short enough to give the label away.
        self._run_starts = np.flatnonzero(np.r_[True, connected[1:] | connected[:-1], True])

        bounds = np.cumsum([0, *store.sources.values()])
        weight = store.weights(weights)
        self._source_sentences = store.documents[bounds]
        self._source_mass = np.r_[0, np.cumsum(weight * np.diff(self._source_sentences))]
        self._epochs = Epochs(self._first_window[bounds], weight, [seed, self._room])
        self.epoch_size = self._epochs.size

    def rows(self, examples: np.ndarray, draws: np.ndarray, special: SpecialIds) -> Rows:
        """[CLS] A [SEP] B [SEP], then padding."""
        pair = self(examples, draws)
        place = np.arange(self._length)
        first_sep = (1 + pair.a_length)[:, None]
        last_sep = first_sep + 1 + pair.b_length[:, None]
        in_b, present = place > first_sep, place <= last_sep
        start = np.where(in_b, pair.b_start[:, None] - first_sep, pair.a_start[:, None])
        is_sep = (place == first_sep) | (place == last_sep)

        ids = self._ids.take(start + place - 1, mode="clip").astype(np.int32)
        ids[~present], ids[is_sep], ids[:, 0] = special.pad, special.sep, special.cls
        segments = (in_b & present).astype(np.int32)
        is_text = present & ~is_sep & (place > 0)
        return Rows(ids, segments, present, is_text, pair.is_random.astype(np.int32))

    def __call__(self, examples: np.ndarray, draws: np.ndarray) -> Pairs:
        """The pairs with these numbers, given `DRAWS` uniform numbers for each."""
        short, size, split, coin, place, retry, trim_a, trim_b = draws.T
        offset = self._sentences
        target = np.where(short < SHORT_SHARE, _between(2, self._room + 1, size), self._room)

        document, first = self._first_sentence(self._epochs.windows(examples))
        end = self._segment_end(first, target, self._documents[document + 1]).clip(min=first + 2)
        middle = _between(first + 1, end, split)
        a_length = offset[middle] - offset[first]

        is_random = coin < 0.5
        other, limit = self._random_segment(document, place, retry)
        b_first = np.where(is_random, other, middle)
        # A random B is no longer than the true one, or its length would give the label away.
        wanted = np.minimum(target - a_length, offset[end] - offset[middle])
        b_end = np.where(is_random, self._segment_end(other, wanted, limit), end)
        b_length = offset[b_end] - offset[b_first]

        # If the pair is too long, the longer segment is trimmed, at random from both ends.
        a_kept = np.minimum(a_length, np.maximum(self._room - b_length, self._room // 2))
        b_kept = np.minimum(b_length, self._room - a_kept)
        a_start = offset[first] + _between(0, a_length - a_kept + 1, trim_a)
        b_start = offset[b_first] + _between(0, b_length - b_kept + 1, trim_b)
        return Pairs(a_start, a_kept, b_start, b_kept, is_random)

    def _first_sentence(self, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each window's document and first sentence. That sentence is never a document's last."""
        document = _containing(self._first_window, windows)
        first, count = self._first_window[document], self._first_window[document + 1]
        start, end = self._offsets[document], self._offsets[document + 1]
        piece = start + (end - start) * (windows - first) // (count - first)
        sentence = np.searchsorted(self._sentences, piece)
        return document, np.minimum(sentence, self._documents[document + 1] - 2)

    def _segment_end(self, first: np.ndarray, pieces: np.ndarray, limit: np.ndarray) -> np.ndarray:
        """Where a run of at least one whole sentence ends, once it has this many pieces."""
        end = np.searchsorted(self._sentences, self._sentences[first] + pieces)
        return end.clip(first + 1, limit)

    def _random_segment(
        self, document: np.ndarray, place: np.ndarray, retry: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The start of a random second segment in another document, and where it must stop."""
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


class PackedSampler:
    """Rows filled to the end with documents, for a model that learns from masked words alone.

    The corpus is read as one stream, with [CLS] before each document and [SEP] after it. A row is a
    window of that stream, whose own ends are marked in the same way.
    """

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
        zeros = np.zeros_like(ids)
        groups = opens.cumsum(axis=1, dtype=np.int32)
        return Rows(ids, zeros, groups, is_text=~(opens | closes), is_random=zeros[:, 0])
