"""A stage is a folder of the run, and the record of what it was made from."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from bert_flax.files import Path
from bert_flax.settings import Settings

RECORD = "stage.json"
# Fills a folder. It may return the files that count, if others can change or go.
Build = Callable[[Path], Sequence[Path] | None]


class Paused(Exception):
    """A stage has stopped short of its end, as it was asked to."""


@dataclasses.dataclass(frozen=True, eq=False)
class Stage:
    name: str  # also its folder
    build: Build
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    # The files from outside the run that it reads, by the config key that names them.
    inputs: Callable[[], Mapping[str, Sequence[Path]]] = dict
    needs: tuple["Stage", ...] = ()
    # Called before any stage starts, if this one is going to be built.
    check: Callable[[], object] = lambda: None
    # What an unfinished folder holds that is worth resuming from, if anything.
    progress: Callable[[Path], str | None] = lambda folder: None
    # Whether `build` can mend a finished folder that is damaged, given `progress` in it.
    mends: bool = False
    # Whether building it again gives the same bytes, so that what was made from it stays valid.
    repeatable: bool = True
    # Whether it holds nothing but a quick summary of others, and so is rebuilt without --force.
    is_disposable: bool = False
    # Whether later stages depend on this output, and so go stale if it changes.
    is_read: Callable[[Path], bool] = lambda path: True
    # Files that it also writes at the top of the run folder.
    beside: tuple[str, ...] = ()
    # Whether what it wrote into other stages' files is still there.
    is_whole: Callable[[], bool] = lambda: True
    uses_devices: bool = False
    on_every_host: bool = False


def settings_of(key: str, config: Settings) -> dict[str, Any]:
    """The settings that decide a result and are not the default, by dotted key.

    Leaving defaults out lets a later version add keys without making anything stale.
    """
    return dict(_chosen(key, config))


def _chosen(key: str, config: Settings) -> Iterator[tuple[str, Any]]:
    plain = config.model_dump(mode="json")  # without the unrecorded fields
    for name, value in plain.items():
        inner, default = getattr(config, name), type(config).model_fields[name].default
        if isinstance(inner, Settings):
            yield from _chosen(f"{key}.{name}", inner)
        elif isinstance(inner, tuple) and inner and isinstance(inner[0], Settings):
            for index, item in enumerate(inner):
                yield from _chosen(f"{key}.{name}.{index}", item)
        elif inner != default:
            yield f"{key}.{name}", value


def with_needs(wanted: Sequence[Stage]) -> list[Stage]:
    """The stages and all that they need, each after its needs."""
    ordered: dict[Stage, None] = {}
    for stage in wanted:
        ordered |= dict.fromkeys([*with_needs(stage.needs), stage])
    return list(ordered)
