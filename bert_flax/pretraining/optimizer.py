"""The optimiser: clipping, Adam or Muon, decoupled decay, and one schedule through all phases."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh

from bert_flax.engine.step import clip, decay_mask
from bert_flax.pretraining.config import BertConfig
from bert_flax.pretraining.muon import muon


def learning_rate(config: BertConfig) -> optax.Schedule:
    """The schedule. As in the original BERT, the decay runs from step 0, under the warm-up."""
    optimizer, early = config.optimizer, config.embedding_steps
    steps = config.steps - early

    def choose(condition: Any, then: Any, otherwise: Any) -> Any:
        # Plain arithmetic, so that the log can ask with a Python number and wake no device.
        return condition * then + (1 - condition) * otherwise

    def main(done: Any) -> Any:
        rising = done / max(optimizer.warmup_steps, 1)
        falling = (steps - done) / min(optimizer.decay_steps or steps, steps)
        falling *= falling > 0  # a rehearsal may take more steps than a short run has
        shape = choose(done < optimizer.warmup_steps, rising, choose(falling > 1, 1, falling))
        return optimizer.learning_rate * shape

    if not (config.init and early):
        return main
    peak = config.init.embedding_learning_rate

    def first(done: Any) -> Any:
        # These steps have no warm-up. Without Adam's bias correction they would be up to six times
        # too long, and would undo the initialisation.
        beta1, beta2 = optimizer.beta1, optimizer.beta2
        correction = (1 - beta2 ** (done + 1)) ** 0.5 / (1 - beta1 ** (done + 1))
        return peak * (1 - done / early) * (1 if optimizer.bias_correction else correction)

    return lambda done: choose(done < early, first(done), main(done - early))


def build_optimizer(config: BertConfig, mesh: Mesh | None = None) -> optax.GradientTransformation:
    optimizer = config.optimizer
    adam = optax.scale_by_adam if optimizer.bias_correction else _uncorrected_adam
    direction = adam(optimizer.beta1, optimizer.beta2, optimizer.epsilon)
    if optimizer.type == "muon":
        direction = optax.partition({"adam": direction, "muon": muon(mesh)}, _methods)
    return optax.chain(
        clip(optimizer.clip_norm),
        direction,
        optax.add_decayed_weights(optimizer.weight_decay, mask=decay_mask),
        optax.scale_by_learning_rate(learning_rate(config)),
    )


def _methods(params: Any) -> Any:
    def method(path: Any, _: Any) -> str:
        return "muon" if (path[0].key, path[-1].key) == ("encoder", "kernel") else "adam"

    return jax.tree.map_with_path(method, params)


def _uncorrected_adam(beta1: float, beta2: float, epsilon: float) -> optax.GradientTransformation:
    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        mu = optax.tree.update_moment(gradients, state.mu, beta1, 1)
        nu = optax.tree.update_moment(gradients, state.nu, beta2, 2)
        updates = jax.tree.map(lambda m, v: m / (jnp.sqrt(v) + epsilon), mu, nu)
        return updates, optax.ScaleByAdamState(state.count + 1, mu, nu)

    return optax.GradientTransformation(optax.scale_by_adam().init, update)
