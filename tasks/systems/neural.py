"""The base of the systems that train a network under a head."""

import abc
import contextlib
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from pydantic import BeforeValidator, Field, PositiveFloat

from bert_flax import files
from bert_flax.files import Path
from bert_flax.settings import Settings, listed, unrecorded
from classic_embeddings.words import Embedder
from tasks.data.task import Task
from tasks.systems.system import Fitted, System, Workspace, rate_checkpoint

if TYPE_CHECKING:
    from bert_flax.engine.loop import Loop
    from tasks.systems.training import Training


def checkpoints_of(checkpoint: Path) -> list[Path]:
    """A fit's existing checkpoints: its own, and those of rates that ran as separate jobs."""
    paths = [checkpoint, *files.matching(checkpoint.parent / "rate-*" / checkpoint.name)]
    return [path for path in paths if path.exists()]


def saved_progress(checkpoint: Path) -> str | None:
    """How far a fit has got, if it has a checkpoint that can be read."""
    for path in checkpoints_of(checkpoint):
        from bert_flax.engine import snapshot  # imports JAX, which `status` seldom needs

        with contextlib.suppress(FileNotFoundError, files.Damaged):
            return snapshot.read_about(path)["progress"]
    return None


Rates = Annotated[tuple[PositiveFloat, ...], BeforeValidator(listed), Field(min_length=1)]


Pooling = Literal["ends", "mean", "max"]


class NamedEmbedder(NamedTuple):
    """One source of the word vectors that a recurrent network reads."""

    name: str
    embedder: Embedder
    pooled: bool = False


class FitCheckpointConfig(Settings):
    every_minutes: PositiveFloat = 10
    """The time between a fit's checkpoints."""


class NeuralSystem(System):
    uses_devices = True

    learning_rate: Rates | None = None
    truncate: bool = False
    """Train, and choose the epoch, on only the first `length` of each text. This is quicker if
    texts are long, and is what the paper does. Prediction reads all of a text in any case."""
    checkpoint: FitCheckpointConfig = unrecorded(FitCheckpointConfig())
    """By default `{every_minutes: 10}`: a fit is saved at this interval, and on SIGTERM or
    Ctrl-C."""

    @abc.abstractmethod
    def training(self, task: Task, run: Workspace) -> "Training": ...

    def searched_rates(self) -> tuple[float, ...]:
        """The learning rates that the first seed chooses from, if there are several."""
        rates = self.learning_rate or ()
        return rates if len(rates) > 1 else ()

    def try_rate(self, task: Task, run: Workspace, number: int, checkpoint: Path) -> None:
        """Score one of them as a job of its own, for a later `fit` with the same `checkpoint`."""
        from tasks.systems.training import Search

        training = self.training(task.repeated(), run)
        rate = self.searched_rates()[number]
        with self._loop() as loop:
            Search(training, [rate], rate_checkpoint(checkpoint, number)).score_only_rate(loop)

    def fit(
        self, task: Task, seed: int, run: Workspace, checkpoint: Path | None = None, rate: float = 0
    ) -> Fitted:
        """It saves to and resumes from `checkpoint`. `rate` is one that an earlier fit chose."""
        from tasks.systems.training import Diverged, Search

        training = self.training(task.repeated(), run)
        rates = (rate,) if rate else self.learning_rate or (training.recipe.learning_rate,)
        search = Search(training, rates, checkpoint, seed)
        try:
            with self._loop() as loop:
                trained = search.run(loop)
        except Diverged:
            if checkpoint:  # resuming would diverge again, and a lower rate would make it stale
                for path in checkpoints_of(checkpoint):
                    path.unlink()
            raise
        return training.finish(trained)

    def _loop(self) -> "Loop":
        from bert_flax.engine.loop import Loop

        # A batch of word vectors can take hundreds of megabytes.
        return Loop(self.checkpoint.every_minutes, batches_ahead=1)
