"""Fitting a recurrent system: its word vectors, its batches, and what it learns."""

import dataclasses
import functools
import itertools
import math
import os
import pathlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from bert_flax.errors import working_on
from bert_flax.files import Path
from bert_flax.model.blocks import Params
from bert_flax.progress import track
from classic_embeddings.words import Sentence, words
from tasks.data.task import Task
from tasks.inference.model import Prediction
from tasks.inference.windows import spread
from tasks.kinds import Kind
from tasks.kinds.example import Inputs, Labels
from tasks.systems.heads import Crf, TextSoftmax
from tasks.systems.lstm import Classifier, Tagger
from tasks.systems.neural import NamedEmbedder
from tasks.systems.objective import (
    Batching,
    Collate,
    Group,
    HeadBatch,
    HeadObjective,
    Items,
    keeping_texts_whole,
)
from tasks.systems.recurrent_settings import RecurrentSettings
from tasks.systems.system import Fitted, save_fitted
from tasks.systems.training import Annealing, Trained, Training, settings_used

LARGEST_IN_MEMORY = 1 << 29  # bytes
_ROWS_AT_ONCE = 4096  # since the table may be on disk


class VectorTable:
    """A row for each word, with the parts side by side and those that are pooled first."""

    def __init__(
        self, parts: Sequence[NamedEmbedder], sentences: Sequence[Sentence], disk: pathlib.Path
    ) -> None:
        parts = sorted(parts, key=lambda part: not part.pooled)
        self.sentences = sentences
        self._disk = disk
        self.pooled = sum(part.embedder.width for part in parts if part.pooled)
        self._starts = np.cumsum([0, *map(len, sentences)])
        self._rows = self._allocate(sum(part.embedder.width for part in parts))
        self.width = self._rows.shape[1] + self.pooled  # of the network's input
        streams = zip(*(part.embedder.embed(sentences) for part in parts), strict=True)
        for number, vectors in enumerate(track(streams, "vectors", len(sentences), "sentences")):
            np.concatenate(vectors, axis=1, out=self[number])

    def __getitem__(self, sentence: int) -> np.ndarray:
        return self._rows[self._starts[sentence] : self._starts[sentence + 1]]

    def read(self, sentence: int, memory: "Memory") -> np.ndarray:
        """Update the memory with a sentence, and return its vectors joined to the pooled ones."""
        if not self.pooled:
            return self[sentence]
        recalled = memory.update_with(self.sentences[sentence], self[sentence][:, : self.pooled])
        return np.concatenate([self[sentence], recalled], axis=1)

    @functools.cached_property
    def memory(self) -> "Memory":
        """The memory after all the sentences. It is a minimum, so their order does not matter."""
        memory = Memory()
        for sentence in range(len(self.sentences) if self.pooled else 0):
            self.read(sentence, memory)
        return memory

    @functools.cached_property
    def moments(self) -> dict[str, np.ndarray]:
        """Each feature's mean and deviation over the words. A constant one has a deviation of 1."""
        from sklearn.preprocessing import StandardScaler

        scaler = StandardScaler()
        for start in range(0, len(self._rows), _ROWS_AT_ONCE):
            scaler.partial_fit(self._rows[start : start + _ROWS_AT_ONCE])
        return {"mean": scaler.mean_.astype("f4"), "deviation": scaler.scale_.astype("f4")}

    def in_order(self, earlier: "Memory") -> list[np.ndarray]:
        """Each sentence's vectors, pooled over `earlier` and the sentences up to it.

        `earlier` is not changed.
        """
        if not self.pooled:
            return np.split(self._rows, self._starts[1:-1])
        memory = Memory(earlier)
        read = np.split(self._allocate(self.width), self._starts[1:-1])
        for sentence, rows in enumerate(read):
            rows[:] = self.read(sentence, memory)
        return read

    def _allocate(self, width: int) -> np.ndarray:
        shape = (int(self._starts[-1]), width)
        if 4 * math.prod(shape) <= LARGEST_IN_MEMORY:
            return np.empty(shape, np.float32)
        self._disk.mkdir(parents=True, exist_ok=True)
        # The file lasts as long as the mapping.
        with working_on(self._disk), tempfile.TemporaryFile(dir=self._disk) as file:
            # Reserve the space, so that a full disk raises an error here and not a crash later.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, 4 * math.prod(shape))
            return np.asarray(np.memmap(file, np.float32, "w+", shape=shape))


