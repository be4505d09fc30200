"""What a command sets up in its process: where logs go, and what SIGTERM does."""

import contextlib
import logging
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any

from bert_flax.errors import Interrupted


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        warning = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(f"{self.format(record)} {warning}{record.getMessage()}", file=sys.stderr)


def _unless_left_by_a_failed_save(unraisable: Any) -> None:
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


@contextlib.contextmanager
def showing_progress() -> Iterator[None]:
    handler = _AboveTheBar()
    handler.setFormatter(logging.Formatter("%(asctime)s", "%H:%M:%S"))
    loggers = [logging.getLogger(name) for name in ("bert_flax", "classic_embeddings", "tasks")]
    for logger in loggers:
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False
    # When a save fails, Orbax leaves a traceback for every array. We report the cause in a line.
    for name in ("absl", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    sys.unraisablehook = _unless_left_by_a_failed_save
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "0" if sys.stderr.isatty() else "1")
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
            logger.propagate = True


@contextlib.contextmanager
def stopping_on_sigterm() -> Iterator[None]:
    def stop(number: int, _: Any) -> None:
        raise Interrupted(number)

    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
