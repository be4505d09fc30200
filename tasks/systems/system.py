"""What a system is."""

import abc
from collections.abc import Sequence
from typing import Protocol

from pydantic import PositiveInt

from bert_flax.files import Path
from bert_flax.settings import Settings, unrecorded
from tasks.datasets.example import Inputs, Labels
from tasks.datasets.task import Task


class Fitted(Protocol):
    def predict(self, inputs: Sequence[Inputs]) -> list[Labels]: ...

    def save(self, folder: Path) -> None: ...


class System(Settings, abc.ABC):
    """An entry of `systems`. A subclass adds its `type` and its settings."""

    tasks: tuple[str, ...] | None = unrecorded(None)
    """The default is every task."""
    seeds: PositiveInt | None = unrecorded(None, le=1000)
    """The default is the top-level `seeds`."""

    def needs(self) -> tuple[str, ...]:
        """The stages of this run whose output it reads."""
        return ()

    def outside_files(self) -> list[Path]:
        """The files beyond this run that decide its results."""
        return []

    def check(self) -> None:
        """Refuse now what would otherwise fail after days of pre-training."""

    @abc.abstractmethod
    def fit(self, task: Task, seed: int, run: Path) -> Fitted:
        """Learn from `task.train`. `task.dev` may guide choices; `task.test` is never read."""
