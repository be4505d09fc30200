"""What both encoders and their heads are built from.

Weights are float32 whatever `Compute.dtype` is, and so are softmax, norm statistics and logits.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from bert_flax.model.attention import AttentionMask, Heads, Kernel, Queries, attend
from bert_flax.model.config import ModelConfig
from bert_flax.model.products import cpu_product

Params = dict[str, Any]
Ids = Int[Array, "batch length"]
States = Float[Array, "batch length hidden"]
Wanted = Int[Array, "batch wanted"]

initial = nn.initializers.truncated_normal(0.02)
Dense = functools.partial(nn.Dense, kernel_init=initial)
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu_new": functools.partial(nn.gelu, approximate=True),
    "gelu": functools.partial(nn.gelu, approximate=False),
    "relu": nn.relu,
    "tanh": jnp.tanh,
}


@dataclasses.dataclass(frozen=True)
class Compute:
    """How the arithmetic is done. None of it changes the weights' names or shapes."""

    dtype: Any = jnp.float32
    kernel: Kernel = "plain"
    remat: bool = False
    factors: Any = None  # on a CPU, the type of the factors of the dense layers' products
    remat_activation: bool = False  # a GPU computes it again sooner than it reads what was kept

    @property
    def precision(self) -> str:
        return jnp.dtype(self.factors or self.dtype).name

    @property
    def product(self) -> Callable[..., Array] | None:
        return self.factors and functools.partial(cpu_product, self.factors)


class Block(nn.Module):
    config: ModelConfig
    compute: Compute

    @nn.nowrap
    def dense(self, name: str, features: int, x: Array) -> Array:
        has_bias = self.config.has_biases
        product = self.compute.product
        return Dense(features, has_bias, self.compute.dtype, dot_general=product, name=name)(x)

    @nn.nowrap
    def norm(self, name: str, x: Array) -> Array:
        epsilon = self.config.norm_epsilon
        has_bias = self.config.has_biases
        return nn.LayerNorm(epsilon, self.compute.dtype, use_bias=has_bias, name=name)(x)

    @nn.nowrap
    def activate(self, x: Array) -> Array:
        function = ACTIVATIONS[self.config.activation]

        def in_float32(x: Array) -> Array:
            return function(x.astype(jnp.float32)).astype(x.dtype)

        return jax.checkpoint(in_float32)(x) if self.compute.remat_activation else in_float32(x)

    @nn.nowrap
    def heads(self, name: str, x: States) -> Heads:
        return self.dense(name, self.config.hidden, x).reshape(*x.shape[:2], self.config.heads, -1)

    @nn.nowrap
    def attention(self, query: Queries, key: Heads, value: Heads, mask: AttentionMask) -> Array:
        rate = self.config.attention_rate
        dropout = self.make_rng("dropout") if rate and self.has_rng("dropout") else None
        attended = attend(query, key, value, mask, self.compute.kernel, rate, dropout)
        return self.dense("mix", self.config.hidden, attended.reshape(*query.shape[:2], -1))


def select(states: States, wanted: Wanted | None) -> Float[Array, "batch wanted hidden"]:
    """The states at the `wanted` positions. A one-hot product has a faster gradient than gather."""
    if wanted is None:
        return states
    choice = jax.nn.one_hot(wanted, states.shape[1], dtype=states.dtype)
    return jnp.einsum("bwl,blh->bwh", choice, states)
