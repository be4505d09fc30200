"""The classification baselines: scikit-learn's linear models on TF-IDF."""

import abc
import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from bert_flax.files import Path
from classic_embeddings.words import words
from tasks.datasets.example import Inputs, Kind, Labels
from tasks.datasets.task import Task
from tasks.scoring.metrics import headline
from tasks.systems.saving import load_fitted, save_fitted
from tasks.systems.system import System, Workspace


class LinearSystem(System):
    kinds: ClassVar[tuple[Kind, ...]] = ("classification",)
    units: ClassVar[tuple[str, ...]]

    strengths: tuple[PositiveFloat, ...]

    @abc.abstractmethod
    def estimator(self, strength: float) -> Any: ...

    def fit(self, task: Task, seed: int, run: Workspace) -> "FittedLinear":
        """The problem is convex, so one fit serves every seed."""
        return run.once("task", (self, task.name), lambda: self._fit(task))

    def load(self, folder: Path, run: Workspace) -> "FittedLinear":
        about, arrays = load_fitted(folder)
        vectorizers = {unit: _vectorizer(unit, terms) for unit, terms in about["terms"].items()}
        for unit, vectorizer in vectorizers.items():
            vectorizer.idf_ = arrays[unit]
        weights = arrays["weights"], arrays["bias"]
        return FittedLinear(vectorizers, *weights, about["labels"], about["strength"])

    def _fit(self, task: Task) -> "FittedLinear":
        from sklearn.exceptions import ConvergenceWarning

        inputs, dev_inputs = ([example.inputs for example in s] for s in (task.train, task.dev))
        vectorizers = {unit: _vectorizer(unit).fit(map(" ".join, inputs)) for unit in self.units}
        train, dev = _features(vectorizers, inputs), _features(vectorizers, dev_inputs)

        def fitted(strength: float) -> FittedLinear:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model = self.estimator(strength).fit(train, list(task.numbered_labels()))
            weights, bias = model.coef_, model.intercept_
            if len(weights) == 1:  # two classes share one score
                weights, bias = np.r_[-weights, weights], np.r_[-bias, bias]
            return FittedLinear(vectorizers, weights.T, bias, task.labels, strength)

        gold = [example.labels for example in task.dev]
        return max(
            map(fitted, self.strengths), key=lambda f: headline(task.kind, gold, f.best(dev))
        )


class TfidfSystem(LinearSystem):
    units = ("words",)

    type: Literal["tfidf"]
    strengths: tuple[PositiveFloat, ...] = Field((1, 3, 10, 30, 100), min_length=1)
    """The values of logistic regression's C from which dev chooses."""

    def estimator(self, strength: float) -> Any:
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(max_iter=300)
        is_renamed = hasattr(model, "alpha")  # since scikit-learn 1.10
        return model.set_params(**{"alpha": 1 / strength} if is_renamed else {"C": strength})


class SvmSystem(LinearSystem):
    units = ("words", "characters")

    type: Literal["svm"]
    strengths: tuple[PositiveFloat, ...] = Field((0.03, 0.1, 0.3, 1, 3), min_length=1)
    """The values of the linear SVM's C from which dev chooses."""

    def estimator(self, strength: float) -> Any:
        from sklearn.svm import LinearSVC

        return LinearSVC(C=strength, random_state=0)


@dataclasses.dataclass(frozen=True)
class FittedLinear:
    vectorizers: dict[str, Any]
    weights: np.ndarray
    bias: np.ndarray
    labels: list[str]
    strength: float

    def predict(self, inputs: Sequence[Inputs]) -> list[Labels]:
        return self.best(_features(self.vectorizers, inputs))

    def best(self, features: Any) -> list[Labels]:
        return [(self.labels[n],) for n in (features @ self.weights + self.bias).argmax(axis=1)]

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        return {"strength": self.strength}

    def save(self, folder: Path) -> None:
        terms = {unit: list(v.get_feature_names_out()) for unit, v in self.vectorizers.items()}
        arrays = {unit: vectorizer.idf_ for unit, vectorizer in self.vectorizers.items()}
        about = {"labels": self.labels, "strength": self.strength, "terms": terms}
        save_fitted(folder, about, {**arrays, "weights": self.weights, "bias": self.bias})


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
