"""Calibration on the dev set: from a model's confidence to the probability that it is right."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pydantic

from bert_flax import files
from bert_flax.files import Path
from tasks.inference.decoding import sigmoid
from tasks.inference.model import Labeller, Prediction
from tasks.kinds import Kind
from tasks.kinds.example import Inputs, Labels
from tasks.kinds.kind import TINY
from tasks.kinds.styles import STYLES

if TYPE_CHECKING:
    from tasks.data.task import Task

VERSION = 1
FILE = "calibration.json"

_DECIMALS = 4


class Curve(NamedTuple):
    """Beta calibration (Kull et al. 2017): `sigmoid(a log p - b log(1 - p) + c)`, with a, b >= 0.

    With nothing to learn from, it gives 0.5.
    """

    a: float = 0
    b: float = 0
    c: float = 0
    ceiling: float = 1  # the highest score on dev, beyond which the curve is not trusted

    @classmethod
    def learn(cls, log_confidences: np.ndarray, is_right: Sequence[bool]) -> Self:
        from scipy.optimize import minimize

        if not len(is_right):
            return cls()
        # Platt's targets: n right answers out of n earn (n + 1) / (n + 2), and not 1.
        right = sum(is_right)
        wrong = len(is_right) - right
        targets = np.where(is_right, (right + 1) / (right + 2), 1 / (wrong + 2))
        # A weak prior at the model's own confidence settles what a small dev set leaves open.
        features = _features(log_confidences)
        identity = np.array([1.0, 1, 0])
        precision = np.array([1, 1, 0.01])

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            logits = features @ weights
            pull = precision * (weights - identity)
            value = (np.logaddexp(0, logits) - targets * logits).sum()
            slope = (sigmoid(logits) - targets) @ features
            return value + pull @ (weights - identity) / 2, slope + pull

        bounds = [(0, None), (0, None), (None, None)]
        found = minimize(loss, np.zeros(3), jac=True, bounds=bounds, tol=1e-12).x
        ceiling = min(sigmoid(features @ found).max(), (right + 1) / (right + 2))
        return cls(*np.round([*found, ceiling], 6).tolist())

    def __call__(self, log_confidences: np.ndarray) -> list[float]:
        scores = sigmoid(_features(log_confidences) @ np.array([self.a, self.b, self.c]))
        return np.minimum(scores, self.ceiling).round(_DECIMALS).tolist()


@dataclasses.dataclass(frozen=True)
class Calibration:
    whole: Curve  # for all the labels of a text or sentence together
    span: Curve  # for an entity, a word's tag or arc, or one of a text's labels
    margin: float | None = None  # a number is right if it is this near the truth
    # By style of typing. An item that may be typed so gets no more than this gives it.
    typed: Mapping[str, "Calibration"] = dataclasses.field(default_factory=dict)

    @classmethod
    def learn(
        cls,
        kind: Kind,
        labels: Sequence[str],
        gold: Sequence[Labels],
        predictions: Sequence[Prediction],
    ) -> Self:
        """From the dev set's `gold` labels, and the model's predictions for it."""
        whole, of_spans = kind.log_confidences(labels, predictions)
        if not kind.has_classes:
            truth = np.array(gold, float).ravel()
            errors = np.array([one.labels for one in predictions], float).ravel() - truth
            margin = float(f"{truth.std() / 2:.2g}")
            return cls(Curve.learn(whole, (abs(errors) <= margin).tolist()), Curve(), margin)
        wholes_right = []
        spans_right = []
        for answer, prediction in zip(gold, predictions, strict=True):
            true = set(kind.spans(answer))
            predicted = list(kind.spans(prediction.labels))
            wholes_right.append(true == set(predicted))
            spans_right += [span in true for span in predicted]
        return cls(Curve.learn(whole, wholes_right), Curve.learn(of_spans, spans_right))

    @classmethod
    def on_dev(cls, model: Labeller, task: "Task") -> Self:
        inputs, gold = zip(*task.dev, strict=True)
        return cls.learn(task.kind, task.labels, gold, model.decode(inputs))

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = files.read_json(folder / FILE, version=VERSION)
        try:
            return pydantic.TypeAdapter(cls).validate_python(stored)
        except pydantic.ValidationError:
            raise files.Damaged(f"{folder / FILE} is damaged.") from None

    def save(self, folder: Path) -> None:
        files.write_json(folder / FILE, dataclasses.asdict(self), version=VERSION)

    def scores(
        self,
        kind: Kind,
        labels: Sequence[str],
        predictions: Sequence[Prediction],
        inputs: Sequence[Inputs] = (),
    ) -> list[tuple[float, list[float]]]:
        """For each prediction, its own score and that of each of its `kind.spans`."""
        if not predictions:
            return []
        whole, of_spans = kind.log_confidences(labels, predictions)
        counts = [len(list(kind.spans(prediction.labels))) for prediction in predictions]
        whole_scores = np.array(self.whole(whole))
        span_scores = np.array(self.span(of_spans))
        texts = [(" ".join(item),) for item in inputs]
        for name, curves in self.typed.items() if texts else ():
            is_typed = np.array([STYLES[name](text) == text for text in texts])
            if is_typed.any():
                np.minimum(whole_scores, curves.whole(whole), out=whole_scores, where=is_typed)
                spans = is_typed.repeat(counts)
                np.minimum(span_scores, curves.span(of_spans), out=span_scores, where=spans)
        scores = iter(span_scores.tolist())
        by_prediction = (list(itertools.islice(scores, count)) for count in counts)
        return list(zip(whole_scores.tolist(), by_prediction, strict=True))


def _features(log_confidences: np.ndarray) -> np.ndarray:
    logs = np.minimum(log_confidences, -TINY)
    return np.stack([logs, -np.log(-np.expm1(logs)), np.ones_like(logs)], axis=-1)
