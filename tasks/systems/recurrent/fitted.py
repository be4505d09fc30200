"""A fitted BiLSTM, and how it reads a task's inputs."""

import dataclasses
import functools
import itertools
import pathlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict

from bert_flax.files import Path
from bert_flax.model.blocks import Params
from classic_embeddings.embedder import Sentence
from classic_embeddings.words import words
from tasks.kinds import Kind
from tasks.labels.example import Inputs, Labels
from tasks.serving.decoding import Prediction
from tasks.serving.windows import spread
from tasks.systems.fitting.batching import Batching, Group, keeping_texts_whole
from tasks.systems.fitting.objective import Collate, HeadBatch, HeadObjective, Items
from tasks.systems.recurrent.tables import Memory, NamedEmbedder, VectorTable
from tasks.systems.saving import save_fitted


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
