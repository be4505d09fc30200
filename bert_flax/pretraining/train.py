"""Pre-training: phases of rising length under one step counter, with a log and checkpoints."""

import contextlib
import dataclasses
import hashlib
import logging
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import jax
import numpy as np
from tqdm import tqdm

from bert_flax import files
from bert_flax.data.batches import Batch, Examples
from bert_flax.data.store import TokenStore
from bert_flax.engine import hosts, logbook, saving
from bert_flax.engine.checkpoints import saved_steps, step_folder
from bert_flax.engine.loop import Loop, Trainer
from bert_flax.engine.mesh import make_mesh, place_batch
from bert_flax.engine.saving import read_tree
from bert_flax.engine.step import Metrics, State
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.model.blocks import Compute, Params
from bert_flax.model.config import ModelConfig
from bert_flax.model.hardware import peak_flops
from bert_flax.model.pretraining import PreTraining
from bert_flax.pretraining import cost
from bert_flax.pretraining.config import BertConfig, Phase
from bert_flax.pretraining.objective import HeldOut, Steps
from bert_flax.pretraining.optimizer import learning_rate
from bert_flax.progress import Progress, RecentRate
from bert_flax.vocab.tokenizer import Tokenizer

log = logging.getLogger(__name__)


VERSION = 1  # of model.json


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

    It starts from the newest checkpoint in `folder`, else from `initial`, else from scratch.
    """
    until = config.steps if until is None else min(until, config.steps)
    train, valid = (TokenStore.open(tokens, split, tokenizer) for split in ("train", "valid"))
    hosts.on_lead(lambda: describe(folder, config.model, tokenizer))
    steps = Steps(config, tokenizer.size, seed, make_mesh(jax.devices()))
    if restored := saving.restore(folder, steps.abstract_state):
        done, state = restored
    else:
        done, state = 0, steps.initial_state(initial() or _counted(steps, train, tokenizer))
    if done >= until:
        return done
    size = sum(weight.size for weight in jax.tree.leaves(state.params))
    start = f"resuming from step {done:,}" if done else "starting"
    precision = steps.model.compute.precision
    log.info("bert: %s parameters in %s, %s", f"{size:,}", precision, start)

    # Compile every phase now, so that a later one cannot run out of memory after days of training.
    ahead = []
    for phase in config.schedule():
        if done < phase.end and phase.start < until:
            update = compile_update(steps, phase)
            examples = Examples(
                train, tokenizer, config.masking, phase.length, seed, weights, config.layout
            )
            _log_epochs(config, phase, examples)
            ahead.append((phase, update, examples, HeldOut(steps, phase, valid, tokenizer)))

    settings = config.checkpoint
    phase_ends = [phase.end for phase in config.schedule()]
    if (min_minutes := settings.min_minutes) is None:
        min_minutes = 0 if jax.default_backend() == "cpu" else min(2, settings.every_minutes / 2)
    with (
        Loop(settings.every_minutes, steps.mesh) as loop,
        Monitor(steps, folder, done) as monitor,
        saving.Saver(folder, settings.keep, phase_ends, min_minutes) as saver,
        Progress("bert", until, "steps", done) as progress,
    ):
        for phase, update, examples, held_out in ahead:
            end = min(until, phase.end)
            trainer = _PhaseTrainer(
                steps, phase, update, examples, held_out, monitor, saver, state, done, end
            )
            if done == 0:
                trainer.evaluate(0)
            monitor.begin(phase)
            loop.run(trainer, done, end, progress)
            state, done = trainer.state, end
    return done


@dataclasses.dataclass
class _PhaseTrainer(Trainer):
    steps: Steps
    phase: Phase
    compiled: jax.stages.Compiled
    examples: Examples
    held_out: HeldOut
    monitor: "Monitor"
    saver: saving.Saver
    state: State
    done: int
    end: int

    def batches(self, start: int) -> Iterator[Batch]:
        return map(self._batch, range(start, self.end))

    def update(self, batch: Batch, done: int) -> Metrics:
        self.saver.check()
        self.monitor.trace(done, self.state)
        self.state, metrics = self.compiled(self.state, batch, np.int32(done))
        self.done = done + 1
        return metrics

    def record(self, done: int, metrics: dict[str, float]) -> None:
        self.monitor.record(done, metrics)

    def evaluates_at(self, done: int) -> bool:
        return done == self.phase.end or done % self.steps.config.held_out.every_steps == 0

    def evaluate(self, done: int) -> bool:
        self.monitor.held_out(done, self.phase, self.held_out(self.state.params))
        return True

    def saves_at(self, done: int) -> bool:
        return done == self.end or done % self.steps.config.checkpoint.every_steps == 0

    def can_save(self, done: int) -> bool:
        if done < self.end:
            return self.saver.is_ready()
        self.saver.wait_until_reachable()
        return True

    def save(self) -> None:
        self.monitor.flush()
        self.saver.save(self.done, self.state)

    def _batch(self, done: int) -> Batch:
        size = self.phase.batch_size
        start = self.phase.first_example + (done - self.phase.start) * size
        return place_batch(
            lambda first, count: self.examples.batch(start + first, count), size, self.steps.mesh
        )


def compile_update(steps: Steps, phase: Phase) -> jax.stages.Compiled:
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


def _log_epochs(config: BertConfig, phase: Phase, examples: Examples) -> None:
    epochs = (phase.end - phase.start) * phase.batch_size / examples.epoch_size
    size = f"{examples.epoch_size:,}"
    log.info("bert: %s examples of that length to an epoch, %.1f epochs", size, epochs)
    sample = examples.batch(0, 256)
    spent = sample.scored.sum() / config.masking.budget((sample.groups > 0).sum(axis=1)).sum()
    if spent < 0.75:
        log.warning(
            "Words are so long that only %.0f%% of the masks can be placed. Use a larger "
            "vocabulary or longer phases, or set `bert.masking.whole_words: false`.",
            100 * spent,
        )


def _counted(steps: Steps, train: TokenStore, tokenizer: Tokenizer) -> Params | None:
    if steps.config.embeddings == "random":
        return None
    from bert_flax.data.cooccurrence import count_embeddings  # scikit-learn is slow to import

    params = jax.tree.map(np.array, steps.model.fresh(jax.random.key(steps.seed)))
    count_embeddings(params, train, tokenizer, steps.seed)
    return params


class Monitor:
    """What pre-training logs: its losses, speed and time left, and a profiler trace."""

    def __init__(self, steps: Steps, folder: Path, done: int) -> None:
        self._steps, self._config = steps, steps.config
        self._rate = learning_rate(steps.config)
        self._open, self._tracing = contextlib.ExitStack(), contextlib.ExitStack()
        self._traces = os.fspath(folder / "tensorboard")
        lead = hosts.is_lead()
        self._book = self._open.enter_context(logbook.Logbook(folder, done)) if lead else None

    def begin(self, phase: Phase) -> None:
        self._phase = phase
        self._recent = RecentRate()  # each phase's steps have their own speed
        self._steps_since: list[tuple[float, float]] = []  # each one's tokens, and wait for data
        self._since = time.perf_counter()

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
        self._steps_since.append((metrics.pop("tokens"), metrics.pop("data_wait_seconds")))
        self._recent.add(1)
        if done % self._config.log_every == 0 or done == self._phase.end:
            row = {
                "length": self._phase.length,
                **{name: value for name, value in metrics.items() if name != "masks"},
                "learning_rate": self._rate(done - 1),
                **self._speed(),
            }
            self._write(logbook.TRAIN, done, row)
            speed = f"{row['tokens_per_second']:,.0f} tokens/s{self._time_left(done)}"
            log.info("bert: step %d, loss %.3f, %s", done, row["loss"], speed)

    def _speed(self) -> dict[str, float | None]:
        """Rates over the wall time since the last line, saving and evaluation included."""
        seconds = time.perf_counter() - self._since
        tokens, waited = map(sum, zip(*self._steps_since, strict=True))
        flops = self._step_flops(self._phase) * len(self._steps_since) / seconds
        mesh = self._steps.mesh
        peak = peak_flops(mesh.devices[0])
        self._since = time.perf_counter()
        self._steps_since = []
        return {
            "tokens_per_second": tokens / seconds,
            "flops_per_second": flops,
            "flop_utilisation": peak and flops / (peak * mesh.size),
            "data_wait_share": waited / seconds,
        }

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


def describe(folder: Path, model: ModelConfig, tokenizer: Tokenizer) -> None:
    """Save the model's config and tokenizer. Refuse if the checkpoints have another tokenizer."""
    if saved_steps(folder):
        # A lost file is no error: the stage's record has already checked the config and tokens.
        with contextlib.suppress(FileNotFoundError, files.Damaged):
            files.read_json(folder / "model.json", version=VERSION)  # refuses a newer format
        stored = tokenizer
        with contextlib.suppress(FileNotFoundError, UserError):
            stored = Tokenizer.open(folder)
        if stored.checksum != tokenizer.checksum:
            raise UserError(
                f"The checkpoints in {folder} were trained with another vocabulary than the run "
                f"has now. Theirs is {folder / 'tokenizer.json'}."
            )
    tokenizer.save(folder)
    files.write_json(folder / "model.json", {"model": model.model_dump()}, version=VERSION)


