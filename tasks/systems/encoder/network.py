"""An encoder that gives logits for each word, or for the whole text."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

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
    def __call__(
        self,
        ids: Ids,
        segments: Ids,
        texts: Ids,
        positions: Ids,
        places: Int[Array, "rows per_row places"],
    ) -> Logits:
        """For each text of each row, the logits at its `places` in that row.

        `texts` numbers a row's texts from 1, and is 0 on padding.
        """
        config, compute = self.config, self.compute
        encoder = ENCODERS[config.type](config, compute, self.vocab_size, name="encoder")
        rows, per_row, width = places.shape
        wanted = places.reshape(rows, -1)
        if config.is_modern:
            states = encoder(ids, segments, texts)
            if self.whole_text:  # the mean of each text's states
                is_inside = texts[:, None] == jnp.arange(1, per_row + 1)[:, None]
                shares = is_inside / is_inside.sum(axis=2, keepdims=True).clip(min=1)
                states = jnp.matmul(shares, states, precision="highest")
            states = MaskedLanguageHead(config, compute, name="mlm")(states, None)
        elif self.whole_text:
            states = encoder(ids, segments, texts, wanted, positions)
            pooler = Pooler(config, compute, self.pooler_activation, name="pooler")
            states = pooler(states.reshape(-1, config.hidden))
        else:
            states = encoder(ids, segments, texts, positions=positions)
        states = Dropout(config.dropout)(states)
        logits = Dense(self.labels, dtype=jnp.float32, name="classifier")(states)
        if not self.whole_text:
            logits = jnp.take_along_axis(logits, wanted[..., None], axis=1)
        return logits.reshape(rows * per_row, width, self.labels)

    @nn.nowrap
    def select(self, params: Params) -> Params:
        """Those of a pre-trained model's weights that this network reads."""
        ids = jnp.zeros((1, 1), jnp.int32)
        shallow = self.clone(config=self.config.model_copy(update={"layers": 1}))  # quick to trace
        shapes = jax.eval_shape(shallow.init, jax.random.key(0), *[ids] * 4, ids[None])["params"]
        above = {part: {name: params[part][name] for name in shapes[part]} for part in shapes}
        return above | {"encoder": params["encoder"]}
