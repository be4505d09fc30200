"""The method of a paper, written from what a run has recorded. templates/method.txt words it."""

import functools
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

from bert_flax import files
from bert_flax.corpus.stored import read_stats
from bert_flax.interop.card import language_name
from bert_flax.pretraining.config import BertConfig
from bert_flax.settings import flattened, is_folder
from bert_flax.vocab.train import VERSION as STATS_VERSION
from tasks.config import Study
from tasks.data import task_files
from tasks.data.catalogue import bibtex, parse_bibtex
from tasks.layout import FitKey
from tasks.report.latex import ACCENTS, as_printed, breakable
from tasks.report.outcome import Outcome, has_mean, has_seeds, titles_of
from tasks.report.parts import (
    Heading,
    Method,
    Paragraph,
    Part,
    Reference,
    Table,
    grouped,
    template,
    visible,
)
from tasks.report.results import exported_bert, read_scores
from tasks.report.statistics import RESAMPLES, SIGNIFICANT
from tasks.systems.facts import Description, in_prose, public_name

Settings = dict[str, Any]  # by dotted key

_FILES = "report/ has this as method.tex, and the works that it cites as references.bib."
# The sections of the config that the method describes, with the packages that each one uses.
_SECTIONS = {
    "corpus": (),
    "vocab": ("sentencepiece",),
    "bert": ("scikit-learn", "tokenizers"),
    "fasttext": ("scikit-learn", "fasttext-community"),
    "flair": ("scikit-learn", "flair", "torch"),
}
_CHOSEN = ("learning_rate", "epoch", "strength", "threshold", "linear_weight")  # on dev
# Rules, of which the section gives the outcome.
_UNSAID = ("precision", "epoch_rule", "base_rate")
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
    "keep_layers": "layers kept",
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
# A citation stands between two of these in a text. No user's text has one, once it is `visible`.
_CITATION = "\0"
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


class Record(NamedTuple):
    """What a stage was made from, and with which versions and device."""

    settings: Mapping[str, Any]
    environment: Mapping[str, str]  # empty if it was not recorded


class Setup(NamedTuple):
    """How a system was fitted to a task."""

    outcome: Outcome
    description: Description
    settings: Settings
    chosen: dict[str, str]  # by key, the values that dev chose in any of its fits


def method(
    study: Study, outcomes: Sequence[Outcome], records: Mapping[str, Record]
) -> Iterator[Part]:
    """`records` are those of every stage that the report is made from, by its name."""
    sections = _sections(study, records)
    systems = {
        name: [_setup(study, name, o, records) for o in outcomes if title in o.runs]
        for name, title in titles_of(study.systems).items()
        if study.tasks_of(study.systems[name])
    }
    setups = [setup for of_system in systems.values() for setup in of_system]
    prose = template("method.txt").make_module(
        {f.__name__: f for f in (below, without, listed, shown, named, cite)}
    )
    sources = dict.fromkeys(row.source for outcome in outcomes for row in outcome.published)
    paragraphs = [
        _corpus(prose, study, sections, has_vocabulary="vocab" in records),
        prose.encoder(sections["bert"], study) if "bert" in sections else "",
        prose.embeddings(sections.get("fasttext"), sections.get("flair")),
        "".join(prose.task(o, dev_origin(study, o)) for o in outcomes) + prose.published(sources),
        *(_system(prose, study, name, of_system) for name, of_system in systems.items()),
    ]
    if outcomes:
        has_search = any("learning_rate" in setup.chosen for setup in setups)
        flags = (has_search, has_seeds(outcomes), has_mean(outcomes))
        paragraphs.append(prose.tests(*flags, RESAMPLES, SIGNIFICANT))
    packages = {name for section in sections for name in _SECTIONS[section]}
    packages |= {name for setup in setups for name in setup.description.packages}
    paragraphs.append(_software(prose, packages, records))

    yield Heading("Method")
    yield from (_paragraph(text) for text in paragraphs if text.strip())
    yield _settings_table(study, sections, systems)
    yield Paragraph(_FILES)


