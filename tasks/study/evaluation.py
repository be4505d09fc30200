"""The stages of the comparison: a fit for each system, task and seed."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator, Sequence
from typing import Any

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.interop.hub import pin
from bert_flax.settings import ModelChoice
from tasks.datasets.jsonl import write_jsonl
from tasks.datasets.task import Task
from tasks.kinds import Kind
from tasks.labels.example import Example, Labels
from tasks.segmentation.stored import learn_segmenter, write_segmenter
from tasks.serving.calibration import Calibration
from tasks.study import rescoring
from tasks.study.cards import CARD_RECORD, FIT_CARD, update_fit_card
from tasks.study.config import Study
from tasks.study.labelling import labelling_stage
from tasks.study.layout import (
    MODEL,
    TIMING,
    Labelling,
    MoreResult,
    Result,
    ResultFolder,
    Variant,
    task_stage,
)
from tasks.study.scores import VERSION, note_on, read_scores
from tasks.study.sizes import model_size, saved_files
from tasks.study.splits import Splits
from tasks.study.stage import Stage, settings_of
from tasks.study.timing import timed_predict, timing_fit
from tasks.systems.fitting.checkpoints import rate_checkpoint, saved_progress
from tasks.systems.predictions import PredictionsSystem
from tasks.systems.system import Fitted, Workspace

log = logging.getLogger(__name__)


def result_stages(study: Study, splits: Splits, earlier: dict[str, Stage]) -> list[Stage]:
    """The fits and what scores them, with a teacher's labelling before its first student."""
    run, known = Workspace(study.output), dict(earlier)
    for result in _results(study):
        system = study.systems[result.system]
        if isinstance(system, PredictionsSystem):
            known[result.stage] = rescoring.predictions_stage(study, system, result, splits)
        elif isinstance(result, MoreResult):
            known[result.stage] = rescoring.more_result_stage(study, run, result, known)
        elif task_stage(result.task) not in known:
            known[result.stage] = rescoring.pooling_stage(study, result, known)
        else:
            for need in system.taught_by(result.task):
                if need not in known and (labelling := Labelling.of(need)):
                    known[need] = labelling_stage(study, run, labelling, known)
            known[result.stage] = _fit(study, run, result, known)
    return list(known.values())[len(earlier) :]


def _results(study: Study) -> Iterator[Result | MoreResult]:
    for name in study.in_order():
        for task in study.tasks_of(system := study.systems[name]):
            seeds = study.seeds_of(system, task)
            for variant in study.variants_of(task, system):
                yield from (Result(name, variant.name, seed) for seed in seeds)
            for test in study.more_tests_of(task, system):
                yield from (MoreResult(name, task, test, seed) for seed in seeds)


