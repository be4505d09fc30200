"""Collecting the facts for a report's method section from the run's records."""

from collections.abc import Iterator, Sequence
from typing import Any

from bert_flax import files
from bert_flax.corpus.stored import read_stats
from bert_flax.interop.hub import model_folder
from bert_flax.interop.shape import read_shape
from bert_flax.pretraining.config import BertConfig
from bert_flax.settings import Settings as Config
from bert_flax.settings import is_folder
from bert_flax.vocab.measure import VERSION as STATS_VERSION
from tasks.datasets.task import Task
from tasks.report.method.facts import Facts, Model, Settings, Setup, Splits
from tasks.study import implied
from tasks.study.config import Study
from tasks.study.experiments import dev_origin
from tasks.study.layout import Result, Variant
from tasks.study.lineage import public_name
from tasks.study.outcomes import system_titles
from tasks.study.scores import read_scores
from tasks.study.stage import Stage
from tasks.study.stage_file import read_record
from tasks.systems.encoder.system import BertSystem
from tasks.systems.system import System

_SECTIONS = ("corpus", "vocab", "bert", "fasttext", "flair")
_CHOSEN = ("learning_rate", "epoch", "strength", "threshold", "linear_weight")


def read_facts(study: Study, stages: Sequence[Stage]) -> Facts:
    """`stages` are all that the report is made from. No other section of the config is read.

    A record leaves defaults out, so those come from the config, which the run has just checked
    against it. Keys that no record has, such as `precision`, are not taken from the config.
    """
    records = {stage.name: read_record(study.output / stage.name) for stage in stages}
    recorded = {name: record.settings for name, record in records.items() if record}
    sections = {
        name: _in_use(name, config, recorded[name])
        for name in _SECTIONS
        if name in recorded and (config := getattr(study, name))
    }
    if study.corpus and "corpus" in sections:
        sections["corpus"] |= {f"sources.{n}.weight": w for n, w in study.weights.items()}
    if study.fasttext and "fasttext" in sections:
        sections["fasttext"] |= _below("fasttext", implied.of_fasttext(study.fasttext))
    start = None
    if study.bert and "bert" in sections:
        sections["bert"] = _with_model(study, study.bert, sections["bert"])
        if study.bert.init:
            start = _model(study.bert.init.model)
            sections["bert"]["init.model"] = start.name
    tasks = {name: _first_split(study, name) for name in study.tasks if f"tasks/{name}" in recorded}
    stats = study.folder.vocab / "stats.json"
    setups = (_setup(study, name, tasks, recorded) for name in study.systems)
    return Facts(
        study.language,
        study.seed,
        sections,
        read_stats(study.folder.corpus) if "corpus" in sections else {},
        files.read_json(stats, version=STATS_VERSION) if "vocab" in recorded else {},
        start,
        {
            name: Splits(len(task.train), len(task.dev), dev_origin(study, name), task.borrowed)
            for name, task in tasks.items()
        },
        [setup for setup in setups if setup.settings],
        {name: record.environment for name, record in records.items() if record},
    )


def _setup(study: Study, name: str, tasks: dict[str, Task], recorded: dict[str, Settings]) -> Setup:
    system, settings, chosen = study.systems[name], {}, {}
    for task in study.tasks_of(system):
        folds = range(1, (study.tasks[task].folds or 0) + 1) if system.has_model else ()
        variants = [Variant(task, None, fold).name for fold in folds] or [task]
        seeds = study.seeds_of(system, task)
        fits = [Result(name, variant, seed).stage for variant in variants for seed in seeds]
        details = [read_scores(study, fit)["details"] for fit in fits]
        found = _in_use(f"systems.{name}", system, recorded.get(fits[0], {}))
        found = _with_defaults(system, tasks[task], found)
        for key in details[0].get("training", ()):  # folds may differ in their epochs
            values = sorted({one["training"][key] for one in details if "training" in one})
            found[key] = values[0] if len(values) == 1 else " or ".join(map(str, values))
        settings[task] = {key: value for key, value in found.items() if key != "type"}
        keys = [key for key in _CHOSEN if key in details[0]]
        chosen[task] = {
            key: sorted({round(one[key], 12) for one in details if key in one})
            for key in keys
            if key != "learning_rate" or len(found[key]) > 1
        }
    kind = system.model_dump()["type"]
    return Setup(system_titles(study)[name], name, kind, _outside(study, system), settings, chosen)


def _with_defaults(system: System, task: Task, settings: Settings) -> Settings:
    """Fill in the defaults, since fits of the first release did not store their `training`."""
    defaults = system.defaults(task.kind)
    if isinstance(system, BertSystem):
        if not system.teacher:
            defaults["epochs"] = system.for_task(task).epochs
        if not system.layers:
            settings = settings | {"vocab_size": None}
    found = settings | {key: value for key, value in defaults.items() if settings.get(key) is None}
    if model := getattr(system, "model", None):
        found["model"] = _model(str(model)).name
    return found


def _in_use(prefix: str, config: Config, recorded: Settings) -> Settings:
    found = dict(_flattened(config.model_dump(mode="json")))
    return found | {key: value for key, value in _below(prefix, recorded).items() if key in found}


def _flattened(values: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            value = dict(enumerate(value))
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _below(prefix: str, settings: Settings) -> Settings:
    keys = (key for key in settings if key.startswith(f"{prefix}."))
    return {key.removeprefix(f"{prefix}."): settings[key] for key in keys}


def _with_model(study: Study, config: BertConfig, settings: Settings) -> Settings:
    """With the shape that was trained. A warm start's is not in the config."""
    model = config.model
    if config.init:
        with model_folder(str(study.folder.export), weights=False) as folder:
            model = read_shape("export", folder).config
    shape = model.model_dump(mode="json")
    shape |= {"feed_forward": model.inner, "attention_dropout": model.attention_rate}
    if not model.is_modern:
        del shape["rotary_base"]
    others = {key: value for key, value in settings.items() if not key.startswith("model.")}
    layout = config.model_copy(update={"model": model}).layout
    return dict(_flattened({"model": shape})) | others | {"examples": layout}


def _first_split(study: Study, task: str) -> Task:
    fold = 1 if study.tasks[task].folds else None
    return Task.open(study.folder.task(Variant(task, None, fold).name))


def _outside(study: Study, system: System) -> Model | None:
    model = str(getattr(system, "model", None) or "")
    return (
        _model(model) if model and not (study.bert and model == str(study.folder.export)) else None
    )


def _model(name: str) -> Model:
    return Model(public_name(name) or name, not is_folder(name))
