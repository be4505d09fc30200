"""The stages of the comparison: the fits, and those that only score or pool predictions."""

import contextlib
import logging
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.config import Study
from tasks.data.predicted import read_predicted
from tasks.data.stored import read_stored, write_jsonl
from tasks.data.task import Task
from tasks.kinds.context import alone
from tasks.kinds.example import Example, Labels
from tasks.layout import FitKey, Labelling, more_test_stage, task_stage
from tasks.pipeline.fits import Fit, first_fields, fold_scores, pooled_folds, pooled_labels
from tasks.pipeline.labelling import labelling_stage
from tasks.pipeline.splits import Splits
from tasks.pipeline.stage import Cost, Stage, input_files
from tasks.report.results import VERSION, note_on, read_scores
from tasks.systems.members import StoredFit
from tasks.systems.predictions import PredictionsSystem
from tasks.systems.system import Workspace

log = logging.getLogger(__name__)


def result_stages(study: Study, splits: Splits, earlier: Mapping[str, Stage]) -> list[Stage]:
    """The fits and what scores them, with a teacher's labelling before its first student."""
    run = Workspace(study.output)
    known = dict(earlier)
    for key in _keys(study):
        system = study.systems[key.system]
        if isinstance(system, PredictionsSystem):
            known[key.stage] = _predictions_stage(study, system, key, splits)
        elif key.test:
            known[key.stage] = _more_test_stage(study, run, key, key.test, known)
        elif task_stage(key.variant.name) not in known:
            known[key.stage] = _pooling_stage(study, key, known)
        else:
            for labelling in map(Labelling.of, system.needs(key.variant.name)):
                if labelling and labelling.stage not in known:
                    known[labelling.stage] = labelling_stage(study, run, labelling, known)
            known[key.stage] = Fit(study, run, key).stage(known)
    return list(known.values())[len(earlier) :]


def _keys(study: Study) -> Iterator[FitKey]:
    for name in study.in_order():
        system = study.systems[name]
        for task in study.tasks_of(system):
            seeds = study.seeds_of(system, task)
            for variant in study.variants_of(task, system):
                yield from (variant.fit(name, seed) for seed in seeds)
            for test in study.more_tests_of(task, system):
                yield from (FitKey(name, task, seed, test=test) for seed in seeds)


def _more_test_stage(
    study: Study, run: Workspace, key: FitKey, test: str, earlier: Mapping[str, Stage]
) -> Stage:
    system = study.systems[key.system]
    fit = key._replace(test=None)

    def build(_: Path) -> None:
        model = StoredFit(fit, system, study.folder.fit(fit)).model(f"`more_tests.{test}`")
        run.turn_to(system)
        examples = _stored_test(study, key)
        fitted = study.system_for(key.system, key.task).load(model, run)
        _store(study, key, examples, fitted.predict([example.inputs for example in examples]))

    needs = (earlier[fit.stage], earlier[more_test_stage(key.task, test)])
    voters = (voter.system for voter in map(FitKey.of, system.voters(key.task)) if voter)
    uses_devices = any(study.systems[name].uses_devices for name in (key.system, *voters))
    return Stage(key.stage, build, needs=needs, cost=Cost.SUMMARY, uses_devices=uses_devices)


def _pooling_stage(study: Study, key: FitKey, earlier: Mapping[str, Stage]) -> Stage:
    """A point on the learning curve of a cross-validated task."""
    folds = pooled_folds(study, key)

    def build(_: Path) -> None:
        task = Task.open(study.folder.task(key.task))
        rows = fold_scores(study, folds)
        dev = {name: statistics.mean(row["dev"][name] for row in rows) for name in rows[0]["dev"]}
        _store(study, key, task.test, pooled_labels(study, task, folds), dev=dev, folds=rows)

    needs = (earlier[task_stage(key.task)], *(earlier[fold.stage] for fold in folds))
    return Stage(key.stage, build, needs=needs, cost=Cost.SUMMARY)


def _predictions_stage(study: Study, tool: PredictionsSystem, key: FitKey, splits: Splits) -> Stage:
    name = f"{key.task}/{key.test}" if key.test else key.task
    setting = f"systems.{key.system}.files.{name}"
    path = tool.files[name][key.seed - study.seed]

    def read(task: Task, test: list[Example], warnings: list[str]) -> list[Labels]:
        try:
            return read_predicted(path, test, task, study.tasks[key.task], warnings)
        except UserError as error:
            raise UserError(f"{setting}: {error}") from None

    def check() -> None:
        task = splits.task(key.task)
        warnings: list[str] = []
        read(task, splits.more_test(task, key.test, []) if key.test else task.test, warnings)
        for warning in warnings:
            log.warning("%s: %s", setting, warning)

    def build(_: Path) -> None:
        test = _stored_test(study, key)
        _store(study, key, test, read(Task.open(study.folder.task(key.task)), test, []))

    need = more_test_stage(key.task, key.test) if key.test else task_stage(key.task)
    return Stage(
        key.stage,
        build,
        {f"systems.{key.system}.type": tool.type},
        inputs=lambda: input_files({setting: path}),
        needs=(splits.stages[need],),
        check=check,
    )


def _stored_test(study: Study, key: FitKey) -> list[Example]:
    if not key.test:
        return Task.open(study.folder.task(key.task)).test
    return read_stored(study.folder.more_test(key.task, key.test), study.tasks[key.task].kind)


def _store(
    study: Study, key: FitKey, test: Sequence[Example], predicted: Sequence[Labels], **others: Any
) -> None:
    kind = study.tasks[key.task].kind
    folder = study.folder.fit(key)
    inputs, gold = zip(*test, strict=True)
    write_jsonl(folder.predictions("test"), kind, map(Example, alone(inputs), predicted))
    row = first_fields(key) | {"test": kind.evaluate(gold, predicted), **others, "details": {}}
    files.write_json(folder.scores, row, version=VERSION)


def collect_results(study: Study, finished: Sequence[FitKey]) -> dict[str, Any] | None:
    """Gather the scores of the finished seeds into results.json."""
    rows: dict[FitKey, dict[str, Any]] = {}
    for key in finished:
        run = read_scores(study, key)
        whole = rows.get(FitKey(key.system, key.task, key.seed), {})
        if key.is_whole:
            note = note_on(study, key.task)
            rows[key] = {**run, "note": note} if note else run
        elif key.test:
            whole.setdefault("more_tests", {})[key.test] = run["test"]
        elif not key.fold:
            scores = {"dev": run["dev"], "test": run["test"]}
            whole.setdefault("train_sizes", {})[str(key.size)] = scores
    results = {
        "tasks": {name: {"kind": task.kind.name} for name, task in study.tasks.items()},
        "runs": list(rows.values()),
    }
    path = study.folder.results
    stored = None
    with contextlib.suppress(FileNotFoundError, files.Damaged):
        stored = files.read_json(path, version=VERSION)
    if (rows or path.exists()) and stored != results:
        files.write_json(path, results, version=VERSION)
    return results if rows else None