def _sections(study: Study, records: Mapping[str, Record]) -> dict[str, Settings]:
    """The settings of those sections that the report's stages were made from."""
    sections = {
        name: without(below(records[name].settings, name), *_UNSAID)
        for name in _SECTIONS
        if name in records and getattr(study, name)
    }
    if "corpus" in sections:
        sections["corpus"] |= {f"sources.{n}.weight": w for n, w in study.weights.items()}
    if study.bert and "bert" in sections:
        sections["bert"] = _as_trained(exported_bert(study, study.bert), sections["bert"])
    return sections


def _as_trained(config: BertConfig, recorded: Settings) -> Settings:
    model = config.model
    shape = model.model_dump(mode="json", exclude=None if model.is_rotary else {"rotary_base"})
    shape |= {"feed_forward": model.inner, "attention_dropout": model.attention_rate}
    settings = dict(flattened({"model": shape}))
    settings |= without(recorded, "model", "recipe")  # the recipe's values are given
    settings["examples"] = config.layout
    for number in range(len(config.phases)):  # a phase's own is given only where it differs
        if settings[f"phases.{number}.batch_size"] == config.batch_size:
            settings[f"phases.{number}.batch_size"] = None
    if config.init:
        settings["init.model"] = public_name(config.init.model)
        settings["init.revision"] = config.init.commit
    return settings


def _setup(study: Study, name: str, outcome: Outcome, records: Mapping[str, Record]) -> Setup:
    system = study.systems[name]
    task = outcome.task.name
    folds = range(1, len(outcome.folds) + 1) if outcome.folds and system.has_model else [None]
    seeds = study.seeds_of(system, task)
    fits = [FitKey(name, task, seed, fold=fold) for fold in folds for seed in seeds]
    details = [read_scores(study, fit)["details"] for fit in fits]
    description = system.describe(outcome.first_split)

    recorded = below(records[fits[0].stage].settings, f"systems.{name}")
    settings = without(recorded, "type", *_UNSAID)
    settings |= description.settings
    model = system.lineage().model or settings.get("model")
    if model:
        settings["model"] = public_name(model)
    if "learning_rate" in settings and not settings["learning_rate"]:  # it followed the width
        settings["learning_rate"] = [details[0]["learning_rate"]]
    for key in details[0].get("training", ()):  # folds may differ in their epochs
        values = sorted({fit["training"][key] for fit in details if "training" in fit})
        settings[key] = values[0] if len(values) == 1 else " or ".join(map(str, values))

    chosen = {}
    for key in _CHOSEN:
        if key in details[0] and (key != "learning_rate" or len(settings[key]) > 1):
            values = sorted({round(fit[key], 12) for fit in details if key in fit})
            chosen[key] = " or ".join(map(shown, values))
    return Setup(outcome, description, settings, chosen)


def _corpus(prose: Any, study: Study, sections: dict[str, Settings], has_vocabulary: bool) -> str:
    if "corpus" not in sections:
        return ""
    stats = read_stats(study.folder.corpus)
    words, documents = (
        {name: source["train"][unit] + source["valid"][unit] for name, source in stats.items()}
        for unit in ("words", "documents")
    )
    language = language_name(study.language)
    text = prose.corpus(sections["corpus"], language, words, documents, study.weights)
    if has_vocabulary:
        size = files.read_json(study.folder.vocab / "stats.json", version=STATS_VERSION)["size"]
        text += prose.vocabulary(size, sections.get("vocab"), sections.get("bert"))
    return text


def dev_origin(study: Study, outcome: Outcome) -> str:
    """Either "given", or how it was cut from train: "scattered", "documents" or "blocks"."""
    task = outcome.first_split
    if outcome.benchmark:
        is_given = "dev" in outcome.benchmark.files
    else:
        is_given = bool(study.tasks[outcome.task.name].dev) and task.note != task_files.NOTE
    return task.dev_cut or ("given" if is_given else "scattered")


