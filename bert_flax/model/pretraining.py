"""An encoder under the two pre-training heads."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from bert_flax.model.attention import Groups
from bert_flax.model.bert import Bert
from bert_flax.model.blocks import ACTIVATIONS, Block, Compute, Dense, Ids, Params
from bert_flax.model.encoder import Encoder
from bert_flax.model.modernbert import ModernBert
from bert_flax.model.products import transposed, wide_product

ENCODERS: dict[str, type[Encoder]] = {"bert": Bert, "modernbert": ModernBert}


class Pooler(Block):
    activation: str = "tanh"

    @nn.compact
    def __call__(self, cls: Float[Array, "batch hidden"]) -> Float[Array, "batch hidden"]:
        return ACTIVATIONS[self.activation](self.dense("dense", self.config.hidden, cls))


class MaskedLanguageHead(Block):
    @nn.compact
    def __call__(
        self, x: Float[Array, "batch masks hidden"], pieces: Float[Array, "vocab hidden"] | None
    ) -> Array:
        """The logits of `pieces`. Without them, the states from which a ModernBERT reads labels."""
        x = self.norm("norm", self.activate(self.dense("dense", self.config.embedding_width, x)))
        if pieces is None:
            return x
        bias = self.param("bias", nn.initializers.zeros, pieces.shape[:1])
        return piece_logits(self.compute, x, pieces, bias)


def piece_logits(compute: Compute, states: Array, pieces: Array, bias: Array) -> Array:
    rows = states.reshape(-1, states.shape[-1])
    if product := compute.product:
        logits = product(rows, transposed(pieces))
    else:
        logits = wide_product(rows, pieces.astype(rows.dtype).T)
    return (logits + bias).reshape(*states.shape[:2], -1)


class PreTraining(Block):
    vocab_size: int
    has_logits: bool = True  # if not, it gives the states that they would be read from

    @nn.compact
    def __call__(
        self, ids: Ids, segments: Ids, groups: Groups, positions: Int[Array, "batch masks"]
    ) -> tuple[Float[Array, "batch masks vocab"], Float[Array, "batch 2"] | None]:
        """Logits for the pieces at `positions` and, from a BERT, for whether B is random."""
        config, compute = self.config, self.compute
        encoder = ENCODERS[config.type](config, compute, self.vocab_size, name="encoder")
        states = encoder(ids, segments, groups, wanted=jnp.pad(positions, ((0, 0), (1, 0))))
        pieces = encoder.variables["params"]["embeddings"]["pieces"] if self.has_logits else None
        mlm = MaskedLanguageHead(config, compute, name="mlm")(states[:, 1:], pieces)
        if not config.has_pooler:
            return mlm, None
        pooled = Pooler(config, compute, name="pooler")(states[:, 0])
        return mlm, Dense(2, dtype=jnp.float32, name="nsp")(pooled)

    @nn.nowrap
    def fresh(self, key: Array) -> Params:
        """Random weights, drawn shape by shape. As one program, they take minutes on a GPU."""
        ids = jax.ShapeDtypeStruct((1, 1), jnp.int32)
        groups = jax.ShapeDtypeStruct((1, 1), bool)
        return self.lazy_init(key, ids, ids, groups, ids)["params"]
