"""From the corpus to vectors.bin and vectors.vec."""

import logging
from collections.abc import Mapping

from bert_flax import files
from bert_flax.corpus.blocks import Blocks
from bert_flax.corpus.stored import Corpus
from bert_flax.files import Path
from bert_flax.parallel import cores
from classic_embeddings.fasttext import checkpoint
from classic_embeddings.fasttext.config import FastTextConfig
from classic_embeddings.fasttext.library import train_with_library
from classic_embeddings.fasttext.positional import train_positional
from classic_embeddings.fasttext.vocabulary import Splitter, Vocabulary
from classic_embeddings.words import words

log = logging.getLogger(__name__)

VERSION = 1


def train_vectors(
    config: FastTextConfig,
    corpus: Corpus,
    folder: Path,
    *,
    seed: int,
    weights: Mapping[str, float],
    split: Splitter = words,
) -> None:
    blocks, threads = Blocks(corpus, weights), config.threads or cores()
    vocabulary = Vocabulary.count(blocks, split, config.min_count)
    stats = {"words": len(vocabulary.words), "running_words": vocabulary.total, "dim": config.dim}
    log.info("fasttext: %s distinct words, on %d thread(s)", f"{stats['words']:,}", threads)
    with files.scratch(folder) as scratch:
        if config.is_positional:
            train_positional(
                config, blocks, vocabulary, split, folder, scratch, seed=seed, threads=threads
            )
        else:
            train_with_library(config, blocks, split, folder, scratch, seed=seed, threads=threads)
    files.write_json(folder / "stats.json", stats, version=VERSION)  # last: it marks the end
    checkpoint.remove(folder)
