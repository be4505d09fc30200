"""From a recurrent system's settings to its network, head and word vectors."""

import dataclasses
import functools
import itertools
import pathlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from bert_flax import files
from bert_flax.files import Path
from bert_flax.model.blocks import Params
from classic_embeddings.embedder import Sentence
from classic_embeddings.words import words
from tasks.data.task import Task
from tasks.inference.decoding import Prediction
from tasks.inference.windows import spread
from tasks.kinds import Kind, kind_named
from tasks.kinds.example import Inputs, Labels
from tasks.systems.heads import RECURRENT_HEADS
from tasks.systems.lstm import Classifier, Tagger
from tasks.systems.objective import (
    Batching,
    Collate,
    Group,
    HeadBatch,
    HeadObjective,
    Items,
    keeping_texts_whole,
)
from tasks.systems.recurrent import Memory, NamedEmbedder, RecurrentSystem, VectorTable
from tasks.systems.system import Workspace, load_fitted, save_fitted
from tasks.systems.training import AdamAnnealing, Annealing, Problem, Trained, settings_used


class Reader:
    """Turns a task's inputs into vectors, and caches the last three splits for later seeds."""

    def __init__(
        self, kind: Kind, parts: list[NamedEmbedder], length: int, disk: pathlib.Path
    ) -> None:
        self.kind, self.parts, self.length = kind, parts, length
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
        running = [word for one in _sentences(inputs, self.kind, self.length) for word in one]
        known = {p.name: sum(map(functools.cache(p.embedder.knows), running)) for p in self.parts}
        return {name: 100 * count / len(running) for name, count in known.items()}

    def batch(self, group: Group, read: Callable[[int], np.ndarray], width: int) -> HeadBatch:
        vectors = np.zeros((group.rows, group.length, width), np.float32)
        present = np.zeros(vectors.shape[:2], bool)
        for row, item in enumerate(group.items):
            sentence = read(item)
            vectors[row, : len(sentence)], present[row, : len(sentence)] = sentence, True
        return HeadBatch((vectors, present), present if self.kind.labels_words else present[:, :1])


def _sentences(inputs: Sequence[Inputs], kind: Kind, length: int) -> list[Sentence]:
    if not kind.labels_words:
        return [tuple(words(" ".join(texts))[:length]) or ("",) for texts in inputs]
    return [one[start : start + length] for one in inputs for start in range(0, len(one), length)]


