"""The heads: how the logits of a network are trained, decoded and exported."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, Shaped

from bert_flax.engine.step import cross_entropy
from bert_flax.model.blocks import Params
from tasks.data.task import Task
from tasks.inference.decoding import Decoder, Decoding
from tasks.inference.windows import Reading, SpanPairs, Texts, Words
from tasks.kinds.example import Example, Labels

# A place is where a label is read: a word, a word's first piece, or the one whole text.
Logits = Float[Array, "batch places labels"]
Scored = Bool[Array, "batch places"]
Targets = Shaped[Any, "batch places ..."]  # or a tuple of such arrays
# From place numbers, which count on through all the items, to the targets at those places.
TargetsAt = Callable[[np.ndarray], Any]


@dataclasses.dataclass(frozen=True)
class Head(abc.ABC):
    """How a network's logits are trained, decoded and exported.

    The network ends in a dense layer, `classifier`, with a logit for each of `labels`.
    """

    labels: tuple[str, ...]

    labels_words: ClassVar[bool] = False
    reading: ClassVar[type[Reading]] = Texts  # where an encoder's output is read
    # The name of the transformers class, after `BertFor`. None exports the bare encoder.
    architecture: ClassVar[str | None] = "SequenceClassification"
    problem_type: ClassVar[str | None] = None  # in config.json, where transformers cannot infer it
    # A head has a name only if transformers lacks some of its layers. Those `unexported` layers are
    # saved beside the export, along with the head's fields.
    name: ClassVar[str | None] = None
    unexported: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def for_task(cls, task: Task) -> Self:
        return cls(tuple(task.labels))

    @functools.cached_property
    def label_ids(self) -> dict[str, int]:
        return {label: number for number, label in enumerate(self.labels)}

    def init(self, width: int = 0, seed: int = 0) -> Params:
        """The initial weights of the head itself, if it has any, for a network of this width."""
        return {}

    def rate_factors(self, rate: float) -> Mapping[str, float]:
        """Multipliers of AdamW's learning rate, for the weights that need a different one."""
        return {}

    @abc.abstractmethod
    def targets(self, labels: Labels) -> np.ndarray:
        """An example's labels, with a row for each place."""

    def gold(self, examples: Sequence[Example]) -> TargetsAt:
        targets = np.concatenate([self.targets(example.labels) for example in examples])
        return targets.__getitem__

    @abc.abstractmethod
    def loss(self, params: Params, logits: Logits, scored: Scored, targets: Targets) -> Array:
        """The loss, summed over the scored places."""

    @abc.abstractmethod
    def soft_loss(self, params: Params, logits: Logits, scored: Scored, taught: Logits) -> Array:
        """As `loss`, but against a teacher's probabilities, or its values for regression."""

    def decoder(self, params: Params) -> Decoding:
        """What turns logits into labels. `params` are the weights that `finish` has returned."""
        return Decoder(self.labels, self.problem_type, params.get("crf"))

    def finish(self, params: Params) -> tuple[Self, Params]:
        """The head and weights to keep, once training is over."""
        return self, params


class TextSoftmax(Head):
    def targets(self, labels: Labels) -> np.ndarray:
        return np.array([self.label_ids[label] for label in labels], np.int32)

    def loss(self, params: Params, logits: Logits, scored: Scored, targets: Targets) -> Array:
        return (cross_entropy(logits, targets) * scored).sum()

    def soft_loss(self, params: Params, logits: Logits, scored: Scored, taught: Logits) -> Array:
        return (optax.softmax_cross_entropy(logits, taught) * scored).sum()


class WordSoftmax(TextSoftmax):
    labels_words = True
    reading = Words
    architecture = "TokenClassification"


class Sigmoids(Head):
    problem_type = "multi_label_classification"

    def targets(self, labels: Labels) -> np.ndarray:
        return np.array([[label in labels for label in self.labels]], np.float32)

    def loss(self, params: Params, logits: Logits, scored: Scored, targets: Targets) -> Array:
        return (optax.sigmoid_binary_cross_entropy(logits, targets).mean(axis=-1) * scored).sum()

    def soft_loss(self, params: Params, logits: Logits, scored: Scored, taught: Logits) -> Array:
        return self.loss(params, logits, scored, taught)


@dataclasses.dataclass(frozen=True)
class SquaredError(Head):
    # The training set's. Standardising lets one learning rate suit targets of any scale.
    mean: float = 0
    deviation: float = 1

    problem_type: ClassVar[str] = "regression"

    @classmethod
    def for_task(cls, task: Task) -> Self:
        values = np.array([float(example.labels[0]) for example in task.train])
        return cls(("value",), float(values.mean()), float(values.std()) or 1)

    def targets(self, labels: Labels) -> np.ndarray:
        return np.array([(float(labels[0]) - self.mean) / self.deviation], np.float32)

    def loss(self, params: Params, logits: Logits, scored: Scored, targets: Targets) -> Array:
        return ((logits[..., 0] - targets) ** 2 * scored).sum()

    def soft_loss(self, params: Params, logits: Logits, scored: Scored, taught: Logits) -> Array:
        return self.loss(params, logits, scored, (taught[..., 0] - self.mean) / self.deviation)

    def finish(self, params: Params) -> tuple[Self, Params]:
        """Fold the scale into the last layer, so that an export gives the task's own numbers."""
        layer = {name: weight * self.deviation for name, weight in params["classifier"].items()}
        layer["bias"] += self.mean
        return type(self)(self.labels), params | {"classifier": layer}


