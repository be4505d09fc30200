"""Adding up the TPU compiler's own estimates from the text of a compiled program."""

import collections
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_HEADER = re.compile(r"(ENTRY )?%(\S+) \(.*\{$")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.*?) ([a-z][a-z0-9-]*)\(([^)]*)\)(.*)")
_ARRAY = re.compile(r"(pred|[a-z]+(\d+))\[([\d,]*)\]")
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"}
_COLLECTIVES = ("all-gather", "all-reduce", "reduce-scatter", "all-to-all", "collective-permute")
_SCALAR = 64  # bytes; work on less than this is the scalar unit's, and not worth listing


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
    cycles = accessed = 0
    moved: collections.Counter[str] = collections.Counter()
    left_out: collections.Counter[str] = collections.Counter()
    for step, read, times in _executed(*_parse(program)):
        kind = _kind(step)
        accessed += times * (read + step.size)
        if kind in _COLLECTIVES:
            moved[kind] += times * max(read, step.size)
        if found := re.search(r'"estimated_cycles":"(\d+)"', step.rest):
            cycles += times * int(found[1])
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
        elif found := _INSTRUCTION.match(line):
            name, shape, opcode, operands, rest = found.groups()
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