def _system(prose: Any, study: Study, name: str, setups: Sequence[Setup]) -> str:
    system = study.systems[name]
    lineage = system.lineage()
    titles = titles_of(study.systems)
    names = {
        "model": named(lineage.model) if lineage.model else "our encoder",
        "model_name": shown(public_name(lineage.model)),
        "teacher": titles[lineage.teacher] if lineage.teacher else "",
        "members": in_prose([titles[member] for member in dict.fromkeys(lineage.members)] or [""]),
    }

    def filled(text: str) -> str:
        """A system's own words, with each `{name}` and `[@key; @key]` in them filled in."""
        pattern = r"\{(\w+)\}|\[@(.+?)\]"
        return re.sub(pattern, lambda m: names[m[1]] if m[1] else cite(*m[2].split("; @")), text)

    def others(settings: Settings) -> str:
        """The settings in words, without those that the sentences cover."""
        rest = without(settings, "model", *setups[0].description.covered)
        if "best_epoch" in rest:
            best = "the weights of the best epoch on dev"
            last = "the last epoch's weights"
            rest[best if rest.pop("best_epoch") else last] = True
        return listed(without(rest, "optimizer") if rest.get("optimizer") == "adamw" else rest)

    common, specific = _in_common(setups)
    notes = ((filled(note), s.outcome.title) for s in setups for note in s.description.notes)
    summary = filled(setups[0].description.summary)
    by_task = zip(setups, map(others, specific), strict=True)
    text = prose.system(titles[name], summary, grouped(notes), others(common), by_task)
    if not system.has_model:
        return text + prose.runs(titles[name], setups)
    return text if lineage.members else text + prose.seeds(study.seeds_of(system))


def _in_common(setups: Sequence[Setup]) -> tuple[Settings, list[Settings]]:
    """The settings that are the same on every task, and each task's others."""
    common = {
        key: value
        for key, value in setups[0].settings.items()
        if all(setup.settings.get(key) == value for setup in setups)
    }
    return common, [{k: v for k, v in s.settings.items() if k not in common} for s in setups]


def _software(prose: Any, packages: set[str], records: Mapping[str, Record]) -> str:
    """`packages` are those that this run used, out of all whose versions were recorded."""

    def values(key: str, stages: Iterable[str] = records) -> str:
        environments = (records[stage].environment for stage in stages)
        return " or ".join(dict.fromkeys(e[key] for e in environments if key in e))

    if values("device"):
        packages = packages | {"jax", "flax", "optax"}
    recorded = (name for record in records.values() for name in record.environment)
    names = dict.fromkeys(
        ["bert-flax", "Python", "numpy", *filter(packages.__contains__, recorded)]
    )
    versions = [f"{name} {values(name)}" for name in names if values(name)]
    stages = {
        "Pre-training": records.keys() & {"bert"},
        "Neural fits": [stage for stage in records if stage.startswith("results/")],
    }
    hardware = [(what, values("device", s), values("precision", s)) for what, s in stages.items()]
    return prose.software(versions, hardware, all(r.environment for r in records.values()))


def _settings_table(
    study: Study, sections: Mapping[str, Settings], systems: Mapping[str, Sequence[Setup]]
) -> Table:
    """Every setting under its config key, for a reader who wants to repeat the run."""
    groups = [("", "", {"language": study.language, "seed": study.seed})]
    groups += [(f"{section}.", "", settings) for section, settings in sections.items()]
    for name, setups in systems.items():
        common, specific = _in_common(setups)
        groups.append((f"systems.{name}.", "", {"type": study.systems[name].type} | common))
        for setup, settings in zip(setups, specific, strict=True):
            groups.append((f"systems.{name}.", setup.outcome.task.name, settings))
    rows = [
        [prefix + key, task, shown(value)]
        for prefix, task, settings in groups
        for key, value in settings.items()
        if value not in (None, [])
    ]
    return Table(["Setting", "Task", "Value"], rows, name="settings", folded="Every setting")


