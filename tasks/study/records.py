"""Fingerprints: what each stage was made from, and so whether it is done, stale or missing."""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.study.stage import RECORD, Stage

VERSION = 1


class Status(NamedTuple):
    state: Literal["done", "partial", "damaged", "stale", "missing"]
    detail: str = ""


class Records:
    def __init__(self, run: Path) -> None:
        self._run = run
        # Inputs can be many gigabytes, so each is read again only when its size or time changes.
        self._index = run / "inputs.json"
        known = files.read_json(self._index, version=VERSION) if self._index.exists() else {}
        self._checksums: dict[str, dict[str, Any]] = known.get("files", {})

    def status(self, stage: Stage) -> Status:
        folder, record = self._run / stage.name, self._read(stage)
        if record is None:
            if folder.exists() and files.files_under(folder):
                return Status("stale", "it holds files that bert-flax has no record of making")
            if name := next((own for own in stage.beside if (self._run / own).exists()), None):
                return Status("stale", f"bert-flax has no record of making {name}")
            return Status("missing")
        finished = "outputs" in record
        progress = None if finished else stage.progress(folder)
        if not (finished or progress):
            return Status("missing")
        try:
            if difference := self._difference(stage, record):
                return Status("missing" if stage.is_disposable else "stale", difference)
        except UserError as error:  # an input has gone
            return Status("stale", str(error))
        if progress:
            return Status("partial", progress)
        for name, size in record["outputs"].items():
            if not (folder / name).exists() or (folder / name).stat().length != size:
                return Status("damaged", f"{name} is missing or has changed")
        is_whole = all((self._run / name).exists() for name in stage.beside) and stage.is_whole()
        return Status("done" if is_whole else "missing")

    def survey(self, stages: Sequence[Stage]) -> dict[Stage, Status]:
        """The status of each, where whatever was made from a stale stage is stale too."""
        found: dict[Stage, Status] = {}
        for stage in stages:
            found[stage] = self.status(stage)
            for need in stage.needs if found[stage].state not in ("missing", "stale") else ():
                state = found[need].state
                if state in ("stale", "partial") or (state == "missing" and not need.repeatable):
                    reason = f"it was made from {need.name}, now {state}"
                    found[stage] = Status("missing" if stage.is_disposable else "stale", reason)
        return found

    def is_begun(self, stage: Stage) -> bool:
        """Whether work on it has started and not finished."""
        record = self._read(stage)
        return record is not None and "outputs" not in record

    def outputs(self, stage: Stage) -> list[Path]:
        return [
            self._run / stage.name / name for name in (self._read(stage) or {}).get("outputs", ())
        ]

    def begin(self, stage: Stage) -> None:
        """Record the inputs as they are now, so that a change during the work shows as stale."""
        made_from = {
            "settings": stage.settings,
            "inputs": self._inputs(stage),
            "needs": self._needs(stage),
        }
        files.write_json(self._run / stage.name / RECORD, made_from, version=VERSION)
        files.write_json(self._index, {"files": self._checksums}, version=VERSION)

    def finish(self, stage: Stage, outputs: Sequence[Path] | None) -> None:
        folder = self._run / stage.name
        paths = outputs or [path for path in files.files_under(folder) if path != folder / RECORD]
        sizes = {files.relative(path, folder): path.stat().length for path in paths}
        read = filter(stage.is_read, paths)
        digest = _digest(files.relative(path, folder) + files.checksum(path) for path in read)
        result = {"outputs": sizes, "digest": digest}
        files.write_json(folder / RECORD, (self._read(stage) or {}) | result, version=VERSION)

    def _difference(self, stage: Stage, record: dict[str, Any]) -> str | None:
        before, now = record["settings"], stage.settings
        for key in {**now, **before}:
            if before.get(key) != now.get(key):
                return f"{key} was {_shown(before.get(key))} and is now {_shown(now.get(key))}"
        before, now = record["inputs"], self._inputs(stage)
        for key in {**now, **before}:
            if before.get(key) != now.get(key):
                return f"what {key} names has changed"
        for name, digest in self._needs(stage).items():
            if digest not in (record["needs"].get(name), None):
                return f"it was made from another {name}"
        return None

    def _inputs(self, stage: Stage) -> dict[str, str]:
        return {key: _digest(map(self._checksum, paths)) for key, paths in stage.inputs().items()}

    def _needs(self, stage: Stage) -> dict[str, str | None]:
        return {need.name: (self._read(need) or {}).get("digest") for need in stage.needs}

    def _checksum(self, path: Path) -> str:
        stamp = files.stamp(path)
        if self._checksums.get(os.fspath(path), {}).get("stamp") != stamp:
            self._checksums[os.fspath(path)] = {"sha256": files.checksum(path), "stamp": stamp}
        return self._checksums[os.fspath(path)]["sha256"]

    def _read(self, stage: Stage) -> dict[str, Any] | None:
        path = self._run / stage.name / RECORD
        return files.read_json(path, version=VERSION) if path.exists() else None


def _digest(checksums: Iterable[str]) -> str:
    return hashlib.sha256("".join(checksums).encode()).hexdigest()


def _shown(value: Any) -> str:
    return "the default" if value is None else json.dumps(value, ensure_ascii=False)
