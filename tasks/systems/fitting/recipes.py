"""The two ways in which heads are trained: transformers' and flair's."""

import dataclasses
import functools
from typing import Any, ClassVar

import numpy as np
import optax

from bert_flax.pretraining.optimizer import clip, decays

_CRF_HASTE = 200  # its scores start at 0 and must move by units, where a weight moves by hundredths


@dataclasses.dataclass(frozen=True)
class FineTuning:
    """AdamW, at a rate that rises over the share `warmup` of the steps and then falls to 0."""

    sums_losses: ClassVar[bool] = False

    epochs: int
    batch_size: int
    learning_rate: float
    warmup: float
    weight_decay: float
    epsilon: float
    layer_decay: float = 1

    def optimizer(self) -> optax.GradientTransformation:
        return _adamw(self.epsilon, self.weight_decay, self.layer_decay)

    def schedule(self, steps_in_epoch: int) -> "Linear":
        steps = self.epochs * steps_in_epoch
        warm = int(self.warmup * steps)
        shape = np.interp(np.arange(steps), [0, warm, steps], [not warm, 1, 0])
        return Linear(self.learning_rate * shape)


@dataclasses.dataclass(frozen=True)
class Annealing:
    """Plain SGD, at a rate that halves whenever dev has not improved for a while."""

    sums_losses: ClassVar[bool] = True  # over the batch, as flair does

    epochs: int
    batch_size: int
    learning_rate: float
    patience: int

    def optimizer(self) -> optax.GradientTransformation:
        return _SGD

    def schedule(self, steps_in_epoch: int) -> "Plateau":
        return Plateau(self.learning_rate, self.patience, floor=self.learning_rate / 1000)


Recipe = FineTuning | Annealing


@dataclasses.dataclass
class Linear:
    rates: np.ndarray

    def rate(self, step: int) -> float:
        return self.rates[step]

    def goes_on(self, *, improved: bool) -> bool:
        return True


@dataclasses.dataclass
class Plateau:
    current: float
    patience: int
    floor: float
    waited: int = 0

    def rate(self, step: int) -> float:
        return self.current

    def goes_on(self, *, improved: bool) -> bool:
        self.waited = 0 if improved else self.waited + 1
        if self.waited > self.patience:
            self.current, self.waited = self.current / 2, 0
        return self.current >= self.floor


# The same object for the same settings lets seeds share their compiled steps.
_SGD = optax.chain(clip(5.0), optax.sgd(1.0))


@functools.cache
def _adamw(epsilon: float, weight_decay: float, layer_decay: float) -> optax.GradientTransformation:
    def by_depth(updates: Any, _: Any) -> Any:
        layers = sum(name.startswith("layer_") for name in updates["encoder"])
        depths = {"embeddings": layers + 1} | {f"layer_{n}": layers - n for n in range(layers)}
        encoder = {
            name: optax.tree.scale(layer_decay ** depths.get(name, 0), own)
            for name, own in updates["encoder"].items()
        }
        crf = {"crf": _CRF_HASTE * updates["crf"]} if "crf" in updates else {}
        return updates | {"encoder": encoder} | crf

    adamw = optax.adamw(1.0, eps=epsilon, weight_decay=weight_decay, mask=decays)
    return optax.chain(clip(1.0), adamw, optax.stateless(by_depth))
