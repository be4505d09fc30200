"""Comparing each stage's record with the config and the files: is it done, stale or damaged?"""

import contextlib
import dataclasses
import json
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.layout import may_write
from tasks.pipeline import migrate
from tasks.pipeline.record_file import (
    NAME,
    VERSION,
    Checksums,
    StageRecord,
    digest,
    environment,
    read_record,
    write_record,
)
from tasks.pipeline.stage import Stage, with_needs


class Status(NamedTuple):
    state: Literal["done", "partial", "damaged", "stale", "missing"]
    detail: str = ""
    damaged: tuple[str, ...] = ()  # the outputs that have gone or changed


class Records:
    def __init__(self, run: Path, *, needs_inputs: bool = True) -> None:
        """A command that builds nothing does not need the inputs: they may have been deleted."""
        self._run = run
        self._needs_inputs = needs_inputs
        self._staleness: dict[Stage, str | None] = {}
        self.checksums = Checksums(run)

    def status(self, stage: Stage) -> Status:
        """The status for a command that is about to use the stage. Damage comes with a remedy."""
        for part in (stage, *stage.loads):
            status = self.folder_status(part)
            if status.state == "damaged" or (part is not stage and status.state == "missing"):
                return status._replace(state="damaged", detail=self._with_remedy(part, status))
            if part is stage and status.state != "done":
                return status
        return Status("done")

    def stale_source(self, stage: Stage) -> str | None:
        """Why one of the stages behind this one is stale, if one is. They may have been deleted."""
        # The tasks behind a corpus only say what to leave out of it.
        for need in () if stage.name == "corpus" else stage.needs:
            if need not in self._staleness:
                self._staleness[need] = self.stale_source(need) or self._why_stale(need)
            if self._staleness[need] and self._was_made_from(stage, need):
                return self._staleness[need]
        return None

    def folder_status(self, stage: Stage) -> Status:
        """The status of this folder alone, whatever the state of the stages that it needs."""
        try:
            record = self._read(stage)
            return self._recorded(stage, record) if record else self._unrecorded(stage)
        except files.Damaged as error:
            return Status("damaged", str(error))

    def survey(self, stages: Sequence[Stage]) -> dict[Stage, Status]:
        """Each stage's status. A stage that was made from a stale one is stale too."""
        found: dict[Stage, Status] = {}
        for stage in stages:
            found[stage] = self.folder_status(stage)
            for need in stage.needs if found[stage].state not in ("missing", "stale") else ():
                if self._will_differ(need, found[need]) and self._was_made_from(stage, need):
                    reason = f"it was made from {need.name}, now {found[need].state}"
                    found[stage] = Status("missing" if stage.is_disposable else "stale", reason)
        return found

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

    def path(self, stage: Stage, name: str) -> Path:
        if name.startswith("../"):
            return self._run / name.removeprefix("../")
        return self._run / stage.name / name

    def present(self, stage: Stage) -> list[str]:
        """The files in its folder and beside it, whoever wrote them."""
        folder = self._run / stage.name
        paths = files.files_under(folder) if folder.exists() else []
        inside = [files.relative(path, folder) for path in paths]
        beside = [f"../{name}" for name in stage.beside if (self._run / name).exists()]
        return [name for name in (*inside, *beside) if name != NAME]

    def damaged(self, stage: Stage, record: StageRecord) -> tuple[str, ...]:
        """The outputs that have gone or changed."""
        outputs, folder = record.outputs or {}, self._run / stage.name
        if stage.removable and not (folder / stage.removable).exists():
            prefix = f"{stage.removable}/"
            outputs = {name: size for name, size in outputs.items() if not name.startswith(prefix)}
        names = tuple(name for name in outputs if not self._is_intact(stage, record, name))
        if names or record.checksums:
            return names
        is_whole = migrate.matches_digest(stage, record, folder, self.checksums)
        return () if is_whole else tuple(outputs)

    def begin(self, stage: Stage, is_here: bool) -> None:
        """Record the inputs as they are now, so that a change during the work shows as stale."""
        folder, earlier = self._run / stage.name, self.record(stage)
        is_resumed = earlier is not None and earlier.outputs is None
        record = StageRecord(
            dict(stage.settings),
            self._inputs(stage),
            self._needs(stage),
            detected=dict(stage.detect()),
            made_from=self._made_from(stage),
            names={key: _names(paths) for key, paths in stage.inputs().items()},
            formats={key: _formats(stage, key) for key in stage.inputs() if stage.format_of},
            found=earlier.found if earlier and is_resumed else self.present(stage),
            progress=stage.progress(folder),
            environment=environment(stage.uses_devices and is_here, stage.precision),
        )
        write_record(folder, record)
        self.checksums.save()

    def pause(self, stage: Stage, progress: str) -> None:
        """Record how far it has got, so that a lost checkpoint is not taken for a fresh start."""
        if (record := self.record(stage)) and record.outputs is None:
            write_record(self._run / stage.name, dataclasses.replace(record, progress=progress))

    def finish(
        self, stage: Stage, outputs: Sequence[Path] | None, elsewhere: dict[str, str] | None = None
    ) -> None:
        """Record the outputs. `elsewhere` is the environment of the job that built it, if any."""
        folder, record = self._run / stage.name, self.record(stage)
        assert record, "`begin` comes first"
        if outputs is None:
            names = [name for name in self.present(stage) if name not in record.found]
            names = [name for name in names if may_write(stage.name, name)]
        else:
            names = [files.relative(path, folder) for path in outputs]
            names += [f"../{name}" for name in stage.beside]
        paths = {name: self.path(stage, name) for name in (*names, *stage.extras)}
        checksums = {name: self.checksums.of(path) for name, path in paths.items() if path.exists()}
        read = (name + checksums[name] for name in names if stage.is_read(name))
        versions = {name: files.version_of(paths[name]) for name in names}
        finished = dataclasses.replace(
            record,
            found=[],
            progress=None,
            environment=record.environment if record.outputs else elsewhere or record.environment,
            version=VERSION,
            versions={name: version for name, version in versions.items() if version > 1},
            outputs={name: paths[name].stat().length for name in names},
            checksums=checksums,
            digest=stage.digest(folder) if stage.digest else digest(read),
        )
        write_record(folder, finished)
        self.checksums.save()

    def _why_stale(self, stage: Stage) -> str | None:
        record = self.record(stage)
        if not record or record.outputs == {}:
            return None
        change = self._change(stage, record)
        if change and stage.is_unaffected(self._run / stage.name):
            change = None
        if stage.name != "corpus":
            change = change or self._changed_need(stage, record)
        if not change and record.outputs is None and (stage.is_trained or stage.is_fitted):
            change = "it is being trained anew"
        return change and f"it was made from {stage.name}, which is stale: {change}"

    def _unrecorded(self, stage: Stage) -> Status:
        if not (names := self.present(stage)):
            return Status("missing")
        if names[0].startswith("../"):
            return Status("stale", f"bert-flax has no record of making {names[0][3:]}")
        return Status("stale", "it holds files that bert-flax has no record of making")

    def _recorded(self, stage: Stage, record: StageRecord) -> Status:
        folder = self._run / stage.name
        progress = stage.progress(folder) if record.outputs is None else None
        if not (record.outputs or progress):
            if record.progress and stage.is_trained:
                return Status("damaged", f"its checkpoint ({record.progress}) is gone")
            lost = f"its checkpoint ({record.progress}) is gone or damaged"
            return Status("missing", lost if record.progress else "")
        damaged = self.damaged(stage, record) if record.outputs else ()
        for name in damaged:  # refuse a file that a later bert-flax has upgraded
            path = self.path(stage, name)
            files.check_version(path, files.version_of(path), record.versions.get(name, 1))
        try:
            change = self._change(stage, record)
            if change and not damaged and stage.is_unaffected(folder):
                change = None
        except UserError as error:  # an input has gone, or can no longer be read
            return Status("stale", str(error))
        if change := change or self._changed_need(stage, record):
            return Status("missing" if stage.is_disposable else "stale", change)
        if progress:
            return Status("partial", progress)
        if damaged:
            return Status("damaged", _describe(damaged), damaged)
        extras = (name for name in stage.extras if name in record.checksums)
        kept = (name for name in extras if (folder / name).exists())
        changed = [name for name in kept if not self._is_intact(stage, record, name)]
        return Status("done", f"{changed[0]} has changed since it was written" if changed else "")

    def _is_intact(self, stage: Stage, record: StageRecord, name: str) -> bool:
        path, size = self.path(stage, name), (record.outputs or {}).get(name)
        if not path.exists() or size not in (None, path.stat().length):
            return False
        return name not in record.checksums or record.checksums[name] == self.checksums.of(path)

    def _change(self, stage: Stage, record: StageRecord) -> str | None:
        """How its settings or its inputs differ from those recorded."""
        if changes := _changed_settings(stage, record):
            return "; ".join(changes)
        if not self._needs_inputs:
            return self._change_of_present_inputs(stage, record)
        inputs = self._inputs(stage)
        for key in {**inputs, **record.inputs}:
            if record.inputs.get(key) != inputs.get(key):
                return f"what {key} names has changed"
        if record.formats:  # detecting a format may mean reading, so do it only after a rename
            keys = (
                key for key, paths in stage.inputs().items() if _names(paths) != record.names[key]
            )
            renamed = next(
                (key for key in keys if _formats(stage, key) != record.formats[key]), None
            )
        else:
            renamed = migrate.renamed_source(stage, record, self._run / stage.name)
        return renamed and f"what {renamed} names is now read in another format"

    def _change_of_present_inputs(self, stage: Stage, record: StageRecord) -> str | None:
        try:
            inputs = stage.inputs()
        except UserError:
            return None
        for key, paths in inputs.items():
            # A folder with other files than it had may merely have lost some.
            is_folder = stage.name == "corpus" or key.endswith(".model")
            if is_folder and _names(paths) != record.names.get(key):
                continue
            if record.inputs.get(key) != digest(self.checksums.of_all(paths)):
                return f"what {key} names has changed"
        return None

    def _changed_need(self, stage: Stage, record: StageRecord) -> str | None:
        for need in stage.needs:
            current, recorded = self.record(need), record.needs.get(need.name)
            if not (current and current.digest and recorded) or current.digest == recorded:
                continue
            if record.version < current.version:
                return (
                    f"it was made from another {need.name}, by an earlier version of bert-flax. "
                    f"This version has built {need.name} again, and may do so differently even "
                    "from the same settings and files"
                )
            return f"it was made from another {need.name}, which has since been built again"
        return None

    def _will_differ(self, need: Stage, status: Status) -> bool:
        """Whether `need` will have different content once it is rebuilt.

        Training does not repeat exactly, but any other stage that is merely lost may come back the
        same.
        """
        if status.state == "stale":
            return need.is_trained or self.record(need) is not None
        if need.is_disposable:  # its state is "missing" where another stage's would be "stale"
            return status.state == "missing" and bool(status.detail)
        return status.state == "partial" or (status.state == "missing" and need.is_trained)

    def _was_made_from(self, stage: Stage, need: Stage) -> bool:
        """Whether the record lists `need`. It does not for a seed that a teacher gained later."""
        record = self.record(stage)
        return record is None or need.name in record.needs

    def _with_remedy(self, stage: Stage, status: Status) -> str:
        folder = self._run / stage.name
        fault = f"{folder} is damaged: {status.detail}" if status.detail else f"{folder} is missing"
        if not stage.is_trained:
            waits = stage.is_fitted and not stage.mends_from(folder, status.damaged)
            return f"{fault}. `bert-flax run`{' with --force' if waits else ''} builds it again"
        if start := status.damaged and stage.mends_from(folder, status.damaged):
            return f"{fault}. `bert-flax run CONFIG {stage.name}` mends it, from {start}"
        return f"{fault}. Put it back, or train it anew: remove that folder and `run --force`"

    def _inputs(self, stage: Stage) -> dict[str, str]:
        return {key: digest(self.checksums.of_all(paths)) for key, paths in stage.inputs().items()}

    def _needs(self, stage: Stage) -> dict[str, str | None]:
        records = {need.name: self.record(need) for need in stage.needs}
        return {name: record.digest if record else None for name, record in records.items()}

    def _made_from(self, stage: Stage) -> dict[str, dict[str, Any]]:
        sources: dict[str, dict[str, Any]] = {}
        for need in () if stage.is_disposable else with_needs(stage.needs):
            if need.settings and need.name.partition("/")[0] in ("corpus", "vocab", "tasks"):
                sources[need.name] = dict(need.settings)
        return sources

    def _read(self, stage: Stage) -> StageRecord | None:
        record = read_record(self._run / stage.name)
        return record and migrate.upgraded(stage, record, self._run, self.checksums)


def _changed_settings(stage: Stage, record: StageRecord) -> list[str]:
    before, now = record.settings, stage.settings
    keys = [key for key in {**now, **before} if not record.agrees(key, now)]
    if not record.detected and any(None in (before.get(key), now.get(key)) for key in keys):
        record = dataclasses.replace(record, detected=dict(stage.detect()))  # of an earlier format
    return [
        f"{key} was {_shown(before.get(key))} and is now {_shown(now.get(key))}"
        for key in keys
        if not record.agrees(key, now)
    ]


def _names(paths: Sequence[Path]) -> str:
    return digest(f"{path.name}/" for path in paths)


def _formats(stage: Stage, key: str) -> str:
    assert stage.format_of
    return digest(f"{stage.format_of(key, path)} " for path in stage.inputs()[key])


def _describe(damaged: Sequence[str]) -> str:
    first = damaged[0].removeprefix("../")
    if len(damaged) > 1:
        return f"{first} or another of its files is missing or has changed"
    return f"{first} is missing or has changed"


def _shown(value: Any) -> str:
    return "not set" if value is None else json.dumps(value, ensure_ascii=False)
