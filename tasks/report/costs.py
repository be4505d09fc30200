"""What a model costs: its size, its speed and the time to fit it."""

from collections.abc import Sequence
from typing import NamedTuple

HEADERS = ["Parameters", "MB on disk", "Words a second", "Seconds to fit"]


class Cost(NamedTuple):
    """A model's size, speed and time to fit. None stands for what was not measured."""

    parameters: float | None = None
    bytes: float | None = None
    words_per_second: float | None = None
    fit_seconds: float | None = None

    def cells(self) -> list[str]:
        """The cells under `HEADERS`, as plain numbers so that a spreadsheet can sort them."""
        return [
            "" if self.parameters is None else f"{self.parameters:,.0f}",
            _rounded(self.bytes and self.bytes / 1e6),
            _rounded(self.words_per_second),
            _rounded(self.fit_seconds),
        ]


def of_vote(voters: Sequence[Cost]) -> Cost:
    """The cost of an ensemble, which keeps all its voters and runs them one after another."""

    def total(figures: Sequence[float | None]) -> float | None:
        return None if None in figures else sum(filter(None, figures))

    parameters, sizes, speeds, times = zip(*voters, strict=True)
    seconds_per_word = total([speed and 1 / speed for speed in speeds])
    speed = seconds_per_word and 1 / seconds_per_word
    return Cost(total(parameters), total(sizes), speed, total(times))


def _rounded(figure: float | None) -> str:
    """The figure to three significant digits, and at most two decimals."""
    if figure is None:
        return ""
    figure = float(f"{figure:.3g}")
    return f"{figure:,.{0 if figure >= 100 else 1 if figure >= 10 else 2}f}"
