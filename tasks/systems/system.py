"""The base class of the systems, and the protocol that a fitted one follows."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, TypeVar

import numpy as np
import safetensors.numpy
from pydantic import PositiveInt, PrivateAttr

from bert_flax import files
from bert_flax.errors import UserError, working_on
from bert_flax.files import Path
from bert_flax.settings import Settings, unrecorded
from tasks.data.task import Task
from tasks.inference.decoding import Prediction
from tasks.kinds import KINDS, Kind
from tasks.kinds.example import Inputs, Labels
from tasks.systems.facts import Amounts, Description, Lineage, Start, Work

T = TypeVar("T")


class Fitted(Protocol):
    def predict(self, inputs: Sequence[Inputs]) -> list[Labels]: ...

    def decode(self, inputs: Sequence[Inputs]) -> list[Prediction]:
        """The labels of `predict`, with a probability for each of the task's labels."""

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        """The `details` of scores.json.

        They are the choices made on dev, and each model's `coverage` of these inputs, in percent.
        """

    def save(self, folder: Path) -> None: ...


class Workspace:
    """The run folder, and a cache of what one fit has loaded and the next can reuse."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._system: System | None = None
        self._kept: dict[str, tuple[object, Any]] = {}

    def turn_to(self, system: "System") -> None:
        """Empty the cache, unless this is the system that filled it."""
        if self._system is not system:
            self._system, self._kept = system, {}

    def once(self, slot: str, key: object, build: Callable[[], T]) -> T:
        """The value cached in `slot` for this key, or else a new one from `build`.

        A slot keeps only its latest value, since each may take gigabytes. `key` must hold all that
        the value depends on: a task itself, and not its name.
        """
        if slot not in self._kept or self._kept[slot][0] != key:
            self._kept.pop(slot, None)
            self._kept[slot] = key, build()
        return self._kept[slot][1]


class ModelUser(Settings):
    """Settings that may name a pre-trained model: this run's, or someone else's."""

    def needs(self, task: str | None = None) -> tuple[str, ...]:
        """The stages that a fit reads, apart from its task's. Without `task`, those for any."""
        return ()

    def outside_files(self) -> list[Path]:
        """The files outside the run folder that its results depend on."""
        return []

    def check(self) -> None:
        """Raise a `UserError` now for what would otherwise fail after days of pre-training."""


