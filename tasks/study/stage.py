"""A stage is a folder of the run, and the record of what it was made from."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from bert_flax.files import Path
from bert_flax.settings import Settings

RECORD = "stage.json"


class Paused(Exception):
    """A stage has stopped short of its end, as it was asked to."""


@dataclasses.dataclass(frozen=True, eq=False)
class Stage:
    name: str  # also its folder
    # Fills the folder. It may return the files that count, if others can change or go.
    build: Callable[[Path], Sequence[Path] | None]
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    # The files from outside the run that it reads, by the config key that names them.
    inputs: Callable[[], Mapping[str, Sequence[Path]]] = dict
    needs: tuple["Stage", ...] = ()
    # Called before any stage starts, if this one is going to be built.
    check: Callable[[], object] = lambda: None
    # What an unfinished folder holds that is worth resuming from, if anything.
    progress: Callable[[Path], str | None] = lambda folder: None
    uses_devices: bool = False
    on_every_host: bool = False


def settings_of(key: str, config: Settings) -> dict[str, Any]:
    """The settings that decide a result and are not the default, by dotted key.

    Leaving defaults out lets a later version add keys without making anything stale.
    """
    return dict(_flatten(key, json.loads(config.model_dump_json(exclude_defaults=True))))


def _flatten(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flatten(f"{key}.{name}", inner)
    else:
        yield key, value


def with_needs(wanted: Sequence[Stage]) -> list[Stage]:
    """The stages and all that they need, each after its needs."""
    ordered: dict[Stage, None] = {}
    for stage in wanted:
        ordered |= dict.fromkeys([*with_needs(stage.needs), stage])
    return list(ordered)
