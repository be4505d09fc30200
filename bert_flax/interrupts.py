"""Calling into C++ without making the process deaf to Ctrl-C."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")


def interruptibly(call: Callable[[], T]) -> T:
    """Run `call` on a daemon thread, so that the main thread can still take a signal."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    while not wait([outcome], timeout=0.2).done:  # a signal may reach one of the other threads
        pass
    return outcome.result()
