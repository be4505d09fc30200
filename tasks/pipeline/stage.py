"""A stage is a folder of the run, a function that fills it, and what it is made from."""

import dataclasses
import enum
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from bert_flax import text
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.settings import Settings, flattened
from tasks.layout import STAGE_FILES, FitKey, Labelling, StageFiles


class Paused(Exception):
    """A stage has stopped short of its end, as it was asked to."""


class Cost(enum.Enum):
    """What it takes to build a stage again, and so when that needs --force."""

    SUMMARY = enum.auto()  # nothing but a quick summary of others: never
    QUICK = enum.auto()  # if it is stale
    FIT = enum.auto()  # a neural fit: also if its model is damaged
    TRAINING = enum.auto()  # weights that took long: also if its checkpoint is lost


class Input(NamedTuple):
    """The files from outside the run that one config key names."""

    paths: Sequence[Path]
    format_of: Callable[[Path], str] | None = None  # if a file's name decides how it is read
    may_be_folder: bool = True


@dataclasses.dataclass(frozen=True, eq=False)
class Stage:
    """Only `name` and `build` are required. `tasks.layout` lists the files that it may write."""

    name: str  # also its folder
    # Fills the folder and returns its outputs. None stands for every file that it wrote.
    build: Callable[[Path], Sequence[Path] | None]

    # What it is made from. It is stale if any of these changes.
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    inputs: Callable[[], Mapping[str, Input]] = dict  # by config key
    needs: tuple["Stage", ...] = ()
    # Finds the values of settings that are None, where that takes reading or the network.
    detect: Callable[[], Mapping[str, Any]] = dict
    # For a quick stage whose settings or inputs have changed: whether the folder is still right.
    is_unaffected: Callable[[Path], bool] = lambda folder: False
    # The checksum of what later stages read, where equal content can lie in different files.
    digest: Callable[[Path], str] | None = None
    # For a stage that is kept although its inputs may have changed: a notice, if they have.
    unseen: Callable[[], str] = str

    # How it is built.
    cost: Cost = Cost.QUICK
    after: tuple["Stage", ...] = ()  # these come first, though it does not go stale with them
    # Called before any stage starts, if this one is going to be built.
    check: Callable[[], object] = lambda: None
    # What `build` can go on from, as in "step 2,000", or None if it must start again. It is given
    # the damaged outputs of a finished folder, or none for an unfinished one, for which it may
    # raise `files.Damaged`.
    progress: Callable[[Path, Sequence[str]], str | None] = lambda folder, damaged: None
    # Given how many jobs can run at once, pieces of its work. `build` then finds that work done.
    parts: Callable[[int], Sequence[Callable[[], object]]] = lambda width: ()
    uses_devices: bool = False
    precision: str | None = None  # as the config has it; the record has the precision in use

    @property
    def key(self) -> FitKey | None:
        """The fit that it holds or scores, if any."""
        return FitKey.of(self.name)

    @property
    def series(self) -> Hashable | None:
        """A key that the seeds of one system on one task share. None if it never runs as a job."""
        if self.key:
            return self.key._replace(seed=0)
        labelling = Labelling.of(self.name)
        return labelling and labelling._replace(words=None)

    @property
    def files(self) -> StageFiles:
        return STAGE_FILES.get(self.name.partition("/")[0], StageFiles())


def with_needs(wanted: Sequence[Stage]) -> list[Stage]:
    """The stages and all that they need, each after its needs."""
    ordered: dict[Stage, None] = {}
    for stage in wanted:
        if stage not in ordered:
            ordered |= dict.fromkeys([*with_needs(stage.needs), stage])
    return list(ordered)


def input_files(paths: Mapping[str, Path]) -> dict[str, Input]:
    """A stage's inputs, from the one file that each config key names."""
    for key, path in paths.items():
        if not path.exists() or path.is_dir():
            raise UserError(f"{key}: there is no file {path}.")
    return {key: Input([path], text.suffix, may_be_folder=False) for key, path in paths.items()}


def settings_of(key: str, config: Settings) -> dict[str, Any]:
    """Every setting that decides a result, by dotted key."""
    return dict(flattened(config.recorded(), f"{key}."))


def below(section: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings inside a section, by their keys within it."""
    prefix = f"{section}."
    return {key[len(prefix) :]: value for key, value in settings.items() if key.startswith(prefix)}
