"""The pre-training loop: phases of rising length under one step counter."""

import contextlib
import dataclasses
import functools
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from bert_flax.data.batches import Batch, Examples, prefetch
from bert_flax.data.store import TokenStore
from bert_flax.engine import hosts
from bert_flax.engine.mesh import make_mesh, place_batch
from bert_flax.errors import Interrupted, UserError
from bert_flax.files import Path
from bert_flax.model.blocks import Params
from bert_flax.pretraining import checkpoints, cost
from bert_flax.pretraining.config import BertConfig, Phase
from bert_flax.pretraining.held_out import HeldOut
from bert_flax.pretraining.monitor import Monitor
from bert_flax.pretraining.objective import State, Steps
from bert_flax.progress import Progress
from bert_flax.vocab.tokenizer import Tokenizer

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class _Compiled:
    phase: Phase
    update: jax.stages.Compiled
    examples: Examples
    evaluate: HeldOut


def pretrain(
    config: BertConfig,
    tokenizer: Tokenizer,
    tokens: Path,
    folder: Path,
    *,
    seed: int,
    weights: Mapping[str, float] | None = None,
    until: int | None = None,
    initial: Callable[[], Params | None] = lambda: None,
) -> int:
    """Train up to step `until`, and return the step.

    It starts from the newest checkpoint in `folder`, else from `initial`, else from random weights.
    """
    until = config.steps if until is None else min(until, config.steps)
    train, valid = (TokenStore.open(tokens, split, tokenizer) for split in ("train", "valid"))
    hosts.on_lead(lambda: checkpoints.describe(folder, config.model, tokenizer))
    steps = Steps(config, tokenizer.size, seed, make_mesh(jax.devices()))
    restored = checkpoints.restore(folder, steps.abstract_state)
    done, state = restored or (0, steps.initial_state(initial()))
    if done >= until:
        return done
    size = sum(weight.size for weight in jax.tree.leaves(state.params))
    start = f"resuming from step {done:,}" if done else "starting"
    log.info("bert: %s parameters in %s, %s", f"{size:,}", steps.model.compute.dtype, start)

    # All of them now, so that the long phase cannot turn out too large after days of the short.
    ahead = []
    for phase in config.schedule():
        if done < phase.end and phase.start < until:
            update = _compile(steps, phase)
            examples = Examples(
                train, tokenizer, config.masking, phase.length, seed, weights, config.layout
            )
            _describe(config, phase, examples)
            ahead.append(
                _Compiled(phase, update, examples, HeldOut(steps, phase, valid, tokenizer))
            )

    with (
        _deferred_signals() as signals,
        Monitor(steps, folder, done) as monitor,
        checkpoints.Saver(folder, config) as saver,
        Progress("bert", until, "steps", done) as progress,
    ):
        loop = _Loop(steps, monitor, saver, progress, signals)
        for compiled in ahead:
            end = min(until, compiled.phase.end)
            state, done = loop.run(compiled, state, done, end), end
    return done


@dataclasses.dataclass
class _Loop:
    steps: Steps
    monitor: Monitor
    saver: checkpoints.Saver
    progress: Progress
    signals: list[int]

    def __post_init__(self) -> None:
        self._poll = hosts.Poll(self.steps.mesh)
        self._saved_at = time.monotonic()

    def run(self, compiled: _Compiled, state: State, start: int, end: int) -> State:
        config, phase, monitor = self.steps.config, compiled.phase, self.monitor
        if start == 0:
            monitor.held_out(0, phase, compiled.evaluate(state.params))
        speed = monitor.begin(phase)
        build = functools.partial(self._batch, compiled)
        with contextlib.closing(prefetch(build, range(start, end))) as batches:
            for done in range(start + 1, end + 1):
                with speed.waiting_for_data():
                    batch = next(batches)
                monitor.before_step(done - 1)
                state, metrics = compiled.update(state, batch, np.int32(done - 1))
                monitor.after_step(done, metrics)
                self.progress.advance()
                self.saver.check()

                if done == phase.end or done % config.held_out.every_steps == 0:
                    monitor.held_out(done, phase, compiled.evaluate(state.params))
                stop, overdue = self._poll(max(self.signals, default=0), self._overdue())
                if stop or overdue or done == end or done % config.checkpoint.every_steps == 0:
                    monitor.settle()  # a checkpoint is never ahead of the log, nor after a NaN
                    self.saver.save(done, state)
                    self._saved_at = time.monotonic()
                if stop:
                    log.info("bert: asked to stop, so saving step %d", done)
                    raise Interrupted(stop)
        return state

    def _batch(self, compiled: _Compiled, done: int) -> Batch:
        size = compiled.phase.batch_size
        start = compiled.phase.first_example + (done - compiled.phase.start) * size
        return place_batch(
            lambda first, count: compiled.examples.batch(start + first, count),
            size,
            self.steps.mesh,
        )

    def _overdue(self) -> bool:
        now = time.monotonic()
        overdue = now - self._saved_at > 60 * self.steps.config.checkpoint.every_minutes
        if overdue:
            self._saved_at = now  # ask once: the other hosts' answer comes a step late
        return overdue and hosts.is_lead()


def _compile(steps: Steps, phase: Phase) -> jax.stages.Compiled:
    phase.check_divides(steps.mesh.size)
    log.info("bert: compiling length %d", phase.length)
    limit = cost.memory_limit(jax.local_devices()[0])
    try:
        return cost.compile_within(steps.lower_update(phase), limit)
    except cost.TooLarge:
        raise UserError(
            f"bert.phases.{phase.index}: {phase.batch_size} examples of length {phase.length} do "
            "not fit in the devices' memory. Raise this phase's `accumulate` or set "
            "`bert.remat: true`; neither makes the run stale. `bert-flax plan` finds the setting."
        ) from None


def _describe(config: BertConfig, phase: Phase, examples: Examples) -> None:
    epochs = (phase.end - phase.start) * phase.batch_size / examples.epoch_size
    log.info(
        "bert: %s examples of that length to an epoch, %.1f epochs",
        f"{examples.epoch_size:,}",
        epochs,
    )
    sample = examples.batch(0, 256)
    spent = sample.scored.sum() / config.masking.budget((sample.groups > 0).sum(axis=1)).sum()
    if spent < 0.75:
        log.warning(
            "Words are so long that only %.0f%% of the masks can be placed. Use a larger "
            "vocabulary or longer phases, or set `bert.masking.whole_words: false`.",
            100 * spent,
        )


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collects SIGTERM and Ctrl-C, so that the loop can save. A second Ctrl-C stops at once."""
    received: list[int] = []

    def defer(number: int, _: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise Interrupted(number)
        received.append(number)

    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    before = {number: signal.signal(number, defer) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    # One that came during the last step or save. Among hosts, only a poll may stop the run.
    if received and hosts.is_alone():
        raise Interrupted(received[0])
