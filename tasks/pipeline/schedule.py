"""Building stages in an order that suits their needs, and several fits at once where possible."""

import graphlib
import heapq
import itertools
import logging
import traceback
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import NamedTuple, Protocol

from bert_flax.errors import Interrupted, first_line
from bert_flax.files import Path
from bert_flax.interrupts import DeferredSignals
from bert_flax.parallel import Workers
from bert_flax.progress import NOTICE, Progress, stopwatch
from tasks.layout import Labelling, MoreResult, Result
from tasks.pipeline.runner import Runner
from tasks.pipeline.stage import Stage

log = logging.getLogger(__name__)


class Job(NamedTuple):
    """Building a stage, or doing one of its parts."""

    stage: str
    uses_devices: bool
    part: tuple[int, int] | None = None  # its number from 0, and how many there are


class JobResult(NamedTuple):
    outputs: Sequence[Path] | None
    environment: dict[str, str]  # of the process that did it
    messages: list[tuple[str, int, str]]  # what it logged: the logger, the level and the text
    error: BaseException | None


class Executor(Protocol):
    def connect(self, pending: Sequence[Stage]) -> None:
        """Called before any work, with the stages that are going to be built."""

    def shard_workers(self) -> Workers | None:
        """The workers that clean the corpus, or None to use this machine's cores."""

    def jobs_at_once(self) -> int | None:
        """How many fits may run at once, asked when they are due. None runs them in-process."""

    def submit(self, job: Job) -> Future[JobResult]: ...

    def stop(self) -> None:
        """Ask the running jobs to save and end, and withdraw the others."""


def series_of(stage: Stage) -> tuple[str, ...] | None:
    """A key shared by the seeds of one system on one task.

    It is None for a stage that never runs as a job.
    """
    fit = Result.of(stage.name) or MoreResult.of(stage.name) or Labelling.of(stage.name)
    return fit[:-1] if fit else None


def run_stages(runner: Runner, stages: Sequence[Stage], executor: Executor | None) -> None:
    for are_fits, group in itertools.groupby(stages, key=lambda stage: bool(series_of(stage))):
        if not are_fits:
            for stage in group:
                with stopwatch(stage.name, stays="/" not in stage.name):
                    runner.run(stage)
            continue
        with stopwatch("evaluate", stays=True):
            if executor and (width := executor.jobs_at_once()):
                _FitsAsJobs(runner, list(group), executor, width).run()
            else:
                _Fits(runner, list(group)).run()


class _Fits:
    """Runs the fits one by one in this process.

    If a system fails on a task, its other seeds there and the stages that need them are skipped.
    The remaining fits still run, and the first failure is raised at the end.
    """

    def __init__(self, runner: Runner, stages: list[Stage]) -> None:
        self._runner, self._stages = runner, stages
        self._places = {stage: place for place, stage in enumerate(stages)}
        self._order = graphlib.TopologicalSorter(
            {
                place: [self._places[one] for one in stage.waits_for if one in self._places]
                for place, stage in enumerate(stages)
            }
        )
        self._order.prepare()
        self._failures: dict[tuple[str, ...] | None, Exception] = {}
        self._undone: set[Stage] = set()
        self._ended = 0

    def run(self) -> None:
        self._work()
        if self._failures:
            raise next(iter(self._failures.values()))

    def _work(self) -> None:
        """Start whatever is ready. The config's order keeps a loaded model in use for longest."""
        ready = sorted(self._order.get_ready())
        while ready:
            stage = self._stages[heapq.heappop(ready)]
            if series_of(stage) in self._failures or self._undone.intersection(stage.waits_for):
                self._undone.add(stage)
                self._end(stage)
            else:
                try:
                    self._start(stage)
                except Exception as error:
                    self._fail(stage, error)
            for place in self._order.get_ready():
                heapq.heappush(ready, place)

    def _start(self, stage: Stage) -> None:
        title = f"{self._ended + 1} of {len(self._stages)}: {stage.name}"
        with stopwatch(title, stays=False):
            self._runner.run(stage)
        self._end(stage)

    def _end(self, stage: Stage) -> None:
        self._order.done(self._places[stage])
        self._ended += 1

    def _fail(self, stage: Stage, error: Exception) -> None:
        log.warning("%s failed, and the other systems go on: %s", stage.name, first_line(error))
        traceback.clear_frames(error.__traceback__)  # they hold the failed model's weights
        self._failures.setdefault(series_of(stage), error)
        self._undone.add(stage)
        self._end(stage)


class _FitsAsJobs(_Fits):
    """Runs the fits as jobs. Other processes fill the folders, and only this one writes records."""

    def __init__(self, runner: Runner, stages: list[Stage], executor: Executor, width: int) -> None:
        super().__init__(runner, stages)
        self._executor, self._width = executor, width
        self._running: dict[Future[JobResult], tuple[Stage, Job]] = {}
        self._errors: dict[Stage, BaseException] = {}  # held until a stage's other parts end
        self._progress = Progress("evaluate", len(stages), "fits")
        self._signals = DeferredSignals()

    def _work(self) -> None:
        signals, has_asked = self._signals.received, False
        with self._progress, self._signals:
            super()._work()
            while self._running:
                if signals and not has_asked:
                    log.log(NOTICE, "Asked to stop, so the fits are saving their checkpoints.")
                    has_asked = True
                    self._executor.stop()
                for future in wait(self._running, 0.2, FIRST_COMPLETED).done:
                    self._collect(future)
                if not signals:
                    super()._work()
        if signals:
            raise Interrupted(max(signals))

    def _start(self, stage: Stage) -> None:
        if not self._runner.begin(stage, is_here=False):
            self._runner.conclude(stage)
            self._end(stage)
        elif (count := stage.count_parts(self._width)) > 1:
            for number in range(count):
                self._submit(stage, (number, count))
        else:
            self._submit(stage, None)

    def _submit(self, stage: Stage, part: tuple[int, int] | None) -> None:
        job = Job(stage.name, stage.uses_devices, part)
        self._running[self._executor.submit(job)] = stage, job

    def _collect(self, future: Future[JobResult]) -> None:
        stage, job = self._running.pop(future)
        try:
            result = future.result()
        except Exception as lost:  # its process died, or it was withdrawn
            result = JobResult(None, {}, [], lost)
        for name, level, message in result.messages:
            logging.getLogger(name).log(level, "%s", message)
        if error := result.error or (job.part and self._signals.received and KeyboardInterrupt()):
            self._errors.setdefault(stage, error)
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
