"""Plain CBOW and skip-gram, by the fastText library itself."""

import pathlib
from typing import Any

import fasttext

from bert_flax import files
from bert_flax.corpus.blocks import Blocks
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.interrupts import interruptibly
from classic_embeddings.fasttext.config import FastTextConfig
from classic_embeddings.fasttext.textual import write_vec
from classic_embeddings.fasttext.vectors import word_vector
from classic_embeddings.fasttext.vocabulary import Splitter


def train_with_library(
    config: FastTextConfig,
    blocks: Blocks,
    split: Splitter,
    folder: Path,
    scratch: pathlib.Path,
    *,
    seed: int,
    threads: int,
) -> None:
    if (folder / "vectors.bin").exists() and not (folder / "stats.json").exists():
        model = fasttext.load_model(str(files.on_disk(folder / "vectors.bin")))  # it was stopped
    else:
        model = _train(config, blocks, split, scratch, seed, threads)
        model.save_model(str(scratch / "vectors.bin"))
        files.copy(Path(scratch / "vectors.bin"), folder / "vectors.bin")
    vectors = (word_vector(model, word) for word in model.words)
    write_vec(folder / "vectors.vec", model.words, vectors, config.dim)


def _train(
    config: FastTextConfig,
    blocks: Blocks,
    split: Splitter,
    scratch: pathlib.Path,
    seed: int,
    threads: int,
) -> Any:
    with open(scratch / "text", "w", encoding="utf-8", newline="\n") as file:
        for block in blocks.epoch(seed, 0):
            file.writelines(" ".join(split(sentence)) + "\n" for sentence in blocks.read(block))
    return _train_unsupervised(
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
        thread=threads,
        verbose=0,
    )


def _train_unsupervised(**arguments: Any) -> Any:
    try:
        return interruptibly(lambda: fasttext.train_unsupervised(**arguments))
    except RuntimeError as error:
        if "NaN" not in str(error):
            raise
        raise UserError(
            "fasttext.learning_rate: the training has diverged. Lower the rate."
        ) from None
