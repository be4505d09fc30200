"""What a step costs in arithmetic and memory, by our own sums and by the TPU compiler's."""

import collections
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import psutil

from bert_flax.pretraining.config import BertConfig, Phase

# For reading the text of a compiled program.
_HEADER = re.compile(r"(ENTRY )?%(\S+) \(.*\{$")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.*?) ([a-z][a-z0-9-]*)\(([^)]*)\)(.*)")
_ARRAY = re.compile(r"(pred|[a-z]+(\d+))\[([\d,]*)\]")
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"}
_COLLECTIVES = ("all-gather", "all-reduce", "reduce-scatter", "all-to-all", "collective-permute")
_SCALAR = 64  # bytes; work on less than this is the scalar unit's, and not worth listing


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
    rest = queries * 2 * length * hidden + masks * hidden * config.scored_pieces(vocab_size)
    # Forward, then backward to the inputs and to the weights. Each product is also an addition.
    if phase.only_embeddings:
        return 2 * (2 * kernels + 3 * rest) * phase.batch_size
    muon = 0
    if config.optimizer.type == "muon":
        iteration = sum(min(shape) ** 2 * (2 * max(shape) + min(shape)) for shape in model.kernels)
        muon = model.layers * config.optimizer.iterations * iteration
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


class StepCost(NamedTuple):
    """For one core and one step, with each loop's body counted as often as it runs."""

    estimated_cycles: int
    bytes_accessed: int  # every instruction's operands and results
    collective_bytes: dict[str, int]  # the whole arrays that they gather or reduce, by kind
    left_out: dict[str, int]  # how many instructions of each kind have no cycles


class _Instruction(NamedTuple):
    size: int
    opcode: str
    operands: list[str]
    rest: str


_Computations = dict[str, dict[str, _Instruction]]


def estimate(program: str) -> StepCost:
    """Add up the TPU compiler's own estimates, from the text of a compiled program."""
    cycles = accessed = 0
    moved: collections.Counter[str] = collections.Counter()
    left_out: collections.Counter[str] = collections.Counter()
    for step, read, times in _executed(*_parse(program)):
        kind = _kind(step)
        accessed += times * (read + step.size)
        if kind in _COLLECTIVES:
            moved[kind] += times * max(read, step.size)
        if match := re.search(r'"estimated_cycles":"(\d+)"', step.rest):
            cycles += times * int(match[1])
        elif step.size > _SCALAR:
            left_out[kind] += times
    return StepCost(cycles, accessed, dict(moved), dict(left_out))


def _executed(
    computations: _Computations, name: str, times: int = 1
) -> Iterator[tuple[_Instruction, int, int]]:
    """Each instruction that does work, the bytes that it reads, and how often it runs."""
    body = computations[name]
    for step in body.values():
        if step.opcode == "while" and (trips := _trips(step, computations)) is not None:
            yield from _executed(computations, _attribute("body", step), times * trips)
        elif step.opcode == "call":
            yield from _executed(computations, _attribute("to_apply", step), times)
        elif step.opcode.endswith("-done"):  # an asynchronous pair counts once, where it ends
            yield step, step.size, times
        elif step.opcode not in _FREE and not step.opcode.endswith("-start"):
            yield step, sum(body[operand].size for operand in step.operands), times


def _parse(program: str) -> tuple[_Computations, str]:
    computations: _Computations = {}
    current: dict[str, _Instruction] = {}
    entry = ""
    for line in program.splitlines():
        if header := _HEADER.match(line):
            current = computations[header[2]] = {}
            entry = header[2] if header[1] else entry
        elif match := _INSTRUCTION.match(line):
            name, shape, opcode, operands, rest = match.groups()
            arguments = [operands] if opcode == "constant" else re.findall(r"%([^\s,]+)", operands)
            step = _Instruction(_bytes(shape), opcode, arguments, rest)
            # From v5e on, each half of an overlapped collective hides in a fusion.
            if half := re.match("async-collective(-start|-done)", name):
                inner = (inner.opcode for inner in computations[_attribute("calls", step)].values())
                kind = next((opcode for opcode in inner if opcode in _COLLECTIVES), "collective")
                step = step._replace(opcode=kind + half[1])
            current[name] = step
    return computations, entry


def _bytes(shape: str) -> int:
    return sum(
        int(bits or 8) * math.prod(int(size) for size in sizes.split(",") if size) // 8
        for _, bits, sizes in _ARRAY.findall(shape)
    )


def _attribute(name: str, step: _Instruction) -> str:
    return re.findall(rf"\b{name}=%([^\s,]+)", step.rest)[0]


def _trips(loop: _Instruction, computations: _Computations) -> int | None:
    if known := re.search(r'"known_trip_count":\{"n":"(\d+)"', loop.rest):
        return int(known[1])
    # A scan counts up from 0 while below its condition's one constant.
    condition = computations[_attribute("condition", loop)].values()
    limits = [step.operands[0] for step in condition if step.opcode == "constant"]
    counts_up = any("direction=LT" in step.rest for step in condition)
    return int(limits[0]) if counts_up and len(limits) == 1 and limits[0].isdigit() else None


def _kind(step: _Instruction) -> str:
    if "tpu_custom_call" in step.rest:
        return "Pallas kernel"
    if step.opcode == "fusion":
        is_reduce_scatter = "reduce-scatter" in _attribute("calls", step)
        return "reduce-scatter" if is_reduce_scatter else "custom fusion"
    return step.opcode.removesuffix("-done")
