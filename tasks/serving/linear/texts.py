"""The scores of a linear model on TF-IDF, as scikit-learn's vectorizers would give them."""

import dataclasses
import unicodedata
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from classic_embeddings.words import words
from tasks.labels.example import Inputs
from tasks.labels.mentions import unmarked
from tasks.serving.linear.sparse import SparseRows
from tasks.serving.linear.words import remembered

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
