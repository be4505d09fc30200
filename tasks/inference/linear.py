"""Linear models: the features of words and of texts, their sparse weights, and their files."""

import dataclasses
import functools
import itertools
import json
import pathlib
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from classic_embeddings.words import words
from tasks.kinds.example import Inputs, hashed, hashed_keys, unmarked

Indices = np.ndarray  # a whole number for each cell


class SparseRows:
    """Rows lie unordered in shared arrays. A changed row is written anew at their end.

    SciPy's formats are quick either to read by row or to grow, and a perceptron does both for
    every sentence.
    """

    def __init__(self, counts: np.ndarray, columns: Indices, values: np.ndarray, width: int):
        """Row after row, as in CSR. `counts` has the number of cells of each row."""
        self.counts, self.columns, self.values, self.width = counts, columns, values, width
        self._starts, self._end = counts.cumsum() - counts, len(columns)

    @classmethod
    def from_dense(cls, table: np.ndarray) -> Self:
        rows, columns = table.nonzero()
        counts = np.bincount(rows, minlength=len(table))
        return cls(counts, columns.astype(np.int32), table[rows, columns], table.shape[1])

    def take(self, rows: np.ndarray) -> Self:
        """A table of these rows, in this order."""
        cells = self._cells(rows)
        return type(self)(self.counts[rows], self.columns[cells], self.values[cells], self.width)

    def product(self, rows: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """The sum of these rows, each times its factor."""
        cells = self._cells(rows)
        terms = self.values[cells] * factors.repeat(self.counts[rows])
        return np.bincount(self.columns[cells], terms, self.width)

    def sums(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For each word, the sum of the `rows` of its features. `values` has one for each cell."""
        cells, counts = self._cells(rows.ravel()), self.counts[rows].sum(axis=1)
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
        starts, end = np.searchsorted(keys, changed * self.width), self._end + len(keys)
        self._starts[changed] = self._end + starts
        self.counts[changed] = np.diff(starts, append=len(keys))
        self.columns[self._end : end], self.values[self._end : end] = keys % self.width, values
        self._end = end

    def compact(self, spare: int = 0) -> None:
        """Put the rows in order, without their older copies, before `spare` free cells."""
        cells = self._cells(np.arange(len(self.counts)))
        self._starts, self._end = self.counts.cumsum() - self.counts, len(cells)
        self.columns, self.values = (
            np.concatenate([array[cells], np.zeros((spare, *array.shape[1:]), array.dtype)])
            for array in (self.columns, self.values)
        )

    def _cells(self, rows: np.ndarray) -> Indices:
        counts = self.counts[rows]
        offsets = self._starts[rows] - (counts.cumsum() - counts)
        return np.arange(counts.sum()) + offsets.repeat(counts)


# What the perceptron sees of a word, and its scores for a sentence.

# For each feature that one word decides, where that word stands, counted from the tagged word.
_OFFSETS = np.array([0, 0, *range(-2, 3), *range(-2, 3), *[0] * 12, -1, -1, 1, 1])
_PLACES = np.arange(len(_OFFSETS))
# Places among the features: of the word in lower case, and of its last one to six letters.
LOWER, ENDINGS = 4, list(range(18, 24))
# The bias, and the tagged word's lower case, shape, first two letters and endings.
CONTEXT_FREE = [0, LOWER, 9, 13, *ENDINGS]


def remembered(function: Callable) -> Callable:
    """Cache a function of a word. Very long words are not cached, so that memory stays bounded."""
    cached = functools.lru_cache(1 << 14)(function)
    return lambda word: cached(word) if len(word) <= 40 else function(word)


class WordFeatures:
    """All words have the same number of features. A feature's name starts with its place."""

    def __init__(
        self,
        number: Callable[[str], int | None],
        clusters: Callable[[str], list[int]] | None = None,
    ) -> None:
        """`number` gives a feature's number, if it has one. `clusters` gives those of a word."""
        self._number, self._clusters = number, clusters
        self._of_word = remembered(self._describe)

    def __call__(self, sentence: Inputs) -> np.ndarray:
        """A row of features' numbers for each word. An unknown feature is 0."""
        cased = ["", "", *sentence, "", ""]
        lower, shape, single = zip(*map(self._of_word, cased), strict=True)
        joint = []
        for at in range(2, len(cased) - 2):
            values: list[object] = [
                f"{lower[at - 1]} {lower[at]}",
                f"{lower[at]} {lower[at + 1]}",
                " ".join(shape[at - 1 : at + 2]),
            ]
            if self._clusters:
                values += [one for word in cased[at - 1 : at + 2] for one in self._clusters(word)]
            joint.append(self._numbers(values, len(_PLACES)))
        words = np.arange(2, len(cased) - 2)[:, None] + _OFFSETS
        return np.hstack([np.array(single)[words, _PLACES], np.array(joint, int, ndmin=2)])

    def _describe(self, word: str) -> tuple[str, str, np.ndarray]:
        """Its lower case, its shape, and the features that it gives itself and its neighbours."""
        lower, shape = word.lower(), _shape(word)
        values = [
            "always",
            word,
            *[lower] * 5,
            *[shape] * 5,
            *(lower[:size] for size in range(1, 7)),
            *(lower[-size:] for size in range(1, 7)),
            *[lower[-2:], lower[-3:]] * 2,
        ]
        return lower, shape, np.array(self._numbers(values, 0), np.int32)

    def _numbers(self, values: Sequence[object], first: int) -> list[int]:
        return [self._number(f"{place} {value}") or 0 for place, value in enumerate(values, first)]


@dataclasses.dataclass(frozen=True)
class WordScorer:
    features: WordFeatures
    weights: SparseRows  # a row for each feature, a column for each tag

    def __call__(self, inputs: Sequence[Inputs]) -> list[np.ndarray]:
        """For each sentence, a row for each word with a score for each tag."""
        return [self.weights.sums(self.features(words), self.weights.values) for words in inputs]


def _shape(word: str) -> str:
    """`Xx-d` for `Covid-19`."""
    kinds = (
        "X" if c.isupper() else "x" if c.isalpha() else "d" if c.isdigit() else c for c in word
    )
    return "".join(kind for kind, _ in itertools.groupby(kinds))


# The scores of a linear model on TF-IDF, as scikit-learn's vectorizers would give them.

NGRAMS = 2, 5  # the fewest and most characters
_STEM_LETTERS = 6
_CONTEXT_WORDS = 5  # on each side of a span

Vector = tuple[np.ndarray, np.ndarray]  # the features that a text has, in order, and their values


def stems(text: str) -> list[str]:
    """The start of each word, without capitals and accents: a stemmer for any language."""
    if not text.isascii():
        decomposed = unicodedata.normalize("NFKD", text)
        text = "".join(c for c in decomposed if not unicodedata.combining(c))
    return [word[:_STEM_LETTERS] for word in words(text.lower()) if word[0].isalpha()]


def count_pairs(unit: str, has_spans: bool) -> int:
    return 2 if has_spans and unit != "characters" else 1


def compared_pairs(inputs: Inputs, unit: str, has_spans: bool) -> list[Inputs]:
    """A pair's two texts; or else two spans and, in words, what stands around each."""
    if not has_spans:
        return [inputs]
    texts, mentions = unmarked(inputs)
    spans = tuple(texts[at][start:end] for at, start, end in mentions)
    if count_pairs(unit, has_spans) == 1:
        return [spans]
    sides = ((words(texts[at][:start]), words(texts[at][end:])) for at, start, end in mentions)
    return [spans, tuple(" ".join(a[-_CONTEXT_WORDS:] + b[:_CONTEXT_WORDS]) for a, b in sides)]


def _ngrams(word: str) -> Iterable[str]:
    padded, sizes = f" {word} ", range(NGRAMS[0], NGRAMS[1] + 1)
    return (padded[at : at + size] for size in sizes for at in range(len(padded) - size + 1))


class Tfidf:
    def __init__(self, unit: str, number: Callable[[str], int | None], idf: np.ndarray) -> None:
        """`unit` is `words`, `characters` or `stems`. `number` gives a known term's place."""
        self.unit, self.idf = unit, idf
        self._number = remembered(number)
        self._of_word = remembered(lambda word: self._numbers(_ngrams(word)))

    def __call__(self, text: str) -> Vector:
        if self.unit == "characters":
            found = np.concatenate(list(map(self._of_word, text.lower().split() or [""])))
        else:
            found = self._numbers(stems(text) if self.unit == "stems" else words(text.lower()))
        terms, counts = np.unique(found, return_counts=True)
        values = (1 + np.log(counts)) * self.idf[terms]
        return terms, values / (np.linalg.norm(values) or 1)

    def _numbers(self, terms: Iterable[str]) -> np.ndarray:
        return np.array([n for n in map(self._number, terms) if n is not None], np.int32)


@dataclasses.dataclass(frozen=True)
class TextScorer:
    vectorizers: Sequence[Tfidf]
    compares: bool  # whether the features are the product, difference and cosine of a pair
    weights: SparseRows  # a row for each feature, a column for each label
    scales: np.ndarray  # of those columns
    bias: np.ndarray
    has_spans: bool = False

    def __call__(self, inputs: Sequence[Inputs]) -> list[np.ndarray]:
        """For each text, one row with a score for each label."""
        sums = (self.weights.product(*self._features(texts)) for texts in inputs)
        return [(row * self.scales + self.bias)[None] for row in sums]

    def _features(self, texts: Inputs) -> Vector:
        parts: list[Vector] = []
        start = 0
        for vectorizer in self.vectorizers:
            width = len(vectorizer.idf)
            if not self.compares:
                terms, values = vectorizer(" ".join(texts))
                parts.append((start + terms, values))
                start += width
                continue
            for first, second in compared_pairs(texts, vectorizer.unit, self.has_spans):
                terms, values = _compared(vectorizer(first), vectorizer(second), width)
                parts.append((start + terms, values))
                start += 2 * width + 1
        terms, values = map(np.concatenate, zip(*parts, strict=True))
        return terms, values


def _compared(first: Vector, second: Vector, width: int) -> Vector:
    terms = np.union1d(first[0], second[0])
    one, other = np.zeros((2, len(terms)))
    one[terms.searchsorted(first[0])], other[terms.searchsorted(second[0])] = first[1], second[1]
    return np.r_[terms, width + terms, 2 * width], np.r_[one * other, abs(one - other), one @ other]


# A bundle's linear model, as one compressed file of arrays.
#
# It has the hash of each feature, and not its words. The features are in the order of their hashes,
# since the order of training or of the alphabet would help to guess them.

FILE = "linear.npz"


def save_words(
    folder: pathlib.Path, index: Mapping[str, int], weights: SparseRows, small: bool
) -> None:
    """Most features were never part of a mistake. They have no weight, and are left out."""
    used = hashed_keys({name: row for name, row in index.items() if weights.counts[row]})
    rows = weights.take(np.array([0, *used.values()]))
    rows.values = rows.values.astype(np.float16 if small else np.float32)
    _save(folder, {"features": list(used)}, rows)


def save_texts(
    folder: pathlib.Path,
    vocabularies: Mapping[str, tuple[Sequence[str], np.ndarray]],
    options: Mapping[str, bool],
    weights: SparseRows,
    bias: np.ndarray,
    small: bool,
) -> None:
    """A vocabulary is a unit's terms and their inverse document frequencies."""
    terms: dict[str, list[str]] = {}
    idfs: dict[str, np.ndarray] = {}
    order: list[np.ndarray] = []  # of the rows, which lie as `TextScorer` expects them
    start = 0
    for unit, (plain_terms, idf) in vocabularies.items():
        numbers = hashed_keys({term: number for number, term in enumerate(plain_terms)})
        by_hash = np.fromiter(numbers.values(), int)
        terms[unit] = list(numbers)
        idfs[unit] = idf[by_hash].astype(np.float32)
        if not options["compares"]:
            order.append(start + by_hash)
            start += len(idf)
            continue
        for _ in range(count_pairs(unit, options["has_spans"])):
            order.append(start + np.r_[by_hash, len(idf) + by_hash, 2 * len(idf)])
            start += 2 * len(idf) + 1
    weights = weights.take(np.concatenate(order))
    values, scales = weights.values.astype(np.float32), np.ones(weights.width, np.float32)
    if small and weights.width > 1:  # regression would show the rounding, and would save little
        scales[:] = 1e-30
        np.maximum.at(scales, weights.columns, np.abs(values) / 127)
        values = np.rint(values / scales[weights.columns]).astype(np.int8)
    rows = SparseRows(weights.counts, weights.columns, values, weights.width)
    _save(folder, {"terms": terms, **options}, rows, scales=scales, bias=bias, **idfs)


def load_scorer(folder: pathlib.Path) -> WordScorer | TextScorer:
    with np.load(folder / FILE, allow_pickle=False) as file:
        arrays = dict(file)
    about = json.loads(arrays["about"].tobytes())
    counts = arrays["counts"].astype(np.int64)
    weights = SparseRows(counts, arrays["columns"], arrays["values"], about["width"])
    key = hashed if about.get("is_hashed") else str  # 0.2.0 stored the features themselves

    def numbering(keys: list[str], first: int) -> Callable[[str], int | None]:
        index = {stored: number for number, stored in enumerate(keys, first)}
        return lambda feature: index.get(key(feature))

    if "features" in about:
        return WordScorer(WordFeatures(numbering(about["features"], 1)), weights)
    vocabularies = about["terms"].items()
    vectorizers = [Tfidf(unit, numbering(terms, 0), arrays[unit]) for unit, terms in vocabularies]
    scales, bias, has_spans = arrays["scales"], arrays["bias"], about.get("has_spans", False)
    return TextScorer(vectorizers, about["compares"], weights, scales, bias, has_spans)


def _save(folder: pathlib.Path, about: dict[str, Any], weights: SparseRows, **arrays: Any) -> None:
    text = json.dumps(about | {"width": weights.width, "is_hashed": True}, separators=(",", ":"))
    narrow = np.min_scalar_type(weights.width)
    np.savez_compressed(
        folder / FILE,
        about=np.frombuffer(text.encode(), np.uint8),
        counts=weights.counts.astype(narrow),
        columns=weights.columns.astype(narrow),
        values=weights.values,
        **arrays,
    )
