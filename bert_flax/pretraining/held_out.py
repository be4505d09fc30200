"""Loss and accuracy on the held-out documents."""

import collections
import functools

import jax
import numpy as np

from bert_flax.data.batches import Batch, Examples, Layout
from bert_flax.data.masking import MaskingConfig
from bert_flax.data.pairs import connected_share, has_pairs
from bert_flax.data.store import TokenStore
from bert_flax.engine.mesh import place_batch
from bert_flax.model.blocks import Params
from bert_flax.pretraining.config import Phase
from bert_flax.pretraining.objective import Steps
from bert_flax.vocab.tokenizer import Tokenizer


class HeldOut:
    """The same pairs and masks for every seed and recipe, so that their losses compare."""

    def __init__(self, steps: Steps, phase: Phase, store: TokenStore, tokenizer: Tokenizer) -> None:
        masking = MaskingConfig(whole_words=steps.config.masking.whole_words)
        # Pairs come only from documents of several sentences, so most of the text must be in those.
        is_fair = has_pairs(store) and connected_share(store) >= 0.5
        layout: Layout = "pairs" if is_fair else steps.config.layout
        self._examples = Examples(store, tokenizer, masking, phase.length, seed=0, layout=layout)
        self._mesh, self._size = steps.mesh, phase.batch_size // phase.accumulate
        self._count = min(steps.config.held_out.examples, self._examples.epoch_size)
        self._evaluate = steps.lower_evaluate(self._examples.blank(self._size)).compile()

    def __call__(self, params: Params) -> dict[str, float]:
        sums: dict[str, float] = collections.defaultdict(float)
        for start in range(0, self._count, self._size):
            batch = place_batch(functools.partial(self._rows, start), self._size, self._mesh)
            for name, value in jax.device_get(self._evaluate(params, batch)).items():
                sums[name] += float(value)
        masks, examples = max(sums["masks"], 1), sums["examples"]
        scores = {
            "loss": sums["mlm_loss"] / masks,
            "mlm_loss": sums["mlm_loss"] / masks,
            "mlm_accuracy": 100 * sums["mlm_correct"] / masks,
        }
        if "nsp_loss" in sums:
            scores["nsp_loss"] = sums["nsp_loss"] / examples
            scores["nsp_accuracy"] = 100 * sums["nsp_correct"] / examples
            scores["loss"] += scores["nsp_loss"]
        return scores | {"examples": int(examples)}

    def _rows(self, start: int, first: int, count: int) -> Batch:
        batch = self._examples.batch(start + first, count)
        beyond = start + first + np.arange(count) >= self._count
        batch.groups[beyond] = batch.scored[beyond] = False
        return batch
