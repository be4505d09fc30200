"""The BERT encoder (Devlin et al. 2019)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from bert_flax.model.attention import AttentionMask, Groups
from bert_flax.model.blocks import Block, Ids, States, Wanted, initial, select
from bert_flax.model.dropout import Dropout
from bert_flax.model.encoder import Encoder

SEGMENTS = 2


class Embeddings(Block):
    vocab_size: int

    @nn.compact
    def __call__(self, ids: Ids, segments: Ids, positions: Ids | None) -> States:
        width = self.config.embedding_width
        pieces = self.param("pieces", initial, (self.vocab_size, width))
        table = self.param("positions", initial, (self.config.positions, width))
        first, second = self.param("segments", initial, (SEGMENTS, width))
        # Slice and `where` if possible, since the gradient of indexing is a slow scatter.
        x = pieces[ids] + (table[: ids.shape[1]] if positions is None else table[positions])
        x += jnp.where(segments[..., None], second, first)
        x = Dropout(self.config.dropout)(self.norm("norm", x))
        return x if width == self.config.hidden else self.dense("projection", self.config.hidden, x)


class Layer(Block):
    @nn.compact
    def __call__(self, context: States, groups: Groups, wanted: Wanted | None) -> Array:
        config, drop = self.config, Dropout(self.config.dropout)
        x = select(context, wanted)

        query = self.heads("query", x)
        key, value = self.heads("key", context), self.heads("value", context)
        mixed = self.attention(query, key, value, AttentionMask(groups, wanted))
        x = self.norm("attention_norm", x + drop(mixed))

        inner = self.activate(self.dense("expand", config.inner, x))
        return self.norm("output_norm", x + drop(self.dense("contract", config.hidden, inner)))


class Bert(Encoder):
    @nn.nowrap
    def embed(self, ids: Ids, segments: Ids, positions: Ids | None) -> States:
        embeddings = Embeddings(self.config, self.compute, self.vocab_size, name="embeddings")
        return embeddings(ids, segments, positions)

    @nn.nowrap
    def layer(self, index: int) -> Block:
        layer = nn.remat(Layer) if self.compute.remat else Layer
        return layer(self.config, self.compute, name=f"layer_{index}")
