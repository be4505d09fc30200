"""Loss and accuracy on the held-out documents."""

import collections
import functools

import jax
import numpy as np

from bert_flax.data.batches import Batch, Examples
from bert_flax.model.bert import Params
from bert_flax.training.config import Phase
from bert_flax.training.mesh import place_batch
from bert_flax.training.step import Steps

SEED = 0  # the same pairs and masks for every run, so that their losses compare


class HeldOut:
    def __init__(self, steps: Steps, phase: Phase, examples: Examples) -> None:
        self._evaluate = steps.lower_evaluate(phase).compile()
        self._examples, self._mesh = examples, steps.mesh
        self._size = phase.batch_size // phase.accumulate
        self._count = min(steps.config.held_out.examples, examples.epoch_size)

    def __call__(self, params: Params) -> dict[str, float]:
        sums: dict[str, float] = collections.defaultdict(float)
        for start in range(0, self._count, self._size):
            batch = place_batch(functools.partial(self._rows, start), self._size, self._mesh)
            for name, value in jax.device_get(self._evaluate(params, batch)).items():
                sums[name] += float(value)
        masks, examples = max(sums["masks"], 1), sums["examples"]
        mlm_loss, nsp_loss = sums["mlm_loss"] / masks, sums["nsp_loss"] / examples
        return {
            "loss": mlm_loss + nsp_loss,
            "mlm_loss": mlm_loss,
            "nsp_loss": nsp_loss,
            "mlm_accuracy": 100 * sums["mlm_correct"] / masks,
            "nsp_accuracy": 100 * sums["nsp_correct"] / examples,
            "examples": int(examples),
        }

    def _rows(self, start: int, first: int, count: int) -> Batch:
        batch = self._examples.batch(start + first, count)
        beyond = start + first + np.arange(count) >= self._count
        batch.present[beyond] = batch.scored[beyond] = False
        return batch
