"""The BERT encoder (Devlin et al. 2019)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from bert_flax.model.attention import AttentionMask, Groups
from bert_flax.model.blocks import Block, Ids, States, Wanted, initial, select
from bert_flax.model.dropout import Dropout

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


class Bert(Block):
    vocab_size: int

    @nn.compact
    def __call__(
        self,
        ids: Ids,
        segments: Ids,
        groups: Groups,
        wanted: Wanted | None = None,
        positions: Ids | None = None,
    ) -> Float[Array, "batch wanted hidden"]:
        """The final states. Given `wanted`, the last layer works out those positions alone.

        `positions` lets each text of a packed row count from 0. The default counts along the row.
        """
        config, compute = self.config, self.compute
        embeddings = Embeddings(config, compute, self.vocab_size, name="embeddings")
        x = embeddings(ids, segments, positions)
        layer = nn.remat(Layer) if compute.remat else Layer
        for index in range(config.layers):
            last = index == config.layers - 1
            x = layer(config, compute, name=f"layer_{index}")(x, groups, wanted if last else None)
        return x
