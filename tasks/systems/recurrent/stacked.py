"""Several kinds of vector side by side, under the Flair system."""

from typing import Annotated, Literal

from pydantic import Field

from bert_flax.files import Path
from bert_flax.settings import by_type
from tasks.systems.recurrent.fasttext import FastTextPart
from tasks.systems.recurrent.flair import FlairPart
from tasks.systems.recurrent.system import RecurrentSystem
from tasks.systems.recurrent.tables import NamedEmbedder

_PARTS = {"fasttext": FastTextPart, "flair": FlairPart}


class StackedSystem(RecurrentSystem):
    type: Literal["stacked"]
    parts: tuple[Annotated[FastTextPart | FlairPart, by_type("part", _PARTS)], ...] = Field(
        (FastTextPart(type="fasttext"), FlairPart(type="flair")), min_length=1
    )
    """The vectors to join. Each part names its model as a `fasttext` or `flair` system does. The
    default is this run's fastText and Flair."""

    def needs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(stage for part in self.parts for stage in part.needs()))

    def outside_files(self) -> list[Path]:
        return [path for part in self.parts for path in part.outside_files()]

    def check(self) -> None:
        for part in self.parts:
            part.check()

    def embedders(self, run: Path) -> list[NamedEmbedder]:
        found = [embedder for part in self.parts for embedder in part.embedders(run)]
        return [one._replace(name=f"{number}: {one.name}") for number, one in enumerate(found, 1)]
