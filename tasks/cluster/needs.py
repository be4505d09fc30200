"""What a job asks of the machine that does it."""

import logging
from collections.abc import Sequence

import jax

from bert_flax.progress import NOTICE
from tasks.budget.machine import Machine, Rates
from tasks.budget.stages import stage_cost
from tasks.budget.workload import Workload
from tasks.study.config import Study
from tasks.study.layout import task_stage
from tasks.study.stage import Stage, with_needs

log = logging.getLogger(__name__)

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
