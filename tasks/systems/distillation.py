"""Training a student: its first weights, its teacher's soft labels, and its loss."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Self

import jax
import numpy as np
import safetensors.numpy
from jaxtyping import Array
from scipy import sparse

from bert_flax import files
from bert_flax.corpus.stored import Corpus
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.interop.load import Pretrained
from bert_flax.interop.names import FAMILIES
from bert_flax.language import Language
from bert_flax.model.blocks import Compute, Params
from bert_flax.model.pretraining import PreTraining
from bert_flax.vocab.inherit import commonest
from bert_flax.vocab.tokenizer import Tokenizer
from tasks.data.stored import read_stored, write_jsonl
from tasks.data.task import Task
from tasks.inference.decoding import Prediction
from tasks.kinds.example import Example, Inputs
from tasks.kinds.trees import Annotation
from tasks.systems.heads.head import Logits
from tasks.systems.heads.parser import AnnotatedWords, Parser
from tasks.systems.objective import HeadBatch, HeadObjective
from tasks.systems.student import MOST_WORDS, sample, student_shape

# A teacher's predictions on the transfer set, stored in shards so that labelling can resume.
#
# A shard is two files: the items with the teacher's labels, as JSON Lines, and its probabilities.
# For a parser, these are the probabilities of the five fields that it has given each word.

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


GOLD_SHARE = 0.15  # the training set is repeated until it makes up this share of an epoch
_MOST_REPEATS = 10


@dataclasses.dataclass(frozen=True)
class Distillation(HeadObjective):
    def total(self, params: Params, logits: Logits, batch: HeadBatch) -> Array:
        assert batch.targets is not None
        return self.head.soft_loss(params, logits, batch.scored, batch.targets)


@dataclasses.dataclass(frozen=True)
class Mixture(SoftLabels):
    """A student's data for one epoch: the repeated training set, then the teacher's labels."""

    @classmethod
    def of(cls, task: Task, taught: SoftLabels) -> Self:
        gold = SoftLabels.of_gold(task)
        return cls.joined([gold] * gold_repeats(len(gold.inputs), len(taught.inputs)) + [taught])

    def targets(self, places: np.ndarray) -> np.ndarray:
        return self.rows[places].toarray()


def gold_repeats(gold: int, taught: int) -> int:
    """How often to repeat `gold` training items beside `taught` items that a teacher labelled."""
    return min(_MOST_REPEATS, max(1, math.ceil(GOLD_SHARE / (1 - GOLD_SHARE) * taught / gold)))


@dataclasses.dataclass(frozen=True)
class TreeMixture:
    """A student parser's data for one epoch, as `Mixture` is for the other kinds of task."""

    inputs: list[Inputs]
    targets: AnnotatedWords

    @classmethod
    def open(cls, folder: Path, task: Task) -> Self:
        head, inputs, taught = Parser.for_task(task), list[Inputs](), []
        for examples, shares in read_shards(folder, task):
            inputs += (example.inputs for example in examples)
            taught.append(head.annotated(examples, shares.toarray()))
        repeats = gold_repeats(len(task.train), len(inputs))
        return cls(
            [example.inputs for example in task.train] * repeats + inputs,
            AnnotatedWords.joined([head.gold(task.train)] * repeats + taught),
        )


# Cutting a student from its teacher: a few layers, on the pieces that the corpus uses most.

_EMBEDDING_STD = 0.1  # of narrowed embeddings: large enough that training does not erase them


def student_vocabulary(
    teacher: Pretrained, corpus: Path, task: Task, language: str, size: int
) -> Tokenizer:
    sentences = [" ".join(task.kind.texts(example.inputs)) for example in task.train]
    alphabet = Language.of(language, "\n".join(sentences[:1000])).alphabet
    documents = sample(Corpus.open(corpus), MOST_WORDS)
    return commonest(teacher.tokenizer, itertools.chain(sentences, *documents), alphabet, size)


def cut_student(
    teacher: Pretrained, layers: int, hidden: int | None, tokenizer: Tokenizer
) -> Pretrained:
    """`tokenizer` has some of the teacher's pieces.

    With `hidden` the student takes only their embeddings, narrowed as in XtremeDistil (Mukherjee
    and Awadallah 2020). Without it, it takes the teacher's lowest layers too.
    """
    config, encoder = student_shape(teacher.config, layers, hidden), teacher.params["encoder"]
    kept = teacher.tokenizer.numbers(tokenizer.pieces(range(tokenizer.size)))
    table = encoder["embeddings"]["pieces"][kept]
    if hidden:
        model = PreTraining(config, Compute(), tokenizer.size)
        params: Params = jax.device_get(jax.jit(model.fresh)(jax.random.key(0)))
        encoder, table = params["encoder"], _narrowed(table, hidden)
    else:
        params, upper = teacher.params, {f"layer_{n}" for n in range(layers, teacher.config.layers)}
        encoder = {name: weights for name, weights in encoder.items() if name not in upper}
    encoder["embeddings"] = encoder["embeddings"] | {"pieces": table}
    # Only the teacher's family of models can store embeddings that are narrower than the layers.
    is_projected = config.embedding_width != config.hidden
    return dataclasses.replace(
        teacher,
        config=config,
        family=teacher.family if is_projected else FAMILIES[config.type],
        vocab_size=tokenizer.size,
        params=params | {"encoder": encoder},
        tokenizer=tokenizer,
        fresh=() if hidden else teacher.fresh,
    )


def _narrowed(table: np.ndarray, width: int) -> np.ndarray:
    """The rows' first `width` principal components.

    The rows are normalised first, since the layer norm would discard their lengths anyway.
    """
    rows = table / np.linalg.norm(table, axis=1, keepdims=True).clip(min=1e-9)
    rows -= rows.mean(axis=0)
    narrow = rows @ np.linalg.eigh(rows.T @ rows).eigenvectors[:, -width:]
    return (narrow * _EMBEDDING_STD / narrow.std()).astype(np.float32)
