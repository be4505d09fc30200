"""From the corpus to vectors.bin and vectors.vec, by our kernel or by the fastText library."""

import functools
import itertools
import logging
import math
import pathlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import fasttext
import numpy as np

from bert_flax import files
from bert_flax.corpus.stored import Blocks, Corpus
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.parallel import cores, interruptibly
from bert_flax.progress import track
from classic_embeddings.fasttext import checkpoint, kernel
from classic_embeddings.fasttext.config import FastTextConfig
from classic_embeddings.fasttext.kernel import Draws, Subwords, Weights
from classic_embeddings.fasttext.vectors import (
    END,
    Splitter,
    Vocabulary,
    word_vector,
    write_bin,
    write_vec,
)
from classic_embeddings.words import words

log = logging.getLogger(__name__)


VERSION = 1
_NOISE_SLOTS_PER_WORD = 50
# Longer ones are cut, since the words of a sentence do not see each other's updates to n-grams.
_LONGEST_SENTENCE = 256
_DIVERGED = "fasttext.learning_rate: the training has diverged. Lower the rate."


class _Job(NamedTuple):
    config: FastTextConfig
    blocks: Blocks
    vocabulary: Vocabulary
    split: Splitter
    scratch: pathlib.Path
    seed: int
    threads: int


def train_vectors(
    config: FastTextConfig,
    corpus: Corpus,
    folder: Path,
    *,
    seed: int,
    weights: Mapping[str, float],
    split: Splitter = words,
) -> None:
    blocks = Blocks(corpus, weights)
    threads = config.threads or cores()
    vocabulary = Vocabulary.count(blocks, split, config.min_count)
    stats = {"words": len(vocabulary.words), "running_words": vocabulary.total, "dim": config.dim}
    log.info("fasttext: %s distinct words, on %d thread(s)", f"{stats['words']:,}", threads)
    train = _train_positional if config.is_positional else _train_with_library
    with files.scratch(folder) as scratch:
        train(_Job(config, blocks, vocabulary, split, scratch, seed, threads), folder)
    files.write_json(folder / "stats.json", stats, version=VERSION)  # last: it marks the end
    checkpoint.remove(folder)


def _train_positional(job: _Job, folder: Path) -> None:
    config, words = job.config, job.vocabulary.words
    stream = _Stream(job)
    rows = kernel.subwords(words, config)
    if resumed := checkpoint.restore(folder):
        done, weights = resumed[0], Weights(**resumed[1])
        log.info("fasttext: resuming after epoch %d", done)
    else:
        inputs = np.random.default_rng(job.seed).random((len(rows.places), config.dim), np.float32)
        inputs -= 0.5
        inputs *= 2 / config.dim
        outputs = np.zeros((len(words), config.dim), np.float32)
        positions = np.ones((2 * config.window + 1, config.dim), np.float32)
        done, weights = 0, Weights(inputs, outputs, positions)

    for epoch in range(done, config.epochs):
        loss = _epoch(job, weights, rows, stream, epoch)
        untrained = (1 + config.negatives) * math.log(2)
        if not (loss < 1.1 * untrained and np.isfinite(weights.positions).all()):
            raise UserError(_DIVERGED)
        log.info("fasttext: epoch %d of %d, loss %.3f", epoch + 1, config.epochs, loss)
        checkpoint.save(folder, epoch + 1, weights._asdict())  # the last too: writing takes long

    write_bin(folder / "vectors.bin", config, job.vocabulary, rows.places, *weights[:2])
    means = (weights.inputs[ids].mean(axis=0) for ids in np.split(rows.rows, rows.starts[1:-1]))
    write_vec(folder / "vectors.vec", words, means, config.dim)
    with files.writing(folder / "positions.npy") as file:  # a .bin has no place for them
        np.save(file, np.delete(weights.positions, config.window, axis=0))


