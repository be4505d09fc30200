"""What each fit has stored: its scores, its predictions, and what it cost."""

import contextlib
import math
import statistics
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from bert_flax import files
from bert_flax.interop.hub import model_folder
from bert_flax.interop.source import read_shape
from bert_flax.pretraining.config import BertConfig
from tasks.config import Study
from tasks.data.stored import read_stored
from tasks.data.task import VERSION as TASK_VERSION
from tasks.data.task import Task
from tasks.kinds.example import Labels
from tasks.kinds.kind import Kind
from tasks.layout import FitKey, ResultFolder
from tasks.report.parts import UNSCORED, metric_name, spread

VERSION = 1  # of scores.json and results.json
_TIMING_VERSION = 1

Row = dict[str, Any]  # a fit's scores.json, which is also its row of results.json


class Run(NamedTuple):
    """One seed of a system, on one test set."""

    row: Row
    predicted: list[Labels]


def read_scores(study: Study, key: FitKey) -> Row:
    return files.read_json(study.folder.fit(key).scores, version=VERSION)


def read_run(study: Study, key: FitKey) -> Run:
    stored = read_stored(study.folder.fit(key).predictions("test"), study.tasks[key.task].kind)
    return Run(read_scores(study, key), [example.labels for example in stored])


def dev_score(row: Row, metric: str, rivals: Iterable[Row] = ()) -> float:
    """The dev score that a fit is ranked by. With folds it is their mean, which varies less.

    Otherwise it is the cross-fitted one, if the fit and all its `rivals` have that.
    """
    if "folds" not in row and are_cross_fitted([row, *rivals]):
        return row["cross_fitted"][metric]
    return statistics.mean(fit["dev"][metric] for fit in row.get("folds") or [row])


def are_cross_fitted(rows: Iterable[Row]) -> bool:
    return all("cross_fitted" in row for row in rows if "dev" in row)


def score_without(task: Task, runs: Sequence[Run], copies: Sequence[int]) -> str:
    """The headline score of these seeds, on the test items that are not among `copies`."""
    kept = sorted(set(range(len(task.test))).difference(copies))
    if not kept:
        return UNSCORED
    gold = [task.test[index].labels for index in kept]
    return spread([task.kind.headline(gold, [run.predicted[n] for n in kept]) for run in runs])


def note_on(study: Study, task: str) -> str | None:
    """The config's note, and any on how the splits came about."""
    notes = [study.tasks[task].note]
    # The file may be lost or damaged, if the run stopped before repairing it.
    with contextlib.suppress(FileNotFoundError, files.Damaged):
        path = study.folder.task(task) / "task.json"
        notes.append(files.read_json(path, version=TASK_VERSION).get("note"))
    return " ".join(filter(None, notes)) or None


def exported_bert(study: Study, config: BertConfig) -> BertConfig:
    """The config with the shape that was trained. A warm start's is not in it."""
    if not config.init:
        return config
    with model_folder(str(study.folder.export), weights=False) as folder:
        return config.model_copy(update={"model": read_shape("export", folder).config})


def mixes_in_linear(rows: Sequence[Row]) -> bool:
    return any(row["details"].get("linear_weight") for row in rows)


def linear_note(rows: Sequence[Row], kind: Kind, system: str, task: str) -> str | None:
    """What its linear part does for a system on a task, or None if it has no such part."""
    if not all("linear_weight" in row["details"] for row in rows):
        return None
    metric = kind.headlines[0]
    model = "a perceptron" if kind.labels_words else "an SVM"
    if not mixes_in_linear(rows):
        return f"On {task}, dev gave no weight to the linear part of {system}, {model}."
    weights = [row["details"]["linear_weight"] for row in rows]
    weight = " to ".join(dict.fromkeys(f"{end(weights):.2g}" for end in (min, max)))
    mixed = statistics.mean(row["dev"][metric] for row in rows)
    alone = statistics.mean(row["details"]["dev_without_linear"] for row in rows)
    return (
        f"On {task}, {system} has a linear part: the scores of {model} are mixed into the "
        f"encoder's, with a weight of {weight} out of 1 that dev chose. Its {metric_name(metric)} "
        f"on dev is {mixed:.2f} with that part and {alone:.2f} without."
    )


