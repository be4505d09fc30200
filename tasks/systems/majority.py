"""The majority baseline: the commonest label for every text, or each word's commonest tag."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np

from bert_flax.files import Path
from bert_flax.settings import listed
from tasks.data.task import Task
from tasks.inference.model import Prediction
from tasks.kinds import Problem
from tasks.kinds.example import Example, Inputs, Labels
from tasks.kinds.trees import ROOT, UNKNOWN, Annotation, packed, unpacked
from tasks.systems.facts import Work
from tasks.systems.system import Fitted, System, Workspace, load_fitted, save_fitted

_CONFIDENCE = 0.75  # nominal: the labels that are not predicted share the rest


class MajoritySystem(System):
    can_collapse = False
    usual_work = Work(rate=0)
    summary = "gives the commonest answer in training."
    note_on_trees = "it gives each word its commonest tags, and attaches it to a neighbour."

    type: Literal["majority"]

    def why_no_bundle(self) -> str:
        return "it only counts labels, and has no weights"

    def fit(self, task: Task, seed: int, run: Workspace) -> "FittedMajority | FittedChain":
        if task.kind.problem is Problem.TREE:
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
class FittedMajority(Fitted):
    commonest: Any  # one label, or a list of them for a multilabel task
    by_word: dict[str, str] | None
    labels: list[str]

    def predict(self, inputs: Sequence[Inputs]) -> list[Labels]:
        if self.by_word is None:
            return [tuple(listed(self.commonest))] * len(inputs)
        return [tuple(self.by_word.get(word, self.commonest) for word in words) for words in inputs]

    def decode(self, inputs: Sequence[Inputs]) -> list[Prediction]:
        names = np.array(self.labels, str)
        rest = (1 - _CONFIDENCE) / max(1, len(self.labels) - 1)
        predictions = []
        for labels in self.predict(inputs):
            if self.by_word is None:
                is_chosen = np.isin(names, labels)[None]
            else:
                is_chosen = np.array(labels, str)[:, None] == names
            predictions.append(Prediction(labels, np.where(is_chosen, _CONFIDENCE, rest)))
        return predictions

    def save(self, folder: Path) -> None:
        save_fitted(folder, vars(self), {})


@dataclasses.dataclass(frozen=True)
class FittedChain(Fitted):
    """For a treebank. Each word is attached to its neighbour."""

    by_word: dict[str, list[str]]  # UPOS, features, lemma and relation
    commonest: list[str]  # the same fields, for a word that is not in the training set
    # 1 if a word's head is more often the next word than the previous one, and otherwise -1.
    step: int

    @classmethod
    def learn(cls, train: Sequence[Example]) -> Self:
        uses = collections.defaultdict(list)
        steps = collections.Counter[int]()
        for words, labels in train:
            for place, (word, annotation) in enumerate(
                zip(words, unpacked(labels), strict=True), 1
            ):
                uses[word].append(annotation)
                steps[annotation.head - place] += annotation.head > 0
        everything = [annotation for annotations in uses.values() for annotation in annotations]
        commonest = _commonest(everything, "dep")
        by_word = {
            word: _commonest(annotations, commonest[-1]) for word, annotations in uses.items()
        }
        return cls(by_word, commonest, 1 if steps[1] > steps[-1] else -1)

    def predict(self, inputs: Sequence[Inputs]) -> list[Labels]:
        return [packed(self._word(words, at) for at in range(len(words))) for words in inputs]

    def decode(self, inputs: Sequence[Inputs]) -> list[Prediction]:
        fields = len(Annotation._fields)
        trees = self.predict(inputs)
        return [Prediction(tree, np.full((len(tree), fields), _CONFIDENCE)) for tree in trees]

    def save(self, folder: Path) -> None:
        save_fitted(folder, vars(self), {})

    def _word(self, words: Inputs, at: int) -> Annotation:
        upos, feats, lemma, relation = self.by_word.get(words[at], self.commonest)
        if words[at] not in self.by_word and lemma != UNKNOWN:
            lemma = " ".join(words[at].split()) or UNKNOWN
        head = (at + 1 + self.step) % (len(words) + 1)
        return Annotation(upos, feats, lemma, head, relation if head else ROOT)


def _commonest(words: Sequence[Annotation], relation: str) -> list[str]:
    """The commonest UPOS, features, lemma and relation. A constant root gets `relation`."""
    upos, feats, lemmas, _, _ = zip(*words, strict=True)
    relations = [word.relation for word in words if word.head] or [relation]
    return [
        collections.Counter(column).most_common(1)[0][0]
        for column in (upos, feats, lemmas, relations)
    ]
