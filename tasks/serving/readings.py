"""The ways in which an encoder reads a task's inputs, and puts its windows' logits together."""

import abc
import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

from bert_flax.interop.names import Family
from bert_flax.vocab.tokenizer import Tokenizer
from tasks.labels.example import Inputs
from tasks.serving import windows
from tasks.serving.decoding import Decoding, Prediction
from tasks.serving.windows import Window

Run = Callable[[list[Window]], Sequence[np.ndarray]]  # each window's logits, a row for each place


@dataclasses.dataclass(frozen=True)
class Reading(abc.ABC):
    tokenizer: Tokenizer
    length: int
    family: Family

    name: ClassVar[str]  # by which a bundle's model.json refers to it
    labels_words: ClassVar[bool] = False

    @abc.abstractmethod
    def windows(self, inputs: Sequence[Inputs]) -> list[Window]:
        """Windows whose places, in order, are those of the inputs. A text has only its first."""

    def covering(self, inputs: Sequence[Inputs]) -> tuple[list[Window], list[int]]:
        """All the windows that prediction reads and, if it averages them, each input's number."""
        return self.windows(inputs), []

    @abc.abstractmethod
    def logits(self, run: Run, inputs: Sequence[Inputs]) -> list[np.ndarray]:
        """For each input, a row for each of its places."""

    def predictions(
        self, decoder: Decoding, run: Run, inputs: Sequence[Inputs], probabilities: bool = True
    ) -> list[Prediction]:
        """For an encoder with no linear part. A CRF decodes each window alone, as in training."""
        chains: list[int] = []

        def noting_sizes(found: list[Window]) -> Sequence[np.ndarray]:
            chains.extend(len(window.places) for window in found)
            return run(found)

        return decoder(self.logits(noting_sizes, inputs), probabilities, chains, inputs)


class Texts(Reading):
    """A long text gets the mean logits of its windows."""

    name = "texts"

    def windows(self, inputs: Sequence[Inputs]) -> list[Window]:
        return windows.text_windows(self.tokenizer, inputs, self.length, self.family, truncate=True)

    def covering(self, inputs: Sequence[Inputs]) -> tuple[list[Window], list[int]]:
        covering = windows.covering(self.tokenizer, inputs, self.length, self.family)
        by_text = list(map(list, covering))
        return list(itertools.chain.from_iterable(by_text)), list(map(len, by_text))

    def logits(self, run: Run, inputs: Sequence[Inputs]) -> list[np.ndarray]:
        if not inputs:
            return []
        covering, counts = self.covering(inputs)
        return windows.pooled(run(covering), counts)


class Words(Reading):
    """Each word at its first piece."""

    name = "words"
    labels_words = True

    def windows(self, inputs: Sequence[Inputs]) -> list[Window]:
        return windows.word_windows(self.tokenizer, inputs, self.length)

    def logits(self, run: Run, inputs: Sequence[Inputs]) -> list[np.ndarray]:
        if not inputs:
            return []
        rows = np.concatenate(run(self.windows(inputs)))
        return np.split(rows, np.cumsum([len(words) for words in inputs[:-1]], dtype=int))


class WordVectors(Words):
    """Each word at its first and last piece, for a head that reads a sentence's words together."""

    name = "word_vectors"

    def windows(self, inputs: Sequence[Inputs]) -> list[Window]:
        return windows.overlapping_windows(self.tokenizer, inputs, self.length)


class SpanPairs(Reading):
    """Two spans, in one window that holds both."""

    name = "span_pairs"

    def windows(self, inputs: Sequence[Inputs]) -> list[Window]:
        return windows.span_windows(self.tokenizer, inputs, self.length, self.family)

    def logits(self, run: Run, inputs: Sequence[Inputs]) -> list[np.ndarray]:
        return list(run(self.windows(inputs))) if inputs else []


READINGS: dict[str, type[Reading]] = {
    one.name: one for one in (Texts, Words, WordVectors, SpanPairs)
}
