"""Progress on standard error: a bar on a terminal, a plain line now and then in a log."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Self, TypeVar

from tqdm import tqdm

log = logging.getLogger(__name__)
T = TypeVar("T")

SECONDS_BETWEEN_LINES = 30


class Progress:
    def __init__(self, title: str, total: int | None, unit: str, done: int = 0) -> None:
        self._title, self._total, self._unit = title, total, unit
        self._first = self._done = done
        self._started = self._reported = time.monotonic()
        self._bar = tqdm(
            desc=title,
            total=total,
            initial=done,
            unit=f" {unit}",
            leave=False,
            dynamic_ncols=True,
            disable=not (sys.stderr.isatty() and log.isEnabledFor(logging.INFO)),
        )

    def advance(self, amount: int = 1) -> None:
        self._done += amount
        self._bar.update(amount)
        now = time.monotonic()
        if self._bar.disable and now - self._reported > SECONDS_BETWEEN_LINES:
            self._reported = now
            log.info("%s: %s", self._title, self._describe(now - self._started))

    def _describe(self, seconds: float) -> str:
        if not self._total or self._done == self._first:
            return f"{self._done:,} {self._unit}"
        left = seconds * (self._total - self._done) / (self._done - self._first)
        return f"{self._done:,} of {self._total:,} {self._unit}, {tqdm.format_interval(left)} left"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()


def track(items: Iterable[T], title: str, total: int | None, unit: str) -> Iterator[T]:
    with Progress(title, total, unit) as progress:
        for item in items:
            yield item
            progress.advance()
