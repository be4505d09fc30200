"""The majority baseline for a treebank: each word's commonest tags, and a neighbour as its head."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from bert_flax.files import Path
from tasks.labels.annotation import ROOT, UNKNOWN, Annotation, packed, unpacked
from tasks.labels.example import Example, Inputs, Labels
from tasks.serving.decoding import Prediction
from tasks.systems.saving import save_fitted

_CONFIDENCE = 0.75


@dataclasses.dataclass(frozen=True)
class FittedChain:
    by_word: dict[str, list[str]]  # UPOS, features, lemma and relation
    commonest: list[str]  # the same fields, for a word that is not in the training set
    # 1 if a word's head is more often the next word than the previous one, and otherwise -1.
    step: int

    @classmethod
    def learn(cls, train: Sequence[Example]) -> Self:
        uses, steps = collections.defaultdict(list), collections.Counter[int]()
        for words, labels in train:
            for place, (word, one) in enumerate(zip(words, unpacked(labels), strict=True), 1):
                uses[word].append(one)
                steps[one.head - place] += one.head > 0
        everything = [one for found in uses.values() for one in found]
        commonest = _commonest(everything, "dep")
        by_word = {word: _commonest(found, commonest[-1]) for word, found in uses.items()}
        return cls(by_word, commonest, 1 if steps[1] > steps[-1] else -1)

    def predict(self, inputs: Sequence[Inputs]) -> list[Labels]:
        return [packed(self._word(words, at) for at in range(len(words))) for words in inputs]

    def decode(self, inputs: Sequence[Inputs]) -> list[Prediction]:
        shapes = (
            (labels, (len(labels), len(Annotation._fields))) for labels in self.predict(inputs)
        )
        return [Prediction(labels, np.full(shape, _CONFIDENCE)) for labels, shape in shapes]

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        return {}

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
        collections.Counter(one).most_common(1)[0][0] for one in (upos, feats, lemmas, relations)
    ]
