"""A vote among the seeds of other systems."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.settings import listed
from tasks.datasets.example import Inputs, Kind, Labels
from tasks.datasets.task import Task
from tasks.labels.chunks import chunks, tags_of
from tasks.systems.system import System, Workspace

VERSION = 1


class EnsembleSystem(System):
    type: Literal["ensemble"]
    of: Annotated[tuple[str, ...], BeforeValidator(listed), Field(min_length=1)]
    """A system's name, or a list. All their seeds vote, and a tie goes to the earlier."""

    _members: Mapping[str, tuple[System, range]] = PrivateAttr({})

    def among(self, members: Mapping[str, tuple[System, range]]) -> Self:
        """Knowing each system that it names, and their seeds."""
        knowing = self.model_copy()
        knowing._members = members
        return knowing

    def voters(self, task: str) -> list[str]:
        """Their folders in the run."""
        seeds = ((name, seed) for name, (_, own) in self._members.items() for seed in own)
        return [f"results/{name}/{task}/seed-{seed}" for name, seed in seeds]

    def fit(self, task: Task, seed: int, run: Workspace) -> "Vote":
        return self._vote(task.kind, self.voters(task.name), run)

    def load(self, folder: Path, run: Workspace) -> "Vote":
        about = files.read_json(folder / "model.json", version=VERSION)
        return self._vote(about["kind"], about["voters"], run)

    def _vote(self, kind: Kind, voters: list[str], run: Workspace) -> "Vote":
        for voter in voters:
            if not (run.folder / voter / "model").exists():
                raise UserError(f"{run.folder / voter} has no model/. Remove it, and run again.")
        return Vote(kind, {own: self._members[own.split("/")[1]][0] for own in voters}, run)


@dataclasses.dataclass(frozen=True)
class Vote:
    kind: Kind
    voters: dict[str, System]
    run: Workspace

    def predict(self, inputs: Sequence[Inputs]) -> list[Labels]:
        # One at a time, since each may take a gigabyte.
        answers = [
            system.load(self.run.folder / folder / "model", self.run).predict(inputs)
            for folder, system in self.voters.items()
        ]
        return [vote(self.kind, own) for own in zip(*answers, strict=True)]

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        return {"voters": len(self.voters)}

    def save(self, folder: Path) -> None:
        about = {"kind": self.kind, "voters": list(self.voters)}
        files.write_json(folder / "model.json", about, version=VERSION)


def vote(kind: Kind, answers: Sequence[Labels]) -> Labels:
    """Entities are voted on whole: word by word, a vote could make one that nobody proposed."""
    if kind != "entities":
        places = zip(*answers, strict=True)
        return tuple(collections.Counter(own).most_common(1)[0][0] for own in places)
    votes = collections.Counter(chunk for tags in answers for chunk in chunks(tags))
    first = chunks(answers[0])
    won = [
        chunk for chunk, count in votes.items() if 2 * count + (chunk in first) / 2 > len(answers)
    ]
    return tags_of(won, len(answers[0]))