class Memory(dict[str, np.ndarray]):
    """Each word's element-wise minimum over its vectors so far (Akbik et al. 2019)."""

    def update_with(self, words: Sentence, vectors: np.ndarray) -> list[np.ndarray]:
        for word, vector in zip(words, vectors, strict=True):
            self[word] = np.minimum(self.get(word, vector), vector)
        return [self[word] for word in words]


class Reader:
    """Turns a task's inputs into vectors, and caches the last three splits for later seeds."""

    def __init__(
        self, kind: Kind, parts: list[NamedEmbedder], length: int, disk: pathlib.Path
    ) -> None:
        self.kind = kind
        self.parts = parts
        self.length = length
        self.table: Callable[[tuple[Inputs, ...]], VectorTable] = functools.lru_cache(maxsize=3)(
            lambda inputs: VectorTable(parts, _sentences(inputs, kind, length), disk)
        )

    def covering(self, inputs: Sequence[Inputs]) -> tuple[Sequence[Inputs], list[int]]:
        """Each window of a text as an input of its own, and each text's number of them."""
        if self.kind.labels_words:
            return inputs, []
        by_text = [_windows(texts, self.length) for texts in inputs]
        return list(itertools.chain.from_iterable(by_text)), list(map(len, by_text))

    def coverage(self, inputs: Sequence[Inputs]) -> dict[str, float]:
        running = list(itertools.chain.from_iterable(_sentences(inputs, self.kind, self.length)))
        known = {p.name: sum(map(functools.cache(p.embedder.knows), running)) for p in self.parts}
        return {name: 100 * count / len(running) for name, count in known.items()}

    def batch(self, group: Group, read: Callable[[int], np.ndarray], width: int) -> HeadBatch:
        vectors = np.zeros((group.rows, group.length, width), np.float32)
        present = np.zeros(vectors.shape[:2], bool)
        for row, item in enumerate(group.items):
            sentence = read(item)
            vectors[row, : len(sentence)] = sentence
            present[row, : len(sentence)] = True
        return HeadBatch((vectors, present), present if self.kind.labels_words else present[:, :1])


def _sentences(inputs: Sequence[Inputs], kind: Kind, length: int) -> list[Sentence]:
    if not kind.labels_words:
        return [tuple(words(" ".join(texts))[:length]) or ("",) for texts in inputs]
    return [item[at : at + length] for item in inputs for at in range(0, len(item), length)]


