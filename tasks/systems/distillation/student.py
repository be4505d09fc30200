"""Cutting a student from its teacher: a few layers, on the pieces that the corpus uses most."""

import dataclasses
import itertools

import jax
import numpy as np

from bert_flax.corpus.stored import Corpus
from bert_flax.files import Path
from bert_flax.interop.load import Pretrained
from bert_flax.interop.names import FAMILIES
from bert_flax.language import Language
from bert_flax.model.blocks import Compute, Params
from bert_flax.model.pretraining import PreTraining
from bert_flax.vocab.inherit import commonest
from bert_flax.vocab.tokenizer import Tokenizer
from tasks.datasets.task import Task
from tasks.systems.distillation.shape import student_shape
from tasks.systems.distillation.transfer_set import MOST_WORDS, sample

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
