"""Linear scorers: the features of words and of texts, and their sparse weights.

A bundle has the hash of each feature, and not its words. The features are in the order of their
hashes, since the order of training or of the alphabet would help to guess them.
"""

import dataclasses
import functools
import itertools
import json
import operator
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from classic_embeddings.words import words
from tasks.inference.clusters import Clusters
from tasks.inference.model import Scorer, Scores, Store
from tasks.kinds.example import Inputs, hashed, hashed_keys, unmarked

FILE = "linear.npz"

Indices = np.ndarray  # a whole number for each cell


class SparseRows:
    """Rows lie unordered in shared arrays. A changed row is written anew at their end.

    SciPy's formats are quick either to read by row or to grow, and a perceptron does both for
    every sentence.
    """

    def __init__(self, counts: np.ndarray, columns: Indices, values: np.ndarray, width: int):
        """Row after row, as in CSR. `counts` has the number of cells of each row."""
        self.counts = counts
        self.columns = columns
        self.values = values
        self.width = width
        self._starts = counts.cumsum() - counts
        self._end = len(columns)

    @classmethod
    def from_dense(cls, table: np.ndarray) -> Self:
        is_used = table != 0
        columns = np.broadcast_to(np.arange(table.shape[1], dtype=np.int32), table.shape)
        return cls(is_used.sum(axis=1), columns[is_used], table[is_used], table.shape[1])

    def take(self, rows: np.ndarray) -> Self:
        """A table of these rows, in this order."""
        cells = self._cells(rows)
        return type(self)(self.counts[rows], self.columns[cells], self.values[cells], self.width)

    def product(self, rows: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """The sum of these rows, each times its factor."""
        cells = self._cells(rows)
        terms = self.values.take(cells) * factors.repeat(self.counts[rows])
        return np.bincount(self.columns.take(cells), terms, self.width)

    def sums(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For each word, the sum of the `rows` of its features. `values` has one for each cell."""
        cells = self._cells(rows.ravel())
        counts = self.counts[rows].sum(axis=1)
        totals = np.zeros(len(rows) * self.width, np.float32)
        places = np.arange(0, len(totals), self.width).repeat(counts) + self.columns[cells]
        np.add.at(totals, places, values[cells].astype(np.float32, copy=False))
        return totals.reshape(len(rows), self.width)

    def add(self, rows: Indices, columns: Indices, amounts: np.ndarray) -> None:
        changed = np.unique(rows)
        cells = self._cells(changed)
        stored = changed.repeat(self.counts[changed]) * self.width + self.columns[cells]
        keys, places = np.unique(np.r_[stored, rows * self.width + columns], return_inverse=True)
        values = np.zeros((len(keys), *self.values.shape[1:]), self.values.dtype)
        values[places[: len(cells)]] = self.values[cells]
        np.add.at(values, places[len(cells) :], amounts)

        if self._end + len(keys) > len(self.columns):
            self.compact(spare=len(keys) + len(self.counts) + int(self.counts.sum()) // 2)
        starts = np.searchsorted(keys, changed * self.width)
        end = self._end + len(keys)
        self._starts[changed] = self._end + starts
        self.counts[changed] = np.diff(starts, append=len(keys))
        self.columns[self._end : end] = keys % self.width
        self.values[self._end : end] = values
        self._end = end

    def compact(self, spare: int = 0) -> None:
        """Put the rows in order, without their older copies, before `spare` free cells."""
        cells = self._cells(np.arange(len(self.counts)))
        self._starts = self.counts.cumsum() - self.counts
        self._end = len(cells)
        self.columns, self.values = (
            np.concatenate([array[cells], np.zeros((spare, *array.shape[1:]), array.dtype)])
            for array in (self.columns, self.values)
        )

    def _cells(self, rows: np.ndarray) -> Indices:
        counts = self.counts[rows]
        offsets = self._starts[rows] - (counts.cumsum() - counts)
        return np.arange(counts.sum()) + offsets.repeat(counts)


class _Memo(dict):
    def __init__(self, function: Callable[[str], Any], size: int) -> None:
        self._function = function
        self._size = size

    def __missing__(self, word: str) -> Any:
        value = self._function(word)
        if len(self) >= self._size:
            self.clear()
        if len(word) <= 40:  # so that memory stays bounded
            self[word] = value
        return value


def remembered(function: Callable[[str], Any], size: int = 1 << 15) -> Callable[[str], Any]:
    """Cache a function of a word. A hit runs no Python, which makes up for hashing the misses."""
    return _Memo(function, size).__getitem__


class FeatureIndex:
    """The features' numbers: by name in a run, and by hash in a bundle."""

    def __init__(self, numbers: Mapping[str, int], is_hashed: bool = False) -> None:
        self.numbers = numbers
        self.is_hashed = is_hashed

    def get(self, feature: str, unknown: int = 0) -> int:
        return self.numbers.get(hashed(feature) if self.is_hashed else feature, unknown)

    def by_hash(self) -> Mapping[str, int]:
        return self.numbers if self.is_hashed else hashed_keys(self.numbers)


def _write(store: Store, about: dict[str, Any], weights: SparseRows, **arrays: Any) -> None:
    text = json.dumps(about | {"width": weights.width, "is_hashed": True}, separators=(",", ":"))
    narrow = np.min_scalar_type(weights.width)
    np.savez_compressed(
        store / FILE,
        about=np.frombuffer(text.encode(), np.uint8),
        counts=weights.counts.astype(narrow),
        columns=weights.columns.astype(narrow),
        values=weights.values,
        **arrays,
    )


def read_scorer(store: Store, settings: dict[str, Any]) -> "WordScorer | TextScorer":
    with np.load(store / FILE) as file:
        arrays = dict(file)
    about = json.loads(arrays["about"].tobytes())
    counts = arrays["counts"].astype(np.int64)
    weights = SparseRows(counts, arrays["columns"], arrays["values"], about["width"])

    def index(keys: list[str], first: int) -> FeatureIndex:
        numbers = dict(zip(keys, itertools.count(first)))
        return FeatureIndex(numbers, about.get("is_hashed", False))  # 0.2.0 stored the names

    if "features" in about:
        return WordScorer(index(about["features"], 1), weights, Clusters.read(store, settings))
    vocabularies = about["terms"].items()
    vectorizers = [Tfidf(unit, index(terms, 0), arrays[unit]) for unit, terms in vocabularies]
    features = TextFeatures(vectorizers, about["compares"], about.get("has_spans", False))
    return TextScorer(features, weights, arrays["bias"], arrays["scales"])


# For each feature that one word decides, where that word stands, counted from the tagged word.
_OFFSETS = np.array([0, 0, *range(-2, 3), *range(-2, 3), *[0] * 12, -1, -1, 1, 1])
_PLACES = np.arange(len(_OFFSETS))
_AFFIXES = [*map(slice, range(1, 7)), *(slice(-size, None) for size in range(1, 7))]
# Places among the features: of the word in lower case, and of its last one to six letters.
LOWER = 4
ENDINGS = list(range(18, 24))
# The bias, and the tagged word's lower case, shape, first two letters and endings.
CONTEXT_FREE = [0, LOWER, 9, 13, *ENDINGS]


class WordFeatures:
    """All words have the same number of features. A feature's name starts with its place."""

    def __init__(self, number: Callable[[str], int], clusters: Clusters | None) -> None:
        """`number` gives a feature's number, or 0 if it is unknown."""
        self._number = number
        self._clusters = clusters
        self._of_word = remembered(self._describe)
        self._of_shapes = self._at(len(_PLACES) + 2)
        # Affixes and shapes recur in many words, and are named and hashed only once.
        self._by_place = [self._at(place) for place in range(len(_PLACES))]

    def __call__(self, sentence: Inputs) -> np.ndarray:
        """A row of features' numbers for each word."""
        cased = ["", "", *sentence, "", ""]
        lower, shape, single = zip(*map(self._of_word, cased), strict=True)
        number = self._number
        left, right = map(str, (len(_PLACES), len(_PLACES) + 1))
        joint = []
        for at in range(2, len(cased) - 2):
            row = [
                number(f"{left} {lower[at - 1]} {lower[at]}"),
                number(f"{right} {lower[at]} {lower[at + 1]}"),
                self._of_shapes(" ".join(shape[at - 1 : at + 2])),
            ]
            if self._clusters:
                classes = itertools.chain(*map(self._clusters.of, cased[at - 1 : at + 2]))
                placed = enumerate(classes, len(_PLACES) + len(row))
                row += [number(f"{place} {value}") for place, value in placed]
            joint.append(row)
        words = np.arange(2, len(cased) - 2)[:, None] + _OFFSETS
        return np.hstack([np.array(single)[words, _PLACES], np.array(joint, int, ndmin=2)])

    def _describe(self, word: str) -> tuple[str, str, np.ndarray]:
        """Its lower case, its shape, and the features that it gives itself and its neighbours."""
        lower = word.lower()
        shape = _shape(word)
        values = [
            "always",
            word,
            *[lower] * 5,
            *[shape] * 5,
            *map(lower.__getitem__, _AFFIXES),
            *[lower[-2:], lower[-3:]] * 2,
        ]
        return lower, shape, np.fromiter(map(operator.call, self._by_place, values), np.int32)

    def _at(self, place: int) -> Callable[[str], int]:
        prefix = f"{place} "
        return remembered(lambda value: self._number(prefix + value), 1 << 13)


def _shape(word: str) -> str:
    """`Xx-d` for `Covid-19`."""
    kinds = (
        "X" if c.isupper() else "x" if c.isalpha() else "d" if c.isdigit() else c for c in word
    )
    return "".join(kind for kind, _ in itertools.groupby(kinds))


class WordScorer(Scorer):
    """The perceptron's score for each tag of each word."""

    name = "linear"

    def __init__(self, index: FeatureIndex, weights: SparseRows, clusters: Clusters | None) -> None:
        self.index = index  # 0 is for the features that training never saw
        self.weights = weights  # a row for each feature, a column for each tag
        self.clusters = clusters
        self._features = WordFeatures(index.get, clusters)

    def logits(self, inputs: Sequence[Inputs]) -> list[Scores]:
        return [self.sums(self._features(words)) for words in inputs]

    def sums(self, features: np.ndarray) -> Scores:
        return self.weights.sums(features, self.weights.values)

    def write(self, store: Store, int8_sample: Sequence[Inputs] | None) -> dict[str, Any]:
        # Most features were never part of a mistake. They have no weight, and are left out.
        used = {key: row for key, row in self.index.by_hash().items() if self.weights.counts[row]}
        rows = self.weights.take(np.array([0, *used.values()]))
        rows.values = rows.values.astype(np.float16 if int8_sample else np.float32)
        _write(store, {"features": list(used)}, rows)
        return self.clusters.write(store, small=bool(int8_sample)) if self.clusters else {}


_NGRAM_SIZES = range(2, 6)  # in characters
_STEM_LETTERS = 6
_CONTEXT_WORDS = 5  # on each side of a span

Vector = tuple[np.ndarray, np.ndarray]  # the features that a text has, in order, and their values


def stems(text: str) -> list[str]:
    """The start of each word, without capitals and accents: a stemmer for any language."""
    if not text.isascii():
        decomposed = unicodedata.normalize("NFKD", text)
        text = "".join(c for c in decomposed if not unicodedata.combining(c))
    return [word[:_STEM_LETTERS] for word in words(text.lower()) if word[0].isalpha()]


def terms_of(unit: str, text: str) -> list[str]:
    """`unit` is `words`, `stems` or `characters`, which are the n-grams inside each word."""
    if unit == "stems":
        return stems(text)
    if unit == "words":
        return words(text.lower())
    ngrams: list[str] = []
    for padded in map(" {} ".format, text.lower().split()):
        slices = _ngram_slices(len(padded))
        ngrams += map(padded.__getitem__, slices)
    return ngrams


@functools.lru_cache(32)
def _ngram_slices(length: int) -> list[slice]:
    return [slice(at, at + size) for size in _NGRAM_SIZES for at in range(length - size + 1)]


class Tfidf:
    """A text's vector, to the bit as scikit-learn's vectorizer gives it with `sublinear_tf`."""

    def __init__(self, unit: str, index: FeatureIndex, idf: np.ndarray) -> None:
        self.unit = unit
        self.index = index
        self.idf = idf
        self._number = remembered(lambda term: index.get(term, -1), 1 << 17)
        self._of_word = remembered(self._numbers)

    def __call__(self, text: str) -> Vector:
        if self.unit == "characters":
            numbers = np.concatenate(list(map(self._of_word, text.lower().split() or [""])))
        else:
            numbers = self._numbers(text)
        terms, counts = np.unique(numbers[numbers >= 0], return_counts=True)
        values = (1 + np.log(counts)) * self.idf[terms]
        squares = np.square(values).cumsum()  # `sum` would add them in another order
        return terms, values / np.sqrt(squares[-1:])

    def _numbers(self, text: str) -> np.ndarray:
        return np.fromiter(map(self._number, terms_of(self.unit, text)), np.int32)


@dataclasses.dataclass(frozen=True)
class TextFeatures:
    """Each vectorizer's features of an item's joined text, one block after another."""

    vectorizers: Sequence[Tfidf]
    compares: bool = False  # whether a block is the product, difference and cosine of a pair
    has_spans: bool = False  # whether the pair is two spans

    def __call__(self, inputs: Inputs) -> Vector:
        terms = []
        values = []
        for start, vectorizer, is_context in self._blocks():
            if self.compares:
                first, second = map(vectorizer, self._pair(inputs, is_context))
                block = _compared(first, second, len(vectorizer.idf))
            else:
                block = vectorizer(" ".join(inputs))
            terms.append(start + block[0])
            values.append(block[1])
        return np.concatenate(terms), np.concatenate(values)

    @property
    def width(self) -> int:
        return sum(self._block_width(vectorizer) for _, vectorizer, _ in self._blocks())

    def reordered(self, orders: Mapping[str, np.ndarray]) -> np.ndarray:
        """The features' numbers, with each unit's terms in the order given."""
        numbers = []
        for start, vectorizer, _ in self._blocks():
            order = orders[vectorizer.unit]
            if self.compares:
                order = np.r_[order, len(vectorizer.idf) + order, 2 * len(vectorizer.idf)]
            numbers.append(start + order)
        return np.concatenate(numbers)

    def _blocks(self) -> Iterator[tuple[int, Tfidf, bool]]:
        """Each block's first feature, its vectorizer, and whether it is of the spans' contexts."""
        start = 0
        for vectorizer in self.vectorizers:
            has_contexts = self.has_spans and vectorizer.unit != "characters"
            for is_context in (False, True) if has_contexts else (False,):
                yield start, vectorizer, is_context
                start += self._block_width(vectorizer)

    def _block_width(self, vectorizer: Tfidf) -> int:
        return 2 * len(vectorizer.idf) + 1 if self.compares else len(vectorizer.idf)

    def _pair(self, inputs: Inputs, is_context: bool) -> Sequence[str]:
        if not self.has_spans:
            return inputs
        texts, mentions = unmarked(inputs)
        if not is_context:
            return [texts[at][start:end] for at, start, end in mentions]
        sides = ((words(texts[at][:start]), words(texts[at][end:])) for at, start, end in mentions)
        return [" ".join(left[-_CONTEXT_WORDS:] + right[:_CONTEXT_WORDS]) for left, right in sides]


def _compared(first: Vector, second: Vector, width: int) -> Vector:
    terms = np.union1d(first[0], second[0])
    left, right = np.zeros((2, len(terms)))
    left[terms.searchsorted(first[0])] = first[1]
    right[terms.searchsorted(second[0])] = second[1]
    product = left * right
    shared = product[product > 0]
    cosine = shared[:1].sum() + shared[1:].sum()  # in SciPy's order
    return np.r_[terms, width + terms, 2 * width], np.r_[product, abs(left - right), cosine]


@dataclasses.dataclass(frozen=True)
class TextScorer(Scorer):
    features: TextFeatures
    weights: SparseRows  # a row for each feature, a column for each label
    bias: np.ndarray
    scales: np.ndarray | float = 1  # of the columns, if the weights are whole numbers

    name = "linear"

    def logits(self, inputs: Sequence[Inputs]) -> list[Scores]:
        sums = (self.weights.product(*self.features(texts)) for texts in inputs)
        return [(row * self.scales + self.bias)[None] for row in sums]

    def write(self, store: Store, int8_sample: Sequence[Inputs] | None) -> dict[str, Any]:
        features = self.features
        terms = {}
        orders = {}
        idfs = {}
        for vectorizer in features.vectorizers:
            unit = vectorizer.unit
            numbers = vectorizer.index.by_hash()
            terms[unit] = list(numbers)
            orders[unit] = np.fromiter(numbers.values(), int)
            idfs[unit] = vectorizer.idf[orders[unit]].astype(np.float32)
        rows = self.weights.take(features.reordered(orders))
        rows.values = rows.values.astype(np.float32)
        scales = np.ones(rows.width, np.float32)
        if int8_sample and rows.width > 1:  # regression would show the rounding, and save little
            scales[:] = 1e-30
            np.maximum.at(scales, rows.columns, np.abs(rows.values) / 127)
            rows.values = np.rint(rows.values / scales[rows.columns]).astype(np.int8)
        about = {"terms": terms, "compares": features.compares, "has_spans": features.has_spans}
        _write(store, about, rows, scales=scales * self.scales, bias=self.bias, **idfs)
        return {}
