"""The weights that pre-training from scratch starts with."""

import logging

import jax
import numpy as np

from bert_flax.data.cooccurrence import piece_vectors, sample
from bert_flax.data.store import TokenStore
from bert_flax.model.blocks import Params
from bert_flax.vocab.tokenizer import Tokenizer

log = logging.getLogger(__name__)

_PIECE_SIZE = 0.25  # far above a random start's, so that updates do not soon undo it
_LOGIT_SIZE = 0.45


def with_counted_embeddings(
    params: Params, store: TokenStore, tokenizer: Tokenizer, seed: int
) -> Params:
    """Set the embeddings from co-occurrence counts, and the MLM bias from pieces' frequencies."""
    log.info("bert: counting which pieces occur together")
    params, ids = jax.tree.map(np.array, params), sample(store.ids)
    table = params["encoder"]["embeddings"]["pieces"]
    size, width = tokenizer.size, table.shape[1]
    table[:size] = _PIECE_SIZE * piece_vectors(ids, tokenizer, width, seed)
    counts = np.bincount(ids, minlength=len(table)) + 1
    params["mlm"]["bias"][:] = np.log(counts / counts.mean())
    params["mlm"]["norm"]["scale"] *= _LOGIT_SIZE / (_PIECE_SIZE * width**0.5)
    return params
