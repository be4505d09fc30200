"""Work done ahead in other processes or on a thread, and signals that come during work."""

import collections
import contextlib
import importlib
import itertools
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor, wait
from typing import Any, Self, TypeVar

import loky
from tqdm import tqdm

from bert_flax.errors import Interrupted, ending_signals

A = TypeVar("A")
B = TypeVar("B")

WORKER_DIED = "A worker process died, perhaps for lack of memory. Run again to go on."
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


def cores() -> int:
    """How many cores this process may use. In a container, that is fewer than the machine has."""
    return loky.cpu_count()


def process_pool(count: int, variables: dict[str, str]) -> loky.ProcessPoolExecutor:
    """A pool of new processes, which end with this one. Forking is unsafe once JAX is running."""
    return loky.ProcessPoolExecutor(
        count, initializer=_start_worker, initargs=(os.getpid(),), env=variables
    )


class Workers:
    """A pool of `count` processes. With a `count` of 1, the work is done in this process.

    With `submit`, the work goes to a cluster through that function instead.
    """

    def __init__(self, count: int, submit: Callable[..., Future] | None = None) -> None:
        self._count, self._ahead = count, 3 * count
        self._pool = process_pool(count, _ONE_THREAD) if count > 1 and not submit else None
        self._submit = self._pool.submit if self._pool else submit

    def preload(self, module: str) -> None:
        """Start the processes and import `module` in them, while this one does other work."""
        if self._pool:
            for _ in range(self._count):
                self._pool.submit(_import, module)

    def map(self, function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
        """The results in order. Only a few items are read ahead, so that memory stays flat."""
        if not self._submit:
            return map(function, items)
        return _results((self._submit(function, item) for item in items), self._ahead)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type | None, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=failure is not None)
        if failure and issubclass(failure, BrokenExecutor):
            raise OSError(WORKER_DIED)


def prefetch(items: Iterator[A], ahead: int) -> Generator[A]:
    """The same items, computed on another thread while an earlier one is in use."""
    with ThreadPoolExecutor(1, "prefetch") as pool:
        end: Any = object()
        futures = (pool.submit(next, items, end) for _ in itertools.count())
        yield from itertools.takewhile(lambda item: item is not end, _results(futures, ahead))


def _results(futures: Iterable[Future[B]], ahead: int) -> Iterator[B]:
    """Each future's result in turn, with no more than `ahead` later futures started."""
    queue: collections.deque[Future[B]] = collections.deque()
    for future in futures:
        queue.append(future)
        if len(queue) > ahead:
            yield queue.popleft().result()
    while queue:
        yield queue.popleft().result()


def _import(module: str) -> None:
    importlib.import_module(module)


def _start_worker(parent_id: int) -> None:
    import psutil  # here, since a bundle's install lacks it

    def end_with_parent() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_id)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to report
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed worker would leak
    threading.Thread(target=end_with_parent, daemon=True).start()


def interruptibly(call: Callable[[], A]) -> A:
    """Run `call` on a daemon thread, so that the main thread can still take a signal."""
    outcome: Future[A] = Future()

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
