"""`bert-flax plan`: each stage's cost on this machine, or a step's on a TPU."""

import dataclasses
import itertools
import logging
from collections.abc import Sequence
from typing import Any

from bert_flax import files
from bert_flax.model.tpus import Tpu
from bert_flax.pretraining import plan
from bert_flax.pretraining.config import BertConfig
from tasks.config import Study
from tasks.pipeline.pretraining import planned_model
from tasks.pipeline.stage import Stage, with_needs
from tasks.pipeline.stages import study_status
from tasks.planning import disk, timing
from tasks.planning.costs import stage_cost, stage_costs
from tasks.planning.machine import Machine, Rates
from tasks.planning.workload import Workload
from tasks.report.parts import Table

log = logging.getLogger(__name__)


def plan_here(study: Study) -> dict[str, Any]:
    """The total leaves out the stages that are done. One that is partly done counts in full."""
    machine = timing.this_machine()
    done = {name for name, state, _ in study_status(study) if state == "done"}
    work = Workload.of(study, done)
    stages: list[dict[str, Any]] = [
        {
            "stage": name,
            "seconds": round(cost.seconds, 1),
            "peak_bytes": int(cost.bytes),
            "disk_bytes": int(disk.stage_bytes(name, study, work)),
            "done": name in done,
        }
        for name, cost in stage_costs(study, work, machine).items()
    ]
    left = [stage for stage in stages if not stage["done"]]
    needed = sum(stage["disk_bytes"] for stage in left)
    free = disk.free_bytes(study.output)
    if free is not None and needed > free:
        log.warning("%s", disk.no_room(study, "about", needed, free))
    return {
        "machine": machine.name,
        "memory_bytes": int(machine.memory),
        "free_disk_bytes": free,
        "hours": sum(stage["seconds"] for stage in left) / 3600,
        "peak_bytes": max(stage["peak_bytes"] for stage in left),
        "disk_bytes": needed,
        "stages": stages,
    }


def stages_table(plan: dict[str, Any]) -> Table:
    """The plan as a table, in which consecutive seeds of a fit share a row."""
    rows = []
    for (_, is_done), group in itertools.groupby(
        plan["stages"], key=lambda stage: (stage["stage"].partition("/seed-")[0], stage["done"])
    ):
        stages = list(group)
        last = f"..{stages[-1]['stage'].rpartition('-')[2]}" if len(stages) > 1 else ""
        time = "done" if is_done else duration(sum(stage["seconds"] for stage in stages))
        peak = max(stage["peak_bytes"] for stage in stages)
        stored = sum(stage["disk_bytes"] for stage in stages)
        rows.append([stages[0]["stage"] + last, time, _gigabytes(peak), _gigabytes(stored)])
    totals = map(_gigabytes, (plan["peak_bytes"], plan["disk_bytes"]))
    rows.append(["all that is left", duration(3600 * plan["hours"]), *totals])
    free = plan["free_disk_bytes"]
    headers = [
        f"on {plan['machine']}",
        "time",
        f"peak GB, of {plan['memory_bytes'] / 1e9:.0f}",
        "disk GB" if free is None else f"disk GB, of {free / 1e9:.0f} free",
    ]
    return Table(headers, rows, range(1, 4))


def _gigabytes(count: float) -> str:
    return f"{count / 1e9:.1f}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"


def plan_for_tpu(study: Study, config: BertConfig, name: str, utilisation: float) -> dict[str, Any]:
    """What `--json` prints."""
    if not files.is_remote(study.output):
        log.info("To run this on a rented TPU, `output` must be in a bucket: see `check --tpu`.")
    config, pieces = planned_model(study, config)
    tpu, mesh = Tpu.named(name), plan.absent_tpu(name) if plan.has_compiler() else None
    phases = (
        plan.plan_phase(config, pieces, one, tpu, mesh, utilisation) for one in config.schedule()
    )
    return {
        "tpu": name,
        "cores": tpu.devices,
        "compiled": mesh is not None,
        "utilisation": utilisation,
        "phases": [dataclasses.asdict(phase) for phase in phases],
    }


def memory_needs(study: Study, fits: Sequence[Stage]) -> dict[str, int]:
    """Each fit's peak bytes. The stages that they need must be done."""
    work = Workload.of(study, {stage.name for stage in with_needs(fits)})
    machine = Machine("any", "cpu", 1, 1, 0, 1, 0, Rates(0, 0, 0))  # bytes need no timing
    return {fit.name: int(stage_cost(fit.name, study, work, machine).bytes) for fit in fits}
