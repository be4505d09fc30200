"""Clearing a stage's folder. Earlier outputs move to old/, and the user's own files stay."""

import fnmatch
import logging
from collections.abc import Collection, Sequence

from bert_flax import files
from bert_flax.files import Path
from bert_flax.progress import NOTICE
from tasks.study.layout import RunFolder, may_write
from tasks.study.records import Records
from tasks.study.stage import Stage
from tasks.study.stage_file import COPY, NAME, StageRecord, write_record

log = logging.getLogger(__name__)

Moves = list[tuple[Path, Path]]  # from where, and to where


class Clearer:
    def __init__(self, run: Path, records: Records) -> None:
        self._run, self._records = run, records

    def clear(self, stage: Stage, keep: Collection[str] = ()) -> Moves:
        """Move the stage's outputs to old/. Without a record, every file counts as an output."""
        record, present = self._records.record(stage), self._records.present(stage)
        names = [name for name in present if name not in keep and _wrote(stage, record, name)]
        if stage.is_disposable and record and record.outputs:
            damaged = self._records.damaged(stage, record)
            self._delete(stage, [name for name in names if name not in damaged])
            names = [name for name in names if name in damaged]  # the user may have edited them
        moves = self.set_aside(stage, [*names, NAME, COPY]) if names else []
        if record or present:
            self._mark_empty(stage)
        return moves

    def set_aside(self, stage: Stage, names: Sequence[str]) -> Moves:
        staying = set(self._records.present(stage)).difference(names)
        old = files.free_name(RunFolder(self._run).old / stage.name)
        moves = []
        for entry in dict.fromkeys(_whole_entry(name, staying) for name in names):
            if (path := self._records.path(stage, entry)).exists():
                moves.append((path, old / entry.removeprefix("../")))
                files.move(*moves[-1])
        if moves:
            log.log(NOTICE, "%s: its earlier files are now in %s", stage.name, old)
        return moves

    def undo(self, stage: Stage, moves: Moves) -> None:
        """Remove what a failed build has just written, and put back what was moved for it."""
        record = self._records.record(stage)
        if not record or record.outputs is not None:
            return
        present = self._records.present(stage)
        self._delete(stage, [name for name in present if _wrote(stage, record, name)])
        self._mark_empty(stage)
        if moves:
            for name in (NAME, COPY):
                self._records.path(stage, name).unlink()
            for path, old in moves:
                files.move(old, path)
            files.remove_empty_folders(moves[-1][1].parent)
            log.log(NOTICE, "%s: the earlier output is back in its place", stage.name)

    def _delete(self, stage: Stage, names: Sequence[str]) -> None:
        for name in names:
            self._records.path(stage, name).unlink()
        files.remove_empty_folders(self._run / stage.name)

    def _mark_empty(self, stage: Stage) -> None:
        """Keep an empty record, so that any later file in the folder counts as the user's."""
        write_record(self._run / stage.name, StageRecord({}, {}, {}, outputs={}))


def _wrote(stage: Stage, record: StageRecord | None, name: str) -> bool:
    if record is None:
        return True
    if record.outputs is None and not stage.is_trained:
        return name not in record.found and may_write(stage.name, name)
    patterns = () if record.outputs == {} else (*stage.extras, *stage.unchecked)
    if stage.removable and record.checksums:  # since format 2, a record lists that folder's files
        patterns = tuple(one for one in patterns if one != f"{stage.removable}/*")
    return name in (record.outputs or ()) or any(fnmatch.fnmatch(name, one) for one in patterns)


def _whole_entry(name: str, staying: Collection[str]) -> str:
    """The topmost folder above the file in which nothing stays, or else the file."""
    parts = name.split("/")
    folders = ("/".join(parts[:end]) for end in range(1, len(parts)) if parts[0] != "..")
    free = (one for one in folders if not any(kept.startswith(f"{one}/") for kept in staying))
    return next(free, name)