class SpanPairSoftmax(TextSoftmax):
    name = "span_pair"
    reading = SpanPairs
    architecture = None
    unexported = ("classifier",)


# A linear-chain conditional random field. It skips the places that are not `scored`.

Tags = Int[Array, "batch places"]
# The score of each label after each other. The last row and column stand for the sentence's
# boundary: its start and its end.
Transitions = Float[Array, "labels+1 labels+1"]

_TINY = 1e-30  # keeps the log of a label that no path reaches finite


class Crf(WordSoftmax):
    """Chooses a sentence's labels together. The network's logits are its emissions."""

    def init(self, width: int = 0, seed: int = 0) -> Params:
        return {"crf": np.zeros((len(self.labels) + 1,) * 2, np.float32)}

    def rate_factors(self, rate: float) -> Mapping[str, float]:
        # Transitions start at 0 and must grow to several units, while an encoder's weights move by
        # hundredths.
        return {"crf": 200}

    def loss(self, params: Params, logits: Logits, scored: Scored, targets: Targets) -> Array:
        return negative_log_likelihood(params["crf"], logits, scored, targets).sum()

    def soft_loss(self, params: Params, logits: Logits, scored: Scored, taught: Logits) -> Array:
        """The expected `loss`, if each word's label is drawn with the teacher's probabilities."""
        taught /= taught.sum(axis=-1, keepdims=True).clip(min=1e-9)  # tiny ones were dropped
        expected = _expected_path_score(params["crf"], logits, scored, taught)
        return (_log_partition(params["crf"], logits, scored) - expected).sum()


def negative_log_likelihood(
    transitions: Transitions, emissions: Logits, scored: Scored, tags: Tags
) -> Float[Array, "batch"]:
    all_paths = _log_partition(transitions, emissions, scored)
    return all_paths - _path_score(transitions, emissions, scored, tags)


def _log_partition(transitions: Transitions, emissions: Logits, scored: Scored) -> Array:
    """Each step is a matrix product of scaled probabilities, so no pair of labels needs an exp."""
    inner = transitions[:-1, :-1]
    likeliest = jax.lax.stop_gradient(inner.max(axis=0))
    moves = jnp.exp(inner - likeliest)

    def step(totals: Array, place: Any) -> tuple[Array, None]:
        emitted, is_scored, is_first = place
        top = jax.lax.stop_gradient(totals.max(axis=1, keepdims=True))
        arrived = jnp.matmul(jnp.exp(totals - top), moves, precision="highest")
        onward = jnp.log(arrived + _TINY) + top + likeliest
        onward = jnp.where(is_first, transitions[-1, :-1], onward)
        return jnp.where(is_scored, onward + emitted, totals), None

    firsts = scored & (scored.cumsum(axis=1) == 1)
    places = emissions.swapaxes(0, 1), scored.T[..., None], firsts.T[..., None]
    totals, _ = jax.lax.scan(step, jnp.zeros_like(emissions[:, 0]), places)
    ended = jax.nn.logsumexp(totals + transitions[:-1, -1], axis=1)
    return jnp.where(scored.any(axis=1), ended, transitions[-1, -1])


def _path_score(
    transitions: Transitions, emissions: Logits, scored: Scored, tags: Tags
) -> Float[Array, "batch"]:
    boundary = len(transitions) - 1
    path = jnp.pad(tags, ((0, 0), (1, 1)), constant_values=boundary)
    is_scored = jnp.pad(scored, ((0, 0), (1, 1)), constant_values=True)
    latest = jax.lax.cummax(is_scored * jnp.arange(path.shape[1]), axis=1)
    moves = transitions[jnp.take_along_axis(path, latest[:, :-1], axis=1), path[:, 1:]]
    emitted = (emissions * jax.nn.one_hot(tags, boundary)).sum(axis=-1)
    return (moves * is_scored[:, 1:]).sum(axis=1) + (emitted * scored).sum(axis=1)


def _expected_path_score(
    transitions: Transitions, emissions: Logits, scored: Scored, probabilities: Logits
) -> Float[Array, "batch"]:
    """The scored places of a row must come first, as they do in an encoder's batch."""
    boundary = jax.nn.one_hot(len(transitions) - 1, len(transitions))
    is_scored = jnp.pad(scored, ((0, 0), (1, 1)))[..., None]
    path = jnp.where(is_scored, jnp.pad(probabilities, ((0, 0), (1, 1), (0, 1))), boundary)
    moves = (jnp.matmul(path[:, :-1], transitions, precision="highest") * path[:, 1:]).sum(axis=-1)
    is_move = jnp.pad(scored, ((0, 0), (1, 0)), constant_values=True)
    emitted = (emissions * probabilities).sum(axis=-1)
    return (moves * is_move).sum(axis=1) + (emitted * scored).sum(axis=1)
