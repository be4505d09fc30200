"""Several fits at once on this machine, each in a process with its own GPU or share of cores."""

import contextlib
import itertools
import logging
import os
import pickle
import signal
import threading
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from typing import Any

import jax
import psutil

from bert_flax.parallel import WORKER_DIED, cores, process_pool
from tasks.config import Study
from tasks.pipeline.on_ray import RayExecutor
from tasks.pipeline.run import run_study
from tasks.pipeline.schedule import Job, JobResult, series_of
from tasks.pipeline.stage import Stage
from tasks.pipeline.worker import (
    CORES_FOR_A_FIT,
    do_job,
    holds_accelerator,
    memory_needs,
    thread_limits,
)
from tasks.planning.disk import check_disk

log = logging.getLogger(__name__)


class LocalExecutor:
    """Each thread of a pool hands its jobs to a process of its own."""

    def __init__(self, study: Study, until: int | None = None) -> None:
        self._study = study
        self._until = until
        self._fits: list[Stage] = []
        self._threads: ThreadPoolExecutor | None = None
        self._slot = threading.local()  # each thread's process, and its environment
        self._processes: dict[int, Any] = {}  # by process id
        self._is_stopping = False

    def connect(self, pending: Sequence[Stage]) -> None:
        check_disk(self._study, pending, self._until)
        self._fits = [stage for stage in pending if series_of(stage)]

    def shard_workers(self) -> None:
        return None

    def jobs_at_once(self) -> int | None:
        neural = [stage for stage in self._fits if stage.uses_devices]
        devices = jax.local_devices() if neural else []
        gpus = len(devices) if devices and devices[0].platform == "gpu" else 0
        if not self._fits or (neural and holds_accelerator()):
            return None
        if not (count := self._study.parallel_fits):
            count = gpus or cores() // CORES_FOR_A_FIT
            count = min(count, sum(max(1, stage.count_parts(count)) for stage in neural))
            if count > 1:
                memory = psutil.virtual_memory().total
                count = min(count, memory // max(memory_needs(self._study, self._fits).values()))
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
                return JobResult(None, {}, [], KeyboardInterrupt())
            return slot.process.submit(do_job, "", pickle.dumps(self._study), job).result()
        except BrokenExecutor:
            slot.process = None
            self._processes.pop(getattr(slot, "pid", 0), None)
            raise OSError(WORKER_DIED) from None


def slot_variables(slot: int, slots: int, gpus: int) -> dict[str, str]:
    """The environment of one of the processes."""
    variables = thread_limits(max(1, cores() // slots))
    if gpus:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = visible.split(",") if visible else list(map(str, range(gpus)))
        variables["CUDA_VISIBLE_DEVICES"] = names[slot % gpus]
        variables["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # others may share the card
    return variables


def run_with_executor(
    study: Study, names: Sequence[str] = (), *, until: int | None = None, force: bool = False
) -> dict[str, Any] | None:
    cluster = study.cluster
    executor = RayExecutor(study, cluster, until) if cluster else LocalExecutor(study, until)
    with contextlib.closing(executor):
        return run_study(study, names, until=until, force=force, executor=executor)
