"""How well a public model already knows a language, measured on a sample of its text."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array

from bert_flax.interop.load import Pretrained
from bert_flax.model.blocks import Compute, Params
from bert_flax.model.pretraining import PreTraining
from tasks.starter.rules import KNOWS_BELOW, MOST_UNKNOWN

_ROWS, _ROWS_AT_ONCE, _LENGTH = 24, 8, 64
_MASK_EVERY = 7


class Familiarity(NamedTuple):
    # The model's loss on masked pieces, divided by the loss of guessing them from their frequency
    # in the sample. The division corrects for small pieces, which are easy in any language.
    relative_loss: float
    unknown: float  # the share of the sample's pieces that are [UNK]

    @property
    def knows(self) -> bool:
        return self.relative_loss < KNOWS_BELOW

    @property
    def can_spell(self) -> bool:
        return self.unknown <= MOST_UNKNOWN


def measure_familiarity(model: Pretrained, sentences: Sequence[str]) -> Familiarity:
    special, length = model.tokenizer.special, min(_LENGTH, model.config.positions)
    pieces = np.array([piece for ids in model.tokenizer.encode(sentences) for piece in ids], int)
    # Stretches of text from all over the sample.
    starts = np.linspace(0, len(pieces), _ROWS, endpoint=False, dtype=int)
    rows = pieces.take(starts[:, None] + np.arange(length), mode="wrap")
    rows[:, 0], rows[:, -1] = special.cls, special.sep
    positions = np.arange(_MASK_EVERY // 2, length - 1, _MASK_EVERY)
    targets = rows[:, positions]
    rows[:, positions] = special.mask
    network = PreTraining(model.config, Compute(), model.vocab_size)

    @jax.jit
    def losses(params: Params, ids: Array, targets: Array) -> Array:
        places = np.tile(positions, (len(ids), 1))
        logits, _ = network.apply({"params": params}, ids, 0 * ids, ids >= 0, places)
        return optax.softmax_cross_entropy_with_integer_labels(logits, targets)

    params, parts = jax.device_put(model.params), np.arange(_ROWS).reshape(-1, _ROWS_AT_ONCE)
    masked = np.concatenate([losses(params, rows[part], targets[part]) for part in parts])

    # Witten-Bell smoothing, with the piece itself left out of its count.
    counts = np.bincount(pieces)
    distinct = np.count_nonzero(counts)
    shares = (counts[targets] - 1 + distinct / model.vocab_size) / (len(pieces) - 1 + distinct)
    is_spelt = targets != special.unk
    relative = masked[is_spelt].sum() / -np.log(shares[is_spelt]).sum() if is_spelt.any() else 1
    return Familiarity(float(relative), float(np.mean(pieces == special.unk)))
