"""A key that the config does not set takes the value that the run has recorded.

So a new default reaches only new work. A section whose own keys have changed is new work, and keeps
nothing. Nor is a key kept whose absence means "none", such as `teacher` or `folds`.
"""

import functools
import logging
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pydantic

from bert_flax import files
from bert_flax.progress import NOTICE
from bert_flax.settings import ModelChoice, resolve
from tasks.config import Study
from tasks.layout import task_stage
from tasks.pipeline import migrate
from tasks.pipeline.record_file import NAME, Checksums, StageRecord, read_record
from tasks.pipeline.records import SOURCES, shown
from tasks.pipeline.stage import below, settings_of

log = logging.getLogger(__name__)

Tree = dict[str, Any]  # a config as it was written


class _Section(NamedTuple):
    """A part of the config that one stage records. A system's values depend on the task too."""

    key: str  # as `vocab`, `tasks.ner` or `systems.bert`
    task: str | None = None

    @property
    def path(self) -> list[str]:
        return self.key.split(".")

    @property
    def is_quick(self) -> bool:
        return self.path[0] in SOURCES

    def in_use(self, study: Study) -> dict[str, Any]:
        """Its settings by dotted key, as a record would have them."""
        group, _, name = self.key.partition(".")
        if self.task:
            return settings_of(self.key, study.system_for(name, self.task))
        config = study.tasks[name] if name else getattr(study, group)
        return settings_of(self.key, config) if config else {}

    def defaults_by_kind(self, study: Study) -> list[str]:
        """The keys of a system that take their value from the task's kind."""
        if not self.task:
            return []
        return study.systems[self.path[1]].unset_defaults(study.tasks[self.task].kind)


def _sections(study: Study) -> list[_Section]:
    """All but the systems'."""
    tasks = (f"tasks.{name}" for name in study.tasks)
    return [_Section(key) for key in ("corpus", "vocab", "bert", "fasttext", "flair", *tasks)]


def with_recorded_values(tree: Tree) -> Study:
    """Validate the config, with the run's values for the keys that it does not set."""
    today = Study.model_validate(tree)
    if not today.output.exists():
        return today
    with_folders = _with_lost_folders(tree, today)
    if with_folders is not tree:
        return with_recorded_values(with_folders)
    stored = _StoredRun(today)
    study = today
    has_new_export = False
    for section in _sections(today):
        if kept := _keeping(tree, study, section, stored.of_section(section)):
            tree, study = kept
        elif section.key == "bert":
            has_new_export = True

    fits = {name: stored.fits(name, has_new_export) for name in today.systems}
    by_kind: dict[str, dict[str, Tree]] = {}
    for name, records in fits.items():
        for task, record in records.items():
            section = _Section(f"systems.{name}", task)
            kept = _keeping(tree, study, section, record)
            if not kept:
                break
            tree, study = kept
            kinds = by_kind.setdefault(name, {})
            kinds.setdefault(study.tasks[task].kind.name, below(section.key, record.settings))
    if by_kind and study is today:
        study = Study.model_validate(tree)  # a copy, so that `today` has today's defaults
    for name, kinds in by_kind.items():
        study.systems[name].keep_defaults(kinds)

    _keep_commits(study, stored, fits)
    study.remember_defaults(today)
    return study


def kept_notice(study: Study) -> str | None:
    """Says where today's defaults differ from the values that the run keeps."""
    today = study.with_todays_defaults
    if today is study:
        return None
    sections = _sections(study)
    for name, system in study.systems.items():
        sections += [_Section(f"systems.{name}", task) for task in study.tasks_of(system)]
    differences = []
    for section in sections:
        defaults = section.in_use(today)
        for key, value in section.in_use(study).items():
            default = defaults.get(key)
            if value is not None and value != default:
                differences.append(f"  {key}: {shown(value)} (today {shown(default)})")
    if not differences:
        return None
    lines = (
        "This run keeps the values that it was built with, where today's defaults differ:",
        *dict.fromkeys(differences),
        "For today's, choose another `output`, or set them in the config and pass --force.",
    )
    return "\n".join(lines)


def announce_once(study: Study) -> None:
    """Give the notice unless an earlier run in this folder has given the same."""
    notice = kept_notice(study)
    path = study.folder.kept_notice
    if notice and not (path.exists() and path.read_bytes() == f"{notice}\n".encode()):
        log.log(NOTICE, "%s", notice)
        files.write(path, f"{notice}\n")


