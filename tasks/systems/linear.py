"""The baselines for whole texts: scikit-learn's linear models on TF-IDF."""

import abc
import collections
import dataclasses
import functools
import itertools
import pathlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
from jaxtyping import Float
from pydantic import Field, PositiveFloat

from bert_flax.corpus.stored import Corpus
from bert_flax.files import Path
from bert_flax.progress import track
from classic_embeddings.words import words
from tasks.data.task import Task
from tasks.inference import linear
from tasks.inference.decoding import Decoder, Prediction
from tasks.inference.linear import NGRAMS, SparseRows, compared_pairs, stems
from tasks.kinds import KINDS
from tasks.kinds.example import Inputs, Labels
from tasks.systems.system import System, Workspace, load_fitted, save_fitted

Solution = tuple[Any, np.ndarray]  # the weights, features by outputs, and each output's bias

_KEPT_WEIGHTS = 16_000_000  # the most weights that `fit_by_class` keeps in all


def fit_values(regressor: Any, features: Any, labels: Sequence[Labels]) -> Solution:
    """The values are standardised, so that a strength means the same on every scale."""
    values = np.array([float(label) for (label,) in labels])
    mean, deviation = values.mean(), values.std() or 1
    regressor.fit(features, (values - mean) / deviation)
    return deviation * regressor.coef_[:, None], deviation * np.ravel(regressor.intercept_) + mean


def fit_jointly(classifier: Any, features: Any, targets: np.ndarray) -> Solution:
    classifier.fit(features, targets)
    weights, bias = classifier.coef_, classifier.intercept_
    if len(weights) == 1:  # two classes share one score
        weights, bias = np.r_[-weights, weights], np.r_[-bias, bias]
    return weights.T, bias


