"""Running a config: check everything, skip what is done, and build the rest in order."""

import contextlib
import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

from bert_flax import files
from bert_flax.engine import hosts
from bert_flax.errors import UserError, suggestion
from bert_flax.files import Path
from bert_flax.progress import LOGGERS, NOTICE
from tasks.config import Study
from tasks.layout import task_stage
from tasks.pipeline.comparison import collect_results
from tasks.pipeline.executors import Executor, LocalExecutor, MemoryNeeds
from tasks.pipeline.lock import locked
from tasks.pipeline.on_ray import RayExecutor
from tasks.pipeline.recorded_defaults import announce_once
from tasks.pipeline.records import Records
from tasks.pipeline.rounds import remember_round
from tasks.pipeline.runner import Runner
from tasks.pipeline.splits import is_at_hand
from tasks.pipeline.stage import Cost, Paused, Stage, with_needs
from tasks.pipeline.stages import all_stages
from tasks.report.cards import update_export_card, update_fit_card

log = logging.getLogger(__name__)


STAGES = ("corpus", "vocab", "bert", "export", "fasttext", "flair", "evaluate", "report")
# The section without which a stage does not exist, if it has another name. Every config has a
# language.
_SECTIONS = {"export": "bert", "evaluate": "systems", "report": "language"}


