"""A vote among the seeds of other systems."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np

from bert_flax import files
from bert_flax.files import Path
from bert_flax.settings import refusal
from tasks.data.stored import read_stored
from tasks.data.task import Task
from tasks.inference.model import Prediction
from tasks.kinds import Kind, Problem, kind_named
from tasks.kinds.example import Inputs, Labels
from tasks.kinds.trees import unpacked
from tasks.systems.facts import Lineage, Work
from tasks.systems.members import Combination, Names, StoredFit
from tasks.systems.system import Config, Fitted, Workspace

VERSION = 1


class EnsembleSystem(Combination):
    usual_work = Work(rate=0)
    summary = "is a vote among all seeds of {members}."

    type: Literal["ensemble"]
    of: Names
    """A system's name, or a list of names. All their seeds vote, and a tie goes to the system that
    is listed first."""

    def link(self, key: str, config: Config) -> Self:
        linked = super().link(key, config)
        members = [config.systems[name] for name in self.made_from()]
        if any(isinstance(member, EnsembleSystem) for member in members):
            raise refusal(f"{key}.of", "an ensemble cannot vote in another")
        common = set(config.tasks).intersection(*map(config.tasks_of, members))
        tasks = self.tasks or tuple(task for task in config.tasks if task in common)
        if not tasks or not common.issuperset(tasks):
            raise refusal(f"{key}.of", "each of these must do all of the ensemble's tasks")
        if len(linked.voters(tasks[0])) < 2:
            raise refusal(f"{key}.of", "this has only one seed, and a vote needs two or more")
        return linked.model_copy(update={"tasks": tasks})

    def lineage(self) -> Lineage:
        return Lineage(members=self.made_from())

    def why_no_bundle(self) -> str:
        return "it is a vote among several models"

    def fit(self, task: Task, seed: int, run: Workspace) -> "Vote":
        return Vote(task.kind, self._fits[task.name], run, ("test", "dev"))

    def load(self, folder: Path, run: Workspace) -> "Vote":
        about = files.read_json(folder / "model.json", version=VERSION)
        return Vote(kind_named(about["kind"]), self._fits_of(about["voters"]), run)


@dataclasses.dataclass(frozen=True)
class Vote(Fitted):
    kind: Kind
    voters: Sequence[StoredFit]
    run: Workspace
    splits: Sequence[str] = ()  # on which the voters' stored predictions are used

    wants_large_batches: ClassVar[bool] = True  # each call loads every voter

    def predict(self, inputs: Sequence[Inputs]) -> list[Labels]:
        # One voter at a time, since each model may take a gigabyte.
        answers = [self._answers(voter, inputs) for voter in self.voters]
        return [self.kind.vote(labels) for labels in zip(*answers, strict=True)]

    def decode(self, inputs: Sequence[Inputs]) -> list[Prediction]:
        """The labels of the vote, with the mean of the voters' probabilities."""
        if self.kind.problem is Problem.TREE:
            ballots = [voter.load(self.kind, self.run).decode(inputs) for voter in self.voters]
            return [self._voted_tree(parses) for parses in zip(*ballots, strict=True)]
        answers = []
        sums: list[np.ndarray] = []
        for voter in self.voters:
            predictions = voter.load(self.kind, self.run).decode(inputs)
            answers.append([prediction.labels for prediction in predictions])
            shares = [prediction.probabilities / len(self.voters) for prediction in predictions]
            sums = list(map(np.add, sums, shares)) if sums else shares
        return list(map(Prediction, map(self.kind.vote, zip(*answers, strict=True)), sums))

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        return {"voters": len(self.voters)}

    def save(self, folder: Path) -> None:
        about = {"kind": self.kind.name, "voters": [voter.key.stage for voter in self.voters]}
        files.write_json(folder / "model.json", about, version=VERSION)

    def _voted_tree(self, parses: Sequence[Prediction]) -> Prediction:
        """The voted parse, with the voters' mean probability of each field.

        A parser gives probabilities only for its own choices, so one that disagrees counts as 0.
        """
        labels = self.kind.vote([parse.labels for parse in parses])
        voted = np.array(unpacked(labels), object)
        shares = [
            (np.array(unpacked(parse.labels), object) == voted) * parse.probabilities
            for parse in parses
        ]
        return Prediction(labels, np.mean(shares, axis=0))

    def _answers(self, voter: StoredFit, inputs: Sequence[Inputs]) -> list[Labels]:
        """The voter's stored predictions if it has some for these inputs, or else new ones."""
        for split in self.splits:
            stored = read_stored(voter.folder.predictions(split), self.kind)
            if [example.inputs for example in stored] == list(inputs):
                return [example.labels for example in stored]
        return voter.load(self.kind, self.run).predict(inputs)
