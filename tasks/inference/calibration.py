"""Calibration on the dev set: from a model's confidence to the probability that it is right."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from bert_flax import files
from bert_flax.files import Path
from tasks.inference.decoding import Model, Prediction, sigmoid
from tasks.kinds import Kind
from tasks.kinds.example import Labels

if TYPE_CHECKING:
    from tasks.data.task import Task

VERSION = 1
FILE = "calibration.json"

_TINY = 1e-7  # float32 cannot tell a probability that is nearer to 1 from 1 itself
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
        right, wrong = sum(is_right), len(is_right) - sum(is_right)
        targets = np.where(is_right, (right + 1) / (right + 2), 1 / (wrong + 2))
        # A weak prior at the model's own confidence settles what a small dev set leaves open.
        features, identity = _features(log_confidences), np.array([1.0, 1, 0])
        precision = np.array([1, 1, 0.01])

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            logits, pull = features @ weights, precision * (weights - identity)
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

    @classmethod
    def learn(
        cls,
        kind: Kind,
        labels: Sequence[str],
        gold: Sequence[Labels],
        predictions: Sequence[Prediction],
    ) -> Self:
        """From the dev set's `gold` labels, and the model's predictions for it."""
        whole, of_spans, spans = _log_confidences(kind, labels, predictions)
        if not kind.has_classes:
            truth = np.array(gold, float).ravel()
            errors = np.array([one.labels for one in predictions], float).ravel() - truth
            margin = float(f"{truth.std() / 2:.2g}")
            return cls(Curve.learn(whole, (abs(errors) <= margin).tolist()), Curve(), margin)
        pairs = [(set(kind.spans(truth)), found) for truth, found in zip(gold, spans, strict=True)]
        return cls(
            Curve.learn(whole, [true == set(found) for true, found in pairs]),
            Curve.learn(of_spans, [span in true for true, found in pairs for span in found]),
        )

    @classmethod
    def on_dev(cls, model: Model, task: "Task") -> Self:
        inputs, gold = zip(*task.dev, strict=True)
        return cls.learn(task.kind, task.labels, gold, model.decode(inputs))

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = files.read_json(folder / FILE, version=VERSION)
        try:
            whole, span = (Curve(*map(float, stored[key])) for key in ("whole", "span"))
            return cls(whole, span, stored["margin"])
        except (KeyError, TypeError, ValueError):
            raise files.Damaged(f"{folder / FILE} is damaged.") from None

    def save(self, folder: Path) -> None:
        files.write_json(folder / FILE, vars(self), version=VERSION)

    def scores(
        self, kind: Kind, labels: Sequence[str], predictions: Sequence[Prediction]
    ) -> list[tuple[float, list[float]]]:
        """For each prediction, its own score and that of each of its `kind.spans`."""
        whole, of_spans, spans = _log_confidences(kind, labels, predictions)
        scores = iter(self.span(of_spans))
        by_prediction = (list(itertools.islice(scores, len(found))) for found in spans)
        return list(zip(self.whole(whole), by_prediction, strict=True))


def _features(log_confidences: np.ndarray) -> np.ndarray:
    logs = np.minimum(log_confidences, -_TINY)
    return np.stack([logs, -np.log(-np.expm1(logs)), np.ones_like(logs)], axis=-1)


def _log(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities.astype(float).clip(_TINY, 1))


def _log_confidences(
    kind: Kind, labels: Sequence[str], predictions: Sequence[Prediction]
) -> tuple[np.ndarray, np.ndarray, list[list[tuple[int, int, str]]]]:
    """The model's log probability of each whole answer and of every span, and the answers' spans.

    The spans' log probabilities are one flat array, in the order of the answers.
    """
    if not (kind.has_classes and predictions):  # a number comes with no confidence
        return np.full(len(predictions), np.log(0.5)), np.zeros(0), [[] for _ in predictions]
    column = {label: number for number, label in enumerate(labels)}
    spans = [list(kind.spans(one.labels)) for one in predictions]
    marginals = np.concatenate([one.probabilities for one in predictions])
    if kind.has_trees:  # the last two columns are the probabilities of the head and the relation
        arcs = [_log(one.probabilities[:, -2:]).sum(axis=1) for one in predictions]
        return np.array([one.sum() for one in arcs]), np.concatenate(arcs), spans
    chosen = np.array([column[label] for one in predictions for label in one.labels], int)
    sizes = np.array([len(one.labels) for one in predictions])
    owners = np.repeat(np.arange(len(sizes)), sizes)
    if kind.several_labels:
        agreement = 1 - marginals
        agreement[owners, chosen] = marginals[owners, chosen]
        return _log(agreement).sum(axis=1), _log(marginals[owners, chosen]), spans

    conditionals = marginals
    if predictions[0].conditionals is not None:
        conditionals = np.concatenate([np.asarray(one.conditionals) for one in predictions])
    steps = _log(conditionals[np.arange(len(chosen)), chosen])
    so_far, ends = np.cumsum(steps), np.cumsum(sizes)
    # Each span's first word, the word after it, and the tag with which that would have gone on.
    rows = [
        (first + start, first + end, column.get(kind.inner_tag(label), -1) if end < size else -1)
        for found, first, size in zip(spans, (ends - sizes).tolist(), sizes.tolist(), strict=True)
        for start, end, label in found
    ]
    start, end, inner = np.array(rows, int).reshape(-1, 3).T
    of_spans = _log(marginals[start, chosen[start]]) + so_far[end - 1] - so_far[start]
    may_go_on = inner >= 0
    of_spans[may_go_on] += _log(1 - conditionals[end[may_go_on], inner[may_go_on]])
    return np.bincount(owners, steps, len(sizes)), of_spans, spans
