"""What a run hands to other processes, and what it gets back."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple, Protocol

from bert_flax.files import Path
from bert_flax.parallel import Workers
from tasks.study.layout import Labelling, MoreResult, Result
from tasks.study.stage import Stage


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