class _LogFile(logging.Handler):
    """Holds its lines back until there is work, so that an idle run changes no file."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%F %T"))
        self.has_work = False
        self._path = path
        self._lines: list[str] = []
        self._loggers = [logging.getLogger(name) for name in (*LOGGERS, "py.warnings")]

    def __enter__(self) -> None:
        for logger in self._loggers:
            logger.addHandler(self)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error:
            self.handle(logging.makeLogRecord({"levelname": "ERROR", "msg": repr(error)}))
        for logger in self._loggers:
            logger.removeHandler(self)
        self.flush()

    def emit(self, record: logging.LogRecord) -> None:
        self._lines.append(f"{self.format(record)}\n")
        if not files.is_remote(self._path):  # a bucket cannot append, and gets them at the end
            self.flush()

    def flush(self) -> None:
        if not (self.has_work and self._lines):
            return
        new = "".join(self._lines).encode(errors="backslashreplace")
        self._lines = []
        with contextlib.suppress(Exception):  # it must not stop the run or hide an error
            if files.is_remote(self._path):
                earlier = self._path.read_bytes() if self._path.exists() else b""
                files.write(self._path, earlier + new)
            else:
                with open(self._path, "ab") as file:
                    file.write(new)


def run_study(
    study: Study,
    names: Sequence[str] = (),
    *,
    until: int | None = None,
    force: bool = False,
    check_disk: Callable[[Study, Sequence[Stage], int | None], None],
    memory_needs: MemoryNeeds,
) -> dict[str, Any] | None:
    """Build the named stages, or all. Returns the content of results.json if the run evaluates.

    `check_disk` and `memory_needs` are the planner's estimates for the stages that are due.
    """
    if force:  # what is built anew is new work
        study = study.renewing(_stale_sources(study, names))
    executor: Executor = LocalExecutor(study, memory_needs)
    if study.cluster:
        executor = RayExecutor(study, study.cluster, memory_needs)
    log_file = _LogFile(study.folder.log)
    with contextlib.ExitStack() as lock, contextlib.closing(executor), log_file:
        everything = all_stages(study, until, executor.shard_workers, names)
        stages = _select(study, everything, names)
        if until is not None and not any(stage.name == "bert" for stage in stages):
            raise UserError("--until-step: this run does not pre-train a BERT.")
        _check_paths(study, everything, stages)
        here = [stage for stage in stages if not (study.cluster and stage.series)]
        if any(stage.uses_devices for stage in (stages if study.hosts else here)):
            hosts.start(None, study.hosts)
        on_fit = functools.partial(update_fit_card, study)
        runner = Runner(study.output, everything, stages, names, force, on_fit)
        evaluates = any(stage.key for stage in stages)
        origins = (system.lineage().origin for system in study.systems.values())
        if evaluates and study.bert and "bert" not in origins:
            log.warning(
                "No system fine-tunes the BERT that this config trains, so it is never evaluated. "
                "Add one under `systems`, as in `bert: {type: bert}`."
            )

        def start() -> None:
            pending = runner.check()
            if any(stage.uses_devices and stage in here for stage in pending):
                hosts.require(study.platform)
            check_disk(study, pending, until)
            executor.connect(pending)
            lock.enter_context(locked(study.output))
            files.remove_partial_files(study.output, recursive=False)
            log_file.has_work = bool(pending)
            announce_once(study)
            remember_round(study, filter(runner.will_replace, pending))

        def collect() -> dict[str, Any] | None:
            records = runner.records
            results = None
            if evaluates or runner.has_replaced or any(map(records.is_outdated, everything)):
                results = _update_summaries(study, runner, everything)
            _update_export_card(study, records, everything)
            for notice in filter(None, (stage.unseen() for stage in stages)):
                log.log(NOTICE, "%s", notice)
            records.checksums.save_if_worthwhile()
            return results if evaluates else None

        hosts.on_lead(start)
        try:
            runner.run(executor if hosts.is_alone() else None)
        except Paused as pause:
            log.log(NOTICE, "%s", pause)
        except BaseException:
            if hosts.is_lead():
                collect()  # the seeds that finished count, whatever became of the others
            raise
        if runner.skipped:
            log.log(NOTICE, "%d of %d stages were done already", runner.skipped, len(stages))
        return hosts.on_lead(collect)


def _stale_sources(study: Study, named: Sequence[str]) -> list[str]:
    """Which of the corpus, the vocabulary and the tasks are stale, if the run keeps any value."""
    if study.with_todays_defaults is study:
        return []
    records = Records(study.output)
    names = {"corpus", "vocab", *map(task_stage, study.tasks)}
    sources = [stage for stage in all_stages(study, named=named) if stage.name in names]
    states = records.survey(with_needs(sources))
    return [stage.name for stage in sources if states[stage].state == "stale"]


def _update_summaries(
    study: Study, runner: Runner, everything: list[Stage]
) -> dict[str, Any] | None:
    """Remove the summaries that are out of date, then update results.json and return it."""
    results = [stage for stage in everything if stage.key]
    statuses = runner.records.survey(with_needs(results))
    finished = [stage for stage in results if statuses[stage].state == "done"]
    for stage in (stage for stage in everything if stage.cost is Cost.SUMMARY):
        lacks_results = stage.name == "report" and finished != results
        if lacks_results or runner.records.folder_status(stage).state == "missing":
            runner.withdraw(stage)
    return collect_results(study, [stage.key for stage in finished if stage.key])


def _update_export_card(study: Study, records: Records, everything: list[Stage]) -> None:
    export = next((stage for stage in everything if stage.name == "export"), None)
    if not (export and study.folder.model_card.exists()):
        return
    fits = {stage: stage.key for stage in everything if stage.key and export in stage.needs}
    statuses = records.survey(with_needs([export, *fits]))
    if statuses[export].state == "done":
        done = [key for fit, key in fits.items() if key.is_whole and statuses[fit].state == "done"]
        update_export_card(study, done)


def _select(study: Study, everything: list[Stage], names: Sequence[str]) -> list[Stage]:
    for name in names:
        if name not in STAGES:
            raise UserError(f"There is no stage `{name}`. {suggestion(name, STAGES)}")
        section = _SECTIONS.get(name, name)
        if not (getattr(study, section) or any(stage.name == name for stage in everything)):
            raise UserError(f"The stage `{name}` needs a `{section}` section in the config.")
    if not everything:
        raise UserError("There is nothing to run: the config has neither `corpus` nor `tasks`.")
    wanted = [stage for stage in everything if not names or _is_named(study, stage, names)]
    needed = set(with_needs(wanted))
    corpus = next((stage for stage in needed if stage.name == "corpus"), None)
    # A corpus that is built already does not need the tasks, whose files may be elsewhere.
    if corpus and corpus.after and Records(study.output).folder_status(corpus).state != "done":
        needed.update(with_needs(corpus.after))
    return [stage for stage in everything if stage in needed]


def _is_named(study: Study, stage: Stage, names: Sequence[str]) -> bool:
    if stage.name == "overlap" and "corpus" in names:  # only if this machine has the tasks' data
        absent = [name for name in study.tasks if not is_at_hand(study, name)]
        if absent and "report" not in names:
            message = "The overlap check waits for a full run: the data of %s is not at hand."
            log.log(NOTICE, message, ", ".join(absent))
        return not absent
    return ("evaluate" if stage.key else stage.name) in names


def _check_paths(study: Study, everything: list[Stage], selected: list[Stage]) -> None:
    """Refuse inputs that the run could move, and the user's files where it writes its own."""
    for path in (study.folder.results, study.folder.checksums):
        if path.exists() and not files.may_be_our_json(path):
            raise UserError(f"{path} was not written by bert-flax. Move it, or change `output`.")
    written = {study.folder.old, *(study.output / stage.name for stage in everything)}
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
        for key, given in () if stage.key else inputs.items():
            inside = [path for path in given.paths if written.intersection(path.parents)]
            if inside:
                raise UserError(
                    f"{key}: {inside[0]} lies in a folder that this run writes to. Keep inputs and "
                    "`output` apart."
                )
