"""`bert.init`: making someone's pre-trained model the first step of this run's."""

import collections
import logging

import numpy as np

from bert_flax.errors import UserError
from bert_flax.interop import transplant
from bert_flax.interop.load import load_pretrained
from bert_flax.interop.source import source_of, with_shape_of
from bert_flax.model.blocks import Params
from bert_flax.model.config import ModelConfig
from bert_flax.pretraining.config import BertConfig, InitConfig
from bert_flax.vocab.inherit import check_inheritable
from bert_flax.vocab.tokenizer import Tokenizer

log = logging.getLogger(__name__)


def check_source(config: BertConfig, init: InitConfig) -> None:
    """Refuse now what would otherwise fail after the corpus is built."""
    with_shape_of(name := source_of(init), config)
    source = load_pretrained(name, draw=False)
    if None in source.tokenizer.pieces(range(source.tokenizer.size)):
        raise UserError(f"{name}: the vocabulary has a gap. Does it list a piece twice?")
    if init.vocabulary != "new":
        check_inheritable(name, source.tokenizer)
    if init.embedding_steps and "mlm" in source.fresh:
        raise UserError(
            f"bert.init.embedding_steps: {name} has no head for masked words, so the embeddings "
            "alone can learn nothing. Remove the key."
        )


def starting_weights(
    init: InitConfig,
    shape: ModelConfig,
    tokenizer: Tokenizer,
    seed: int,
    similar: tuple[collections.Counter[str], transplant.WordVector] | None = None,
) -> Params:
    """The source's weights, with a row for each piece of `tokenizer`.

    `similar` has the corpus's word counts and its word vectors, for `new_pieces: fasttext`.
    """
    source = load_pretrained(source_of(init))
    if source.fresh:
        log.info("init: the model has no %s: newly initialised.", " or ".join(source.fresh))
    old, params = source.tokenizer, source.params
    if init.vocabulary == "new":
        shared = transplant.shared_pieces(old, tokenizer)
    else:
        shared = dict(enumerate(old.numbers(tokenizer.pieces(range(tokenizer.size)))))

    others = [number for number in range(tokenizer.size) if number not in shared]
    mixtures = transplant.by_split(old, tokenizer, others)
    if similar:
        mixtures |= transplant.by_similarity(tokenizer, shared, *similar)
    counts = len(shared), len(mixtures), len(others) - len(mixtures)
    log.info("init: %d pieces are the model's own, %d mixtures of those, %d their mean", *counts)
    mixtures |= {number: {old_id: 1.0} for number, old_id in shared.items()}

    embeddings, head = params["encoder"]["embeddings"], params["mlm"]
    table, bias = (
        transplant.mix(rows, mixtures, tokenizer.size)
        for rows in (embeddings["pieces"], head["bias"])
    )
    if init.new_pieces == "random":
        ordinary, old_table = tokenizer.ordinary, embeddings["pieces"]
        noise = np.random.default_rng(seed).standard_normal(table[ordinary].shape)
        table[ordinary] = old_table.mean(0) + old_table.std(0) * noise
        bias[ordinary] = head["bias"].mean()
    embeddings["pieces"], head["bias"] = table, bias
    if "positions" in embeddings:
        embeddings["positions"] = embeddings["positions"][: shape.positions]
    for layer in range(shape.layers, source.config.layers):
        del params["encoder"][f"layer_{layer}"]
    params.pop("classifier", None)
    return params
