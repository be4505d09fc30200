"""Model sizes that suit so much text and so much machine. These are rules of thumb."""

import dataclasses
from typing import NamedTuple

from bert_flax.language import Language
from bert_flax.vocab.train import lossless_sizes


class Machine(NamedTuple):
    platform: str
    devices: int
    cores: int
    kind: str

    @property
    def flops(self) -> float:
        """A guess at what training sustains."""
        return 3e10 * self.cores if self.platform == "cpu" else 2e13 * self.devices

    @property
    def hours(self) -> float:
        return 4 if self.platform == "cpu" else 48


@dataclasses.dataclass(frozen=True)
class BertSize:
    layers: int
    hidden: int
    pieces: int
    batch_size: int
    steps: int  # at length 128; a ninth as many follow at 512
    hours: float

    @property
    def learning_rate(self) -> float:
        return {768: 1e-4, 512: 3e-4, 256: 5e-4}.get(self.hidden, 1e-3)


# Layers, width, pieces, and the fewest words that are worth them.
_SHAPES = ((12, 768, 50_000, 1e8), (6, 512, 32_000, 2e7), (4, 256, 16_000, 2e6), (2, 128, 8000, 0))
_PIECES_PER_WORD, _MOST_EPOCHS = 1.6, 40


def vocabulary_size(sample: list[list[str]], total_words: int, wanted: int, code: str) -> int:
    """A size that the text can fill, with room for what cleaning will take."""
    sentences = [sentence for document in sample for sentence in document]
    language = Language.of(code, "\n".join(sentences))
    words = str.split if language.is_spaced else language.word_spans
    growth = max(1, total_words / sum(len(words(sentence)) for sentence in sentences)) ** 0.4
    fewest, most = lossless_sizes(set(sentences), language)
    return max(fewest, min(wanted, fewest + int(0.6 * (growth * most - fewest))))


def bert_size(
    sample: list[list[str]], total_words: int, machine: Machine, language: str
) -> BertSize:
    budget, text = machine.flops * machine.hours * 3600, total_words * _PIECES_PER_WORD

    def cost(layers: int, hidden: int, pieces: int) -> float:  # FLOP a position
        return 6 * hidden * (layers * (12 * hidden + 256) + 0.15 * pieces)

    fitting = (s for s in _SHAPES if total_words >= s[3] and cost(*s[:3]) * 10 * text <= budget)
    layers, hidden, pieces, _ = next(fitting, _SHAPES[-1])
    pieces = vocabulary_size(sample, total_words, pieces, language)
    positions = min(_MOST_EPOCHS * text, budget / cost(layers, hidden, pieces))
    # The long phase takes a quarter of the batch, which must divide among the devices too.
    unit = 4 * machine.devices
    batch_size = -(-(32 if machine.platform == "cpu" or hidden < 512 else 256) // unit) * unit
    if machine.platform == "gpu":
        batch_size = min(batch_size, 32 * machine.devices)
    steps = max(90, int(float(f"{0.9 * positions / (128 * batch_size):.2g}")))
    hours = steps / 0.9 * 128 * batch_size * cost(layers, hidden, pieces) / machine.flops / 3600
    return BertSize(layers, hidden, pieces, batch_size, steps, hours)
