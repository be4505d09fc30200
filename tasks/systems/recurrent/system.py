"""The paper's Flair system (section 3.2): a BiLSTM tagger or classifier on frozen word vectors."""

import abc
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from bert_flax.files import Path
from tasks.datasets.task import Task
from tasks.kinds import Kind
from tasks.systems.fitting.system import NeuralSystem, Rates
from tasks.systems.recurrent.tables import NamedEmbedder
from tasks.systems.system import Workspace

if TYPE_CHECKING:  # a config is read without JAX
    from tasks.systems.fitting.trial import Problem
    from tasks.systems.recurrent.fitted import FittedRecurrent

Pooling = Literal["ends", "mean", "max"]


class RecurrentSystem(NeuralSystem):
    reloads_needs: ClassVar[bool] = True
    # The keys of `RECURRENT_HEADS`, which would import JAX. A test checks that the two agree.
    kinds: ClassVar[tuple[str, ...]] = ("classification", "stance", "tagging", "entities")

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

    @abc.abstractmethod
    def embedders(self, run: Path) -> list[NamedEmbedder]: ...

    def defaults(self, kind: Kind) -> dict[str, Any]:
        rate = 0.003 if self.optimizer == "adam" else 0.1
        if kind.labels_words:
            return {"hidden": 256, "epochs": 150, "batch_size": 32, "learning_rate": [rate]}
        return {"hidden": 128, "epochs": 50, "batch_size": 64, "learning_rate": [rate]}

    def problem(self, task: Task, run: Workspace) -> "Problem":
        from tasks.systems.recurrent import assembly

        return assembly.problem(self, task, run)

    def load(self, folder: Path, run: Workspace) -> "FittedRecurrent":
        from tasks.systems.recurrent import assembly

        return assembly.load(self, folder, run)