def context_note(rows: Sequence[Row], kind: Kind, system: str, task: str) -> str | None:
    """Whether a system read neighbouring sentences, or None if it was not asked to."""
    if not all("context" in row["details"] for row in rows):
        return None
    if "folds" in rows[0]:
        return f"On {task}, {system} reads neighbouring sentences in each fold whose dev gained."
    if not any(row["details"]["context"] for row in rows):
        return f"On {task}, {system} reads each sentence alone: the file's order did not help."
    note = f"On {task}, {system} reads neighbouring sentences together."
    if not any("without_context" in row for row in rows):
        return note
    metric = kind.headlines[0]
    alone = statistics.mean((row.get("without_context") or row["test"])[metric] for row in rows)
    return f"{note} Given one at a time, its {metric_name(metric)} on test is {alone:.2f}."


class Timing(NamedTuple):
    """timing.json. None stands for what was not measured.

    These figures follow the clock, so no checksum covers the file and no result depends on it.
    """

    fit_seconds: float | None = None
    words_per_second: float | None = None


def read_timing(folder: ResultFolder) -> Timing:
    with contextlib.suppress(FileNotFoundError, files.Damaged):
        stored = files.read_json(folder.timing, version=_TIMING_VERSION)
        figures = (stored.get(key) for key in Timing._fields)
        return Timing(*(x if isinstance(x, int | float) and x > 0 else None for x in figures))
    return Timing()


def write_timing(folder: ResultFolder, timing: Timing) -> None:
    files.write_json(folder.timing, timing._asdict(), version=_TIMING_VERSION)


class Cost(NamedTuple):
    """A model's size, speed and time to fit. None stands for what was not measured."""

    parameters: float | None = None
    bytes: float | None = None
    words_per_second: float | None = None
    fit_seconds: float | None = None

    def cells(self) -> list[str]:
        """With the size in MB, and as plain numbers so that a spreadsheet can sort them."""
        parameters = "" if self.parameters is None else f"{self.parameters:,.0f}"
        figures = (self.bytes and self.bytes / 1e6, self.words_per_second, self.fit_seconds)
        return [parameters, *("" if figure is None else _rounded(figure) for figure in figures)]


def rank(dev: float, is_trivial: bool, cost: Cost) -> tuple[float, ...]:
    """A key that sorts the best system first. A tie goes to a real model, and then the smaller."""
    return -round(dev, 9), is_trivial, cost.bytes or math.inf


def _rounded(figure: float) -> str:
    """The figure to three significant digits, and at most two decimals."""
    figure = float(f"{figure:.3g}")
    return f"{figure:,.{0 if figure >= 100 else 1 if figure >= 10 else 2}f}"


def read_cost(study: Study, system: str, task: str) -> Cost:
    """The first seed's cost. Later seeds reuse its search, its compiled steps and its features.

    An ensemble keeps all its voters, and runs them one after another. So does a blend, with those
    that it uses.
    """
    own = FitKey(system, task, study.seed)
    stages = study.systems[system].voters(task) or [own.stage]
    with contextlib.suppress(FileNotFoundError, files.Damaged):
        stages = read_scores(study, own)["details"].get("fits", stages)
    costs = (_fit_cost(study, key) for key in map(FitKey.of, stages) if key)
    parameters, sizes, speeds, times = zip(*costs, strict=True)
    seconds_per_word = _total([speed and 1 / speed for speed in speeds])
    speed = seconds_per_word and 1 / seconds_per_word
    return Cost(_total(parameters), _total(sizes), speed, _total(times))


def _fit_cost(study: Study, key: FitKey) -> Cost:
    """The embeddings are counted for the first seed only.

    The speed is the first seed's too, since later seeds reuse its vectors of the test set.
    """
    size: dict[str, Any] = {}
    # The file may be lost or damaged, if the run stopped before repairing it.
    with contextlib.suppress(FileNotFoundError, files.Damaged):
        size = read_scores(study, key).get("size", {})
    first = key._replace(seed=study.seed)
    return Cost(
        size.get("parameters"),
        _total([size.get("bytes"), size.get("embedding_bytes") if key == first else 0]),
        read_timing(study.folder.fit(first)).words_per_second,
        read_timing(study.folder.fit(key)).fit_seconds,
    )


def _total(figures: Sequence[float | None]) -> float | None:
    return None if None in figures else sum(filter(None, figures))
