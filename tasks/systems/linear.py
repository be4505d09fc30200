"""The classification baselines: scikit-learn's linear models on TF-IDF."""

import abc
import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from bert_flax.files import Path
from bert_flax.progress import track
from classic_embeddings.words import words
from tasks.datasets.task import Task
from tasks.kinds import KINDS, Kind
from tasks.labels.example import Inputs, Labels
from tasks.systems.saving import load_fitted, save_fitted
from tasks.systems.system import System, Workspace

VERSION = 2  # since then the weights may be sparse
_KEPT_WEIGHTS = 16_000_000  # of a model that is fitted class by class
_TEXTS_AT_ONCE = 1024


class LinearSystem(System):
    kinds: ClassVar[tuple[Kind, ...]] = tuple(k for k in KINDS.values() if not k.labels_words)
    units: ClassVar[tuple[str, ...]]
    # Features times classes. Beyond it, fitting all classes together would take over a gigabyte.
    most_joint_weights: ClassVar[int]

    strengths: tuple[PositiveFloat, ...]

    @abc.abstractmethod
    def estimator(self, strength: float, *, is_joint: bool) -> Any: ...

    def fit(self, task: Task, seed: int, run: Workspace) -> "FittedLinear":
        """The problem is convex, so one fit serves every seed."""
        return run.once("task", (self, task.name), lambda: self._fit(task))

    def load(self, folder: Path, run: Workspace) -> "FittedLinear":
        about, arrays = load_fitted(folder, VERSION)
        vectorizers = {unit: _vectorizer(unit, terms) for unit, terms in about["terms"].items()}
        for unit, vectorizer in vectorizers.items():
            vectorizer.idf_ = arrays[unit]
        weights, bias = arrays["weights"], arrays["bias"]
        if "features" in arrays:
            width = sum(map(len, about["terms"].values()))
            weights = _sparse_weights(weights, arrays["features"], width)
        return FittedLinear(vectorizers, weights, bias, about["labels"], about["strength"])

    def _fit(self, task: Task) -> "FittedLinear":
        from sklearn.exceptions import ConvergenceWarning

        inputs, dev_inputs = ([example.inputs for example in s] for s in (task.train, task.dev))
        vectorizers = {unit: _vectorizer(unit).fit(map(" ".join, inputs)) for unit in self.units}
        train, dev = _features(vectorizers, inputs), _features(vectorizers, dev_inputs)

        targets, classes = np.fromiter(task.numbered_labels(), int), len(task.labels)
        is_joint = classes <= 2 or classes * train.shape[1] <= self.most_joint_weights

        def fitted(strength: float) -> FittedLinear:
            estimator = self.estimator(strength, is_joint=is_joint)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                if is_joint:
                    weights, bias = _fit_jointly(estimator, train, targets)
                else:
                    weights, bias = _fit_by_class(estimator, train, targets, task.name)
            return FittedLinear(vectorizers, weights, bias, task.labels, strength)

        gold = [example.labels for example in task.dev]
        return max(map(fitted, self.strengths), key=lambda f: task.kind.headline(gold, f.best(dev)))


class TfidfSystem(LinearSystem):
    units = ("words",)
    most_joint_weights = 4_000_000  # L-BFGS holds some thirty copies

    type: Literal["tfidf"]
    strengths: tuple[PositiveFloat, ...] = Field((1, 3, 10, 30, 100), min_length=1)
    """The values of logistic regression's C from which dev chooses."""

    def estimator(self, strength: float, *, is_joint: bool) -> Any:
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(solver="lbfgs" if is_joint else "liblinear", max_iter=300)
        is_renamed = hasattr(model, "alpha")  # since scikit-learn 1.10
        return model.set_params(**{"alpha": 1 / strength} if is_renamed else {"C": strength})


