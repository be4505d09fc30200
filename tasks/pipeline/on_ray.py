"""A study's jobs as Ray tasks. Ray places them, and tries again when a process or a node dies."""

import contextlib
import functools
import logging
import os
import pickle
import signal
import uuid
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from bert_flax.engine import hosts
from bert_flax.errors import UserError, first_line, install_command
from bert_flax.files import Path
from bert_flax.parallel import Workers
from bert_flax.progress import NOTICE
from tasks.config import ClusterConfig, Study
from tasks.inference.segment.multiword import read_tokens
from tasks.pipeline import executors
from tasks.pipeline.executors import CORES_FOR_A_FIT, Executor, Job, JobResult, MemoryNeeds
from tasks.pipeline.stage import Stage

log = logging.getLogger(__name__)

_BYTES_FOR_A_SHARD = 300 * 2**20


class RayExecutor(Executor):
    def __init__(self, study: Study, config: ClusterConfig, memory_needs: MemoryNeeds) -> None:
        super().__init__(study, memory_needs)
        self._config = config
        self._run = uuid.uuid4().hex
        self._unfinished: set[Any] = set()
        self._ray: Any = None
        self._memory: dict[str, int] = {}  # each fit's peak bytes
        self._multiword_files: list[Path] = []
        self._has_warned = False

    def connect(self, pending: Sequence[Stage]) -> None:
        super().connect(pending)
        if self._fits or any(stage.name in ("corpus", "overlap") for stage in pending):
            self._ray = _connect(self._config.address)
            self._call = self._ray.remote(_call)
            # JAX never frees an accelerator, so a process that has used one must end.
            self._call_once = self._ray.remote(max_calls=1)(_call)
            total = self._ray.cluster_resources()
            counts = (
                f"{total[kind]:g} {kind}(s)" for kind in ("CPU", "GPU", "TPU") if kind in total
            )
            log.log(NOTICE, "cluster: %d node(s), with %s", len(self._nodes()), ", ".join(counts))

    def shard_workers(self) -> Workers | None:
        if not self._ray:
            return None
        needs = {"num_cpus": 1, "memory": _BYTES_FOR_A_SHARD}
        count = int(self._ray.cluster_resources().get("CPU", 1))
        return Workers(count, functools.partial(self._submit, needs))

    def jobs_at_once(self) -> int | None:
        if not self._fits:
            return None
        if self._study.bert and executors.holds_accelerator():  # Ray would give it to a fit too
            log.warning(
                "This process holds its node's accelerator, so the fits run here, and not on Ray."
            )
            return None
        self._multiword_files = _multiword_files(self._study)
        self._memory = self._memory_needs(self._study, self._fits)
        nodes = self._nodes()
        needs = fit_needs(self._config, nodes, uses_devices=True, memory=0)
        return max(1, sum(_capacity(node, needs) for node in nodes))

    def submit(self, job: Job) -> Future[JobResult]:
        nodes = self._nodes()
        needs = fit_needs(self._config, nodes, job.uses_devices, self._memory.get(job.stage, 0))
        if not self._has_warned and not any(_capacity(node, needs) for node in nodes):
            self._has_warned = True
            log.warning(
                f"{job.stage} waits for a node with {needs['num_cpus']:g} CPU(s) and "
                f"{needs['num_gpus']:g} GPU(s). Add one, or lower `cluster.cpus` or `cluster.gpus`."
            )
        arguments = self._run, pickle.dumps(self._study), job, self._multiword_files
        return self._submit(needs | {"name": job.stage}, executors.do_job, *arguments)

    def stop(self) -> None:
        for task in list(self._unfinished):
            self._ray.cancel(task)  # a running one gets a KeyboardInterrupt

    def close(self) -> None:
        if self._ray:
            self._ray.shutdown()

    def _nodes(self) -> list[dict[str, float]]:
        return [node["Resources"] for node in self._ray.nodes() if node["Alive"]]

    def _submit(self, needs: dict[str, Any], function: Callable, *arguments: Any) -> Future:
        options = needs | {"runtime_env": {"env_vars": task_variables(needs)}}
        is_accelerated = needs.get("num_gpus") or needs.get("resources")
        remote = self._call_once if is_accelerated else self._call
        task = remote.options(**options).remote(function, *arguments)
        self._unfinished.add(task)
        future: Future = Future()

        def hand_over(done: Future) -> None:
            self._unfinished.discard(task)
            error = done.exception()
            cause = getattr(error, "cause", None)
            if not error:
                future.set_result(done.result())
            elif isinstance(cause, Exception):
                future.set_exception(cause)  # as it would have been raised here
            else:
                future.set_exception(OSError(f"Ray gave up on a task: {first_line(error)}"))

        task.future().add_done_callback(hand_over)
        return future


