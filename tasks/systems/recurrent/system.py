"""The Flair system: a BiLSTM tagger or classifier over frozen word vectors (section 3.2)."""

import abc
import dataclasses
import functools
import itertools
import pathlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from pydantic import Field, NonNegativeInt, PositiveInt

from bert_flax import files
from bert_flax.files import Path
from bert_flax.model.blocks import Params
from classic_embeddings.embedder import Sentence
from classic_embeddings.words import words
from tasks.datasets.example import Inputs, Kind, Labels
from tasks.datasets.task import Task
from tasks.heads import crf
from tasks.scoring.metrics import headline
from tasks.systems.fitting import training
from tasks.systems.fitting.batching import Batching, Group
from tasks.systems.fitting.recipes import Annealing
from tasks.systems.fitting.search import Rates, at_best_rate
from tasks.systems.fitting.training import Batch, Items
from tasks.systems.recurrent.networks import Classifier, Tagger
from tasks.systems.recurrent.tables import Memory, Part, Table
from tasks.systems.saving import load_fitted, save_fitted
from tasks.systems.system import System, Workspace


class RecurrentSystem(System):
    uses_devices: ClassVar[bool] = True

    hidden: PositiveInt | None = Field(None, le=8192)
    """In each direction. The default is 128 for classification and 256 otherwise."""
    epochs: PositiveInt | None = None
    """At most. The default is 50 for classification and 150 otherwise."""
    batch_size: PositiveInt | None = None
    """The default is 64 for classification and 32 otherwise."""
    learning_rate: Rates = (0.1,)
    """One, or a list for dev to choose from."""
    patience: NonNegativeInt = 3
    """The rate halves after more epochs than this without a gain on dev. Ten halvings end it."""
    length: PositiveInt = 512
    """In words. A longer text is cut; a longer sentence is labelled in several parts."""

    @abc.abstractmethod
    def embedders(self, run: Path) -> list[Part]: ...

    def fit(self, task: Task, seed: int, run: Workspace) -> "FittedRecurrent":
        fit = functools.partial(self._fit, task, run)
        return at_best_rate(self.learning_rate, fit, task, seed, run)

    def _fit(self, task: Task, run: Workspace, rate: float, seed: int) -> "FittedRecurrent":
        reader = run.once("task", (self, task.name), lambda: self._reader(task.kind, run))
        table = reader.table(tuple(example.inputs for example in task.train))
        if reader.whole_text:
            recipe = Annealing(50, 64, rate, self.patience)
        else:
            recipe = Annealing(150, 32, rate, self.patience)
        given = self.model_dump(include={"epochs", "batch_size"}, exclude_none=True)
        recipe, head = dataclasses.replace(recipe, **given), self._head(task.kind, task.labels)
        fitted = FittedRecurrent(reader, head, {}, table.memory, task.labels)

        def collate(groups: Iterable[Group]) -> Iterator[Batch]:
            read = functools.partial(table.read, memory=Memory())  # empty at each epoch
            return (fitted.batch(group, read, table.width, targets) for group in groups)

        def judge(params: Params) -> float:
            return headline(task.kind, gold, fitted.label(params, dev, dev_inputs))

        targets = fitted.per_sentence(table.sentences, task)
        dev_inputs, gold = zip(*task.dev, strict=True)
        dev = fitted.items(dev_inputs, recipe.batch_size, passes=recipe.epochs // 3 + 1)
        items = Items(fitted.batching(table, recipe.batch_size, recipe.epochs), collate)
        params = _fresh(head, table.width, jax.random.key(seed))
        params, epoch = training.train(head, params, items, recipe, seed, task.name, judge)
        return dataclasses.replace(
            fitted, params=params, chosen={"epoch": epoch, "learning_rate": rate}
        )

    def load(self, folder: Path, run: Workspace) -> "FittedRecurrent":
        about, arrays = load_fitted(folder)
        kind, labels = about["kind"], about["labels"]
        memory = Memory(zip(about["memory"], arrays.pop("memory"), strict=True))
        params = unflatten_dict(arrays, sep="/")
        reader, head = self._reader(kind, run), self._head(kind, labels)
        return FittedRecurrent(reader, head, params, memory, labels, about["chosen"])

    def _head(self, kind: Kind, labels: list[str]) -> Tagger | Classifier:
        if kind == "classification":
            return Classifier(self.hidden or 128, len(labels))
        return Tagger(self.hidden or 256, len(labels))

    def _reader(self, kind: Kind, run: Workspace) -> "Reader":
        parts = run.once("model", self, lambda: self.embedders(run.folder))
        if kind == "classification":  # the paper pools for tagging only
            parts = [part._replace(pooled=False) for part in parts]
        return Reader(kind, parts, self.length, files.workshop(run.folder))


class Reader:
    """From a task's inputs to vectors. Those of the last three splits are kept for every seed."""

    def __init__(self, kind: Kind, parts: list[Part], length: int, disk: pathlib.Path) -> None:
        self.kind, self.parts, self.length = kind, parts, length
        self.whole_text = kind == "classification"
        self.table: Callable[[tuple[Inputs, ...]], Table] = functools.lru_cache(maxsize=3)(
            lambda inputs: Table(parts, _sentences(inputs, kind, length), disk)
        )

    def coverage(self, inputs: Sequence[Inputs]) -> dict[str, float]:
        running = [word for one in _sentences(inputs, self.kind, self.length) for word in one]
        known = {p.name: sum(map(functools.cache(p.embedder.knows), running)) for p in self.parts}
        return {name: 100 * count / len(running) for name, count in known.items()}


def _sentences(inputs: Sequence[Inputs], kind: Kind, length: int) -> list[Sentence]:
    if kind == "classification":
        return [tuple(words(" ".join(texts))[:length]) or ("",) for texts in inputs]
    return [one[start : start + length] for one in inputs for start in range(0, len(one), length)]


@dataclasses.dataclass(frozen=True)
class FittedRecurrent:
    reader: Reader
    head: Tagger | Classifier
    params: Params
    memory: Memory  # of the training set: every call of `predict` starts from it
    labels: list[str]
    chosen: dict[str, float] = dataclasses.field(default_factory=dict)

    def predict(self, inputs: Sequence[Inputs], batch_size: int = 32) -> list[Labels]:
        return self.label(self.params, self.items(inputs, batch_size), inputs)

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        return {**self.chosen, "coverage": self.reader.coverage(inputs)}

    def save(self, folder: Path) -> None:
        about = {"kind": self.reader.kind, "labels": self.labels, "chosen": self.chosen}
        memory = np.array(list(self.memory.values()), np.float32)
        arrays = {**flatten_dict(self.params, sep="/"), "memory": memory}
        save_fitted(folder, about | {"memory": list(self.memory)}, arrays)

    def label(self, params: Params, items: Items, inputs: Sequence[Inputs]) -> list[Labels]:
        numbers = itertools.chain.from_iterable(training.predict(self.head, params, items))
        stream = (self.labels[number] for number in numbers)
        return [tuple(itertools.islice(stream, self._places(one))) for one in inputs]

    def items(self, inputs: Sequence[Inputs], batch_size: int, passes: int = 1) -> Items:
        table = self.reader.table(tuple(inputs))
        read = table.in_order(self.memory).__getitem__
        return Items(
            self.batching(table, batch_size, passes),
            lambda groups: (self.batch(group, read, table.width) for group in groups),
        )

    def batching(self, table: Table, size: int, passes: int) -> Batching:
        width, hidden = table.width, self.head.hidden
        lengths, weights = list(map(len, table.sentences)), width**2 + 8 * hidden * (width + hidden)
        return Batching(lengths, size, limit=self.reader.length, weights=weights, passes=passes)

    def per_sentence(self, sentences: Sequence[Sentence], task: Task) -> list[list[int]]:
        stream = task.numbered_labels()
        return [list(itertools.islice(stream, self._places(one))) for one in sentences]

    def batch(
        self,
        group: Group,
        read: Callable[[int], np.ndarray],
        width: int,
        targets: list[list[int]] | None = None,
    ) -> Batch:
        vectors = np.zeros((group.rows, group.length, width), np.float32)
        present = np.zeros(vectors.shape[:2], bool)
        for row, item in enumerate(group.items):
            own = read(item)
            vectors[row, : len(own)], present[row, : len(own)] = own, True
        scored = present[:, :1] if self.reader.whole_text else present
        labels = np.zeros(scored.shape, np.int32)
        if targets:
            labels[scored] = [label for item in group.items for label in targets[item]]
        return Batch((vectors, present), scored, labels)

    def _places(self, sentence: Sequence[str]) -> int:
        return 1 if self.reader.whole_text else len(sentence)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _fresh(head: Tagger | Classifier, width: int, key: jax.Array) -> Params:
    params = head.init(key, np.zeros((1, 1, width), np.float32), np.ones((1, 1), bool))["params"]
    transitions = {"crf": crf.fresh_transitions(head.labels)} if isinstance(head, Tagger) else {}
    return {**params, **transitions}
