"""Flair's schedule, with Adam in place of plain SGD."""

import optax

from bert_flax.engine.step import clip
from tasks.heads.head import Head
from tasks.systems.fitting.recipes import Annealing

_ADAM = optax.chain(clip(5.0), optax.adam(1.0))  # one object, so that seeds share compiled steps


class AdamAnnealing(Annealing):
    def optimizer(self, head: Head) -> optax.GradientTransformation:
        return _ADAM