class System(ModelUser, abc.ABC):
    """An entry of `systems`. A subclass adds its `type` and its settings."""

    kinds: ClassVar[tuple[str, ...]] = tuple(KINDS)  # the kinds of task that it can do
    uses_devices: ClassVar[bool] = False
    reloads_needs: ClassVar[bool] = False  # whether predicting reads the stages of `needs` again
    # Whether to flag a fit that gives every item the same label.
    can_collapse: ClassVar[bool] = True
    has_model: ClassVar[bool] = True  # without one it has no dev score and no cost either

    if TYPE_CHECKING:  # each subclass has its own, as a `Literal`
        type: str

    title: str | None = unrecorded(None, min_length=1)
    """Its name in the report's tables and plots."""
    tasks: tuple[str, ...] | None = unrecorded(None)
    """The default is every task of a kind that it can do."""
    seeds: PositiveInt | None = unrecorded(None, le=1000)
    """The default is the top-level `seeds`."""

    _kept: Mapping[str, Mapping[str, Any]] = PrivateAttr({})  # by kind, a stored fit's settings

    def voters(self, task: str) -> list[str]:
        """For an ensemble, the stages of the fits that vote in it."""
        return []

    def loads(self, task: str) -> tuple[str, ...]:
        """Those of its `needs` that a fitted model reads again when it predicts."""
        return self.needs() if self.reloads_needs else ()

    def work(self, task: Task, amounts: Amounts) -> Work:
        """What a fit costs, for the planner. The default is next to nothing."""
        return Work()

    def describe(self, task: Task) -> Description:
        return Description(f"is of the type {self.type}.")

    def lineage(self) -> Lineage:
        return Lineage()

    def start(self) -> Start | None:
        """The encoder that it fine-tunes, if it has one."""
        return None

    def pin_revision(self) -> str | None:
        """Ask the hub which commit its model is at, and keep to that one."""
        return None

    def device_precision(self) -> str | None:
        """Its `precision`, if it has that key. With `auto` a teacher may label in int8."""
        return None

    def why_no_bundle(self) -> str | None:
        """The end of "NAME cannot be bundled: ", if that is known without loading a fit."""
        return None

    def prediction_file(self, name: str, number: int) -> Path:
        """Without a model: the predictions of this run, from 0, for TASK or TASK/TEST."""
        raise NotImplementedError

    def taught_by(self, task: str) -> tuple[str, ...]:
        """For a student, the stages of its teacher's fits and soft labels."""
        return ()

    def scores_the_export(self) -> bool:
        """Whether its scores belong on the model card of this run's BERT."""
        return False

    def beside(self, sections: Mapping[str, Any]) -> Self:
        """A copy with the defaults that depend on the config's other `sections` filled in."""
        return self

    def defaults(self, kind: Kind) -> dict[str, Any]:
        """Today's values for the keys whose default depends on the kind of task."""
        return {}

    def keep_defaults(self, by_kind: Mapping[str, Mapping[str, Any]]) -> None:
        """Take those values from the settings of stored fits instead."""
        self._kept = by_kind

    def unset_defaults(self, kind: Kind) -> list[str]:
        return [key for key in self.defaults(kind) if getattr(self, key) is None]

    def resolved(self, kind: Kind) -> Self:
        return self.resolve(kind)

    def resolve(self, kind: Kind) -> Self:
        """A copy with the values that depend on the kind of task filled in."""
        defaults = self._kept.get(kind.name) or self.defaults(kind)
        values = {key: defaults.get(key) for key in self.unset_defaults(kind)}
        values |= {key: tuple(value) for key, value in values.items() if isinstance(value, list)}
        return self.model_copy(update=values)

    def searched_rates(self) -> tuple[float, ...]:
        """The learning rates that the first seed chooses from, if there are several."""
        return ()

    def try_rate(self, task: Task, run: Workspace, number: int, checkpoint: Path) -> None:
        """Score one of the `searched_rates` on dev, so that several can be tried in parallel.

        A later `fit_or_resume` with the same `checkpoint` uses the result.
        """
        raise NotImplementedError

    @abc.abstractmethod
    def fit(self, task: Task, seed: int, run: Workspace) -> Fitted:
        """Learn from `task.train`. `task.dev` may guide choices; `task.test` is never read."""

    def fit_or_resume(
        self, task: Task, seed: int, run: Workspace, checkpoint: Path, chosen: Mapping[str, Any]
    ) -> Fitted:
        """As `fit`, but it may save to and resume from `checkpoint`.

        `chosen` holds the first seed's choices on dev, such as its learning rate, for reuse.
        """
        return self.fit(task, seed, run)

    @abc.abstractmethod
    def load(self, folder: Path, run: Workspace) -> Fitted:
        """Read back the model that `Fitted.save` wrote."""


VERSION = 1  # a system whose format has changed passes a later version


def save_fitted(
    folder: Path, about: dict[str, Any], arrays: dict[str, np.ndarray], version: int = VERSION
) -> None:
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    with working_on(path := folder / "weights.safetensors"):
        files.write(path, safetensors.numpy.save(contiguous))
    files.write_json(folder / "model.json", about, version=version)


def load_fitted(
    folder: Path, version: int = VERSION
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    about = files.read_json(folder / "model.json", version=version)
    try:
        return about, safetensors.numpy.load((folder / "weights.safetensors").read_bytes())
    except safetensors.SafetensorError as error:
        raise UserError(f"{folder / 'weights.safetensors'} is damaged: {error}") from None
