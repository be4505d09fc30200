"""Timing a fit and its predictions, for the report's table of costs."""

import contextlib
import time
from collections.abc import Iterator, Sequence

from tasks.kinds.example import Inputs, Labels
from tasks.layout import ResultFolder
from tasks.report.results import Timing, read_timing, write_timing
from tasks.systems.system import Fitted

Span = tuple[float, float]  # a start and an end, in seconds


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
            write_timing(folder, Timing(earlier + time.perf_counter() - start))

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
    write_timing(folder, read_timing(folder)._replace(words_per_second=speed))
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