def _windows(texts: Inputs, length: int) -> list[Inputs]:
    running = words(" ".join(texts))
    if len(running) <= length:
        return [texts]
    return [(" ".join(part),) for part in spread(running, length, -(-len(running) // length))]


@dataclasses.dataclass(frozen=True)
class FittedRecurrent:
    reader: Reader
    objective: HeadObjective
    params: Params
    memory: Memory  # of the training set: every call of `predict` starts from it
    chosen: dict[str, float] = dataclasses.field(default_factory=dict)
    # The settings that it was trained with, for the report; `save` leaves them out.
    training: dict[str, Any] = dataclasses.field(default_factory=dict)

    def predict(self, inputs: Sequence[Inputs], batch_size: int = 32) -> list[Labels]:
        return [one.labels for one in self.decode(inputs, batch_size, probabilities=False)]

    def decode(
        self, inputs: Sequence[Inputs], batch_size: int = 32, probabilities: bool = True
    ) -> list[Prediction]:
        head = self.objective.head
        decoder = head.decoder(self.params)
        parts = (
            _sentences(inputs, self.reader.kind, self.reader.length) if head.labels_words else []
        )
        return decoder(self.logits(inputs, batch_size), probabilities, list(map(len, parts)))

    def logits(self, inputs: Sequence[Inputs], batch_size: int = 32) -> list[np.ndarray]:
        """Each example's logits. A text of over `length` words gets the mean over its windows."""
        items = self.items_in_order(*self.reader.covering(inputs), batch_size)
        return self.objective.example_logits(self.params, items, inputs)

    @property
    def wants_large_batches(self) -> bool:
        """Pooling reaches only the sentences of the same call, so larger calls do better."""
        return any(part.pooled for part in self.reader.parts)

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        training = {"training": self.training} if self.training else {}
        return {**self.chosen, **training, "coverage": self.reader.coverage(inputs)}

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
        width, hidden = table.width, self.objective.network.hidden
        lengths, weights = list(map(len, table.sentences)), width**2 + 8 * hidden * (width + hidden)
        batching = functools.partial(
            Batching, size=size, limit=self.reader.length, weights=weights, passes=passes
        )
        places = lengths if self.reader.kind.labels_words else [1] * len(lengths)
        return Items(keeping_texts_whole(lengths, counts, size, batching), places, collate, counts)


def problem(system: RecurrentSystem, task: Task, run: Workspace) -> Problem:
    reader = run.once("task", (system, task), lambda: _reader(system, task.kind, run))

    def windows_of(inputs: Sequence[Inputs]) -> tuple[Sequence[Inputs], list[int]]:
        return (inputs, []) if system.truncate else reader.covering(inputs)

    windows, counts = windows_of([example.inputs for example in task.train])
    table = reader.table(tuple(windows))
    objective, defaults = _objective(system, task.kind, task.labels), system.defaults(task.kind)
    epochs, size = system.epochs or defaults["epochs"], system.batch_size or defaults["batch_size"]
    rates = system.learning_rate or defaults["learning_rate"]
    annealing = AdamAnnealing if system.optimizer == "adam" else Annealing
    recipe = annealing(epochs, size, rates[0], system.patience)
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

    def score(params: Params) -> float:
        return task.kind.headline(gold, objective.predict(params, dev, dev_inputs))

    def finish(trained: Trained) -> FittedRecurrent:
        chosen = {"epoch": trained.epoch, "learning_rate": trained.learning_rate}
        used = settings_used(recipe, system.optimizer)
        return dataclasses.replace(model, params=trained.params, chosen=chosen, training=used)

    dev_inputs, gold = zip(*task.dev, strict=True)
    dev = model.items_in_order(*windows_of(dev_inputs), size, passes=epochs // 3 + 1)
    items = model.items(table, counts, collate, size, passes=epochs)
    return Problem(task, objective, items, recipe, initial, score, finish)


def load(system: RecurrentSystem, folder: Path, run: Workspace) -> FittedRecurrent:
    about, arrays = load_fitted(folder)
    kind = kind_named(about["kind"])
    memory = Memory(zip(about["memory"], arrays.pop("memory"), strict=True))
    params = unflatten_dict(arrays, sep="/")
    reader, objective = _reader(system, kind, run), _objective(system, kind, about["labels"])
    return FittedRecurrent(reader, objective, params, memory, about["chosen"])


def _objective(system: RecurrentSystem, kind: Kind, labels: list[str]) -> HeadObjective:
    hidden = system.hidden or system.defaults(kind)["hidden"]
    network: Tagger | Classifier
    if kind.labels_words:
        network = Tagger(hidden, len(labels))
    else:
        network = Classifier(hidden, len(labels), system.pooling, system.standardise)
    return HeadObjective(network, RECURRENT_HEADS[kind.name](tuple(labels)), sums_losses=True)


def _reader(system: RecurrentSystem, kind: Kind, run: Workspace) -> Reader:
    parts = run.once("model", system, lambda: system.embedders(run.folder))
    if not kind.labels_words:  # the paper pools for tagging only
        parts = [part._replace(pooled=False) for part in parts]
    return Reader(kind, parts, system.length, files.temporary_folder(run.folder))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _random_weights(network: Tagger | Classifier, width: int, key: jax.Array) -> Params:
    return network.init(key, np.zeros((1, 1, width), np.float32), np.ones((1, 1), bool))["params"]
