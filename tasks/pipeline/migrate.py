"""Reading records of earlier formats as if they had the current one. They are never rewritten.

Formats 1 and 2 left out the settings that had their default value, and no record has a setting that
was added after it. `SECTIONS` and `SYSTEMS` hold the values that earlier releases used for those.
To add a setting, add a row with the value that keeps the earlier behaviour. A setting with no row
was None. No row ever changes.

Format 1 also has no checksums and no formats, only each output's size and one digest. Its
vocabulary's digest covers sentencepiece.model, which held a temporary name and so cannot be made
again.
"""

import contextlib
import dataclasses
import fnmatch
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from bert_flax import files, text
from bert_flax.corpus.stored import read_stats
from bert_flax.data.store import tokenizer_checksum
from bert_flax.files import Path
from tasks.pipeline.record_file import Checksums, StageRecord, digest
from tasks.pipeline.stage import Stage, below


class Section(NamedTuple):
    """What a row may depend on. Keys are relative to the section."""

    values: Mapping[str, Any]  # those recorded, and those of the rows above
    inputs: tuple[str, ...]  # the keys that named files
    kind: str | None  # of a fit's task
    folder: Path


# A value may be a function of the `Section`.
Rows = Mapping[str, Any | Callable[[Section], Any]]

_WORD_KINDS = ("tagging", "entities", "treebank")


def _dev_cut(task: Section) -> str:
    always_in_blocks = (
        task.values.get("folds")
        or "train.1" in task.inputs
        or task.values.get("benchmark") not in (None, "eiec")
        or task.values["kind"] in ("treebank", "span_pair")
    )
    if always_in_blocks:
        return "blocks"
    about = task.folder / "task.json"
    # The note says that the test labels were hidden, so that dev was cut although it was given.
    if "dev" in task.inputs and about.exists() and b'"note"' not in about.read_bytes():
        return "blocks"
    return "scattered"


def _pretraining_recipe(bert: Section) -> str:
    """The recipe's name was not recorded, but these two values mark all but the paper's."""
    if bert.values["optimizer.bias_correction"] and bert.values["optimizer.beta2"] == 0.98:
        return "adapt" if bert.values.get("init.model") else "fast"
    return "paper"


