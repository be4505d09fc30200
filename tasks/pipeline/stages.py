"""All the stages of a config, in order, and whether a command can use what they hold."""

import logging
from collections.abc import Collection, Sequence

from bert_flax import files
from bert_flax.engine.checkpoints import saved_steps
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.progress import NOTICE
from tasks.config import Study
from tasks.layout import REPORT_PAGES, FitKey, task_stage
from tasks.pipeline.comparison import result_stages
from tasks.pipeline.corpus import ShardWorkers, corpus_stage, overlap_stage
from tasks.pipeline.lock import is_locked
from tasks.pipeline.pretraining import pretraining_stages, touches, write_export
from tasks.pipeline.record_file import read_record
from tasks.pipeline.recorded_defaults import kept_notice
from tasks.pipeline.records import Records, Status
from tasks.pipeline.rounds import kept_corpus
from tasks.pipeline.splits import Splits
from tasks.pipeline.stage import Cost, Stage, with_needs
from tasks.report.outcome import titles_of

log = logging.getLogger(__name__)


def all_stages(
    study: Study,
    until: int | None = None,
    workers: ShardWorkers = lambda: None,
    named: Collection[str] | None = (),
) -> list[Stage]:
    """Each comes after those that it waits for.

    `named` are those that the user has asked for. With None, the run folder is not read.
    """
    splits = Splits(study)
    earlier = list(splits.stages.values())
    tasks = {name: splits.held_out_stages(name) for name in study.tasks}
    if study.corpus:
        corpus = corpus_stage(study, study.corpus, tasks, workers)
        models = with_needs([corpus, *pretraining_stages(study, until, corpus)])
        if named is not None:
            corpus = kept_corpus(study, models, named) or corpus
        earlier.append(corpus)
        if tasks:
            earlier.append(overlap_stage(study, study.corpus, corpus, tasks, workers))
        earlier = with_needs([*earlier, *pretraining_stages(study, until, corpus)])
    results = result_stages(study, splits, {stage.name: stage for stage in earlier})
    has_report = study.corpus or any(stage.key for stage in results)
    return [*earlier, *results, *([_report(study, earlier, results)] if has_report else [])]


def _report(study: Study, earlier: Sequence[Stage], results: Sequence[Stage]) -> Stage:
    def build(folder: Path) -> list[Path]:
        from tasks.report.contents import report_files
        from tasks.report.method import Record

        records = {}
        for stage in with_needs(needs):
            record = read_record(study.output / stage.name)
            if record:  # the run has just checked the stage's settings against it
                records[stage.name] = Record(stage.settings, record.environment)
        contents = report_files(study, folder, records)
        for path in contents:
            if path.exists():
                raise UserError(f"bert-flax has no record of making {path}. Move or rename it.")
        for path, content in contents.items():
            files.write(path, content)
        log.info("report: %s", study.folder.report)
        return [path for path in contents if path.name not in REPORT_PAGES]

    sources = [stage for stage in earlier if stage.name in ("corpus", "overlap", "export")]
    fits = [stage for stage in results if stage.key and stage.key.is_whole]
    experiments = [stage for stage in results if stage.key and not stage.key.is_whole]
    needs = (*sources, *fits, *experiments)
    used = {need.name for fit in fits for need in fit.needs} & set(map(task_stage, study.tasks))
    tasks = [stage for stage in earlier if stage.name in used]
    settings: dict[str, object] = {
        "language": study.language,
        "stages": [stage.name for stage in needs],
        "notes": [task.note for task in study.tasks.values()],
        # As lists, since their order is that of the tables.
        "tasks": [list(pair) for pair in titles_of(study.tasks).items()],
        "systems": [list(pair) for pair in titles_of(study.systems).items()],
    }
    if not study.report_examples:
        settings["report_examples"] = False
    return Stage("report", build, settings, needs=(*needs, *tasks), cost=Cost.SUMMARY)


def study_status(study: Study) -> list[tuple[str, str, str]]:
    """Each stage's name, state and detail."""
    if notice := kept_notice(study):
        log.log(NOTICE, "%s", notice)
    records = Records(study.output)
    is_running = is_locked(study.output)
    rows: list[tuple[str, str, str]] = []
    for stage, (state, detail, _) in records.survey(all_stages(study)).items():
        is_under_way = is_running and records.is_begun(stage)
        rows.append((stage.name, "running" if is_under_way else state, detail or stage.unseen()))
    return rows


def fit_statuses(study: Study, keys: Sequence[FitKey]) -> dict[FitKey, Status]:
    """Whether each fit can predict. Its corpus, checkpoints and teacher may be gone."""
    stages = {stage.name: stage for stage in all_stages(study)}
    records = Records(study.output, needs_inputs=False)

    def status_of(key: FitKey) -> Status:
        stage = stages[key.stage]
        cause = records.record(stage) and records.stale_source(stage)
        if cause:
            return Status("stale", f"{cause}. Undo the change, or `bert-flax run` with --force")
        voters = filter(None, map(FitKey.of, study.systems[key.system].voters(key.task)))
        for fit in (*voters, key):
            system = study.systems[fit.system]
            loads = (*(system.needs() if system.reloads_needs else ()), task_stage(fit.task))
            status = _usable(records, stages[fit.stage], [stages[name] for name in loads])
            if status.state != "done":
                return status
        return Status("done")

    return {key: status_of(key) for key in keys}


def export_checkpoint(study: Study, step: int | None, folder: Path) -> int:
    """Export any kept checkpoint, by default the newest, even while training goes on."""
    if not study.bert:
        raise UserError("The config has no `bert` section.")
    if folder.exists() and (not folder.is_dir() or files.files_under(folder)):
        raise UserError(f"--output: {folder} is not empty.")
    kept = saved_steps(study.folder.bert)
    if not kept:
        raise UserError(f"{study.folder.bert} has no checkpoint yet.")
    step = kept[-1] if step is None else step
    records = Records(study.output, needs_inputs=False)
    bert = next(stage for stage in all_stages(study) if stage.name == "bert")
    if cause := records.stale_source(bert):
        raise UserError(f"{study.folder.bert} is not exported: {cause}.")
    state, detail, damaged = _usable(records, bert)
    if state == "stale":  # the card and the exported heads are taken from the config
        raise UserError(f"{study.folder.bert} was trained with another config: {detail}.")
    if touches(damaged, step) or {"model.json", "tokenizer.json"}.intersection(damaged):
        raise UserError(f"{detail}.")
    write_export(study, study.bert, step, folder)
    return step


def _usable(records: Records, stage: Stage, loads: Sequence[Stage] = ()) -> Status:
    """The status of a stage and of those that using it reads again. Damage comes with a remedy."""
    for part in (stage, *loads):
        status = records.folder_status(part)
        if status.state == "damaged" or (part is not stage and status.state == "missing"):
            fault = f"is damaged: {status.detail}" if status.detail else "is missing"
            remedy = _remedy(part, records.repair_from(part, status))
            return Status("damaged", f"{records.folder(part)} {fault}. {remedy}", status.damaged)
        if part is stage and status.state != "done":
            return status
    return Status("done")


def _remedy(stage: Stage, start: str | None) -> str:
    if stage.cost is not Cost.TRAINING:
        force = " with --force" if stage.cost is Cost.FIT and not start else ""
        return f"`bert-flax run`{force} builds it again"
    if start:
        return f"`bert-flax run CONFIG {stage.name}` mends it, from {start}"
    return "Put it back, or train it anew: remove that folder and `run --force`"
