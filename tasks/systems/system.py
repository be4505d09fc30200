"""The base classes of the systems and of what they fit."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, TypeVar

import numpy as np
import safetensors.numpy
from pydantic import PositiveInt, PrivateAttr

from bert_flax import files
from bert_flax.errors import UserError, suggestion, working_on
from bert_flax.files import Path
from bert_flax.pretraining.config import BertConfig
from bert_flax.settings import Settings, refusal, unrecorded
from tasks.data.task import Task, TaskConfig
from tasks.inference.model import CannotBundle, Model, Prediction
from tasks.kinds import Kind, Problem
from tasks.kinds.example import Inputs, Labels
from tasks.layout import RunFolder, Variant
from tasks.systems.facts import Description, Lineage, Start, Work

T = TypeVar("T")


class Fitted(abc.ABC):
    """What a system fits. With `export` and `save` it predicts, and is bundled and served."""

    # If it has fitted weights on dev: predictions for its held-out items that do not flatter it.
    cross_fitted: list[Prediction] | None = None

    def export(self) -> Model:
        """Its inference model. Every prediction calls this, so it must be quick."""
        raise CannotBundle("it has no inference model")

    def decode(self, inputs: Sequence[Inputs]) -> list[Prediction]:
        """The labels of `predict`, with a probability for each of the task's labels."""
        return self.export().decode(inputs)

    def predict(self, inputs: Sequence[Inputs]) -> list[Labels]:
        predictions = self.export().decode(inputs, probabilities=False)
        return [prediction.labels for prediction in predictions]

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        """The `details` of scores.json.

        They are the choices made on dev, and each model's `coverage` of these inputs, in percent.
        """
        return {}

    @abc.abstractmethod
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
            self._system = system
            self._kept = {}

    def once(self, slot: str, key: object, build: Callable[[], T]) -> T:
        """The value cached in `slot` for this key, or else a new one from `build`.

        A slot keeps only its latest value, since each may take gigabytes. `key` must hold all that
        the value depends on: a task itself, and not its name.
        """
        if slot not in self._kept or self._kept[slot][0] != key:
            self._kept.pop(slot, None)
            self._kept[slot] = key, build()
        return self._kept[slot][1]


class Config(Protocol):
    """What a system may read of the config that it is a part of."""

    @property
    def language(self) -> str: ...

    @property
    def bert(self) -> BertConfig | None: ...

    @property
    def tasks(self) -> Mapping[str, TaskConfig]: ...

    @property
    def systems(self) -> Mapping[str, "System"]: ...

    @property
    def corpus(self) -> object | None: ...

    @property
    def folder(self) -> RunFolder: ...

    def tasks_of(self, system: "System") -> list[str]: ...

    def variants_of(self, task: str) -> list[Variant]: ...

    def seeds_of(self, system: "System") -> range: ...


