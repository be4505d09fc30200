"""Handling Ctrl-C and SIGTERM: during a long native call, or only after a checkpoint."""

import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, Self, TypeVar

from bert_flax.errors import Interrupted, ending_signals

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


class DeferredSignals:
    """While it is entered, signals to stop are only noted. A second Ctrl-C is raised at once."""

    def __init__(self) -> None:
        self.received: list[int] = []

    def _defer(self, number: int, _: Any) -> None:
        if number == signal.SIGINT and number in self.received:
            raise Interrupted(number)
        self.received.append(number)

    def __enter__(self) -> Self:
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, *ending_signals()) if is_main else ()
        self._handlers = {number: signal.signal(number, self._defer) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
