"""Cutting running text into words, and what every kind of word vector offers to a task."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import regex

# A hyphen or an apostrophe stays inside a word, and so does a point or a comma between digits.
_WORD = regex.compile(r"\w+(?:(?:[-'’]|(?<=\d)[.,:](?=\d))\w+)*|\.{2,}|[^\s\0\u200b]")


def words(text: str) -> list[str]:
    return _WORD.findall(text)


Sentence = tuple[str, ...]  # its words, of which there is at least one


class Embedder(Protocol):
    @property
    def width(self) -> int: ...

    def embed(self, sentences: Sequence[Sentence]) -> Iterator[np.ndarray]:
        """A row for each word, a sentence at a time and in order."""

    def knows(self, word: str) -> bool:
        """Whether the model has met the word, or if it reads by smaller units, all of those."""