def check_task_exists(key: str, task: str, config: Config) -> None:
    if task not in config.tasks:
        hint = suggestion(task, config.tasks) if config.tasks else "The config has no `tasks`."
        raise refusal(key, f"there is no task `{task}`. {hint}")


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
    """An entry of `systems`. A subclass adds its `type`, its settings, `fit` and `load`.

    Every other method has a default that suits a simple model which reads only its task.
    """

    uses_devices: ClassVar[bool] = False
    reloads_needs: ClassVar[bool] = False  # whether predicting reads the stages of `needs` again
    # Whether to flag a fit that gives every item the same label.
    can_collapse: ClassVar[bool] = True
    has_model: ClassVar[bool] = True  # without one it has no dev score and no cost either
    usual_work: ClassVar[Work] = Work()  # what `work` gives by default
    # What `describe` makes its `Description` of by default.
    summary: ClassVar[str] = ""
    note_on_trees: ClassVar[str] = ""
    packages: ClassVar[tuple[str, ...]] = ()
    covered: ClassVar[tuple[str, ...]] = ()

    if TYPE_CHECKING:  # each subclass has its own, as a `Literal`
        type: str

    title: str | None = unrecorded(None, min_length=1)
    """Its name in the report's tables and plots."""
    tasks: tuple[str, ...] | None = unrecorded(None)
    """The default is every task of a kind that it can do."""
    seeds: PositiveInt | None = unrecorded(None, le=1000)
    """The default is the top-level `seeds`."""

    _kept: Mapping[str, Mapping[str, Any]] = PrivateAttr({})  # by kind, a stored fit's settings

    # Its place in the config

    def can_do(self, kind: Kind) -> bool:
        return True

    def count_runs(self, name: str) -> int | None:
        """How many seeds it has for TASK or TASK/TEST. None leaves that to the config."""
        return self.seeds

    def made_from(self) -> tuple[str, ...]:
        """The names of the systems whose fits it reads. They are linked and fitted before it."""
        return ()

    def link(self, key: str, config: Config) -> Self:
        """A copy with all that it takes from the rest of the config. Refusals point at `key`."""
        return self

    def defaults(self, kind: Kind) -> dict[str, Any]:
        """Today's values for the keys whose default depends on the kind of task."""
        return {}

    def keep_defaults(self, by_kind: Mapping[str, Mapping[str, Any]]) -> None:
        """Take those values from the settings of stored fits instead."""
        self._kept = by_kind

    def unset_defaults(self, kind: Kind) -> list[str]:
        return [key for key in self.defaults(kind) if getattr(self, key) is None]

    def resolve(self, kind: Kind) -> Self:
        """A copy with the values that depend on the kind of task filled in."""
        defaults = self._kept.get(kind.name) or self.defaults(kind)
        values = {key: defaults.get(key) for key in self.unset_defaults(kind)}
        values |= {key: tuple(value) for key, value in values.items() if isinstance(value, list)}
        return self.model_copy(update=values)

    # Fitting

    @abc.abstractmethod
    def fit(self, task: Task, seed: int, run: Workspace) -> Fitted:
        """Learn from `task.train`. `task.dev` may guide choices; `task.test` is never read."""

    @abc.abstractmethod
    def load(self, folder: Path, run: Workspace) -> Fitted:
        """Read back the model that `Fitted.save` wrote."""

    # What the pipeline asks

    def voters(self, task: str) -> list[str]:
        """For an ensemble or a blend, the stages of the fits that it is made of."""
        return []

    def start(self) -> Start | None:
        """The encoder that it fine-tunes, if it has one."""
        return None

    def device_precision(self) -> str | None:
        """Its `precision`, if it has that key. With `auto` a teacher may label in int8."""
        return None

    # What the planner, the report and the bundler ask

    def work(self, kind: Kind, sections: Mapping[str, Any]) -> Work:
        """What a fit does, for the planner to price. `sections` are the config's, by name."""
        return self.usual_work

    def describe(self, task: Task) -> Description:
        summary = self.summary or f"is of the type {self.type}."
        has_note = self.note_on_trees and task.kind.problem is Problem.TREE
        notes = (self.note_on_trees,) if has_note else ()
        return Description(summary, notes, self.packages, covered=self.covered)

    def lineage(self) -> Lineage:
        return Lineage()

    def scores_the_export(self) -> bool:
        """Whether its scores belong on the model card of this run's BERT."""
        return False

    def left_out_by_transformers(self, kind: Kind) -> list[str] | None:
        """The parts of a fit that transformers does not load, or None if it loads nothing."""
        return None

    def load_as_transformers(self, folder: Path) -> Fitted:
        """Load a fit without those parts."""
        raise NotImplementedError

    def why_no_bundle(self) -> str | None:
        """The end of "NAME cannot be bundled: ", if that is known without loading a fit."""
        return None


def rate_checkpoint(checkpoint: Path, number: int) -> Path:
    """Where `NeuralSystem.try_rate` keeps its result."""
    return checkpoint.parent / f"rate-{number}" / checkpoint.name


VERSION = 1  # a system whose format has changed passes a later version


def save_fitted(
    folder: Path, about: dict[str, Any], arrays: dict[str, np.ndarray], version: int = VERSION
) -> None:
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    path = folder / "weights.safetensors"
    with working_on(path):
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
