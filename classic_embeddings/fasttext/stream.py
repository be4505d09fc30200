"""The corpus as word ids on disk, and the random choices that an epoch makes in it."""

import functools
import itertools
import pathlib

import numpy as np

from bert_flax.corpus.blocks import Blocks
from bert_flax.progress import track
from classic_embeddings.fasttext.config import FastTextConfig
from classic_embeddings.fasttext.kernel import Draws
from classic_embeddings.fasttext.vocabulary import END, Splitter, Vocabulary

_NOISE_SLOTS_PER_WORD = 50
# Longer ones are cut, since the words of a sentence do not see each other's updates to n-grams.
_LONGEST_SENTENCE = 256


class Stream:
    def __init__(
        self,
        config: FastTextConfig,
        blocks: Blocks,
        vocabulary: Vocabulary,
        split: Splitter,
        path: pathlib.Path,
    ) -> None:
        self._config, self._path = config, path
        index = {word: number for number, word in enumerate(vocabulary.words)}
        self._end = index.get(END, len(index))

        @functools.lru_cache(maxsize=1 << 18)
        def ids(text: str) -> list[int]:
            return [self._end] if text == "\n" else [index[w] for w in split(text) if w in index]

        self._offsets = [0]
        with path.open("wb") as file:
            for number in track(range(len(blocks)), "fasttext, encoding", len(blocks), "blocks"):
                spaced = " \n ".join([*blocks.read(number), ""]).split(" ")
                stream = itertools.chain.from_iterable(map(ids, spaced))
                file.write(np.fromiter(stream, np.int32).tobytes())
                self._offsets.append(file.tell())

        rarity = config.subsampling * vocabulary.total / vocabulary.counts
        self._kept = np.append(np.sqrt(rarity) + rarity, 0)  # the 0 is for an END with no row
        mass = np.sqrt(vocabulary.counts)
        slots = np.rint(_NOISE_SLOTS_PER_WORD * mass / mass.mean()).astype(int).clip(min=1)
        self._noise = np.repeat(np.arange(len(index), dtype=np.int32), slots)

    def draw(self, block: int, random: np.random.Generator) -> Draws:
        start, end = self._offsets[block : block + 2]
        ids = np.fromfile(self._path, np.int32, (end - start) // 4, offset=start)
        kept = random.random(len(ids)) < self._kept[ids]
        words, ends = ids[kept], np.cumsum(kept)[ids == self._end]
        starts = np.r_[0, ends][:-1]
        for long in np.flatnonzero(ends - starts > _LONGEST_SENTENCE):
            ends = np.append(ends, np.arange(starts[long], ends[long], _LONGEST_SENTENCE))
        picks = random.integers(len(self._noise), size=(len(words), self._config.negatives))
        reach = random.integers(self._config.window, size=len(words)) + 1
        return Draws(words, np.sort(ends), reach, self._noise[picks])
