"""Starting JAX on one host or several, sharing decisions among them, and a host's memory."""

import ctypes
import itertools
import json
import logging
import os
from collections.abc import Callable
from platform import libc_ver
from typing import Any

import jax
import numpy as np
import psutil
from jax.sharding import Mesh, NamedSharding

from bert_flax.engine.config import HostsConfig
from bert_flax.engine.mesh import EVERYWHERE, place_batch
from bert_flax.errors import UserError, install_command
from bert_flax.progress import NOTICE

log = logging.getLogger(__name__)


_ONE_HOST = "1,1,1"
_messages = itertools.count()

# By default XLA times many kernels for each product on a GPU. That makes a step a tenth faster, but
# takes longer than a whole fit.
_NO_GPU_TUNING = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"
_GPU_TUNING = {"xla_gpu_autotune_level": 4, "xla_gpu_enable_triton_gemm": True}

_IS_GLIBC = libc_ver()[0] == "glibc"
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # from malloc.h
_LARGEST_KEPT = 2**30  # each shape of batch can leave a hole this large in the heap
_KEPT_IN_A_FIT = 750 * 2**20  # room for the buffers of one step of fine-tuning BERT-base


def start(platform: str | None, hosts: HostsConfig | None) -> None:
    """Join the other hosts, if any, then say which devices there are."""
    if not jax.distributed.is_initialized():
        _join(hosts)
    if not _sees_tpu():
        os.environ.setdefault("XLA_FLAGS", _NO_GPU_TUNING)
        keep_libtpu_offline("v3-8")
        keep_freed_memory()  # it has no effect once JAX's threads have started
    require(platform)
    log.log(NOTICE, "devices: %s", _devices())


def gpu_tuning() -> dict[str, Any] | None:
    """Compiler options that bring XLA's search back, unless the flags are the user's own."""
    is_ours = os.environ.get("XLA_FLAGS") == _NO_GPU_TUNING
    return _GPU_TUNING if is_ours else None


def require(platform: str | None) -> None:
    """Refuse any other kind of device."""
    present = jax.devices()[0].platform
    if platform and present != platform:
        raise UserError(
            f"platform: `{platform}` is required, but JAX found {_devices()}. {_advice(platform)} "
            f"To go on with this device instead, add `--set platform={present}`. A config that "
            "`init` sized for another device is better written again."
        )


def _devices() -> str:
    devices = jax.devices()
    return f"{len(devices)} × {devices[0].device_kind} on {jax.process_count()} host(s)"


def _advice(platform: str) -> str:
    if platform == "cpu":
        return "To use the CPU, set JAX_PLATFORMS=cpu."
    command = install_command("cuda" if platform == "gpu" else "tpu")
    return (
        f"In a notebook, choose a runtime with a {platform.upper()}. If this machine has one, run "
        f"`{command}` in the bert-flax folder."
    )


def keep_libtpu_offline(tpu_type: str) -> None:
    """Where libtpu has no TPU, tell it all that it would ask the cloud's metadata server."""
    os.environ.update(
        TPU_SKIP_MDS_QUERY="1",
        TPU_ACCELERATOR_TYPE=tpu_type,
        TPU_WORKER_HOSTNAMES="localhost",
        TPU_LOG_DIR="disabled",
        ENABLE_RUNTIME_UPTIME_TELEMETRY="0",
    )


def alone_on_tpu(chips: int) -> dict[str, str]:
    """The environment in which a process uses its own host's chips, and waits for no other host."""
    grid = {1: "1,1,1", 2: "1,2,1", 8: "2,4,1"}.get(chips, "2,2,1")
    return {
        # libtpu knows each of these by two names.
        "TPU_PROCESS_BOUNDS": _ONE_HOST,
        "TPU_HOST_BOUNDS": _ONE_HOST,
        "TPU_CHIPS_PER_PROCESS_BOUNDS": grid,
        "TPU_CHIPS_PER_HOST_BOUNDS": grid,
        "CLOUD_TPU_TASK_ID": "0",
        "TPU_WORKER_ID": "0",
        "TPU_PROCESS_ADDRESSES": "localhost:8471",
        "TPU_WORKER_HOSTNAMES": "localhost",
    }


def _sees_tpu() -> bool:
    """Whether the machine has a TPU. If so, JAX lists it among its platforms on import."""
    return "tpu" in (jax.config.values["jax_platforms"] or "")


