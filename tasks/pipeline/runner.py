"""Taking stages from whatever state they are in to done, without losing earlier work."""

import contextlib
import functools
import itertools
import logging
import traceback
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait

from bert_flax import files
from bert_flax.engine import hosts
from bert_flax.errors import Interrupted, UserError, first_line, working_on
from bert_flax.files import Path
from bert_flax.parallel import DeferredSignals
from bert_flax.progress import NOTICE, Progress, stopwatch
from tasks.layout import FitKey, RunFolder, matches
from tasks.pipeline import migrate
from tasks.pipeline.executors import Executor, Job, JobResult
from tasks.pipeline.record_file import COPY, NAME, StageRecord, restore_record, write_record
from tasks.pipeline.records import Records, Status
from tasks.pipeline.stage import Cost, Stage, with_needs

log = logging.getLogger(__name__)

# An empty record stays in a cleared folder, so that any later file in it counts as the user's.
_EMPTY = StageRecord({}, {}, {}, outputs={})

Moves = list[tuple[Path, Path]]  # from where, and to where


class Runner:
    def __init__(
        self,
        run: Path,
        everything: Sequence[Stage],
        stages: Sequence[Stage],
        named: Sequence[str] = (),
        force: bool = False,
        on_fit: Callable[[FitKey], None] = lambda key: None,
    ) -> None:
        """`everything` is the config's stages, `stages` those to run, and `named` the user's.

        `on_fit` is called for each whole fit that is built or found done.
        """
        self.records = Records(run)
        self.skipped = 0
        self.has_replaced = False  # whether a stale stage has been moved to old/
        self._stages = stages
        self._named = named
        self._force = force
        self._on_fit = on_fit
        self._summaries = [stage for stage in everything if stage.cost is Cost.SUMMARY]
        self._trained = [stage for stage in stages if stage.cost is Cost.TRAINING]
        self._before: dict[Stage, Status] = {}  # before any work
        self._moves: dict[Stage, Moves] = {}

    def check(self) -> list[Stage]:
        """Refuse what can be seen to fail before any work, and return the stages to build."""
        self._before = self.records.survey(self._stages)
        pending: list[Stage] = []
        for stage, status in self._before.items():
            is_due = self._is_due(stage, status, self._before.__getitem__)
            if is_due or (status.state == "done" and any(need in pending for need in stage.needs)):
                pending.append(stage)
        for check in dict.fromkeys(stage.check for stage in pending):
            check()
        return pending

    def will_replace(self, stage: Stage) -> bool:
        """After `check`: whether it is built again because what it was made from has changed."""
        return self._before[stage].state in ("stale", "missing")

    def run(self, executor: Executor | None = None) -> None:
        """Build the stages in order. With an `executor`, several fits may run at once."""
        for are_fits, group in itertools.groupby(self._stages, lambda stage: bool(stage.series)):
            if are_fits:
                with stopwatch("evaluate", stays=True):
                    _Scheduler(self, list(group), executor).run()
                continue
            for stage in group:
                with stopwatch(stage.name, stays="/" not in stage.name):
                    self.run_here(stage)

    def run_here(self, stage: Stage) -> None:
        is_due = self.begin(stage, is_here=True)
        if is_due and stage.cost is Cost.TRAINING and stage.uses_devices:  # every host takes part
            outputs = self._build(stage)
            hosts.on_lead(lambda: self.records.finish(stage, outputs))
        elif is_due:
            hosts.on_lead(lambda: self.records.finish(stage, self._build(stage)))
        self.after_stage(stage)

    def begin(self, stage: Stage, is_here: bool) -> bool:
        """Prepare the folder for this process or a job, and return whether it needs building."""
        is_due = hosts.on_lead(lambda: self._prepare(stage, is_here))
        self.skipped += not is_due
        return is_due

    def after_stage(self, stage: Stage) -> None:
        if stage.key and stage.key.is_whole:
            with working_on(self.records.folder(stage)):
                hosts.on_lead(functools.partial(self._on_fit, stage.key))

    def abandon(self, stage: Stage, error: BaseException) -> None:
        """After a build that failed or was stopped: keep its checkpoint, or else undo it."""
        moves = self._moves.get(stage, []) if isinstance(error, UserError) else []
        with contextlib.suppress(OSError, files.Damaged):  # report the first failure
            if progress := stage.progress(self.records.folder(stage), ()):
                self.records.pause(stage, progress)
            elif moves or stage.cost is not Cost.TRAINING:  # else it may hold trained weights
                _undo(self.records, stage, moves)

    def withdraw(self, stage: Stage) -> None:
        """Clear away a summary that is out of date, so that none of its figures stays."""
        record = self.records.record(stage)
        if record and record.outputs:
            _clear(self.records, stage)

    def _is_due(self, stage: Stage, status: Status, status_of: Callable[[Stage], Status]) -> bool:
        """Whether to build the stage. Raises if that would lose or repeat work without --force."""
        if status.state == "stale":
            self._check_replaceable(stage, status)
        if status.state != "damaged" or stage.cost not in (Cost.FIT, Cost.TRAINING):
            return status.state != "done"
        problem = f"{self.records.folder(stage)} is damaged: {status.detail}."
        if stage.cost is Cost.FIT:
            if self._force or self.records.repair_from(stage, status):
                return True
            remedy = "Put back what is lost, or pass --force to fit it anew."
            raise UserError(f"{problem} {remedy}{self._cost_of_force(stage)}")

        waiting = [user for user in self._users(stage) if status_of(user).state != "done"]
        if not (waiting or stage.name in self._named or self.records.is_begun(stage)):
            return False  # deleting checkpoints after the export must not start training again
        start = self.records.repair_from(stage, status)
        is_named = any(wanted.name in self._named for wanted in (stage, *waiting))
        if self._force or (start and is_named):
            return True
        if waiting:
            why = status_of(waiting[0])
            problem += f" It is needed to build {waiting[0].name} ({why.detail or why.state})."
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
        is_unforeseen = self._before[stage].state != "stale"
        trained = ", ".join(
            model.name
            for model in self._trained
            if stage in with_needs([model]) and self.records.folder_status(model).state != "missing"
        )
        if self._force and not (is_unforeseen and trained):
            return
        problem = f"{self.records.folder(stage)} is stale: {status.detail}."
        if trained and (is_unforeseen or self.records.is_outdated(stage)):
            raise UserError(
                f"{problem} What is trained ({trained}) is untouched. To keep it, put the earlier "
                "folder back, or give it as a system's `model` in a config with another `output`. "
                "To move it to old/ and train anew, run again and pass --force."
            )
        raise UserError(
            f"{problem} Undo the change, choose another `output`, or pass --force to move it to "
            f"old/ and build it anew.{self._cost_of_force(stage)}"
        )

    def _cost_of_force(self, refused: Stage) -> str:
        """The end of a refusal: the other models that --force would train again."""

        def is_lost(stage: Stage) -> bool:
            state = self._before[stage].state
            users = [self._before[user].state for user in self._users(stage)]
            if state == "damaged":
                return any(user != "done" for user in users)
            return state == "stale" or (state == "missing" and "stale" in users)

        names = [stage.name for stage in self._trained if stage is not refused and is_lost(stage)]
        return f" That would also train anew: {', '.join(names)}." if names else ""

    def _users(self, stage: Stage) -> list[Stage]:
        return [user for user in self._stages if stage in user.needs]

    def _prepare(self, stage: Stage, is_here: bool) -> bool:
        records = self.records
        folder = records.folder(stage)
        status = records.folder_status(stage)
        is_due = self._is_due(stage, status, records.folder_status)
        files.remove_partial_files(folder)
        restore_record(folder)
        if not is_due:
            if status.detail:
                log.warning("%s: %s, but nothing more needs it.", stage.name, status.detail)
            return False
        if start := records.repair_from(stage, status):
            log.warning("%s: %s, so it is mended from %s.", folder, status.detail, start)
            _set_aside(records, stage, status.damaged)
            return True  # the record stays finished, so later stages stay done
        is_restarted = status.state == "missing" and status.detail and records.is_begun(stage)
        if status.state == "damaged" or is_restarted:
            log.warning("%s: %s, so it is built again.", folder, status.detail)
        if status.state == "stale":
            self.has_replaced = True
            for summary in self._summaries:  # first, so that not even a kill leaves one behind
                if stage in summary.needs:
                    self.withdraw(summary)
        is_trained = stage.cost is Cost.TRAINING
        if status.state != "partial" and not (is_trained and status.state == "missing"):
            # A damaged stage that is rebuilt keeps its unchecked files, such as an edited card.
            keep = stage.files.unchecked if status.damaged and not is_trained else ()
            moves = _clear(records, stage, keep)
            if status.state != "missing" and stage.cost is not Cost.SUMMARY:
                self._moves[stage] = moves
        records.begin(stage, is_here)
        return True

    def _build(self, stage: Stage) -> Sequence[Path] | None:
        folder = self.records.folder(stage)
        try:
            with working_on(folder):
                return stage.build(folder)
        except BaseException as error:
            if hosts.is_lead():
                self.abandon(stage, error)
            raise


