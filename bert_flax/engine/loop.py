"""The training loop: batches built ahead, metrics read a step late, and checkpoints on time."""

import contextlib
import functools
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol, Self

import jax
from jax.sharding import Mesh

from bert_flax.engine import hosts
from bert_flax.engine.step import Metrics
from bert_flax.errors import Interrupted
from bert_flax.parallel import DeferredSignals, prefetch
from bert_flax.progress import NOTICE, Progress

log = logging.getLogger(__name__)


class Trainer(Protocol):
    """A model in training, with its state and its data. `done` counts the updates so far."""

    def batches(self, start: int) -> Iterator[Any]:
        """The batches from step `start` on. Each depends on the seed and its step alone."""

    def update(self, batch: Any, done: int) -> Metrics: ...

    def record(self, done: int, metrics: dict[str, float]) -> None:
        """Check and log a step's metrics. It may raise, and then that step is not saved."""

    def evaluates_at(self, done: int) -> bool: ...

    def evaluate(self, done: int) -> bool:
        """Score the model on held-out data, and return whether to go on training."""

    def saves_at(self, done: int) -> bool:
        """Whether this step gets a checkpoint, whatever the time."""
        return False

    def can_save(self, done: int) -> bool:
        """Whether to take a checkpoint that is due. One before a stop is taken regardless."""
        return True

    def save(self) -> None: ...


class Loop:
    """Runs a `Trainer`. Inside its `with` block, a signal to stop first saves a checkpoint.

    A second Ctrl-C stops at once.
    """

    def __init__(
        self, every_minutes: float, mesh: Mesh | None = None, batches_ahead: int = 4
    ) -> None:
        """All hosts of `mesh` run it together. Without one, this host runs it alone."""
        self._poll = hosts.Poll(mesh) if mesh and mesh.is_multi_process else None
        self._interval = 60 * every_minutes
        self._saved_at = time.monotonic()
        self._batches_ahead = batches_ahead
        self._signals = DeferredSignals()
        self._unread: tuple[int, Metrics] | None = None
        self._waited = 0.0  # for batches, since metrics were last read

    def run(self, trainer: Trainer, start: int, end: int, progress: Progress) -> None:
        def save() -> None:
            self._read(trainer)  # a checkpoint is never ahead of the log, nor after a NaN
            trainer.save()

        self._unread = None
        with contextlib.closing(prefetch(trainer.batches(start), self._batches_ahead)) as batches:
            for done in range(start + 1, end + 1):
                asked = time.perf_counter()
                batch = next(batches)
                self._waited += time.perf_counter() - asked
                metrics = trainer.update(batch, done - 1)
                self._read(trainer)  # of the step before, so that the devices never wait
                self._unread = done, metrics
                progress.advance()
                if trainer.evaluates_at(done):
                    self._read(trainer)
                    if not trainer.evaluate(done):
                        return
                can_save = functools.partial(trainer.can_save, done)
                self.checkpoint(save, trainer.saves_at(done), can_save)
        self._read(trainer)

    def checkpoint(
        self,
        save: Callable[[], None],
        force: bool = False,
        can_save: Callable[[], bool] = lambda: True,
    ) -> None:
        """Call `save` if it is time or a signal has come. After a signal, stop."""
        is_overdue = time.monotonic() - self._saved_at > self._interval
        if is_overdue:
            self._saved_at = time.monotonic()  # ask once: the other hosts' answer comes a step late
        stop = max(self._signals.received, default=0)
        is_due = int(is_overdue and hosts.is_lead())
        if self._poll:
            stop, is_due = self._poll(stop, is_due)
        if stop:
            log.log(NOTICE, "Asked to stop, so saving a checkpoint.")
        if stop or ((is_due or force) and can_save()):
            save()
            self._saved_at = time.monotonic()
        if stop:
            raise Interrupted(stop)

    def _read(self, trainer: Trainer) -> None:
        if self._unread:
            (done, metrics), self._unread = self._unread, None
            waited, self._waited = {"data_wait_seconds": self._waited}, 0.0
            trainer.record(done, jax.tree.map(float, jax.device_get(metrics)) | waited)

    def __enter__(self) -> Self:
        self._signals.__enter__()
        return self

    def __exit__(self, failure: type | None, *_: object) -> None:
        self._signals.__exit__()
        # A signal came after the last step. Among several hosts, only a poll may stop the run.
        if self._signals.received and not (self._poll or failure):
            raise Interrupted(max(self._signals.received))
