"""Collecting the facts for a report's method section from the run's records."""

from collections.abc import Sequence

from bert_flax import files
from bert_flax.corpus.stored import read_stats
from bert_flax.interop.hub import model_folder
from bert_flax.interop.shape import read_shape
from bert_flax.pretraining.config import BertConfig
from bert_flax.settings import is_folder
from bert_flax.vocab.measure import VERSION as STATS_VERSION
from tasks.config import Study
from tasks.data.task import Task
from tasks.layout import Result, Variant
from tasks.pipeline.record_file import read_record
from tasks.pipeline.stage import Stage, flattened
from tasks.report.facts import Facts, Model, Settings, Setup, Splits
from tasks.report.outcomes import public_name, system_titles
from tasks.report.results import dev_origin, read_scores
from tasks.systems.encoder import BertSystem
from tasks.systems.system import System

_SECTIONS = ("corpus", "vocab", "bert", "fasttext", "flair")
_CHOSEN = ("learning_rate", "epoch", "strength", "threshold", "linear_weight")
# Rules, of which the section gives the outcome.
_UNSAID = ("precision", "epoch_rule", "base_rate")


def read_facts(study: Study, stages: Sequence[Stage]) -> Facts:
    """`stages` are all that the report is made from. No other section of the config is read."""
    records = {stage.name: read_record(study.output / stage.name) for stage in stages}
    # The run has just checked these against the records.
    recorded = {stage.name: dict(stage.settings) for stage in stages if records[stage.name]}
    sections = {
        name: _below(name, recorded[name])
        for name in _SECTIONS
        if name in recorded and getattr(study, name)
    }
    if study.corpus and "corpus" in sections:
        sections["corpus"] |= {f"sources.{n}.weight": w for n, w in study.weights.items()}
    start = None
    if study.bert and "bert" in sections:
        sections["bert"] = _with_model(study, study.bert, sections["bert"])
        if study.bert.init:
            start = _model(study.bert.init.model)
            sections["bert"]["init.model"] = start.name
            sections["bert"]["init.revision"] = study.bert.init.commit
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
        found = _with_defaults(system, tasks[task], _below(f"systems.{name}", recorded[fits[0]]))
        if "learning_rate" in found and not found["learning_rate"]:  # it followed the width
            found["learning_rate"] = [details[0]["learning_rate"]]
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
    """With the values that follow from the data, and the model under its public name."""
    settings = dict(settings)
    if isinstance(system, BertSystem):
        if not system.teacher:
            settings["epochs"] = system.for_task(task).epochs
        if not system.layers:
            settings["vocab_size"] = None
        settings["revision"] = system.commit
    if model := getattr(system, "model", None):
        settings["model"] = _model(str(model)).name
    return settings


def _below(prefix: str, settings: Settings) -> Settings:
    keys = (key for key in settings if key.startswith(f"{prefix}."))
    below = {key.removeprefix(f"{prefix}."): settings[key] for key in keys}
    return {key: value for key, value in below.items() if key not in _UNSAID}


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
    del others["recipe"]  # its values are given
    for number in range(len(config.phases)):  # a phase's own is given only where it differs
        if others[f"phases.{number}.batch_size"] == config.batch_size:
            others[f"phases.{number}.batch_size"] = None
    layout = config.model_copy(update={"model": model}).layout
    return dict(flattened({"model": shape})) | others | {"examples": layout}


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
