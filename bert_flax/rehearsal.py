"""A few steps of each phase on the real devices, a checkpoint and an export, on made-up text."""

import dataclasses
import functools
import logging
import os
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bert_flax.data.batches import Batch
from bert_flax.engine import hosts, saving
from bert_flax.engine.checkpoints import step_folder
from bert_flax.engine.mesh import make_mesh, place_batch
from bert_flax.engine.step import State, cross_entropy
from bert_flax.files import Path
from bert_flax.interop.weights import export_model, load_pretrained
from bert_flax.model.blocks import Compute, Params
from bert_flax.model.hardware import peak_flops
from bert_flax.model.pretraining import PreTraining
from bert_flax.pretraining import cost
from bert_flax.pretraining.config import BertConfig, Phase
from bert_flax.pretraining.objective import Steps
from bert_flax.pretraining.train import compile_update
from bert_flax.progress import NOTICE
from bert_flax.vocab.tokenizer import SPECIAL_PIECES, Tokenizer

log = logging.getLogger(__name__)

_SECONDS, _MOST_STEPS = 15, 50  # for timing a phase
_COMPARED_ROWS = 2
# Several times what bfloat16 costs, and far below what a wrong mask or kernel does.
_LOSS_TOLERANCE, _LOGIT_TOLERANCE = 0.05, 0.1


@dataclasses.dataclass(frozen=True)
class PhaseCheck:
    length: int
    batch_size: int
    steps_timed: int
    seconds_to_compile: float
    seconds_per_step: float
    positions_per_second: float
    flop_utilisation: float | None  # None where the device's peak is not known
    peak_bytes: int
    memory_bytes: int
    hours_left: float
    loss: float
    cpu_loss: float
    logit_error: float  # the norm of the difference from the CPU's logits, over the norm of those


@dataclasses.dataclass(frozen=True)
class Rehearsal:
    phases: list[PhaseCheck]
    seconds_to_save: float
    seconds_to_restore: float
    problems: list[str]


def rehearse(config: BertConfig, pieces: int, phases: list[Phase], folder: Path) -> Rehearsal:
    """Train, save, restore and export in `folder`, which must be new. The caller removes it.

    All hosts call this together.
    """
    steps = Steps(config, pieces, 0, make_mesh(jax.devices()))
    state = steps.initial_state()
    timings = []
    problems = []
    for phase in phases:
        state, timing, loss = _train(steps, phase, state)
        timings.append(timing)
        if not np.isfinite(loss):
            problems.append(f"At length {phase.length}, the loss or its gradient is not finite.")

    log.log(NOTICE, "check: saving and restoring in %s", folder)
    start = time.perf_counter()
    with saving.Saver(folder, 2, ()) as saver:
        saver.save(1, state)
    saved = time.perf_counter()
    restored = saving.restore(folder, steps.abstract_state)
    seconds = saved - start, time.perf_counter() - saved
    if not (restored and jax.jit(_are_equal)(restored[1], state)):
        problems.append("The restored checkpoint is not the one that was saved.")

    params = saving.read_tree(step_folder(folder, 1) / "params", steps.abstract_state.params)
    checks = [
        PhaseCheck(**timing, **_against_cpu(steps, phase, state.params, params))
        for phase, timing in zip(phases, timings, strict=True)
    ]
    for check in checks:
        is_near = abs(check.loss - check.cpu_loss) <= _LOSS_TOLERANCE
        if not (is_near and check.logit_error <= _LOGIT_TOLERANCE):
            problems.append(
                f"At length {check.length}, the devices do not compute what the CPU does. Try "
                "`bert.fused_attention: false`, and then `bert.precision: float32`."
            )
    if not hosts.on_lead(lambda: _exports_whole(steps, params, folder / "export")):
        problems.append("The exported weights are not those that were trained.")
    return Rehearsal(checks, *seconds, problems)


