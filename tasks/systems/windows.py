"""Fitting texts and sentences into a BERT's window, without losing a word."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bert_flax.vocab.tokenizer import Tokenizer
from tasks.datasets.example import Inputs

_LENGTH_STEP = 32


class Window(NamedTuple):
    ids: list[int]  # from [CLS] to [SEP]
    places: list[int]  # where a label is read: at [CLS], or at each word's first piece


def text_windows(tokenizer: Tokenizer, inputs: Sequence[Inputs], length: int) -> list[Window]:
    """One for each text, which is cut if it is too long."""
    cls, sep = tokenizer.special.cls, tokenizer.special.sep
    encoded = tokenizer.encode([text for (text,) in inputs])
    return [Window([cls, *ids[: length - 2], sep], [0]) for ids in encoded]


def word_windows(tokenizer: Tokenizer, inputs: Sequence[Inputs], length: int) -> list[Window]:
    """As many as each sentence needs. Their places, in order, are the words of all sentences."""
    return [window for words in inputs for window in _split(tokenizer, words, length)]


def _split(tokenizer: Tokenizer, words: Inputs, length: int) -> Iterator[Window]:
    cls, sep, room = tokenizer.special.cls, tokenizer.special.sep, length - 2
    encoded = [ids[:room] for ids in tokenizer.encode_words(words)]
    total = sum(map(len, encoded))
    even = total / -(-total // room) if total else 0  # so that the last is not a lone word
    ids, places = [cls], list[int]()
    for pieces in encoded:
        if places and (len(ids) - 1 >= even or len(ids) - 1 + len(pieces) > room):
            yield Window([*ids, sep], places)
            ids, places = [cls], []
        places.append(len(ids))
        ids += pieces
    if places:
        yield Window([*ids, sep], places)


def padded(windows: Sequence[Window], rows: int, limit: int, pad: int) -> tuple[np.ndarray, ...]:
    """Ids and their mask, in one of a few lengths, since each length is compiled."""
    lengths = np.zeros(rows, int)
    lengths[: len(windows)] = [len(window.ids) for window in windows]
    step = max(_LENGTH_STEP, limit // 4)
    present = np.arange(min(limit, -(-lengths.max() // step) * step)) < lengths[:, None]
    ids = np.full(present.shape, pad, np.int32)
    ids[present] = [piece for window in windows for piece in window.ids]
    return ids, present
