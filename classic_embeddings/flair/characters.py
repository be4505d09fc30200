"""The corpus as streams of character ids."""

import itertools
from collections.abc import Iterable, Mapping

import numpy as np

from bert_flax.corpus.blocks import Blocks
from bert_flax.corpus.stored import Corpus
from bert_flax.errors import UserError
from bert_flax.progress import track
from classic_embeddings.flair.config import FlairConfig
from classic_embeddings.words import words

_CODE_POINTS = 0x110000
_LARGEST_SPLIT = 20_000_000  # bytes: all of the text that is ever in memory
_FEWEST_SPLITS = 10  # in an epoch, unless they would be too small
_FEWEST_BATCHES = 10  # in a split
_HELD_OUT_CHARACTERS = 500_000
_CASE_CHANGES = (str.lower, str.upper)  # each for one sentence in a hundred, as flair does


class Characters:
    """The alphabet, the held-out text, and the training text in splits.

    As in flair, a split is the text that is trained on between two evaluations.
    """

    def __init__(
        self, config: FlairConfig, corpus: Corpus, weights: Mapping[str, float], seed: int
    ) -> None:
        self._blocks, self._seed = Blocks(corpus, weights), seed
        self.alphabet = _alphabet(self._blocks, config.character_coverage)
        self._ids = np.zeros(_CODE_POINTS, np.int32)  # 0 is flair's <unk>
        self._ids[_code_points("".join(self.alphabet))] = 1 + np.arange(len(self.alphabet))

        size = int(self._blocks.sizes @ self._blocks.weights)
        if size < 20 * config.batch_size:
            raise UserError(f"flair.batch_size: too many rows for a corpus of {size:,} bytes.")
        batches = size // (config.batch_size * config.length)
        self.splits = max(
            -(-size // _LARGEST_SPLIT), min(_FEWEST_SPLITS, batches // _FEWEST_BATCHES)
        )

        # From all over the held-out text, and little enough to cost a fraction of a split.
        wanted = min(_HELD_OUT_CHARACTERS, max(50_000, size // self.splits // 4))
        stride = -(-sum(corpus.path("valid", s).stat().length for s in corpus.sources) // wanted)
        sentences = itertools.chain.from_iterable(corpus.documents("valid"))
        self.held_out = self._encode(map(_spaced, itertools.islice(sentences, 0, None, stride)))

    def split(self, number: int) -> np.ndarray:
        """The text of one split. Splits are numbered through all epochs."""
        epoch, place = divmod(number, self.splits)
        blocks = np.array_split(self._blocks.epoch(self._seed, epoch), self.splits)[place]
        sentences = [_spaced(s) for block in blocks for s in self._blocks.read(block)]
        random = np.random.default_rng([self._seed, epoch, place])
        changes = random.integers(100, size=len(sentences))
        for index in np.flatnonzero(changes < len(_CASE_CHANGES)):
            sentences[index] = _CASE_CHANGES[changes[index]](sentences[index])
        return self._encode(sentences[index] for index in random.permutation(len(sentences)))

    def _encode(self, sentences: Iterable[str]) -> np.ndarray:
        return self._ids[_code_points("\n".join(["", *sentences, ""]))]


def _spaced(sentence: str) -> str:
    """The sentence with a space between words, as `FlairEmbeddings` will show it."""
    return " ".join(words(sentence))


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")


def _alphabet(blocks: Blocks, coverage: float) -> list[str]:
    counts = np.zeros(_CODE_POINTS, np.int64)
    for number in track(range(len(blocks)), "flair, counting", len(blocks), "blocks"):
        found = np.bincount(_code_points("".join(blocks.read(number))))
        counts[: len(found)] += found
    order = np.argsort(-counts, kind="stable")
    kept = order[: 1 + np.searchsorted(np.cumsum(counts[order]), coverage * counts.sum())]
    return list(dict.fromkeys(["\n", " ", *map(chr, kept)]))
