"""Running a config: check everything, skip what is done, and build the rest in order."""

import contextlib
import functools
import logging
from collections.abc import Sequence
from typing import Any

from bert_flax import files
from bert_flax.errors import UserError, suggestion
from bert_flax.files import Path
from bert_flax.training import hosts
from tasks.study import evaluation
from tasks.study.config import Study
from tasks.study.lock import is_locked, locked
from tasks.study.pretraining import pretraining_stages
from tasks.study.records import Records, Status
from tasks.study.stage import Paused, Stage, with_needs

log = logging.getLogger(__name__)

# The names that `run` takes, and the section without which each does not exist.
STAGES = {
    "corpus": "corpus",
    "vocab": "vocab",
    "bert": "bert",
    "export": "bert",
    "evaluate": "systems",
}


def run_study(
    study: Study, names: Sequence[str] = (), *, until: int | None = None, force: bool = False
) -> dict[str, Any] | None:
    """Returns the content of results.json, on the lead host of a run that evaluates."""
    everything = _stages(study, until)
    stages = _select(study, everything, names)
    if until is not None and not any(stage.name == "bert" for stage in stages):
        raise UserError("--until-step: this run does not pre-train a BERT.")
    _check_paths(everything, stages)
    if any(stage.uses_devices for stage in stages):
        hosts.start(study.platform, study.hosts)

    with contextlib.ExitStack() as held:
        runner = _Runner(study, force)
        hosts.on_lead(lambda: runner.check(stages))
        hosts.on_lead(lambda: held.enter_context(locked(study.output)))
        try:
            for stage in stages:
                runner.run(stage)
        except Paused as pause:
            log.info("%s", pause)
        finally:  # the seeds that finished count, whatever became of the others
            evaluates = any(map(_is_result, stages)) and hosts.is_lead()
            results = _results(study, stages) if evaluates else None
    if runner.skipped:
        log.info("%d of %d stages were done already", runner.skipped, len(stages))
    return results


def study_status(study: Study) -> list[tuple[str, str, str]]:
    """Each stage's name, state and detail."""
    records, running = Records(study.output), is_locked(study.output)
    return [
        (stage.name, "running" if running and records.is_begun(stage) else state, detail)
        for stage, (state, detail) in records.survey(_stages(study, None)).items()
    ]


def _results(study: Study, stages: list[Stage]) -> dict[str, Any] | None:
    found = Records(study.output).survey(stages)
    finished = [stage for stage in stages if _is_result(stage) and found[stage].state == "done"]
    return evaluation.collect_results(study, finished) if finished else None


def _stages(study: Study, until: int | None) -> list[Stage]:
    earlier = [*pretraining_stages(study, until), *evaluation.task_stages(study).values()]
    return earlier + evaluation.result_stages(study, {stage.name: stage for stage in earlier})


def _select(study: Study, everything: list[Stage], names: Sequence[str]) -> list[Stage]:
    for name in names:
        if name not in STAGES:
            raise UserError(f"There is no stage `{name}`. {suggestion(name, STAGES)}")
        if not getattr(study, STAGES[name]):
            raise UserError(f"The stage `{name}` needs a `{STAGES[name]}` section in the config.")
    if not everything:
        raise UserError("There is nothing to run: the config has neither `corpus` nor `tasks`.")
    wanted = [
        stage
        for stage in everything
        if not names or ("evaluate" if _is_result(stage) else stage.name) in names
    ]
    needed = set(with_needs(wanted))
    return [stage for stage in everything if stage in needed]


def _is_result(stage: Stage) -> bool:
    return stage.name.startswith("results/")


def _check_paths(everything: list[Stage], selected: list[Stage]) -> None:
    for stage in everything:
        try:
            stage.inputs()
        except UserError as error:
            if stage in selected:
                raise
            log.warning("%s The stages asked for do not need it.", error)


class _Runner:
    def __init__(self, study: Study, force: bool) -> None:
        self._study, self._force = study, force
        self._records = Records(study.output)
        self._old: Path | None = None  # where the stage in hand has just been moved
        self.skipped = 0

    def check(self, stages: list[Stage]) -> None:
        """Find every fault that can be found before the first stage starts."""
        pending: list[Stage] = []
        for stage in stages:
            if self._status(stage).state != "done" or any(need in pending for need in stage.needs):
                pending.append(stage)
        for check in dict.fromkeys(stage.check for stage in pending):
            check()

    def run(self, stage: Stage) -> None:
        if not hosts.on_lead(functools.partial(self._prepare, stage)):
            self.skipped += 1
        elif stage.on_every_host:
            outputs = self._build(stage)
            hosts.on_lead(lambda: self._records.finish(stage, outputs))
        else:
            hosts.on_lead(lambda: self._records.finish(stage, self._build(stage)))

    def _status(self, stage: Stage) -> Status:
        status = self._records.status(stage)
        if status.state == "stale" and not self._force:
            raise UserError(
                f"{self._study.output / stage.name} is stale: {status.detail}. Undo the change, "
                "choose another `output`, or pass --force to move it to old/ and build it anew."
            )
        return status

    def _prepare(self, stage: Stage) -> bool:
        """Ready the folder, and say whether there is anything to build."""
        folder, status = self._study.output / stage.name, self._status(stage)
        self._old = None
        if status.state == "done":
            return False
        if status.state == "damaged":
            log.warning("%s: %s, so it is built again.", folder, status.detail)
        if status.state == "stale" or (status.state == "damaged" and not stage.progress(folder)):
            self._old = files.set_aside(folder, self._study.output / "old" / stage.name)
            log.info("%s: moved to %s", stage.name, self._old)
        elif status.state == "missing" and self._records.is_begun(stage):
            folder.rmtree()  # the scraps of an attempt that has nothing to resume from
        self._records.begin(stage)
        return True

    def _build(self, stage: Stage) -> Sequence[Path] | None:
        folder = self._study.output / stage.name
        try:
            return stage.build(folder)
        except UserError:
            if self._old and not stage.progress(folder):
                folder.rmtree()
                files.move(self._old, folder)
                log.info("%s: the earlier output is back in its place", stage.name)
            raise