def _windows(texts: Inputs, length: int) -> list[Inputs]:
    running = words(" ".join(texts))
    if len(running) <= length:
        return [texts]
    return [(" ".join(part),) for part in spread(running, length, -(-len(running) // length))]


@dataclasses.dataclass(frozen=True)
class FittedRecurrent(Fitted):
    reader: Reader
    objective: HeadObjective
    params: Params
    memory: Memory  # of the training set: every call of `predict` starts from it
    chosen: dict[str, float] = dataclasses.field(default_factory=dict)
    # The settings that it was trained with, for the report; `save` leaves them out.
    training: dict[str, Any] = dataclasses.field(default_factory=dict)
    batch_size: int = 32  # in prediction

    def predict(self, inputs: Sequence[Inputs]) -> list[Labels]:
        return [prediction.labels for prediction in self.decode(inputs, probabilities=False)]

    def decode(self, inputs: Sequence[Inputs], probabilities: bool = True) -> list[Prediction]:
        items = self.items_in_order(*self.reader.covering(inputs), self.batch_size)
        return self.objective.decode(self.params, items, inputs, probabilities)

    @property
    def wants_large_batches(self) -> bool:
        """Pooling reaches only the sentences of the same call, so larger calls do better."""
        return any(part.pooled for part in self.reader.parts)

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        return {**self.chosen, "training": self.training, "coverage": self.reader.coverage(inputs)}

    def save(self, folder: Path) -> None:
        labels = self.objective.head.labels
        about = {"kind": self.reader.kind.name, "labels": labels, "chosen": self.chosen}
        memory = np.array(list(self.memory.values()), np.float32)
        arrays = {**flatten_dict(self.params, sep="/"), "memory": memory}
        save_fitted(folder, about | {"memory": list(self.memory)}, arrays)

    def items_in_order(
        self, inputs: Sequence[Inputs], counts: Sequence[int], size: int, passes: int = 1
    ) -> Items:
        """Items to predict on. The memory reads the sentences in the order given, not by batch."""
        table = self.reader.table(tuple(inputs))
        read = table.in_order(self.memory).__getitem__

        def collate(groups: Sequence[Group], first: int) -> Iterator[HeadBatch]:
            return (self.reader.batch(group, read, table.width) for group in groups[first:])

        return self.items(table, counts, collate, size, passes)

    def items(
        self, table: VectorTable, counts: Sequence[int], collate: Collate, size: int, passes: int
    ) -> Items:
        width = table.width
        hidden = self.objective.network.hidden
        lengths = list(map(len, table.sentences))
        weights = width**2 + 8 * hidden * (width + hidden)
        batching = functools.partial(
            Batching, size=size, limit=self.reader.length, weights=weights, passes=passes
        )
        places = lengths if self.reader.kind.labels_words else [1] * len(lengths)
        return Items(keeping_texts_whole(lengths, counts, size, batching), places, collate, counts)


def training(settings: RecurrentSettings, task: Task, reader: Reader) -> Training:
    def windows_of(inputs: Sequence[Inputs]) -> tuple[Sequence[Inputs], list[int]]:
        return (inputs, []) if settings.truncate else reader.covering(inputs)

    windows, counts = windows_of([example.inputs for example in task.train])
    table = reader.table(tuple(windows))
    objective = _objective(settings, task.kind, task.labels)
    assert settings.epochs and settings.batch_size and settings.learning_rate
    rate = settings.learning_rate[0]
    recipe = Annealing(
        settings.epochs, settings.batch_size, rate, settings.patience, settings.optimizer
    )
    model = FittedRecurrent(reader, objective, {}, table.memory)

    def collate(groups: Sequence[Group], first: int) -> Iterator[HeadBatch]:
        read = functools.partial(table.read, memory=Memory())  # empty at each epoch
        # On resuming, rebuild the memory from the batches already done.
        for group in groups[:first]:
            for sentence in group.items:
                read(sentence)
        return (reader.batch(group, read, table.width) for group in groups[first:])

    def initial(seed: int) -> Params:
        params = _random_weights(objective.network, table.width, jax.random.key(seed))
        if "standardiser" in params:
            params["standardiser"] = table.moments
        return params | objective.head.init()

    def finish(trained: Trained) -> FittedRecurrent:
        chosen = {"epoch": trained.epoch, "learning_rate": trained.learning_rate}
        used = settings_used(recipe)
        return dataclasses.replace(model, params=trained.params, chosen=chosen, training=used)

    dev_windows = windows_of([example.inputs for example in task.dev])
    dev = model.items_in_order(*dev_windows, recipe.batch_size, passes=recipe.epochs // 3 + 1)
    items = model.items(table, counts, collate, recipe.batch_size, passes=recipe.epochs)
    return Training(task, objective, items, recipe, initial, dev, finish)


def restored(
    settings: RecurrentSettings, reader: Reader, about: dict[str, Any], arrays: Params
) -> FittedRecurrent:
    memory = Memory(zip(about["memory"], arrays.pop("memory"), strict=True))
    params = unflatten_dict(arrays, sep="/")
    objective = _objective(settings, reader.kind, about["labels"])
    return FittedRecurrent(reader, objective, params, memory, about["chosen"])


def _objective(settings: RecurrentSettings, kind: Kind, labels: list[str]) -> HeadObjective:
    hidden = settings.hidden
    assert hidden
    if kind.labels_words:
        return HeadObjective(Tagger(hidden, len(labels)), Crf(tuple(labels)), sums_losses=True)
    network = Classifier(hidden, len(labels), settings.pooling, settings.standardise)
    return HeadObjective(network, TextSoftmax(tuple(labels)), sums_losses=True)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _random_weights(network: Tagger | Classifier, width: int, key: jax.Array) -> Params:
    return network.init(key, np.zeros((1, 1, width), np.float32), np.ones((1, 1), bool))["params"]
