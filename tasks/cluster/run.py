"""Running a config with the executor that it asks for."""

import contextlib
from collections.abc import Sequence
from typing import Any

from tasks.cluster.local import LocalExecutor
from tasks.cluster.on_ray import RayExecutor
from tasks.study.config import Study
from tasks.study.run import run_study


def run_with_executor(
    study: Study, names: Sequence[str] = (), *, until: int | None = None, force: bool = False
) -> dict[str, Any] | None:
    cluster = study.cluster
    executor = RayExecutor(study, cluster, until) if cluster else LocalExecutor(study, until)
    with contextlib.closing(executor):
        return run_study(study, names, until=until, force=force, executor=executor)