def fit_by_class(
    classifier: Any, features: Any, labels: Sequence[Labels], classes: Sequence[str], title: str
) -> Solution:
    """Each class against the rest, keeping its largest weights (Babbar and Schölkopf 2017)."""
    members = collections.defaultdict(list)
    for item, item_labels in enumerate(labels):
        for label in item_labels:
            members[label].append(item)
    width, bias = features.shape[1], np.empty(len(classes))
    shape = len(classes), max(1, min(width, _KEPT_WEIGHTS // len(classes)))
    values, kept = np.empty(shape, np.float32), np.empty(shape, np.int32)
    for number, label in track(enumerate(classes), title, len(classes), "classes"):
        targets = np.bincount(members[label], minlength=len(labels)) > 0
        if targets.all():  # scikit-learn refuses a label that every text has
            weights, bias[number] = np.zeros(width), 1
        else:
            classifier.fit(features, targets)
            (weights,), (bias[number],) = classifier.coef_, classifier.intercept_
        kept[number] = np.argpartition(np.abs(weights), -shape[1])[-shape[1] :]
        values[number] = weights[kept[number]]
    return sparse_weights(values, kept, width), bias


def fit_through(
    table: np.ndarray,
    counts: Any,
    solve: Callable[[Any, float], Solution],
    features: Any,
    strength: float,
) -> Solution:
    """Fit to `features` and to the vectors `counts @ table`.

    The weights are for `features` and `counts`, so predicting does not need the table.
    """
    import scipy.sparse

    vectors = counts @ table
    mean = vectors.mean(axis=0)
    scale = np.linalg.norm(vectors - mean) / len(vectors) ** 0.5 or 1  # to a TF-IDF row's norm
    added = scipy.sparse.csr_matrix((vectors - mean) / scale)
    weights, bias = solve(scipy.sparse.hstack([features, added], format="csr"), strength)
    dense = weights.toarray() if scipy.sparse.issparse(weights) else weights
    feature_weights, vector_weights = np.split(dense, [features.shape[1]])
    count_weights = table @ vector_weights / scale
    return np.vstack([feature_weights, count_weights]), bias - mean @ vector_weights / scale


def sparse_weights(values: np.ndarray, features: np.ndarray, width: int) -> Any:
    """A sparse [features, classes] matrix, from each class's weights and their feature numbers."""
    import scipy.sparse

    starts = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
    by_class = values.ravel(), features.ravel(), starts
    return scipy.sparse.csc_array(by_class, (width, len(values))).tocsr()


# Vectors for the stems of words, from the sentences of the corpus that they share.
#
# They let a linear model weigh a word that no labelled text has, by the words that it occurs with.

_WIDTH = 300
_MOST_WORDS = 8_000_000
_MOST_STEMS = 40_000
_CONTEXTS = 10_000
_LONGEST_SENTENCE = 1000  # in characters, since a sentence's pairs of stems grow quadratically


def stem_vectorizer(terms: list[str] | None) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(sublinear_tf=True, analyzer=stems, lowercase=False, vocabulary=terms)


@dataclasses.dataclass(frozen=True)
class StemVectors:
    vectorizer: Any
    table: Float[np.ndarray, "stems width"]

    @classmethod
    def learn(cls, corpus: Corpus) -> Self | None:
        """Returns None if fewer than two stems occur in more than one sentence."""
        from bert_flax.data.cooccurrence import positive_pmi, row_vectors

        step = -(-corpus.total("train").words // _MOST_WORDS)
        every = itertools.chain.from_iterable(corpus.documents("train"))
        sentences = [one[:_LONGEST_SENTENCE] for one in itertools.islice(every, 0, None, step)]
        counts = collections.Counter(
            stem for one in sentences for stem in dict.fromkeys(stems(one))
        )
        terms = [stem for stem, count in counts.most_common(_MOST_STEMS) if count > 1]
        if len(terms) < 2:
            return None
        vectorizer = stem_vectorizer(terms)
        present = (vectorizer.fit_transform(sentences) > 0).astype(np.float32)
        together = present.T @ present[:, :_CONTEXTS]
        return cls(vectorizer, row_vectors(positive_pmi(together), _WIDTH, 0, passes=1))


VERSION = 2  # from version 2 on, the weights may be sparse
_THRESHOLDS = (0, -0.25, 0.25, -0.5, -0.75, -1, -1.5, -2)  # a tie goes to the earlier
_TEXTS_AT_ONCE = 1024
_MOST_DENSE_WEIGHTS = 32_000_000


class LinearSystem(System):
    kinds: ClassVar[tuple[str, ...]] = tuple(k.name for k in KINDS.values() if not k.labels_words)
    units: ClassVar[tuple[str, ...]]
    # The limit on features times classes. Beyond it, fitting all classes together would take over a
    # gigabyte.
    most_joint_weights: ClassVar[int]

    strengths: tuple[PositiveFloat, ...]

    @abc.abstractmethod
    def classifier(self, strength: float, *, is_joint: bool) -> Any: ...

    @abc.abstractmethod
    def regressor(self, strength: float) -> Any: ...

    def fit(self, task: Task, seed: int, run: Workspace) -> "FittedLinear":
        """The problem is convex, so one fit serves every seed."""
        return run.once("task", (self, task), lambda: self._fit(task, self.stem_vectors(run)))

    def stem_vectors(self, run: Workspace) -> StemVectors | None:
        return None

    def load(self, folder: Path, run: Workspace) -> "FittedLinear":
        about, arrays = load_fitted(folder, VERSION)
        vectorizers = {unit: _vectorizer(unit, terms) for unit, terms in about["terms"].items()}
        for unit, vectorizer in vectorizers.items():
            vectorizer.idf_ = arrays[unit]
        weights, bias = arrays["weights"], arrays["bias"]
        if "features" in arrays:
            width = sum(map(len, about["terms"].values()))
            weights = sparse_weights(weights, arrays["features"], width)
        keys = "strength", "threshold", "compares", "has_spans"
        options = {key: about[key] for key in keys if key in about}
        return FittedLinear(vectorizers, weights, bias, about["labels"], **options)

    def _fit(self, task: Task, vectors: StemVectors | None) -> "FittedLinear":
        from sklearn.exceptions import ConvergenceWarning

        inputs, dev_inputs = ([example.inputs for example in s] for s in (task.train, task.dev))
        texts = [" ".join(task.kind.texts(one)) for one in inputs]
        vectorizers = {unit: _vectorizer(unit).fit(texts) for unit in self.units}
        has_spans = task.kind.marks_spans
        compares = has_spans or (task.has_pairs and not task.kind.has_classes)
        train = _features(vectorizers, inputs, compares, has_spans)
        solve = functools.partial(self._solve, task)
        if vectors and not compares and len(task.labels) * train.shape[1] <= _MOST_DENSE_WEIGHTS:
            vectorizers["stems"] = vectors.vectorizer
            counts = vectors.vectorizer.transform(texts)
            solve = functools.partial(fit_through, vectors.table, counts, solve)
        dev = _features(vectorizers, dev_inputs, compares, has_spans)

        def candidates() -> Iterator[FittedLinear]:
            for strength in self.strengths:
                with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                    weights, bias = solve(train, strength)
                for threshold in _THRESHOLDS if task.kind.several_labels else [None]:
                    options = strength, threshold, compares, has_spans
                    yield FittedLinear(vectorizers, weights, bias, task.labels, *options)

        gold = [example.labels for example in task.dev]
        return max(candidates(), key=lambda fitted: task.kind.headline(gold, fitted.best(dev)))

    def _solve(self, task: Task, features: Any, strength: float) -> Solution:
        labels, classes = [example.labels for example in task.train], len(task.labels)
        if not task.kind.has_classes:
            return fit_values(self.regressor(strength), features, labels)
        fits_in_memory = classes <= 2 or classes * features.shape[1] <= self.most_joint_weights
        if fits_in_memory and not task.kind.several_labels:
            targets = np.fromiter(task.numbered_labels(), int)
            return fit_jointly(self.classifier(strength, is_joint=True), features, targets)
        classifier = self.classifier(strength, is_joint=False)
        return fit_by_class(classifier, features, labels, task.labels, task.name)


class TfidfSystem(LinearSystem):
    units = ("words",)
    most_joint_weights = 4_000_000  # L-BFGS holds about thirty copies of the weights

    type: Literal["tfidf"]
    strengths: tuple[PositiveFloat, ...] = Field((1, 3, 10, 30, 100), min_length=1)
    """The values to try for logistic regression's C, or for ridge's 1/alpha. The best on dev is
    kept."""

    def classifier(self, strength: float, *, is_joint: bool) -> Any:
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(solver="lbfgs" if is_joint else "liblinear", max_iter=300)
        is_renamed = hasattr(model, "alpha")  # since scikit-learn 1.10
        return model.set_params(**{"alpha": 1 / strength} if is_renamed else {"C": strength})

    def regressor(self, strength: float) -> Any:
        from sklearn.linear_model import Ridge

        return Ridge(alpha=1 / strength)


class SvmSystem(LinearSystem):
    units = ("words", "characters")
    most_joint_weights = 32_000_000

    type: Literal["svm"]
    strengths: tuple[PositiveFloat, ...] = Field((0.03, 0.1, 0.3, 1, 3), min_length=1)
    """The values to try for the linear SVM's C. The best on dev is kept."""
    stems: bool = False
    """Also use vectors of word stems, which it learns from this run's corpus."""

    def needs(self, task: str | None = None) -> tuple[str, ...]:
        return ("corpus",) if self.stems else ()

    def stem_vectors(self, run: Workspace) -> StemVectors | None:
        if not self.stems:
            return None
        folder = run.folder / "corpus"
        return run.once("stems", folder, lambda: StemVectors.learn(Corpus.open(folder)))

    def classifier(self, strength: float, *, is_joint: bool) -> Any:
        from sklearn.svm import LinearSVC

        return LinearSVC(C=strength, random_state=0)

    def regressor(self, strength: float) -> Any:
        from sklearn.svm import LinearSVR

        return LinearSVR(C=strength, loss="squared_epsilon_insensitive", random_state=0)


@dataclasses.dataclass(frozen=True)
class FittedLinear:
    vectorizers: dict[str, Any]
    weights: Any  # features by classes, dense or sparse
    bias: np.ndarray
    labels: list[str]
    strength: float
    threshold: float | None = None  # for multilabel: a text gets every label that scores above it
    compares: bool = False  # whether the features compare the two texts of a pair
    has_spans: bool = False  # whether they compare two spans instead

    def predict(self, inputs: Sequence[Inputs]) -> list[Labels]:
        return self.best(_features(self.vectorizers, inputs, self.compares, self.has_spans))

    def decode(self, inputs: Sequence[Inputs]) -> list[Prediction]:
        return self.decoder(self.scores(inputs))

    @property
    def decoder(self) -> Decoder:
        several = None if self.threshold is None else "multi_label_classification"
        return Decoder(self.labels, several if self.labels else "regression")

    def scores(self, inputs: Sequence[Inputs]) -> list[np.ndarray]:
        """For each text, one row with each label's score minus the threshold."""
        features = _features(self.vectorizers, inputs, self.compares, self.has_spans)
        scores = np.asarray(features @ self.weights + self.bias) - (self.threshold or 0)
        return list(scores[:, None])

    def best(self, features: Any) -> list[Labels]:
        answers: list[Labels] = []
        for start in range(0, features.shape[0], _TEXTS_AT_ONCE):
            scores = features[start : start + _TEXTS_AT_ONCE] @ self.weights + self.bias
            answers += map(self._answer, np.asarray(scores))
        return answers

    def _answer(self, scores: np.ndarray) -> Labels:
        if not self.labels:
            return (repr(float(scores[0])),)
        if self.threshold is None:
            return (self.labels[scores.argmax()],)
        return tuple(self.labels[number] for number in np.flatnonzero(scores > self.threshold))

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        threshold = {} if self.threshold is None else {"threshold": self.threshold}
        return {"strength": self.strength, **threshold}

    def save(self, folder: Path) -> None:
        terms = {unit: list(v.get_feature_names_out()) for unit, v in self.vectorizers.items()}
        arrays = {unit: vectorizer.idf_ for unit, vectorizer in self.vectorizers.items()}
        about = {"labels": self.labels, **self.describe(()), "terms": terms}
        about |= {key: True for key in ("compares", "has_spans") if getattr(self, key)}
        if isinstance(self.weights, np.ndarray):
            arrays["weights"] = self.weights
        else:
            by_class, shape = self.weights.tocsc(), (len(self.labels), -1)
            arrays["weights"] = by_class.data.reshape(shape)
            arrays["features"] = by_class.indices.reshape(shape)
        save_fitted(folder, about, {**arrays, "bias": self.bias}, VERSION)

    def save_for_bundle(self, folder: pathlib.Path, small: bool) -> None:
        import scipy.sparse

        table = scipy.sparse.csr_array(self.weights)
        weights = SparseRows(np.diff(table.indptr), table.indices, table.data, table.shape[1])
        vocabularies = {
            unit: (list(vectorizer.get_feature_names_out()), vectorizer.idf_)
            for unit, vectorizer in self.vectorizers.items()
        }
        bias = self.bias - (self.threshold or 0)
        options = {"compares": self.compares, "has_spans": self.has_spans}
        linear.save_texts(folder, vocabularies, options, weights, bias, small)


def _vectorizer(unit: str, terms: list[str] | None = None) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    if unit == "stems":
        return stem_vectorizer(terms)
    if unit == "words":  # scikit-learn's pattern would split Indic words at each vowel
        options: dict[str, Any] = {"tokenizer": words, "token_pattern": None}
    else:
        options = {"analyzer": "char_wb", "ngram_range": NGRAMS}
    return TfidfVectorizer(sublinear_tf=True, vocabulary=terms, **options)


def _features(
    vectorizers: dict[str, Any], inputs: Sequence[Inputs], compares: bool, has_spans: bool
) -> Any:
    """The TF-IDF features of each item's joined text.

    With `compares`, they are instead the product, difference and cosine of its two texts' vectors.
    """
    import scipy.sparse

    parts = []
    for unit, vectorizer in vectorizers.items():
        if not compares:
            parts.append(vectorizer.transform(map(" ".join, inputs)))
            continue
        for pairs in zip(*(compared_pairs(one, unit, has_spans) for one in inputs), strict=True):
            first, second = (vectorizer.transform(pair[n] for pair in pairs) for n in (0, 1))
            product = first.multiply(second)
            parts += [product, abs(first - second), scipy.sparse.csr_matrix(product.sum(axis=1))]
    return scipy.sparse.hstack(parts, format="csr")
