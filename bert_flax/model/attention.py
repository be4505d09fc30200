"""Scaled dot-product attention: written out, or by a fused kernel where there is no dropout."""

import functools
import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from bert_flax.model.dropout import survival, survivors

Kernel = Literal["plain", "pallas", "cudnn"]
Heads = Float[Array, "batch length heads width"]
Queries = Float[Array, "batch queries heads width"]

_PALLAS_BLOCK = 128


def attend(
    query: Queries,
    key: Heads,
    value: Heads,
    present: Bool[Array, "batch length"],
    kernel: Kernel,
    rate: float,
    dropout_key: Array | None,
) -> Queries:
    # Neither kernel takes a key, so neither could repeat its dropout after a restart.
    if dropout_key is None and query.shape == key.shape:
        _, length, _, width = query.shape
        if kernel == "pallas" and length % _PALLAS_BLOCK == 0 and width <= 128:
            return _pallas(query, key, value, present)
        if kernel == "cudnn" and length % 2 == 0 and width % 8 == 0 and width <= 128:
            return _cudnn(query, key, value, present)

    # Finite, so that a row of nothing but padding has a softmax too.
    bias = jnp.where(present, 0, -1e9)[:, None, :, None]
    if dropout_key is None:
        return _plain(query, key, value, bias, True, 1.0)
    batch, queries, heads, _ = query.shape
    keep = survivors(dropout_key, rate, (batch, heads, key.shape[1], queries))
    return _plain(query, key, value, bias, keep, survival(rate))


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
    d_survivors = jnp.einsum("bqhw,bkhw->bhkq", d_mixed, value)
    d_scores = (signed * jnp.where(signed > 0, d_survivors + d_total, -d_total)).astype(value.dtype)
    scale = 1 / math.sqrt(query.shape[-1])
    d_query = jnp.einsum("bhkq,bkhw->bqhw", d_scores, key) * scale
    d_key = jnp.einsum("bhkq,bqhw->bkhw", d_scores, query) * scale
    d_value = jnp.einsum("bhkq,bqhw->bkhw", signed.clip(min=0), d_mixed)
    return d_query, d_key, d_value, None, None


_plain.defvjp(_forward, _backward)


def _pallas(query: Heads, key: Heads, value: Heads, present: Bool[Array, "batch length"]) -> Heads:
    from jax.experimental.pallas.ops.tpu import flash_attention as flash

    groups = present.astype(jnp.int32)  # text sees text, and padding sees padding
    # Whole rows at a time: the kernel's default blocks of 128 leave the matrix units waiting.
    block = math.gcd(query.shape[1], 512)
    return flash.flash_attention(
        *(x.swapaxes(1, 2) for x in (query, key, value)),
        segment_ids=flash.SegmentIds(groups, groups),
        sm_scale=1 / math.sqrt(query.shape[-1]),
        block_sizes=flash.BlockSizes(block, block, block, 1, *[block] * 7),
    ).swapaxes(1, 2)


def _cudnn(query: Heads, key: Heads, value: Heads, present: Bool[Array, "batch length"]) -> Heads:
    lengths = present.sum(axis=1, dtype=jnp.int32).clip(min=1)
    return jax.nn.dot_product_attention(
        query, key, value, key_value_seq_lengths=lengths, implementation="cudnn"
    )
