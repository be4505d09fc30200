"""The keys that the systems over word vectors share, and their defaults."""

from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from tasks.kinds import Kind, Problem
from tasks.systems.neural import NeuralSystem, Pooling, Rates


class RecurrentSettings(NeuralSystem):
    hidden: PositiveInt | None = Field(None, le=8192)
    """The LSTM's size in each direction. The default is 128 for classification and 256
    otherwise."""
    epochs: PositiveInt | None = None
    """The most passes through the training set. The default is 50 for classification and 150
    otherwise."""
    batch_size: PositiveInt | None = None
    """The default is 64 for classification and 32 otherwise."""
    optimizer: Literal["sgd", "adam"] = "sgd"
    """The paper has plain SGD."""
    learning_rate: Rates | None = None
    """One rate, or a list from which the best on dev is kept. The default is 0.1 for `sgd` and
    0.003 for `adam`."""
    patience: NonNegativeInt = 3
    """The learning rate halves after more epochs than this without a gain on dev. Training ends
    after ten halvings."""
    length: PositiveInt = 512
    """The most words in a window. A longer text is read in several, and gets their mean logits."""
    pooling: Pooling = "ends"
    """What a classifier reads: the states at the first and last word, as in the paper, or the mean
    or maximum over all words."""
    standardise: bool = False
    """Whether a classifier scales each feature to mean 0 and deviation 1 on the training words."""

    def can_do(self, kind: Kind) -> bool:
        return kind.problem in (Problem.CLASS, Problem.TAGS)

    def defaults(self, kind: Kind) -> dict[str, Any]:
        rate = 0.003 if self.optimizer == "adam" else 0.1
        if kind.labels_words:
            return {"hidden": 256, "epochs": 150, "batch_size": 32, "learning_rate": [rate]}
        return {"hidden": 128, "epochs": 50, "batch_size": 64, "learning_rate": [rate]}
