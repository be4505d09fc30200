"""Weights for a sum of several models' logits, fitted on dev.

They are fitted by maximum likelihood, which is steadier than by the score.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from bert_flax.model.blocks import Params
from tasks.data.task import Task
from tasks.inference.decoding import stacked_transitions, weighted_sum
from tasks.inference.model import Model, Prediction, Scores
from tasks.kinds import Problem
from tasks.systems.fine_tuned import HEADS
from tasks.systems.heads import Crf, Head, Scored, Targets

FOLDS = 5
# A model must raise dev's log likelihood by this much, which one more weight does half of by chance
# (Akaike 1974), and lower the loss by this share.
_LEAST_GAIN = 1.0
_LEAST_SHARE = 0.005
_OFFSETS: tuple[float, ...] = (0, 0.5, -0.5, 1, 1.5, 2, 3)  # a tie goes to the earlier
_MOST_PLACES = 40_000  # of dev, which is plenty to fit a few weights
_MOST_TRANSITIONS = 2_000_000  # limits a CRF's [sentences, tags, tags] array at each word
_MOST_WORDS = 64
_FEWEST_SENTENCES = 32


class Weights(NamedTuple):
    values: list[float]  # of each model, for `weighted_sum`
    offset: float  # added to every logit, in regression and multilabel tasks
    shares: list[float]  # each model's, of the spread of the sum
    loss: float = 0  # the negative log likelihood

    @classmethod
    def only(cls, model: int, count: int) -> "Weights":
        chosen = np.eye(count)[model].tolist()
        return cls(chosen, 0, chosen)

    @property
    def used(self) -> list[int]:
        return np.flatnonzero(self.values).tolist()


class Weigher:
    """Tries weights on dev, which each model reads only once. Each must have a `Decoder`."""

    def __init__(self, models: Sequence[Model], task: Task) -> None:
        self._task = task
        self._models = models
        inputs = [example.inputs for example in task.dev]
        self._by_scorer = [[scorer.logits(inputs) for scorer in model.scorers] for model in models]
        by_item = zip(*map(Model.combine, models, self._by_scorer), strict=True)
        logits = [np.stack(rows, axis=-1, dtype=np.float32) for rows in by_item]
        if task.kind.problem is Problem.NUMBER:
            self._solver: _Likelihood | _LeastSquares = _LeastSquares(task, logits)
        else:
            self._solver = _Likelihood(task, logits, stacked_transitions(models))
        self._all = np.ones(len(inputs), bool)

    def of_all(self) -> Weights:
        return self._fit(self._all, range(len(self._models)))

    def best(self, items: np.ndarray | None = None) -> tuple[Weights, dict[int, Weights]]:
        """The weights, with 0 for each model that adds nothing. `items` marks a part of dev.

        For each model that is left, it also gives the weights of the others alone.
        """
        items = self._all if items is None else items
        weights = self._fit(items, range(len(self._models)))
        while len(weights.used) > 1:
            used = weights.used
            without = {left: self._fit(items, [n for n in used if n != left]) for left in used}
            fewer = min(without.values(), key=lambda other: other.loss)
            if fewer.loss - weights.loss > max(_LEAST_GAIN, _LEAST_SHARE * weights.loss):
                return weights, without
            weights = fewer
        return weights, {}

    def cross_fitted(self) -> list[Prediction]:
        """Predictions for dev, each from members and weights that other items have chosen."""
        numbers = np.arange(len(self._all))
        # Neighbouring sentences share names, and texts may be sorted by class.
        folds = numbers * FOLDS // len(numbers) if self._task.kind.labels_words else numbers % FOLDS
        predictions: dict[int, Prediction] = {}
        for fold in np.unique(folds):
            weights, _ = self.best(folds != fold)
            answers = self.decode(weights, folds == fold)
            predictions.update(zip(numbers[folds == fold].tolist(), answers, strict=True))
        return [predictions[number] for number in range(len(numbers))]

    def score(self, weights: Weights, items: np.ndarray | None = None) -> float:
        items = self._all if items is None else items
        gold = [example.labels for example in itertools.compress(self._task.dev, items)]
        predictions = self.decode(weights, items, probabilities=False)
        return self._task.kind.headline(gold, [prediction.labels for prediction in predictions])

    def _fit(self, items: np.ndarray, used: Sequence[int]) -> Weights:
        """If these items show nothing, the first model gets all the weight."""
        is_used = np.isin(np.arange(len(self._models)), used)
        values, spreads, offset, loss = self._solver.fit(items, is_used)
        if not spreads.any():
            return Weights.only(used[0], len(self._models))._replace(loss=loss)
        weights = Weights(values.tolist(), offset, (spreads / spreads.sum()).tolist(), loss)
        if self._task.kind.problem is not Problem.CLASSES:
            return weights
        shifted = (weights._replace(offset=offset) for offset in _OFFSETS)
        return max(shifted, key=lambda option: self.score(option, items))

    def decode(
        self, weights: Weights, items: np.ndarray | None = None, probabilities: bool = True
    ) -> list[Prediction]:
        items = self._all if items is None else items
        model = weighted_sum(self._models, weights.values, weights.offset)
        by_scorer = itertools.chain.from_iterable(self._by_scorer)
        logits = model.combine([list(itertools.compress(rows, items)) for rows in by_scorer])
        return model.decoder(logits, probabilities)


class _Solution(NamedTuple):
    weights: np.ndarray
    spreads: np.ndarray  # that each weight gives its model's logits
    offset: float
    loss: float


class _Likelihood:
    def __init__(
        self, task: Task, logits: Sequence[Scores], transitions: np.ndarray | None
    ) -> None:
        """`logits` are [places, labels, models] for each item of dev."""
        head_type = HEADS[task.kind.problem] if transitions is None else Crf
        head = self._head = head_type.for_task(task)
        self._params = {} if transitions is None else {"crf": transitions}
        gold = [example.labels for example in task.dev]
        is_softmax = head.problem_type is None
        # A softmax gives no likelihood to a label that train lacks.
        known = head.label_ids.keys()
        items = [n for n, labels in enumerate(gold) if set(labels) <= known or not is_softmax]
        step = max(1, -(-sum(map(len, logits)) // _MOST_PLACES))
        if head.labels_words:
            most = max(_FEWEST_SENTENCES, _MOST_TRANSITIONS // len(head.labels) ** 2)
            step = max(step, -(-len(items) // most))
        self._items = items[::step]
        if not items:
            return
        width = min(_MOST_WORDS, max(map(len, logits)))
        self._logits, self._scored = _padded([logits[n] for n in self._items], width)
        self._targets, _ = _padded([head.targets(gold[n]) for n in self._items], width)
        rows = self._logits[self._scored]
        if is_softmax:  # it sees only the differences between labels
            rows = rows - rows.mean(axis=1, keepdims=True)
        self._units = np.sqrt(np.square(rows, dtype=float).mean(axis=(0, 1))).clip(min=1e-9)

    def fit(self, items: np.ndarray, is_used: np.ndarray) -> _Solution:
        from scipy.optimize import minimize

        zeros = np.zeros(len(is_used), np.float32)
        if not items[self._items].any():
            return _Solution(zeros, zeros, 0, 0)
        scored = self._scored & items[self._items, None]
        dev = jax.device_put((self._params, self._logits, scored, self._targets))
        uniform_loss = float(_loss(self._head, zeros, *dev)[0]) or 1

        def loss(spreads: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = _loss(self._head, np.float32(spreads / self._units), *dev)
            # Without this L2 penalty, the weights would grow without end if dev has no mistake.
            penalty = 1e-5 * spreads
            total = float(value) / uniform_loss + penalty @ spreads
            return total, np.asarray(gradient) / self._units / uniform_loss + 2 * penalty

        bounds = [(0, None if used else 0) for used in is_used]
        solution = minimize(loss, is_used.astype(float), jac=True, bounds=bounds, tol=1e-6)
        nats = solution.fun * uniform_loss
        if self._head.problem_type:  # its loss is the mean over the labels
            nats *= len(self._head.labels)
        return _Solution(solution.x / self._units, solution.x, 0, nats)


class _LeastSquares:
    def __init__(self, task: Task, logits: Sequence[Scores]) -> None:
        self._values = np.array(logits, float).reshape(len(logits), -1)
        self._gold = np.array([example.labels for example in task.dev], float).ravel()

    def fit(self, items: np.ndarray, is_used: np.ndarray) -> _Solution:
        from sklearn.linear_model import LinearRegression

        if not items.any():
            return _Solution(0.0 * is_used, 0.0 * is_used, 0, 0)
        gold = self._gold[items]
        spreads = self._values[items].std(axis=0)
        # A model that gives nearly one number for all texts would get too large a weight.
        values = self._values[items] * (is_used & (spreads > 1e-3 * spreads.max()))
        line = LinearRegression(positive=True).fit(values, gold)
        variance = np.mean((line.predict(values) - gold) ** 2) + 1e-12
        loss = len(gold) / 2 * np.log(variance / (gold.var() + 1e-12))
        return _Solution(line.coef_, line.coef_ * spreads, float(line.intercept_), loss)


def _padded(examples: Sequence[Scores], width: int) -> tuple[np.ndarray, np.ndarray]:
    """A batch, and which of its places are real. Longer examples are cut."""
    batch = np.zeros((len(examples), width, *examples[0].shape[1:]), examples[0].dtype)
    scored = np.zeros(batch.shape[:2], bool)
    for row, example in enumerate(examples):
        batch[row, : len(example)] = example[:width]
        scored[row, : len(example)] = True
    return batch, scored


@functools.partial(jax.jit, static_argnums=0)
@functools.partial(jax.value_and_grad, argnums=1)
def _loss(
    head: Head, weights: Array, params: Params, logits: Array, scored: Scored, targets: Targets
) -> Any:
    params, logits = jax.tree.map(lambda stack: (stack * weights).sum(axis=-1), (params, logits))
    return head.loss(params, logits, scored, targets)
