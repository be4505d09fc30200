"""A fine-tuned encoder and a linear model, whose scores are added with weights fitted on dev.

With little labelled data the two complement each other: the encoder has read the corpus, and the
linear model has a weight for every spelling in the training set.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self, cast

import jax
import numpy as np
from jaxtyping import Array

from bert_flax import files
from bert_flax.files import Path
from bert_flax.model.blocks import Params
from tasks.data.task import Task
from tasks.inference.decoding import Decoder, Prediction, weighted_sum
from tasks.kinds.example import Inputs, Labels
from tasks.systems.fine_tuned import FittedBert
from tasks.systems.heads.head import Crf, Head, Scored, Targets
from tasks.systems.linear import FittedLinear, SvmSystem
from tasks.systems.perceptron import FittedPerceptron, PerceptronSystem
from tasks.systems.system import Workspace

Linear = FittedLinear | FittedPerceptron
Scores = Sequence[np.ndarray]  # for each example, a row for each place

VERSION = 1
_OFFSETS: tuple[float, ...] = (0, 0.5, -0.5, 1, 1.5, 2, 3)  # a tie goes to the earlier
_MOST_PLACES = 40_000  # of dev, which is plenty to fit two weights
_MOST_TRANSITIONS = 2_000_000  # limits a CRF's [sentences, tags, tags] array at each word
_MOST_WORDS = 64
_FEWEST_SENTENCES = 32


def linear_system(labels_words: bool, has_corpus: bool = False) -> SvmSystem | PerceptronSystem:
    if labels_words:
        return PerceptronSystem(type="perceptron")
    return SvmSystem(type="svm", stems=has_corpus)


@dataclasses.dataclass(frozen=True)
class WithLinear:
    encoder: FittedBert
    linear: Linear
    weights: tuple[float, float] = (1, 0)  # of the encoder's scores and of the linear model's
    offset: float = 0  # added to every score, for regression and multilabel tasks
    chosen: dict[str, float] = dataclasses.field(default_factory=dict)

    @classmethod
    def fit(cls, encoder: FittedBert, linear: Linear, task: Task) -> Self:
        """Fit the weights by maximum likelihood on dev, which is steadier than by its score."""
        alone = cls(encoder, linear)
        inputs, gold = zip(*task.dev, strict=True)
        scores = alone._scores(inputs)
        if task.kind.has_classes:
            weights, share = alone._maximum_likelihood(scores, gold)
            offsets = _OFFSETS if task.kind.several_labels else _OFFSETS[:1]
        else:
            weights, share, intercept = _least_squares(scores, gold)
            offsets = (intercept,)

        def on_dev(model: WithLinear) -> float:
            return task.kind.headline(gold, [one.labels for one in model._decode(scores, False)])

        chosen = {"linear_weight": round(share, 3), "dev_without_linear": on_dev(alone)}
        models = [cls(encoder, linear, weights, offset, chosen) for offset in offsets]
        return max(models, key=on_dev) if len(models) > 1 else models[0]

    @classmethod
    def load(cls, encoder: FittedBert, folder: Path, run: Workspace) -> Self:
        linear = linear_system(encoder.head.labels_words).load(folder / "linear", run)
        about = files.read_json(folder / "linear" / "sum.json", version=VERSION)
        return cls(encoder, cast(Linear, linear), tuple(about["weights"]), about["offset"])

    def save(self, folder: Path) -> None:
        self.encoder.save(folder)
        self.linear.save(folder / "linear")
        about = {"weights": self.weights, "offset": self.offset}
        files.write_json(folder / "linear" / "sum.json", about, version=VERSION)

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        return self.encoder.describe(inputs) | self.chosen

    def predict(self, inputs: Sequence[Inputs], batch_size: int = 32) -> list[Labels]:
        return [one.labels for one in self.decode(inputs, batch_size, probabilities=False)]

    def decode(
        self, inputs: Sequence[Inputs], batch_size: int = 32, probabilities: bool = True
    ) -> list[Prediction]:
        return self._decode(self._scores(inputs, batch_size), probabilities)

    def _scores(self, inputs: Sequence[Inputs], batch_size: int = 32) -> Scores:
        """The two models' scores, side by side in a last axis."""
        pairs = zip(
            self.encoder.logits(inputs, batch_size), self.linear.scores(inputs), strict=True
        )
        return [np.stack(pair, axis=-1, dtype=np.float32) for pair in pairs]

    def _head(self) -> tuple[Head, Params]:
        """The head that decodes the sum, and both models' transitions stacked as in `_scores`."""
        if not isinstance(self.linear, FittedPerceptron):
            return self.encoder.head, {}
        # The perceptron has no scores for the end of a sentence.
        linear = np.pad(self.linear.transitions, ((0, 0), (0, 1)))
        encoder = self.encoder.params.get("crf", 0 * linear)
        return Crf(self.encoder.head.labels), {"crf": np.stack([encoder, linear], axis=-1)}

    @property
    def decoder(self) -> Decoder:
        head, params = self._head()
        transitions = params["crf"] @ np.array(self.weights, np.float32) if params else None
        return Decoder(head.labels, head.problem_type, transitions)

    def _decode(self, scores: Scores, probabilities: bool) -> list[Prediction]:
        encoder, linear = ([pair[..., side] for pair in scores] for side in (0, 1))
        return self.decoder(weighted_sum(encoder, linear, self.weights, self.offset), probabilities)

    def _maximum_likelihood(
        self, scores: Scores, gold: Sequence[Labels]
    ) -> tuple[tuple[float, float], float]:
        """The weights, and the linear model's share of the spread of the sum."""
        from scipy.optimize import minimize

        head, params = self._head()
        if head.problem_type is None:  # a softmax gives no likelihood to a label that train lacks
            known = [n for n, labels in enumerate(gold) if set(labels) <= head.label_ids.keys()]
            if not known:
                return (1, 0), 0
            scores, gold = [scores[n] for n in known], [gold[n] for n in known]
        step = -(-sum(map(len, scores)) // _MOST_PLACES)
        if head.labels_words:
            most = max(_FEWEST_SENTENCES, _MOST_TRANSITIONS // len(head.labels) ** 2)
            step = max(step, -(-len(scores) // most))
        scores, targets = scores[::step], list(map(head.targets, gold[::step]))
        shape = len(scores), _MOST_WORDS if head.labels_words else 1
        logits, scored = _padded(scores, *shape)
        dev = params, logits, scored, _padded(targets, *shape)[0]
        rows = logits[scored]
        if head.problem_type is None:  # a softmax sees only the differences between labels
            rows = rows - rows.mean(axis=1, keepdims=True)
        units = np.sqrt(np.square(rows, dtype=float).mean(axis=(0, 1))).clip(min=1e-9)
        uniform_loss = float(_loss(head, np.zeros(2, np.float32), *dev)[0]) or 1

        def loss(sizes: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = _loss(head, np.float32(sizes / units), *dev)
            # Without this L2 penalty, the weights would grow without end if dev has no mistake.
            penalty = 1e-5 * sizes
            total = float(value) / uniform_loss + penalty @ sizes
            return total, gradient / units / uniform_loss + 2 * penalty

        sizes = minimize(loss, np.ones(2), jac=True, bounds=[(0, None)] * 2, tol=1e-9).x
        if not sizes.any():  # on this dev neither is better than chance
            return (1, 0), 0
        return tuple((sizes / units).tolist()), float(sizes[1] / sizes.sum())


def _least_squares(
    scores: Scores, gold: Sequence[Labels]
) -> tuple[tuple[float, float], float, float]:
    """For regression: the two weights, the linear model's share, and the intercept."""
    from sklearn.linear_model import LinearRegression

    pairs = np.array(scores, float).reshape(-1, 2)
    # A model that gives nearly one number for all texts would get a weight too large for float32.
    is_varied = pairs.std(axis=0) > 1e-3 * pairs.std(axis=0).max()
    line = LinearRegression(positive=True).fit(pairs * is_varied, np.array(gold, float).ravel())
    sizes = line.coef_ * pairs.std(axis=0)
    if not sizes.any():
        return (1, 0), 0, 0
    return tuple(line.coef_.tolist()), float(sizes[1] / sizes.sum()), float(line.intercept_)


def _padded(examples: Scores, rows: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """A batch, and which of its places are real. Longer examples are cut."""
    batch = np.zeros((rows, width, *examples[0].shape[1:]), examples[0].dtype)
    scored = np.zeros((rows, width), bool)
    for row, example in enumerate(examples):
        batch[row, : len(example)], scored[row, : len(example)] = example[:width], True
    return batch, scored


@functools.partial(jax.jit, static_argnums=0)
@functools.partial(jax.value_and_grad, argnums=1)
def _loss(
    head: Head, weights: Array, params: Params, logits: Array, scored: Scored, targets: Targets
) -> Array:
    params, logits = jax.tree.map(lambda pair: (pair * weights).sum(axis=-1), (params, logits))
    return head.loss(params, logits, scored, targets)
