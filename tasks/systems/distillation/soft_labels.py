"""A teacher's predictions on the transfer set, stored in shards so that labelling can resume.

A shard is two files: the items with the teacher's labels, as JSON Lines, and its probabilities. For
a parser, these are the probabilities of the five fields that it has given each word.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import safetensors.numpy
from scipy import sparse

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.datasets.jsonl import write_jsonl
from tasks.datasets.stored import read_stored
from tasks.datasets.task import Task
from tasks.labels.annotation import Annotation
from tasks.labels.example import Example, Inputs
from tasks.serving.decoding import Prediction

_NEGLIGIBLE = 1e-4  # smaller probabilities are not stored, since a tagger may have 1,000 labels


@dataclasses.dataclass(frozen=True)
class SoftLabels:
    inputs: list[Inputs]
    rows: sparse.csr_array  # for each place, each label's probability or the regression value

    @classmethod
    def open(cls, folder: Path, task: Task) -> Self:
        shards = read_shards(folder, task)
        return cls.joined([cls([one.inputs for one in items], rows) for items, rows in shards])

    @classmethod
    def joined(cls, parts: Sequence["SoftLabels"]) -> Self:
        inputs = [item for part in parts for item in part.inputs]
        return cls(inputs, sparse.vstack([part.rows for part in parts], format="csr"))

    @classmethod
    def of_gold(cls, task: Task) -> Self:
        """The training set's labels, each with a probability of 1."""
        inputs, labels = [one.inputs for one in task.train], [one.labels for one in task.train]
        if not task.kind.has_classes:
            return cls(inputs, sparse.csr_array(np.array(labels, np.float32)))
        columns = np.fromiter(task.numbered_labels(), np.int32)
        counts = list(map(len, labels)) if task.kind.several_labels else [1] * len(columns)
        parts = np.ones(len(columns), np.float32), columns, np.cumsum([0, *counts])
        return cls(inputs, sparse.csr_array(parts, (len(counts), len(task.labels))))


def shard_files(folder: Path, number: int) -> tuple[Path, Path]:
    return folder / f"{number:05}.jsonl", folder / f"{number:05}.safetensors"


def is_whole(folder: Path, number: int, task: Task) -> bool:
    try:
        examples, rows = _read_shard(folder, number, task)
    except (FileNotFoundError, UserError, safetensors.SafetensorError):
        return False
    places = sum(len(one.inputs) if task.kind.labels_words else 1 for one in examples)
    return places == rows.shape[0]


def read_shards(folder: Path, task: Task) -> Iterator[tuple[list[Example], sparse.csr_array]]:
    shards = range(len(files.matching(folder / "[0-9]*.safetensors")))
    return (_read_shard(folder, number, task) for number in shards)


def _read_shard(folder: Path, number: int, task: Task) -> tuple[list[Example], sparse.csr_array]:
    examples, probabilities = shard_files(folder, number)
    stored = safetensors.numpy.load(probabilities.read_bytes())
    parts = stored["values"], stored["columns"], stored["starts"]
    width = len(Annotation._fields) if task.kind.has_trees else len(task.labels) or 1
    return read_stored(examples, task.kind), sparse.csr_array(parts, (len(parts[2]) - 1, width))


def write_shard(
    folder: Path, number: int, task: Task, inputs: Sequence[Inputs], found: Sequence[Prediction]
) -> None:
    examples, probabilities = shard_files(folder, number)
    write_jsonl(examples, task.kind, map(Example, inputs, (one.labels for one in found)))
    if task.kind.has_classes:
        dense = np.concatenate([one.probabilities for one in found], dtype=np.float32)
        dense[dense < _NEGLIGIBLE] = 0
    else:
        dense = np.array([one.labels for one in found], np.float32)
    rows = sparse.csr_array(dense)
    arrays = {"values": rows.data, "columns": rows.indices, "starts": rows.indptr}
    files.write(probabilities, safetensors.numpy.save(arrays))