def _train(steps: Steps, phase: Phase, state: State) -> tuple[State, dict[str, Any], float]:
    start = time.perf_counter()
    update = compile_update(steps, phase)
    compiling = time.perf_counter() - start
    batch = place_batch(functools.partial(_made_up, steps, phase), phase.batch_size, steps.mesh)

    def timed(count: int) -> tuple[float, float]:
        nonlocal state
        start = time.perf_counter()
        for done in range(count):
            state, metrics = update(state, batch, np.int32(done))
        loss = float(metrics["loss"]) + float(metrics["gradient_norm"])
        return (time.perf_counter() - start) / count, loss

    first, _ = timed(1)  # it also loads the program
    count = hosts.on_lead(lambda: int(np.clip(_SECONDS / first, 2, _MOST_STEPS)))
    seconds, loss = timed(count)
    flops = cost.step_flops(steps.config, steps.model.vocab_size, phase)
    peak = peak_flops(steps.mesh.devices[0])
    timing = {
        "length": phase.length,
        "batch_size": phase.batch_size,
        "steps_timed": count,
        "seconds_to_compile": compiling,
        "seconds_per_step": seconds,
        "positions_per_second": phase.batch_size * phase.length / seconds,
        "flop_utilisation": flops / seconds / (peak * steps.mesh.size) if peak else None,
        "peak_bytes": cost.peak_bytes(update),
        "memory_bytes": cost.memory_limit(jax.local_devices()[0]),
        "hours_left": (phase.end - phase.start) * seconds / 3600,
    }
    return state, timing, loss


def _made_up(steps: Steps, phase: Phase, first: int, count: int) -> Batch:
    """Rows of random pieces. Each has two segments or documents, and ends in padding."""
    config, length, size = steps.config, phase.length, steps.model.vocab_size
    batch = Batch.blank(count, length, int(config.masking.budget(length)), config.layout)
    middle, end = length // 2, length - length // 8
    for row in range(count):
        random = np.random.default_rng(first + row)
        batch.ids[row, :end] = random.integers(len(SPECIAL_PIECES), size, end)
        masks = np.sort(random.permutation(end)[: batch.positions.shape[1]])
        used = row, slice(len(masks))
        batch.positions[used], batch.targets[used] = masks, batch.ids[row, masks]
        batch.scored[used] = True
        batch.is_random[row] = (first + row) % 2
    batch.groups[:, :middle], batch.groups[:, middle:end] = 1, 2
    if config.layout == "pairs":
        batch.segments[:, middle:end] = 1
    return batch


def _against_cpu(steps: Steps, phase: Phase, shards: Params, params: Params) -> dict[str, Any]:
    """Compare the whole mesh's loss, and one device's logits, with the CPU's. Dropout is off."""
    log.log(NOTICE, "check: comparing length %d with the CPU", phase.length)
    rows = _made_up(steps, phase, 0, _COMPARED_ROWS)
    size = _COMPARED_ROWS * steps.mesh.size

    def repeated(first: int, count: int) -> Batch:
        return jax.tree.map(lambda x: x[np.arange(first, first + count) % len(x)], rows)

    evaluate = steps.lower_evaluate(repeated(0, size)).compile()
    sums = jax.device_get(evaluate(shards, place_batch(repeated, size, steps.mesh)))

    def logits(model: PreTraining, device: Any) -> np.ndarray:
        inputs = {"params": params}, rows.ids, rows.segments, rows.groups, rows.positions
        scores = jax.jit(model.apply)(*jax.device_put(inputs, device))[0]
        return np.asarray(scores, np.float32)[rows.scored][:, : model.vocab_size]

    cpu = jax.local_devices(backend="cpu")[0]
    expected = logits(steps.model.clone(compute=Compute()), cpu)
    difference = logits(steps.model, jax.local_devices()[0]) - expected
    cpu_loss = cross_entropy(*jax.device_put((expected, rows.targets[rows.scored]), cpu)).mean()
    return {
        "loss": float(sums["mlm_loss"] / sums["masks"]),
        "cpu_loss": float(cpu_loss),
        "logit_error": float(np.linalg.norm(difference) / np.linalg.norm(expected)),
    }


def _are_equal(saved: Any, restored: Any) -> Any:
    equal = jax.tree.map(functools.partial(jnp.array_equal, equal_nan=True), saved, restored)
    return jnp.array(jax.tree.leaves(equal)).all()


def _exports_whole(steps: Steps, params: Params, folder: Path) -> bool:
    log.log(NOTICE, "check: exporting")
    words = (f"w{number}" for number in range(steps.model.vocab_size - len(SPECIAL_PIECES)))
    tokenizer = Tokenizer.from_unigram((piece, 0.0) for piece in (*SPECIAL_PIECES, *words))
    export_model(steps.config.model, params, tokenizer, folder)
    loaded = load_pretrained(os.fspath(folder)).params["encoder"]
    return jax.tree.all(
        jax.tree.map(functools.partial(np.array_equal, equal_nan=True), loaded, params["encoder"])
    )
