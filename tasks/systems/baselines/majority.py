"""The floor: the vote of the training labels for every text, or each word's commonest tag."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from bert_flax.files import Path
from bert_flax.settings import listed
from tasks.datasets.task import Task
from tasks.kinds import KINDS
from tasks.labels.example import Inputs, Labels
from tasks.systems.saving import load_fitted, save_fitted
from tasks.systems.system import System, Workspace


class MajoritySystem(System):
    kinds: ClassVar[tuple[str, ...]] = tuple(KINDS)
    can_collapse: ClassVar[bool] = False

    type: Literal["majority"]

    def fit(self, task: Task, seed: int, run: Workspace) -> "FittedMajority":
        if not task.kind.labels_words:
            answer = task.kind.vote([example.labels for example in task.train])
            return FittedMajority(answer[0] if len(answer) == 1 else list(answer), None)
        overall = collections.Counter(label for example in task.train for label in example.labels)
        ((commonest, _),) = overall.most_common(1)
        pairs = collections.Counter(pair for one in task.train for pair in zip(*one, strict=True))
        rarest_first = sorted(pairs, key=lambda pair: (pairs[pair], overall[pair[1]]))
        return FittedMajority(commonest, dict(rarest_first))

    def load(self, folder: Path, run: Workspace) -> "FittedMajority":
        return FittedMajority(**load_fitted(folder)[0])


@dataclasses.dataclass(frozen=True)
class FittedMajority:
    commonest: Any  # one label, or else a list of any number
    by_word: dict[str, str] | None

    def predict(self, inputs: Sequence[Inputs]) -> list[Labels]:
        if self.by_word is None:
            return [tuple(listed(self.commonest))] * len(inputs)
        return [tuple(self.by_word.get(word, self.commonest) for word in one) for one in inputs]

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        return {}

    def save(self, folder: Path) -> None:
        save_fitted(folder, vars(self), {})
