"""The BERT encoder and its two pre-training heads (Devlin et al. 2019).

Weights are float32 whatever `Compute.dtype` is, and so are softmax, norm statistics and logits.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from bert_flax.model.attention import Kernel, attend
from bert_flax.model.config import ModelConfig
from bert_flax.model.dropout import Dropout

Params = dict[str, Any]
Ids = Int[Array, "batch length"]
Present = Bool[Array, "batch length"]
States = Float[Array, "batch length hidden"]
Wanted = Int[Array, "batch wanted"]

SEGMENTS = 2
initial = nn.initializers.truncated_normal(0.02)
Dense = functools.partial(nn.Dense, kernel_init=initial)
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu_new": functools.partial(nn.gelu, approximate=True),
    "gelu": functools.partial(nn.gelu, approximate=False),
    "relu": nn.relu,
}


@dataclasses.dataclass(frozen=True)
class Compute:
    """How the arithmetic is done. None of it changes the weights' names or shapes."""

    dtype: Any = jnp.float32
    kernel: Kernel = "plain"
    remat: bool = False


class Block(nn.Module):
    """What every part of the model knows, and the pieces that it is built from."""

    config: ModelConfig
    compute: Compute

    @nn.nowrap
    def dense(self, name: str, features: int, x: Array) -> Array:
        return Dense(features, dtype=self.compute.dtype, name=name)(x)

    @nn.nowrap
    def norm(self, name: str, x: Array) -> Array:
        return nn.LayerNorm(self.config.norm_epsilon, dtype=self.compute.dtype, name=name)(x)

    @nn.nowrap
    def activate(self, x: Array) -> Array:
        return ACTIVATIONS[self.config.activation](x.astype(jnp.float32)).astype(x.dtype)


class Embeddings(Block):
    vocab_size: int

    @nn.compact
    def __call__(self, ids: Ids, segments: Ids) -> States:
        hidden = self.config.hidden
        pieces = self.param("pieces", initial, (self.vocab_size, hidden))
        positions = self.param("positions", initial, (self.config.positions, hidden))
        first, second = self.param("segments", initial, (SEGMENTS, hidden))
        # A slice and a choice, since the gradient of a look-up is a slow scatter.
        x = pieces[ids] + positions[: ids.shape[1]] + jnp.where(segments[..., None], second, first)
        return Dropout(self.config.dropout)(self.norm("norm", x))


class Layer(Block):
    @nn.compact
    def __call__(self, context: States, present: Present, wanted: Wanted | None) -> Array:
        config, drop = self.config, Dropout(self.config.dropout)
        x = context if wanted is None else _select(context, wanted)

        def heads(name: str, source: Array) -> Array:
            projected = self.dense(name, config.hidden, source)
            return projected.reshape(*source.shape[:2], config.heads, -1)

        dropping = config.attention_rate and self.has_rng("dropout")
        attended = attend(
            heads("query", x),
            heads("key", context),
            heads("value", context),
            present,
            self.compute.kernel,
            config.attention_rate,
            self.make_rng("dropout") if dropping else None,
        )
        mixed = self.dense("mix", config.hidden, attended.reshape(x.shape))
        x = self.norm("attention_norm", x + drop(mixed))

        inner = self.activate(self.dense("expand", config.inner, x))
        return self.norm("output_norm", x + drop(self.dense("contract", config.hidden, inner)))


def _select(states: States, wanted: Wanted) -> Float[Array, "batch wanted hidden"]:
    """`take_along_axis` as a product, whose gradient is a product too."""
    choice = jax.nn.one_hot(wanted, states.shape[1], dtype=states.dtype)
    return jnp.einsum("bwl,blh->bwh", choice, states)


class Encoder(Block):
    vocab_size: int

    @nn.compact
    def __call__(
        self, ids: Ids, segments: Ids, present: Present, wanted: Wanted | None = None
    ) -> Float[Array, "batch wanted hidden"]:
        """The final states. Given `wanted`, the last layer works out those positions alone."""
        config, compute = self.config, self.compute
        x = Embeddings(config, compute, self.vocab_size, name="embeddings")(ids, segments)
        layer = nn.remat(Layer) if compute.remat else Layer
        for index in range(config.layers):
            last = index == config.layers - 1
            x = layer(config, compute, name=f"layer_{index}")(x, present, wanted if last else None)
        return x


class Pooler(Block):
    @nn.compact
    def __call__(self, cls: Float[Array, "batch hidden"]) -> Float[Array, "batch hidden"]:
        return jnp.tanh(self.dense("dense", self.config.hidden, cls))


class MaskedLanguageHead(Block):
    @nn.compact
    def __call__(
        self, x: Float[Array, "batch masks hidden"], pieces: Float[Array, "vocab hidden"]
    ) -> Float[Array, "batch masks vocab"]:
        x = self.norm("norm", self.activate(self.dense("dense", self.config.hidden, x)))
        bias = self.param("bias", nn.initializers.zeros, pieces.shape[:1])
        rows = x.reshape(-1, x.shape[-1])
        logits = jnp.dot(rows, pieces.astype(x.dtype).T, preferred_element_type=jnp.float32)
        return (logits + bias).reshape(*x.shape[:2], -1)


class PreTraining(Block):
    vocab_size: int

    @nn.compact
    def __call__(
        self, ids: Ids, segments: Ids, present: Present, positions: Int[Array, "batch masks"]
    ) -> tuple[Float[Array, "batch masks vocab"], Float[Array, "batch 2"]]:
        """Logits for the pieces at `positions`, and for whether B is random."""
        config, compute = self.config, self.compute
        encoder = Encoder(config, compute, self.vocab_size, name="encoder")
        states = encoder(ids, segments, present, wanted=jnp.pad(positions, ((0, 0), (1, 0))))
        pieces = encoder.variables["params"]["embeddings"]["pieces"]
        mlm = MaskedLanguageHead(config, compute, name="mlm")(states[:, 1:], pieces)
        pooled = Pooler(config, compute, name="pooler")(states[:, 0])
        return mlm, Dense(2, dtype=jnp.float32, name="nsp")(pooled)

    @nn.nowrap
    def fresh(self, key: Array) -> Params:
        ids = jnp.zeros((1, 1), jnp.int32)
        return self.init(key, ids, ids, ids == 0, ids)["params"]
