"""The POS baseline: vectors of byte-pair pieces, learnt from this corpus, under the tagger."""

from typing import Literal

from pydantic import Field, PositiveInt

from bert_flax.files import Path
from bert_flax.settings import unrecorded
from classic_embeddings.fasttext.pieces import PieceVectors
from tasks.systems.recurrent.system import RecurrentSystem
from tasks.systems.recurrent.tables import NamedEmbedder


class BpembSystem(RecurrentSystem):
    type: Literal["bpemb"]
    pieces: int = Field(10_000, ge=100, le=1_000_000)
    """The most pieces in the vocabulary. A small corpus may give fewer."""
    dim: PositiveInt = Field(100, ge=2, le=4096)
    """The size of a piece's vector."""
    threads: PositiveInt | None = unrecorded(None, le=1024)
    """As for `fasttext`."""

    def needs(self) -> tuple[str, ...]:
        return (f"bpemb/{self.pieces}x{self.dim}",)

    def embedders(self, run: Path) -> list[NamedEmbedder]:
        return [NamedEmbedder("pieces", PieceVectors(run / self.needs()[0]))]
