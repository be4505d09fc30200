"""A stage is a folder of the run, a function that fills it, and what it is made from."""

import dataclasses
import enum
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from bert_flax.files import Path
from bert_flax.settings import Settings
from tasks.layout import REPORT_PAGES, FitKey

# Fills a folder and returns its outputs. None stands for every file that it wrote.
Build = Callable[[Path], Sequence[Path] | None]


class Paused(Exception):
    """A stage has stopped short of its end, as it was asked to."""


class Cost(enum.Enum):
    """What it takes to build a stage again, and so whether that needs --force."""

    SUMMARY = enum.auto()
    QUICK = enum.auto()
    FIT = enum.auto()
    TRAINING = enum.auto()


@dataclasses.dataclass(frozen=True, eq=False)
class Stage:
    name: str  # also its folder
    build: Build

    # What it is made from.
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    # Finds the values of settings that are None, where that takes reading or the network.
    detect: Callable[[], Mapping[str, Any]] = dict
    # The files from outside the run that it reads, by the config key that names them.
    inputs: Callable[[], Mapping[str, Sequence[Path]]] = dict
    # The format in which a file of that key is read.
    format_of: Callable[[str, Path], str] | None = None
    needs: tuple["Stage", ...] = ()
    # For a quick stage whose settings or inputs have changed: whether the folder is still right.
    is_unaffected: Callable[[Path], bool] = lambda folder: False

    # What it holds. Files go by their names inside the folder.
    # Whether later stages read this output, and so go stale if it changes.
    is_read: Callable[[str], bool] = lambda name: True
    # The checksum of what later stages read, where equal content can lie in different files.
    digest: Callable[[Path], str] | None = None
    # A subfolder of outputs that the user may delete whole.
    removable: str | None = None
    # Files that it writes for the user alone. They may go, and a change is only reported.
    extras: tuple[str, ...] = ()
    # Patterns for the other files that it writes, which are not checked.
    unchecked: tuple[str, ...] = ()
    # Outputs at the top of the run folder.
    beside: tuple[str, ...] = ()
    # The needs that are read again whenever its outputs are used.
    loads: tuple["Stage", ...] = ()

    # How it is built.
    # Stages that come first, though it does not go stale with them.
    after: tuple["Stage", ...] = ()
    # Given how many jobs can run at once, the number of parts to split its work into. The parts run
    # before `build`.
    count_parts: Callable[[int], int] = lambda width: 0
    # Does one part, given the folder, its number and the count. `build` then finds that work done.
    build_part: Callable[[Path, int, int], object] = lambda folder, number, count: None
    # Called before any stage starts, if this one is going to be built.
    check: Callable[[], object] = lambda: None
    # What an unfinished folder holds that is worth resuming from. It may raise `files.Damaged`.
    progress: Callable[[Path], str | None] = lambda folder: None
    # Given the damaged outputs, names what `build` can repair them from, as in "step 2,000". None
    # means that it must start again.
    mends_from: Callable[[Path, Sequence[str]], str | None] = lambda folder, damaged: None
    # Called whenever a run has built it or found it done, to update what is not checked.
    afterwards: Callable[[], None] = lambda: None
    # Whether it holds weights that took long to train, and so starts anew only with --force.
    is_trained: bool = False
    # Whether it is a neural fit. If its model is damaged, it is fitted anew only with --force.
    is_fitted: bool = False
    # Whether it holds nothing but a quick summary of others, and so is rebuilt without --force.
    is_disposable: bool = False
    uses_devices: bool = False
    precision: str | None = None  # as the config has it; the record has the precision in use
    on_every_host: bool = False
    cost: Cost = Cost.QUICK

    def __post_init__(self) -> None:
        if self.cost is Cost.SUMMARY:
            object.__setattr__(self, "is_disposable", True)
        if self.name == "report":
            object.__setattr__(self, "beside", REPORT_PAGES)

    @property
    def key(self) -> FitKey | None:
        """The fit that it holds or scores, if any."""
        return FitKey.of(self.name)

    @property
    def waits_for(self) -> tuple["Stage", ...]:
        return (*self.needs, *self.after)


def settings_of(key: str, config: Settings) -> dict[str, Any]:
    """Every setting that decides a result, by dotted key."""
    return dict(flattened(config.recorded(), f"{key}."))


def flattened(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            value = dict(enumerate(value))
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def with_needs(wanted: Sequence[Stage]) -> list[Stage]:
    """The stages and all that they need, each after its needs."""
    ordered: dict[Stage, None] = {}
    for stage in wanted:
        ordered |= dict.fromkeys([*with_needs(stage.needs), stage])
    return list(ordered)
