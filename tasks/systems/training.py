"""The one training loop for all Flax heads, over this host's devices."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
import optax
from jax.sharding import NamedSharding
from jaxtyping import Array, Bool, Int

from bert_flax.errors import UserError
from bert_flax.model.bert import Params
from bert_flax.model.dropout import dropout_key
from bert_flax.progress import Progress
from bert_flax.training.mesh import BY_EXAMPLE, EVERYWHERE, make_mesh
from bert_flax.training.optimizer import decays
from bert_flax.training.step import cross_entropy

_BATCHES_SORTED_TOGETHER = 20


class Labelled(NamedTuple):
    inputs: tuple[Any, ...]  # the head's arguments
    labels: Int[Any, "batch places"]
    scored: Bool[Any, "batch places"]


@dataclasses.dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    learning_rate: float
    warmup: float  # as a share of all steps; the rate then falls linearly to 0
    weight_decay: float
    epsilon: float


def rows_for(batch_size: int) -> int:
    """A batch is filled up with unscored rows until every device has as many."""
    return -(-batch_size // jax.local_device_count()) * jax.local_device_count()


def train(
    head: nn.Module,
    params: Params,
    lengths: Sequence[int],
    collate: Callable[[np.ndarray], Labelled],
    recipe: Recipe,
    seed: int,
    title: str,
) -> Params:
    """Train on items of these lengths, which `collate` turns from numbers into a batch."""
    optimizer = _optimizer(recipe.epsilon, recipe.weight_decay)
    params = _place(params, EVERYWHERE)
    state = _place(jax.jit(optimizer.init)(params), EVERYWHERE)
    random, key = np.random.default_rng(seed), dropout_key(seed)
    steps = recipe.epochs * math.ceil(len(lengths) / recipe.batch_size)
    warm = int(recipe.warmup * steps)
    rates = recipe.learning_rate * np.interp(np.arange(steps), [0, warm, steps], [not warm, 1, 0])

    epochs = (_shuffled(lengths, recipe.batch_size, random) for _ in range(recipe.epochs))
    previous = 0.0
    with Progress(title, steps, "steps") as progress:
        for step, items in enumerate(items for epoch in epochs for items in epoch):
            batch = _place(collate(items), BY_EXAMPLE)
            rate = np.float32(rates[step])
            params, state, loss = _step(head, optimizer, params, state, batch, rate, key, step)
            _check(previous, title)  # a step late, so that the device never waits
            previous = loss
            progress.advance()
    _check(previous, title)
    return params


def predict(head: nn.Module, params: Params, inputs: tuple[np.ndarray, ...]) -> np.ndarray:
    return np.asarray(_best_labels(head, params, _place(inputs, BY_EXAMPLE)))


def _shuffled(
    lengths: Sequence[int], size: int, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """An epoch's batches. Items of like length go together, which saves most of the padding."""
    order, by_item = random.permutation(len(lengths)), np.asarray(lengths)
    span = size * _BATCHES_SORTED_TOGETHER
    batches = []
    for group in np.split(order, range(span, len(order), span)):
        group = group[np.argsort(by_item[group], kind="stable")]
        batches += np.split(group, range(size, len(group), size))
    return (batches[index] for index in random.permutation(len(batches)))


@functools.cache  # the same object for the same settings lets seeds share their compiled steps
def _optimizer(epsilon: float, weight_decay: float) -> optax.GradientTransformation:
    return optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.adamw(1.0, eps=epsilon, weight_decay=weight_decay, mask=decays),
    )


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnums=(2, 3))
def _step(
    head: nn.Module,
    optimizer: optax.GradientTransformation,
    params: Params,
    state: Any,
    batch: Labelled,
    rate: Array,
    key: Array,
    step: Array,
) -> tuple[Params, Any, Array]:
    def loss(params: Params) -> Array:
        keys = {"dropout": jax.random.fold_in(key, step)}
        logits: Any = head.apply({"params": params}, *batch.inputs, rngs=keys)
        return (cross_entropy(logits, batch.labels) * batch.scored).sum() / batch.scored.sum()

    value, gradients = jax.value_and_grad(loss)(params)
    updates, state = optimizer.update(gradients, state, params)
    return optax.apply_updates(params, optax.tree.scale(rate, updates)), state, value


@functools.partial(jax.jit, static_argnums=0)
def _best_labels(head: nn.Module, params: Params, inputs: tuple[Array, ...]) -> Array:
    logits: Any = head.apply({"params": params}, *inputs)
    return logits.argmax(axis=-1)


def _place(tree: Any, spec: jax.sharding.PartitionSpec) -> Any:
    return jax.device_put(tree, NamedSharding(_mesh(), spec))


@functools.cache
def _mesh() -> jax.sharding.Mesh:
    return make_mesh(jax.local_devices())


def _check(loss: Any, title: str) -> None:
    if not math.isfinite(loss):
        raise UserError(f"{title}: the loss is not finite. Lower this system's `learning_rate`.")
