"""A vector for each piece, from the pieces that occur near it and from how it is spelt.

This is the SVD of positive PMI (Levy and Goldberg 2014). It takes seconds, and gives a small model
what it would otherwise spend its first epochs on.
"""

import logging
import unicodedata
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer, strip_accents_unicode
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from bert_flax.data.store import TokenStore
from bert_flax.vocab.tokenizer import Tokenizer

log = logging.getLogger(__name__)

_MOST_PIECES = 20_000_000
_STRETCH = 10_000
_PIECE_SIZE = 0.25  # far above a random start's, so that updates do not soon undo it
_LOGIT_SIZE = 0.45
# Neighbours on each side tell a piece's part of speech, and a wider window its topic.
_CONTEXTS = ((-1,), (1,), (-2,), (2,), (*range(-8, 0), *range(1, 9)))


def sample(ids: Int[np.ndarray, "corpus"]) -> Int[np.ndarray, "sample"]:
    """All of a small corpus, and stretches from all over a large one."""
    step = max(_STRETCH, len(ids) * _STRETCH // _MOST_PIECES)
    stretches = [ids[start : start + _STRETCH] for start in range(0, len(ids), step)]
    return np.concatenate(stretches).astype(np.int32)


def piece_vectors(
    ids: Int[np.ndarray, "sample"], tokenizer: Tokenizer, width: int, seed: int
) -> Float[np.ndarray, "pieces width"]:
    """A vector for each piece, with a root mean square of 1."""
    contexts = [positive_pmi(_counts(ids, near, tokenizer.size)) for near in _CONTEXTS]
    features = sparse.hstack([*contexts, *_spellings(tokenizer)], "csr", np.float32)
    vectors = row_vectors(features, width, seed, passes=3)
    # Rotated at random, so that no feature of the model starts out with all the variance.
    rotation = np.linalg.qr(np.random.default_rng(seed).standard_normal((width, width)))[0]
    return (width**0.5 * vectors @ rotation[: vectors.shape[1]]).astype(np.float32)


def positive_pmi(counts: Any) -> sparse.csr_array:
    """The positive PMI of an items-by-contexts table of counts, with rows scaled to length 1."""
    cells = sparse.coo_array(counts)
    # The power keeps rare contexts from deciding (Levy, Goldberg and Dagan 2015).
    items, contexts = cells.sum(axis=1), cells.sum(axis=0) ** 0.75
    pmi = np.log(cells.data * contexts.sum() / (items[cells.row] * contexts[cells.col]))
    kept = pmi > 0
    return normalize(sparse.csr_array((pmi[kept], (cells.row[kept], cells.col[kept])), cells.shape))


def row_vectors(
    features: Any, width: int, seed: int, passes: int
) -> Float[np.ndarray, "rows width"]:
    """A unit vector for each row, by SVD. A table with few rows or columns gives narrower ones."""
    left, values, _ = randomized_svd(features, width + 1, n_iter=passes, random_state=seed)
    return normalize(left[:, 1:] * values[1:] ** 0.5)  # the first is what all rows have in common


def _counts(ids: np.ndarray, offsets: tuple[int, ...], size: int) -> sparse.csr_array:
    ones = np.ones(len(ids), np.float32)
    total = sparse.csr_array((size, size), dtype=np.float32)
    for offset in offsets:
        total += sparse.csr_array((ones, (ids, np.roll(ids, -offset))), shape=(size, size))
    return total


def _spellings(tokenizer: Tokenizer) -> tuple[Any, Any]:
    """Each piece's character n-grams, and its shape. A rare piece has no other features."""

    def letters(number: int) -> list[str]:
        text = f"<{strip_accents_unicode(tokenizer.spellings[number].text.casefold())}>"
        return [text[at : at + size] for size in (3, 4, 5) for at in range(len(text) - size + 1)]

    def shape(number: int) -> list[str]:
        starts_word, text = tokenizer.spellings[number]
        return [f"{starts_word} {unicodedata.category(text[0]) if text else ''}"]

    runs, shapes = (
        TfidfVectorizer(analyzer=part).fit_transform(range(tokenizer.size))
        for part in (letters, shape)
    )
    return runs, shapes / 2


def count_embeddings(params: Any, store: TokenStore, tokenizer: Tokenizer, seed: int) -> None:
    """Set the embeddings from co-occurrence counts, and the MLM bias from pieces' frequencies."""
    log.info("bert: counting which pieces occur together")
    ids = sample(store.ids)
    table = params["encoder"]["embeddings"]["pieces"]
    size, width = tokenizer.size, table.shape[1]
    table[:size] = _PIECE_SIZE * piece_vectors(ids, tokenizer, width, seed)
    counts = np.bincount(ids, minlength=len(table)) + 1
    params["mlm"]["bias"][:] = np.log(counts / counts.mean())
    params["mlm"]["norm"]["scale"] *= _LOGIT_SIZE / (_PIECE_SIZE * width**0.5)
