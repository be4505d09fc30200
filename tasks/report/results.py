"""What a run's fits have stored: scores, timings, costs, learning curves and folds."""

import contextlib
import statistics
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from bert_flax import files
from tasks.config import Study
from tasks.data import task_files
from tasks.data.catalogue import benchmark_named
from tasks.data.stored import read_stored
from tasks.data.task import VERSION as TASK_VERSION
from tasks.data.task import Task
from tasks.kinds.example import Example, Inputs, Labels
from tasks.layout import MoreResult, Result, ResultFolder, Variant
from tasks.report.outcome import Cost, of_vote
from tasks.systems.system import Fitted

VERSION = 1  # of scores.json and results.json


def read_scores(study: Study, stage: str) -> dict[str, Any]:
    return files.read_json(study.folder.result(stage).scores, version=VERSION)


def note_on(study: Study, task: str) -> str | None:
    """The config's note, and any on how the splits came about."""
    notes = [study.tasks[task].note]
    # The file may be lost or damaged, if the run stopped before repairing it.
    with contextlib.suppress(FileNotFoundError, files.Damaged):
        path = study.folder.task(task) / "task.json"
        notes.append(files.read_json(path, version=TASK_VERSION).get("note"))
    return " ".join(filter(None, notes)) or None


# timing.json: how long a fit took, and how fast its model predicts.
#
# These figures follow the clock, so no checksum covers the file and no result depends on it.

_TIMING_VERSION = 1

Span = tuple[float, float]  # a start and an end, in seconds


class Timing(NamedTuple):
    """None stands for what was not measured."""

    fit_seconds: float | None = None
    words_per_second: float | None = None


def read_timing(folder: ResultFolder) -> Timing:
    with contextlib.suppress(FileNotFoundError, files.Damaged):
        stored = files.read_json(folder.timing, version=_TIMING_VERSION)
        figures = (stored.get(key) for key in Timing._fields)
        return Timing(*(x if isinstance(x, int | float) and x > 0 else None for x in figures))
    return Timing()


def _write(folder: ResultFolder, timing: Timing) -> None:
    files.write_json(folder.timing, timing._asdict(), version=_TIMING_VERSION)


@contextlib.contextmanager
def timing_fit(folder: ResultFolder, parts: Sequence[ResultFolder] = ()) -> Iterator[None]:
    """Record a fit's time, summed over its resumed runs and parallel `parts`.

    If a run was killed, the time is unknown and none is recorded.
    """
    ahead = sum(read_timing(part).fit_seconds or 0 for part in parts)
    earlier = read_timing(folder).fit_seconds if folder.checkpoint.exists() else ahead
    folder.timing.unlink(missing_ok=True)
    start = time.perf_counter()

    def record() -> None:
        if earlier is not None:
            _write(folder, Timing(earlier + time.perf_counter() - start))

    try:
        yield
    except BaseException:
        if folder.checkpoint.exists():
            with contextlib.suppress(OSError):  # report the first failure
                record()
        raise
    record()


def timed_predict(fitted: Fitted, inputs: Sequence[Inputs], folder: ResultFolder) -> list[Labels]:
    """Predict, and record the words a second without the time that JAX took to compile."""
    with _compilations() as spans:
        start = time.perf_counter()
        predicted = fitted.predict(inputs)
        seconds = time.perf_counter() - start - _union_length(spans)
    words = sum(len(part.split()) for item in inputs for part in item)
    speed = words / seconds if seconds > 0 else None
    _write(folder, read_timing(folder)._replace(words_per_second=speed))
    return predicted


@contextlib.contextmanager
def _compilations() -> Iterator[list[Span]]:
    """Collect the times at which JAX traces, lowers, compiles or reads its cache of programs."""
    from jax import monitoring

    spans: list[Span] = []

    def listen(event: str, start_time: float, end_time: float, **_: str | int) -> None:
        if event.startswith("/jax/core/compile/"):
            spans.append((start_time, end_time))

    monitoring.register_event_time_span_listener(listen)
    try:
        yield spans
    finally:
        monitoring.unregister_event_time_span_listener(listen)


