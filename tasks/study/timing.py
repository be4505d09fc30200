"""timing.json: how long a fit took, and how fast its model predicts.

These figures follow the clock, so no checksum covers the file and no result depends on it.
"""

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bert_flax import files
from tasks.labels.example import Inputs, Labels
from tasks.study.layout import ResultFolder
from tasks.systems.system import Fitted

VERSION = 1

Span = tuple[float, float]  # a start and an end, in seconds


class Timing(NamedTuple):
    """None stands for what was not measured."""

    fit_seconds: float | None = None
    words_per_second: float | None = None


def read_timing(folder: ResultFolder) -> Timing:
    with contextlib.suppress(FileNotFoundError, files.Damaged):
        stored = files.read_json(folder.timing, version=VERSION)
        figures = (stored.get(key) for key in Timing._fields)
        return Timing(*(x if isinstance(x, int | float) and x > 0 else None for x in figures))
    return Timing()


def _write(folder: ResultFolder, timing: Timing) -> None:
    files.write_json(folder.timing, timing._asdict(), version=VERSION)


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
