"""The stage of one fit: a system on a task with a seed, its predictions and its scores."""

import contextlib
import dataclasses
import functools
import itertools
import json
import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.interop.hub import pin
from bert_flax.settings import ModelChoice
from tasks.config import Study
from tasks.data.stored import read_stored, write_jsonl
from tasks.data.task import Task
from tasks.inference.calibration import Calibration
from tasks.inference.model import Scores
from tasks.inference.segment.learning import learn_segmenter
from tasks.inference.segment.segmenter import write_segmenter
from tasks.kinds import Problem
from tasks.kinds.context import alone
from tasks.kinds.example import Example, Inputs, Labels
from tasks.layout import CARD, FitKey, ResultFolder, task_stage
from tasks.pipeline.stage import Cost, Input, Stage, settings_of
from tasks.pipeline.timing import timed_predict, timing_fit
from tasks.report.results import VERSION, read_scores
from tasks.systems.blend import BlendSystem, as_model, keep_logits
from tasks.systems.held_out import AS_WRITTEN, Answers, HeldOut, scores_by_style
from tasks.systems.neural import NeuralSystem, saved_progress
from tasks.systems.preparing import prepared
from tasks.systems.system import Fitted, System, Workspace, rate_checkpoint

log = logging.getLogger(__name__)

_NOT_WEIGHTS = ("__metadata__", "memory")  # `memory` is a tagger's pooled vectors


