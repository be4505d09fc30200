"""The types of Cloud TPU, by the names that gcloud gives them."""

import re
from typing import NamedTuple, Self

from bert_flax.errors import UserError
from bert_flax.model.hardware import CORES, Core


class _Generation(NamedTuple):
    device_kind: str  # as JAX has it
    counted: int  # what one chip adds to the number in a name: a v3-8 has four chips
    devices: int  # JAX devices on one chip
    axes: int  # of the topology
    chips: tuple[int, ...]  # the sizes that exist


def _doublings(first: int, last: int) -> tuple[int, ...]:
    return tuple(2**power for power in range(first.bit_length() - 1, last.bit_length()))


_GENERATIONS = {
    "v2": _Generation("TPU v2", 2, 2, 2, (4, *_doublings(16, 256))),
    "v3": _Generation("TPU v3", 2, 2, 2, (4, *_doublings(16, 1024))),
    "v4": _Generation("TPU v4", 2, 1, 3, (*_doublings(4, 32), *range(64, 4097, 64))),
    "v5e": _Generation("TPU v5 lite", 1, 1, 2, (1, *_doublings(4, 256))),
    "v5p": _Generation("TPU v5", 2, 1, 3, (*_doublings(4, 32), *range(64, 6145, 64))),
    "v6e": _Generation("TPU v6 lite", 1, 1, 2, (1, *_doublings(4, 256))),
}
_SMALL_CUBES = {4: (2, 2, 1), 8: (2, 2, 2), 16: (2, 2, 4), 32: (2, 4, 4)}


class Tpu(NamedTuple):
    generation: str
    chips: int

    @classmethod
    def named(cls, name: str) -> Self:
        found = re.fullmatch(r"(\w+)-(\d{1,6})", name.lower().replace("v5litepod", "v5e"))
        if not (found and (generation := _GENERATIONS.get(found[1]))):
            raise UserError(
                f"--tpu: `{name}` is not a known type. A type is one of "
                f"{', '.join(_GENERATIONS)} with its size, as in v3-8."
            )
        sizes = [chips * generation.counted for chips in generation.chips]
        if int(found[2]) not in sizes:
            nearest = min(sizes, key=lambda size: abs(size - int(found[2])))
            raise UserError(f"--tpu: there is no `{name}`. The nearest is {found[1]}-{nearest}.")
        return cls(found[1], int(found[2]) // generation.counted)

    @property
    def name(self) -> str:
        return f"{self.generation}-{self.chips * _GENERATIONS[self.generation].counted}"

    @property
    def device_kind(self) -> str:
        return _GENERATIONS[self.generation].device_kind

    @property
    def core(self) -> Core:
        return CORES[self.device_kind]

    @property
    def devices(self) -> int:
        return self.chips * _GENERATIONS[self.generation].devices

    @property
    def topology(self) -> str:
        """The shape as the compiler names it. Where Google offers several, it is the most even."""
        if _GENERATIONS[self.generation].axes == 2:
            rows = 2 ** ((self.chips.bit_length() - 1) // 2)
            return f"{self.generation}:{rows}x{self.chips // rows}"
        cubes = self.chips // 64  # of 4 by 4 by 4
        shapes = (
            (4 * a, 4 * b, 4 * cubes // (a * b))
            for a in range(1, cubes + 1)
            for b in range(a, cubes + 1)
            if cubes % (a * b) == 0 and cubes // (a * b) >= b
        )
        shape = _SMALL_CUBES.get(self.chips) or min(shapes, key=sum)
        return f"{self.generation}:{'x'.join(map(str, shape))}"
