"""Building stages in an order that suits their needs, and several fits at once where possible."""

import itertools
import logging
import traceback
from collections.abc import Hashable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Protocol

from bert_flax.errors import Interrupted, first_line
from bert_flax.interrupts import DeferredSignals
from bert_flax.progress import NOTICE, Progress, stopwatch
from tasks.pipeline.runner import Runner
from tasks.pipeline.stage import Job, JobResult, Stage

log = logging.getLogger(__name__)


class Executor(Protocol):
    def jobs_at_once(self) -> int | None:
        """How many fits may run at once, asked when they are due. None runs them in-process."""

    def submit(self, job: Job) -> Future[JobResult]: ...

    def stop(self) -> None:
        """Ask the running jobs to save and end, and withdraw the others."""


def run_stages(runner: Runner, stages: Sequence[Stage], executor: Executor | None = None) -> None:
    """Each of the `stages` must come after those that it waits for."""
    for are_fits, group in itertools.groupby(stages, key=lambda stage: bool(stage.series)):
        if not are_fits:
            for stage in group:
                with stopwatch(stage.name, stays="/" not in stage.name):
                    runner.run(stage)
            continue
        with stopwatch("evaluate", stays=True):
            width = executor and executor.jobs_at_once()
            if executor and width:
                _FitsAsJobs(runner, list(group), executor, width).run()
            else:
                _Fits(runner, list(group)).run()


class _Fits:
    """Runs the fits one by one in this process.

    If a system fails on a task, its other seeds there and the stages that need them are skipped.
    The remaining fits still run, and the first failure is raised at the end.
    """

    def __init__(self, runner: Runner, stages: list[Stage]) -> None:
        self._runner = runner
        self._count = len(stages)
        self._waiting = dict.fromkeys(stages)  # the config's order keeps a loaded model in use
        self._unfinished = set(stages)
        self._undone: set[Stage] = set()
        self._failures: dict[Hashable, Exception] = {}

    def run(self) -> None:
        self._work()
        if self._failures:
            raise next(iter(self._failures.values()))

    def _work(self) -> None:
        """Start whatever is ready."""
        for stage in list(self._waiting):
            earlier = (*stage.needs, *stage.after)
            if self._unfinished.intersection(earlier):
                continue
            del self._waiting[stage]
            if stage.series in self._failures or self._undone.intersection(earlier):
                self._undone.add(stage)
                self._end(stage)
                continue
            try:
                self._start(stage)
            except Exception as error:
                self._fail(stage, error)

    def _start(self, stage: Stage) -> None:
        number = self._count - len(self._waiting)
        with stopwatch(f"{number} of {self._count}: {stage.name}", stays=False):
            self._runner.run(stage)
        self._end(stage)

    def _end(self, stage: Stage) -> None:
        self._unfinished.remove(stage)

    def _fail(self, stage: Stage, error: Exception) -> None:
        log.warning("%s failed, and the other systems go on: %s", stage.name, first_line(error))
        traceback.clear_frames(error.__traceback__)  # they hold the failed model's weights
        self._failures.setdefault(stage.series, error)
        self._undone.add(stage)
        self._end(stage)


class _FitsAsJobs(_Fits):
    """Runs the fits as jobs. Other processes fill the folders, and only this one writes records."""

    def __init__(self, runner: Runner, stages: list[Stage], executor: Executor, width: int) -> None:
        super().__init__(runner, stages)
        self._executor = executor
        self._width = width
        self._running: dict[Future[JobResult], tuple[Stage, Job]] = {}
        self._errors: dict[Stage, BaseException] = {}  # held until a stage's other parts end
        self._progress = Progress("evaluate", len(stages), "fits")
        self._signals = DeferredSignals()

    def _work(self) -> None:
        signals = self._signals.received
        has_asked = False
        with self._progress, self._signals:
            super()._work()
            while self._running:
                if signals and not has_asked:
                    log.log(NOTICE, "Asked to stop, so the fits are saving their checkpoints.")
                    has_asked = True
                    self._executor.stop()
                ended = wait(self._running, 0.2, FIRST_COMPLETED).done
                for future in ended:
                    self._collect(future)
                if ended and not signals:
                    super()._work()
        if signals:
            raise Interrupted(max(signals))

    def _start(self, stage: Stage) -> None:
        if not self._runner.begin(stage, is_here=False):
            self._runner.conclude(stage)
            self._end(stage)
            return
        count = len(stage.parts(self._width))
        for part in [(number, self._width) for number in range(count)] if count > 1 else [None]:
            self._submit(stage, part)

    def _submit(self, stage: Stage, part: tuple[int, int] | None) -> None:
        job = Job(stage.name, stage.uses_devices, part)
        self._running[self._executor.submit(job)] = stage, job

    def _collect(self, future: Future[JobResult]) -> None:
        stage, job = self._running.pop(future)
        try:
            result = future.result()
        except Exception as lost:  # its process died, or it was withdrawn
            result = JobResult(error=lost)
        for name, level, message in result.messages:
            logging.getLogger(name).log(level, "%s", message)
        if result.error or (job.part and self._signals.received):
            self._errors.setdefault(stage, result.error or KeyboardInterrupt())
        if job.part and any(other is stage for other, _ in self._running.values()):
            return
        if error := self._errors.pop(stage, None):
            self._runner.abandon(stage, error)
            if not isinstance(error, Exception):
                error = OSError(f"The process of {stage.name} was asked to stop.")
            if not self._signals.received:
                self._fail(stage, error)
        elif job.part:
            self._submit(stage, None)
        else:
            self._finish(stage, result)

    def _finish(self, stage: Stage, result: JobResult) -> None:
        try:
            self._runner.records.finish(stage, result.outputs, result.environment)
            self._runner.conclude(stage)
        except Exception as error:
            self._fail(stage, error)
        else:
            self._end(stage)

    def _end(self, stage: Stage) -> None:
        super()._end(stage)
        self._progress.advance()