def _clear(records: Records, stage: Stage, keep: Collection[str] = ()) -> Moves:
    """Move the stage's outputs to old/. Without a record, every file counts as an output."""
    record = records.record(stage)
    present = records.present(stage)
    names = [name for name in present if name not in keep and _wrote(stage, record, name)]
    if stage.cost is Cost.SUMMARY and record and record.outputs:
        damaged = records.damaged(stage, record)
        _delete(records, stage, [name for name in names if name not in damaged])
        names = [name for name in names if name in damaged]  # the user may have edited them
    moves = _set_aside(records, stage, [*names, NAME, COPY]) if names else []
    if record or present:
        write_record(records.folder(stage), _EMPTY)
    return moves


def _set_aside(records: Records, stage: Stage, names: Sequence[str]) -> Moves:
    staying = set(records.present(stage)).difference(names)
    old = files.free_name(RunFolder(records.run).old / stage.name)
    moves = []
    for entry in dict.fromkeys(_whole_entry(name, staying) for name in names):
        path = records.path(stage, entry)
        if path.exists():
            moves.append((path, old / entry.removeprefix("../")))
            files.move(*moves[-1])
    if moves:
        log.log(NOTICE, "%s: its earlier files are now in %s", stage.name, old)
    return moves


def _undo(records: Records, stage: Stage, moves: Moves) -> None:
    """Remove what a failed build has just written, and put back what was moved for it."""
    record = records.record(stage)
    if not record or record.outputs is not None:
        return
    written = [name for name in records.present(stage) if _wrote(stage, record, name)]
    _delete(records, stage, written)
    write_record(records.folder(stage), _EMPTY)
    if moves:
        for name in (NAME, COPY):
            records.path(stage, name).unlink()
        for path, old in moves:
            files.move(old, path)
        files.remove_empty_folders(moves[-1][1].parent)
        log.log(NOTICE, "%s: the earlier output is back in its place", stage.name)


