"""Training position-weighted CBOW: epochs, threads and the checkpoint."""

import logging
import math
import pathlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bert_flax import files
from bert_flax.corpus.blocks import Blocks
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.progress import Progress
from classic_embeddings.fasttext import checkpoint, kernel
from classic_embeddings.fasttext.binary import write_bin
from classic_embeddings.fasttext.config import FastTextConfig
from classic_embeddings.fasttext.kernel import Weights
from classic_embeddings.fasttext.stream import Stream
from classic_embeddings.fasttext.subwords import Subwords, subwords
from classic_embeddings.fasttext.textual import write_vec
from classic_embeddings.fasttext.vocabulary import Splitter, Vocabulary

log = logging.getLogger(__name__)


def train_positional(
    config: FastTextConfig,
    blocks: Blocks,
    vocabulary: Vocabulary,
    split: Splitter,
    folder: Path,
    scratch: pathlib.Path,
    *,
    seed: int,
    threads: int,
) -> None:
    stream = Stream(config, blocks, vocabulary, split, scratch / "ids")
    rows = subwords(vocabulary.words, config)
    if resumed := checkpoint.restore(folder):
        done, weights = resumed[0], Weights(**resumed[1])
        log.info("fasttext: resuming after epoch %d", done)
    else:
        done, weights = 0, _fresh(config, len(rows.places), len(vocabulary.words), seed)

    for epoch in range(done, config.epochs):
        order = blocks.epoch(seed, epoch)
        loss = _epoch(config, weights, rows, stream, order, seed, epoch, threads)
        untrained = (1 + config.negatives) * math.log(2)
        if not (loss < 1.1 * untrained and np.isfinite(weights.positions).all()):
            raise UserError("fasttext.learning_rate: the training has diverged. Lower the rate.")
        log.info("fasttext: epoch %d of %d, loss %.3f", epoch + 1, config.epochs, loss)
        checkpoint.save(folder, epoch + 1, weights._asdict())  # the last too: writing takes long

    write_bin(folder / "vectors.bin", config, vocabulary, rows.places, *weights[:2])
    means = (weights.inputs[ids].mean(axis=0) for ids in np.split(rows.rows, rows.starts[1:-1]))
    write_vec(folder / "vectors.vec", vocabulary.words, means, config.dim)
    with files.writing(folder / "positions.npy") as file:  # a .bin has no place for them
        np.save(file, np.delete(weights.positions, config.window, axis=0))


def _fresh(config: FastTextConfig, rows: int, words: int, seed: int) -> Weights:
    inputs = np.random.default_rng(seed).random((rows, config.dim), np.float32)
    inputs -= 0.5
    inputs *= 2 / config.dim
    positions = np.ones((2 * config.window + 1, config.dim), np.float32)
    return Weights(inputs, np.zeros((words, config.dim), np.float32), positions)


def _epoch(
    config: FastTextConfig,
    weights: Weights,
    rows: Subwords,
    stream: Stream,
    order: np.ndarray,
    seed: int,
    epoch: int,
    threads: int,
) -> float:
    def learn(place: int) -> np.ndarray:
        draws = stream.draw(order[place], np.random.default_rng([seed, epoch, place]))
        rate = config.learning_rate * (1 - (epoch + place / len(order)) / config.epochs)
        # Threads that all wrote to the same few position vectors would wait for each other, so
        # each changes a copy. More threads merge more often, so that no more than about two
        # blocks' worth of changes is pending at a time.
        sums = np.zeros(2)
        for part in draws.split(-(-threads // 2)):
            before = weights.positions.copy()
            local = weights._replace(positions=before.copy())
            sums += kernel.learn(local, rows, part, rate, kernel.POSITION_DAMPING)
            weights.positions[:] += (local.positions - before) / min(threads, 2)
        return sums

    sums = np.zeros(2)
    with (
        ThreadPoolExecutor(threads) as pool,
        Progress(f"fasttext, epoch {epoch + 1}", len(order), "blocks") as progress,
    ):
        try:
            for result in pool.map(learn, range(len(order))):
                sums += result
                progress.advance()
        finally:
            pool.shutdown(cancel_futures=True)
    return sums[0] / max(sums[1], 1)
