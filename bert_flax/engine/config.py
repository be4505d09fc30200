"""The engine's settings."""

from typing import Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from bert_flax.settings import Settings, refusal


class HostsConfig(Settings):
    """For a cluster of your own. The hosts of a Cloud TPU find each other without it."""

    coordinator: str = Field(pattern=r"^.+:\d+$")
    """ADDRESS:PORT of host 0, which listens there."""
    count: PositiveInt
    """How many hosts there are."""
    index: NonNegativeInt
    """This host's number, from 0."""

    @model_validator(mode="after")
    def _index_exists(self) -> Self:
        if self.index >= self.count:
            raise refusal("index", f"hosts are numbered from 0 to {self.count - 1}")
        return self
