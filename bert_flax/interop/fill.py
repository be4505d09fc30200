"""What a pre-trained model would put in place of [MASK]."""

import re

import jax
import numpy as np

from bert_flax.errors import UserError
from bert_flax.interop.load import load_pretrained
from bert_flax.model.blocks import Compute
from bert_flax.model.pretraining import PreTraining

_MASK = re.compile(r"\[MASK\]|<mask>", re.I)


def likeliest_pieces(name: str, text: str, top: int) -> list[list[tuple[str, float]]]:
    if top < 1:
        raise UserError("top: expected 1 or more.")
    if re.search("[\ud800-\udfff]", text):
        raise UserError("The text is not UTF-8.")
    if len(parts := _MASK.split(text)) < 2:
        raise UserError("The text has no [MASK] to fill.")
    source = load_pretrained(name)
    if "mlm" in source.fresh:
        raise UserError(f"{name} has no masked-language head, so it cannot fill a mask.")
    special, ids, masks = source.tokenizer.special, [source.tokenizer.special.cls], []
    for part_ids in source.tokenizer.encode([part.rstrip() for part in parts]):
        ids += [*part_ids, special.mask]
        masks.append(len(ids) - 1)
    ids[masks.pop()] = special.sep
    if len(ids) > source.config.positions:
        raise UserError(
            f"The text has {len(ids)} pieces, and {name} takes {source.config.positions}."
        )

    row, model = np.array([ids]), PreTraining(source.config, Compute(), source.vocab_size)
    segments, groups = np.zeros_like(row), np.ones_like(row, bool)
    inputs = row, segments, groups, np.array([masks])
    logits, _ = jax.jit(model.apply)({"params": source.params}, *inputs)
    shares = np.asarray(jax.nn.softmax(logits[0]))[:, : source.tokenizer.size]
    return [
        list(zip(source.tokenizer.pieces(best.tolist()), probabilities[best].tolist(), strict=True))
        for probabilities, best in zip(shares, np.argsort(-shares)[:, :top], strict=True)
    ]
