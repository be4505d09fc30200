"""Training a student: its teacher's soft labels, and its first weights."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from scipy import sparse

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.interop.names import FAMILIES
from bert_flax.interop.weights import Pretrained
from bert_flax.language import Language
from bert_flax.model.blocks import Compute, Params
from bert_flax.model.config import ModelConfig
from bert_flax.model.pretraining import PreTraining
from bert_flax.vocab.inherit import commonest
from bert_flax.vocab.tokenizer import Tokenizer
from tasks.data.stored import read_stored, write_jsonl
from tasks.data.task import Task
from tasks.inference.model import Prediction
from tasks.kinds import Problem
from tasks.kinds.example import Example, Inputs
from tasks.kinds.styles import partly_typed
from tasks.systems.encoder_network import pieces_of, with_pieces
from tasks.systems.fine_tuning import Mixture
from tasks.systems.parser import AnnotatedWords, Parser

# A teacher's predictions on the transfer set, stored in shards so that labelling can resume.
#
# A shard is two files: the items with the teacher's labels, as JSON Lines, and its probabilities.
# For a parser, these are the probabilities of the five fields that it has given each word.

_NEGLIGIBLE = 1e-4  # smaller probabilities are not stored, since a tagger may have 1,000 labels


def shard_files(folder: Path, number: int) -> tuple[Path, Path]:
    return folder / f"{number:05}.jsonl", folder / f"{number:05}.safetensors"


def is_whole(folder: Path, number: int, task: Task) -> bool:
    try:
        examples, rows = _read_shard(folder, number, task)
    except (FileNotFoundError, UserError, safetensors.SafetensorError):
        return False
    places = sum(len(example.inputs) if task.kind.labels_words else 1 for example in examples)
    return places == rows.shape[0]


def read_shards(folder: Path, task: Task) -> Iterator[tuple[list[Example], sparse.csr_array]]:
    shards = range(len(files.matching(folder / "[0-9]*.safetensors")))
    return (_read_shard(folder, number, task) for number in shards)


def _read_shard(folder: Path, number: int, task: Task) -> tuple[list[Example], sparse.csr_array]:
    examples, probabilities = shard_files(folder, number)
    stored = safetensors.numpy.load(probabilities.read_bytes())
    parts = stored["values"], stored["columns"], stored["starts"]
    width = task.kind.probability_columns(task.labels)
    rows = sparse.csr_array(parts, (len(parts[2]) - 1, width))
    rows.check_format()  # scipy would write a column past the width into other memory
    return read_stored(examples, task.kind), rows


def write_shard(
    folder: Path,
    number: int,
    task: Task,
    inputs: Sequence[Inputs],
    predictions: Sequence[Prediction],
) -> None:
    examples, probabilities = shard_files(folder, number)
    labels = [prediction.labels for prediction in predictions]
    write_jsonl(examples, task.kind, map(Example, inputs, labels))
    if task.kind.has_classes:
        dense = np.concatenate([p.probabilities for p in predictions], dtype=np.float32)
        dense[dense < _NEGLIGIBLE] = 0
    else:
        dense = np.array(labels, np.float32)
    rows = sparse.csr_array(dense)
    arrays = {"values": rows.data, "columns": rows.indices, "starts": rows.indptr}
    files.write(probabilities, safetensors.numpy.save(arrays))


GOLD_SHARE = 0.15  # the training set is repeated until it makes up this share of an epoch
_MOST_REPEATS = 10


def gold_repeats(gold: int, taught: int) -> int:
    """How often to repeat `gold` training items beside `taught` items that a teacher labelled."""
    return min(_MOST_REPEATS, max(1, math.ceil(GOLD_SHARE / (1 - GOLD_SHARE) * taught / gold)))


def read_mixture(folder: Path, task: Task) -> Mixture:
    """A student's data for one epoch: the repeated training set, then the teacher's labels."""
    parser = Parser.for_task(task) if task.kind.problem is Problem.TREE else None
    inputs: list[Inputs] = []
    taught: list[Any] = []
    for examples, rows in read_shards(folder, task):
        inputs += (example.inputs for example in examples)
        taught.append(parser.annotated(examples, rows.toarray()) if parser else rows)
    if not parser:  # its lemmas would no longer fit the words
        inputs = partly_typed(inputs, task.styles)
    repeats = gold_repeats(len(task.train), len(inputs))
    inputs = [example.inputs for example in task.train] * repeats + inputs
    if parser:
        return Mixture(inputs, AnnotatedWords.joined([parser.gold(task.train)] * repeats + taught))
    table = sparse.vstack([_gold_rows(task)] * repeats + taught, format="csr")
    return Mixture(inputs, lambda places: table[places].toarray())


def _gold_rows(task: Task) -> sparse.csr_array:
    """The training set's labels, each with a probability of 1, or its values for regression."""
    labels = [example.labels for example in task.train]
    if not task.kind.has_classes:
        return sparse.csr_array(np.array(labels, np.float32))
    columns = np.fromiter(task.numbered_labels(), np.int32)
    counts = list(map(len, labels)) if task.kind.problem is Problem.CLASSES else [1] * len(columns)
    parts = np.ones(len(columns), np.float32), columns, np.cumsum([0, *counts])
    return sparse.csr_array(parts, (len(counts), len(task.labels)))


# Cutting a student from its teacher: a few layers, on the pieces that the corpus uses most.

_EMBEDDING_STD = 0.1  # of narrowed embeddings: large enough that training does not erase them


def student_vocabulary(
    teacher: Pretrained, documents: Iterable[list[str]], task: Task, language: str, size: int
) -> Tokenizer:
    sentences = [" ".join(task.kind.texts(example.inputs)) for example in task.train]
    alphabet = Language.of(language, "\n".join(sentences[:1000])).alphabet
    return commonest(teacher.tokenizer, itertools.chain(sentences, *documents), alphabet, size)


def cut_student(
    teacher: Pretrained, config: ModelConfig, tokenizer: Tokenizer, *, has_new_layers: bool
) -> Pretrained:
    """`tokenizer` has some of the teacher's pieces.

    With new layers the student takes only their embeddings, narrowed as in XtremeDistil (Mukherjee
    and Awadallah 2020). Otherwise it takes the teacher's lowest layers too.
    """
    kept = teacher.tokenizer.numbers(tokenizer.pieces(range(tokenizer.size)))
    table = pieces_of(teacher.params)[kept]
    if has_new_layers:
        model = PreTraining(config, Compute(), tokenizer.size)
        params: Params = jax.device_get(model.fresh(jax.random.key(0)))
        table = _narrowed(table, config.hidden)
    else:
        params = teacher.lowest(config.layers).params
    # Only the teacher's family of models can store embeddings that are narrower than the layers.
    is_projected = config.embedding_width != config.hidden
    return dataclasses.replace(
        teacher,
        config=config,
        family=teacher.family if is_projected else FAMILIES[config.type],
        vocab_size=tokenizer.size,
        params=with_pieces(params, table),
        tokenizer=tokenizer,
        fresh=() if has_new_layers else teacher.fresh,
    )


def _narrowed(table: np.ndarray, width: int) -> np.ndarray:
    """The rows' first `width` principal components.

    The rows are normalised first, since the layer norm would discard their lengths anyway.
    """
    rows = table / np.linalg.norm(table, axis=1, keepdims=True).clip(min=1e-9)
    rows -= rows.mean(axis=0)
    narrow = rows @ np.linalg.eigh(rows.T @ rows).eigenvectors[:, -width:]
    return (narrow * _EMBEDDING_STD / narrow.std()).astype(np.float32)