def _may_have_peers() -> bool:
    """Whether this TPU may have other hosts.

    Notebooks and GKE set TPU_SKIP_MDS_QUERY, since they have no metadata server to ask. GKE lists
    its hosts in a variable instead.
    """
    if os.environ.get("TPU_PROCESS_BOUNDS") == _ONE_HOST:
        return False
    listed = os.environ.get("TPU_PROCESS_ADDRESSES") or os.environ.get("TPU_WORKER_HOSTNAMES", "")
    return "TPU_SKIP_MDS_QUERY" not in os.environ or "," in listed


def _join(hosts: HostsConfig | None) -> None:
    if not (hosts or (_sees_tpu() and _may_have_peers())):
        return
    jax.config.update("jax_enable_preemption_service", False)  # it would take over SIGTERM
    given: dict[str, Any] = {}
    if hosts:
        given = {
            "coordinator_address": hosts.coordinator,
            "coordinator_bind_address": hosts.coordinator,
            "num_processes": hosts.count,
            "process_id": hosts.index,
            "cluster_detection_method": "deactivate",
        }
    jax.distributed.initialize(heartbeat_timeout_seconds=30, shutdown_timeout_seconds=40, **given)


def is_alone() -> bool:
    # In this order, since asking JAX for its processes would claim the accelerator.
    return not jax.distributed.is_initialized() or jax.process_count() == 1


def is_lead() -> bool:
    return is_alone() or jax.process_index() == 0


def on_lead(work: Callable[[], Any]) -> Any:
    """Do `work` on the lead host while the others wait. All get its JSON result, or its refusal."""
    if is_alone():
        return work()
    from orbax.checkpoint import multihost

    # Through the coordinator, since a collective would time out during hours of preparation.
    client = multihost.get_jax_distributed_client()
    key = f"bert-flax/{next(_messages)}"
    if not is_lead():
        message = json.loads(_await(client, key))
        if "refusal" in message:
            raise UserError(message["refusal"])
        return message["result"]
    try:
        result = work()
    except UserError as error:
        client.key_value_set(key, json.dumps({"refusal": str(error)}))
        raise
    client.key_value_set(key, json.dumps({"result": result}))
    return result


def _await(client: Any, key: str) -> str:
    while True:
        try:
            return client.blocking_key_value_get(key, 5000)  # briefly, so that signals get through
        except jax.errors.JaxRuntimeError as error:
            if "DEADLINE_EXCEEDED" not in str(error):
                raise


class Poll:
    """Shares each host's requests, such as to stop, so that all hosts act at the same step."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        self._maximum = jax.jit(lambda x: x.max(0), out_shardings=NamedSharding(mesh, EVERYWHERE))
        self._pending: jax.Array | None = None

    def __call__(self, *requests: int) -> list[int]:
        """Each request's maximum over all hosts, from the call before, so that no host waits."""
        row = np.array(requests, np.int32)
        rows = place_batch(lambda _, count: np.tile(row, (count, 1)), self._mesh.size, self._mesh)
        previous, self._pending = self._pending, self._maximum(rows)
        return [0] * len(requests) if previous is None else np.asarray(previous).tolist()


def keep_freed_memory() -> None:
    """Stop glibc from returning large buffers to the system, which would zero them each step."""
    settings = {_ARENA_MAX: 1, _MMAP_THRESHOLD: _LARGEST_KEPT, _TRIM_THRESHOLD: 2**31 - 1}
    if _IS_GLIBC:
        for setting, value in settings.items():
            ctypes.CDLL(None).mallopt(setting, value)


def release_freed_memory() -> None:
    if _IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


class HeapTrimmer:
    """Limits the freed memory that a fit keeps.

    An aligned buffer does not fit in the hole that one of the same size has left. So even steps of
    one shape can each take new memory.
    """

    def __init__(self) -> None:
        self._limit = 0

    def trim_if_grown(self) -> None:
        if _IS_GLIBC and _resident_bytes() > self._limit:
            if not self._limit:  # a large model's buffers must stay out of the heap
                ctypes.CDLL(None).mallopt(_MMAP_THRESHOLD, _KEPT_IN_A_FIT)
            release_freed_memory()
            self._limit = _resident_bytes() + _KEPT_IN_A_FIT


def _resident_bytes() -> int:
    return psutil.Process().memory_info().rss
