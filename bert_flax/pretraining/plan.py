"""The trainer's own step on a TPU that is not attached: compiled, or else by arithmetic."""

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
from bert_flax.model.tpus import Tpu
from bert_flax.pretraining import cost
from bert_flax.pretraining.config import BertConfig, Phase
from bert_flax.pretraining.objective import Steps

log = logging.getLogger(__name__)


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
    remedy: list[str] | None = None  # the KEY=VALUE settings with which it fits


def has_compiler() -> bool:
    return importlib.util.find_spec("libtpu") is not None


def absent_tpu(name: str) -> Mesh:
    """A mesh that can be compiled for, but not run on. It needs `has_compiler`."""
    tpu = Tpu.named(name)
    keep_libtpu_offline(tpu.name.replace("v5e", "v5litepod"))
    os.environ["ALLOW_MULTIPLE_LIBTPU_LOAD"] = "1"  # it claims no chip, so it may run beside a run
    jax.config.update("jax_platforms", "cpu")
    options: dict[str, Any] = {}
    if tpu.generation in ("v4", "v5p"):
        options["chip_config_name"] = "megacore"
    if tpu.chips == 1:
        options["chips_per_host_bounds"] = (1, 1, 1)
    return make_mesh(topologies.get_topology_desc(tpu.topology, "tpu", **options).devices)


def plan_phase(
    config: BertConfig, pieces: int, phase: Phase, tpu: Tpu, mesh: Mesh | None, utilisation: float
) -> PhasePlan:
    """A phase's memory and time. Without a `mesh` to compile for, the memory is an estimate."""
    phase.check_divides(tpu.devices)
    flops = cost.step_flops(config, pieces, phase) // tpu.devices
    known: dict[str, Any] = {
        "length": phase.length,
        "steps": phase.end - phase.start,
        "batch_size": phase.batch_size,
        "memory_bytes": (limit := int(tpu.core.memory * 2**30)),
        "flops": flops,
        "hours": (phase.end - phase.start) * flops / (tpu.core.flops * utilisation) / 3600,
    }

    def figures(config: BertConfig, passes: int) -> dict[str, Any]:
        tried = dataclasses.replace(phase, accumulate=passes)
        if not mesh:
            if (peak := cost.guessed_bytes(config, pieces, tried, tpu.devices)) > limit:
                raise cost.TooLarge(peak)
            return {"peak_bytes": peak}
        log.info("plan: compiling length %d in %d pass(es)", phase.length, passes)
        compiled = cost.compile_within(Steps(config, pieces, 0, mesh).lower_update(tried), limit)
        cycles = cost.estimate(compiled.as_text() or "")._asdict()
        return cycles | {"peak_bytes": cost.peak_bytes(compiled)}

    try:
        return PhasePlan(**known, **figures(config, phase.accumulate), fits=True)
    except cost.TooLarge as failure:
        excess = (failure.needed or 0) / limit
        for lighter, passes, settings in _remedies(config, phase, tpu.devices, excess):
            try:
                figures(lighter, passes)
            except cost.TooLarge:
                continue
            return PhasePlan(**known, fits=False, peak_bytes=failure.needed, remedy=settings)
        return PhasePlan(**known, fits=False, peak_bytes=failure.needed)


def _remedies(
    config: BertConfig, phase: Phase, cores: int, excess: float
) -> Iterator[tuple[BertConfig, int, list[str]]]:
    """Ways to save memory, cheapest first. More passes are nearly free; `remat` costs a third."""
    share = phase.batch_size // cores
    sharded = config.model_copy(update={"sharding": "full"})
    shard = ["bert.sharding=full"] if config.sharding != "full" else []
    key = f"bert.phases.{phase.index}.accumulate"
    # Memory falls more slowly than the passes rise, so fewer than this cannot be enough.
    least = min(share, phase.accumulate * (1 if shard else excess))
    for passes in range(phase.accumulate if shard else phase.accumulate + 1, share + 1):
        if share % passes == 0 and passes >= least:
            yield sharded, passes, [*shard, f"{key}={passes}"]
    if not config.remat:
        lightest = sharded.model_copy(update={"remat": True})
        yield lightest, share, [*shard, f"{key}={share}", "bert.remat=true"]