class SvmSystem(LinearSystem):
    units = ("words", "characters")
    most_joint_weights = 32_000_000

    type: Literal["svm"]
    strengths: tuple[PositiveFloat, ...] = Field((0.03, 0.1, 0.3, 1, 3), min_length=1)
    """The values of the linear SVM's C from which dev chooses."""

    def estimator(self, strength: float, *, is_joint: bool) -> Any:
        from sklearn.svm import LinearSVC

        return LinearSVC(C=strength, random_state=0)


@dataclasses.dataclass(frozen=True)
class FittedLinear:
    vectorizers: dict[str, Any]
    weights: Any  # features by classes, dense or sparse
    bias: np.ndarray
    labels: list[str]
    strength: float

    def predict(self, inputs: Sequence[Inputs]) -> list[Labels]:
        return self.best(_features(self.vectorizers, inputs))

    def best(self, features: Any) -> list[Labels]:
        numbers: list[int] = []
        for start in range(0, features.shape[0], _TEXTS_AT_ONCE):
            scores = features[start : start + _TEXTS_AT_ONCE] @ self.weights + self.bias
            numbers.extend(np.asarray(scores).argmax(axis=1))
        return [(self.labels[number],) for number in numbers]

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        return {"strength": self.strength}

    def save(self, folder: Path) -> None:
        terms = {unit: list(v.get_feature_names_out()) for unit, v in self.vectorizers.items()}
        arrays = {unit: vectorizer.idf_ for unit, vectorizer in self.vectorizers.items()}
        about = {"labels": self.labels, "strength": self.strength, "terms": terms}
        if isinstance(self.weights, np.ndarray):
            arrays["weights"] = self.weights
        else:
            by_class, shape = self.weights.tocsc(), (len(self.labels), -1)
            arrays["weights"] = by_class.data.reshape(shape)
            arrays["features"] = by_class.indices.reshape(shape)
        save_fitted(folder, about, {**arrays, "bias": self.bias}, VERSION)


def _fit_jointly(estimator: Any, features: Any, targets: np.ndarray) -> tuple[Any, np.ndarray]:
    estimator.fit(features, targets)
    weights, bias = estimator.coef_, estimator.intercept_
    if len(weights) == 1:  # two classes share one score
        weights, bias = np.r_[-weights, weights], np.r_[-bias, bias]
    return weights.T, bias


def _fit_by_class(
    estimator: Any, features: Any, targets: np.ndarray, title: str
) -> tuple[Any, np.ndarray]:
    """Each class against the rest, keeping its largest weights (Babbar and Schölkopf 2017)."""
    classes, width = int(targets.max()) + 1, features.shape[1]
    shape = classes, max(1, min(width, _KEPT_WEIGHTS // classes))
    values, kept, bias = np.empty(shape, np.float32), np.empty(shape, np.int32), np.empty(classes)
    for number in track(range(classes), title, classes, "classes"):
        estimator.fit(features, targets == number)
        (weights,), (bias[number],) = estimator.coef_, estimator.intercept_
        kept[number] = np.argpartition(np.abs(weights), -shape[1])[-shape[1] :]
        values[number] = weights[kept[number]]
    return _sparse_weights(values, kept, width), bias


def _sparse_weights(values: np.ndarray, features: np.ndarray, width: int) -> Any:
    """From a row for each class, of its weights and of their features' numbers."""
    import scipy.sparse

    starts = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
    by_class = values.ravel(), features.ravel(), starts
    return scipy.sparse.csc_array(by_class, (width, len(values))).tocsr()


def _vectorizer(unit: str, terms: list[str] | None = None) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    if unit == "words":  # its own pattern would cut the words of Indic scripts at each vowel
        options: dict[str, Any] = {"tokenizer": words, "token_pattern": None}
    else:
        options = {"analyzer": "char_wb", "ngram_range": (2, 5)}
    return TfidfVectorizer(sublinear_tf=True, vocabulary=terms, **options)


def _features(vectorizers: dict[str, Any], inputs: Sequence[Inputs]) -> Any:
    import scipy.sparse

    parts = [vectorizer.transform(map(" ".join, inputs)) for vectorizer in vectorizers.values()]
    return scipy.sparse.hstack(parts, format="csr")
