"""Vectors for byte-pair pieces, after BPEmb (Heinzerling and Strube 2018)."""

import functools
import io
import itertools
import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import sentencepiece

from bert_flax import files
from bert_flax.corpus.stored import Blocks, Corpus
from bert_flax.errors import UserError
from bert_flax.files import Path
from classic_embeddings.fasttext.config import FastTextConfig
from classic_embeddings.fasttext.vectors import load_vectors
from classic_embeddings.words import Sentence, words

log = logging.getLogger(__name__)

_SENTENCES_FOR_MERGES = 1_000_000
_SHAPES = (str.istitle, str.isupper, str.islower, str.isdigit)


def piece_settings(corpus: Corpus, dim: int, threads: int | None) -> FastTextConfig:
    """fastText's settings without n-grams. A small corpus gets more epochs and less subsampling."""
    size = corpus.total("train").words
    return FastTextConfig(
        dim=dim,
        buckets=0,
        min_count=1,
        epochs=min(50, max(5, 2_000_000 // size)),
        subsampling=max(1e-4, 100 / size),
        threads=threads,
    )


def train_piece_vectors(
    pieces: int,
    config: FastTextConfig,
    corpus: Corpus,
    folder: Path,
    *,
    seed: int,
    weights: Mapping[str, float],
) -> None:
    from classic_embeddings.fasttext.train import train_vectors

    blocks = Blocks(corpus, weights)
    model = io.BytesIO()
    sample = itertools.islice(blocks.sentences(blocks.epoch(seed, 0)), _SENTENCES_FOR_MERGES)
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(" ".join(map(_plain, words(sentence))) for sentence in sample),
            model_writer=model,
            model_type="bpe",
            vocab_size=pieces,
            hard_vocab_limit=False,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        if "required_chars" not in str(error):
            raise
        raise UserError(
            f"bpemb: the corpus's characters alone need over {pieces} pieces. Raise `pieces`."
        ) from None
    files.write(folder / "bpe.model", model.getvalue())
    log.info("bpemb: the pieces are chosen. fastText learns their vectors, as if they were words")
    cut = _cutter(folder)

    def split(text: str) -> list[str]:
        return [piece for word in words(text) for piece in cut(word)]

    train_vectors(config, corpus, folder, seed=seed, weights=weights, split=split)


class PieceVectors:
    """A word's vector joins those of its first and last piece, the mean of all, and its shape."""

    def __init__(self, folder: Path) -> None:
        self._cut = _cutter(folder)
        self._vectors = load_vectors(folder / "vectors.vec")
        self.width = 3 * self._vectors.width + len(_SHAPES)

    def embed(self, sentences: Sequence[Sentence]) -> Iterator[np.ndarray]:
        vector = functools.lru_cache(maxsize=1 << 16)(self._vector)
        return (np.array([vector(word) for word in sentence]) for sentence in sentences)

    def knows(self, word: str) -> bool:
        return all(map(self._vectors.knows, self._cut(word)))

    def _vector(self, word: str) -> np.ndarray:
        parts = [self._vectors[piece] for piece in self._cut(word) or [""]]
        shape = [has(word) for has in _SHAPES]
        return np.concatenate([parts[0], parts[-1], np.mean(parts, axis=0), shape], dtype="f4")


def _cutter(folder: Path) -> Callable[[str], list[str]]:
    model = sentencepiece.SentencePieceProcessor(model_proto=(folder / "bpe.model").read_bytes())
    return lambda word: model.encode(_plain(word), out_type=str)


def _plain(word: str) -> str:
    return re.sub(r"\d", "0", word.lower())
