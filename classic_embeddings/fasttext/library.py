"""Plain CBOW and skip-gram, by the fastText library itself."""

import pathlib
import threading
from concurrent.futures import Future
from typing import Any

import fasttext

from bert_flax import files
from bert_flax.corpus.blocks import Blocks
from bert_flax.errors import UserError
from bert_flax.files import Path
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
    with open(scratch / "text", "w", encoding="utf-8") as file:
        for block in blocks.epoch(seed, 0):
            file.writelines(" ".join(split(sentence)) + "\n" for sentence in blocks.read(block))
    return _interruptibly(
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


def _interruptibly(**arguments: Any) -> Any:
    """The library looks at no signal, so the main thread must not be the one that is in it."""
    result: Future[Any] = Future()

    def train() -> None:
        try:
            result.set_result(fasttext.train_unsupervised(**arguments))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=train, daemon=True).start()
    try:
        return result.result()
    except RuntimeError as error:
        if "NaN" not in str(error):
            raise
        raise UserError("fasttext.learning_rate: the training has diverged. Lower it.") from None
