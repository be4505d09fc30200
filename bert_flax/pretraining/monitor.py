"""What pre-training logs: its losses, speed and time left, and a profiler trace."""

import contextlib
import logging
import math
import os
import time
from typing import Any, Self

import jax
from tqdm import tqdm

from bert_flax.engine import hosts, logbook
from bert_flax.engine.step import State
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.model.hardware import peak_flops
from bert_flax.pretraining import cost
from bert_flax.pretraining.config import Phase
from bert_flax.pretraining.objective import Steps
from bert_flax.pretraining.optimizer import learning_rate
from bert_flax.progress import RecentRate

log = logging.getLogger(__name__)


class Monitor:
    def __init__(self, steps: Steps, folder: Path, done: int) -> None:
        self._steps, self._config = steps, steps.config
        self._rate = learning_rate(steps.config)
        self._open, self._tracing = contextlib.ExitStack(), contextlib.ExitStack()
        self._traces = os.fspath(folder / "tensorboard")
        lead = hosts.is_lead()
        self._book = self._open.enter_context(logbook.Logbook(folder, done)) if lead else None

    def begin(self, phase: Phase) -> None:
        mesh = self._steps.mesh
        peak = peak_flops(mesh.devices[0])
        flops = self._step_flops(phase)
        self._recent = RecentRate()  # each phase's steps have their own speed
        self._phase, self._speed = phase, _Speedometer(flops, peak and peak * mesh.size)

    def trace(self, done: int, state: State) -> None:
        """Start or end the profiler's trace, before the update that follows step `done`."""
        first, last = self._config.profile_steps or (None, None)
        if self._book and done == first:
            self._tracing.enter_context(jax.profiler.trace(self._traces))
        elif done == last:
            jax.block_until_ready(state)
            self._tracing.close()

    def held_out(self, done: int, phase: Phase, scores: dict[str, float]) -> None:
        self._write(logbook.HELD_OUT, done, {"length": phase.length, **scores})
        losses = (
            f"{task.upper()} loss {scores[f'{task}_loss']:.3f} ({right:.1f}% right)"
            for task in ("mlm", "nsp")
            if (right := scores.get(f"{task}_accuracy")) is not None
        )
        log.info("bert: step %d held out: %s", done, ", ".join(losses))

    def flush(self) -> None:
        """Put the log where a restart will find it."""
        if self._book:
            self._book.flush()

    def record(self, done: int, metrics: dict[str, float]) -> None:
        if not math.isfinite(metrics["loss"] + metrics["gradient_norm"]):
            raise UserError(
                f"The loss or its gradient is not finite at step {done}, so training has stopped. "
                "The checkpoints before it are kept. Resume with `bert.precision: float32`, or "
                "start anew with a lower bert.optimizer.learning_rate."
            )
        self._speed.count(metrics.pop("tokens"), metrics.pop("data_wait_seconds"))
        self._recent.add(1)
        if done % self._config.log_every == 0 or done == self._phase.end:
            row = {
                "length": self._phase.length,
                **{name: value for name, value in metrics.items() if name != "masks"},
                "learning_rate": self._rate(done - 1),
                **self._speed.read(),
            }
            self._write(logbook.TRAIN, done, row)
            speed = f"{row['tokens_per_second']:,.0f}"
            message = "bert: step %d, loss %.3f, %s tokens/s%s"
            log.info(message, done, row["loss"], speed, self._time_left(done))

    def _time_left(self, done: int) -> str:
        """The time to the end of all phases. Later phases' steps are scaled by their FLOPs."""
        phases = self._config.schedule()
        flops = sum(max(0, p.end - max(done, p.start)) * self._step_flops(p) for p in phases)
        if seconds := self._recent.seconds_for(flops / self._step_flops(self._phase)):
            return f", {tqdm.format_interval(seconds)} to the end of all phases"
        return ""

    def _step_flops(self, phase: Phase) -> int:
        return cost.step_flops(self._config, self._steps.model.vocab_size, phase)

    def _write(self, name: str, done: int, row: dict[str, Any]) -> None:
        if self._book:
            self._book.write(name, done, row)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._open:
            self._tracing.close()


class _Speedometer:
    """Rates over the wall time since the last reading, saving and evaluation included."""

    def __init__(self, flops_per_step: int, peak_flops: float | None) -> None:
        self._flops, self._peak = flops_per_step, peak_flops
        self._reset()

    def _reset(self) -> None:
        self._since, self._steps, self._tokens, self._waited = time.perf_counter(), 0, 0.0, 0.0

    def count(self, tokens: float, waited: float) -> None:
        self._steps += 1
        self._tokens += tokens
        self._waited += waited

    def read(self) -> dict[str, float | None]:
        seconds = time.perf_counter() - self._since
        flops = self._flops * self._steps / seconds
        reading = {
            "tokens_per_second": self._tokens / seconds,
            "flops_per_second": flops,
            "flop_utilisation": self._peak and flops / self._peak,
            "data_wait_share": self._waited / seconds,
        }
        self._reset()
        return reading
