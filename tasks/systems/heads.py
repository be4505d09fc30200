"""Flax task heads on a BERT encoder."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from bert_flax.model.bert import Block, Dense, Encoder, Ids, Pooler, Present
from bert_flax.model.dropout import Dropout


class BertHead(Block):
    """Labels either a whole text, from the pooled [CLS], or every position."""

    vocab_size: int
    labels: int
    whole_text: bool

    @nn.compact
    def __call__(self, ids: Ids, present: Present) -> Float[Array, "batch places labels"]:
        config, compute = self.config, self.compute
        encoder = Encoder(config, compute, self.vocab_size, name="encoder")
        segments = jnp.zeros_like(ids)
        if self.whole_text:
            states = encoder(ids, segments, present, wanted=segments[:, :1])
            states = Pooler(config, compute, name="pooler")(states[:, 0])[:, None]
        else:
            states = encoder(ids, segments, present)
        states = Dropout(config.dropout)(states)
        return Dense(self.labels, dtype=jnp.float32, name="classifier")(states)
