"""What every kind of word vector offers to a task."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
from jaxtyping import Float

Sentence = tuple[str, ...]  # its words, of which there is at least one


class Embedder(Protocol):
    @property
    def width(self) -> int: ...

    def embed(self, sentences: Sequence[Sentence]) -> Iterator[Float[np.ndarray, "words width"]]:
        """One vector for each word, a sentence at a time and in order."""

    def knows(self, word: str) -> bool:
        """Whether the model has met the word, or if it reads by smaller units, all of those."""
