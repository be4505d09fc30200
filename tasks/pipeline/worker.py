"""Doing one job, in a process other than the run's."""

import contextlib
import logging
import logging.handlers
import pickle
import platform
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from bert_flax import files
from bert_flax.errors import UserError, working_on
from bert_flax.files import Path
from bert_flax.progress import NOTICE
from tasks import console
from tasks.config import Study
from tasks.console import explain
from tasks.layout import task_stage
from tasks.pipeline.record_file import NAME, environment
from tasks.pipeline.schedule import Job, JobResult
from tasks.pipeline.stage import Stage, with_needs
from tasks.planning.costs import stage_cost
from tasks.planning.machine import Machine, Rates
from tasks.planning.workload import Workload

log = logging.getLogger(__name__)

# The current run's stages. They keep a model and its compiled steps from one job to the next.
_stages: dict[str, dict[str, Stage]] = {}


def call(function: Callable, *arguments: Any) -> Any:
    """The one function that Ray is given, for shards and for jobs."""
    return function(*arguments)


def do_job(run: str, pickled_study: bytes, job: Job, reads: Sequence[Path] = ()) -> JobResult:
    """Build the job's stage, and return its outputs, messages and error, if it had one.

    `run` identifies the command, since a Ray worker may outlive it, and its cached stages are then
    out of date. `reads` are files that this node must be able to see.
    """
    console.use_compilation_cache()  # before JAX is imported
    console.use_library_caches()
    from bert_flax.engine import hosts
    from tasks.pipeline.stages import all_stages

    study = pickle.loads(pickled_study)
    outputs, found, error = None, {}, None
    with _keeping_messages() as records:
        try:
            _check_visible(study.output / job.stage / NAME, *reads)
            if job.uses_devices:
                hosts.start(study.platform, None)
            if run not in _stages:
                _stages.clear()
                _stages[run] = {stage.name: stage for stage in all_stages(study)}
            stage = _stages[run][job.stage]
            outputs = _build(stage, study.output / stage.name, job.part)
            found = environment(stage.uses_devices, stage.precision)
        except BaseException as raised:
            error = _portable(raised)
    messages = [(record.name, record.levelno, record.getMessage()) for record in records]
    return JobResult(outputs, found, messages, error)


def _check_visible(*paths: Path) -> None:
    if absent := next((path for path in paths if not path.exists()), None):
        raise UserError(
            f"The node {platform.node()} cannot see {absent.parent}. On a cluster, `output` and "
            "the tasks' files must be in a bucket, or at the same path on every node."
        )


def _build(stage: Stage, folder: Path, part: tuple[int, int] | None) -> Sequence[Path] | None:
    with working_on(folder):
        if part:
            stage.build_part(folder, *part)
            return None
        files.remove_partial_files(folder)  # left by a process that died during this job
        return stage.build(folder)


@contextlib.contextmanager
def _keeping_messages() -> Iterator[list[logging.LogRecord]]:
    """Collect log records for the run's process to show, without progress: fits share a screen."""
    handler = logging.handlers.BufferingHandler(sys.maxsize)
    for name in ("bert_flax.progress", "bert_flax.engine.hosts"):
        logging.getLogger(name).setLevel(logging.WARNING)
    with console.logging_to(handler):
        yield handler.buffer


def _portable(error: BaseException) -> BaseException:
    """An error that can be pickled. Its message is worked out here, as pickling drops causes."""
    if isinstance(error, KeyboardInterrupt):
        return KeyboardInterrupt()
    if not (message := explain(error)):
        return RuntimeError(f"{error!r}\n{''.join(traceback.format_exception(error))}")
    is_mistake = isinstance(error, UserError) and message == str(error)
    return UserError(message) if is_mistake else OSError(message)


CORES_FOR_A_FIT = 8  # a step of fine-tuning gains little from more
_ANY_MACHINE = Machine("any", "cpu", 1, 1, 0, 1, 0, Rates(0, 0, 0))  # memory needs no timing
_THREAD_VARIABLES = (
    "NPROC",
    "LOKY_MAX_CPU_COUNT",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "RAYON_NUM_THREADS",
)


def memory_needs(study: Study, fits: Sequence[Stage]) -> dict[str, int]:
    """Each fit's peak bytes, as `plan` estimates them. The stages that they need must be done."""
    done = {stage.name for stage in with_needs(fits)}.intersection(
        ["corpus", "vocab", *map(task_stage, study.tasks)]
    )
    work = Workload.of(study, done)
    return {fit.name: int(stage_cost(fit.name, study, work, _ANY_MACHINE).bytes) for fit in fits}


def holds_accelerator() -> bool:
    """Whether this process keeps others from using the accelerator.

    A TPU serves only one process. On a GPU, JAX keeps the memory once it has used the device.
    """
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
