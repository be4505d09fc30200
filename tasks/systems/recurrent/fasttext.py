"""Static vectors under the Flair system: this run's, or anyone's."""

from typing import Literal

from bert_flax.files import Path
from bert_flax.settings import UserPath, unrecorded
from classic_embeddings import extra
from classic_embeddings.fasttext.vectors import load_vectors
from tasks.systems.recurrent.system import RecurrentSystem
from tasks.systems.recurrent.tables import NamedEmbedder
from tasks.systems.system import ModelUser


class FastTextPart(ModelUser):
    type: Literal["fasttext"]
    model: UserPath | None = unrecorded(None)
    """A .bin or a .vec, compressed or not. The default is what this run trains."""

    def needs(self) -> tuple[str, ...]:
        return () if self.model else ("fasttext",)

    def outside_files(self) -> list[Path]:
        return [self.model] if self.model else []

    def check(self) -> None:
        if self.model:
            load_vectors(self.model)
        else:
            extra.require("fasttext")

    def embedders(self, run: Path) -> list[NamedEmbedder]:
        name = self.model.name if self.model else "fasttext"
        return [NamedEmbedder(name, load_vectors(self.model or run / "fasttext" / "vectors.bin"))]


class FastTextSystem(FastTextPart, RecurrentSystem):
    pass
