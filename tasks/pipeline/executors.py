"""Doing jobs in other processes: on this machine, each with its own GPU or share of the cores.

A job's process imports this module before it sets up JAX, so JAX is imported only where it is used.
"""

import abc
import contextlib
import itertools
import logging
import logging.handlers
import os
import pickle
import platform
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import psutil

from bert_flax import files
from bert_flax.errors import UserError, working_on
from bert_flax.files import Path
from bert_flax.parallel import WORKER_DIED, Workers, cores, process_pool
from bert_flax.progress import NOTICE
from tasks import console
from tasks.config import Study
from tasks.pipeline.record_file import NAME, environment
from tasks.pipeline.stage import Stage
from tasks.pipeline.stages import all_stages

log = logging.getLogger(__name__)

# Each fit's peak bytes, by its name. The stages that the fits need must be done.
MemoryNeeds = Callable[[Study, Sequence[Stage]], dict[str, int]]

CORES_FOR_A_FIT = 8  # a step of fine-tuning gains little from more
_THREAD_VARIABLES = (
    "NPROC", "LOKY_MAX_CPU_COUNT", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS",
    "RAYON_NUM_THREADS",
)  # fmt: skip
# In a job's process, the current run's stages. They keep a model and its compiled steps from one
# job to the next.
_stages: dict[str, dict[str, Stage]] = {}


class Job(NamedTuple):
    """Building a stage, or doing one of its parts."""

    stage: str
    uses_devices: bool
    part: tuple[int, int] | None = None  # its number from 0, and the width that it was cut for


class JobResult(NamedTuple):
    outputs: Sequence[Path] | None = None
    environment: dict[str, str] | None = None  # of the process that did it
    messages: Sequence[tuple[str, int, str]] = ()  # what it logged: logger, level and text
    error: BaseException | None = None


class Executor(abc.ABC):
    def __init__(self, study: Study, memory_needs: MemoryNeeds) -> None:
        self._study = study
        self._memory_needs = memory_needs
        self._fits: list[Stage] = []

    def connect(self, pending: Sequence[Stage]) -> None:
        """Called before any work, with the stages that are going to be built."""
        self._fits = [stage for stage in pending if stage.series]

    def shard_workers(self) -> Workers | None:
        """What the corpus's shards go to. None stands for this machine's cores."""
        return None

    @abc.abstractmethod
    def jobs_at_once(self) -> int | None:
        """How many fits may run at once, asked when they are due. None runs them in-process."""

    @abc.abstractmethod
    def submit(self, job: Job) -> Future[JobResult]: ...

    @abc.abstractmethod
    def stop(self) -> None:
        """Ask the running jobs to save and end, and withdraw the others."""

    @abc.abstractmethod
    def close(self) -> None: ...


