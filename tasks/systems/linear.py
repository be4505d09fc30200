"""The baselines for whole texts: scikit-learn's linear models on TF-IDF."""

import abc
import collections
import dataclasses
import functools
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
from jaxtyping import Float
from pydantic import Field, PositiveFloat

from bert_flax.corpus.stored import Corpus
from bert_flax.files import Path
from bert_flax.progress import track
from tasks.data.task import Task
from tasks.inference.decoding import ANY_LABELS, NUMBER, Decoder
from tasks.inference.linear import (
    FeatureIndex,
    SparseRows,
    TextFeatures,
    TextScorer,
    Tfidf,
    stems,
    terms_of,
)
from tasks.inference.model import Model
from tasks.kinds import Kind, Problem
from tasks.kinds.example import Inputs, Labels
from tasks.systems.facts import Work
from tasks.systems.system import Fitted, System, Workspace, load_fitted, save_fitted

Solution = tuple[Any, np.ndarray]  # the weights, features by outputs, and each output's bias

_KEPT_WEIGHTS = 16_000_000  # the most weights that `fit_by_class` keeps in all
_ADDED_NORM = 0.5  # of stems and of their vectors: at 1 they outweigh the n-grams, which say more


def fit_values(regressor: Any, features: Any, labels: Sequence[Labels]) -> Solution:
    """The values are standardised, so that a strength means the same on every scale."""
    values = np.array([float(label) for (label,) in labels])
    mean = values.mean()
    deviation = values.std() or 1
    regressor.fit(features, (values - mean) / deviation)
    return deviation * regressor.coef_[:, None], deviation * np.ravel(regressor.intercept_) + mean


def fit_jointly(classifier: Any, features: Any, targets: np.ndarray) -> Solution:
    classifier.fit(features, targets)
    weights = classifier.coef_
    bias = classifier.intercept_
    if len(weights) == 1:  # two classes share one score
        weights = np.r_[-weights, weights]
        bias = np.r_[-bias, bias]
    return weights.T, bias


