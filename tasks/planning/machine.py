"""A machine's speed, timed for a few seconds: real steps of a few layers, Python and the disk."""

import collections
import contextlib
import dataclasses
import functools
import logging
import math
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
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
from bert_flax.model.products import cpu_product
from bert_flax.model.tpus import Tpu
from bert_flax.parallel import cores
from bert_flax.pretraining.config import BertConfig, Phase
from bert_flax.pretraining.cost import memory_limit, step_flops
from bert_flax.pretraining.objective import Steps
from tasks.systems.objective import place

log = logging.getLogger(__name__)

_TIMED_LAYERS = 2  # in the model that is timed
_LSTM_SLOWDOWN = 1.5  # an LSTM's time for a FLOP, relative to a narrow transformer's
_UTILISATION = 0.4  # the share of a TPU's peak FLOP/s, as `plan --tpu` assumes by default
_COMPILING_ENDS = 1.0  # embeddings, head and loss take as long to compile as this many layers
_PYTHON_SECONDS = 0.033  # for `_python_work`, on the machine on which the constants were measured
_SECONDS_OF_STEPS = 0.6  # how long a step is repeated to time it
_SECONDS_OF_PRETRAINING = 4.0  # longer, since pre-training takes most of a budget
_BUSY_THREADS = 1.5  # a step keeps at least this many busy, on two cores or more
_LONGEST_STEP = 1.0  # seconds; a longer one is timed on fewer layers and rows
# A CPU's steps, as `benchmarks/budget.py --rates` fits them. A layer takes the time of its products
# and of so many of Adam's passes through memory. `_TIMED_LAYERS` take so many seconds to compile.
_PASSES = 0.1
_NARROW = 200  # below this width, rounding to bfloat16 soon costs more than it saves
_COMPILING = 3.2
_PRETRAINING = 1.3  # relative to a fit, for each FLOP
_DROPOUT = 1.25  # in pre-training
_PRETRAINING_COMPILING = 1.5
_MOST_PIECES = 32_000
_MOST_LAYERS = 4
_FIT_ROWS = 4  # of this length, about the positions of a batch of sentences
_FIT_LENGTH = 128
_ADAM = optax.chain(clip(1.0), optax.adamw(1e-4))


class Rates(NamedTuple):
    """Seconds that layers of one width take, in one precision."""

    flop: float  # for one FLOP, as `layer_work` counts them
    weight: float  # for Adam to update one weight
    compiling: float  # to compile a training step of `_TIMED_LAYERS` layers

    def to_compile(self, layers: float) -> float:
        return self.compiling * _compile_ratio(layers, _TIMED_LAYERS)


class StepTime(NamedTuple):
    seconds: float
    compiling: float


