"""What the encoders have in common: embeddings under a stack of layers, to run whole or in part."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from bert_flax.model.attention import Groups
from bert_flax.model.blocks import Block, Ids, States, Wanted


class Encoder(Block):
    vocab_size: int
    # To run only the upper part: how many layers lie below it. It then takes their states as `ids`.
    above: int | None = None
    # To run only the lower part: the depths whose states it returns, side by side. The embeddings
    # are at depth 0.
    depths: tuple[int, ...] = ()

    @nn.compact
    def __call__(
        self,
        ids: Ids | States,
        segments: Ids,
        groups: Groups,
        wanted: Wanted | None = None,
        positions: Ids | None = None,
    ) -> Float[Array, "batch wanted hidden"]:
        """The final states. Given `wanted`, the last layer works out those positions alone.

        `positions` lets each text of a packed row count from 0. The default counts along the row.
        """
        if self.above is None:
            states = [self.embed(ids, segments, positions)]
        else:
            states = [ids.astype(self.compute.dtype)]
        layers = self.config.layers
        for index in range(self.above or 0, max(self.depths, default=layers)):
            queries = wanted if index == layers - 1 else None
            states.append(self.layer(index)(states[-1], groups, queries))
        if self.depths:
            return jnp.concat([states[depth] for depth in self.depths], axis=-1)
        return self.finish(states[-1])

    @nn.nowrap
    def embed(self, ids: Ids, segments: Ids, positions: Ids | None) -> States:
        raise NotImplementedError

    @nn.nowrap
    def layer(self, index: int) -> Block:
        raise NotImplementedError

    @nn.nowrap
    def finish(self, states: States) -> States:
        return states
