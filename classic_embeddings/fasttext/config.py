"""The `fasttext` section. The defaults are the paper's."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from bert_flax.settings import Settings, refusal, unrecorded


class FastTextConfig(Settings):
    method: Literal["cbow", "skipgram"] = "cbow"
    position_weights: bool | None = None
    """The default is true for `cbow`. Without them, the fastText library does the training."""
    dim: PositiveInt = Field(300, le=4096)
    """The size of a vector."""
    epochs: PositiveInt = Field(5, le=10_000)
    """Passes through the corpus."""
    learning_rate: PositiveFloat = 0.05
    """It falls linearly to 0."""
    window: PositiveInt = Field(5, le=50)
    """The most words on either side. Each target draws its own number."""
    negatives: PositiveInt = Field(5, le=100)
    """Wrong words drawn for each target."""
    min_count: PositiveInt = 5
    """A rarer word gets no row of its own. Source weights multiply the counts."""
    min_ngram: PositiveInt = 3
    """The shortest character n-gram."""
    max_ngram: PositiveInt = Field(6, le=32)
    """The longest."""
    buckets: int = Field(2_000_000, ge=0, le=100_000_000)
    """The rows that character n-grams are hashed into. 0 turns n-grams off."""
    subsampling: PositiveFloat = 1e-4
    """Words more frequent than about this are passed over at random."""
    threads: PositiveInt | None = unrecorded(None, le=1024)
    """The default is every core. Only a run on one thread can be repeated exactly."""

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.position_weights and self.method != "cbow":
            raise refusal("position_weights", "only `method: cbow` can have them")
        if self.min_ngram > self.max_ngram:
            raise refusal("min_ngram", f"over `max_ngram`, {self.max_ngram}")
        return self

    def recorded(self) -> dict[str, Any]:
        return super().recorded() | {"position_weights": self.is_positional}

    @property
    def is_positional(self) -> bool:
        return self.method == "cbow" and self.position_weights is not False

    @property
    def ngram_sizes(self) -> tuple[int, int]:
        """As the library wants them: 0 and 0 for none."""
        return (self.min_ngram, self.max_ngram) if self.buckets else (0, 0)
