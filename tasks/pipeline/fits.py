"""The stages of the comparison: a fit for each system, task and seed."""

import contextlib
import dataclasses
import json
import logging
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bert_flax import files, text
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.interop.hub import pin
from bert_flax.settings import ModelChoice
from tasks.config import Study
from tasks.data.predicted import read_predicted
from tasks.data.stored import read_stored, write_jsonl
from tasks.data.task import Task
from tasks.inference.calibration import Calibration
from tasks.inference.segment.learning import learn_segmenter, write_segmenter
from tasks.kinds import Kind
from tasks.kinds.example import Example, Labels
from tasks.layout import (
    MODEL,
    TIMING,
    Labelling,
    MoreResult,
    Result,
    ResultFolder,
    RunFolder,
    Variant,
    more_test_stage,
    task_stage,
)
from tasks.pipeline.cards import CARD_RECORD, FIT_CARD, update_fit_card
from tasks.pipeline.labelling import labelling_stage
from tasks.pipeline.splits import Splits, input_files
from tasks.pipeline.stage import Stage, settings_of
from tasks.report.results import VERSION, note_on, read_scores, timed_predict, timing_fit
from tasks.systems.neural import rate_checkpoint, saved_progress
from tasks.systems.predictions import PredictionsSystem
from tasks.systems.system import Fitted, System, Workspace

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


_NOT_WEIGHTS = ("__metadata__", "memory")  # `memory` is a tagger's pooled vectors


def saved_files(folder: ResultFolder) -> list[Path]:
    """The files in model/, except for the card, which is the user's to edit."""
    return [path for path in files.files_under(folder.model) if path != folder.path / FIT_CARD]


def model_size(system: System, folder: ResultFolder, run: RunFolder) -> dict[str, int | None]:
    """The `parameters` and `bytes` in model/, and the `embedding_bytes` that it reads elsewhere."""
    saved = saved_files(folder)
    return {
        "parameters": sum(_parameters(path) for path in saved if path.suffix == ".safetensors"),
        "bytes": sum(path.stat().length for path in saved),
        "embedding_bytes": _embedding_bytes(system, run),
    }


def _embedding_bytes(system: System, run: RunFolder) -> int | None:
    paths = [path for need in system.needs() for path in run.embedding_files(need)]
    if system.reloads_needs:
        paths += system.outside_files()
        if not paths:  # flair keeps a model that was given by name in a cache of its own
            return None
    return sum(path.stat().length for path in set(paths))


def _parameters(path: Path) -> int:
    """The number of floats in a safetensors file. Its integers only index sparse weights."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    arrays = (array for name, array in header.items() if name not in _NOT_WEIGHTS)
    return sum(math.prod(array["shape"]) for array in arrays if "F" in array["dtype"])


def result_stages(study: Study, splits: Splits, earlier: dict[str, Stage]) -> list[Stage]:
    """The fits and what scores them, with a teacher's labelling before its first student."""
    run, known = Workspace(study.output), dict(earlier)
    for result in _results(study):
        system = study.systems[result.system]
        if isinstance(system, PredictionsSystem):
            known[result.stage] = predictions_stage(study, system, result, splits)
        elif isinstance(result, MoreResult):
            known[result.stage] = more_result_stage(study, run, result, known)
        elif task_stage(result.task) not in known:
            known[result.stage] = pooling_stage(study, result, known)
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
    folds = fold_results(study, result)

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
            row["folds"] = fold_scores(study, folds)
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
                predicted = pooled_labels(study, task, folds)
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
