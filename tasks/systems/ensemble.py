"""A vote among the seeds of other systems."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import BeforeValidator, Field, PrivateAttr

from bert_flax import files
from bert_flax.errors import UserError, suggestion
from bert_flax.files import Path
from bert_flax.settings import listed, refusal
from tasks.data.stored import read_stored
from tasks.data.task import Task
from tasks.inference.model import Prediction
from tasks.kinds import Kind, Problem, kind_named
from tasks.kinds.example import Inputs, Labels
from tasks.kinds.trees import unpacked
from tasks.layout import FitKey
from tasks.systems.facts import Description, Lineage, Work
from tasks.systems.system import Config, Fitted, System, Workspace

VERSION = 1


class Voter(NamedTuple):
    """One seed of a member, on one task."""

    system: System
    model: Path
    predictions: tuple[Path, ...]  # its stored predictions for test and dev


class EnsembleSystem(System):
    type: Literal["ensemble"]
    of: Annotated[tuple[str, ...], BeforeValidator(listed), Field(min_length=1)]
    """A system's name, or a list of names. All their seeds vote, and a tie goes to the system that
    is listed first."""

    _voters: Mapping[str, Mapping[str, Voter]] = PrivateAttr({})  # by task, then by stage

    def made_from(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.of))

    def link(self, key: str, config: Config) -> Self:
        if self.seeds:
            raise refusal(f"{key}.seeds", "an ensemble is one run, over the seeds of its members")
        members = {name: _member(f"{key}.of", name, config) for name in self.of}
        able = [config.tasks_of(member) for member in members.values()]
        common = [task for task in config.tasks if all(task in tasks for tasks in able)]
        tasks = self.tasks or tuple(common)
        if not tasks or not set(tasks) <= set(common):
            raise refusal(f"{key}.of", "each of these must do all of the ensemble's tasks")
        seeds = [(name, seed) for name in members for seed in config.seeds_of(members[name])]
        if len(seeds) < 2:
            raise refusal(f"{key}.of", "this has only one seed, and a vote needs two or more")

        def voter(fit: FitKey) -> Voter:
            folder = config.folder.fit(fit)
            stored = (folder.predictions("test"), folder.predictions("dev"))
            return Voter(members[fit.system], folder.model, stored)

        voters = {}
        for task in tasks:
            for variant in config.variants_of(task):
                fits = [variant.fit(name, seed) for name, seed in seeds]
                voters[variant.name] = {fit.stage: voter(fit) for fit in fits}
        linked = self.model_copy(update={"tasks": tasks, "seeds": 1})
        linked._voters = voters
        return linked

    def voters(self, task: str) -> list[str]:
        return list(self._voters[task])

    def needs(self, task: str | None = None) -> tuple[str, ...]:
        return tuple(self._voters[task]) if task else ()

    def work(self, kind: Kind, sections: Mapping[str, Any]) -> Work:
        return Work(rate=0)

    def describe(self, task: Task) -> Description:
        return Description("is a vote among all seeds of {members}.", covered=("of",))

    def lineage(self) -> Lineage:
        return Lineage(members=self.made_from())

    def why_no_bundle(self) -> str:
        return "it is a vote among several models"

    def fit(self, task: Task, seed: int, run: Workspace) -> "Vote":
        return Vote(task.kind, self._voters[task.name], run)

    def load(self, folder: Path, run: Workspace) -> "Vote":
        about = files.read_json(folder / "model.json", version=VERSION)
        known = {stage: voter for task in self._voters.values() for stage, voter in task.items()}
        voters = {stage: known[stage]._replace(predictions=()) for stage in about["voters"]}
        return Vote(kind_named(about["kind"]), voters, run)


def _member(key: str, name: str, config: Config) -> System:
    others = {
        other: system
        for other, system in config.systems.items()
        if not isinstance(system, EnsembleSystem)
    }
    if name not in others:
        raise refusal(key, f"`{name}` cannot vote. {suggestion(name, others)}")
    if not others[name].has_model:
        raise refusal(key, f"`{name}` cannot vote: it has no model and no dev score")
    return others[name]


@dataclasses.dataclass(frozen=True)
class Vote(Fitted):
    kind: Kind
    voters: Mapping[str, Voter]
    run: Workspace

    wants_large_batches: ClassVar[bool] = True  # each call loads every voter

    def predict(self, inputs: Sequence[Inputs]) -> list[Labels]:
        # One voter at a time, since each model may take a gigabyte.
        answers = [self._answers(voter, inputs) for voter in self.voters.values()]
        return [self.kind.vote(labels) for labels in zip(*answers, strict=True)]

    def decode(self, inputs: Sequence[Inputs]) -> list[Prediction]:
        """The labels of the vote, with the mean of the voters' probabilities."""
        if self.kind.problem is Problem.TREE:
            ballots = [self._load(voter).decode(inputs) for voter in self.voters.values()]
            return [self._voted_tree(parses) for parses in zip(*ballots, strict=True)]
        answers = []
        sums: list[np.ndarray] = []
        for voter in self.voters.values():
            predictions = self._load(voter).decode(inputs)
            answers.append([prediction.labels for prediction in predictions])
            shares = [prediction.probabilities / len(self.voters) for prediction in predictions]
            sums = list(map(np.add, sums, shares)) if sums else shares
        return list(map(Prediction, map(self.kind.vote, zip(*answers, strict=True)), sums))

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        return {"voters": len(self.voters)}

    def save(self, folder: Path) -> None:
        about = {"kind": self.kind.name, "voters": list(self.voters)}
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

    def _answers(self, voter: Voter, inputs: Sequence[Inputs]) -> list[Labels]:
        """The voter's stored predictions if it has some for these inputs, or else new ones."""
        for path in voter.predictions:
            stored = read_stored(path, self.kind)
            if [example.inputs for example in stored] == list(inputs):
                return [example.labels for example in stored]
        return self._load(voter).predict(inputs)

    def _load(self, voter: Voter) -> Fitted:
        if not voter.model.exists():
            raise UserError(
                f"{voter.model} is missing, and the ensemble needs it. "
                f"Remove {voter.model.parent}, and run again."
            )
        return voter.system.resolve(self.kind).load(voter.model, self.run)
