"""Running the model off the event loop, on batches that requests share."""

import asyncio
import collections
import contextlib
import dataclasses
import queue
import threading
from collections.abc import Iterator, Sequence

from tasks.inference.predictor import BasePredictor, Given, Record, Unit

BATCH_CHARACTERS = 16_000  # a batch is closed once it has this many
LARGE_BYTES = 32_000  # a larger request goes to the worker for large ones
WORKERS = 2  # for small requests: one can cut and decode, in Python, while one is in the model


@dataclasses.dataclass(eq=False)
class _Job:
    """A request. A worker may look at its `answer`, but only the event loop sets it."""

    items: Sequence[Given]
    tasks: BasePredictor  # all of them, or the one that it asks for
    answer: asyncio.Future[list[Record]]
    units: collections.deque[Unit] = dataclasses.field(default_factory=collections.deque)
    records: list[Record] = dataclasses.field(default_factory=list)
    error: BaseException | None = None


_Arrivals = queue.SimpleQueue[_Job | None]  # None ends a worker


class Batcher:
    """Large requests have a worker of their own, since one long text cannot share a batch."""

    def __init__(self, predictor: BasePredictor) -> None:
        self._small = _Arrivals()
        self._large = _Arrivals()
        self._workers = [_Worker(predictor, self._small) for _ in range(WORKERS)]
        self._workers.append(_Worker(predictor, self._large))

    @contextlib.contextmanager
    def queued(
        self, items: Sequence[Given], tasks: BasePredictor, size: int
    ) -> Iterator[asyncio.Future[list[Record]]]:
        """The items' records, to await. What is not done when the block ends is dropped."""
        job = _Job(items, tasks, asyncio.get_running_loop().create_future())
        (self._large if size > LARGE_BYTES else self._small).put(job)
        try:
            yield job.answer
        finally:
            job.answer.cancel()
            job.items = ()  # it stays in the queue until its turn

    def close(self) -> None:
        """Wait for the batches under way: onnxruntime aborts if Python exits during one."""
        for worker in self._workers:
            worker.arrivals.put(None)
        for worker in self._workers:
            worker.join()


class _Worker(threading.Thread):
    """A worker never waits for a batch to fill: what arrives during one batch makes the next."""

    def __init__(self, predictor: BasePredictor, arrivals: _Arrivals) -> None:
        super().__init__(daemon=True)
        self.arrivals = arrivals
        self._predictor = predictor
        self._waiting: collections.deque[_Job] = collections.deque()
        self.start()

    def run(self) -> None:
        while True:
            for job in self._new_jobs():
                if job is None:
                    return
                self._cut(job)
            self._label(self._next_batch())

    def _new_jobs(self) -> list[_Job | None]:
        """The jobs that have arrived. This blocks for one only if there is no other work."""
        jobs = [] if self._waiting else [self.arrivals.get()]
        with contextlib.suppress(queue.Empty):
            while None not in jobs[-1:]:
                jobs.append(self.arrivals.get_nowait())
        return jobs

    def _cut(self, job: _Job) -> None:
        """Cut all the job's items into units, so that a bad one is found before the model runs."""
        try:
            for index, item in enumerate(job.items):
                if job.answer.cancelled():
                    return
                job.units.extend(job.tasks.units(item, index))
        except BaseException as error:  # a panic in Rust is no Exception
            job.error = error
        if job.units and not job.error:
            self._waiting.append(job)
        else:
            _finish([job])

    def _next_batch(self) -> dict[_Job, list[Unit]]:
        """The requests give a sentence or text each in turn, so a short one is soon done."""
        batch: dict[_Job, list[Unit]] = {}
        size = 0
        while self._waiting and size < BATCH_CHARACTERS:
            job = self._waiting.popleft()
            if job.error or job.answer.cancelled():
                continue
            unit = job.units.popleft()
            batch.setdefault(job, []).append(unit)
            size += sum(map(len, unit.inputs)) + len(unit.inputs)
            if job.units:
                self._waiting.append(job)
        return batch

    def _label(self, batch: dict[_Job, list[Unit]]) -> None:
        try:
            records = iter(self._predictor.records([u for units in batch.values() for u in units]))
        except BaseException as error:
            for job, units in batch.items():
                if len(batch) == 1:
                    job.error = error
                    _finish([job])
                else:  # only the request that is to blame fails
                    self._label({job: units})
            return
        for job, units in batch.items():
            job.records += (next(records) for _ in units)
        _finish([job for job in batch if not job.units])


def _finish(jobs: list[_Job]) -> None:
    """Wake the event loop once for them all."""

    def answer() -> None:
        for job in jobs:
            if job.answer.done():
                continue
            if job.error:
                job.answer.set_exception(job.error)
            else:
                job.answer.set_result(job.records)

    if jobs:
        with contextlib.suppress(RuntimeError):  # the server has stopped
            jobs[0].answer.get_loop().call_soon_threadsafe(answer)
