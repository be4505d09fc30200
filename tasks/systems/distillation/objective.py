"""A student's objective, and its training data: a mixture of soft labels and gold labels."""

import dataclasses
import math
from typing import Self

import numpy as np
from jaxtyping import Array

from bert_flax.model.blocks import Params
from tasks.datasets.task import Task
from tasks.heads.head import Logits
from tasks.systems.distillation.soft_labels import SoftLabels
from tasks.systems.fitting.objective import HeadBatch, HeadObjective

GOLD_SHARE = 0.15  # the training set is repeated until it makes up this share of an epoch
_MOST_REPEATS = 10


@dataclasses.dataclass(frozen=True)
class Distillation(HeadObjective):
    def total(self, params: Params, logits: Logits, batch: HeadBatch) -> Array:
        assert batch.targets is not None
        return self.head.soft_loss(params, logits, batch.scored, batch.targets)


@dataclasses.dataclass(frozen=True)
class Mixture(SoftLabels):
    """A student's data for one epoch: the repeated training set, then the teacher's labels."""

    @classmethod
    def of(cls, task: Task, taught: SoftLabels) -> Self:
        gold = SoftLabels.of_gold(task)
        return cls.joined([gold] * gold_repeats(len(gold.inputs), len(taught.inputs)) + [taught])

    def targets(self, places: np.ndarray) -> np.ndarray:
        return self.rows[places].toarray()


def gold_repeats(gold: int, taught: int) -> int:
    """How often to repeat `gold` training items beside `taught` items that a teacher labelled."""
    return min(_MOST_REPEATS, max(1, math.ceil(GOLD_SHARE / (1 - GOLD_SHARE) * taught / gold)))
