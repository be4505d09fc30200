"""Scaled dot-product attention: written out, or by a fused kernel where there is no dropout."""

import functools
import math
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from bert_flax.model.dropout import keep_mask, keep_probability

Kernel = Literal["plain", "pallas", "cudnn"]
Heads = Float[Array, "batch length heads width"]
Queries = Float[Array, "batch queries heads width"]
# Zero on padding. In a packed row, each document has a number and attends only to itself.
Groups = Bool[Array, "batch length"] | Int[Array, "batch length"]

_PALLAS_BLOCK = 128


class AttentionMask(NamedTuple):
    """What each query may attend to."""

    groups: Groups
    wanted: Int[Array, "batch queries"] | None = None  # the queries' positions; the default is all
    reach: int | None = None  # for local attention, how far to either side

    @property
    def keys(self) -> Int[Array, "1 length"]:
        return jnp.arange(self.groups.shape[1])[None]

    @property
    def queries(self) -> Int[Array, "#batch queries"]:
        return self.keys if self.wanted is None else self.wanted

    def table(self) -> Bool[Array, "batch length #queries"]:
        allowed = groups = self.groups[:, :, None]
        if groups.dtype != bool:
            allowed = groups == jnp.take_along_axis(self.groups, self.queries, axis=1)[:, None]
        if self.reach is not None:
            allowed &= abs(self.keys[:, :, None] - self.queries[:, None]) <= self.reach
        return allowed


def attend(
    query: Queries,
    key: Heads,
    value: Heads,
    mask: AttentionMask,
    kernel: Kernel,
    rate: float,
    dropout_key: Array | None,
) -> Queries:
    # Neither fused kernel takes a random key, so its dropout could not repeat after a restart.
    if dropout_key is None and mask.wanted is None and mask.reach is None:
        _, length, _, width = query.shape
        if kernel == "pallas" and length % _PALLAS_BLOCK == 0 and width <= 128:
            return _pallas(query, key, value, mask.groups)
        if kernel == "cudnn" and length % 2 == 0 and width % 8 == 0 and width <= 128:
            return _cudnn(query, key, value, mask)

    # Finite, so that a row of nothing but padding has a softmax too.
    bias = jnp.where(mask.table(), 0, -1e9)[:, None]
    if dropout_key is None:
        return _plain(query, key, value, bias, True, 1.0)
    batch, queries, heads, _ = query.shape
    keep = keep_mask(dropout_key, rate, (batch, heads, key.shape[1], queries))
    return _plain(query, key, value, bias, keep, keep_probability(rate))


# At length 512 the passes over the table of scores take longer than all the matrix products, and
# automatic differentiation makes many. Here one table is stored, the exponentials, with their sign
# saying which were dropped. Everything that is constant along a row is applied outside the table.
@functools.partial(jax.custom_vjp, nondiff_argnums=(5,))
def _plain(
    query: Queries, key: Heads, value: Heads, bias: Array, keep: Any, kept: float
) -> Queries:
    return _forward(query, key, value, bias, keep, kept)[0]


def _forward(
    query: Queries, key: Heads, value: Heads, bias: Array, keep: Any, kept: float
) -> tuple[Queries, Any]:
    scores = jnp.einsum("bqhw,bkhw->bhkq", query, key).astype(jnp.float32)
    scores = scores / math.sqrt(query.shape[-1]) + bias
    exponentials = jnp.exp(scores - scores.max(axis=2, keepdims=True))
    total = exponentials.sum(axis=2).swapaxes(1, 2)[..., None]
    signed = jnp.where(keep, exponentials, -exponentials).astype(value.dtype)
    mixed = jnp.einsum("bhkq,bkhw->bqhw", signed.clip(min=0), value)
    output = (mixed / (total * kept)).astype(value.dtype)
    return output, (query, key, value, signed, total, output)


def _backward(kept: float, saved: Any, d_output: Queries) -> tuple[Array | None, ...]:
    query, key, value, signed, total, output = saved
    d_mixed = (d_output / (total * kept)).astype(value.dtype)
    d_total = -(d_output.astype(jnp.float32) * output / total).sum(axis=-1)
    d_total = d_total.swapaxes(1, 2)[:, :, None, :]
    d_kept = jnp.einsum("bqhw,bkhw->bhkq", d_mixed, value)
    d_scores = (signed * jnp.where(signed > 0, d_kept + d_total, -d_total)).astype(value.dtype)
    scale = 1 / math.sqrt(query.shape[-1])
    d_query = jnp.einsum("bhkq,bkhw->bqhw", d_scores, key) * scale
    d_key = jnp.einsum("bhkq,bqhw->bkhw", d_scores, query) * scale
    d_value = jnp.einsum("bhkq,bqhw->bkhw", signed.clip(min=0), d_mixed)
    return d_query, d_key, d_value, None, None


_plain.defvjp(_forward, _backward)


def _pallas(query: Heads, key: Heads, value: Heads, groups: Groups) -> Heads:
    from jax.experimental.pallas.ops.tpu import flash_attention as flash

    groups = groups.astype(jnp.int32)  # padding attends to padding
    # Whole rows at a time: the kernel's default blocks of 128 leave the matrix units waiting.
    block = math.gcd(query.shape[1], 512)
    return flash.flash_attention(
        *(x.swapaxes(1, 2) for x in (query, key, value)),
        segment_ids=flash.SegmentIds(groups, groups),
        sm_scale=1 / math.sqrt(query.shape[-1]),
        block_sizes=flash.BlockSizes(block, block, block, 1, *[block] * 7),
    ).swapaxes(1, 2)


def _cudnn(query: Heads, key: Heads, value: Heads, mask: AttentionMask) -> Heads:
    fused = functools.partial(jax.nn.dot_product_attention, implementation="cudnn")
    if mask.groups.dtype != bool:
        return fused(query, key, value, mask=mask.table()[:, None])
    lengths = mask.groups.sum(axis=1, dtype=jnp.int32).clip(min=1)
    return fused(query, key, value, key_value_seq_lengths=lengths)
