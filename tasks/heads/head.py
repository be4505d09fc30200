"""The base class of the heads."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import Array, Bool, Float, Shaped

from bert_flax.model.blocks import Params
from tasks.datasets.task import Task
from tasks.labels.example import Example, Inputs, Labels
from tasks.serving.decoding import Decoder, Decoding
from tasks.serving.readings import Reading, Texts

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
    takes_linear: ClassVar[bool] = True  # whether a baseline's scores can be added to its logits
    # The name of the transformers class, after `BertFor`. None exports the bare encoder.
    architecture: ClassVar[str | None] = "SequenceClassification"
    problem_type: ClassVar[str | None] = None  # in config.json, where transformers cannot infer it
    # For each weight that `init` creates, its name in the subfolder that stores it beside the
    # export.
    export_names: ClassVar[Mapping[str, str]] = {}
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

    def places(self, inputs: Sequence[Inputs]) -> list[int]:
        """The number of places in each example."""
        return [len(one) if self.labels_words else 1 for one in inputs]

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
        return np.concatenate([self.targets(one.labels) for one in examples]).__getitem__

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
