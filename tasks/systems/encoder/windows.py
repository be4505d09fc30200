"""Fitting texts and sentences into a BERT's window, without losing a word."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bert_flax.interop.names import Family
from bert_flax.vocab.tokenizer import Tokenizer
from tasks.labels.example import Inputs


class Window(NamedTuple):
    ids: list[int]  # from [CLS] to [SEP]
    places: list[int]  # where a label is read: at [CLS], or at each word's first piece
    second: int  # where the second segment starts, which is the end if there is none


def text_windows(
    tokenizer: Tokenizer, inputs: Sequence[Inputs], length: int, family: Family
) -> list[Window]:
    """One for each text or pair. What is too long is cut, the longer of a pair first."""
    cls, sep = tokenizer.special.cls, tokenizer.special.sep
    encoded, windows = iter(tokenizer.encode([text for item in inputs for text in item])), []
    for texts in inputs:
        if len(texts) == 1:
            ids = [cls, *next(encoded)[: length - 2], sep]
            windows.append(Window(ids, [0], len(ids)))
            continue
        one, other, between = next(encoded), next(encoded), [sep] * (1 + family.is_roberta)
        room = length - 2 - len(between)
        one = one[: max(room - len(other), (room + (len(one) > len(other))) // 2)]
        ids = [cls, *one, *between, *other[: room - len(one)], sep]
        windows.append(Window(ids, [0], len(one) + 2 if family.segments == 2 else len(ids)))
    return windows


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
            yield Window([*ids, sep], places, len(ids) + 1)
            ids, places = [cls], []
        places.append(len(ids))
        ids += pieces
    if places:
        yield Window([*ids, sep], places, len(ids) + 1)