def _epoch(job: _Job, weights: Weights, rows: Subwords, stream: "_Stream", epoch: int) -> float:
    order = job.blocks.epoch(job.seed, epoch)

    def learn(place: int) -> np.ndarray:
        draws = stream.draw(order[place], np.random.default_rng([job.seed, epoch, place]))
        rate = job.config.learning_rate * (1 - (epoch + place / len(order)) / job.config.epochs)
        # Threads that all wrote to the same few position vectors would wait for each other, so
        # each changes a copy. More threads merge more often, so that no more than about two
        # blocks' worth of changes is pending at a time.
        sums = np.zeros(2)
        for part in draws.split(-(-job.threads // 2)):
            before = weights.positions.copy()
            local = weights._replace(positions=before.copy())
            sums += kernel.learn(local, rows, part, rate, kernel.POSITION_DAMPING)
            weights.positions[:] += (local.positions - before) / min(job.threads, 2)
        return sums

    pool = ThreadPoolExecutor(job.threads)
    try:
        each_block = pool.map(learn, range(len(order)))
        sums = list(track(each_block, f"fasttext, epoch {epoch + 1}", len(order), "blocks"))
    finally:
        pool.shutdown(cancel_futures=True)
    loss, targets = np.sum(sums, axis=0)
    return loss / max(targets, 1)


class _Stream:
    """The corpus as word ids on disk, and the random choices that an epoch makes in it."""

    def __init__(self, job: _Job) -> None:
        self._config = job.config
        self._path = job.scratch / "ids"
        vocabulary = job.vocabulary
        index = {word: number for number, word in enumerate(vocabulary.words)}
        self._end = index.get(END, len(index))

        @functools.lru_cache(maxsize=1 << 18)
        def ids(text: str) -> list[int]:
            if text == "\n":
                return [self._end]
            return [index[word] for word in job.split(text) if word in index]

        self._offsets = [0]
        with self._path.open("wb") as file:
            for sentences in job.blocks.read_all("fasttext, encoding"):
                spaced = " \n ".join([*sentences, ""]).split(" ")
                stream = itertools.chain.from_iterable(map(ids, spaced))
                file.write(np.fromiter(stream, np.int32).tobytes())
                self._offsets.append(file.tell())

        rarity = job.config.subsampling * vocabulary.total / vocabulary.counts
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


def _train_with_library(job: _Job, folder: Path) -> None:
    """Plain CBOW and skip-gram."""
    if (folder / "vectors.bin").exists() and not (folder / "stats.json").exists():
        model = fasttext.load_model(str(files.on_disk(folder / "vectors.bin")))  # it was stopped
    else:
        model = _library_model(job)
        model.save_model(str(job.scratch / "vectors.bin"))
        files.copy(Path(job.scratch / "vectors.bin"), folder / "vectors.bin")
    vectors = (word_vector(model, word) for word in model.words)
    write_vec(folder / "vectors.vec", model.words, vectors, job.config.dim)


def _library_model(job: _Job) -> Any:
    config = job.config
    with open(job.scratch / "text", "w", encoding="utf-8", newline="\n") as file:
        for sentence in job.blocks.sentences(job.blocks.epoch(job.seed, 0)):
            file.write(" ".join(job.split(sentence)) + "\n")
    train = functools.partial(
        fasttext.train_unsupervised,
        input=file.name,
        model=config.method,
        dim=config.dim,
        epoch=config.epochs,
        lr=config.learning_rate,
        ws=config.window,
        neg=config.negatives,
        minCount=config.min_count,
        minn=config.ngram_sizes[0],
        maxn=config.ngram_sizes[1],
        bucket=config.buckets,
        t=config.subsampling,
        label="\n",  # so that no word is taken for a label
        thread=job.threads,
        verbose=0,
    )
    try:
        return interruptibly(train)
    except RuntimeError as error:
        if "NaN" not in str(error):
            raise
        raise UserError(_DIVERGED) from None
