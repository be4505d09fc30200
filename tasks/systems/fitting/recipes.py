"""The two training recipes: fine-tuning as in transformers, and annealing as in flair.

Each optimizer has a learning rate of 1, and the step scales its updates by `rate`. So all learning
rates share one compiled step.
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import optax

from bert_flax.engine.step import clip, decay_mask
from bert_flax.plateau import count_plateaus
from tasks.heads.head import Head

_MOST_HALVINGS = 10


@dataclasses.dataclass(frozen=True)
class FineTuning:
    """AdamW, at a rate that rises over the share `warmup` of the steps and then falls to 0."""

    epochs: int
    batch_size: int
    learning_rate: float
    warmup: float
    weight_decay: float
    epsilon: float
    layer_decay: float = 1

    def optimizer(self, head: Head) -> optax.GradientTransformation:
        factors = tuple(head.rate_factors(self.learning_rate).items())
        return _adamw(self.epsilon, self.weight_decay, self.layer_decay, factors)

    def rate(self, step: Any, steps_in_epoch: int, scores: Sequence[float] = ()) -> Any:
        """The learning rate at one step, or at an array of steps."""
        steps = self.epochs * steps_in_epoch
        warm = int(self.warmup * steps)
        return self.learning_rate * np.interp(step, [0, warm, steps], [not warm, 1, 0])

    def has_ended(self, scores: Sequence[float]) -> bool:
        return False


@dataclasses.dataclass(frozen=True)
class Annealing:
    """Plain SGD, at a rate that halves whenever the score on dev has not improved for a while."""

    epochs: int
    batch_size: int
    learning_rate: float
    patience: int

    def optimizer(self, head: Head) -> optax.GradientTransformation:
        return _SGD

    def rate(self, step: int, steps_in_epoch: int, scores: Sequence[float]) -> float:
        return self.learning_rate / 2 ** self._halvings(scores)

    def has_ended(self, scores: Sequence[float]) -> bool:
        return self._halvings(scores) >= _MOST_HALVINGS

    def _halvings(self, scores: Sequence[float]) -> int:
        # While the score has not moved at all, the model still gives everything the commonest
        # label. Those epochs do not count as a plateau.
        later = itertools.dropwhile(lambda score: score == scores[0], scores)
        return count_plateaus([*scores[:1], *later], self.patience)


class AdamAnnealing(Annealing):
    """The same schedule, with Adam in place of plain SGD."""

    def optimizer(self, head: Head) -> optax.GradientTransformation:
        return _ADAM


Recipe = FineTuning | Annealing


def settings_used(recipe: Recipe, optimizer: str) -> dict[str, Any]:
    """The settings for the report's method, without the rate, which a search may change."""
    settings = {"optimizer": optimizer, **dataclasses.asdict(recipe)}
    del settings["learning_rate"]
    return settings


# JAX caches compiled steps by the optimizer's identity, so all seeds reuse these objects.
_SGD = optax.chain(clip(5.0), optax.sgd(1.0))
_ADAM = optax.chain(clip(5.0), optax.adam(1.0))


@functools.cache
def _adamw(
    epsilon: float, weight_decay: float, layer_decay: float, factors: tuple[tuple[str, float], ...]
) -> optax.GradientTransformation:
    def by_depth(updates: Any, _: Any) -> Any:
        names = (name for name in updates["encoder"] if name.startswith("layer_"))
        layers = 1 + max(int(name.removeprefix("layer_")) for name in names)
        depths = {"embeddings": layers + 1} | {f"layer_{n}": layers - n for n in range(layers)}
        encoder = {
            name: optax.tree.scale(layer_decay ** depths.get(name, 0), update)
            for name, update in updates["encoder"].items()
        }
        of_head = {name: optax.tree.scale(factor, updates[name]) for name, factor in factors}
        return updates | {"encoder": encoder} | of_head

    adamw = optax.adamw(1.0, eps=epsilon, weight_decay=weight_decay, mask=decay_mask)
    return optax.chain(clip(1.0), adamw, optax.stateless(by_depth))
