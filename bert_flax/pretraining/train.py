"""Pre-training: phases of rising length under one step counter."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping

import jax
import numpy as np

from bert_flax.data.batches import Batch, Examples
from bert_flax.data.store import TokenStore
from bert_flax.engine import hosts, saving
from bert_flax.engine.loop import Loop, Trainer
from bert_flax.engine.mesh import make_mesh, place_batch
from bert_flax.engine.step import Metrics, State
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.model.blocks import Params
from bert_flax.pretraining import cost
from bert_flax.pretraining.checkpoints import describe
from bert_flax.pretraining.config import BertConfig, Phase
from bert_flax.pretraining.held_out import HeldOut
from bert_flax.pretraining.monitor import Monitor
from bert_flax.pretraining.objective import Steps
from bert_flax.progress import Progress
from bert_flax.vocab.tokenizer import Tokenizer

log = logging.getLogger(__name__)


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
    precision = "bfloat16" if steps.model.compute.rounded else steps.model.compute.dtype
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

    settings, phase_ends = config.checkpoint, [phase.end for phase in config.schedule()]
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
    monitor: Monitor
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


def _counted(steps: Steps, train: TokenStore, tokenizer: Tokenizer) -> Params | None:
    if steps.config.embeddings == "random":
        return None
    from bert_flax.pretraining.start import with_counted_embeddings

    params = jax.jit(steps.model.fresh)(jax.random.key(steps.seed))
    return with_counted_embeddings(params, train, tokenizer, steps.seed)
