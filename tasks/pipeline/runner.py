"""Taking one stage from whatever state it is in to done, without losing earlier work."""

import contextlib
import fnmatch
import functools
import logging
from collections.abc import Callable, Collection, Sequence

from bert_flax import files
from bert_flax.engine import hosts
from bert_flax.errors import UserError, working_on
from bert_flax.files import Path
from bert_flax.progress import NOTICE
from tasks.layout import RunFolder, may_write
from tasks.pipeline.record_file import COPY, NAME, StageRecord, restore_record, write_record
from tasks.pipeline.records import Records, Status
from tasks.pipeline.stage import Stage, with_needs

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


class Runner:
    def __init__(
        self,
        run: Path,
        everything: list[Stage],
        stages: list[Stage],
        named: Sequence[str],
        force: bool,
    ) -> None:
        """`everything` is the config's stages, `stages` those to run, and `named` the user's."""
        self._run, self._stages, self._named, self._force = run, stages, named, force
        self._summaries = [stage for stage in everything if stage.is_disposable]
        self.records = Records(run)
        self._clearer = Clearer(run, self.records)
        self._found: dict[Stage, Status] = {}  # before any work
        self._moves: dict[Stage, Moves] = {}
        self.skipped = 0
        self.has_replaced = False  # whether a stale stage has been moved to old/

    def check(self) -> list[Stage]:
        """Refuse what can be seen to fail before any work, and return the stages to build."""
        self._found = found = self.records.survey(self._stages)
        pending: list[Stage] = []
        for stage, status in found.items():
            is_due = self._is_due(stage, status, found.__getitem__)
            if is_due or (status.state == "done" and any(need in pending for need in stage.needs)):
                pending.append(stage)
        for check in dict.fromkeys(stage.check for stage in pending):
            check()
        return pending

    def run(self, stage: Stage) -> None:
        is_due = self.begin(stage, is_here=True)
        if is_due and stage.on_every_host:
            outputs = self._build(stage)
            hosts.on_lead(lambda: self.records.finish(stage, outputs))
        elif is_due:
            hosts.on_lead(lambda: self.records.finish(stage, self._build(stage)))
        self.conclude(stage)

    def begin(self, stage: Stage, is_here: bool) -> bool:
        """Prepare the folder for this process or a job, and return whether it needs building."""
        is_due = hosts.on_lead(functools.partial(self._prepare, stage, is_here))
        self.skipped += not is_due
        return is_due

    def conclude(self, stage: Stage) -> None:
        with working_on(self._run / stage.name):
            hosts.on_lead(stage.afterwards)

    def abandon(self, stage: Stage, error: BaseException) -> None:
        """After a build that failed or was stopped: keep its checkpoint, or else undo it."""
        moves = self._moves.get(stage, [])
        with contextlib.suppress(OSError, files.Damaged):  # report the first failure
            if progress := stage.progress(self._run / stage.name):
                self.records.pause(stage, progress)
            elif isinstance(error, UserError) and moves:
                self._clearer.undo(stage, moves)
            elif not stage.is_trained:  # never delete from a folder that may hold trained weights
                self._clearer.undo(stage, [])

    def withdraw(self, stage: Stage) -> None:
        """Clear away a summary that is out of date, so that none of its figures stays."""
        if (record := self.records.record(stage)) and record.outputs:
            self._clearer.clear(stage)

    def _is_due(self, stage: Stage, status: Status, status_of: Callable[[Stage], Status]) -> bool:
        """Whether to build the stage. Raises if that would lose or repeat work without --force."""
        if status.state == "stale":
            self._check_replaceable(stage, status)
        is_lost_fit = status.state == "damaged" and stage.is_fitted
        if is_lost_fit and not (self._force or self._mends_from(stage, status)):
            raise UserError(
                f"{self._run / stage.name} is damaged: {status.detail}. Put back what is lost, or "
                f"pass --force to fit it anew.{self._cost_of_force(stage)}"
            )
        if status.state != "damaged" or not stage.is_trained:
            return status.state != "done"
        users = (user for user in self._stages if stage in user.needs)
        waiting = [user for user in users if status_of(user).state != "done"]
        if not (waiting or stage.name in self._named or self.records.is_begun(stage)):
            return False  # deleting checkpoints after the export must not start training again
        start = self._mends_from(stage, status)
        is_named = any(one.name in self._named for one in (stage, *waiting))
        if self._force or (start and is_named):
            return True
        problem = f"{self._run / stage.name} is damaged: {status.detail}."
        if waiting:
            user, why = waiting[0], status_of(waiting[0])
            problem += f" It is needed to build {user.name} ({why.detail or why.state})."
        remedy = f"go on from {start}" if start else "train it anew"
        raise UserError(
            f"{problem} Put back what is lost, or pass --force to {remedy} and to redo what was "
            f"made from it.{self._cost_of_force(stage)}"
        )

    def _check_replaceable(self, stage: Stage, status: Status) -> None:
        """Refuse to replace a stale stage without --force.

        Even --force replaces trained weights only if `status` would have shown the stage as stale
        before this run began.
        """
        is_unforeseen = self._found[stage].state != "stale"
        trained = self._trained_among([one for one in self._stages if stage in with_needs([one])])
        if self._force and not (is_unforeseen and trained):
            return
        problem = f"{self._run / stage.name} is stale: {status.detail}."
        if trained and (is_unforeseen or self.records.is_outdated(stage)):
            raise UserError(
                f"{problem} What is trained ({', '.join(trained)}) is untouched. To keep it, put "
                "the earlier folder back, or give it as a system's `model` in a config with "
                "another `output`. To move it to old/ and train anew, run again and pass --force."
            )
        raise UserError(
            f"{problem} Undo the change, choose another `output`, or pass --force to move it to "
            f"old/ and build it anew.{self._cost_of_force(stage)}"
        )

    def _cost_of_force(self, refused: Stage) -> str:
        """The end of a refusal: the other models that --force would train again."""

        def is_lost(stage: Stage) -> bool:
            users = [self._found[user].state for user in self._stages if stage in user.needs]
            if (state := self._found[stage].state) == "damaged":
                return any(user != "done" for user in users)
            return state == "stale" or (state == "missing" and "stale" in users)

        trained = (stage for stage in self._stages if stage.is_trained and stage is not refused)
        names = [stage.name for stage in trained if is_lost(stage)]
        return f" That would also train anew: {', '.join(names)}." if names else ""

    def _trained_among(self, stages: Collection[Stage]) -> list[str]:
        """The names of those of the stages that hold trained weights."""
        trained = (stage for stage in self._stages if stage.is_trained and stage in stages)
        return [one.name for one in trained if self.records.folder_status(one).state != "missing"]

    def _mends_from(self, stage: Stage, status: Status) -> str | None:
        return stage.mends_from(self._run / stage.name, status.damaged) if status.damaged else None

    def _prepare(self, stage: Stage, is_here: bool) -> bool:
        folder, status = self._run / stage.name, self.records.folder_status(stage)
        is_due = self._is_due(stage, status, self.records.folder_status)
        files.remove_partial_files(folder)
        restore_record(folder)
        if not is_due:
            if status.detail:
                log.warning("%s: %s, but nothing more needs it.", stage.name, status.detail)
            return False
        if start := self._mends_from(stage, status):
            log.warning("%s: %s, so it is mended from %s.", folder, status.detail, start)
            self._clearer.set_aside(stage, status.damaged)
            return True  # the record stays finished, so later stages stay done
        is_restarted = status.state == "missing" and status.detail and self.records.is_begun(stage)
        if status.state == "damaged" or is_restarted:
            log.warning("%s: %s, so it is built again.", folder, status.detail)
        if status.state == "stale":
            self.has_replaced = True
            for summary in self._summaries:  # first, so that not even a kill leaves one behind
                if stage in summary.needs:
                    self.withdraw(summary)
        # A damaged stage that is rebuilt keeps its unchecked files, such as an edited card.
        keep = stage.unchecked if status.damaged and not stage.is_trained else ()
        if status.state != "partial" and not (stage.is_trained and status.state == "missing"):
            moves = self._clearer.clear(stage, keep)
            if status.state != "missing" and not stage.is_disposable:
                self._moves[stage] = moves
        self.records.begin(stage, is_here)
        return True

    def _build(self, stage: Stage) -> Sequence[Path] | None:
        try:
            with working_on(folder := self._run / stage.name):
                return stage.build(folder)
        except BaseException as error:
            if hosts.is_lead():
                self.abandon(stage, error)
            raise