def _union_length(spans: Sequence[Span]) -> float:
    """The total time that the spans cover. They overlap when one function is traced in another."""
    total = reached = 0.0
    for start, end in sorted(spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def read_cost(study: Study, system: str, task: str) -> Cost:
    """The first seed's cost. Later seeds reuse its search, its compiled steps and its features."""
    if voters := study.systems[system].voters(task):
        return of_vote([_of_fit(study, voter) for voter in map(Result.of, voters) if voter])
    return _of_fit(study, Result(system, task, study.seed))


def _of_fit(study: Study, result: Result) -> Cost:
    """One fit's cost.

    The embeddings are counted for the first seed only. The speed is the first seed's too, since
    later seeds reuse its vectors of the test set.
    """
    size: dict[str, Any] = {}
    # The file may be lost or damaged, if the run stopped before repairing it.
    with contextlib.suppress(FileNotFoundError, files.Damaged):
        size = read_scores(study, result.stage).get("size", {})
    first = result._replace(seed=study.seed)
    on_disk = [size.get("bytes"), size.get("embedding_bytes") if result == first else 0]
    return Cost(
        size.get("parameters"),
        None if None in on_disk else sum(filter(None, on_disk)),
        read_timing(study.folder.result(first.stage)).words_per_second,
        read_timing(study.folder.result(result.stage)).fit_seconds,
    )


# Reading what a run has stored of its learning curves, further test sets and folds.


class Scored(NamedTuple):
    """One seed of a system, on one test set."""

    row: dict[str, Any]  # scores.json
    predicted: list[Labels]


BySystem = dict[str, list[Scored]]


class MoreTest(NamedTuple):
    test: list[Example]
    runs: BySystem


def read_curve(study: Study, task: str) -> dict[int, BySystem]:
    """By rising size, up to the whole training set. It is empty without `train_sizes`.

    A size counts the items of the first training file. All are scored on the task's test set.
    """
    if not (sizes := sorted(set(study.tasks[task].train_sizes))):
        return {}
    whole = statistics.mean(len(one.train) - one.borrowed for one in _tested(study, task))
    variants = {size: Variant(task, size) for size in sizes} | {round(whole): Variant(task)}
    systems = [name for name in _systems_of(study, task) if study.systems[name].has_model]
    return {
        size: {
            name: _read(study, task, (Result(name, variant.name, seed) for seed in seeds))
            for name in systems
            if (seeds := study.seeds_of(study.systems[name], task))
        }
        for size, variant in variants.items()
    }


def read_more_tests(study: Study, task: str) -> dict[str, MoreTest]:
    """By the names in the task's `more_tests`."""

    def runs(test: str) -> BySystem:
        return {
            name: _read(study, task, (MoreResult(name, task, test, seed) for seed in seeds))
            for name in _systems_of(study, task)
            if test in study.more_tests_of(task, study.systems[name])
            and (seeds := study.seeds_of(study.systems[name], task))
        }

    config = study.tasks[task]
    return {
        test: MoreTest(read_stored(study.folder.more_test(task, test), config.kind), runs(test))
        for test in config.more_tests
    }


def read_training_sets(study: Study, task: str) -> list[tuple[list[Example], list[int]]]:
    """Each training set, with the places in the test set of the items that its models label.

    There is one for each fold, or else just one.
    """
    whole = Task.open(study.folder.task(task))
    folds = whole.folds or (1,) * len(whole.test)
    return [
        (one.train, [place for place, fold in enumerate(folds) if fold == number])
        for number, one in enumerate(_tested(study, task), 1)
    ]


def dev_origin(study: Study, task: str) -> str:
    """Either "given", or how it was cut from train: "scattered", "documents" or "blocks"."""
    config, stored = study.tasks[task], _tested(study, task)[0]
    if config.benchmark:
        is_given = "dev" in benchmark_named(config.benchmark, config.kind).files
    else:
        is_given = bool(config.dev) and stored.note != task_files.NOTE
    return stored.dev_cut or ("given" if is_given else "scattered")


def _tested(study: Study, task: str) -> list[Task]:
    """The task's folds, or else the task."""
    folds = range(1, (study.tasks[task].folds or 0) + 1)
    names = [Variant(task, None, fold).name for fold in folds] or [task]
    return [Task.open(study.folder.task(name)) for name in names]


def _systems_of(study: Study, task: str) -> list[str]:
    return [name for name, system in study.systems.items() if task in study.tasks_of(system)]


def _read(study: Study, task: str, results: Iterable[Result | MoreResult]) -> list[Scored]:
    def scored(stage: str) -> Scored:
        stored = read_stored(study.folder.result(stage).predictions("test"), study.tasks[task].kind)
        return Scored(read_scores(study, stage), [example.labels for example in stored])

    return [scored(result.stage) for result in results]
