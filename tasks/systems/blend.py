"""Adding the logits of several models, with weights that are fitted on dev."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array

from bert_flax import files
from bert_flax.files import Path
from bert_flax.model.blocks import Params
from tasks.data.task import Task
from tasks.inference.decoding import stacked_transitions, weighted_sum
from tasks.inference.model import Model, Scores
from tasks.kinds import Problem
from tasks.kinds.example import Inputs, Labels
from tasks.systems.fine_tuned import FittedBert
from tasks.systems.heads import Crf, Head, Scored, Targets
from tasks.systems.linear import SvmSystem
from tasks.systems.perceptron import PerceptronSystem
from tasks.systems.system import Fitted, Workspace

Stacked = Sequence[np.ndarray]  # for each example, [places, labels, models]

VERSION = 1
_OFFSETS: tuple[float, ...] = (0, 0.5, -0.5, 1, 1.5, 2, 3)  # a tie goes to the earlier
_MOST_PLACES = 40_000  # of dev, which is plenty to fit a few weights
_MOST_TRANSITIONS = 2_000_000  # limits a CRF's [sentences, tags, tags] array at each word
_MOST_WORDS = 64
_FEWEST_SENTENCES = 32


@dataclasses.dataclass(frozen=True)
class WithLinear(Fitted):
    """A fine-tuned encoder and a linear model.

    With little labelled data the two complement each other: the encoder has read the corpus, and
    the linear model has a weight for every spelling in the training set.
    """

    encoder: FittedBert
    linear: Fitted
    weights: Sequence[float]
    offset: float
    chosen: dict[str, float] = dataclasses.field(default_factory=dict)

    @classmethod
    def fit(cls, encoder: FittedBert, linear: Fitted, task: Task) -> Self:
        blend = fit_blend([encoder.export(), linear.export()], encoder.head, task)
        chosen = {
            "linear_weight": round(blend.shares[1], 3),
            "dev_without_linear": blend.first_alone,
        }
        return cls(encoder, linear, blend.weights, blend.offset, chosen)

    @classmethod
    def load(cls, encoder: FittedBert, folder: Path, run: Workspace) -> Self:
        is_tagger = encoder.head.labels_words
        system = PerceptronSystem(type="perceptron") if is_tagger else SvmSystem(type="svm")
        linear = system.load(folder / "linear", run)
        about = files.read_json(folder / "linear" / "sum.json", version=VERSION)
        weights = np.divide(about["weights"], [1, *linear.export().weights])  # stored by scorer
        return cls(encoder, linear, weights.tolist(), about["offset"])

    def export(self) -> Model:
        models = self.encoder.export(), self.linear.export()
        return weighted_sum(models, self.weights, self.offset)

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        return self.encoder.describe(inputs) | self.chosen

    def save(self, folder: Path) -> None:
        self.encoder.save(folder)
        self.linear.save(folder / "linear")
        about = {"weights": self.export().weights, "offset": self.offset}
        files.write_json(folder / "linear" / "sum.json", about, version=VERSION)


class Blend(NamedTuple):
    weights: list[float]  # of each model, for `weighted_sum`
    offset: float  # added to every logit, in regression and multilabel tasks
    shares: list[float]  # each model's, of the spread of the sum
    first_alone: float  # the first model's score on dev


def fit_blend(models: Sequence[Model], head: Head, task: Task) -> Blend:
    """Fit the weights by maximum likelihood on dev, which is steadier than by its score.

    `head` gives the likelihood. If dev shows nothing, the first model gets all the weight.
    """
    inputs, gold = zip(*task.dev, strict=True)
    by_scorer = [[scorer.logits(inputs) for scorer in model.scorers] for model in models]
    by_model = map(Model.combine, models, by_scorer)
    logits = [np.stack(rows, axis=-1, dtype=np.float32) for rows in zip(*by_model, strict=True)]

    def on_dev(weights: Sequence[float], offset: float) -> float:
        model = weighted_sum(models, weights, offset)
        sums = model.combine([scores for of_model in by_scorer for scores in of_model])
        predictions = model.decoder(sums, probabilities=False)
        return task.kind.headline(gold, [prediction.labels for prediction in predictions])

    offset = 0.0
    if task.kind.problem is Problem.NUMBER:
        weights, sizes, offset = _least_squares(logits, gold)
    else:
        weights, sizes = _maximum_likelihood(head, stacked_transitions(models), logits, gold)
    first = np.eye(len(models))[0]
    if not sizes.any():
        weights = sizes = first
        offset = 0.0
    if task.kind.problem is Problem.CLASSES:
        offset = max(_OFFSETS, key=functools.partial(on_dev, weights.tolist()))
    shares = sizes / sizes.sum()
    return Blend(weights.tolist(), offset, shares.tolist(), on_dev(first.tolist(), 0))


def _maximum_likelihood(
    head: Head, transitions: np.ndarray | None, scores: Stacked, gold: Sequence[Labels]
) -> tuple[np.ndarray, np.ndarray]:
    """The weights, and the spread that each gives its model's logits."""
    from scipy.optimize import minimize

    count = scores[0].shape[-1]
    params = {}
    if transitions is not None:
        head = Crf(head.labels)
        params["crf"] = transitions
    if head.problem_type is None:  # a softmax gives no likelihood to a label that train lacks
        known = [n for n, labels in enumerate(gold) if set(labels) <= head.label_ids.keys()]
        if not known:
            return np.zeros(count), np.zeros(count)
        scores = [scores[n] for n in known]
        gold = [gold[n] for n in known]
    step = -(-sum(map(len, scores)) // _MOST_PLACES)
    if head.labels_words:
        most = max(_FEWEST_SENTENCES, _MOST_TRANSITIONS // len(head.labels) ** 2)
        step = max(step, -(-len(scores) // most))
    width = _MOST_WORDS if head.labels_words else 1
    logits, scored = _padded(scores[::step], width)
    targets, _ = _padded(list(map(head.targets, gold[::step])), width)
    dev = params, logits, scored, targets
    rows = logits[scored]
    if head.problem_type is None:  # a softmax sees only the differences between labels
        rows = rows - rows.mean(axis=1, keepdims=True)
    units = np.sqrt(np.square(rows, dtype=float).mean(axis=(0, 1))).clip(min=1e-9)
    uniform_loss = float(_loss(head, np.zeros(count, np.float32), *dev)[0]) or 1

    def loss(sizes: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = _loss(head, np.float32(sizes / units), *dev)
        # Without this L2 penalty, the weights would grow without end if dev has no mistake.
        penalty = 1e-5 * sizes
        total = float(value) / uniform_loss + penalty @ sizes
        return total, gradient / units / uniform_loss + 2 * penalty

    sizes = minimize(loss, np.ones(count), jac=True, bounds=[(0, None)] * count, tol=1e-9).x
    return sizes / units, sizes


def _least_squares(scores: Stacked, gold: Sequence[Labels]) -> tuple[np.ndarray, np.ndarray, float]:
    """For regression: as `_maximum_likelihood`, and the intercept."""
    from sklearn.linear_model import LinearRegression

    values = np.array(scores, float).reshape(len(scores), -1)
    spreads = values.std(axis=0)
    # A model that gives nearly one number for all texts would get a weight too large for float32.
    is_varied = spreads > 1e-3 * spreads.max()
    line = LinearRegression(positive=True).fit(values * is_varied, np.array(gold, float).ravel())
    return line.coef_, line.coef_ * spreads, float(line.intercept_)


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
) -> Array:
    params, logits = jax.tree.map(lambda stack: (stack * weights).sum(axis=-1), (params, logits))
    return head.loss(params, logits, scored, targets)
