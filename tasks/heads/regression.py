"""A number for a text, trained by squared error on standardised targets."""

import dataclasses
from typing import ClassVar, Self

import numpy as np
from jaxtyping import Array

from bert_flax.model.blocks import Params
from tasks.datasets.task import Task
from tasks.heads.head import Head, Logits, Scored, Targets
from tasks.labels.example import Labels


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
