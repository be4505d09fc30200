"""The training step: the gradient of an objective's loss, then the optimizer's update."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from bert_flax.engine.mesh import AXIS, BY_EXAMPLE, EVERYWHERE, Sharding

Metrics = dict[str, Array]


class State(NamedTuple):
    params: Any
    optimizer: Any


class Objective(Protocol):
    """What a model is trained for. It holds no data, so that compiled steps can be reused."""

    def counts(self, batch: Any) -> Metrics:
        """What the loss is a mean over, such as the number of masked pieces."""

    def loss(self, params: Any, batch: Any, counts: Metrics, key: Array) -> tuple[Array, Metrics]:
        """The value to minimise, and metrics that include "loss".

        `batch` may be one part of a batch. `counts` are of the whole, so the parts' losses add up.
        """

    def trainable(self, changes: Any) -> Any:
        """Gradients or updates, with zeros for any frozen weights."""
        return changes


@dataclasses.dataclass(frozen=True)
class Step:
    objective: Objective
    optimizer: optax.GradientTransformation
    # With a sharding, each device computes on its own rows and draws its own dropout.
    # Without one, the compiler divides the work.
    sharding: Sharding | None = None
    passes: int = 1  # of gradient accumulation, which needs a sharding

    def __call__(
        self, state: State, batch: Any, key: Array, done: Array, rate: Array | None = None
    ) -> tuple[State, Metrics]:
        """The update after `done` earlier ones. `rate` is for an optimizer without a schedule."""
        if sharding := self.sharding:
            gradients, metrics = sharding.on_each_device(
                functools.partial(self._device_gradients, sharding),
                (sharding.specs, BY_EXAMPLE, EVERYWHERE, EVERYWHERE),
                (sharding.specs, EVERYWHERE),
            )(state.params, batch, key, done)
        else:
            counts, key = self.objective.counts(batch), jax.random.fold_in(key, done)
            gradients, metrics = self._gradients(state.params, counts, batch, key)
        updates, optimizer = self.optimizer.update(gradients, state.optimizer, state.params)
        updates = self.objective.trainable(updates)  # or frozen weights would still decay
        if rate is not None:
            updates = optax.tree.scale(rate, updates)
        metrics["gradient_norm"] = optax.tree.norm(gradients)
        return State(optax.apply_updates(state.params, updates), optimizer), metrics

    def _gradients(self, params: Any, counts: Metrics, batch: Any, key: Array) -> Any:
        gradients, metrics = jax.grad(self.objective.loss, has_aux=True)(params, batch, counts, key)
        return optax.tree.cast((self.objective.trainable(gradients), metrics), jnp.float32)

    def _device_gradients(
        self, sharding: Sharding, shards: Any, batch: Any, key: Array, done: Array
    ) -> tuple[Any, Metrics]:
        params = sharding.gather(shards)
        key = jax.random.fold_in(jax.random.fold_in(key, done), jax.lax.axis_index(AXIS))
        keys = jax.random.split(key, self.passes)
        counts = jax.lax.psum(self.objective.counts(batch), AXIS)
        one_pass = functools.partial(self._gradients, params, counts)
        gradients, metrics = _accumulate(one_pass, batch, keys)
        metrics = jax.lax.psum(metrics, AXIS) | counts
        return sharding.sum_and_scatter(gradients), metrics


def _accumulate(one_pass: Callable[[Any, Array], Any], batch: Any, keys: Array) -> Any:
    """The sum of `one_pass` over equal parts of the batch, one part for each key."""
    if len(keys) == 1:
        return one_pass(batch, keys[0])
    parts = jax.tree.map(lambda x: x.reshape(len(keys), -1, *x.shape[1:]), batch)
    zero = optax.tree.zeros_like(jax.eval_shape(one_pass, batch, keys[0]))
    return jax.lax.scan(
        lambda total, x: (optax.tree.add(total, one_pass(*x)), None), zero, (parts, keys)
    )[0]


def cross_entropy(
    logits: Float[Array, "*items classes"], labels: Int[Array, "*items"]
) -> Float[Array, "*items"]:
    """Each item's loss. A mask picks the label's logit, as indexing has a slow gradient."""
    is_label = labels[..., None] == jnp.arange(logits.shape[-1])
    return jax.nn.logsumexp(logits, axis=-1) - jnp.where(is_label, logits, 0).sum(axis=-1)


def clip(limit: float) -> optax.GradientTransformation:
    """Clips by global norm. It multiplies each weight once, where optax's also divides."""

    def scaled(gradients: Any, _: Any) -> Any:
        return optax.tree.scale(limit / jnp.maximum(optax.tree.norm(gradients), limit), gradients)

    return optax.stateless(scaled)


def decay_mask(params: Any) -> Any:
    """True for kernels and embeddings, which are matrices, and false for biases and layer norms."""
    return jax.tree.map(lambda weight: weight.ndim > 1, params)
