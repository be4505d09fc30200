"""The perceptron for a treebank. It trains all parts of a `LinearParser` on each sentence."""

import dataclasses
import pathlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_flax.files import Path
from bert_flax.progress import track
from tasks.datasets.task import Task
from tasks.labels.example import Inputs, Labels
from tasks.labels.tagsets import Tagsets
from tasks.serving.decoding import Prediction
from tasks.serving.linear import parser
from tasks.serving.linear.parser import Choice, LinearParser, Sentence
from tasks.systems.baselines.clusters import Clusters
from tasks.systems.saving import save_fitted

VERSION = 1

_MARGIN = 20  # the weights are updated unless the right answer wins by this much
_WEIGHTS_PER_WORD = 128
_MOST_WEIGHTS = 1 << 24
_PATIENCE = 2  # epochs without a better score on dev


@dataclasses.dataclass(frozen=True)
class FittedParser:
    parser: LinearParser
    clusters: Clusters | None
    epoch: int

    def predict(self, inputs: Sequence[Inputs]) -> list[Labels]:
        return [one.labels for one in self.decode(inputs)]

    def decode(self, inputs: Sequence[Inputs]) -> list[Prediction]:
        return self.parser.decode(inputs)

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        return {"epoch": self.epoch}

    def save(self, folder: Path) -> None:
        arrays = self.parser.arrays() | (self.clusters.arrays() if self.clusters else {})
        save_fitted(folder, {"parser": True, "epoch": self.epoch}, arrays, VERSION)

    def save_for_bundle(self, folder: pathlib.Path, small: bool) -> None:
        arrays: dict[str, Any] = self.parser.arrays(small)
        np.savez_compressed(folder / parser.FILE, **arrays)


def fit_parser(task: Task, seed: int, epochs: int, clusters: Clusters | None) -> FittedParser:
    """Train a parser, and return it as it was after the epoch that is best on dev."""
    tagsets = Tagsets.of(task.train)
    words = sum(len(example.inputs) for example in task.train)
    size = min(1 << (_WEIGHTS_PER_WORD * words).bit_length(), _MOST_WEIGHTS)
    weights = np.zeros(size + LinearParser.spare(tagsets), np.float32)
    learner = _Learner(LinearParser(tagsets, weights, clusters.of if clusters else None))
    train, dev = ([learner.parser.read(one.inputs) for one in s] for s in (task.train, task.dev))
    targets, gold = tagsets.numbered(task.train), [example.labels for example in task.dev]
    random = np.random.default_rng(seed)

    best, best_score = FittedParser(learner.parser, clusters, 0), -1.0
    for epoch in track(range(1, epochs + 1), task.name, epochs, "epochs"):
        for number in random.permutation(len(train)):
            learner.learn(train[number], targets[number])
        mean = learner.mean()
        score = task.kind.headline(gold, [mean.parse(one).labels for one in dev])
        if score > best_score:
            best, best_score = FittedParser(mean, clusters, epoch), score
        elif epoch - best.epoch >= _PATIENCE:
            break
    return best


class _Learner:
    """In training each word takes its own best head, whether or not they make a tree."""

    def __init__(self, parser: LinearParser) -> None:
        self.parser = parser
        # The sum of each update times its step, from which `mean` finds the averaged weights.
        self._step_weighted = np.zeros(len(parser.weights))
        self._step = 1

    def learn(self, sentence: Sentence, targets: np.ndarray) -> None:
        tags, bundles, scripts, heads, relations = targets.T
        parser, words = self.parser, np.arange(len(targets))
        upos, feats, lemmas, arcs = parser.tag(sentence)
        self._learn_classes(upos, tags)
        self._learn_classes(parser.relations(arcs, heads), relations)

        differences = parser.attributes[bundles] - parser.attributes[_rivals(feats.scores, bundles)]
        wrong, columns = differences.nonzero()
        self._add(feats.keys[wrong], differences[wrong, columns, None], columns[:, None])

        is_known = (scripts >= 0) & np.isfinite(lemmas.scores[words, scripts])
        rivals = _rivals(lemmas.scores, scripts)
        is_wrong = (is_known & (rivals != scripts))[sentence.owners]
        for chosen, sign in ((scripts, 1), (rivals, -1)):
            self._add(lemmas.keys[is_wrong & (sentence.scripts == chosen[sentence.owners])], sign)

        scores = parser.heads(arcs, len(words))
        scores[words, words + 1] = -np.inf
        wrong = np.flatnonzero((rivals := _rivals(scores, heads)) != heads)
        for chosen, sign in ((heads, 1), (rivals, -1)):
            self._add(arcs.keys(wrong + 1, chosen[wrong]), sign)
        self._step += 1

    def mean(self) -> LinearParser:
        """The parser with its weights averaged over all steps."""
        weights = self.parser.weights - (self._step_weighted / self._step).astype(np.float32)
        return dataclasses.replace(self.parser, weights=weights)

    def _learn_classes(self, choice: Choice, gold: np.ndarray) -> None:
        wrong = (rivals := _rivals(choice.scores, gold)) != gold
        for chosen, sign in ((gold, 1), (rivals, -1)):
            self._add(choice.keys[wrong], sign, chosen[wrong, None])

    def _add(self, keys: np.ndarray, amounts: Any, columns: Any = 0) -> None:
        if keys.size:
            places = (self.parser.places(keys) + columns).ravel()
            changes = np.broadcast_to(np.float32(amounts), keys.shape).ravel()
            np.add.at(self.parser.weights, places, changes)
            np.add.at(self._step_weighted, places, changes * np.float64(self._step))


def _rivals(scores: np.ndarray, gold: np.ndarray) -> np.ndarray:
    """For each word, the gold class if it wins by the margin, or else the best of the others."""
    return (scores - _MARGIN * (np.arange(scores.shape[1]) == gold[:, None])).argmax(axis=1)
