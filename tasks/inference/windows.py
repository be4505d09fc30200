"""Fitting texts and sentences into a BERT's window, without losing a word."""

import abc
import bisect
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np
import regex

from bert_flax.interop.names import Family
from bert_flax.vocab.tokenizer import Tokenizer
from tasks.inference.model import Scorer, Scores
from tasks.kinds.context import InContext, changed
from tasks.kinds.example import Inputs, has_one_case, unmarked

T = TypeVar("T")

_CONTEXT = 8  # an overlapping window keeps 1/8 of its length on each side for context
_LETTERS = regex.compile(r"[\p{L}\p{M}]+")
_CASES = (str.lower, str.capitalize, str.upper)


class Window(NamedTuple):
    ids: list[int]  # from [CLS] to [SEP]
    places: list[int]  # where a label is read: at [CLS], or at each word's first piece
    second: int  # where the second segment starts, which is the end if there is none
    spans: Sequence[tuple[int, int]] = ()  # the first and last piece of each word or marked span


def pooled(logits: Sequence[np.ndarray], counts: Sequence[int]) -> list[np.ndarray]:
    """Each text's mean logits. `counts` are how many of the windows each text has."""
    rows = np.concatenate(logits)
    sizes = np.array(counts)
    sums = np.add.reduceat(rows, np.cumsum(sizes) - sizes, dtype=float)
    return list((sums / sizes[:, None]).astype(rows.dtype)[:, None])