def read_model(folder: Path, step: int) -> tuple[ModelConfig, Params, Tokenizer]:
    if step not in (kept := saved_steps(folder)):
        raise UserError(f"{folder} has no checkpoint of step {step}. Kept: {kept or 'none'}.")
    remedy = "`bert-flax run CONFIG bert` writes it again."
    try:
        config = ModelConfig(**files.read_json(folder / "model.json", version=VERSION)["model"])
    except (FileNotFoundError, files.Damaged):
        raise UserError(f"{folder / 'model.json'} is missing or damaged. {remedy}") from None
    try:
        tokenizer = Tokenizer.open(folder)
    except (FileNotFoundError, UserError):
        raise UserError(f"{folder / 'tokenizer.json'} is missing or damaged. {remedy}") from None
    shapes = jax.eval_shape(PreTraining(config, Compute(), tokenizer.size).fresh, jax.random.key(0))
    return config, read_tree(step_folder(folder, step) / "params", shapes), tokenizer


def model_checksum(folder: Path, step: int) -> str:
    """A checksum of the config, tokenizer and weights.

    Orbax names its files at random, so a checksum of the files would differ between equal models.
    """
    config, params, tokenizer = read_model(folder, step)
    checksum = hashlib.sha256(config.model_dump_json(exclude_defaults=True).encode())
    checksum.update(tokenizer.checksum.encode())
    for weight in jax.tree.leaves(params):
        checksum.update(weight.tobytes())
    return checksum.hexdigest()
