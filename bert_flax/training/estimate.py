"""Adding up the TPU compiler's own estimates from the text of a compiled program."""

import collections
import dataclasses
import math
import re

_HEADER = re.compile(r"(ENTRY )?%(\S+) \(.*\{$")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.*?) ([a-z][a-z0-9-]*)\(([^)]*)\)(.*)")
_ARRAY = re.compile(r"(pred|[a-z]+(\d+))\[([\d,]*)\]")
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"}
_COLLECTIVES = ("all-gather", "all-reduce", "reduce-scatter", "all-to-all", "collective-permute")
_SCALAR = 64  # bytes; work on less than this is the scalar unit's, and not worth listing


@dataclasses.dataclass
class Estimate:
    """For one core and one step, with each loop's body counted as often as it runs."""

    cycles: int = 0
    bytes_accessed: int = 0  # every instruction's operands and results
    collective_bytes: dict[str, int] = dataclasses.field(default_factory=dict)  # of their results
    left_out: dict[str, int] = dataclasses.field(
        default_factory=dict
    )  # work without cycles, counted


@dataclasses.dataclass(frozen=True)
class _Instruction:
    size: int
    opcode: str
    operands: list[str]
    rest: str


def estimate(program: str) -> Estimate:
    computations, entry = _parse(program)
    total = Estimate()
    moved: collections.Counter[str] = collections.Counter()
    unseen: collections.Counter[str] = collections.Counter()

    def add(computation: str, times: int) -> None:
        body = computations[computation]
        for step in body.values():
            if step.opcode == "while":
                trips = _trips(step, computations)
                unseen["repeats of a loop of unknown length"] += trips is None
                add(_attribute("body", step), times * (1 if trips is None else trips))
            elif step.opcode == "call":
                add(_attribute("to_apply", step), times)
            elif step.opcode not in _FREE:
                # An asynchronous pair is counted where it ends, which has the result's true shape.
                if step.opcode.endswith("-start"):
                    continue
                kind = _kind(step)
                read = (
                    step.size
                    if step.opcode.endswith("-done")
                    else sum(body[name].size for name in step.operands)
                )
                total.bytes_accessed += times * (step.size + read)
                if kind in _COLLECTIVES:
                    moved[kind] += times * step.size
                if cycles := re.search(r'"estimated_cycles":"(\d+)"', step.rest):
                    total.cycles += times * int(cycles[1])
                elif step.size > _SCALAR:
                    unseen[kind] += times

    add(entry, 1)
    total.collective_bytes, total.left_out = dict(moved), dict(+unseen)
    return total


def _parse(program: str) -> tuple[dict[str, dict[str, _Instruction]], str]:
    computations: dict[str, dict[str, _Instruction]] = {}
    current: dict[str, _Instruction] = {}
    entry = ""
    for line in program.splitlines():
        if header := _HEADER.match(line):
            current = computations[header[2]] = {}
            entry = header[2] if header[1] else entry
        elif found := _INSTRUCTION.match(line):
            name, shape, opcode, operands, rest = found.groups()
            arguments = [operands] if opcode == "constant" else re.findall(r"%([^\s,]+)", operands)
            current[name] = _Instruction(_bytes(shape), opcode, arguments, rest)
    return computations, entry


def _bytes(shape: str) -> int:
    return sum(
        int(bits or 8) * math.prod(int(size) for size in sizes.split(",") if size) // 8
        for _, bits, sizes in _ARRAY.findall(shape)
    )


def _attribute(name: str, step: _Instruction) -> str:
    return re.findall(rf"\b{name}=%([^\s,]+)", step.rest)[0]


def _trips(loop: _Instruction, computations: dict[str, dict[str, _Instruction]]) -> int | None:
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
        # Later TPUs wrap a collective in a fusion that is named after it.
        called = _attribute("calls", step).replace("all-reduce-scatter", "reduce-scatter")
        return next((name for name in _COLLECTIVES if name in called), "custom fusion")
    return step.opcode.removesuffix("-done")