class Fit:
    """Fitting a system, and storing its model, its predictions and its scores."""

    def __init__(self, study: Study, run: Workspace, key: FitKey) -> None:
        self._study = study
        self._run = run
        self._key = key
        self._system = study.systems[key.system]
        self._config = study.tasks[key.task]
        self._folder = study.folder.fit(key)
        self._predictions = [self._folder.predictions("test"), self._folder.predictions("dev")]
        self._folds = pooled_folds(study, key)
        self._voters = self._system.voters(key.variant.name)
        system = self._resolved()
        rates = system.searched_rates() if isinstance(system, NeuralSystem) else ()
        paths = (rate_checkpoint(self._folder.checkpoint, number) for number in range(len(rates)))
        self._trials = [ResultFolder(path.parent) for path in paths]
        # The first seed chooses the rate for all.
        self._first = key._replace(seed=study.seed) if rates and key.seed != study.seed else None

    def stage(self, earlier: Mapping[str, Stage]) -> Stage:
        system = self._system
        kind = self._config.kind
        settings = settings_of(f"systems.{self._key.system}", self._resolved())
        settings["kind"] = kind.name
        if self._voters:
            settings["voters"] = self._voters
        # It decides how raw text is split into words, and which pieces a student keeps.
        start = system.start()
        if (self._key.is_whole and kind.labels_words) or (start and start.teacher):
            settings["language"] = self._study.language
        task = self._key.variant.name
        needs = (*system.needs(task), *(fold.stage for fold in self._folds), task_stage(task))
        cost = Cost.FIT if system.uses_devices else Cost.QUICK
        return Stage(
            self._key.stage,
            self._build,
            settings,
            inputs=self._inputs,
            needs=tuple(earlier[need] for need in needs),
            detect=self._detect,
            cost=Cost.SUMMARY if self._voters else cost,
            after=(earlier[self._first.stage],) if self._first else (),
            check=system.check,
            progress=self._progress,
            parts=self._parts,
            uses_devices=system.uses_devices,
            precision=system.device_precision(),
        )

    def _resolved(self) -> System:
        return self._system.resolve(self._config.kind)

    def _task(self) -> Task:
        return Task.open(self._study.folder.task(self._key.variant.name))

    def _inputs(self) -> dict[str, Input]:
        paths = self._system.outside_files()
        for path in paths:
            if not path.exists() or path.is_dir():
                raise UserError(f"systems.{self._key.system}: there is no file {path}.")
        return {f"systems.{self._key.system}.model": Input(paths)} if paths else {}

    def _detect(self) -> dict[str, str]:
        commit = pin(self._system) if isinstance(self._system, ModelChoice) else None
        return {f"systems.{self._key.system}.revision": commit} if commit else {}

    def _progress(self, folder: Path, damaged: Sequence[str]) -> str | None:
        if not damaged:
            return saved_progress(self._folder.checkpoint)
        only_predictions = all(folder / name in self._predictions for name in damaged)
        can_predict = not self._voters and self._folder.model.exists()
        return "its model" if only_predictions and can_predict else None

    def _parts(self, width: int) -> list[Callable[[], object]]:
        is_begun = self._folder.checkpoint.exists() or self._folder.scores.exists()
        if self._first or is_begun or width == 1:
            return []
        return [functools.partial(self._try_rate, number) for number in range(len(self._trials))]

    def _try_rate(self, number: int) -> None:
        self._run.turn_to(self._system)
        system = cast(NeuralSystem, self._resolved())
        with timing_fit(self._trials[number]):
            task = prepared(system, self._task(), self._run)
            system.try_rate(task, self._run, number, self._folder.checkpoint)

    def _build(self, _: Path) -> list[Path]:
        folder = self._folder
        task = self._task()
        if folder.scores.exists():  # only predictions were lost
            self._predict(self._resolved().load(folder.model, self._run), task, is_timed=False)
        else:
            self._score(self._fit(task), task)
        folder.checkpoint.unlink(missing_ok=True)
        for trial in self._trials:
            files.remove_folder(trial.path)
        return [folder.scores, *self._predictions, *self._saved_files()]

    def _fit(self, task: Task) -> Fitted:
        study = self._study
        folder = self._folder
        self._run.turn_to(self._system)
        chosen = read_scores(study, self._first)["details"] if self._first else {}
        with timing_fit(folder, self._trials):
            fitted = self._train(task, folder.checkpoint, chosen)
        fitted.save(folder.model)
        # `predict` and `bundle` take no variant's model.
        if self._key.is_whole and task.kind.labels_words:
            segmenter = learn_segmenter(study.language, self._config, task, study.data_dir)
            write_segmenter(segmenter, folder.model)
        return fitted

    def _train(self, task: Task, checkpoint: Path | None, chosen: Mapping[str, Any]) -> Fitted:
        """`chosen` are the details of an earlier fit, whose learning rate it takes."""
        system = self._resolved()
        task = prepared(system, task, self._run)
        if not isinstance(system, NeuralSystem):
            return system.fit(task, self._key.seed, self._run)
        rate = chosen.get("learning_rate", 0)
        return system.fit(task, self._key.seed, self._run, checkpoint, rate)

    def _held_out_answers(
        self, fitted: Fitted, task: Task, with_logits: bool
    ) -> dict[str, Answers]:
        held_out = HeldOut.of(task)
        fits: Iterable[Fitted] = [fitted]
        if len(fitted.cross_fitted or ()) > len(task.dev):  # a blend has its members' answers
            held_out = HeldOut(dataclasses.replace(task, dev=held_out.examples), {})
            with_logits = False
        elif self._system.made_from():  # what it is made from has trained on every item
            held_out = HeldOut(task, {})
        else:
            chosen = fitted.describe([example.inputs for example in task.dev])
            others = (self._train(fold, None, chosen) for fold in held_out.fold_tasks())
            fits = itertools.chain(fits, others)

        def logits(fit: Fitted, inputs: Sequence[Inputs]) -> list[Scores]:
            return as_model(fit, task.kind, task.labels).logits(inputs)

        answers = held_out.answers(fits, logits if with_logits else None)
        if fitted.cross_fitted:
            answers[AS_WRITTEN] = answers[AS_WRITTEN]._replace(predictions=fitted.cross_fitted)
        return answers

    def _calibrate(self, task: Task, answers: dict[str, Answers]) -> dict[str, Any]:
        """Store the calibration, and return the scores of the held-out items."""
        kind = task.kind
        curves = {
            name: Calibration.learn(kind, task.labels, answer.gold, answer.predictions)
            for name, answer in answers.items()
        }
        dataclasses.replace(curves.pop(AS_WRITTEN), typed=curves).save(self._folder.model)
        scores: dict[str, Any] = {"as_typed": scores_by_style(task, answers)} if task.styles else {}
        written = answers[AS_WRITTEN]
        if len(written.gold) > len(task.dev):
            scores["cross_fitted"] = kind.evaluate(written.gold, written.predicted)
        return scores

    def _score(self, fitted: Fitted, task: Task) -> None:
        predicted = self._predict(fitted, task, is_timed=True)
        gold = [example.labels for example in task.test]
        row = first_fields(self._key)
        row["test"] = task.kind.evaluate(gold, predicted["test"])
        if self._system.can_collapse and task.kind.has_collapsed(gold, predicted["test"]):
            row["collapsed"] = True
        if fitted.cross_fitted:
            predicted["dev"] = [answer.labels for answer in fitted.cross_fitted[: len(task.dev)]]
        row["dev"] = task.kind.evaluate([example.labels for example in task.dev], predicted["dev"])
        if self._folds:
            row["folds"] = fold_scores(self._study, self._folds)
        inputs = [example.inputs for example in task.test]
        row["details"] = fitted.describe(inputs)
        has_context = row["details"].get("context", False)
        # With folds, this model has trained on the test items.
        is_scored_alone = has_context and self._key.is_whole and not self._folds
        if is_scored_alone:
            row["without_context"] = task.kind.evaluate(gold, fitted.predict(alone(inputs)))

        # A blend that is added later could not work out cross-fitted logits.
        blends = (other for other in self._study.systems.values() if isinstance(other, BlendSystem))
        is_read = any(self._key.stage in blend.voters(task.name) for blend in blends)
        is_cross_fitted = task.cross_fits and self._key.is_whole and not self._voters
        keeps_logits = (is_read or is_cross_fitted) and task.kind.problem is not Problem.TREE
        answers = {}
        if self._key.is_whole:
            # Voters' models may have been removed, and a vote of their predictions still stands.
            with contextlib.suppress(*((UserError, FileNotFoundError) if self._voters else ())):
                answers = self._held_out_answers(fitted, task, keeps_logits)
                row |= self._calibrate(task, answers)
        row["size"] = self._size()
        if keeps_logits:
            dev = [example.inputs for example in task.dev]
            splits = [dev, inputs, alone(inputs)] if is_scored_alone else [dev, inputs]
            known = [answer for answer in answers.values() if answer.logits]
            keep_logits(fitted, task, splits, known, has_context, self._folder)
        files.write_json(self._folder.scores, row, version=VERSION)

        metric = task.kind.headlines[0]
        summary = f"dev {metric} {row['dev'][metric]:.2f}"
        for name, share in row["details"].get("coverage", {}).items():
            summary += f"; {name} covers {share:.1f}% of test words"
        log.info("%s on %s, seed %d: %s", row["system"], row["task"], row["seed"], summary)

    def _predict(self, fitted: Fitted, task: Task, is_timed: bool) -> dict[str, Sequence[Labels]]:
        """Store the predictions for test and dev, and return them."""
        predicted: dict[str, Sequence[Labels]] = {}
        for split, examples in (("test", task.test), ("dev", task.dev)):
            inputs = tuple(example.inputs for example in examples)
            if is_timed and split == "test":
                labels = timed_predict(fitted, inputs, self._folder)
            else:
                labels = fitted.predict(inputs)
            # This model has trained on these items, so it was only timed.
            if self._folds and split == "test":
                labels = pooled_labels(self._study, task, self._folds)
            write_jsonl(
                self._folder.predictions(split), task.kind, map(Example, alone(inputs), labels)
            )
            predicted[split] = labels
        return predicted

    def _saved_files(self) -> list[Path]:
        """The files in model/, except for the card, which is the user's to edit."""
        model = self._folder.model
        return [path for path in files.files_under(model) if path != model / CARD]

    def _size(self) -> dict[str, int | None]:
        """The `parameters` and `bytes` in model/, and the `embedding_bytes` that lie elsewhere."""
        system = self._system
        saved = self._saved_files()
        read = {
            path for need in system.needs() for path in self._study.folder.embedding_files(need)
        }
        if system.reloads_needs:
            read.update(system.outside_files())
        # flair keeps a model that was given by name in a cache of its own.
        is_unknown = system.reloads_needs and not read
        return {
            "parameters": sum(_parameters(path) for path in saved if path.suffix == ".safetensors"),
            "bytes": sum(files.size(path) for path in saved),
            "embedding_bytes": None if is_unknown else sum(files.size(path) for path in read),
        }


