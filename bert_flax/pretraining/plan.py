"""Compiling the trainer's own step for a TPU that is not attached."""

import dataclasses
import importlib.util
import logging
import os
from collections.abc import Iterator
from typing import Any

import jax
from jax.experimental import topologies
from jax.sharding import Mesh

from bert_flax.engine.hosts import keep_libtpu_offline
from bert_flax.engine.mesh import make_mesh
from bert_flax.errors import UserError
from bert_flax.model.hardware import CORES
from bert_flax.pretraining import cost
from bert_flax.pretraining.config import BertConfig, Phase
from bert_flax.pretraining.estimate import estimate
from bert_flax.pretraining.objective import Steps

log = logging.getLogger(__name__)

TOPOLOGIES = {
    "v2-8": "v2:2x2",
    "v2-32": "v2:4x4",
    "v3-8": "v3:2x2",
    "v3-32": "v3:4x4",
    "v4-8": "v4:2x2x1",
    "v4-32": "v4:2x2x4",
    "v5e-4": "v5e:2x2",
    "v5e-8": "v5e:2x4",
    "v5e-16": "v5e:4x4",
    "v6e-4": "v6e:2x2",
    "v6e-8": "v6e:2x4",
    "v6e-16": "v6e:4x4",
}


@dataclasses.dataclass(frozen=True)
class PhasePlan:
    """Every figure but `hours` is for one core and one step."""

    length: int
    steps: int
    batch_size: int
    fits: bool
    memory_bytes: int
    peak_bytes: int | None
    flops: int
    hours: float
    estimated_cycles: int | None = None
    bytes_accessed: int | None = None
    collective_bytes: dict[str, int] | None = None
    left_out: dict[str, int] | None = None
    remedy: list[str] | None = None  # the KEY=VALUE settings with which it compiled and fitted


def absent_tpu(name: str) -> Mesh:
    """A mesh that can be compiled for, but not run on."""
    name = name.lower().replace("v5litepod", "v5e")
    if name not in TOPOLOGIES:
        raise UserError(
            f"--tpu: `{name}` is not a known type. Choose from: {', '.join(TOPOLOGIES)}."
        )
    if not importlib.util.find_spec("libtpu"):
        raise UserError('The TPU compiler is absent. On Linux x86-64: `pip install ".[tpu]"`.')
    keep_libtpu_offline(name.replace("v5e", "v5litepod"))
    os.environ["ALLOW_MULTIPLE_LIBTPU_LOAD"] = "1"  # it claims no chip, so it may run beside a run
    jax.config.update("jax_platforms", "cpu")
    options = {"chip_config_name": "megacore"} if name.startswith("v4") else {}
    return make_mesh(topologies.get_topology_desc(TOPOLOGIES[name], "tpu", **options).devices)


def plan_phase(
    config: BertConfig, vocab_size: int, phase: Phase, mesh: Mesh, utilisation: float
) -> PhasePlan:
    phase.check_divides(mesh.size)
    core = CORES[mesh.devices[0].device_kind]
    flops = cost.step_flops(config, vocab_size, phase) // mesh.size
    known: dict[str, Any] = {
        "length": phase.length,
        "steps": phase.end - phase.start,
        "batch_size": phase.batch_size,
        "memory_bytes": int(core.memory * 2**30),
        "flops": flops,
        "hours": (phase.end - phase.start) * flops / (core.flops * utilisation) / 3600,
    }

    def compile_with(config: BertConfig, passes: int) -> jax.stages.Compiled:
        log.info("plan: compiling length %d in %d pass(es)", phase.length, passes)
        steps = Steps(config, vocab_size, 0, mesh)
        lowered = steps.lower_update(dataclasses.replace(phase, accumulate=passes))
        return cost.compile_within(lowered, known["memory_bytes"])

    try:
        compiled = compile_with(config, phase.accumulate)
    except cost.TooLarge as failure:
        excess = (failure.needed or 0) / known["memory_bytes"]
        for lighter, passes, settings in _remedies(config, phase, mesh.size, excess):
            try:
                compile_with(lighter, passes)
            except cost.TooLarge:
                continue
            return PhasePlan(**known, fits=False, peak_bytes=failure.needed, remedy=settings)
        return PhasePlan(**known, fits=False, peak_bytes=failure.needed)

    figures = estimate(compiled.as_text() or "")._asdict()
    return PhasePlan(**known, **figures, fits=True, peak_bytes=cost.peak_bytes(compiled))


def _remedies(
    config: BertConfig, phase: Phase, cores: int, excess: float
) -> Iterator[tuple[BertConfig, int, list[str]]]:
    """Cheapest first: more passes cost almost nothing, and recomputing costs a third."""
    share = phase.batch_size // cores
    sharded = config.model_copy(update={"sharding": "full"})
    shard = ["bert.sharding=full"] if config.sharding != "full" else []
    key = f"bert.phases.{phase.index}.accumulate"
    # Memory falls more slowly than the passes rise, so fewer than this cannot be enough.
    least = min(share, phase.accumulate * (1 if shard else excess))
    for passes in range(phase.accumulate + (not shard), share + 1):
        if share % passes == 0 and passes >= least:
            yield sharded, passes, [*shard, f"{key}={passes}"]
    if not config.remat:
        lightest = sharded.model_copy(update={"remat": True})
        yield lightest, share, [*shard, f"{key}={share}", "bert.remat=true"]