def spread(parts: Sequence[T], size: int, count: int) -> Iterator[Sequence[T]]:
    """`count` slices of length `size`, evenly spaced from the start to the end."""
    starts = (number * max(len(parts) - size, 0) // max(count - 1, 1) for number in range(count))
    return (parts[start : start + size] for start in starts)


def text_windows(
    tokenizer: Tokenizer,
    inputs: Sequence[Inputs],
    length: int,
    family: Family,
    truncate: bool = False,
) -> list[Window]:
    """All the windows of each text or pair, or with `truncate` only its first."""
    by_text = covering(tokenizer, inputs, length, family)
    most = 1 if truncate else None
    return [window for windows in by_text for window in itertools.islice(windows, most)]


def word_windows(tokenizer: Tokenizer, inputs: Sequence[Inputs], length: int) -> list[Window]:
    """As many windows as each sentence needs. Their places, in order, are all the words."""
    sentences = _word_pieces(tokenizer, inputs, length)
    return [window for encoded in sentences for window in _split(tokenizer, encoded, length)]


def covering(
    tokenizer: Tokenizer, inputs: Sequence[Inputs], length: int, family: Family
) -> Iterator[Iterator[Window]]:
    """For each text or pair, the windows that hold all of it."""
    encoded = iter(tokenizer.encode([text for item in inputs for text in item]))
    for texts in inputs:
        yield _slide(tokenizer, [next(encoded) for _ in texts], length, family)


def _between_texts(tokenizer: Tokenizer, family: Family) -> list[int]:
    """The separators between the two texts of a pair."""
    return [tokenizer.special.sep] * (2 if family.is_roberta else 1)


def _slide(
    tokenizer: Tokenizer, texts: list[list[int]], length: int, family: Family
) -> Iterator[Window]:
    """The fewest windows that hold every piece. They overlap so that each is full, as in training.

    Both texts of a pair slide from start to end together, and the longer gives up room first.
    """
    cls = tokenizer.special.cls
    sep = tokenizer.special.sep
    one = texts[0]
    other = texts[1] if len(texts) > 1 else []
    between = _between_texts(tokenizer, family) if len(texts) > 1 else []
    room = length - 2 - len(between)
    first = min(len(one), max(room - len(other), (room + (len(one) > len(other))) // 2))
    shares = (one, first), (other, min(len(other), room - first))
    count = max((-(-len(ids) // share) for ids, share in shares if share > 0), default=1)
    for a, b in zip(*(spread(ids, share, count) for ids, share in shares), strict=True):
        ids = [cls, *a, *between, *b, sep]
        yield Window(ids, [0], len(a) + 2 if between and family.segments == 2 else len(ids))


def _word_pieces(
    tokenizer: Tokenizer, inputs: Sequence[Inputs], length: int
) -> Iterator[list[list[int]]]:
    distinct = list({word for words in inputs for word in words})
    pieces = {
        word: ids[: length - 2]
        for word, ids in zip(distinct, tokenizer.encode_words(distinct), strict=True)
    }
    return ([pieces[word] for word in words] for words in inputs)


def _overlap(tokenizer: Tokenizer, encoded: list[list[int]], length: int) -> Iterator[Window]:
    starts = [0, *itertools.accumulate(map(len, encoded))]
    room = length - 2
    pieces = list(itertools.chain(*encoded))
    word = 0
    margin = room // _CONTEXT if len(pieces) > room else 0
    for core in _split(tokenizer, encoded, length - 2 * margin):
        first = word
        word = word + len(core.places)
        spare = room - (starts[word] - starts[first])
        earliest = min(starts[first] - spare // 2, len(pieces) - room)
        left = starts[bisect.bisect_left(starts, earliest)]  # the context is whole words
        right = starts[bisect.bisect_right(starts, left + room) - 1]
        spans = [(1 + a - left, b - left) for a, b in itertools.pairwise(starts[first : word + 1])]
        ids = [core.ids[0], *pieces[left:right], core.ids[-1]]
        yield Window(ids, [place for place, _ in spans], len(ids), spans)


def _pieces_at(offsets: list[tuple[int, int]], start: int, end: int) -> np.ndarray:
    """The first and last piece of these characters. If they have none, it is the one before."""
    inside = [number for number, (a, b) in enumerate(offsets) if a < end and b > start]
    inside = inside or [max(0, sum(a < end for a, _ in offsets) - 1)]
    return np.array([inside[0], inside[-1]])


def _nearest(spans: list[np.ndarray], separators: list[int], size: int, most: int) -> np.ndarray:
    """The positions to keep, in order. Spans that alone fill the window lose their middles."""
    at = np.arange(size)
    if size <= most:
        return at
    outside = np.array([np.maximum(first - at, at - last) for first, last in spans])
    ranks = np.where(outside > 0, outside, -1 - outside / size).min(axis=0)
    first = np.min(spans)
    last = np.max(spans)
    in_one_text = not any(first < separator < last for separator in separators)
    if in_one_text and last - first < most - len(separators):  # what lies between them fits too
        ranks[first : last + 1] = 0
    ranks[separators] = -2
    return np.sort(np.argsort(ranks, kind="stable")[:most])


def _split(tokenizer: Tokenizer, encoded: list[list[int]], length: int) -> Iterator[Window]:
    cls = tokenizer.special.cls
    sep = tokenizer.special.sep
    room = length - 2
    total = sum(map(len, encoded))
    even = total / -(-total // room) if total else 0  # so that the last is not a lone word
    ids = [cls]
    places = list[int]()
    for pieces in encoded:
        if places and (len(ids) - 1 >= even or len(ids) - 1 + len(pieces) > room):
            yield Window([*ids, sep], places, len(ids) + 1)
            ids = [cls]
            places = []
        places.append(len(ids))
        ids += pieces
    if places:
        yield Window([*ids, sep], places, len(ids) + 1)


def recased(tokenizer: Tokenizer, inputs: Sequence[Inputs]) -> list[Inputs]:
    """An item that is all in lower case or in capitals gets each word's usual case back.

    That is the case which the vocabulary spells in the fewest and commonest pieces. So a name that
    the corpus had is known as one, though no labelled text has it.
    """

    def cost(ids: list[int]) -> float:
        return math.inf if tokenizer.special.unk in ids else sum(math.log(20 + n) for n in ids)

    @functools.cache
    def usual(word: str) -> str:
        forms = [case(word) for case in _CASES]
        costs = list(map(cost, tokenizer.encode_words(forms)))
        return forms[costs.index(min(costs))]

    def restore(texts: Inputs) -> Inputs:
        if not has_one_case(texts):
            return texts
        return tuple(_LETTERS.sub(lambda match: usual(match[0]), text) for text in texts)

    return changed(inputs, restore)


@dataclasses.dataclass(frozen=True)
class Reading(abc.ABC):
    """A way in which an encoder reads a task's inputs."""

    tokenizer: Tokenizer
    length: int
    family: Family
    recases: bool = False

    name: ClassVar[str]  # by which a bundle's model.json refers to it
    labels_words: ClassVar[bool] = False

    @abc.abstractmethod
    def windows(self, inputs: Sequence[Inputs]) -> list[Window]:
        """Windows whose places, in order, are those of the inputs. A text has only its first."""

    def covering(self, inputs: Sequence[Inputs]) -> tuple[list[Window], list[int]]:
        """All the windows that prediction reads and, if it averages them, each input's number."""
        return self.windows(inputs), []

    def rows(self, inputs: Sequence[Inputs]) -> tuple[Sequence[Inputs], list[int] | None]:
        """What is read for the inputs and, if that is more, where each starts among its words."""
        return recased(self.tokenizer, inputs) if self.recases else inputs, None


class Texts(Reading):
    """A text or a pair, at [CLS]."""

    name = "texts"

    def windows(self, inputs: Sequence[Inputs]) -> list[Window]:
        return text_windows(self.tokenizer, inputs, self.length, self.family, truncate=True)

    def covering(self, inputs: Sequence[Inputs]) -> tuple[list[Window], list[int]]:
        windows = covering(self.tokenizer, inputs, self.length, self.family)
        by_text = list(map(list, windows))
        return list(itertools.chain.from_iterable(by_text)), list(map(len, by_text))


class Words(Reading):
    """Each word at its first piece."""

    name = "words"
    labels_words = True

    def windows(self, inputs: Sequence[Inputs]) -> list[Window]:
        return word_windows(self.tokenizer, inputs, self.length)


class Passages(Words):
    """As `Words`, but neighbouring sentences share a row."""

    name = "passages"

    def rows(self, inputs: Sequence[Inputs]) -> tuple[list[Inputs], list[int]]:
        cuts: dict[int, list[int]] = {}  # by passage
        starts: dict[object, int] = {}  # of the rows that are wanted
        rows = []
        firsts = []
        total = 0
        sentences, _ = super().rows(inputs)
        for number, sentence in enumerate(sentences):
            key: object = number
            before: Sequence[Inputs] = ()
            row = sentence
            if isinstance(sentence, InContext):
                passage = sentence.passage
                if id(passage) not in cuts:
                    cuts[id(passage)] = self._cuts(passage)
                edges = cuts[id(passage)]
                index = bisect.bisect_right(edges, sentence.position)
                key = id(passage), index
                before = passage[edges[index - 1] : sentence.position]
                row = tuple(itertools.chain(*passage[edges[index - 1] : edges[index]]))
            if key not in starts:
                starts[key] = total
                rows.append(row)
                total += len(row)
            firsts.append(starts[key] + sum(map(len, before)))
        return rows, firsts

    def _cuts(self, passage: Sequence[Inputs]) -> list[int]:
        """The sentences at which rows start, and the end. A row takes as many as fit."""
        edges = []
        room = -1
        for number, words in enumerate(_word_pieces(self.tokenizer, passage, self.length)):
            size = sum(map(len, words))
            if size > room:
                edges.append(number)
                room = self.length - 2
            room -= size
        return [*edges, len(passage)]


class WordVectors(Words):
    """Each word at its first and last piece, for a head that reads a sentence's words together."""

    name = "word_vectors"

    def windows(self, inputs: Sequence[Inputs]) -> list[Window]:
        """Those of a long sentence overlap, to give context."""
        sentences = _word_pieces(self.tokenizer, inputs, self.length)
        return [w for encoded in sentences for w in _overlap(self.tokenizer, encoded, self.length)]


class SpanPairs(Reading):
    """Two spans, in one window that holds both. Pieces far from them are dropped first."""

    name = "span_pairs"

    def windows(self, inputs: Sequence[Inputs]) -> list[Window]:
        items = list(map(unmarked, inputs))
        all_texts = [text for texts, _ in items for text in texts]
        encoded = iter(self.tokenizer.encode_with_offsets(all_texts))
        windows = []
        special = self.tokenizer.special
        for texts, mentions in items:
            ids, offsets = zip(*itertools.islice(encoded, len(texts)), strict=True)
            between = _between_texts(self.tokenizer, self.family) if len(texts) > 1 else []
            first, *second = (pieces or [special.unk] for pieces in ids)
            whole = np.array(
                [special.cls, *first, *between, *itertools.chain(*second), special.sep]
            )
            starts = 1, 1 + len(first) + len(between)
            spans = [starts[text] + _pieces_at(offsets[text], a, b) for text, a, b in mentions]
            separators = [0, *range(1 + len(first), starts[1]), len(whole) - 1]
            kept = _nearest(spans, separators, len(whole), self.length)
            has_segments = between and self.family.segments == 2
            boundary = int(np.searchsorted(kept, starts[1])) if has_segments else len(kept)
            edges = list(map(tuple, np.searchsorted(kept, spans).tolist()))
            windows.append(Window(whole[kept].tolist(), [0], boundary, edges))
        return windows


READINGS: dict[str, type[Reading]] = {
    reading.name: reading for reading in (Texts, Words, Passages, WordVectors, SpanPairs)
}


class Encoder(Scorer):
    """Its features are windows of pieces. A run reads them in JAX, and a bundle in onnxruntime."""

    name = "encoder"
    plain_words = "the tokenizer's pieces, of which a student keeps those that its task uses"

    @property
    @abc.abstractmethod
    def reading(self) -> Reading: ...

    @property
    def reads_context(self) -> bool:
        return isinstance(self.reading, Passages)

    @abc.abstractmethod
    def run(self, windows: list[Window]) -> Sequence[Scores]: ...

    def logits(self, inputs: Sequence[Inputs]) -> list[Scores]:
        return self.logits_and_chains(inputs)[0]

    def logits_and_chains(self, inputs: Sequence[Inputs]) -> tuple[list[Scores], list[int]]:
        if not inputs:
            return [], []
        rows, firsts = self.reading.rows(inputs)
        windows, counts = self.reading.covering(rows)
        by_window = self.run(windows)
        if firsts:
            flat = np.concatenate(by_window)
            spans = zip(firsts, map(len, inputs), strict=True)
            return [flat[first : first + size] for first, size in spans], []
        if counts:  # a long text gets the mean logits of its windows
            return pooled(by_window, counts), []
        sizes = [len(words) if self.reading.labels_words else 1 for words in inputs]
        logits = np.split(np.concatenate(by_window), np.cumsum(sizes[:-1], dtype=int))
        return logits, [len(window.places) for window in windows]