def _delete(records: Records, stage: Stage, names: Sequence[str]) -> None:
    for name in names:
        records.path(stage, name).unlink()
    files.remove_empty_folders(records.folder(stage))


def _wrote(stage: Stage, record: StageRecord | None, name: str) -> bool:
    if record is None:
        return True
    if record.outputs == {}:
        return False
    if record.outputs is None and stage.cost is not Cost.TRAINING:
        return name not in record.found and stage.files.may_write(name)
    unlisted = (*stage.files.extras, *stage.files.unchecked, *migrate.unlisted(stage, record))
    return name in (record.outputs or ()) or matches(name, unlisted)


def _whole_entry(name: str, staying: Collection[str]) -> str:
    """The topmost folder above the file in which nothing stays, or else the file."""
    parts = name.split("/")
    for end in () if parts[0] == ".." else range(1, len(parts)):
        folder = "/".join(parts[:end])
        if not any(kept.startswith(f"{folder}/") for kept in staying):
            return folder
    return name


class _Scheduler:
    """Runs fits, here or as jobs. A job fills its folder, and only this process writes records.

    If a system fails on a task, its other seeds there and the stages that need them are skipped.
    The remaining fits still run, and the first failure is raised at the end.
    """

    def __init__(self, runner: Runner, stages: list[Stage], executor: Executor | None) -> None:
        self._runner = runner
        self._executor = executor
        self._width = executor.jobs_at_once() if executor else None
        self._count = len(stages)
        self._waiting = list(stages)  # the config's order keeps a loaded model in use
        self._unfinished = set(stages)
        self._running: dict[Future[JobResult], tuple[Stage, Job]] = {}
        self._errors: dict[Stage, BaseException] = {}  # held until a stage's other parts end
        self._undone: set[Stage] = set()
        self._failures: dict[Hashable, Exception] = {}
        self._signals = DeferredSignals()

    def run(self) -> None:
        if self._executor and self._width:
            self._run_jobs(self._executor)
        else:
            self._start_ready()
        if self._failures:
            raise next(iter(self._failures.values()))

    def _run_jobs(self, executor: Executor) -> None:
        signals = self._signals.received
        has_asked = False
        with Progress("evaluate", self._count, "fits") as progress, self._signals:
            self._start_ready()
            left = self._count
            while self._running:
                if signals and not has_asked:
                    log.log(NOTICE, "Asked to stop, so the fits are saving their checkpoints.")
                    has_asked = True
                    executor.stop()
                ended = wait(self._running, 0.2, FIRST_COMPLETED).done
                for future in ended:
                    stage, job = self._running.pop(future)
                    with self._attempting(stage):
                        self._collect(stage, job, future)
                if ended and not signals:
                    self._start_ready()
                    progress.advance(left - len(self._unfinished))
                    left = len(self._unfinished)
        if signals:
            raise Interrupted(max(signals))

    def _start_ready(self) -> None:
        for stage in list(self._waiting):
            earlier = (*stage.needs, *stage.after)
            if self._unfinished.intersection(earlier):
                continue
            self._waiting.remove(stage)
            with self._attempting(stage):
                if stage.series in self._failures or self._undone.intersection(earlier):
                    self._undone.add(stage)
                else:
                    self._start(stage)

    @contextlib.contextmanager
    def _attempting(self, stage: Stage) -> Iterator[None]:
        """Around each step of a stage, which then has ended unless a job of it is running."""
        try:
            yield
        except Exception as error:
            log.warning("%s failed, and the other systems go on: %s", stage.name, first_line(error))
            traceback.clear_frames(error.__traceback__)  # they hold the failed model's weights
            self._failures.setdefault(stage.series, error)
            self._undone.add(stage)
        if not self._is_running(stage):
            self._unfinished.remove(stage)

    def _is_running(self, stage: Stage) -> bool:
        return any(other is stage for other, _ in self._running.values())

    def _start(self, stage: Stage) -> None:
        if not self._width:
            number = self._count - len(self._waiting)
            with stopwatch(f"{number} of {self._count}: {stage.name}", stays=False):
                self._runner.run_here(stage)
        elif self._runner.begin(stage, is_here=False):
            parts = [(number, self._width) for number in range(len(stage.parts(self._width)))]
            for part in parts if len(parts) > 1 else [None]:
                self._submit(stage, part)
        else:
            self._runner.after_stage(stage)

    def _submit(self, stage: Stage, part: tuple[int, int] | None) -> None:
        assert self._executor
        job = Job(stage.name, stage.uses_devices, part)
        self._running[self._executor.submit(job)] = stage, job

    def _collect(self, stage: Stage, job: Job, future: Future[JobResult]) -> None:
        try:
            result = future.result()
        except Exception as lost:  # its process died, or it was withdrawn
            result = JobResult(error=lost)
        for name, level, message in result.messages:
            logging.getLogger(name).log(level, "%s", message)
        if result.error or (job.part and self._signals.received):
            self._errors.setdefault(stage, result.error or KeyboardInterrupt())
        if self._is_running(stage):
            return
        if error := self._errors.pop(stage, None):
            self._runner.abandon(stage, error)
            if not isinstance(error, Exception):
                error = OSError(f"The process of {stage.name} was asked to stop.")
            if not self._signals.received:
                raise error
        elif job.part:
            self._submit(stage, None)
        else:
            self._runner.records.finish(stage, result.outputs, result.environment)
            self._runner.after_stage(stage)
