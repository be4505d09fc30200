"""`bert-flax plan` for this machine."""

import itertools
from typing import Any

from tasks.budget import timing
from tasks.budget.stages import stage_costs
from tasks.budget.workload import Workload
from tasks.report.parts import Table
from tasks.study.config import Study
from tasks.study.stages import study_status


def plan_here(study: Study) -> dict[str, Any]:
    """The total leaves out the stages that are done. One that is partly done counts in full."""
    machine = timing.this_machine()
    done = {name for name, state, _ in study_status(study) if state == "done"}
    stages: list[dict[str, Any]] = [
        {"stage": name, "seconds": round(seconds, 1), "peak_bytes": int(size), "done": name in done}
        for name, (seconds, size) in stage_costs(study, Workload.of(study, done), machine).items()
    ]
    left = [stage for stage in stages if not stage["done"]]
    return {
        "machine": machine.name,
        "memory_bytes": int(machine.memory),
        "hours": sum(stage["seconds"] for stage in left) / 3600,
        "peak_bytes": max(stage["peak_bytes"] for stage in left),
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
        size = max(stage["peak_bytes"] for stage in stages)
        rows.append([stages[0]["stage"] + last, time, f"{size / 1e9:.1f}"])
    rows.append(
        ["all that is left", duration(3600 * plan["hours"]), f"{plan['peak_bytes'] / 1e9:.1f}"]
    )
    headers = [f"on {plan['machine']}", "time", f"peak GB, of {plan['memory_bytes'] / 1e9:.0f}"]
    return Table(headers, rows, range(1, 3))


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"
