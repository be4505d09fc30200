"""A machine's speed, and the arithmetic that turns a model's shape into seconds on it."""

import dataclasses
import time
from typing import NamedTuple

from bert_flax.model.config import ModelConfig
from bert_flax.model.tpus import Tpu
from bert_flax.pretraining.config import BertConfig, Phase
from bert_flax.pretraining.cost import step_flops

TIMED_LAYERS = 2  # in the model that is timed
FORWARD = 1 / 3  # the forward pass's share of a training step's time
LSTM_SLOWDOWN = 1.5  # an LSTM's time for a FLOP, relative to that of `Machine.lstm_rates`
COMPILER_BYTES = 6e8  # the memory that XLA keeps once it has compiled a training step
UTILISATION = 0.4  # the share of a TPU's peak FLOP/s, as `plan --tpu` assumes by default
_COMPILING_ENDS = 1.0  # embeddings, head and loss take as long to compile as this many layers


class Rates(NamedTuple):
    """Seconds that layers of one width take, in one precision."""

    flop: float  # for one FLOP, as `layer_work` counts them
    weight: float  # for Adam to update one weight
    compiling: float  # to compile a training step of `TIMED_LAYERS` layers

    def to_compile(self, layers: float) -> float:
        return self.compiling * compile_ratio(layers, TIMED_LAYERS)


class Cost(NamedTuple):
    seconds: float
    bytes: float = 0  # at the peak, beyond what the libraries take


class StepTime(NamedTuple):
    seconds: float
    compiling: float


@dataclasses.dataclass(frozen=True, eq=False)
class Machine:
    """A machine whose rates are `given`. The subclass `timing.TimedMachine` measures them."""

    name: str
    platform: str
    devices: int
    cores: int
    memory: float  # bytes that a model may take, over all devices
    slowness: float  # Python's time, relative to the machine where the constants were measured
    byte_seconds: float  # to write a byte to a file and take its checksum
    given: Rates | None = None

    @property
    def is_guessed(self) -> bool:
        return self.platform == "tpu" and self.given is not None

    @property
    def shortest_step(self) -> float:
        """The seconds that Python needs to launch a step, however small the step is."""
        return self.slowness * (0.002 if self.platform == "cpu" else 0.01)

    def rates(self, model: ModelConfig, precision: str) -> Rates:
        assert self.given
        return self.given

    def lstm_rates(self) -> Rates:
        """LSTMs are not timed. Their estimates start from the rates of a narrow transformer."""
        return self.rates(ModelConfig(hidden=256, heads=4), "auto")

    def pretraining_step(self, config: BertConfig, pieces: int, phase: Phase) -> StepTime:
        rates = self.rates(config.model, config.precision)
        seconds = step_flops(config, pieces, phase) * rates.flop
        seconds += max(weights(config.model, pieces) * rates.weight, self.shortest_step)
        return StepTime(seconds, rates.to_compile(config.model.layers))


def tpu_machine(name: str) -> Machine:
    """A TPU that is not attached, with rates worked out from its peak FLOP/s."""
    tpu = Tpu.named(name)
    devices, core = tpu.devices, tpu.core
    rates = Rates(flop=1 / (devices * core.flops * UTILISATION), weight=0, compiling=15)
    memory = devices * core.memory * 2**30
    return Machine(
        name=f"a TPU {tpu.name}",
        platform="tpu",
        devices=devices,
        cores=24,
        memory=memory,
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


def compile_ratio(layers: float, timed_layers: int) -> float:
    return (_COMPILING_ENDS + layers) / (_COMPILING_ENDS + timed_layers)


class Stopwatch:
    """For work that keeps at least `threads` busy. Give 0 for work that waits on a device."""

    def __init__(self, threads: float = 1) -> None:
        self._threads, self._wall, self._cpu = threads, time.perf_counter(), time.process_time()

    @property
    def seconds(self) -> float:
        """On an idle machine this is the wall time. On a busy one, the CPU time bounds it."""
        wall, cpu = time.perf_counter() - self._wall, time.process_time() - self._cpu
        return min(wall, cpu / self._threads) if self._threads else wall
