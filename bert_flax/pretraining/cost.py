"""What a step costs in arithmetic and memory."""

import re
from typing import Any

import jax
import psutil

from bert_flax.pretraining.config import BertConfig, Phase
from bert_flax.pretraining.muon import ITERATIONS as MUON_ITERATIONS


def step_flops(config: BertConfig, vocab_size: int, phase: Phase) -> int:
    """The matrix arithmetic that one update needs, over all devices. Recomputing is not counted."""
    model, hidden, length = config.model, config.model.hidden, phase.length
    masks = int(config.masking.budget(length))
    keys_and_values = 2 * hidden**2
    others = sum(rows * columns for rows, columns in model.kernels) - keys_and_values

    queries = (model.layers - 1) * length + masks + 1  # the last layer skips most positions
    kernels = model.layers * length * keys_and_values + queries * others + masks * hidden**2
    if config.layout == "pairs":  # the pooler and the NSP head
        kernels += hidden * (hidden + 2)
    rest = queries * 2 * length * hidden + masks * hidden * vocab_size
    # Forward, then backward to the inputs and to the weights. Each product is also an addition.
    if phase.only_embeddings:
        return 2 * (2 * kernels + 3 * rest) * phase.batch_size
    muon = 0
    if config.optimizer.type == "muon":
        iteration = sum(min(shape) ** 2 * (2 * max(shape) + min(shape)) for shape in model.kernels)
        muon = model.layers * MUON_ITERATIONS * iteration
    return 2 * (3 * (kernels + rest) * phase.batch_size + muon)


def guessed_bytes(config: BertConfig, vocab_size: int, phase: Phase, devices: int) -> int:
    """A step's peak on each TPU core. The factors are fitted to the compiler's for BERT-base."""
    model, length = config.model, phase.length
    rows = phase.batch_size // (devices * phase.accumulate)
    weights = model.layers * sum(a * b for a, b in model.kernels) + vocab_size * model.hidden
    # Bytes for each weight: itself and two moments, a bfloat16 copy, and any summed gradient.
    state = 12 / (devices if config.sharding == "full" else 1) + 2
    if phase.accumulate > 1:
        state += 4
    layer = 8 * model.hidden + 4 * model.inner + 2.5 * model.heads * length
    layers = layer + 2 * model.hidden * model.layers if config.remat else layer * model.layers
    activations = length * layers * (2 if config.precision == "float32" else 1)
    logits = 4 * int(config.masking.budget(length)) * vocab_size
    return int(weights * state + rows * (activations + logits))


def peak_bytes(compiled: jax.stages.Compiled) -> int:
    """The memory that a compiled step needs on each device."""
    sizes: Any = compiled.memory_analysis()
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return max(sizes.peak_memory_in_bytes, held + sizes.temp_size_in_bytes)


class TooLarge(Exception):
    def __init__(self, needed: int | None) -> None:
        self.needed = needed  # bytes on each device, where the compiler says


def compile_within(lowered: jax.stages.Lowered, limit: int) -> jax.stages.Compiled:
    try:
        compiled = lowered.compile()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        used = re.search(r"(?:Used |required for [^(]*\()([\d.]+)G", str(error))
        raise TooLarge(int(float(used[1]) * 2**30) if used else None) from None
    if peak_bytes(compiled) > limit:
        raise TooLarge(peak_bytes(compiled))
    return compiled


def memory_limit(device: Any) -> int:
    if limit := (device.memory_stats() or {}).get("bytes_limit"):
        return limit
    return psutil.virtual_memory().total // jax.local_device_count()
