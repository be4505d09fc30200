"""Character language models under the Flair system: this run's, or anyone's."""

from typing import Literal, Self

from pydantic import model_validator

from bert_flax.files import Path
from bert_flax.settings import ModelName, is_folder, refusal
from classic_embeddings import extra
from classic_embeddings.flair.config import DIRECTIONS
from tasks.systems.recurrent.system import RecurrentSystem
from tasks.systems.recurrent.tables import NamedEmbedder
from tasks.systems.system import ModelUser


class FlairPart(ModelUser):
    type: Literal["flair"]
    model: ModelName | None = None
    """A folder with forward.pt and backward.pt, or a name such as `eu`, for flair's `eu-forward`
    and `eu-backward`. The default is what this run trains."""
    forward: ModelName | None = None
    """Instead of `model`: one model, as a file or by flair's name for it."""
    backward: ModelName | None = None
    """As `forward`."""
    pooled: bool = True
    """For tagging and entities, join each vector to the minimum of the word's vectors so far."""

    @model_validator(mode="after")
    def _one_way_of_naming(self) -> Self:
        if self.model and (self.forward or self.backward):
            raise refusal("model", "give this or else `forward` and `backward`, not both")
        if self.model and self.model.endswith((".pt", "-forward", "-backward")):
            raise refusal("model", "this is one direction: give it as `forward` or `backward`")
        return self

    def needs(self) -> tuple[str, ...]:
        return () if self._outside_models() else ("flair",)

    def outside_files(self) -> list[Path]:
        return [model for model in self._outside_models().values() if not isinstance(model, str)]

    def check(self) -> None:
        extra.require("flair", "torch")
        self._load(self._outside_models())

    def embedders(self, run: Path) -> list[NamedEmbedder]:
        return self._load(self._outside_models() or _in_folder(run / "flair"))

    def _outside_models(self) -> dict[str, Path | str]:
        """The file or name of each direction that the config gives. Empty for this run's."""
        if self.model and is_folder(self.model):
            return _in_folder(Path(self.model))
        if self.model:
            return {direction: f"{self.model}-{direction}" for direction in DIRECTIONS}
        given = {direction: name for direction in DIRECTIONS if (name := getattr(self, direction))}
        return {key: Path(name) if is_folder(name) else name for key, name in given.items()}

    def _load(self, models: dict[str, Path | str]) -> list[NamedEmbedder]:
        if not models:
            return []  # before flair is imported, which takes seconds
        extra.require("flair", "torch")
        from classic_embeddings.flair.vectors import ContextualVectors

        return [
            NamedEmbedder(direction, ContextualVectors(model, direction), self.pooled)
            for direction, model in models.items()
        ]


class FlairSystem(FlairPart, RecurrentSystem):
    pass


def _in_folder(folder: Path) -> dict[str, Path | str]:
    return {direction: folder / f"{direction}.pt" for direction in DIRECTIONS}