class LocalExecutor(Executor):
    """Each thread of a pool hands its jobs to a process of its own."""

    def __init__(self, study: Study, memory_needs: MemoryNeeds) -> None:
        super().__init__(study, memory_needs)
        self._threads: ThreadPoolExecutor | None = None
        self._slot = threading.local()  # each thread's process, and its environment
        self._processes: dict[int, Any] = {}  # by process id
        self._is_stopping = False

    def jobs_at_once(self) -> int | None:
        import jax

        neural = [stage for stage in self._fits if stage.uses_devices]
        devices = jax.local_devices() if neural else []
        gpus = len(devices) if devices and devices[0].platform == "gpu" else 0
        if not self._fits or (neural and holds_accelerator()):
            return None
        count = self._study.parallel_fits
        if not count:
            count = gpus or cores() // CORES_FOR_A_FIT
            count = min(count, sum(max(1, len(stage.parts(count))) for stage in neural))
            if count > 1:
                largest = max(self._memory_needs(self._study, self._fits).values())
                count = min(count, psutil.virtual_memory().total // largest)
        if count <= 1:
            return None
        log.info("evaluate: %d fits at once", count)
        slots = itertools.count()

        def take_slot() -> None:
            self._slot.process = None
            self._slot.variables = slot_variables(next(slots), count, gpus)

        self._threads = ThreadPoolExecutor(count, "fits", take_slot)
        return count

    def submit(self, job: Job) -> Future[JobResult]:
        assert self._threads
        return self._threads.submit(self._do, job)

    def stop(self) -> None:
        self._is_stopping = True
        for pid in list(self._processes):
            with contextlib.suppress(OSError):  # it has ended already
                os.kill(pid, signal.SIGTERM)

    def close(self) -> None:
        self._is_stopping = True
        for process in list(self._processes.values()):
            process.shutdown(kill_workers=True)
        if self._threads:
            self._threads.shutdown()

    def _do(self, job: Job) -> JobResult:
        slot = self._slot
        try:
            if not (slot.process or self._is_stopping):
                slot.process = process_pool(1, slot.variables)
                slot.pid = slot.process.submit(os.getpid).result()
                self._processes[slot.pid] = slot.process
            if self._is_stopping:
                return JobResult(error=KeyboardInterrupt())
            return slot.process.submit(do_job, "", pickle.dumps(self._study), job).result()
        except BrokenExecutor:
            slot.process = None
            self._processes.pop(getattr(slot, "pid", 0), None)
            raise OSError(WORKER_DIED) from None


def slot_variables(slot: int, slots: int, gpus: int) -> dict[str, str]:
    variables = thread_limits(max(1, cores() // slots))
    if gpus:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = visible.split(",") if visible else list(map(str, range(gpus)))
        variables["CUDA_VISIBLE_DEVICES"] = names[slot % gpus]
        variables["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # others may share the card
    return variables


def holds_accelerator() -> bool:
    """Whether this process keeps others from using the accelerator.

    A TPU serves only one process. On a GPU, JAX keeps the memory once it has used the device.
    """
    import jax

    devices = jax.local_devices()
    if devices[0].platform != "gpu":
        return devices[0].platform == "tpu"
    is_used = any((device.memory_stats() or {}).get("peak_bytes_in_use") for device in devices)
    if is_used and len(devices) > 1:
        log.log(
            NOTICE,
            "This process already holds the GPUs, so the fits run one at a time. To run one on "
            "each GPU, stop now and run the same command again.",
        )
    return is_used


def thread_limits(cores: int) -> dict[str, str]:
    """The environment variables that limit XLA and the other libraries to `cores`."""
    return dict.fromkeys(_THREAD_VARIABLES, str(cores))


def do_job(run: str, pickled_study: bytes, job: Job, reads: Sequence[Path] = ()) -> JobResult:
    """Build the job's stage, and return its outputs, messages and error, if it had one.

    `run` identifies the command, since a Ray worker may outlive it, and its cached stages are then
    out of date. `reads` are files that this node must be able to see.
    """
    console.use_compilation_cache()  # before JAX is imported
    console.use_library_caches()
    from bert_flax.engine import hosts

    # The run's process shows what is logged, but no progress: the fits share a screen.
    for name in ("bert_flax.progress", "bert_flax.engine.hosts"):
        logging.getLogger(name).setLevel(logging.WARNING)
    kept = logging.handlers.BufferingHandler(sys.maxsize)
    study = pickle.loads(pickled_study)
    try:
        with console.logging_to(kept):
            _check_visible(study.output / job.stage / NAME, *reads)
            if job.uses_devices:
                hosts.start(study.platform, None)
            if run not in _stages:
                _stages.clear()
                _stages[run] = {stage.name: stage for stage in all_stages(study)}
            result = _build(_stages[run][job.stage], study.output / job.stage, job.part)
    except BaseException as error:
        result = JobResult(error=_portable(error))
    messages = [(record.name, record.levelno, record.getMessage()) for record in kept.buffer]
    return result._replace(messages=messages)


def _check_visible(*paths: Path) -> None:
    for path in paths:
        if not path.exists():
            raise UserError(
                f"The node {platform.node()} cannot see {path.parent}. On a cluster, `output` and "
                "the tasks' files must be in a bucket, or at the same path on every node."
            )


def _build(stage: Stage, folder: Path, part: tuple[int, int] | None) -> JobResult:
    with working_on(folder):
        if part:
            number, width = part
            stage.parts(width)[number]()
            return JobResult()
        files.remove_partial_files(folder)  # left by a process that died during this job
        return JobResult(stage.build(folder), environment(stage.uses_devices, stage.precision))


def _portable(error: BaseException) -> BaseException:
    """An error that can be pickled. Its message is worked out here, as pickling drops causes."""
    if isinstance(error, KeyboardInterrupt):
        return KeyboardInterrupt()
    message = console.explain(error)
    if not message:
        return RuntimeError(f"{error!r}\n{''.join(traceback.format_exception(error))}")
    is_mistake = isinstance(error, UserError) and message == str(error)
    return UserError(message) if is_mistake else OSError(message)