def _feed_forward(model: Mapping[str, Any]) -> int:
    hidden = model["model.hidden"]
    return max(32, hidden // 12 * 32) if model["model.type"] == "modernbert" else 4 * hidden


def _from_scratch(value: Any) -> Callable[[Section], Any]:
    """A row for the model's shape, which a warm start takes from its source instead."""

    def row(bert: Section) -> Any:
        if bert.values.get("init.model"):
            return None
        return value(bert.values) if callable(value) else value

    return row


def _by_kind(words: Any, texts: Any) -> Callable[[Section], Any]:
    return lambda fit: words if fit.kind in _WORD_KINDS else texts


def _is_the_papers(fit: Section) -> bool:
    return fit.values["recipe"] == "paper" and fit.kind != "treebank"


def _as_in_the_paper(words: Any, texts: Any, otherwise: Any) -> Callable[[Section], Any]:
    return lambda fit: _by_kind(words, texts)(fit) if _is_the_papers(fit) else otherwise


def _encoder_rate(fit: Section) -> list[float]:
    if fit.values["recipe"] == "fast":
        return [5e-4]
    return _as_in_the_paper([5e-5], [2e-5], [5e-5])(fit)


def _encoder_epochs(fit: Section) -> int | None:
    follows_data = fit.values.get("steps") or fit.values.get("teacher")
    return 3 if _is_the_papers(fit) and not follows_data else None


def _epoch_rule(fit: Section) -> list[int] | None:
    if fit.values.get("epochs"):
        return None
    if fit.values.get("teacher"):
        return [4000, 2, 25]
    if fit.kind == "treebank":
        return [10_000, 6, 60] if fit.values["recipe"] == "fast" else [2700, 3, 30]
    return {"paper": [0, 3, 25], "fast": [2000, 4, 25], "adapt": [600, 3, 8]}[fit.values["recipe"]]


_FILTERS = (
    "mojibake", "unicode", "control", "markup", "junk", "language", "holes", "boilerplate",
    "duplicates", "near_duplicates",
)  # fmt: skip

# By section, where * is any name or number.
SECTIONS: dict[str, Rows] = {
    "corpus": {
        "held_out": 0.01,
        **{f"clean.{name}": True for name in _FILTERS},
        "sentences.abbreviations": [],
        "remove_overlap": [],
        "task_text": [],
    },
    "corpus.sources.*": {
        "documents": "blank-line",
        "unwrap": False,
        "field": "text",
        "split": "train",
        "skip_malformed": False,
    },
    "vocab": {"size": 50_000, "character_coverage": 0.9995, "lossless": False},
    "bert": {
        "model.type": _from_scratch("bert"),
        "model.layers": _from_scratch(12),
        "model.hidden": _from_scratch(768),
        "model.heads": _from_scratch(12),
        "model.feed_forward": _from_scratch(_feed_forward),
        "model.positions": _from_scratch(512),
        "model.activation": _from_scratch("gelu_new"),
        "model.dropout": _from_scratch(0.1),
        "model.attention_dropout": lambda bert: bert.values.get("model.dropout"),
        "model.norm_epsilon": _from_scratch(1e-12),
        "model.rotary_base": _from_scratch(10_000),
        "embeddings": "random",
        "examples": _from_scratch(
            lambda bert: "packed" if bert["model.type"] == "modernbert" else "pairs"
        ),
        "batch_size": 256,
        "masking.rate": 0.15,
        "masking.whole_words": True,
        "optimizer.type": "adam",
        "optimizer.learning_rate": 1e-4,
        "optimizer.warmup_steps": 10_000,
        "optimizer.beta1": 0.9,
        "optimizer.beta2": 0.999,
        "optimizer.epsilon": 1e-6,
        "optimizer.weight_decay": 0.01,
        "optimizer.clip_norm": 1.0,
        "optimizer.bias_correction": False,
        "optimizer.momentum": 0.95,
        "optimizer.iterations": 5,
        "recipe": _pretraining_recipe,
    },
    "bert.init": {
        "vocabulary": "new",
        "new_pieces": "split",
        "embedding_steps": 0,
        "embedding_learning_rate": 1e-3,
    },
    "bert.model.local_attention": {"window": 128, "global_every": 3, "rotary_base": 10_000},
    "fasttext": {
        "method": "cbow",
        "position_weights": lambda fasttext: fasttext.values["method"] == "cbow",
        "dim": 300,
        "epochs": 5,
        "learning_rate": 0.05,
        "window": 5,
        "negatives": 5,
        "min_count": 5,
        "min_ngram": 3,
        "max_ngram": 6,
        "buckets": 2_000_000,
        "subsampling": 1e-4,
    },
    "flair": {
        "hidden": 2048,
        "layers": 1,
        "embedding": 100,
        "dropout": 0.1,
        "length": 250,
        "batch_size": 100,
        "epochs": 5,
        "learning_rate": 20,
        "patience": 10,
        "character_coverage": 0.99999,
    },
    "tasks.*": {
        "dev_cut": _dev_cut,
        "labels": [],
        "keeps_order": False,
        "augment": False,
        "cross_fit": False,
        "keep_copies": lambda task: not task.values.get("benchmark"),
    },
    "systems.*.parts.*": {"pooled": lambda part: part.values["type"] == "flair" or None},
}

_RECURRENT: Rows = {
    "hidden": _by_kind(256, 128),
    "epochs": _by_kind(150, 50),
    "batch_size": _by_kind(32, 64),
    "optimizer": "sgd",
    "learning_rate": lambda fit: [0.003 if fit.values["optimizer"] == "adam" else 0.1],
    "patience": 3,
    "length": 512,
    "pooling": "ends",
    "standardise": False,
    "truncate": True,
}

# By a system's type.
SYSTEMS: dict[str, Rows] = {
    "bert": {
        "pretrained": True,
        "recipe": "paper",
        "epochs": _encoder_epochs,
        "epoch_rule": _epoch_rule,
        "learning_rate": _encoder_rate,
        "batch_size": _as_in_the_paper(8, 16, 16),
        "warmup": _as_in_the_paper(0.0, 0.1, 0.1),
        "length": 128,
        "truncate": True,
        "masking": 0,
        "layer_decay": 1,
        "context": False,
        "best_epoch": False,
        "crf": False,
        "linear": False,
        "vocab_size": 30_000,
    },
    "fasttext": _RECURRENT,
    "flair": {**_RECURRENT, "pooled": True},
    "stacked": _RECURRENT,
    "bpemb": {**_RECURRENT, "pieces": 10_000, "dim": 100},
    "tfidf": {"strengths": [1, 3, 10, 30, 100]},
    "svm": {"strengths": [0.03, 0.1, 0.3, 1, 3], "stems": False},
    "perceptron": {"epochs": 15, "clusters": False, "margin": 0},
}


_TOKENIZER = "tokenizer.json"
# A source's format went by these extensions alone. Anything else was `text`.
_FORMATS = {
    ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet", ".xml": "mediawiki",
    ".html": "html", ".htm": "html", ".xhtml": "html", ".warc": "warc", ".wet": "warc",
}  # fmt: skip


_LOCAL_ATTENTION = "bert.model.local_attention"


def upgraded(stage: Stage, record: StageRecord, run: Path, checksums: Checksums) -> StageRecord:
    if record.version == 1:
        record = _from_first_format(stage, record, run, checksums)
    if record.outputs == {}:  # its outputs were cleared away, and its settings with them
        return record
    return with_every_setting(record, stage.settings, run / stage.name, stage.settings.get("kind"))


def with_every_setting(
    record: StageRecord, today: Mapping[str, Any], folder: Path, kind: str | None = None
) -> StageRecord:
    """The record with the settings that it lacks. `today` are those of its stage in the config."""
    settings = dict(record.settings)
    if record.version == 1 and f"{_LOCAL_ATTENTION}.window" in today:
        settings[_LOCAL_ATTENTION] = {}  # with nothing but defaults, it left no trace
    for section in _sections([*today, *settings]):
        is_optional = section.count(".") > 0 and section.startswith(("bert.", "corpus."))
        values = below(section, settings)
        if is_optional and not values and settings.get(section) is None:
            continue
        inputs = tuple(below(section, record.inputs))
        for key, row in _rows(section, values).items():
            if key not in values:
                values[key] = row(Section(values, inputs, kind, folder)) if callable(row) else row
            if f"{section}.{key}" in today:
                settings[f"{section}.{key}"] = values[key]
    if record.version < 3:
        settings = _from_second_format(settings, record, today, folder)
    return dataclasses.replace(record, settings=settings)


def settings_of_lost(
    stage: str, user: StageRecord, today: Mapping[str, Any], folder: Path
) -> dict[str, Any] | None:
    """The settings of a stage that has no record, if the stage of `user` was made from it."""
    if stage in user.made_from:
        record = StageRecord(user.made_from[stage], {}, {})
        return with_every_setting(record, today, folder).settings
    is_behind = stage in user.needs or (stage == "corpus" and "vocab" in user.needs)
    if user.version > 2 or not is_behind:
        return None
    # All that is known is that the keys which the config does not set had their old defaults.
    facts = {key: today[key] for key in today if key.endswith((".kind", ".folds", ".benchmark"))}
    return with_every_setting(StageRecord(facts, {}, {}, version=2), today, folder).settings


def _sections(keys: Iterable[str]) -> list[str]:
    """Every section that holds one of these keys, the outer ones first."""
    paths = (key.split(".") for key in keys)
    return list(dict.fromkeys(".".join(path[:n]) for path in paths for n in range(1, len(path))))


def _rows(section: str, values: Mapping[str, Any]) -> Rows:
    if section.startswith("systems.") and section.count(".") == 1:
        return SYSTEMS.get(values.get("type", ""), {})
    for pattern, rows in SECTIONS.items():
        if pattern.count(".") == section.count(".") and fnmatch.fnmatchcase(section, pattern):
            return rows if values or "*" not in pattern else {}
    return {}


def _from_second_format(
    settings: dict[str, Any], record: StageRecord, today: Mapping[str, Any], folder: Path
) -> dict[str, Any]:
    """Fill in what no table can give."""
    if settings.pop(_LOCAL_ATTENTION, None) is not None:
        for key, value in SECTIONS[_LOCAL_ATTENTION].items():
            settings.setdefault(f"{_LOCAL_ATTENTION}.{key}", value)
    for key in [key for key in settings if key.startswith("bert.phases.")]:
        phase = key.rpartition(".")[0]
        settings.setdefault(f"{phase}.batch_size", settings["bert.batch_size"])
    is_warm = folder.name == "bert" and "bert.init.model" in settings
    for key, value in today.items():
        if key in ("language", "kind"):
            settings.setdefault(key, value)
        elif key.endswith(".precision"):
            in_use = record.environment.get("precision", value)
            settings[key] = value if value == "auto" else in_use
        elif key.endswith(".dev_cut") and folder.parent.parent.name == "more-tests":
            settings[key] = value  # the task's own record decides
        elif is_warm and key.startswith("bert.model.") and settings.get(key) is None:
            settings[key] = value  # it was left out if it had the default of a new model
    return settings


def _from_first_format(
    stage: Stage, record: StageRecord, run: Path, checksums: Checksums
) -> StageRecord:
    folder = run / stage.name
    if stage.name == "vocab" and record.outputs:
        if not matches_digest(stage, record, folder, checksums):
            return dataclasses.replace(record, digest=None)
        outputs = {name: checksums.of(folder / name) for name in record.outputs}
        tokenizer = digest([_TOKENIZER, outputs[_TOKENIZER]])
        return dataclasses.replace(record, checksums=outputs, digest=tokenizer)
    if "vocab" in record.needs:
        needs = record.needs | {"vocab": _vocabulary_of(stage, record, folder, checksums)}
        return dataclasses.replace(record, needs=needs)
    if record.outputs:
        sizes = {name: _size_if_whole(run / name.removeprefix("../")) for name in stage.files.above}
        return dataclasses.replace(record, outputs=record.outputs | sizes)
    return record


def matches_digest(stage: Stage, record: StageRecord, folder: Path, checksums: Checksums) -> bool:
    """Whether the outputs have the one digest of format 1. Later formats have checksums instead."""
    if record.checksums:
        return True
    names = [name for name in record.outputs or () if _is_in_digest(stage, name)]
    if not all((folder / name).exists() for name in names):
        return False
    return record.digest == digest(name + checksums.of(folder / name) for name in names)


def unlisted(stage: Stage, record: StageRecord) -> tuple[str, ...]:
    """Patterns for the files that the stage wrote, but that format 1 left out of its outputs."""
    removable = stage.files.removable
    return (f"{removable}/*",) if removable and not record.checksums else ()


def with_detected(stage: Stage, record: StageRecord) -> StageRecord:
    """Earlier formats did not record what was detected, so take today's where it would matter."""
    differing = record.differing(stage.settings)
    is_open = any(None in (record.settings.get(key), stage.settings.get(key)) for key in differing)
    if record.detected or not is_open:
        return record
    return dataclasses.replace(record, detected=dict(stage.detect()))


def renamed_sources(stage: Stage, record: StageRecord, folder: Path) -> list[str]:
    """The keys of the sources that are now read in another format than stats.json shows."""
    if stage.name != "corpus" or record.formats:
        return []
    with contextlib.suppress(FileNotFoundError, files.Damaged):
        sources = zip(stage.inputs().items(), read_stats(folder).values(), strict=False)
        for (key, given), source in sources:
            if not given.format_of or f"{key.removesuffix('.path')}.format" in record.settings:
                continue
            for path, about in zip(given.paths, source["files"], strict=False):
                suffix = text.suffix(Path(about["path"]))
                before = _FORMATS.get(suffix.partition("-")[0], "text")
                if suffix != text.suffix(path) and before != given.format_of(path):
                    return [key]
    return []


def _size_if_whole(page: Path) -> int:
    """The page's size, or -1 if it is truncated. It has no record, so only its ending can tell."""
    content = page.read_bytes() if page.exists() else b""
    ending = b"</html>\n" if page.suffix == ".html" else b"\n"
    return len(content) if content.endswith(ending) else -1


def _is_in_digest(stage: Stage, name: str) -> bool:
    return name.endswith(".txt") if stage.name == "corpus" else not name.startswith("../")


def _vocabulary_of(
    stage: Stage, record: StageRecord, folder: Path, checksums: Checksums
) -> str | None:
    """The current format's digest of the vocabulary that the stage was built with.

    It is computed from the stage's own copy or checksum of the tokenizer.
    """
    # BERT also needs `tokens`, whose digest covers the vocabulary.
    if stage.name == "bert" or not matches_digest(stage, record, folder, checksums):
        return None
    if stage.name == "tokens":
        return digest([_TOKENIZER, tokenizer_checksum(folder)])
    return digest([_TOKENIZER, checksums.of(folder / _TOKENIZER)])
