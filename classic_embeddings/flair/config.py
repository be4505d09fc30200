"""The `flair` section. The defaults are the paper's, and flair's where it is silent."""

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from bert_flax.settings import Settings, Share, unrecorded

DIRECTIONS = ("forward", "backward")


class FlairConfig(Settings):
    hidden: PositiveInt = Field(2048, le=16_384)
    """The size of each direction's state."""
    layers: PositiveInt = Field(1, le=16)
    """LSTM layers."""
    embedding: PositiveInt = Field(100, le=4096)
    """The size of a character's vector."""
    dropout: Share = 0.1
    """On the input and the output of the LSTM."""
    length: int = Field(250, ge=2, le=10_000)
    """The characters that a gradient goes back through."""
    batch_size: PositiveInt = Field(100, le=10_000)
    """Stretches of text in one update."""
    epochs: PositiveInt = Field(5, le=10_000)
    """Passes through the corpus, for each direction."""
    learning_rate: PositiveFloat = 20
    """Of plain SGD, with the gradient clipped to norm 0.25."""
    patience: NonNegativeInt = 10
    """The rate is quartered once more splits than this have brought no held-out gain."""
    character_coverage: float = Field(0.99999, ge=0.9, le=1)
    """The share of the text's characters that are in the dictionary. The rarest are left out."""
    checkpoint_minutes: PositiveFloat = unrecorded(5)
    """The most work that an interruption loses."""
