"""Dropout that spends 16 random bits on a decision, not 32."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

_LEVELS = 2**16  # so 0.1 is 0.100006


def dropout_key(seed: int | Array) -> Array:
    """A key whose bits come from XLA's own generator: hardware on a TPU."""
    return jax.random.key(seed, impl="rbg")


def keep_mask(key: Array, rate: float, shape: tuple[int, ...]) -> Bool[Array, "..."]:
    """True for the elements that dropout keeps."""

    def drawn() -> Array:
        return jax.random.bits(key, shape, jnp.uint16) >= jnp.uint16(_threshold(rate))

    def hashed() -> Array:
        return _hashed_counter(key, shape) >> 16 >= _threshold(rate)

    # A TPU has a generator in hardware. Elsewhere it is software that takes a sixth of the step.
    return jax.lax.platform_dependent(tpu=drawn, default=hashed)


def _hashed_counter(key: Array, shape: tuple[int, ...]) -> Array:
    """Random bits: each element's index, hashed by two keyed rounds of MurmurHash3's finaliser."""
    x = jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
    for salt in jax.random.key_data(key)[:2]:
        x ^= salt
        x = (x ^ x >> 16) * jnp.uint32(0x85EBCA6B)
        x = (x ^ x >> 13) * jnp.uint32(0xC2B2AE35)
        x ^= x >> 16
    return x


def keep_probability(rate: float) -> float:
    """The exact share that `keep_mask` keeps."""
    return 1 - _threshold(rate) / _LEVELS


def _threshold(rate: float) -> int:
    return min(round(rate * _LEVELS), _LEVELS - 1)


class Dropout(nn.Module):
    """Active when the model is applied with a "dropout" key, and only then."""

    rate: float

    def __call__(self, x: Float[Array, "..."]) -> Float[Array, "..."]:
        if not (self.rate and self.has_rng("dropout")):
            return x
        keep = keep_mask(self.make_rng("dropout"), self.rate, x.shape)
        # Scaled in float32: bfloat16 would round 1/0.9 by 0.16%, the same way every time.
        scaled = x.astype(jnp.float32) / keep_probability(self.rate)
        return jnp.where(keep, scaled, 0).astype(x.dtype)
