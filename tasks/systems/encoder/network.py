"""An encoder that gives logits for each piece, or for the whole text."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from bert_flax.model.blocks import Block, Dense, Ids, Params
from bert_flax.model.dropout import Dropout
from bert_flax.model.pretraining import ENCODERS, MaskedLanguageHead, Pooler
from tasks.heads.head import Logits


class EncoderNetwork(Block):
    """The layers above the encoder are those of the matching class of transformers."""

    vocab_size: int
    labels: int
    whole_text: bool
    pooler_activation: str = "tanh"

    @nn.compact
    def __call__(self, ids: Ids, segments: Ids, present: Bool[Array, "batch length"]) -> Logits:
        config, compute = self.config, self.compute
        encoder = ENCODERS[config.type](config, compute, self.vocab_size, name="encoder")
        if config.is_modern:
            states = encoder(ids, segments, present)
            if self.whole_text:
                shares = present / present.sum(axis=1, keepdims=True).clip(min=1)
                states = (states * shares[..., None]).sum(axis=1, keepdims=True)
            states = MaskedLanguageHead(config, compute, name="mlm")(states, None)
        elif self.whole_text:
            states = encoder(ids, segments, present, wanted=jnp.zeros_like(ids[:, :1]))
            pooler = Pooler(config, compute, self.pooler_activation, name="pooler")
            states = pooler(states[:, 0])[:, None]
        else:
            states = encoder(ids, segments, present)
        states = Dropout(config.dropout)(states)
        return Dense(self.labels, dtype=jnp.float32, name="classifier")(states)

    @nn.nowrap
    def select(self, params: Params) -> Params:
        """Those of a pre-trained model's weights that this network reads."""
        ids = jnp.zeros((1, 1), jnp.int32)
        shallow = self.clone(config=self.config.model_copy(update={"layers": 1}))  # quick to trace
        shapes = jax.eval_shape(shallow.init, jax.random.key(0), ids, ids, ids == 0)["params"]
        above = {part: {name: params[part][name] for name in shapes[part]} for part in shapes}
        return above | {"encoder": params["encoder"]}