def _call(function: Callable, *arguments: Any) -> Any:
    """The one function that Ray is given, for shards and for jobs."""
    return function(*arguments)


def fit_needs(
    config: ClusterConfig, nodes: Sequence[dict[str, float]], uses_devices: bool, memory: int
) -> dict[str, Any]:
    """The resources that a fit asks of Ray.

    By default they are no more than one node has, since Ray would wait for ever for more.
    """
    gpus, tpus = (max(node.get(kind, 0) for node in nodes) for kind in ("GPU", "TPU"))
    gpus = min(1, gpus) if config.gpus is None else config.gpus
    accelerator = None
    if uses_devices and (gpus or tpus):
        accelerator = "GPU" if gpus else "TPU"
    suitable = [node for node in nodes if node.get(accelerator or "CPU")]
    largest = max(suitable, key=lambda node: node.get("memory", 0), default={})
    usual = min(2 if accelerator else CORES_FOR_A_FIT, int(largest.get("CPU", CORES_FOR_A_FIT)))
    return {
        "num_cpus": (config.cpus or usual) if uses_devices else 1,
        "num_gpus": gpus if accelerator == "GPU" else 0,
        "resources": {"TPU": largest["TPU"]} if accelerator == "TPU" else {},
        "memory": int(min(memory, largest.get("memory", memory))) or None,
    }


def task_variables(needs: dict[str, Any]) -> dict[str, str]:
    """The environment that keeps a task to the resources that it has asked for."""
    variables = executors.thread_limits(needs["num_cpus"])
    chips = needs.get("resources", {}).get("TPU")
    if chips:
        return variables | hosts.alone_on_tpu(int(chips))
    if needs.get("num_gpus"):
        return variables | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # others may share the card
    return variables | {"JAX_PLATFORMS": "cpu"}  # the node's accelerator may belong to another job


def _capacity(node: dict[str, float], needs: dict[str, Any]) -> int:
    """How many fits with these `needs` the node can run at once."""
    wanted = {"CPU": needs["num_cpus"], "GPU": needs["num_gpus"], **needs["resources"]}
    return int(min(node.get(kind, 0) // amount for kind, amount in wanted.items() if amount))


def _multiword_files(study: Study) -> list[Path]:
    """The CoNLL-U training files, from which a fit learns multiword tokens.

    Each node checks that it sees them, since a fit would silently go on without them.
    """
    paths = (path for task in study.tasks.values() for path in task.own_train(study.data_dir))
    return [path for path in paths if read_tokens(path)]


def _connect(address: str) -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address == "local":
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # listen on loopback only
        options["include_dashboard"] = False
    try:
        import ray
    except ModuleNotFoundError:
        raise UserError(
            "This needs Ray, from the `cluster` extra. In the bert-flax folder, run: "
            f"{install_command('cluster')}"
        ) from None
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with warnings.catch_warnings():  # the fork is safe: Ray's children call exec at once
            warnings.filterwarnings("ignore", r"os\.fork\(\) was called")
            ray.init(address, **options)
    except ray.exceptions.AuthenticationError:
        raise UserError(
            f"cluster.address: this machine's token for the Ray at `{address}` is missing or "
            "wrong. Copy ~/.ray/auth_token from the first machine. If that cluster uses no tokens, "
            "set RAY_AUTH_MODE=disabled here too."
        ) from None
    except (ConnectionError, ValueError) as error:
        raise UserError(f"cluster.address: no Ray at `{address}`. {first_line(error)}") from None
    finally:
        with contextlib.suppress(ValueError):  # only the main thread has handlers
            signal.signal(signal.SIGTERM, handler)  # Ray's own would exit without a checkpoint
    return ray