class _StoredRun:
    """The records of a run folder, read before its stages are known."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self.record = functools.cache(self._read)

    def _read(self, stage: str) -> StageRecord | None:
        """The record of a stage that has work to keep. One that failed at its start has none."""
        folder = self._study.output / stage
        try:
            record = read_record(folder)
        except (files.Damaged, NotADirectoryError):  # the command that needs it reports that
            return None
        if not record or record.outputs == {}:
            return None
        if record.outputs or record.progress:
            return record
        names = (files.relative(path, folder) for path in files.files_under(folder))
        has_weights = any("checkpoint" in name or name.endswith((".pt", ".bin")) for name in names)
        return record if has_weights else None

    def of_section(self, section: _Section) -> StageRecord | None:
        """The record of its stage or, if that is lost, the settings that later stages noted."""
        group, _, task = section.key.partition(".")
        stage = task_stage(task) if task else group
        today = section.in_use(self._study)
        folder = self._study.output / stage
        if not today:
            return None
        if record := self.record(stage):
            return migrate.with_every_setting(record, today, folder)
        if not section.is_quick:
            return None
        for user in filter(None, map(self.record, self._possible_users(task))):
            if settings := migrate.settings_of_lost(stage, user, today, folder):
                return StageRecord(settings, {}, {})
        return None

    def fits(self, name: str, has_new_export: bool) -> dict[str, StageRecord]:
        """By task, the record of one of the system's fits."""
        study = self._study
        system = study.systems[name]
        records = {}
        for task in study.tasks_of(system):
            has_folds = study.tasks[task].folds
            stages = (
                variant.fit(name, seed).stage
                for variant in study.variants_of(task, system)
                if variant.fold or not (variant.size and has_folds)  # else it only pools scores
                for seed in study.seeds_of(system)
            )
            stage = next(filter(self.record, stages), "")
            record = stage and self.record(stage)
            if not record:
                continue
            # The defaults of a fit follow from the model that it starts from.
            if "export" in record.needs and (has_new_export or self._has_other_export(record)):
                continue
            today = _Section(f"systems.{name}", task).in_use(study)
            kind = study.tasks[task].kind.name
            records[task] = migrate.with_every_setting(record, today, study.output / stage, kind)
        return records

    def _possible_users(self, task: str) -> Iterator[str]:
        """The stages that may have been made from this task or, without one, from the corpus."""
        if not task:
            yield from ("vocab", "tokens", "bert", "fasttext", "flair")
        for path in files.matching(self._study.output / f"results/*/{task or '*'}/seed-*/{NAME}"):
            yield files.relative(path.parent, self._study.output)

    def _has_other_export(self, fit: StageRecord) -> bool:
        export = self.record("export")
        bert = self.record("bert")
        if bert and (bert.outputs is None or (export and export.needs["bert"] != bert.digest)):
            return True
        return bool(export and export.digest not in (None, fit.needs["export"]))


def _hub_choices(study: Study) -> dict[str, ModelChoice]:
    """The sections that may name a model on the hub."""
    choices: dict[str, object] = {f"systems.{name}": entry for name, entry in study.systems.items()}
    choices["bert.init"] = study.bert.init if study.bert else None
    return {key: choice for key, choice in choices.items() if isinstance(choice, ModelChoice)}


def _with_lost_folders(tree: Tree, study: Study) -> Tree:
    """A model's folder that has been deleted must not turn into a name on the hub."""
    for section, choice in _hub_choices(study).items():
        if not choice.is_on_hub:
            continue
        path = section.split(".")
        given = _at(tree, path[:-1]).get(path[-1]) or {}
        given = {"model": given} if isinstance(given, str) else given
        folder = resolve(given.get("model") or choice.model)
        read = Checksums(study.output)
        if read.has_seen(folder / "config.json") or read.has_seen(folder / "export/config.json"):
            tree = _with(tree, path, given | {"model": os.fspath(folder)})
    return tree


