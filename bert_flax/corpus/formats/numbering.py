"""Telling the number of a line or verse from a number that opens its sentence."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import regex

# Cells of their own, as in `12<TAB>`, `GEN 1:1<TAB>` and `2|255|`, are never part of a sentence.
_ID_CELL = r"(?=[^\t]{0,30}\d)\S{1,30}(?: \S{1,15}){0,2} *\t+"
_ID_CELLS = regex.compile(rf" *{_ID_CELL}(?:{_ID_CELL}(?=\S))*|(?:\d+\|)+")
# A number before a space may belong to the sentence: `12 `, `12. `, `[12] `, `1 John 3:16 `.
_NUMBER = regex.compile(
    r"\s*(?:(?P<chapter>(?:(?:\d ?)?[\p{L}\p{M}]+\.? )?\d{1,3}:|\d{1,3}\.)|[\[(])?"
    r"(?P<number>\d{1,9})(?P<mark>[.):\]]?)(?:\s+|$)"
)
_MOST = 0.7  # headings and titles have no number
_LONGEST_STEP = 4  # translations leave verses out, or join them


class _Number(NamedTuple):
    value: int
    style: tuple[bool, str]  # whether a chapter comes before it, and the mark after it
    rest: str

    @property
    def runs_on(self) -> bool:
        """Whether a lower-case word follows, which suggests that the number is in the sentence."""
        return self.rest[:1].title() != self.rest[:1]

    def follows(self, before: "_Number | None", step: int = 1) -> bool:
        return before is not None and 0 < self.value - before.value <= step


def has_id_cells(lines: Sequence[str]) -> bool:
    """Whether the lines are each an id and a text, with no other column."""
    rests = [line[found.end() :] for line in lines if (found := _ID_CELLS.match(line))]
    return sum("\t" not in rest.strip() for rest in rests) > _MOST * len(lines)


def counts_up(lines: Sequence[str]) -> bool:
    """Whether the lines open with consecutive numbers. These may still be years or ordinals."""
    numbers = list(filter(None, map(_number, lines)))
    steps = sum(after.follows(before) for before, after in itertools.pairwise(numbers))
    restarts = sum(number.value == 1 for number in numbers[1:])
    return steps >= max(2, restarts) and 1 + steps + restarts > _MOST * len(lines)


def is_numbered(lines: Sequence[str]) -> bool:
    """Whether the lines open with line or verse numbers, and not with years or amounts.

    Years do not count from 1, and the word after an ordinal or an amount is in lower case.
    """
    if has_id_cells(lines):
        return True
    if not counts_up(lines):
        return False
    numbers = list(filter(None, map(_number, lines)))
    run_on = sum(number.runs_on for number in numbers)
    return any(number.value == 1 for number in numbers) and 2 * run_on < len(numbers)


def without_numbers(
    lines: Iterable[tuple[int, str]], opening: Sequence[str]
) -> Iterator[tuple[int, str]]:
    """The lines without their line or verse numbers.

    A number is removed only if it is written like those in `opening`, and continues the count.
    A line that held only a number is left out, since a blank line would end its document.
    """
    styles = collections.Counter(number.style for number in map(_number, opening) if number)
    style = styles.most_common(1)[0][0] if styles and not has_id_cells(opening) else None
    parsed = ((place, line, _number(line) if style else None) for place, line in lines)
    last = None
    for (place, line, number), (_, _, following) in itertools.pairwise(
        itertools.chain(parsed, [(0, "", None)])
    ):
        rest = line
        if cells := _ID_CELLS.match(line):
            rest = line[cells.end() :]
        elif number and number.style == style and _fits(last, number, following):
            rest, last = number.rest, number
        if rest.strip() or not line.strip():
            yield place, rest


def _fits(last: _Number | None, number: _Number, following: _Number | None) -> bool:
    if following and following.follows(number):
        return True
    if following and following.follows(last):  # the count goes on without this line
        return False
    if number.runs_on and not number.style[0]:
        return number.follows(last)
    return number.value == 1 or number.follows(last, _LONGEST_STEP)


def _number(line: str) -> _Number | None:
    if not (found := _NUMBER.match(line)):
        return None
    style = (bool(found["chapter"]), found["mark"])
    return _Number(int(found["number"]), style, line[found.end() :])
