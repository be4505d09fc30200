"""Progress on standard error: a bar on a terminal, a plain line now and then in a log."""

import collections
import contextlib
import logging
import statistics
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Self, TypeVar

from tqdm import tqdm

log = logging.getLogger(__name__)
T = TypeVar("T")

LOGGERS = ("bert_flax", "classic_embeddings", "tasks")
NOTICE = logging.INFO + 5  # the level of what even a quiet terminal shows
logging.addLevelName(NOTICE, "NOTICE")
SECONDS_BETWEEN_LINES = 30
_BAR = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}, {rate_fmt}{postfix}]"


class RecentRate:
    """How fast work has gone lately, leaving out the start and long stalls such as compiling."""

    _SPANS = 100  # how many timed stretches of work are remembered
    _SHORTEST_SPAN = 1.0  # seconds
    _STALL = 5  # a stretch this many times slower than the median is left out

    def __init__(self) -> None:
        self._spans: collections.deque[tuple[float, float]] = collections.deque(maxlen=self._SPANS)
        self._since: float | None = None
        self._amount = 0.0

    def add(self, amount: float) -> bool:
        """Count work that has just ended, and say whether the estimate has changed."""
        now = time.monotonic()
        if self._since is None:
            self._since = now
            return True
        self._amount += amount
        if now - self._since < self._SHORTEST_SPAN or not self._amount:
            return False
        self._spans.append((self._amount, now - self._since))
        self._since, self._amount = now, 0
        return True

    def seconds_for(self, amount: float) -> float | None:
        if not self._spans:
            return None
        slowest = statistics.median_high(work / took for work, took in self._spans) / self._STALL
        usual = [(work, took) for work, took in self._spans if work / took >= slowest]
        return amount * sum(took for _, took in usual) / sum(work for work, _ in usual)


class Progress:
    def __init__(self, title: str, total: int | None, unit: str, done: int = 0) -> None:
        self._title, self._total, self._unit = title, total, unit
        self._first = self._done = done
        self._started = self._reported = time.monotonic()
        self._rate = RecentRate()
        self._bar = tqdm(
            desc=title,
            total=total,
            initial=done,
            unit=f" {unit}",
            bar_format=_BAR if total else None,
            leave=False,
            dynamic_ncols=True,
            disable=not _is_drawn(),
        )

    def advance(self, amount: int = 1) -> None:
        self._done += amount
        if self._rate.add(amount) and not self._bar.disable:
            self._bar.set_postfix_str(self._time_left(), refresh=False)
        self._bar.update(amount)
        now = time.monotonic()
        if self._bar.disable and now - self._reported > SECONDS_BETWEEN_LINES:
            self._reported = now
            count = f"{self._done:,} of {self._total:,}" if self._total else f"{self._done:,}"
            parts = f"{count} {self._unit}", self._time_left()
            log.info("%s: %s", self._title, ", ".join(filter(None, parts)))

    def skip(self, amount: int) -> None:
        """Count work that was done earlier or elsewhere, and so says nothing of the rate."""
        self._first += amount
        self._done += amount
        self._bar.update(amount)

    def _time_left(self) -> str:
        if not self._total:
            return ""
        left, done = max(0, self._total - self._done), self._done - self._first
        seconds = self._rate.seconds_for(left)
        if seconds is None and 10 * done > left:  # a few long units, such as epochs
            seconds = (time.monotonic() - self._started) * left / done
        return "" if seconds is None else f"{tqdm.format_interval(seconds)} left"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()


@contextlib.contextmanager
def stopwatch(title: str, stays: bool) -> Iterator[None]:
    """Show the elapsed time above the bars. With `stays`, work of over a second leaves its line."""
    if not _is_drawn():
        yield
        return
    has_ended = threading.Event()

    def tick() -> None:
        while not has_ended.wait(1):
            line.refresh()

    with tqdm(desc=title, bar_format="{desc:10} {elapsed}", leave=False) as line:
        (ticker := threading.Thread(target=tick, daemon=True)).start()
        try:
            yield
        finally:
            has_ended.set()
            ticker.join()
        seconds = line.format_dict["elapsed"]
    if stays and seconds >= 1:
        tqdm.write(f"{title:10} {tqdm.format_interval(seconds)}  done", file=sys.stderr)


def _is_drawn() -> bool:
    return sys.stderr.isatty() and log.isEnabledFor(logging.INFO)


def track(items: Iterable[T], title: str, total: int | None, unit: str) -> Iterator[T]:
    with Progress(title, total, unit) as progress:
        for item in items:
            yield item
            progress.advance()
