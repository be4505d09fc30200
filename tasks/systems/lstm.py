"""Flair's two networks over word vectors. They give logits for each word, or for the whole text."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from bert_flax.model.dropout import Dropout
from tasks.systems.heads import Logits
from tasks.systems.neural import Pooling

Gates = Float[Array, "length batch 4*hidden"]
States = Float[Array, "length batch hidden"]


def uniform(size: int) -> Callable[..., Array]:
    bound = size**-0.5
    return lambda key, shape, dtype=jnp.float32: jax.random.uniform(
        key, shape, dtype, -bound, bound
    )


class BiLSTM(nn.Module):
    hidden: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "length batch width"], present: Bool[Array, "length batch"]
    ) -> Float[Array, "length batch 2*hidden"]:
        initial = uniform(self.hidden)
        size = 4 * self.hidden
        both = []
        for name in ("forward", "backward"):
            gates = nn.Dense(size, kernel_init=initial, bias_init=initial, name=f"{name}_input")(x)
            recurrent = self.param(f"{name}_state", initial, (self.hidden, size))
            both.append(_recur(name == "backward", gates, recurrent, present[..., None]))
        return jnp.concatenate(both, axis=-1)


def _cell(gates: Array, cell: Array, present: Array) -> tuple[Array, Array]:
    """One LSTM step. Padding zeroes the state, so the backward direction starts from zero."""
    input_gate, forget_gate, candidate, output_gate = jnp.split(gates, 4, axis=-1)
    cell = (_sigmoid(forget_gate) * cell + _sigmoid(input_gate) * jnp.tanh(candidate)) * present
    return _sigmoid(output_gate) * jnp.tanh(cell), cell


def _sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * jnp.tanh(0.5 * x)


# Automatic differentiation would add up the recurrent weights' gradient step by step, and store
# every intermediate. Here it is one large product after the loop.
@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _recur(reverse: bool, inputs: Gates, recurrent: Array, present: Array) -> States:
    return _forward(reverse, inputs, recurrent, present)[0]


def _forward(reverse: bool, inputs: Gates, recurrent: Array, present: Array) -> tuple[States, Any]:
    def step(before: Any, now: Any) -> Any:
        gates = now[0] + before[0] @ recurrent
        after = _cell(gates, before[1], now[1])
        return after, (after[0], gates, before)

    empty = jnp.zeros((inputs.shape[1], len(recurrent)), inputs.dtype)
    _, (states, gates, before) = jax.lax.scan(
        step, (empty, empty), (inputs, present), reverse=reverse
    )
    return states, (gates, *before, recurrent, present)


def _backward(reverse: bool, saved: Any, d_states: States) -> tuple[Gates, Array, None]:
    gates, states, cells, recurrent, present = saved
    transposed = recurrent.T

    def step(later: Any, now: Any) -> Any:
        d_state, *operands, is_present = now
        _, pullback = jax.vjp(functools.partial(_cell, present=is_present), *operands)
        d_gates, d_cell = pullback((d_state + later[0], later[1]))
        return (d_gates @ transposed, d_cell), d_gates

    empty = jnp.zeros_like(states[0])
    _, d_gates = jax.lax.scan(
        step, (empty, empty), (d_states, gates, cells, present), reverse=not reverse
    )
    return d_gates, jnp.einsum("lbh,lbg->hg", states, d_gates), None


_recur.defvjp(_forward, _backward)


Present = Bool[Array, "batch length"]
Vectors = Float[Array, "batch length width"]

_xavier = nn.initializers.xavier_uniform()


class Tagger(nn.Module):
    """Flair's sequence tagger, up to its CRF."""

    hidden: int
    labels: int
    dropout: float = 0.5  # locked: the same features at every word of a sentence
    word_dropout: float = 0.05

    @nn.compact
    def __call__(self, vectors: Vectors, present: Present) -> Logits:
        def locked(x: Array) -> Array:
            return x * Dropout(self.dropout)(jnp.ones_like(x[0]))

        x = vectors.swapaxes(0, 1)
        width = vectors.shape[-1]
        x *= Dropout(self.word_dropout)(jnp.ones_like(x[..., :1])) > 0  # flair does not rescale
        x = nn.Dense(width, kernel_init=uniform(width), name="reprojection")(locked(x))
        x = locked(BiLSTM(self.hidden, name="lstm")(x, present.T))
        logits = nn.Dense(self.labels, kernel_init=uniform(2 * self.hidden), name="classifier")(x)
        return logits.swapaxes(0, 1)


class Classifier(nn.Module):
    """Flair's document classifier, which reads the states at the first word and at the last."""

    hidden: int
    labels: int
    pooling: Pooling = "ends"  # "mean" and "max" read every word's state
    standardises: bool = False
    dropout: float = 0.3068

    @nn.compact
    def __call__(self, vectors: Vectors, present: Present) -> Logits:
        if self.standardises:
            vectors = Standardiser(name="standardiser")(vectors)
        drop = Dropout(self.dropout)
        x = nn.Dense(vectors.shape[-1], kernel_init=_xavier, name="reprojection")(drop(vectors))
        states = BiLSTM(self.hidden, name="lstm")(x.swapaxes(0, 1), present.T)
        text = drop(pool(states, present.T, self.pooling))
        return nn.Dense(self.labels, kernel_init=_xavier, name="classifier")(text)[:, None]


class Standardiser(nn.Module):
    """Scales each feature by the training words' mean and deviation, which are not trained."""

    @nn.compact
    def __call__(self, vectors: Vectors) -> Vectors:
        mean = self.param("mean", nn.initializers.zeros, vectors.shape[-1:])
        deviation = self.param("deviation", nn.initializers.ones, vectors.shape[-1:])
        return jax.lax.stop_gradient((vectors - mean) / deviation)


def pool(
    states: States, present: Bool[Array, "length batch"], pooling: Pooling
) -> Float[Array, "batch features"]:
    """One vector for each text. The states at padding are zero, and a row may be all padding."""
    lengths = present.sum(axis=0)
    if pooling == "mean":
        return states.sum(axis=0) / jnp.maximum(lengths, 1)[:, None]
    if pooling == "max":
        return jnp.where(present[..., None], states, -1).max(axis=0)  # no state is below -1
    is_last = jnp.arange(len(states))[:, None] == lengths - 1
    return jnp.concatenate([states[0], (states * is_last[..., None]).sum(axis=0)], axis=-1)