def _parameters(path: Path) -> int:
    """The number of floats in a safetensors file. Its integers only index sparse weights."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    arrays = (array for name, array in header.items() if name not in _NOT_WEIGHTS)
    return sum(math.prod(array["shape"]) for array in arrays if "F" in array["dtype"])


def pooled_folds(study: Study, key: FitKey) -> list[FitKey]:
    """The fits of the folds that this one pools, if there are any."""
    count = 0 if key.fold else study.tasks[key.task].folds or 0
    return [key._replace(fold=fold) for fold in range(1, count + 1)]


def pooled_labels(study: Study, task: Task, folds: Sequence[FitKey]) -> list[Labels]:
    """For each item of a cross-validated task, what the model of its fold has predicted."""
    paths = (study.folder.fit(fold).predictions("test") for fold in folds)
    stored = [iter(read_stored(path, task.kind)) for path in paths]
    return [next(stored[fold - 1]).labels for fold in task.folds]


def fold_scores(study: Study, folds: Sequence[FitKey]) -> list[dict[str, Any]]:
    rows = (read_scores(study, fold) for fold in folds)
    return [{key: row[key] for key in ("dev", "test", "details")} for row in rows]


def first_fields(key: FitKey) -> dict[str, Any]:
    return {"system": key.system, "task": key.variant.name, "seed": key.seed}
