"""A network under a head: its batches, its loss for the engine, and predicting with it."""

import dataclasses
import functools
import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, Float

from bert_flax.engine.mesh import BY_EXAMPLE, EVERYWHERE, make_mesh
from bert_flax.engine.step import Metrics, Objective
from bert_flax.model.blocks import Params
from bert_flax.model.config import ModelConfig
from tasks.inference.model import Prediction
from tasks.inference.windows import pooled
from tasks.kinds.example import Inputs
from tasks.systems.heads import Head, Logits

_BATCHES_SORTED_TOGETHER = 50
_MOST_SHAPES = 8


class Group(NamedTuple):
    """The items of one batch, and the shape that they are padded to."""

    items: np.ndarray
    rows: int
    length: int
    per_row: int = 1
    # If the items are windows of long texts: for each row, the first row of its text.
    first_rows: np.ndarray | None = None


class Batching:
    """Batches of items of similar length.

    Each padded length is compiled separately, so one is added only if it saves enough work.
    """

    def __init__(
        self, lengths: Sequence[int], size: int, *, limit: int, weights: int, passes: int = 1
    ) -> None:
        """`weights` is the model's size, and `passes` how often it will read the items."""
        self._lengths = np.asarray(lengths)
        self._size = size
        self._rows = _rows_for(size)
        price = compilation_cost(weights) * (1 if jax.default_backend() == "cpu" else 100)
        typical = [self._lengths[items].max() for items in self._mixed(np.random.default_rng(0))]
        top = min(limit, -(-self._lengths.max() // 16) * 16)
        self._steps = _padded_lengths(np.array(typical), top, price / (passes * self._rows))

    def __len__(self) -> int:
        return -(-len(self._lengths) // self._size)

    def shuffled(self, random: np.random.Generator) -> Iterator[Group]:
        batches = self._mixed(random)
        return (self._group(batches[index]) for index in random.permutation(len(batches)))

    def by_length(self) -> Iterator[Group]:
        return map(self._group, self._cut(np.arange(len(self._lengths))))

    def _mixed(self, random: np.random.Generator) -> list[np.ndarray]:
        order = random.permutation(len(self._lengths))
        span = self._size * _BATCHES_SORTED_TOGETHER
        parts = np.split(order, range(span, len(order), span))
        return [batch for part in parts for batch in self._cut(part)]

    def _cut(self, items: np.ndarray) -> list[np.ndarray]:
        items = items[np.argsort(self._lengths[items], kind="stable")]
        return np.split(items, range(self._size, len(items), self._size))

    def _group(self, items: np.ndarray) -> Group:
        step = np.searchsorted(self._steps, self._lengths[items].max())
        return Group(items, self._rows, self._steps[step])


class WholeTexts(Batching):
    """Batches of `size` windows that keep a text's together, so that its loss can be of their mean.

    A text with more windows than that counts as several, so memory does not grow with its length.
    Texts of one window have batches of their own, from `batching`.
    """

    def __init__(
        self,
        lengths: Sequence[int],
        counts: Sequence[int],
        size: int,
        batching: Callable[[Sequence[int]], Batching],
    ) -> None:
        """`lengths` are those of the windows, and `counts` say how many of them each text has."""
        texts = np.split(np.arange(len(lengths)), np.cumsum(counts[:-1], dtype=int))
        self._single = np.array([text[0] for text in texts if len(text) == 1], int)
        self._short = batching([lengths[n] for n in self._single]) if len(self._single) else None
        long = (np.array_split(text, -(-len(text) // size)) for text in texts if len(text) > 1)
        self._parts = sorted(itertools.chain.from_iterable(long), key=len, reverse=True)
        self._batches = _best_fit(list(map(len, self._parts)), size)
        self._rows = _rows_for(size)
        self._length = max(lengths)

    def __len__(self) -> int:
        return len(self._batches) + len(self._short or ())

    def shuffled(self, random: np.random.Generator) -> Iterator[Group]:
        """Texts with as many windows swap places, so every epoch has as many batches."""
        parts = [self._parts[number] for number in random.permutation(len(self._parts))]
        short = self._short.shuffled(random) if self._short else ()
        groups = self._groups(short, sorted(parts, key=len, reverse=True))
        return (groups[index] for index in random.permutation(len(groups)))

    def by_length(self) -> Iterator[Group]:
        return iter(self._groups(self._short.by_length() if self._short else (), self._parts))

    def _groups(self, short: Iterable[Group], parts: list[np.ndarray]) -> list[Group]:
        groups = [group._replace(items=self._single[group.items]) for group in short]
        for batch in self._batches:
            texts = [parts[rank] for rank in batch]
            counts = list(map(len, texts))
            first_rows = np.arange(self._rows, dtype=np.int32)
            first_rows[: sum(counts)] = np.repeat(np.cumsum(counts) - counts, counts)
            groups.append(Group(np.concatenate(texts), self._rows, self._length, 1, first_rows))
        return groups


def keeping_texts_whole(
    lengths: Sequence[int],
    counts: Sequence[int],
    size: int,
    batching: Callable[[Sequence[int]], Batching],
) -> Batching:
    if max(counts, default=1) == 1:
        return batching(lengths)
    return WholeTexts(lengths, counts, size, batching)


def _best_fit(descending: list[int], size: int) -> list[list[int]]:
    """Put each count's index in the fullest batch that has room for it."""
    batches: list[list[int]] = []
    by_room: list[list[list[int]]] = [[] for _ in range(size + 1)]
    for index, count in enumerate(descending):
        room = next((room for room in range(count, size) if by_room[room]), size)
        if room == size:
            batches.append([])
            by_room[size].append(batches[-1])
        batch = by_room[room].pop()
        batch.append(index)
        by_room[room - count].append(batch)
    return batches


class Packing(Batching):
    """Batches of `size` items, in which each run of `per_row` items shares a row."""

    def __init__(
        self, lengths: Sequence[int], size: int, per_row: int, config: ModelConfig, passes: int
    ) -> None:
        self._item_lengths = np.asarray(lengths)
        self.per_row = per_row
        descending = np.sort(lengths)[::-1]
        self._ranks = _balanced_rows(descending.tolist(), per_row)
        totals = [descending[row].sum() for row in self._ranks]
        multiple = 4 if passes > 1 else 16  # so that calls to predict often share a compilation
        limit = -(-max(totals) // multiple) * multiple
        weights = config.layers * sum(rows * columns for rows, columns in config.kernels)
        super().__init__(totals, size // per_row, limit=limit, weights=weights, passes=passes)

        padded = np.array([group.length for group in super().shuffled(np.random.default_rng(0))])
        # The cost is counted in positions. On a CPU, attention doubles a layer's time once a row
        # has twice `hidden` positions.
        work = passes * self._rows * (padded * (1 + padded / (2 * config.hidden))).sum()
        self.cost = work + len(set(padded)) * compilation_cost(weights)

    def shuffled(self, random: np.random.Generator) -> Iterator[Group]:
        """Items of equal length swap places, so rows change with each epoch but shapes do not."""
        ties = random.permutation(len(self._item_lengths))
        return self._of_items(super().shuffled(random), np.lexsort((ties, -self._item_lengths)))

    def by_length(self) -> Iterator[Group]:
        return self._of_items(super().by_length(), np.argsort(-self._item_lengths, kind="stable"))

    def _of_items(self, groups: Iterator[Group], longest_first: np.ndarray) -> Iterator[Group]:
        for group in groups:
            # A row that is not full goes last.
            rows = sorted((self._ranks[row] for row in group.items), key=len, reverse=True)
            yield group._replace(items=longest_first[np.concatenate(rows)], per_row=self.per_row)


def cheapest_packing(
    lengths: Sequence[int], size: int, config: ModelConfig, passes: int
) -> Packing:
    """The packing with the lowest estimated cost.

    Fuller rows have less padding and fewer shapes, but their attention costs more.
    """
    most = size if jax.default_backend() == "cpu" else 1  # elsewhere, padding costs little
    divisors = (number for number in range(1, most + 1) if size % number == 0)
    options = (Packing(lengths, size, per_row, config, passes) for per_row in divisors)
    return min(options, key=lambda option: option.cost)


def _balanced_rows(descending: list[int], per_row: int) -> list[list[int]]:
    """Put each item's index in the shortest row with room. Only the first row may be part full."""
    rows: list[list[int]] = [[] for _ in range(0, len(descending), per_row)]
    room = [len(descending) % per_row or per_row] + [per_row] * (len(rows) - 1)
    open_rows = [(0, row) for row in range(len(rows))]
    for index, length in enumerate(descending):
        total, row = heapq.heappop(open_rows)
        rows[row].append(index)
        if len(rows[row]) < room[row]:
            heapq.heappush(open_rows, (total + length, row))
    return rows


def _rows_for(size: int) -> int:
    return -(-size // jax.local_device_count()) * jax.local_device_count()


def compilation_cost(weights: int) -> float:
    """Roughly how many positions a CPU could process in the time that one compilation takes."""
    return max(5e3, 5e10 / weights)


def _padded_lengths(lengths: np.ndarray, top: int, price: float) -> list[int]:
    """The lengths to pad to: `top`, then greedily each that saves more padding than `price`."""

    def padded(steps: list[int]) -> int:
        return np.take(steps, np.searchsorted(steps, lengths)).sum()

    steps = [int(top)]
    while len(steps) < _MOST_SHAPES:
        more = min((sorted([*steps, int(step)]) for step in np.unique(lengths)), key=padded)
        if padded(steps) - padded(more) <= max(price, 0.01 * lengths.sum()):
            break
        steps = more
    return steps


class HeadBatch(NamedTuple):
    inputs: tuple[Any, ...]  # the network's arguments
    scored: Bool[Any, "batch places"]  # row by row, the places of the group's items in their order
    targets: Any = None  # a head's `Targets`, in training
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
    is_taught: bool = False  # whether the targets are a teacher's probabilities

    def counts(self, batch: HeadBatch) -> Metrics:
        return {"places": batch.scored.sum()}

    def loss(
        self, params: Params, batch: HeadBatch, counts: Metrics, key: Array
    ) -> tuple[Array, Metrics]:
        logits: Any = self.network.apply({"params": params}, *batch.inputs, rngs={"dropout": key})
        if batch.first_rows is not None:
            logits, batch = _averaged(logits, batch)
        head_loss = self.head.soft_loss if self.is_taught else self.head.loss
        total = head_loss(params, logits, batch.scored, batch.targets)
        loss = total if self.sums_losses else total / counts["places"]
        return loss, {"loss": loss}

    def decode(
        self, params: Params, items: Items, inputs: Sequence[Inputs], probabilities: bool = True
    ) -> list[Prediction]:
        """`params` are those of training, which `Head.finish` has not yet been given."""
        head, params = self.head.finish(params)
        logits = self.logits(params, items)
        if items.counts:  # a long text gets the mean logits of its windows
            logits = pooled(logits, items.counts)
        else:
            logits = regroup(logits, [len(item) if head.labels_words else 1 for item in inputs])
        return head.decoder(params)(logits, probabilities, items.places, inputs)

    def logits(self, params: Params, items: Items) -> list[Float[np.ndarray, "places labels"]]:
        """Each item's logits, in the order of the items."""
        groups = list(items.batching.by_length())
        params = place(params)
        ordered = [np.empty(0)] * len(items.places)
        for group, batch in zip(groups, items.collate(groups, 0), strict=True):
            logits = jax.device_get(_forward(self.network, params, place(batch.inputs, BY_EXAMPLE)))
            by_item = regroup([logits[batch.scored]], [items.places[n] for n in group.items])
            for item, rows in zip(group.items, by_item, strict=True):
                ordered[item] = rows
        return ordered


def _averaged(logits: Logits, batch: HeadBatch) -> tuple[Logits, HeadBatch]:
    """Each text's mean logits, as in prediction, scored once, in the row of its first window."""
    rows = len(batch.first_rows)
    sums = jax.ops.segment_sum(logits, batch.first_rows, rows)
    counts = jnp.bincount(batch.first_rows, length=rows)[:, None]
    return sums / counts.clip(min=1)[..., None], batch._replace(scored=batch.scored & (counts > 0))


@functools.partial(jax.jit, static_argnums=0)
def _forward(network: nn.Module, params: Params, inputs: tuple[Any, ...]) -> Any:
    return network.apply({"params": params}, *inputs)


def regroup(arrays: Sequence[np.ndarray], sizes: Sequence[int]) -> list[np.ndarray]:
    """Concatenate the arrays, and split their rows again into groups of these sizes."""
    return np.split(np.concatenate(arrays), np.cumsum(sizes[:-1], dtype=int))


def place(tree: Any, spec: PartitionSpec = EVERYWHERE) -> Any:
    return jax.device_put(tree, NamedSharding(_mesh(), spec))


@functools.cache
def _mesh() -> Mesh:
    return make_mesh(jax.local_devices())
