"""Stages that score without fitting: further test sets, pooled folds and others' predictions."""

import logging
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from bert_flax import files, text
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.datasets.jsonl import write_jsonl
from tasks.datasets.predicted import read_predicted
from tasks.datasets.stored import read_stored
from tasks.datasets.task import Task
from tasks.labels.example import Example, Labels
from tasks.study.config import Study
from tasks.study.layout import MoreResult, Result, Variant, more_test_stage, task_stage
from tasks.study.scores import VERSION, read_scores
from tasks.study.splits import Splits, input_files
from tasks.study.stage import Stage
from tasks.systems.predictions import PredictionsSystem
from tasks.systems.system import Workspace

log = logging.getLogger(__name__)


def more_result_stage(
    study: Study, run: Workspace, result: MoreResult, earlier: Mapping[str, Stage]
) -> Stage:
    system, fit = study.systems[result.system], Result(result.system, result.task, result.seed)

    def build(_: Path) -> None:
        if not (model := study.folder.result(fit.stage).model).exists():
            raise UserError(
                f"{model} is missing, and `more_tests.{result.test}` needs it. "
                f"Remove {model.parent}, and run again."
            )
        run.turn_to(system)
        test = _stored_test(study, result)
        fitted = study.system_for(result.system, result.task).load(model, run)
        _store(study, result, test, fitted.predict([example.inputs for example in test]))

    return Stage(
        result.stage,
        build,
        needs=(earlier[fit.stage], earlier[more_test_stage(result.task, result.test)]),
        is_disposable=True,
        uses_devices=system.uses_devices,
    )


def fold_results(study: Study, result: Result) -> list[Result]:
    """The fits of the folds that this result pools, if there are any."""
    variant = Variant.of(result.task)
    count = 0 if variant.fold else study.tasks[variant.task].folds or 0
    return [result._replace(task=variant._replace(fold=n + 1).name) for n in range(count)]


def pooled_labels(study: Study, task: Task, folds: Sequence[Result]) -> list[Labels]:
    """For each item of a cross-validated task, what the model of its fold has predicted."""
    paths = (study.folder.result(fold.stage).predictions("test") for fold in folds)
    stored = [iter(read_stored(path, task.kind)) for path in paths]
    return [next(stored[fold - 1]).labels for fold in task.folds]


def fold_scores(study: Study, folds: Sequence[Result]) -> list[dict[str, Any]]:
    rows = (read_scores(study, fold.stage) for fold in folds)
    return [{"dev": row["dev"], "test": row["test"]} for row in rows]


def pooling_stage(study: Study, result: Result, earlier: Mapping[str, Stage]) -> Stage:
    """A point on the learning curve of a cross-validated task."""
    folds, name = fold_results(study, result), Variant.of(result.task).task

    def build(_: Path) -> None:
        task, rows = Task.open(study.folder.task(name)), fold_scores(study, folds)
        dev = {key: statistics.mean(row["dev"][key] for row in rows) for key in rows[0]["dev"]}
        _store(study, result, task.test, pooled_labels(study, task, folds), dev=dev, folds=rows)

    needs = (task_stage(name), *(fold.stage for fold in folds))
    return Stage(
        result.stage, build, needs=tuple(map(earlier.__getitem__, needs)), is_disposable=True
    )


def predictions_stage(
    study: Study, system: PredictionsSystem, result: Result | MoreResult, splits: Splits
) -> Stage:
    more = result.test if isinstance(result, MoreResult) else None
    name = f"{result.task}/{more}" if more else result.task
    key = f"systems.{result.system}.files.{name}"
    path = system.files[name][result.seed - study.seed]
    stage = more_test_stage(result.task, more) if more else task_stage(result.task)

    def read(task: Task, test: list[Example], warnings: list[str]) -> list[Labels]:
        try:
            return read_predicted(path, test, task, study.tasks[result.task], warnings)
        except UserError as error:
            raise UserError(f"{key}: {error}") from None

    def check() -> None:
        task, warnings = splits.task(result.task), list[str]()
        read(task, splits.more_test(task, more, []) if more else task.test, warnings)
        for warning in warnings:
            log.warning("%s: %s", key, warning)

    def build(_: Path) -> None:
        task, test = Task.open(study.folder.task(result.task)), _stored_test(study, result)
        _store(study, result, test, read(task, test, []))

    return Stage(
        result.stage,
        build,
        {f"systems.{result.system}.type": system.type},
        inputs=lambda: input_files({key: path}),
        format_of=lambda key, path: text.suffix(path),
        needs=(splits.stages[stage],),
        check=check,
    )


def _stored_test(study: Study, result: Result | MoreResult) -> list[Example]:
    if isinstance(result, Result):
        return Task.open(study.folder.task(result.task)).test
    path = study.folder.more_test(result.task, result.test)
    return read_stored(path, study.tasks[result.task].kind)


def _store(
    study: Study,
    result: Result | MoreResult,
    test: Sequence[Example],
    predicted: Sequence[Labels],
    **others: Any,
) -> None:
    kind, folder = study.tasks[Variant.of(result.task).task].kind, study.folder.result(result.stage)
    inputs, gold = zip(*test, strict=True)
    write_jsonl(folder.predictions("test"), kind, map(Example, inputs, predicted))
    row = {"system": result.system, "task": result.task, "seed": result.seed}
    row |= {"test": kind.evaluate(gold, predicted), **others, "details": {}}
    files.write_json(folder.scores, row, version=VERSION)
