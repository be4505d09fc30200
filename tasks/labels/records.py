"""The records that every task file is first read into, and the warnings that reading gives."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from bert_flax.errors import UserError


class Record(NamedTuple):
    """A file's item or row. Its fields end up named by role: `text`, `text_pair` and `label`."""

    where: str  # the file, with the line or row
    fields: dict[str, Any]


class NoLabels(UserError):
    """The file has no labels where they were looked for. In a test set they may be hidden."""

    def __init__(self, message: str, rows: Iterable[Sequence[Any]] = ()) -> None:
        super().__init__(message)
        self.rows = list(rows)  # the first few, to see if the labels are in another column


class WarningCounts:
    """Counts what was left out or adjusted, so that each problem is reported once."""

    def __init__(self) -> None:
        self._counts = collections.Counter[str]()
        self._firsts: dict[str, str] = {}

    def add(self, what: str, where: str) -> None:
        """Count one case. `what` will follow the count, as in "3 span(s) cut a word"."""
        self._counts[what] += 1
        self._firsts.setdefault(what, where)

    def warnings(self) -> list[str]:
        return [
            f"{count:,} {what}. The first is at {self._firsts[what]}."
            for what, count in self._counts.items()
        ]
