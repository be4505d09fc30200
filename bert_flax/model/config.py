"""The shape of a BERT. The defaults are BERT-base."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from bert_flax.settings import Settings, Share, refusal


class ModelConfig(Settings):
    layers: PositiveInt = Field(12, le=256)
    hidden: PositiveInt = Field(768, le=16_384)
    heads: PositiveInt = 12
    feed_forward: PositiveInt | None = Field(None, le=65_536)
    """The default is four times `hidden`."""
    positions: PositiveInt = Field(512, le=32_768)
    """The longest input that the model can ever take."""
    activation: Literal["gelu_new", "gelu", "relu"] = "gelu_new"
    """As transformers names them: `gelu_new` is the original's tanh form, `gelu` the erf form."""
    dropout: Share = 0.1
    """On embeddings and on both sublayer outputs. Fine-tuning inherits it."""
    attention_dropout: Share | None = None
    """The default is `dropout`."""
    norm_epsilon: PositiveFloat = 1e-12

    @model_validator(mode="after")
    def _heads_divide_hidden(self) -> Self:
        if self.hidden % self.heads:
            raise refusal("heads", f"{self.heads} heads do not divide `hidden`, {self.hidden}")
        return self

    @property
    def inner(self) -> int:
        return self.feed_forward or 4 * self.hidden

    @property
    def attention_rate(self) -> float:
        return self.dropout if self.attention_dropout is None else self.attention_dropout
