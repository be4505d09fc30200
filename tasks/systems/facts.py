"""What a system tells the planner, the pipeline and the report about itself."""

import importlib.util
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from bert_flax.files import Path
from bert_flax.model.config import ModelConfig
from bert_flax.settings import is_folder

MOST_FROZEN_BYTES = 20e9  # of one fit's frozen states on disk. More are computed in every epoch
NARROWEST = 512  # a narrower encoder gains too little to pay for being quantised


def gains_from_int8(width: int, platform: str) -> bool:
    has_onnx = all(map(importlib.util.find_spec, ("onnx", "onnxruntime")))
    return width >= NARROWEST and platform == "cpu" and has_onnx


def freezes_in_int8(model: ModelConfig, precision: str, platform: str) -> bool:
    """A ModernBERT's states would move too far: its layers never normalise their sum."""
    return precision == "auto" and model.type == "bert" and gains_from_int8(model.hidden, platform)


class Start(NamedTuple):
    """The encoder that a system fine-tunes: a whole model, or a part of a teacher's."""

    model: str | None = None  # a folder or NAME@COMMIT. Without it or `teacher`, this run's BERT
    teacher: "Start | None" = None  # the encoder that it is cut from
    layers: int = 0  # this and the rest are those of a student with a `teacher`
    hidden: int | None = None
    vocab_size: int = 0
    keep_layers: int | None = None  # of a whole model


class EncoderWork(NamedTuple):
    """The training of an encoder."""

    epochs: Callable[[int], int]  # given the items in an epoch
    batch_size: int
    length: int
    trials: int = 1  # the learning rates that the first seed tries
    precision: str = "auto"
    truncate: bool = False
    freeze_layers: int | None = None
    masking: bool = False
    context: bool = False
    best_epoch: bool = False
    crf: bool = False
    taught_words: int = 0  # the most words of the corpus that a teacher labels for it


class LstmWork(NamedTuple):
    """The training of a bidirectional LSTM over fixed word vectors."""

    width: int  # of the vectors
    hidden: int
    epochs: int
    trials: int = 1


class Work(NamedTuple):
    """A fit's cost is the sum of these parts. The default suits a simple model in NumPy."""

    # The seconds that a fit spends outside a network, for each character of the training set, on
    # the machine whose `slowness` is 1. `benchmarks/budget.py` shows whether a rate is right.
    rate: float = 1e-5
    is_search: bool = False  # whether most of that goes on choices that later seeds reuse
    encoder: EncoderWork | None = None
    lstm: LstmWork | None = None
    holds_voters: bool = False  # whether it has all its `voters` in memory when it predicts


# What a system knows before it sees any labels: this run's BERT, this run's word vectors or
# character models, someone else's model, or nothing.
Origin = Literal["bert", "embeddings", "outside", "none"]


class Lineage(NamedTuple):
    """What a system is made from."""

    origin: Origin = "none"
    model: str | None = None  # the folder, file or hub name that it names, unless that is the run's
    base_model: str | None = None  # the encoder from outside the run that it descends from
    members: tuple[str, ...] = ()  # the systems that vote in it
    teacher: str | None = None
    is_taught: bool = False  # a control has a teacher, and learns nothing from its labels
    card: str = ""  # the sentences of a model card that say all this


class Description(NamedTuple):
    """A system on one task, for the method section of a report.

    The texts cite as Pandoc does, with `[@key]` or `[@key; @key]`. The report fills in `{model}`,
    `{model_name}`, `{teacher}` and `{members}` from the `Lineage`.
    """

    summary: str  # follows "The system NAME ", with its full stop. It is the same for every task
    notes: tuple[str, ...] = ()  # each follows "On TASKS ", with its full stop
    packages: tuple[str, ...] = ()  # those that it uses, apart from numpy and JAX
    settings: Mapping[str, Any] = {}  # values to show in place of the recorded ones
    covered: tuple[str, ...] = ()  # the keys that the texts cover, which need not be listed


ENDS_IN_A_CRF = "it ends in a CRF [@lafferty-etal-2001-conditional]."


def public_name(model: str | None) -> str | None:
    """A card is published, so it names a folder without its path."""
    return Path(model).name if model and is_folder(model) else model


def in_prose(names: Sequence[str]) -> str:
    """The names as a list in a sentence: `a, b and c`."""
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