@dataclasses.dataclass(frozen=True, eq=False)
class Machine:
    """A machine whose rates are `given`, or else timed when each shape is first asked for."""

    name: str
    platform: str
    devices: int
    cores: int
    memory: float  # bytes that a model may take, over all devices
    slowness: float  # Python's time, relative to the machine where the constants were measured
    byte_seconds: float  # to write a byte to a file and take its checksum
    given: Rates | None = None
    _corrections: dict[object, StepTime] = dataclasses.field(default_factory=dict)

    @property
    def is_guessed(self) -> bool:
        return self.platform == "tpu" and self.given is not None

    @property
    def shortest_step(self) -> float:
        """The seconds that Python needs to launch a step, however small the step is."""
        return self.slowness * (0.002 if self.platform == "cpu" else 0.01)

    def rates(self, model: ModelConfig, precision: str) -> Rates:
        if self.given:
            return self.given
        if self.platform == "cpu":
            return self._cpu_rates(model, "float32" if precision == "auto" else precision)
        # Fits have dropout, whatever pre-training had.
        changes = {"layers": _TIMED_LAYERS, "dropout": 0.1, "attention_dropout": None}
        changes |= {"feed_forward": model.inner, "positions": _FIT_LENGTH}
        return _layer_rates(model.model_copy(update=changes), precision)

    def _cpu_rates(self, model: ModelConfig, precision: str) -> Rates:
        """From a product and a pass through memory, since a whole step is slow to compile."""
        weight = _weight_seconds()
        width = 2 ** int(math.log2(model.hidden))  # similar widths share a timing
        product = _product_seconds(width, precision)
        rounding = (_NARROW / model.hidden) ** 3 if precision == "bfloat16" else 0
        flop = product + _PASSES * (1 + rounding) * weight / model.hidden
        return Rates(flop, weight, _COMPILING * self.slowness)

    def lstm_rates(self) -> Rates:
        """LSTMs are not timed. Their estimates start from the rates of a narrow transformer."""
        rates = self.rates(ModelConfig(hidden=256, heads=4), "auto")
        return rates._replace(flop=_LSTM_SLOWDOWN * rates.flop)

    def pretraining_step(self, config: BertConfig, pieces: int, phase: Phase) -> StepTime:
        """The estimate from FLOPs, corrected by its error on a smaller step that is timed."""
        whole = self._from_flops(config, pieces, phase)
        if self.given:
            return whole
        if self.platform == "cpu":
            factor = _PRETRAINING * (_DROPOUT if config.model.dropout else 1)
            return StepTime(factor * whole.seconds, _PRETRAINING_COMPILING * whole.compiling)
        layers = min(config.model.layers, _MOST_LAYERS)
        if whole.seconds > _LONGEST_STEP:
            layers = min(layers, _TIMED_LAYERS)
        rows = phase.batch_size * _LONGEST_STEP * config.model.layers / (whole.seconds * layers)
        rows = min(rows, 32 * self.devices)  # memory runs out before a step gets slow
        rows = max(1, int(min(rows, phase.batch_size // phase.accumulate)) // self.devices)
        model = config.model.model_copy(update={"layers": layers})
        key = model, config.optimizer.type, config.masking, config.precision, phase.length
        if key not in self._corrections:
            small = config.model_copy(update={"model": model}), min(pieces, _MOST_PIECES)
            part = Phase(0, phase.length, rows * self.devices, 1, start=0, end=1)
            timed = _pretraining(*small, part)
            expected = self._from_flops(*small, part)
            self._corrections[key] = timed._replace(seconds=timed.seconds / expected.seconds)
        factor, compiling = self._corrections[key]
        compiling *= _compile_ratio(config.model.layers, layers)
        return StepTime(whole.seconds * factor, compiling)

    def _from_flops(self, config: BertConfig, pieces: int, phase: Phase) -> StepTime:
        rates = self.rates(config.model, config.precision)
        seconds = step_flops(config, pieces, phase) * rates.flop
        seconds += max(weights(config.model, pieces) * rates.weight, self.shortest_step)
        return StepTime(seconds, rates.to_compile(config.model.layers))


@functools.cache
def this_machine() -> Machine:
    hosts.start(None, None)
    device = jax.local_devices()[0]
    count = jax.local_device_count()
    is_cpu = device.platform == "cpu"
    return Machine(
        name=f"a {cores()}-core CPU" if is_cpu else f"{count} × {device.device_kind}",
        platform=device.platform,
        devices=count,
        cores=cores(),
        memory=count * memory_limit(device),
        slowness=_typical_seconds(_python_work, 0.5) / _PYTHON_SECONDS,
        byte_seconds=_byte_seconds(),
    )


def tpu_machine(name: str) -> Machine:
    """A TPU that is not attached, with rates worked out from its peak FLOP/s."""
    tpu = Tpu.named(name)
    rates = Rates(flop=1 / (tpu.devices * tpu.core.flops * _UTILISATION), weight=0, compiling=15)
    return Machine(
        name=f"a TPU {tpu.name}",
        platform="tpu",
        devices=tpu.devices,
        cores=24,
        memory=tpu.devices * tpu.core.memory * 2**30,
        slowness=2,
        byte_seconds=1e-8,
        given=rates,
    )


def layer_weights(model: ModelConfig) -> int:
    return sum(rows * columns for rows, columns in model.kernels)


def weights(model: ModelConfig, pieces: int) -> int:
    return model.layers * layer_weights(model) + pieces * model.embedding_width


def layer_work(model: ModelConfig, rows: int, length: int) -> float:
    """The FLOP to train one layer on a batch, with attention weighted by the time that it takes."""
    return 6 * layer_weights(model) * rows * length * (1 + length / (2 * model.hidden))


def layer_bytes(model: ModelConfig, rows: int, length: int) -> float:
    """What one layer keeps for the backward pass, in float32."""
    return 4 * rows * length * (10 * model.hidden + 3 * model.inner + 2 * model.heads * length)


def _compile_ratio(layers: float, timed_layers: int) -> float:
    return (_COMPILING_ENDS + layers) / (_COMPILING_ENDS + timed_layers)


class Stopwatch:
    """For work that keeps at least `threads` busy. Give 0 for work that waits on a device."""

    def __init__(self, threads: float = 1) -> None:
        self._threads = threads
        self._wall = time.perf_counter()
        self._cpu = time.process_time()

    @property
    def seconds(self) -> float:
        """On an idle machine this is the wall time. On a busy one, the CPU time bounds it."""
        wall = time.perf_counter() - self._wall
        cpu = time.process_time() - self._cpu
        return min(wall, cpu / self._threads) if self._threads else wall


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
        loss = states[..., 0].sum()
        return loss, {"loss": loss}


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
def _product_seconds(hidden: int, precision: str) -> float:
    """A CPU's time for one FLOP of the products of a batch with a square matrix."""

    def chain(x: Array, kernel: Array) -> Array:
        for _ in range(count):
            x = cpu_product(getattr(jnp, precision), x, kernel)
        return x

    count = max(1, 1024 // hidden)
    x = jax.device_put(np.ones((_FIT_ROWS * _FIT_LENGTH, hidden), np.float32))
    kernel = jax.device_put(np.full((hidden, hidden), 1 / hidden, np.float32))
    compiled = jax.jit(chain).lower(x, kernel).compile()
    seconds = _typical_seconds(
        lambda: compiled(x, kernel).block_until_ready(), _SECONDS_OF_STEPS, _threads()
    )
    return seconds / (2 * count * x.size * hidden)


def _threads() -> float:
    return min(cores(), _BUSY_THREADS) if jax.default_backend() == "cpu" else 0


@functools.cache
def _weight_seconds() -> float:
    """Adam's time for one weight. Memory bounds it, so it is timed on more than a cache holds."""

    def update(state: State, gradients: Any) -> tuple[State, None]:
        updates, moments = _ADAM.update(gradients, state.optimizer, state.params)
        return State(optax.apply_updates(state.params, updates), moments), None

    shapes = [jax.ShapeDtypeStruct((1024, 2048), np.float32)] * 4
    start = _random_state(State(shapes, jax.eval_shape(_ADAM.init, shapes)))
    state = place(start)
    gradients = place(jax.tree.map(np.copy, start.params))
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
    batch.groups[:] = 1
    batch.scored[:] = True
    batch.positions[:] = np.arange(masks)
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
    return StepTime(_typical_seconds(step, seconds, _threads()), compiling)


def _typical_seconds(work: Callable[[], object], seconds: float, threads: float = 1) -> float:
    """The median of three rounds, which take about `seconds` in all."""

    def one_round() -> float:
        watch = Stopwatch(threads)
        runs = 0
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
