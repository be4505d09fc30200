"""The one model that runs and bundles predict with: features, head, combine, decode.

A `Scorer` takes the first two steps, from inputs to logits. A `Model` adds the logits of any number
of scorers, each with a weight, and its decoder turns the sum into labels.
"""

import abc
import dataclasses
import functools
import pathlib
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from bert_flax.errors import UserError
from tasks.kinds.example import Inputs, Labels

# A place is where a label is read: a word, or the one whole text.
Scores = np.ndarray  # [places, labels]


class Prediction(NamedTuple):
    labels: Labels
    # A column for each label. There are none in regression, or if they were not asked for. A parser
    # has five: the probability of each field that it has chosen.
    probabilities: Scores
    # Under a CRF, the probabilities at each word given the tag that was chosen for the one before.
    conditionals: Scores | None = None


class Labeller(Protocol):
    """A `Model`, or a system's fit. One whose calls are costly may set `wants_large_batches`."""

    def decode(self, inputs: Sequence[Inputs]) -> list[Prediction]: ...


class CannotBundle(UserError):
    """Its message is the end of "NAME cannot be bundled: "."""


class Store(NamedTuple):
    """Where one part of a model keeps its files in a bundle."""

    folder: pathlib.Path
    prefix: str = ""  # tells apart the files of parts of one type
    root: pathlib.Path | None = None  # of the bundle, if the folder is one task's
    shares: bool = False  # in writing: whether other parts may have the same frozen layers

    @property
    def shared(self) -> pathlib.Path:
        return (self.root or self.folder) / "shared"

    def __truediv__(self, name: str) -> pathlib.Path:
        return self.folder / f"{self.prefix}{name}"


class Part:
    """A scorer or a decoder. One that can be bundled has a `name` in `bundle.PARTS`."""

    name: ClassVar[str] = ""

    def write(self, store: Store, int8_sample: Sequence[Inputs] | None) -> dict[str, Any]:
        """Write its files, and return the settings for its reader, which go into model.json.

        With `int8_sample`, which is a few training items, the weights are stored in fewer bits.
        """
        raise CannotBundle(f"a bundle has no format for its {type(self).__name__}")


class Scorer(Part, abc.ABC):
    plain_words: ClassVar[str] = ""  # for the card: the words that its files hold in plain text

    @property
    def encoder_width(self) -> int:
        """If it is an encoder that a bundle will run in onnxruntime, the width of its layers."""
        return 0

    @abc.abstractmethod
    def logits(self, inputs: Sequence[Inputs]) -> list[Scores]: ...

    def logits_and_chains(self, inputs: Sequence[Inputs]) -> tuple[list[Scores], Sequence[int]]:
        """Also the number of places in each window, if it reads long sentences in several."""
        return self.logits(inputs), ()


class Decoding(Part, abc.ABC):
    @abc.abstractmethod
    def __call__(
        self,
        logits: Sequence[Scores],
        probabilities: bool = True,
        chains: Sequence[int] = (),
        inputs: Sequence[Inputs] = (),
    ) -> list[Prediction]:
        """`logits` are those of each of the `inputs`, read in windows of `chains` places each."""


@dataclasses.dataclass(frozen=True)
class Model:
    scorers: Sequence[Scorer]  # none, if the decoder scores the inputs itself
    decoder: Decoding
    weights: Sequence[float] = (1,)  # one for each scorer
    offset: float = 0  # added to every logit

    def decode(self, inputs: Sequence[Inputs], probabilities: bool = True) -> list[Prediction]:
        if len(self.scorers) == 1:  # a CRF then decodes each window alone, as in training
            logits, chains = self.scorers[0].logits_and_chains(inputs)
            return self.decoder(self.combine([logits]), probabilities, chains, inputs)
        return self.decoder(self.logits(inputs), probabilities, (), inputs)

    def logits(self, inputs: Sequence[Inputs]) -> list[Scores]:
        return self.combine([scorer.logits(inputs) for scorer in self.scorers])

    def combine(self, by_scorer: Sequence[Sequence[Scores]]) -> list[Scores]:
        """Each input's weighted sum. That of several scorers is in float32, as an encoder's is."""
        precision = np.float32 if len(by_scorer) > 1 else None

        def total(logits: Sequence[Scores]) -> Scores:
            pairs = zip(self.weights, logits, strict=True)
            terms = (weight * np.asarray(rows, precision) for weight, rows in pairs)
            return functools.reduce(np.add, terms) + self.offset

        return [total(logits) for logits in zip(*by_scorer, strict=True)]

    @property
    def encoder_width(self) -> int:
        """That of its widest encoder, or 0 if it has none."""
        return max((scorer.encoder_width for scorer in self.scorers), default=0)