def fit_by_class(
    classifier: Any, features: Any, labels: Sequence[Labels], classes: Sequence[str], title: str
) -> Solution:
    """Each class against the rest, keeping its largest weights (Babbar and Schölkopf 2017)."""
    members = collections.defaultdict(list)
    for item, item_labels in enumerate(labels):
        for label in item_labels:
            members[label].append(item)
    width = features.shape[1]
    bias = np.empty(len(classes))
    shape = len(classes), max(1, min(width, _KEPT_WEIGHTS // len(classes)))
    values = np.empty(shape, np.float32)
    kept = np.empty(shape, np.int32)
    for number, label in track(enumerate(classes), title, len(classes), "classes"):
        targets = np.bincount(members[label], minlength=len(labels)) > 0
        if targets.all():  # scikit-learn refuses a label that every text has
            weights = np.zeros(width)
            bias[number] = 1
        else:
            classifier.fit(features, targets)
            (weights,) = classifier.coef_
            (bias[number],) = classifier.intercept_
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
    """Fit to `features`, to `counts` and to the vectors `counts @ table`.

    The weights are for `features` and `counts`, so predicting does not need the table.
    """
    import scipy.sparse

    vectors = counts @ table
    mean = vectors.mean(axis=0)
    scale = np.linalg.norm(vectors - mean) / len(vectors) ** 0.5 or 1  # to a TF-IDF row's norm
    added = scipy.sparse.hstack([counts, scipy.sparse.csr_matrix((vectors - mean) / scale)])
    joined = scipy.sparse.hstack([features, _ADDED_NORM * added], format="csr")
    weights, bias = solve(joined, strength)
    dense = weights.toarray() if scipy.sparse.issparse(weights) else weights
    feature_weights, added_weights = np.split(dense, [features.shape[1]])
    count_weights, vector_weights = np.split(_ADDED_NORM * added_weights, [counts.shape[1]])
    count_weights += table @ vector_weights / scale
    return np.vstack([feature_weights, count_weights]), bias - mean @ vector_weights / scale


def sparse_weights(values: np.ndarray, features: np.ndarray, width: int) -> Any:
    """A sparse [features, classes] matrix, from each class's weights and their feature numbers."""
    import scipy.sparse

    starts = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
    by_class = values.ravel(), features.ravel(), starts
    return scipy.sparse.csc_array(by_class, (width, len(values))).tocsr()


def learn_tfidf(unit: str, texts: Sequence[str]) -> Tfidf:
    from sklearn.feature_extraction.text import TfidfVectorizer

    counter = TfidfVectorizer(analyzer=functools.partial(terms_of, unit)).fit(texts)
    return _tfidf(unit, counter.get_feature_names_out(), counter.idf_)


def _tfidf(unit: str, terms: Iterable[str], idf: np.ndarray) -> Tfidf:
    return Tfidf(unit, FeatureIndex(dict(zip(terms, itertools.count()))), idf)


def _matrix(features: TextFeatures, inputs: Iterable[Inputs]) -> Any:
    """A sparse row of features for each item."""
    import scipy.sparse

    terms, values = zip(*map(features, inputs), strict=True)
    starts = np.cumsum([0, *map(len, terms)])
    by_row = np.concatenate(values), np.concatenate(terms), starts
    matrix = scipy.sparse.csr_matrix(by_row, (len(terms), features.width))
    matrix.eliminate_zeros()
    return matrix


_WIDTH = 300
_MOST_WORDS = 8_000_000
_MOST_STEMS = 40_000
_CONTEXTS = 10_000
_LONGEST_SENTENCE = 1000  # in characters, since a sentence's pairs of stems grow quadratically


@dataclasses.dataclass(frozen=True)
class StemVectors:
    """Vectors for the stems of words, from the sentences of the corpus that they share.

    They let a linear model weigh a word that no labelled text has, by the words it occurs with.
    """

    vectorizer: Tfidf
    table: Float[np.ndarray, "stems width"]

    @classmethod
    def learn(cls, corpus: Corpus) -> Self | None:
        """Returns None if fewer than two stems occur in more than one sentence."""
        from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

        from bert_flax.data.cooccurrence import positive_pmi, row_vectors

        step = -(-corpus.total("train").words // _MOST_WORDS)
        every = itertools.chain.from_iterable(corpus.documents("train"))
        sentences = [text[:_LONGEST_SENTENCE] for text in itertools.islice(every, 0, None, step)]
        counts = collections.Counter(
            stem for sentence in sentences for stem in dict.fromkeys(stems(sentence))
        )
        terms = [stem for stem, count in counts.most_common(_MOST_STEMS) if count > 1]
        if len(terms) < 2:
            return None
        occurrences = CountVectorizer(analyzer=stems, vocabulary=terms).transform(sentences)
        vectorizer = _tfidf("stems", terms, TfidfTransformer().fit(occurrences).idf_)
        present = (occurrences > 0).astype(np.float32)
        together = present.T @ present[:, :_CONTEXTS]
        return cls(vectorizer, row_vectors(positive_pmi(together), _WIDTH, 0, passes=1))


VERSION = 2  # from version 2 on, the weights may be sparse
_THRESHOLDS = (0, -0.25, 0.25, -0.5, -0.75, -1, -1.5, -2)  # a tie goes to the earlier
_TEXTS_AT_ONCE = 1024
_MOST_DENSE_WEIGHTS = 32_000_000


class LinearSystem(System):
    usual_work = Work(is_search=True)
    packages = ("scikit-learn",)
    units: ClassVar[tuple[str, ...]]
    # The limit on features times classes. Beyond it, fitting all classes together would take over a
    # gigabyte.
    most_joint_weights: ClassVar[int]

    strengths: tuple[PositiveFloat, ...]

    def can_do(self, kind: Kind) -> bool:
        return not kind.labels_words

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
        vectorizers = [_tfidf(unit, terms, arrays[unit]) for unit, terms in about["terms"].items()]
        features = TextFeatures(vectorizers, "compares" in about, "has_spans" in about)
        weights = arrays["weights"]
        if "features" in arrays:
            weights = sparse_weights(weights, arrays["features"], features.width)
        choices = about["strength"], about.get("threshold")
        return FittedLinear(features, weights, arrays["bias"], about["labels"], *choices)

    def _fit(self, task: Task, vectors: StemVectors | None) -> "FittedLinear":
        from sklearn.exceptions import ConvergenceWarning

        kind = task.kind
        inputs = [example.inputs for example in task.train]
        texts = [" ".join(kind.texts(item)) for item in inputs]
        by_unit = {unit: learn_tfidf(unit, texts) for unit in self.units}
        has_spans = kind.problem is Problem.SPAN_PAIR
        compares = has_spans or (task.has_pairs and kind.problem is Problem.NUMBER)
        features = TextFeatures([*by_unit.values()], compares, has_spans)
        solve = functools.partial(self._solve, task)
        if vectors and not compares and len(task.labels) * features.width <= _MOST_DENSE_WEIGHTS:
            characters = by_unit["characters"]  # the stems take the place of the words
            train = _matrix(TextFeatures([characters]), inputs)
            counts = _matrix(TextFeatures([vectors.vectorizer]), inputs)
            solve = functools.partial(fit_through, vectors.table, counts, solve)
            features = TextFeatures([characters, vectors.vectorizer])
        else:
            train = _matrix(features, inputs)
        dev = _matrix(features, (example.inputs for example in task.dev))
        gold = [example.labels for example in task.dev]

        def candidates() -> Iterator[FittedLinear]:
            for strength in self.strengths:
                with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                    weights, bias = solve(train, strength)
                for threshold in _THRESHOLDS if kind.problem is Problem.CLASSES else [None]:
                    yield FittedLinear(features, weights, bias, task.labels, strength, threshold)

        return max(candidates(), key=lambda fitted: kind.headline(gold, fitted.labels_of(dev)))

    def _solve(self, task: Task, features: Any, strength: float) -> Solution:
        labels = [example.labels for example in task.train]
        classes = len(task.labels)
        if task.kind.problem is Problem.NUMBER:
            return fit_values(self.regressor(strength), features, labels)
        fits_in_memory = classes <= 2 or classes * features.shape[1] <= self.most_joint_weights
        if fits_in_memory and task.kind.problem is not Problem.CLASSES:
            targets = np.fromiter(task.numbered_labels(), int)
            return fit_jointly(self.classifier(strength, is_joint=True), features, targets)
        classifier = self.classifier(strength, is_joint=False)
        return fit_by_class(classifier, features, labels, task.labels, task.name)


class TfidfSystem(LinearSystem):
    summary = "is a linear model on TF-IDF of lower-cased words [@pedregosa-etal-2011-scikit]."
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
    summary = (
        "is a linear SVM on TF-IDF of words and of character n-grams from 2 to 5 "
        "[@pedregosa-etal-2011-scikit]."
    )
    units = ("words", "characters")
    most_joint_weights = 32_000_000

    type: Literal["svm"]
    strengths: tuple[PositiveFloat, ...] = Field((0.03, 0.1, 0.3, 1, 3), min_length=1)
    """The values to try for the linear SVM's C. The best on dev is kept."""
    stems: bool = False
    """In place of words, use their stems and vectors of those, learnt from this run's corpus."""

    def needs(self, task: str | None = None) -> tuple[str, ...]:
        return ("corpus",) if self.stems else ()

    def work(self, kind: Kind, sections: Mapping[str, Any]) -> Work:
        return Work(rate=2e-5 if self.stems else 1.3e-5, is_search=True)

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
class FittedLinear(Fitted):
    features: TextFeatures
    weights: Any  # features by classes, dense or sparse
    bias: np.ndarray
    labels: list[str]
    strength: float
    threshold: float | None = None  # for multilabel: a text gets every label that scores above it

    def export(self) -> Model:
        scorer = TextScorer(self.features, self._rows, self.bias - (self.threshold or 0))
        return Model([scorer], self._decoder)

    def predict(self, inputs: Sequence[Inputs]) -> list[Labels]:
        predict = super().predict
        return [labels for part in _parts(len(inputs)) for labels in predict(inputs[part])]

    def labels_of(self, matrix: Any) -> list[Labels]:
        """For the search on dev, whose features are worked out only once."""
        labels: list[Labels] = []
        for part in _parts(matrix.shape[0]):
            logits = np.asarray(matrix[part] @ self.weights + self.bias) - (self.threshold or 0)
            predictions = self._decoder(list(logits[:, None]), probabilities=False)
            labels += (prediction.labels for prediction in predictions)
        return labels

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        threshold = {} if self.threshold is None else {"threshold": self.threshold}
        return {"strength": self.strength, **threshold}

    def save(self, folder: Path) -> None:
        vectorizers = self.features.vectorizers
        terms = {vectorizer.unit: list(vectorizer.index.numbers) for vectorizer in vectorizers}
        arrays = {vectorizer.unit: vectorizer.idf for vectorizer in vectorizers}
        about = {"labels": self.labels, **self.describe(()), "terms": terms}
        about |= {key: True for key in ("compares", "has_spans") if getattr(self.features, key)}
        if isinstance(self.weights, np.ndarray):
            arrays["weights"] = self.weights
        else:
            by_class = self.weights.tocsc()
            arrays["weights"] = by_class.data.reshape(len(self.labels), -1)
            arrays["features"] = by_class.indices.reshape(len(self.labels), -1)
        save_fitted(folder, about, {**arrays, "bias": self.bias}, VERSION)

    @property
    def _decoder(self) -> Decoder:
        problem_type = None if self.threshold is None else ANY_LABELS
        return Decoder(self.labels, problem_type if self.labels else NUMBER)

    @functools.cached_property
    def _rows(self) -> SparseRows:
        table = self.weights
        if isinstance(table, np.ndarray):
            return SparseRows.from_dense(table)
        return SparseRows(np.diff(table.indptr), table.indices, table.data, table.shape[1])


def _parts(texts: int) -> Iterator[slice]:
    """A few texts at a time, since each has a score for every one of perhaps many classes."""
    return (slice(start, start + _TEXTS_AT_ONCE) for start in range(0, texts, _TEXTS_AT_ONCE))
