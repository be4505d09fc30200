"""Timing this machine for a few seconds: real steps of a few layers, Python, and the disk."""

import collections
import contextlib
import dataclasses
import functools
import logging
import re
import statistics
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import optax
from jax.experimental.compilation_cache import compilation_cache
from jaxtyping import Array

from bert_flax import files
from bert_flax.data.batches import Batch
from bert_flax.engine import hosts
from bert_flax.engine.mesh import BY_EXAMPLE, EVERYWHERE, make_mesh, place_whole
from bert_flax.engine.step import Metrics, Objective, State, Step, clip
from bert_flax.files import Path
from bert_flax.model.config import ModelConfig
from bert_flax.model.dropout import dropout_key
from bert_flax.model.hardware import choose_compute
from bert_flax.model.pretraining import ENCODERS
from bert_flax.parallel import cores
from bert_flax.pretraining.config import BertConfig, Phase
from bert_flax.pretraining.cost import memory_limit
from bert_flax.pretraining.objective import Steps
from tasks.planning.machine import (
    TIMED_LAYERS,
    Machine,
    Rates,
    StepTime,
    Stopwatch,
    compile_ratio,
    layer_work,
)
from tasks.systems.objective import place

log = logging.getLogger(__name__)

_PYTHON_SECONDS = 0.033  # for `_python_work`, on the machine on which the constants were measured
_SECONDS_OF_STEPS = 0.6  # how long a step is repeated to time it
_SECONDS_OF_PRETRAINING = 4.0  # longer, since pre-training takes most of a budget
_BUSY_THREADS = 1.5  # a step keeps at least this many busy, on two cores or more
_LONGEST_STEP = 1.0  # seconds; a longer one is timed on fewer layers and rows
_MOST_PIECES, _MOST_LAYERS = 32_000, 4
_FIT_ROWS, _FIT_LENGTH = 4, 128  # about the positions of a batch of sentences
_ADAM = optax.chain(clip(1.0), optax.adamw(1e-4))


