"""The ModernBERT encoder (Warner et al. 2024), which the fast recipe trains."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Int

from bert_flax.model.attention import AttentionMask, Groups, Heads
from bert_flax.model.blocks import Block, Ids, States, Wanted, initial, select
from bert_flax.model.dropout import Dropout
from bert_flax.model.encoder import Encoder


class Embeddings(Block):
    vocab_size: int

    @nn.compact
    def __call__(self, ids: Ids) -> States:
        pieces = self.param("pieces", initial, (self.vocab_size, self.config.hidden))
        return Dropout(self.config.dropout)(self.norm("norm", pieces[ids]))


def rotate(x: Heads, positions: Int[Array, "#batch length"], base: float) -> Heads:
    """Rotary position embeddings (Su et al. 2021): rotate each pair of features by position."""
    half = x.shape[-1] // 2
    angles = positions[..., None, None] * base ** -(jnp.arange(half) / half)
    cos = jnp.cos(angles)
    sin = jnp.sin(angles)
    first, second = jnp.split(x, 2, axis=-1)  # the gradient of a slice would be a slow padding
    rotated = first * cos - second * sin, second * cos + first * sin
    return jnp.concat(rotated, axis=-1).astype(x.dtype)


class Layer(Block):
    index: int

    @nn.compact
    def __call__(self, x: States, groups: Groups, wanted: Wanted | None) -> Array:
        config, local = self.config, self.config.local_attention
        base, reach = config.rotary_base, None
        if local and self.index % local.global_every:
            base, reach = local.rotary_base, local.window // 2
        mask = AttentionMask(groups, wanted, reach)

        # The first layer's input has just been through the embeddings' norm.
        context = self.norm("attention_norm", x) if self.index else x
        query = rotate(self.heads("query", select(context, wanted)), mask.queries, base)
        key = rotate(self.heads("key", context), mask.keys, base)
        mixed = self.attention(query, key, self.heads("value", context), mask)
        x = select(x, wanted) + Dropout(config.attention_rate)(mixed)

        normed = self.norm("feed_forward_norm", x)
        inner = self.activate(self.dense("expand", config.inner, normed))
        inner *= self.dense("gate", config.inner, normed)
        return x + self.dense("contract", config.hidden, Dropout(config.dropout)(inner))


class ModernBert(Encoder):
    """It has no segments, and its rotary positions are only relative."""

    @nn.nowrap
    def embed(self, ids: Ids, segments: Ids, positions: Ids | None) -> States:
        return Embeddings(self.config, self.compute, self.vocab_size, name="embeddings")(ids)

    @nn.nowrap
    def layer(self, index: int) -> Block:
        layer = nn.remat(Layer) if self.compute.remat else Layer
        return layer(self.config, self.compute, index, name=f"layer_{index}")

    @nn.nowrap
    def finish(self, states: States) -> States:
        return self.norm("norm", states)
