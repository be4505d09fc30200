"""Flair's two networks over word vectors. They give logits for each word, or for the whole text."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from bert_flax.model.dropout import Dropout
from tasks.heads.head import Logits
from tasks.systems.recurrent.lstm import BiLSTM, States, uniform
from tasks.systems.recurrent.system import Pooling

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

        x, width = vectors.swapaxes(0, 1), vectors.shape[-1]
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
