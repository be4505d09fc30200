"""Running a config: check everything, skip what is done, and build the rest in order."""

import contextlib
import logging
import traceback
from collections.abc import Sequence
from typing import Any

from bert_flax.errors import UserError, suggestion
from bert_flax.files import Path
from bert_flax.training import hosts
from tasks.study import evaluation
from tasks.study.config import Study
from tasks.study.corpus import corpus_stage, overlap_stage
from tasks.study.embeddings import embedding_stages
from tasks.study.lock import is_locked, locked
from tasks.study.pretraining import pretraining_stages
from tasks.study.records import Records
from tasks.study.report import report_stage
from tasks.study.runner import Runner
from tasks.study.stage import RECORD, Paused, Stage, with_needs

log = logging.getLogger(__name__)

# The names that `run` takes, and the section without which each does not exist.
STAGES = {
    "corpus": "corpus",
    "vocab": "vocab",
    "bert": "bert",
    "export": "bert",
    "fasttext": "fasttext",
    "flair": "flair",
    "evaluate": "systems",
    "report": "language",  # which every config has
}


def run_study(
    study: Study, names: Sequence[str] = (), *, until: int | None = None, force: bool = False
) -> dict[str, Any] | None:
    """Returns the content of results.json, if the run evaluates."""
    everything = all_stages(study, until)
    stages = _select(study, everything, names)
    if until is not None and not any(stage.name == "bert" for stage in stages):
        raise UserError("--until-step: this run does not pre-train a BERT.")
    _check_paths(study.output, everything, stages)
    if any(stage.uses_devices for stage in stages):
        hosts.start(study.platform, study.hosts)

    runner, lock = Runner(study, force), contextlib.ExitStack()

    def conclude() -> dict[str, Any] | None:
        with lock:
            return _results(study, stages, everything[-1]) if any(map(_is_result, stages)) else None

    spared = hosts.on_lead(lambda: runner.check(stages, names))
    hosts.on_lead(lambda: lock.enter_context(locked(study.output)))
    try:
        _run_all(runner, [stage for stage in stages if stage.name not in spared])
    except Paused as pause:
        log.info("%s", pause)
    except BaseException:
        if hosts.is_lead():
            conclude()  # the seeds that finished count, whatever became of the others
        raise
    if runner.skipped:
        log.info("%d of %d stages were done already", runner.skipped, len(stages))
    return hosts.on_lead(conclude)


def _run_all(runner: Runner, stages: list[Stage]) -> None:
    """A system that fails on a task costs only its own remaining seeds there, and the report."""
    failures: dict[str, Exception] = {}
    for stage in stages:
        group = stage.name.partition("/seed-")[0]
        if group in failures or (failures and not _is_result(stage)):
            continue
        try:
            runner.run(stage)
        except Exception as error:
            if not _is_result(stage):
                raise
            log.warning("%s failed, and the other systems go on: %s", stage.name, error)
            traceback.clear_frames(error.__traceback__)  # they hold the failed model's weights
            failures[group] = error
    for failure in failures.values():
        raise failure


def study_status(study: Study) -> list[tuple[str, str, str]]:
    """Each stage's name, state and detail."""
    records, running = Records(study.output), is_locked(study.output)
    return [
        (stage.name, "running" if running and records.is_begun(stage) else state, detail)
        for stage, (state, detail) in records.survey(all_stages(study)).items()
    ]


def _results(study: Study, stages: list[Stage], report: Stage) -> dict[str, Any] | None:
    records = Records(study.output)
    found = records.survey(stages)
    is_current = all(found[stage].state == "done" for stage in stages if _is_result(stage))
    is_current = is_current and records.status(report).state == "done"
    if (study.output / report.name / RECORD).exists() and not is_current:
        for name in report.beside:  # it would show other results than results.json
            (study.output / name).unlink(missing_ok=True)
    finished = [stage for stage in stages if _is_result(stage) and found[stage].state == "done"]
    return evaluation.collect_results(study, finished)


def all_stages(study: Study, until: int | None = None) -> list[Stage]:
    tasks = evaluation.task_stages(study)
    earlier = list(tasks.values())
    if study.corpus:
        corpus = corpus_stage(study, study.corpus, tasks)
        earlier += [corpus, *([overlap_stage(study, study.corpus, corpus, tasks)] if tasks else [])]
        vectors = embedding_stages(study, corpus)
        known = {stage.name: stage for stage in (corpus, *vectors)}
        earlier = with_needs([*earlier, *pretraining_stages(study, until, known), *vectors])
    results = evaluation.result_stages(study, {stage.name: stage for stage in earlier})
    report = [report_stage(study, earlier, results)] if study.corpus or results else []
    return [*earlier, *results, *report]


def _select(study: Study, everything: list[Stage], names: Sequence[str]) -> list[Stage]:
    for name in names:
        if name not in STAGES:
            raise UserError(f"There is no stage `{name}`. {suggestion(name, STAGES)}")
        if not (getattr(study, STAGES[name]) or any(stage.name == name for stage in everything)):
            raise UserError(f"The stage `{name}` needs a `{STAGES[name]}` section in the config.")
    if not everything:
        raise UserError("There is nothing to run: the config has neither `corpus` nor `tasks`.")
    wanted = [stage for stage in everything if not names or _is_named(stage, names)]
    needed = set(with_needs(wanted))
    return [stage for stage in everything if stage in needed]


def _is_named(stage: Stage, names: Sequence[str]) -> bool:
    if stage.name == "overlap":  # it comes with the corpus, on a machine that has the tasks
        try:
            return "corpus" in names and all(need.inputs() is not None for need in stage.needs)
        except UserError:
            return False
    return ("evaluate" if _is_result(stage) else stage.name) in names


def _is_result(stage: Stage) -> bool:
    return stage.name.startswith("results/")


def _check_paths(run: Path, everything: list[Stage], selected: list[Stage]) -> None:
    ours = {run / "old", *(run / stage.name for stage in everything)}
    absent: set[str] = set()
    for stage in everything:
        try:
            inputs = stage.inputs()
        except UserError as error:
            if stage in selected:
                raise
            if str(error) not in absent:
                log.warning("%s The stages asked for do not need it.", error)
            absent.add(str(error))
            continue
        for key, paths in () if _is_result(stage) else inputs.items():
            if inside := next((path for path in paths if ours.intersection(path.parents)), None):
                raise UserError(
                    f"{key}: {inside} lies in a folder that this run writes to. Keep inputs and "
                    "`output` apart."
                )