def _keeping(
    tree: Tree, study: Study, section: _Section, record: StageRecord | None
) -> tuple[Tree, Study] | None:
    """The config with the section's recorded values, or None if the section has been changed."""
    values = _nested(below(section.key, record.settings)) if record else {}
    if not (record and values):
        return tree, study
    recipe = values.pop("recipe", None)
    if _at(tree, section.path).get("recipe", recipe) != recipe:
        return None
    # A system's recipe comes first, since it changes the defaults of the other keys.
    for is_recipe in (True, False) if section.task and recipe else (False,):
        today = _nested(below(section.key, section.in_use(study)))
        given = _at(tree, section.path)
        if is_recipe:
            filled = _filled(given, {"recipe": recipe}, {"recipe": today.get("recipe")})
        else:
            for key in ("recipe", *section.defaults_by_kind(study)):
                today.pop(key, None)
            filled = _filled(given, values, today)
        if section.key == "corpus" and "remove_overlap" not in given and "remove_overlap" in values:
            # As a default, the list may name tasks that have since been changed or removed.
            filled.pop("remove_overlap", None)
            if values["remove_overlap"] != today["remove_overlap"]:
                filled["tasks_when_built"] = values["remove_overlap"]
        if filled == given:
            continue
        tree = _with(tree, section.path, filled)
        try:
            study = Study.model_validate(tree)
        except pydantic.ValidationError:
            return None
    if section.is_quick:  # `run --force` renews these, once their stages are found to be stale
        return tree, study
    in_use = section.in_use(study)
    keys = {*below(section.key, in_use), *below(section.key, record.settings)}
    keys.difference_update(section.defaults_by_kind(study))
    is_same = all(record.agrees(f"{section.key}.{key}", in_use) for key in keys)
    return (tree, study) if is_same else None


def _filled(given: Any, recorded: Any, today: Any) -> Any:
    """What was given, and the recorded values where the defaults of the other keys differ."""
    if isinstance(given, list) and isinstance(recorded, list) and len(given) == len(recorded):
        return list(map(_filled, given, recorded, today))
    if not all(isinstance(part, dict) for part in (given, recorded, today)):
        return given
    filled = dict(given)
    for key, default in today.items():
        value = recorded.get(key)
        if key in given:
            filled[key] = _filled(given[key], value, default)
        elif isinstance(value, dict) and isinstance(default, dict):
            if inner := _filled({}, value, default):
                filled[key] = inner
        elif value != default and not _is_empty(default):
            filled[key] = value
    return filled


def _is_empty(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_empty, value.values()))
    return value in (None, [])


def _keep_commits(
    study: Study, stored: _StoredRun, fits: Mapping[str, Mapping[str, StageRecord]]
) -> None:
    """Give each hub model the commit that it had, or else that which the run has for its name."""
    _keep_text_commits(study, stored.record("corpus"))
    users = {f"systems.{name}": list(records.values()) for name, records in fits.items()}
    users["bert.init"] = list(filter(None, map(stored.record, ("vocab", "init"))))
    known = [
        (section, record.settings, record.detected[f"{section}.revision"])
        for section, records in users.items()
        for record in records
        if f"{section}.revision" in record.detected
    ]
    for section, choice in _hub_choices(study).items():
        for other, settings, commit in sorted(known, key=lambda entry: entry[0] != section):
            revision = settings[f"{other}.revision"]
            is_same = choice.revision == revision or (other == section and not choice.revision)
            if is_same and settings[f"{other}.model"] == choice.model:
                choice.pin(commit)
                break


def _keep_text_commits(study: Study, record: StageRecord | None) -> None:
    """Give each source on the hub the commit that the corpus has for its address."""
    if not (study.corpus and record):
        return
    commits = {
        record.settings.get(key.replace(".commit", ".path")): commit
        for key, commit in record.detected.items()
        if key.endswith(".commit")
    }
    for source in study.corpus.sources:
        if str(source.path) in commits:
            source.pin(commits[str(source.path)])


def _nested(settings: Mapping[str, Any]) -> Any:
    """Dotted keys as sections and lists."""
    tree = {key: value for key, value in settings.items() if "." not in key}
    for section in dict.fromkeys(key.partition(".")[0] for key in settings if "." in key):
        tree[section] = _nested(below(section, settings))
    return [tree[str(index)] for index in range(len(tree))] if "0" in tree else tree


def _at(tree: Tree, path: list[str]) -> Tree:
    return _at(tree[path[0]], path[1:]) if path else tree


def _with(tree: Tree, path: list[str], section: Tree) -> Tree:
    return tree | {path[0]: _with(tree.get(path[0], {}), path[1:], section)} if path else section