@dataclasses.dataclass(frozen=True, eq=False)
class TimedMachine(Machine):
    """Each shape is timed when it is first asked for."""

    _corrections: dict[object, StepTime] = dataclasses.field(default_factory=dict)

    def rates(self, model: ModelConfig, precision: str) -> Rates:
        # Fits have dropout, whatever pre-training had.
        changes = {"layers": TIMED_LAYERS, "dropout": 0.1, "attention_dropout": None}
        changes |= {"feed_forward": model.inner, "positions": _FIT_LENGTH}
        if precision == "auto" and self.platform == "cpu":
            precision = "float32"  # which is what `auto` means there, so both share one timing
        return _layer_rates(model.model_copy(update=changes), precision)

    def pretraining_step(self, config: BertConfig, pieces: int, phase: Phase) -> StepTime:
        """The estimate from FLOPs, corrected by its error on a smaller step that is timed."""
        whole = super().pretraining_step(config, pieces, phase)
        layers = min(config.model.layers, _MOST_LAYERS)
        if whole.seconds > _LONGEST_STEP:
            layers = min(layers, TIMED_LAYERS)
        rows = phase.batch_size * _LONGEST_STEP * config.model.layers / (whole.seconds * layers)
        if self.platform != "cpu":  # an accelerator's memory runs out before a step gets slow
            rows = min(rows, 32 * self.devices)
        rows = max(1, int(min(rows, phase.batch_size // phase.accumulate)) // self.devices)
        model = config.model.model_copy(update={"layers": layers})
        key = model, config.optimizer.type, config.masking, config.precision, phase.length
        if key not in self._corrections:
            small = config.model_copy(update={"model": model}), min(pieces, _MOST_PIECES)
            part = Phase(0, phase.length, rows * self.devices, 1, start=0, end=1)
            timed, expected = _pretraining(*small, part), super().pretraining_step(*small, part)
            self._corrections[key] = timed._replace(seconds=timed.seconds / expected.seconds)
        factor, compiling = self._corrections[key]
        compiling *= compile_ratio(config.model.layers, layers)
        return StepTime(whole.seconds * factor, compiling)


@functools.cache
def this_machine() -> Machine:
    hosts.start(None, None)
    device, count = jax.local_devices()[0], jax.local_device_count()
    is_cpu = device.platform == "cpu"
    return TimedMachine(
        name=f"a {cores()}-core CPU" if is_cpu else f"{count} × {device.device_kind}",
        platform=device.platform,
        devices=count,
        cores=cores(),
        memory=count * memory_limit(device),
        slowness=_typical_seconds(_python_work, 0.5) / _PYTHON_SECONDS,
        byte_seconds=_byte_seconds(),
    )


def _python_work() -> None:
    """Strings, dictionaries and small arrays, as in cleaning text and in the baselines."""
    words = re.findall(r"\w+", " ".join(f"{number * 7919 % 10007:x}" for number in range(20_000)))
    counts = collections.Counter(word[start:] for word in words for start in range(3))
    table = np.ones((16, 16))
    for _ in sorted(counts)[:3000]:
        (table + table[0]).max(axis=0)


def _byte_seconds() -> float:
    content = np.arange(2**23, dtype=np.float32)
    with tempfile.TemporaryDirectory() as folder:
        watch = Stopwatch()
        files.write(Path(folder) / "weights", content.tobytes())
        files.checksum(Path(folder) / "weights")
        return watch.seconds / content.nbytes


@dataclasses.dataclass(frozen=True)
class _DummyObjective(Objective):
    """The cheapest loss that gives every layer a gradient."""

    encoder: Any

    def counts(self, batch: Any) -> Metrics:
        return {}

    def loss(self, params: Any, batch: Any, counts: Metrics, key: Array) -> tuple[Array, Metrics]:
        states = self.encoder.apply({"params": params}, *batch, rngs={"dropout": key})
        return (loss := states[..., 0].sum()), {"loss": loss}


@functools.cache
def _layer_rates(model: ModelConfig, precision: str) -> Rates:
    log.info("timing layers of width %d, in %s", model.hidden, precision)
    compute = choose_compute(jax.local_devices()[0], precision)
    encoder = ENCODERS[model.type](model, compute, _FIT_LENGTH)
    rows = -(-_FIT_ROWS // jax.local_device_count()) * jax.local_device_count()
    ids = np.tile(np.arange(_FIT_LENGTH, dtype=np.int32), (rows, 1))
    batch = place((ids, 0 * ids, 1 + 0 * ids), BY_EXAMPLE)
    shapes = jax.eval_shape(encoder.init, jax.random.key(0), *batch)["params"]
    state = place(_random_state(State(shapes, jax.eval_shape(_ADAM.init, shapes))), EVERYWHERE)
    step = jax.jit(Step(_DummyObjective(encoder), _ADAM).__call__, donate_argnums=0)
    arguments = batch, dropout_key(0), np.int32(0)
    seconds, compiling = _timed(lambda: step.lower(state, *arguments), state, *arguments)

    weight = _weight_seconds()
    updating = weight * sum(array.size for array in jax.tree.leaves(shapes))
    work = model.layers * layer_work(model, rows, _FIT_LENGTH)
    return Rates(max(seconds - updating, seconds / 2) / work, weight, compiling)


@functools.cache
def _weight_seconds() -> float:
    """Adam's time for one weight. Memory bounds it, so it is timed on more than a cache holds."""

    def update(state: State, gradients: Any) -> tuple[State, None]:
        updates, moments = _ADAM.update(gradients, state.optimizer, state.params)
        return State(optax.apply_updates(state.params, updates), moments), None

    shapes = [jax.ShapeDtypeStruct((1024, 2048), np.float32)] * 4
    start = _random_state(State(shapes, jax.eval_shape(_ADAM.init, shapes)))
    state, gradients = place(start), place(jax.tree.map(np.copy, start.params))
    step = jax.jit(update, donate_argnums=0)
    seconds, _ = _timed(lambda: step.lower(state, gradients), state, gradients)
    return seconds / sum(shape.size for shape in shapes)


def _pretraining(config: BertConfig, pieces: int, phase: Phase) -> StepTime:
    log.info("timing pre-training at length %d", phase.length)
    steps = Steps(config, pieces, 0, make_mesh(jax.local_devices()))
    state = place_whole(_random_state(steps.abstract_state), steps.abstract_state)
    masks = int(config.masking.budget(phase.length))
    batch = Batch.blank(phase.batch_size, phase.length, masks, config.layout)
    batch.ids[:] = np.random.default_rng(0).integers(pieces, size=batch.ids.shape)
    batch.groups[:], batch.scored[:], batch.positions[:] = 1, True, np.arange(masks)
    arguments = state, place(batch, BY_EXAMPLE), np.int32(1)
    return _timed(lambda: steps.lower_update(phase), *arguments, seconds=_SECONDS_OF_PRETRAINING)


def _random_state(shapes: State) -> State:
    """Drawn by NumPy, since JAX would take longer to compile its generator than the step."""
    random = np.random.default_rng(0)
    return State(
        jax.tree.map(lambda x: 0.04 * (random.random(x.shape, np.float32) - 0.5), shapes.params),
        jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes.optimizer),
    )


def _timed(
    lower: Callable[[], jax.stages.Lowered],
    state: State,
    *arguments: Any,
    seconds: float = _SECONDS_OF_STEPS,
) -> StepTime:
    with _without_compilation_cache():
        watch = Stopwatch()
        compiled = lower().compile()
        compiling = watch.seconds

    def step() -> None:
        nonlocal state
        state = jax.block_until_ready(compiled(state, *arguments))[0]

    step()  # a warm-up, since the first step also allocates memory
    threads = min(cores(), _BUSY_THREADS) if jax.default_backend() == "cpu" else 0
    return StepTime(_typical_seconds(step, seconds, threads), compiling)


def _typical_seconds(work: Callable[[], None], seconds: float, threads: float = 1) -> float:
    """The median of three rounds, which take about `seconds` in all."""

    def one_round() -> float:
        watch, runs = Stopwatch(threads), 0
        while not runs or watch.seconds < seconds / 3:
            work()
            runs += 1
        return watch.seconds / runs

    return statistics.median(one_round() for _ in range(3))


@contextlib.contextmanager
def _without_compilation_cache() -> Iterator[None]:
    """To time a real compilation, although an earlier timing may have cached the same program."""

    def switch(is_on: bool) -> None:
        jax.config.update("jax_enable_compilation_cache", is_on)
        compilation_cache.reset_cache()

    was_on = jax.config.values["jax_enable_compilation_cache"]
    switch(False)
    try:
        yield
    finally:
        switch(was_on)
