"""The facts that the method section is written from, and how a setting is put into words."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tasks.report.parts import Reference, Table

Settings = dict[str, Any]  # by dotted key
Piece = str | tuple[Reference, ...]

# The other keys are plain words.
_WORDS = {
    "truncate": "truncation of long texts",
    "hidden": "width",
    "heads": "attention heads",
    "feed_forward": "feed-forward width",
    "dim": "dimensions",
    "embedding": "character embedding size",
    "length": "maximum length",
    "warmup": "warm-up share",
    "warmup_steps": "warm-up steps",
    "clip_norm": "gradient clipping",
    "best_epoch": "the best epoch on dev",
    "freeze_layers": "frozen layers",
    "strength": "C",
    "strengths": "C",
    "min_count": "minimum count",
    "min_ngram": "shortest n-gram",
    "max_ngram": "longest n-gram",
    "steps": "target steps",
    "vocab_size": "vocabulary limit",
    "clusters": "word clusters",
    "stems": "stem vectors",
    "standardise": "standardised features",
    "pooled": "pooled embeddings",
    "lossless": "byte fallback",
    "whole_words": "whole-word masking",
}


class Model(NamedTuple):
    """A model from outside the run."""

    name: str  # a folder's or a file's has no path
    is_on_hub: bool


class Setup(NamedTuple):
    """How a system was fitted."""

    title: str
    name: str
    type: str
    model: Model | None
    settings: Mapping[str, Settings]  # by the task's name
    chosen: Mapping[str, Mapping[str, list[Any]]]  # by task and key: what dev chose, in any fit


class Splits(NamedTuple):
    train: int  # with folds, these two are of the first
    dev: int
    dev_origin: str  # "given", "scattered", "documents" or "blocks"
    borrowed: int  # the training items that are from further files


@dataclasses.dataclass(frozen=True)
class Facts:
    language: str
    seed: int
    sections: dict[str, Settings]  # of corpus, vocab, bert, fasttext and flair, if they were used
    corpus: dict[str, Any]  # by source, as in corpus/stats.json
    vocabulary: dict[str, Any]  # as in vocab/stats.json
    start: Model | None  # of pre-training
    splits: dict[str, Splits]
    systems: list[Setup]
    environments: dict[str, dict[str, str]]  # by stage; empty where it was not recorded


def under(settings: Settings, prefix: str) -> Settings:
    """Remove the keys below `prefix` from `settings`, and return them without the prefix."""
    keys = [key for key in settings if key.startswith(f"{prefix}.")]
    return {key.removeprefix(f"{prefix}."): settings.pop(key) for key in keys}


def listed(settings: Settings) -> str:
    """The settings in words, as in `batch size 16, dropout 0.1, no stem vectors`."""

    def phrase(key: str, value: Any) -> str:
        name = " ".join(_WORDS.get(part, part.replace("_", " ")) for part in key.split("."))
        if isinstance(value, bool):
            return name if value else f"no {name}"
        if isinstance(value, list) and len(value) > 1:
            return f"{name} from {{{shown(value)}}}"
        return f"{name} {shown(value)}"

    return ", ".join(phrase(key, value) for key, value in settings.items() if _is_set(value))


def shown(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(shown, value))
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and not value.is_integer():
        return re.sub(r"e-0+", "e-", repr(value))
    return f"{int(value):,}" if isinstance(value, int | float) else str(value)


def in_common(by_task: Iterable[Settings]) -> Settings:
    """The settings that are the same on every task."""
    first, *others = by_task
    return {key: value for key, value in first.items() if all(o.get(key) == value for o in others)}


def settings_table(facts: Facts) -> Table:
    """Every setting under its config key, for a reader who wants to repeat the run."""
    found = [("", "", {"language": facts.language, "seed": facts.seed})]
    found += [(f"{section}.", "", settings) for section, settings in facts.sections.items()]
    for setup in facts.systems:
        prefix, common = f"systems.{setup.name}.", in_common(setup.settings.values())
        found.append((prefix, "", {"type": setup.type} | common))
        for task, settings in setup.settings.items():
            found.append((prefix, task, {k: v for k, v in settings.items() if k not in common}))
    rows = [
        [prefix + key, task, shown(value)]
        for prefix, task, settings in found
        for key, value in settings.items()
        if _is_set(value)
    ]
    return Table(["Setting", "Task", "Value"], rows, name="settings", folded="Every setting")


def _is_set(value: Any) -> bool:
    return value is not None and value != []