def _fit(study: Study, run: Workspace, result: Result, earlier: dict[str, Stage]) -> Stage:
    name, task_name, seed = result
    system, folder = study.systems[name], study.folder.result(result.stage)
    predictions = [folder.predictions("test"), folder.predictions("dev")]
    rates = study.system_for(name, task_name).searched_rates()
    # The first seed chooses the rate for all.
    first = earlier.get(result._replace(seed=study.seed).stage) if rates else None
    trials = [ResultFolder(rate_checkpoint(folder.checkpoint, n).parent) for n in range(len(rates))]
    config, is_whole = study.tasks[Variant.of(task_name).task], task_name in study.tasks
    folds = rescoring.fold_results(study, result)

    def build(_: Path) -> list[Path]:
        task = Task.open(study.folder.task(task_name))
        if folder.scores.exists():  # only predictions were lost
            predict(system.resolved(config.kind).load(folder.model, run), task, is_timed=False)
        else:
            fit(task)
        folder.checkpoint.unlink(missing_ok=True)
        for trial in trials:
            files.remove_folder(trial.path)
        return [folder.scores, *predictions, *saved_files(folder)]

    def count_parts(width: int) -> int:
        is_begun = folder.checkpoint.exists() or folder.scores.exists()
        return 0 if first or is_begun or width == 1 else len(rates)

    def try_rate(_: Path, number: int, count: int) -> None:
        run.turn_to(system)
        task = dataclasses.replace(Task.open(study.folder.task(task_name)), test=[])
        with timing_fit(trials[number]):
            system.resolved(config.kind).try_rate(task, run, number, folder.checkpoint)

    def fit(task: Task) -> None:
        run.turn_to(system)
        chosen = read_scores(study, first.name)["details"] if first else {}
        without_test = dataclasses.replace(task, test=[])
        with timing_fit(folder, trials):
            resolved = system.resolved(config.kind)
            fitted = resolved.fit_or_resume(without_test, seed, run, folder.checkpoint, chosen)
        fitted.save(folder.model)
        if is_whole:  # `predict` and `bundle` take no variant's model
            if task.kind.labels_words:
                segmenter = learn_segmenter(study.language, config, task, study.data_dir)
                write_segmenter(segmenter, folder.model)
            # Voters' models may have been removed, and a vote of their predictions still stands.
            with contextlib.suppress(*((UserError, FileNotFoundError) if voters else ())):
                Calibration.on_dev(fitted, task).save(folder.model)
        row: dict[str, Any] = {"system": name, "task": task_name, "seed": seed}
        for split, (gold, predicted) in predict(fitted, task, is_timed=True).items():
            row[split] = task.kind.evaluate(gold, predicted)
            if split == "test" and system.can_collapse and task.kind.has_collapsed(gold, predicted):
                row["collapsed"] = True
        if folds:
            row["folds"] = rescoring.fold_scores(study, folds)
        row["details"] = fitted.describe([example.inputs for example in task.test])
        row["size"] = model_size(system, folder, study.folder)
        files.write_json(folder.scores, row, version=VERSION)
        log.info("%s on %s, seed %d: %s", name, task_name, seed, _summary(task.kind, row))

    def predict(
        fitted: Fitted, task: Task, is_timed: bool
    ) -> dict[str, tuple[Sequence[Labels], Sequence[Labels]]]:
        """Store the predictions for test and dev, and return the gold and predicted labels."""
        labels: dict[str, tuple[Sequence[Labels], Sequence[Labels]]] = {}
        for split, examples in (("test", task.test), ("dev", task.dev)):
            inputs, gold = zip(*examples, strict=True)
            if is_timed and split == "test":
                predicted = timed_predict(fitted, inputs, folder)
            else:
                predicted = fitted.predict(inputs)
            # This model has trained on these items, so it was only timed.
            if folds and split == "test":
                predicted = rescoring.pooled_labels(study, task, folds)
            write_jsonl(folder.predictions(split), task.kind, map(Example, inputs, predicted))
            labels[split] = gold, predicted
        return labels

    def mends_from(_: Path, damaged: Sequence[str]) -> str | None:
        only_predictions = damaged and all(folder.path / name in predictions for name in damaged)
        return "its model" if only_predictions and not voters and folder.model.exists() else None

    def inputs() -> dict[str, list[Path]]:
        outside = system.outside_files()
        if absent := next((path for path in outside if not path.exists() or path.is_dir()), None):
            raise UserError(f"systems.{name}: there is no file {absent}.")
        return {f"systems.{name}.model": outside} if outside else {}

    def detect() -> dict[str, str]:
        commit = pin(system) if isinstance(system, ModelChoice) else None
        return {f"systems.{name}.revision": commit} if commit else {}

    voters = system.voters(task_name)
    settings = settings_of(f"systems.{name}", system.resolved(config.kind))
    settings["kind"] = config.kind.name
    if voters:
        settings["voters"] = voters
    # It decides how raw text is split into words, and which pieces a student keeps.
    if (is_whole and config.kind.labels_words) or getattr(system, "layers", None):
        settings["language"] = study.language
    others = (*voters, *system.taught_by(task_name), *(fold.stage for fold in folds))
    vectors = system.needs() if system.reloads_needs else ()
    return Stage(
        result.stage,
        build,
        settings,
        detect=detect,
        inputs=inputs,
        needs=tuple(earlier[need] for need in (*system.needs(), *others, task_stage(task_name))),
        is_read=lambda name: not name.startswith(f"{MODEL}/"),
        removable=MODEL,  # it is large, and the scores stand without it
        extras=(CARD_RECORD,),
        # The last pattern is only for records of format 1.
        unchecked=(TIMING, FIT_CARD, f"{MODEL}/*"),
        loads=tuple(earlier[need] for need in (*vectors, task_stage(task_name))),
        after=(first,) if first else (),
        count_parts=count_parts,
        build_part=try_rate,
        check=system.check,
        progress=lambda _: saved_progress(folder.checkpoint),
        mends_from=mends_from,
        afterwards=lambda: update_fit_card(study, result) if is_whole else None,
        is_fitted=system.uses_devices,
        is_disposable=bool(voters),
        uses_devices=system.uses_devices,
        precision=getattr(system, "precision", None),
    )


def _summary(kind: Kind, row: dict[str, Any]) -> str:
    metric, coverage = kind.headlines[0], row["details"].get("coverage", {})
    covered = (f"; {name} covers {share:.1f}% of test words" for name, share in coverage.items())
    return f"dev {metric} {row['dev'][metric]:.2f}{''.join(covered)}"


def collect_results(study: Study, finished: list[Stage]) -> dict[str, Any] | None:
    """Gather the scores of the finished seeds into results.json."""
    rows: dict[Result, dict[str, Any]] = {}
    for stage in finished:
        run, more = read_scores(study, stage.name), MoreResult.of(stage.name)
        task, size, fold = Variant.of(run["task"])
        whole = Result(run["system"], task, run["seed"])
        if more:
            rows.get(whole, {}).setdefault("more_tests", {})[more.test] = run["test"]
        elif size and not fold:
            scores = {"dev": run["dev"], "test": run["test"]}
            rows.get(whole, {}).setdefault("train_sizes", {})[str(size)] = scores
        elif not fold:
            rows[whole] = {**run, "note": note} if (note := note_on(study, task)) else run
    runs = list(rows.values())
    results = {
        "tasks": {name: {"kind": t.kind.name} for name, t in study.tasks.items()},
        "runs": runs,
    }
    path = study.folder.results
    stored = None
    with contextlib.suppress(FileNotFoundError, files.Damaged):
        stored = files.read_json(path, version=VERSION)
    if (runs or path.exists()) and stored != results:
        files.write_json(path, results, version=VERSION)
    return results if runs else None
