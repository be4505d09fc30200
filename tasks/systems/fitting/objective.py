"""A network under a head, as an objective of the engine, and predicting with it."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, Float

from bert_flax.engine.mesh import BY_EXAMPLE, EVERYWHERE, make_mesh
from bert_flax.engine.step import Metrics, Objective
from bert_flax.model.blocks import Params
from tasks.heads.head import Head, Logits, Targets
from tasks.labels.example import Inputs, Labels
from tasks.serving.windows import pooled
from tasks.systems.fitting.batching import Batching, Group


class HeadBatch(NamedTuple):
    inputs: tuple[Any, ...]  # the network's arguments
    scored: Bool[Any, "batch places"]  # row by row, the places of the group's items in their order
    targets: Targets | None = None
    frozen: Params | None = None  # weights that the network reads, but that are not trained
    first_rows: Any = None  # as in `Group`


# Given an epoch's groups and the index of the first one that is wanted, yields the batches.
Collate = Callable[[Sequence[Group], int], Iterator[HeadBatch]]


@dataclasses.dataclass(frozen=True)
class Items:
    """A split as a network reads it. An item is a text, a sentence, or a part of a long one."""

    batching: Batching
    places: Sequence[int]  # the number of places in each item
    collate: Collate
    counts: Sequence[int] = ()  # if the items are windows of texts, how many each text has


@dataclasses.dataclass(frozen=True)
class HeadObjective(Objective):
    network: nn.Module
    head: Head
    sums_losses: bool = False  # over the batch, as flair does; transformers takes the mean

    def counts(self, batch: HeadBatch) -> Metrics:
        return {"places": batch.scored.sum()}

    def loss(
        self, params: Params, batch: HeadBatch, counts: Metrics, key: Array
    ) -> tuple[Array, Metrics]:
        params = merged(params, batch.frozen)
        logits: Any = self.network.apply({"params": params}, *batch.inputs, rngs={"dropout": key})
        if batch.first_rows is not None:
            logits, batch = _averaged(logits, batch)
        total = self.total(params, logits, batch)
        loss = total if self.sums_losses else total / counts["places"]
        return loss, {"loss": loss}

    def total(self, params: Params, logits: Logits, batch: HeadBatch) -> Array:
        return self.head.loss(params, logits, batch.scored, batch.targets)

    def predict(self, params: Params, items: Items, inputs: Sequence[Inputs]) -> list[Labels]:
        """Predict during training, with weights that `Head.finish` has not yet been given."""
        head, params = self.head.finish(params)
        logits = self.example_logits(params, items, inputs)
        return [one.labels for one in head.decoder(params)(logits, False, items.places, inputs)]

    def example_logits(
        self, params: Params, items: Items, inputs: Sequence[Inputs]
    ) -> list[np.ndarray]:
        logits = self.logits(params, items)
        if items.counts:
            return pooled(logits, items.counts)
        return regroup(logits, self.head.places(inputs))

    def logits(self, params: Params, items: Items) -> list[Float[np.ndarray, "places labels"]]:
        """Each item's logits, in the order of the items."""
        groups, params = list(items.batching.by_length()), place(params)
        found = [np.empty(0)] * len(items.places)
        for group, batch in zip(groups, items.collate(groups, 0), strict=True):
            logits = jax.device_get(_forward(self.network, params, place(batch.inputs, BY_EXAMPLE)))
            by_item = regroup([logits[batch.scored]], [items.places[n] for n in group.items])
            for item, rows in zip(group.items, by_item, strict=True):
                found[item] = rows
        return found


def _averaged(logits: Logits, batch: HeadBatch) -> tuple[Logits, HeadBatch]:
    """Each text's mean logits, as in prediction, scored once, in the row of its first window."""
    rows = len(batch.first_rows)
    sums = jax.ops.segment_sum(logits, batch.first_rows, rows)
    counts = jnp.bincount(batch.first_rows, length=rows)[:, None]
    return sums / counts.clip(min=1)[..., None], batch._replace(scored=batch.scored & (counts > 0))


@functools.partial(jax.jit, static_argnums=0)
def _forward(network: nn.Module, params: Params, inputs: tuple[Any, ...]) -> Any:
    return network.apply({"params": params}, *inputs)


def merged(params: Params, frozen: Params | None) -> Params:
    return unflatten_dict(flatten_dict(params) | flatten_dict(frozen)) if frozen else params


def regroup(arrays: Sequence[np.ndarray], sizes: Sequence[int]) -> list[np.ndarray]:
    """Concatenate the arrays, and split their rows again into groups of these sizes."""
    return np.split(np.concatenate(arrays), np.cumsum(sizes[:-1], dtype=int))


def place(tree: Any, spec: PartitionSpec = EVERYWHERE) -> Any:
    return jax.device_put(tree, NamedSharding(_mesh(), spec))


@functools.cache
def _mesh() -> Mesh:
    return make_mesh(jax.local_devices())
