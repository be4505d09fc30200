"""What a system does for one task, in terms that the planner can price on any machine."""

from collections.abc import Callable
from typing import NamedTuple


class FineTuning(NamedTuple):
    """The training of an encoder."""

    epochs: Callable[[int], int]  # given the items in an epoch
    batch_size: int
    length: int
    trials: int = 1  # the learning rates that the first seed tries
    precision: str = "auto"
    truncate: bool = False
    freeze_layers: int | None = None
    best_epoch: bool = False
    crf: bool = False
    taught_words: int = 0  # the most words of the corpus that a teacher labels for it


class Lstm(NamedTuple):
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
    encoder: FineTuning | None = None
    lstm: Lstm | None = None
    voters: tuple[str, ...] = ()  # the systems whose fits all predict when this one does
