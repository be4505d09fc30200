"""What a system tells the planner and the report about itself."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from bert_flax.files import Path
from bert_flax.settings import is_folder


class Amounts(NamedTuple):
    """How much text there is. The mappings are by split."""

    words: Mapping[str, int]
    characters: Mapping[str, int]
    corpus_words: float


class Start(NamedTuple):
    """The encoder that a system fine-tunes: a whole model, or a part of a teacher's."""

    model: str | None = None  # a folder or NAME@COMMIT. Without it or `teacher`, this run's BERT
    teacher: "Start | None" = None  # the encoder that it is cut from
    layers: int = 0  # this and the rest are those of a student with a `teacher`
    hidden: int | None = None
    vocab_size: int = 0


class FineTuning(NamedTuple):
    """An encoder's fit, whose cost depends on the model's shape, its tokenizer and the machine."""

    start: Start
    length: int
    truncate: bool
    precision: str
    epochs: int
    batch_size: int
    rates: int  # how many learning rates the first seed tries
    freeze_layers: int | None
    best_epoch: bool
    has_crf: bool
    has_linear: bool  # if so, the rest of `Work` is the linear part's
    epoch_size: float  # as a multiple of the training set
    taught_words: float  # that a teacher has labelled for it


class Work(NamedTuple):
    """What one fit costs. Seconds are those of a machine whose `slowness` is 1."""

    seconds: float = 0  # for each seed
    first_seconds: float = 0  # more for the first seed, which makes the choices and the features
    bytes: float = 0  # of memory
    seconds_per_word: float = 3e-5  # to label new text
    lstm_flops: float = 0  # for each seed, at the device's rate for LSTMs
    first_lstm_flops: float = 0
    stem_words: float = 0  # of the corpus, that stem vectors are learnt from, once for all tasks
    encoder: FineTuning | None = None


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
    `{teacher}` and `{members}` from the `Lineage`.
    """

    summary: str  # follows "The system NAME ", with its full stop. It is the same for every task
    notes: tuple[str, ...] = ()  # each follows "On TASKS ", with its full stop
    packages: tuple[str, ...] = ()  # those that it uses, apart from numpy and JAX
    settings: Mapping[str, Any] = {}  # values to show in place of the recorded ones
    covered: tuple[str, ...] = ()  # the keys that the texts cover, which need not be listed


def public_name(model: str | None) -> str | None:
    """A card is published, so it names a folder without its path."""
    return Path(model).name if model and is_folder(model) else model


def in_prose(names: Sequence[str]) -> str:
    """The names as a list in a sentence: `a, b and c`."""
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
