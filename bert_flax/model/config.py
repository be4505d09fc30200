"""The shape of an encoder. The defaults are BERT-base."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from bert_flax.settings import Settings, Share, refusal


class LocalAttentionConfig(Settings):
    """As in the published ModernBERTs, where most layers see only nearby pieces."""

    window: PositiveInt = 128
    """Half of it lies on each side."""
    global_every: PositiveInt = 3
    """The first layer sees everything, and after it one in so many."""
    rotary_base: PositiveFloat = 10_000
    """In the other layers."""


class ModelConfig(Settings):
    type: Literal["bert", "modernbert"] = "bert"
    """`modernbert` has pre-layer-norm, rotary positions and a gated feed-forward layer, and neither
    biases nor segments."""
    layers: PositiveInt = Field(12, le=256)
    """Transformer layers."""
    hidden: PositiveInt = Field(768, le=16_384)
    """Their width."""
    heads: PositiveInt = 12
    """Of attention. They must divide `hidden`."""
    feed_forward: PositiveInt | None = Field(None, le=65_536)
    """The default is four times `hidden`. With a gate it is two thirds of that, for equal size."""
    positions: PositiveInt = Field(512, le=32_768)
    """The longest input that the model can ever take."""
    activation: Literal["gelu_new", "gelu", "relu"] = "gelu_new"
    """As transformers names them: `gelu_new` is the original's tanh form, `gelu` the erf form."""
    dropout: Share = 0.1
    """On the embeddings and in each layer. Fine-tuning inherits it."""
    attention_dropout: Share | None = None
    """The default is `dropout`."""
    norm_epsilon: PositiveFloat = 1e-12
    """Of the layer norms."""
    rotary_base: PositiveFloat = 10_000
    """For `modernbert`."""
    local_attention: LocalAttentionConfig | None = None

    @model_validator(mode="after")
    def _shape_is_possible(self) -> Self:
        if self.hidden % self.heads:
            raise refusal("heads", f"{self.heads} heads do not divide `hidden`, {self.hidden}")
        if self.is_rotary and self.hidden // self.heads % 2:
            raise refusal("heads", "rotary positions need an even `hidden` / `heads`")
        for key in () if self.is_rotary else ("rotary_base", "local_attention"):
            if getattr(self, key) != ModelConfig.model_fields[key].default:
                raise refusal(key, "this is for `type: modernbert`")
        return self

    @property
    def is_rotary(self) -> bool:
        """Whether attention rotates by position. If not, positions and segments are embedded."""
        return self.type == "modernbert"

    @property
    def is_gated(self) -> bool:
        return self.type == "modernbert"

    @property
    def has_biases(self) -> bool:
        return self.type == "bert"

    @property
    def has_pooler(self) -> bool:
        """Whether [CLS] stands for a text. If not, the mean does, read through the MLM head."""
        return self.type == "bert"

    @property
    def embedding_width(self) -> int:
        return self.hidden

    @property
    def inner(self) -> int:
        gated = max(32, self.hidden // 12 * 32)
        return self.feed_forward or (gated if self.is_gated else 4 * self.hidden)

    @property
    def kernels(self) -> list[tuple[int, int]]:
        """The shapes of one layer's matrices."""
        square, wide = (self.hidden, self.hidden), (self.hidden, self.inner)
        return [square] * 4 + [wide] * (3 if self.is_gated else 2)

    @property
    def attention_rate(self) -> float:
        return self.dropout if self.attention_dropout is None else self.attention_dropout


class ProjectedConfig(ModelConfig):
    """A BERT whose embeddings have a width of their own and are projected, as in ELECTRA."""

    embedding_size: PositiveInt = Field(le=16_384)

    @property
    def embedding_width(self) -> int:
        return self.embedding_size
