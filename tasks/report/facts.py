"""The facts that the method section is written from, and how a setting is put into words."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping
from importlib import resources
from typing import Any, NamedTuple

from tasks.data.catalogue import bibtex, parse_bibtex
from tasks.report.latex import ACCENTS, as_printed, breakable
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


# The works that the method section cites. Those for benchmarks are in the catalogue.

# Patterns for whole hub names. Someone else's model may be called anything, so owners count.
_MODELS = {
    r"(google-bert/)?bert-(base|large)-[a-z-]+": "devlin-etal-2019-bert",
    r"(facebookai/)?xlm-roberta-(base|large)": "conneau-etal-2020-unsupervised",
    r"(facebookai/)?roberta-(base|large)": "liu-etal-2019-roberta",
    r"(distilbert/)?distilbert-base-[a-z-]+": "sanh-etal-2019-distilbert",
    r"answerdotai/modernbert-(base|large)": "warner-etal-2024-modernbert",
    r"davlan/afro-xlmr-(mini|small|base|large)": "alabi-etal-2022-adapting",
    r"ixa-ehu/berteus-base-cased": "agerri-etal-2020-give",
    r"orai-nlp/elhberteu": "urbizu-etal-2022-basqueglue",
}
_UNKNOWN_MODEL = """\
@misc{%(key)s,
  author = {{%(owner)s}},
  title = {{%(name)s}},
  howpublished = {Model at %(address)s},
  year = {n.d.},
}"""
_MARKS = {command: mark for mark, command in ACCENTS.items()}


def cite(*keys: str) -> tuple[Reference, ...]:
    entries = {key: _entries().get(key) or bibtex(key) for key in keys}
    return tuple(Reference(key, _label(entry), entry) for key, entry in entries.items())


def cite_model(name: str) -> tuple[Reference, ...]:
    """The reference for a model on the hub: its paper if we know it, or else its address."""
    for pattern, key in _MODELS.items():
        if re.fullmatch(pattern, name.lower()):
            return cite(key)
    address = f"https://huggingface.co/{name}"
    texts = {"owner": name.partition("/")[0], "name": name, "address": address}
    key = "hub-" + re.sub(r"[^a-z0-9./-]", "-", as_printed(name).lower())
    fields = {field: breakable(as_printed(text), 150) for field, text in texts.items()}
    return (Reference(key, address, _UNKNOWN_MODEL % {"key": key, **fields}),)


def _label(entry: str) -> str:
    fields = dict(re.findall(r"(?m)^\s*(\w+) = \{(.*)\},?$", entry))
    authors = fields.get("author", fields["title"]).split(" and ")
    first, *others = (_plain(author.partition(",")[0]) for author in authors)
    if others:
        first += f" and {others[0]}" if len(others) == 1 and others != ["others"] else " et al."
    return f"{first}, {fields['year']}"


def _plain(latex: str) -> str:
    def accented(match: re.Match[str]) -> str:
        return match[2] + _MARKS.get(match[1], "")

    text = re.sub(r"\\(.)[ {]?\\?(\w)", accented, latex)
    return unicodedata.normalize("NFC", re.sub("[{}]", "", text))


@functools.cache
def _entries() -> dict[str, str]:
    return parse_bibtex(resources.files(__package__).joinpath("references.bib").read_text("utf-8"))