# What the template may call.


def below(settings: Mapping[str, Any], section: str) -> Settings:
    """The settings in a section, by their keys inside it."""
    prefix = f"{section}."
    return {k.removeprefix(prefix): value for k, value in settings.items() if k.startswith(prefix)}


def without(settings: Settings, *keys: str) -> Settings:
    """The settings apart from these keys and sections."""
    return {key: value for key, value in settings.items() if key.partition(".")[0] not in keys}


def listed(settings: Settings) -> str:
    """The settings in words, as in `batch size 16, dropout 0.1, no stem vectors`."""

    def phrase(key: str, value: Any) -> str:
        name = " ".join(_WORDS.get(part, part.replace("_", " ")) for part in key.split("."))
        if isinstance(value, bool):
            return name if value else f"no {name}"
        if isinstance(value, list) and len(value) > 1:
            return f"{name} from {{{shown(value)}}}"
        return f"{name} {shown(value)}"

    return ", ".join(phrase(k, value) for k, value in settings.items() if value not in (None, []))


def shown(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(shown, value))
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and not value.is_integer():
        return re.sub(r"e-0+", "e-", repr(value))
    return f"{int(value):,}" if isinstance(value, int | float) else visible(str(value))


def named(model: str) -> str:
    """An encoder from outside the run."""
    name = shown(public_name(model))
    return f"the local model {name}" if is_folder(model) else name + _cite_model(model)


# The works that are cited. Those for benchmarks are in the catalogue.


def _paragraph(text: str) -> Method:
    """The text on one line, with the citations that `cite` has put in it set apart."""
    pieces: list[str | tuple[Reference, ...]] = []
    for number, piece in enumerate(text.strip().split(_CITATION)):
        if number % 2:
            pieces.append(tuple(Reference(*work) for work in json.loads(piece)))
        else:
            pieces.append(re.sub(r"\s+", " ", piece.rstrip()))
    return Method(pieces)


def cite(*keys: str, label: str | None = None) -> str:
    """A citation, to put in a text. Each work's label is its authors and year, unless given."""
    entries = {key: _entries().get(key) or bibtex(key) for key in keys}
    labels = {key: _label(entry) if label is None else label for key, entry in entries.items()}
    return _citation([Reference(key, labels[key], entry) for key, entry in entries.items()])


def _cite_model(name: str) -> str:
    """The citation for a model on the hub: its paper if we know it, or else its address."""
    for pattern, key in _MODELS.items():
        if re.fullmatch(pattern, name.lower()):
            return cite(key)
    address = f"https://huggingface.co/{name}"
    texts = {"owner": name.partition("/")[0], "name": name, "address": address}
    key = "hub-" + re.sub(r"[^a-z0-9./-]", "-", as_printed(name).lower())
    fields = {field: breakable(as_printed(text), 150) for field, text in texts.items()}
    return _citation([Reference(key, address, _UNKNOWN_MODEL % {"key": key, **fields})])


def _citation(works: list[Reference]) -> str:
    return f"{_CITATION}{json.dumps(works)}{_CITATION}"


def _label(entry: str) -> str:
    fields = dict(re.findall(r"(?m)^\s*(\w+) = \{(.*)\},?$", entry))
    authors = fields.get("author", fields["title"])
    authors = re.sub(r"\\(.)[ {]?\\?(\w)", lambda m: m[2] + _MARKS.get(m[1], ""), authors)
    authors = unicodedata.normalize("NFC", re.sub("[{}]", "", authors))
    first, *others = (author.partition(",")[0] for author in authors.split(" and "))
    if others:
        first += f" and {others[0]}" if len(others) == 1 and others != ["others"] else " et al."
    return f"{first}, {fields['year']}"


@functools.cache
def _entries() -> dict[str, str]:
    return parse_bibtex(resources.files(__package__).joinpath("references.bib").read_text("utf-8"))
