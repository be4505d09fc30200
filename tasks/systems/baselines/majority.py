"""The majority baseline: the commonest label for every text, or each word's commonest tag."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from bert_flax.files import Path
from bert_flax.settings import listed
from tasks.datasets.task import Task
from tasks.kinds import KINDS
from tasks.labels.example import Inputs, Labels
from tasks.serving.decoding import Prediction
from tasks.systems.baselines.chain import FittedChain
from tasks.systems.saving import load_fitted, save_fitted
from tasks.systems.system import System, Workspace

_OTHERS_PROBABILITY = 0.25  # shared by the labels that are not predicted


class MajoritySystem(System):
    kinds: ClassVar[tuple[str, ...]] = tuple(KINDS)
    can_collapse: ClassVar[bool] = False

    type: Literal["majority"]

    def fit(self, task: Task, seed: int, run: Workspace) -> "FittedMajority | FittedChain":
        if task.kind.has_trees:
            return FittedChain.learn(task.train)
        if not task.kind.labels_words:
            answer = task.kind.vote([example.labels for example in task.train])
            return FittedMajority(
                answer[0] if len(answer) == 1 else list(answer), None, task.labels
            )
        overall = collections.Counter(label for example in task.train for label in example.labels)
        ((commonest, _),) = overall.most_common(1)
        pairs = collections.Counter(pair for one in task.train for pair in zip(*one, strict=True))
        rarest_first = sorted(pairs, key=lambda pair: (pairs[pair], overall[pair[1]]))
        return FittedMajority(commonest, dict(rarest_first), task.labels)

    def load(self, folder: Path, run: Workspace) -> "FittedMajority | FittedChain":
        about = load_fitted(folder)[0]
        if "step" in about:
            return FittedChain(**about)
        if "labels" not in about:  # earlier releases did not save the labels with the model
            about["labels"] = Task.open(run.folder / "tasks" / folder.parent.parent.name).labels
        return FittedMajority(**about)


@dataclasses.dataclass(frozen=True)
class FittedMajority:
    commonest: Any  # one label, or a list of them for a multilabel task
    by_word: dict[str, str] | None
    labels: list[str]

    def predict(self, inputs: Sequence[Inputs]) -> list[Labels]:
        if self.by_word is None:
            return [tuple(listed(self.commonest))] * len(inputs)
        return [tuple(self.by_word.get(word, self.commonest) for word in one) for one in inputs]

    def decode(self, inputs: Sequence[Inputs]) -> list[Prediction]:
        """The probabilities are nominal: a fixed one for the answer, and the rest shared out."""
        names, rest = np.array(self.labels, str), _OTHERS_PROBABILITY / max(1, len(self.labels) - 1)
        found = []
        for labels in self.predict(inputs):
            if self.by_word is None:
                is_chosen = np.isin(names, labels)[None]
            else:
                is_chosen = np.array(labels, str)[:, None] == names
            found.append(Prediction(labels, np.where(is_chosen, 1 - _OTHERS_PROBABILITY, rest)))
        return found

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        return {}

    def save(self, folder: Path) -> None:
        save_fitted(folder, vars(self), {})
