"""`bert-flax plan`, and what `run` asks of the same estimates: room on the disk, and in memory."""

import contextlib
import dataclasses
import itertools
import logging
import shutil
from collections.abc import Sequence
from typing import Any

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.model.tpus import Tpu
from bert_flax.pretraining import plan
from bert_flax.pretraining.config import BertConfig
from tasks.config import Study
from tasks.pipeline.pretraining import planned_model
from tasks.pipeline.stage import Stage, with_needs
from tasks.pipeline.stages import study_status
from tasks.planning import machine
from tasks.planning.costs import Estimator
from tasks.planning.survey import Text
from tasks.planning.workload import Workload
from tasks.report.parts import Table

log = logging.getLogger(__name__)

# Memory and disk need no timing.
_ANY_MACHINE = machine.Machine("any", "cpu", 1, 1, 0, 1, 0, machine.Rates(0, 0, 0))


def plan_here(study: Study) -> dict[str, Any]:
    """The total leaves out the stages that are done. One that is partly done counts in full."""
    here = machine.this_machine()
    done = {name for name, state, _ in study_status(study) if state == "done"}
    costs = Estimator(study, Workload.of(study, done), here).stages()
    stages: list[dict[str, Any]] = [
        {
            "stage": name,
            "seconds": round(cost.seconds, 1),
            "peak_bytes": int(cost.memory),
            "disk_bytes": int(cost.disk),
            "done": name in done,
        }
        for name, cost in costs.items()
    ]
    left = [stage for stage in stages if not stage["done"]]
    needed = sum(stage["disk_bytes"] for stage in left)
    free = _free_bytes(study.output)
    if free is not None and needed > free:
        log.warning("%s", _no_room(study, "about", needed, free))
    return {
        "machine": here.name,
        "memory_bytes": int(here.memory),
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
    tpu = Tpu.named(name)
    mesh = plan.absent_tpu(name) if plan.has_compiler() else None
    phases = (
        plan.plan_phase(config, pieces, phase, tpu, mesh, utilisation)
        for phase in config.schedule()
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
    done = {stage.name for stage in with_needs(fits)}
    estimator = Estimator(study, Workload.of(study, done), _ANY_MACHINE)
    return {fit.name: int(estimator.stage(fit.name).memory) for fit in fits}


def check_disk(study: Study, pending: Sequence[Stage], until: int | None) -> None:
    """Refuse a run whose models alone would not fit. No text is read, and none is counted."""
    free = _free_bytes(study.output)
    if free is None:
        return
    names = [stage.name for stage in pending]
    if until and "bert" in names:  # the run may pause there
        names = list(itertools.takewhile(lambda name: name != "export", names))
    without_text = Workload(Text.joined([]), {})
    if study.vocab:  # its `size` is only an upper limit
        without_text.learnt = without_text.stand_in(0)
    estimator = Estimator(study, without_text, _ANY_MACHINE)
    needed = 0.0
    for name in names:
        # A model may be yet to be written. If it is lost, the stage will say so.
        with contextlib.suppress(UserError):
            if least := estimator.least_disk(name):
                needed += max(0, least - _bytes_in(study.output / name))
    if needed > free:
        raise UserError(_no_room(study, "at least", needed, free))


def _free_bytes(folder: Path) -> int | None:
    """The room on the disk where this folder is or will be. None for a bucket, or if unknown."""
    if files.is_remote(folder):
        return None
    nearest = next((path for path in (folder, *folder.parents) if path.exists()), folder)
    try:
        usage = shutil.disk_usage(nearest)
    except OSError:
        return None
    return usage.free if usage.total else None  # some network disks give zeros


def _no_room(study: Study, how_sure: str, needed: float, free: int) -> str:
    return (
        f"output: the stages that are left need {how_sure} {_size(needed)}, but the disk of "
        f"{study.output} has only {_size(free)} free. Make room, choose another `output`, or fit "
        "fewer `seeds`: each keeps a whole model."
    )


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def _bytes_in(folder: Path) -> int:
    paths = files.files_under(folder) if folder.is_dir() else []
    return sum(files.size(path) for path in paths)
