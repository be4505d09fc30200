"""Comparing each stage's record with the config and the files: is it done, stale or damaged?"""

import contextlib
import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.layout import matches
from tasks.pipeline import migrate, record_file
from tasks.pipeline.record_file import NAME, Checksums, StageRecord, digest, write_record
from tasks.pipeline.stage import Cost, Input, Stage, with_needs

# Stages that are quick to build, and that later ones note the settings of.
SOURCES = ("corpus", "vocab", "tasks")


class Status(NamedTuple):
    state: Literal["done", "partial", "damaged", "stale", "missing"]
    detail: str = ""
    damaged: tuple[str, ...] = ()  # the outputs that have gone or changed


class Records:
    def __init__(self, run: Path, *, needs_inputs: bool = True) -> None:
        """A command that builds nothing does not need the inputs: they may have been deleted."""
        self.run = run
        self.checksums = Checksums(run)
        self._needs_inputs = needs_inputs
        self._staleness: dict[Stage, str | None] = {}

    def folder(self, stage: Stage) -> Path:
        return self.run / stage.name

    def path(self, stage: Stage, name: str) -> Path:
        if name.startswith("../"):
            return self.run / name.removeprefix("../")
        return self.folder(stage) / name

    def present(self, stage: Stage) -> list[str]:
        """The files in its folder and above it, whoever wrote them."""
        folder = self.folder(stage)
        paths = files.files_under(folder) if folder.exists() else []
        inside = [files.relative(path, folder) for path in paths]
        above = [name for name in stage.files.above if self.path(stage, name).exists()]
        return [name for name in (*inside, *above) if name != NAME]

    def record(self, stage: Stage) -> StageRecord | None:
        """The stage's record, or None if it is missing or cannot be read."""
        with contextlib.suppress(files.Damaged):
            return self._read(stage)
        return None

    def is_begun(self, stage: Stage) -> bool:
        """Whether work on it has started and not finished."""
        record = self.record(stage)
        return record is not None and record.outputs is None

    def is_outdated(self, stage: Stage) -> bool:
        """Whether a stage that it needs has since been rebuilt with different content."""
        record = self.record(stage)
        return record is not None and self._changed_need(stage, record) is not None

    def why_changed(self, stage: Stage) -> str | None:
        """How its work was done with other settings or inputs, if it was. No output is read."""
        record = self.record(stage)
        if not record or record.outputs == {}:
            return None
        change = self._change(stage, record, is_whole=True)
        if change or stage.name == "corpus":  # its tasks only say what to leave out of it
            return change
        return self._changed_need(stage, record)

    def changed_inputs(self, stage: Stage) -> list[str]:
        """The keys whose files have content that the stage was not made from."""
        record = self.record(stage)
        known = set(record.inputs.values() if record else ())
        with contextlib.suppress(UserError):
            return [
                key for key, given in stage.inputs().items() if self._content(given) not in known
            ]
        return []

    def folder_status(self, stage: Stage) -> Status:
        """The status of this folder alone, whatever the state of the stages that it needs."""
        try:
            record = self._read(stage)
            if record:
                return self._recorded(stage, record)
        except files.Damaged as error:
            return Status("damaged", str(error))
        names = [name.removeprefix("../") for name in self.present(stage)]
        if names:
            return Status("stale", f"bert-flax has no record of making {names[0]}")
        return Status("missing")

    def survey(self, stages: Sequence[Stage]) -> dict[Stage, Status]:
        """Each stage's status. A stage that was made from a stale one is stale too."""
        statuses: dict[Stage, Status] = {}
        for stage in stages:
            statuses[stage] = self.folder_status(stage)
            if statuses[stage].state in ("missing", "stale"):
                continue
            for need in stage.needs:
                if self._will_differ(need, statuses[need]) and self._was_made_from(stage, need):
                    reason = f"it was made from {need.name}, now {statuses[need].state}"
                    statuses[stage] = _out_of_date(stage, reason)
        return statuses

    def stale_source(self, stage: Stage) -> str | None:
        """Why one of the stages behind this one is stale, if one is. They may have been deleted."""
        # The tasks behind a corpus only say what to leave out of it.
        for need in () if stage.name == "corpus" else stage.needs:
            if need not in self._staleness:
                self._staleness[need] = self.stale_source(need) or self._why_stale(need)
            if self._staleness[need] and self._was_made_from(stage, need):
                return self._staleness[need]
        return None

    def damaged(self, stage: Stage, record: StageRecord) -> tuple[str, ...]:
        """The outputs that have gone or changed."""
        names = list(record.outputs or ())
        removable = stage.files.removable
        if removable and not self.path(stage, removable).exists():
            names = [name for name in names if not name.startswith(f"{removable}/")]
        damaged = tuple(name for name in names if not self._is_intact(stage, record, name))
        if damaged or migrate.matches_digest(stage, record, self.folder(stage), self.checksums):
            return damaged
        return tuple(names)

    def repair_from(self, stage: Stage, status: Status) -> str | None:
        """What a build can repair the damaged outputs from, without starting again."""
        return stage.progress(self.folder(stage), status.damaged) if status.damaged else None

    def begin(self, stage: Stage, is_here: bool) -> None:
        """Record the inputs as they are now, so that a change during the work shows as stale."""
        earlier = self.record(stage)
        inputs = stage.inputs()
        needs = {need.name: self.record(need) for need in stage.needs}
        record = StageRecord(
            dict(stage.settings),
            {key: self._content(given) for key, given in inputs.items()},
            {name: need.digest if need else None for name, need in needs.items()},
            detected=dict(stage.detect()),
            made_from={source.name: dict(source.settings) for source in _sources(stage)},
            names={key: _names(given) for key, given in inputs.items()},
            formats={key: _formats(given) for key, given in inputs.items() if given.format_of},
            found=earlier.found if earlier and earlier.outputs is None else self.present(stage),
            progress=stage.progress(self.folder(stage), ()),
            environment=record_file.environment(stage.uses_devices and is_here, stage.precision),
        )
        write_record(self.folder(stage), record)
        self.checksums.save()

    def pause(self, stage: Stage, progress: str) -> None:
        """Record how far it has got, so that a lost checkpoint is not taken for a fresh start."""
        record = self.record(stage)
        if record and record.outputs is None:
            write_record(self.folder(stage), dataclasses.replace(record, progress=progress))

    def finish(
        self, stage: Stage, outputs: Sequence[Path] | None, elsewhere: dict[str, str] | None = None
    ) -> None:
        """Record the outputs. `elsewhere` is the environment of the job that built it, if any."""
        folder = self.folder(stage)
        record = self.record(stage)
        assert record, "`begin` comes first"
        if outputs is None:
            names = [name for name in self.present(stage) if name not in record.found]
            names = list(filter(stage.files.may_write, names))
        else:
            names = [*(files.relative(path, folder) for path in outputs), *stage.files.above]
        paths = {name: self.path(stage, name) for name in (*names, *stage.files.extras)}
        checksums = {name: self.checksums.of(path) for name, path in paths.items() if path.exists()}
        read = (name + checksums[name] for name in names if not matches(name, stage.files.unread))
        versions = {name: files.version_of(paths[name]) for name in names}
        finished = dataclasses.replace(
            record,
            found=[],
            progress=None,
            environment=record.environment if record.outputs else elsewhere or record.environment,
            version=record_file.VERSION,
            versions={name: version for name, version in versions.items() if version > 1},
            outputs={name: files.size(paths[name]) for name in names},
            checksums=checksums,
            digest=stage.digest(folder) if stage.digest else digest(read),
        )
        write_record(folder, finished)
        self.checksums.save()

    def _read(self, stage: Stage) -> StageRecord | None:
        record = record_file.read_record(self.folder(stage))
        return record and migrate.upgraded(stage, record, self.run, self.checksums)

    def _recorded(self, stage: Stage, record: StageRecord) -> Status:
        folder = self.folder(stage)
        progress = stage.progress(folder, ()) if record.outputs is None else None
        if not (record.outputs or progress):
            if record.progress and stage.cost is Cost.TRAINING:
                return Status("damaged", f"its checkpoint ({record.progress}) is gone")
            lost = f"its checkpoint ({record.progress}) is gone or damaged"
            return Status("missing", lost if record.progress else "")
        damaged = self.damaged(stage, record) if record.outputs else ()
        for name in damaged:  # refuse a file that a later bert-flax has upgraded
            path = self.path(stage, name)
            files.check_version(path, files.version_of(path), record.versions.get(name, 1))
        try:
            change = self._change(stage, record, is_whole=not damaged)
        except UserError as error:  # an input has gone, or can no longer be read
            return Status("stale", str(error))
        change = change or self._changed_need(stage, record)
        if change:
            return _out_of_date(stage, change)
        if progress:
            return Status("partial", progress)
        if damaged:
            others = " or another of its files" if len(damaged) > 1 else ""
            first = damaged[0].removeprefix("../")
            return Status("damaged", f"{first}{others} is missing or has changed", damaged)
        for name in stage.files.extras:
            is_kept = name in record.checksums and (folder / name).exists()
            if is_kept and not self._is_intact(stage, record, name):
                return Status("done", f"{name} has changed since it was written")
        return Status("done")

    def _why_stale(self, stage: Stage) -> str | None:
        change = self.why_changed(stage)
        if not change and self.is_begun(stage) and stage.cost in (Cost.FIT, Cost.TRAINING):
            change = "it is being trained anew"
        return change and f"it was made from {stage.name}, which is stale: {change}"

    def _is_intact(self, stage: Stage, record: StageRecord, name: str) -> bool:
        path = self.path(stage, name)
        size = (record.outputs or {}).get(name)
        if not path.exists() or size not in (None, files.size(path)):
            return False
        return name not in record.checksums or record.checksums[name] == self.checksums.of(path)

    def _change(self, stage: Stage, record: StageRecord, is_whole: bool) -> str | None:
        """How its settings or its inputs differ from those recorded, if that affects it."""
        before = migrate.with_detected(stage, record)
        now = stage.settings
        changes = [
            f"{key} was {shown(before.settings.get(key))} and is now {shown(now.get(key))}"
            for key in before.differing(now)
        ]
        change = "; ".join(changes) or self._changed_input(stage, record)
        return None if change and is_whole and stage.is_unaffected(self.folder(stage)) else change

    def _changed_input(self, stage: Stage, record: StageRecord) -> str | None:
        inputs: Mapping[str, Input] = {}
        with contextlib.suppress(*(() if self._needs_inputs else (UserError,))):
            inputs = stage.inputs()
        renamed = [key for key, given in inputs.items() if _names(given) != record.names.get(key)]
        keys = [*inputs, *record.inputs]
        if not self._needs_inputs:  # a folder with other files than it had may have lost some
            keys = [key for key in inputs if not (inputs[key].may_be_folder and key in renamed)]
        for key in dict.fromkeys(keys):
            if key not in inputs or record.inputs.get(key) != self._content(inputs[key]):
                return f"what {key} names has changed"
        if not self._needs_inputs:
            return None
        reread = migrate.renamed_sources(stage, record, self.folder(stage))
        for key in renamed:  # only these, since detecting a format may mean reading
            if key in record.formats and _formats(inputs[key]) != record.formats[key]:
                reread.append(key)
        return f"what {reread[0]} names is now read in another format" if reread else None

    def _changed_need(self, stage: Stage, record: StageRecord) -> str | None:
        for need in stage.needs:
            current = self.record(need)
            recorded = record.needs.get(need.name)
            if current and current.digest and recorded and current.digest != recorded:
                return f"it was made from another {need.name}, which has since been built again"
        return None

    def _will_differ(self, need: Stage, status: Status) -> bool:
        """Whether `need` will have different content once it is rebuilt.

        Training does not repeat exactly, but any other stage that is merely lost may come back the
        same.
        """
        is_trained = need.cost is Cost.TRAINING
        if status.state == "stale":
            return is_trained or self.record(need) is not None
        if need.cost is Cost.SUMMARY:  # it is "missing" where another stage would be "stale"
            return status.state == "missing" and bool(status.detail)
        return status.state == "partial" or (status.state == "missing" and is_trained)

    def _was_made_from(self, stage: Stage, need: Stage) -> bool:
        """Whether the record lists `need`. It does not for a seed that a teacher gained later."""
        record = self.record(stage)
        return record is None or need.name in record.needs

    def _content(self, given: Input) -> str:
        return digest(map(self.checksums.of, given.paths, files.stamps(given.paths)))


def _out_of_date(stage: Stage, reason: str) -> Status:
    return Status("missing" if stage.cost is Cost.SUMMARY else "stale", reason)


def _sources(stage: Stage) -> list[Stage]:
    """The corpus, the vocabulary and the tasks behind a stage."""
    behind = [] if stage.cost is Cost.SUMMARY else with_needs(stage.needs)
    return [need for need in behind if need.settings and need.name.partition("/")[0] in SOURCES]


def _names(given: Input) -> str:
    return digest(f"{path.name}/" for path in given.paths)


def _formats(given: Input) -> str:
    assert given.format_of
    return digest(f"{given.format_of(path)} " for path in given.paths)


def shown(value: Any) -> str:
    return "not set" if value is None else json.dumps(value, ensure_ascii=False)
