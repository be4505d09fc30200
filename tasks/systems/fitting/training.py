"""The one training loop for all Flax heads, over this host's devices."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
import optax
from jax.sharding import NamedSharding
from jaxtyping import Array, Bool, Int

from bert_flax.engine.mesh import BY_EXAMPLE, EVERYWHERE, make_mesh
from bert_flax.errors import UserError
from bert_flax.model.blocks import Params
from bert_flax.model.dropout import dropout_key
from bert_flax.pretraining.objective import cross_entropy
from bert_flax.progress import Progress
from tasks.heads import crf
from tasks.systems.fitting.batching import Batching, Group
from tasks.systems.fitting.recipes import Recipe


class Diverged(UserError):
    def __str__(self) -> str:
        return f"{self.args[0]}: the loss is not finite. Lower this system's `learning_rate`."


class Batch(NamedTuple):
    inputs: tuple[Any, ...]  # the head's arguments
    scored: Bool[Any, "batch places"]  # where a label is read
    labels: Int[Any, "batch places"]


class Trained(NamedTuple):
    params: Params
    epoch: int  # the one that `params` are from


@dataclasses.dataclass(frozen=True)
class Items:
    """What a head is trained or tried on."""

    batching: Batching
    # Called once for each pass through the items.
    collate: Callable[[Iterable[Group]], Iterator[Batch]]


def train(
    head: nn.Module,
    params: Params,
    items: Items,
    recipe: Recipe,
    seed: int,
    title: str,
    judge: Callable[[Params], float] | None = None,
) -> Trained:
    """With a `judge`, which scores on dev, the best epoch is kept; without, the last.

    If `params` has a "crf", the head's logits are that CRF's emissions.
    """
    optimizer, schedule = recipe.optimizer(), recipe.schedule(len(items.batching))
    params = _place(jax.tree.map(np.array, params))  # a copy, since each step uses its input up
    state = _place(jax.jit(optimizer.init)(params))
    random, key = np.random.default_rng(seed), dropout_key(seed)
    update = functools.partial(_step, head, optimizer, recipe.sums_losses)
    best, scores, step = None, [], 0

    with Progress(title, recipe.epochs * len(items.batching), "steps") as progress:
        for epoch in range(1, recipe.epochs + 1):
            previous = 0.0
            for batch in items.collate(items.batching.shuffled(random)):
                rate, batch = np.float32(schedule.rate(step)), _place(batch, BY_EXAMPLE)
                params, state, loss = update(params, state, batch, rate, key, step)
                _check(previous, title)  # a step late, so that the device never waits
                previous, step = loss, step + 1
                progress.advance()
            _check(previous, title)
            if judge:
                scores.append(judge(params))
                if scores[-1] == max(scores):
                    best = Trained(jax.tree.map(np.array, params), epoch)
                # A head that still gives the commonest label to everything is not on a plateau.
                improved = len(set(scores)) == 1 or scores[-1] > max(scores[:-1])
                if not schedule.goes_on(improved=improved):
                    break
    return best or Trained(jax.device_get(params), recipe.epochs)


def predict(head: nn.Module, params: Params, items: Items) -> list[np.ndarray]:
    """For each item, the numbers of its labels."""
    groups, params = list(items.batching.by_length()), _place(params)
    found = {}
    for group, batch in zip(groups, items.collate(groups), strict=True):
        best = np.asarray(_best_labels(head, params, _place(batch, BY_EXAMPLE)))
        for row, item in enumerate(group.items):
            found[item] = best[row, batch.scored[row]]
    return [found[item] for item in range(len(found))]


@functools.partial(jax.jit, static_argnums=(0, 1, 2), donate_argnums=(3, 4))
def _step(
    head: nn.Module,
    optimizer: optax.GradientTransformation,
    sums_losses: bool,
    params: Params,
    state: Any,
    batch: Batch,
    rate: Array,
    key: Array,
    step: Array,
) -> tuple[Params, Any, Array]:
    def loss(params: Params) -> Array:
        keys = {"dropout": jax.random.fold_in(key, step)}
        logits: Any = head.apply({"params": params}, *batch.inputs, rngs=keys)
        if "crf" in params:
            losses = crf.negative_log_likelihood(params["crf"], logits, batch.scored, batch.labels)
        else:
            losses = cross_entropy(logits, batch.labels) * batch.scored
        return losses.sum() / (1 if sums_losses else batch.scored.sum())

    value, gradients = jax.value_and_grad(loss)(params)
    updates, state = optimizer.update(gradients, state, params)
    return optax.apply_updates(params, optax.tree.scale(rate, updates)), state, value


@functools.partial(jax.jit, static_argnums=0)
def _best_labels(head: nn.Module, params: Params, batch: Batch) -> Array:
    logits: Any = head.apply({"params": params}, *batch.inputs)
    if "crf" in params:
        return crf.best_tags(params["crf"], logits, batch.scored)
    return logits.argmax(axis=-1)


def _place(tree: Any, spec: jax.sharding.PartitionSpec = EVERYWHERE) -> Any:
    return jax.device_put(tree, NamedSharding(_mesh(), spec))


@functools.cache
def _mesh() -> jax.sharding.Mesh:
    return make_mesh(jax.local_devices())


def _check(loss: Any, title: str) -> None:
    if not math.isfinite(loss):
        raise Diverged(title)
