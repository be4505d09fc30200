"""The baseline for words: an averaged structured perceptron (Collins 2002)."""

import collections
import dataclasses
import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import PositiveInt

from bert_flax.files import Path
from bert_flax.progress import track
from bert_flax.settings import Internal
from classic_embeddings import extra
from classic_embeddings.fasttext.vectors import WordVectors, load_vectors
from tasks.data.task import Task
from tasks.inference.clusters import Clusters, centres_in, direction
from tasks.inference.decoding import Decoder
from tasks.inference.linear import FeatureIndex, SparseRows, WordFeatures, WordScorer
from tasks.inference.linear_parser import Choice, LinearParser, Sentence
from tasks.inference.model import Model
from tasks.kinds import Kind, Problem
from tasks.kinds.example import Inputs
from tasks.kinds.trees import Tagsets
from tasks.systems.facts import Work
from tasks.systems.system import Fitted, System, Workspace, load_fitted, save_fitted

VERSION = 2  # in version 1, the weights and the transitions were one dense table

_SCALE = 0.25  # a tagger's scores are multiplied by this to serve as a CRF's log potentials
_CLUSTER_COUNTS = (50, 200, 800)
_CLUSTERED_WORDS = 50_000
# The parser's:
_MARGIN = 20  # the weights are updated unless the right answer wins by this much
_WEIGHTS_PER_WORD = 128
_MOST_WEIGHTS = 1 << 24
_PATIENCE = 2  # epochs without a better score on dev


class PerceptronSystem(System):
    summary = (
        "is an averaged perceptron on words, affixes and shapes [@collins-2002-discriminative]."
    )
    note_on_trees = (
        "it predicts tags, features and lemmas as edit scripts, and takes the best tree over "
        "its scores of single arcs."
    )
    packages = ("scikit-learn",)

    type: Literal["perceptron"]
    epochs: PositiveInt = 15
    """The most passes through the training set. The epoch that is best on dev is kept, or
    the last if dev is too small to tell."""
    clusters: bool = False
    """Also use clusters of this run's fastText vectors as features. Its bundle then holds the
    vectors."""
    margin: Internal[float] = 30  # a tagger's weights are updated unless each tag wins by this

    def can_do(self, kind: Kind) -> bool:
        return kind.labels_words

    def needs(self, task: str | None = None) -> tuple[str, ...]:
        return ("fasttext",) if self.clusters else ()

    def check(self) -> None:
        if self.clusters:
            extra.require("fasttext")

    def work(self, kind: Kind, sections: Mapping[str, Any]) -> Work:
        if kind.problem is Problem.TREE:  # a parser stops after about six, as dev no longer gains
            return Work(rate=6e-5 * min(self.epochs, 6))
        return Work(rate=2e-6 * self.epochs)

    def fit(self, task: Task, seed: int, run: Workspace) -> "FittedPerceptron | FittedParser":
        clusters = None
        if self.clusters:
            clusters = run.once("model", self, lambda: _learn_clusters(_vectors(run)))
        if task.kind.problem is Problem.TREE:
            return _fit_parser(task, seed, self.epochs, clusters)
        index, train, dev = run.once("task", (self, task), lambda: _feature_ids(task, clusters))
        numbered = task.numbered_labels()
        tags = [np.fromiter(numbered, int, len(sentence)) for sentence in train]
        gold = [example.labels for example in task.dev]
        learner = _Learner(len(index.numbers) + 1, len(task.labels))
        random = np.random.default_rng(seed)

        def train_epoch(epoch: int) -> FittedPerceptron:
            for number in random.permutation(len(train)):
                learner.learn(train[number], tags[number], self.margin)
            weights, transitions = learner.mean()
            scorer = WordScorer(index, weights, clusters)
            return FittedPerceptron(scorer, transitions, task.labels, epoch)

        def on_dev(fitted: FittedPerceptron) -> float:
            model = fitted.export()
            logits = model.combine([list(map(fitted.scorer.sums, dev))])
            predictions = model.decoder(logits, probabilities=False)
            return task.kind.headline(gold, [prediction.labels for prediction in predictions])

        epochs = track(range(1, self.epochs + 1), task.name, self.epochs, "epochs")
        score = operator.attrgetter("epoch") if task.cross_fits else on_dev
        return max(map(train_epoch, epochs), key=score)

    def load(self, folder: Path, run: Workspace) -> "FittedPerceptron | FittedParser":
        about, arrays = load_fitted(folder, VERSION)
        centres = centres_in(arrays)
        clusters = Clusters(_vectors(run), centres) if centres else None
        if "parser" in about:
            return FittedParser(LinearParser.from_arrays(arrays, clusters), about["epoch"])
        labels = about["labels"]
        if "transitions" in arrays:
            transitions = arrays["transitions"]
            rows = SparseRows(arrays["counts"], arrays["tags"], arrays["weights"], len(labels))
        else:
            dense, transitions = np.split(arrays["weights"], [-len(labels) - 1])
            rows = SparseRows.from_dense(dense)
        index = FeatureIndex(dict(zip(about["features"], itertools.count(1))))
        return FittedPerceptron(
            WordScorer(index, rows, clusters), transitions, labels, about["epoch"]
        )


def _vectors(run: Workspace) -> WordVectors:
    return load_vectors(run.folder / "fasttext" / "vectors.bin")


def _learn_clusters(vectors: WordVectors) -> Clusters:
    from sklearn.cluster import MiniBatchKMeans

    points = np.array([direction(vectors[word]) for word in vectors.words[:_CLUSTERED_WORDS]])
    counts = sorted({min(count, max(1, len(points) // 4)) for count in _CLUSTER_COUNTS})
    models = (MiniBatchKMeans(count, init="random", random_state=0) for count in counts)
    return Clusters(vectors, [model.fit(points).cluster_centers_ for model in models])


@dataclasses.dataclass(frozen=True)
class FittedPerceptron(Fitted):
    scorer: WordScorer
    transitions: np.ndarray  # a row for each previous tag, then one for the sentence's start
    labels: list[str]
    epoch: int

    def export(self) -> Model:
        transitions = np.pad(self.transitions, ((0, 0), (0, 1)))  # none for a sentence's end
        return Model([self.scorer], Decoder(self.labels, None, _SCALE * transitions), [_SCALE])

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        return {"epoch": self.epoch}

    def save(self, folder: Path) -> None:
        scorer = self.scorer
        arrays = {
            "counts": scorer.weights.counts,
            "tags": scorer.weights.columns,
            "weights": scorer.weights.values,
            "transitions": self.transitions,
            **(scorer.clusters.arrays() if scorer.clusters else {}),
        }
        about = {"labels": self.labels, "epoch": self.epoch, "features": list(scorer.index.numbers)}
        save_fitted(folder, about, arrays, VERSION)


class _Learner:
    """Each weight is a pair: its value, and the sum of each of its updates times the step.

    The second lets `mean` average over all steps without touching every weight at each one.
    """

    def __init__(self, features: int, labels: int) -> None:
        counts = np.zeros(features, np.int64)
        columns = np.zeros(0, np.int32)
        self._weights = SparseRows(counts, columns, np.zeros((0, 2)), labels)
        self._transitions = np.zeros((labels + 1, labels), np.float32)
        self._step_weighted = np.zeros(self._transitions.shape)
        self._step = 1

    def learn(self, sentence: np.ndarray, gold: np.ndarray, margin: float = 0) -> None:
        emissions = self._weights.sums(sentence, self._weights.values[:, 0])
        emissions[np.arange(len(gold)), gold] -= margin
        guess = _viterbi(emissions, self._transitions)
        wrong = guess != gold
        if wrong.any():
            rows = sentence[wrong].ravel()
            columns = np.r_[gold[wrong], guess[wrong]].repeat(sentence.shape[1])
            changes = np.outer([1.0, -1.0], [1, self._step]).repeat(len(rows), axis=0)
            self._weights.add(np.tile(rows, 2), columns, changes)
            for tags, sign in ((gold, 1), (guess, -1)):
                cells = np.r_[-1, tags[:-1]], tags
                np.add.at(self._transitions, cells, np.float32(sign))
                np.add.at(self._step_weighted, cells, float(sign * self._step))
        self._step += 1

    def mean(self) -> tuple[SparseRows, np.ndarray]:
        """The weights and the transitions, averaged over all steps."""
        rows = self._weights
        rows.compact()
        values = (rows.values[:, 0] - rows.values[:, 1] / self._step).astype(np.float32)
        transitions = (self._transitions - self._step_weighted / self._step).astype(np.float32)
        return SparseRows(rows.counts.copy(), rows.columns.copy(), values, rows.width), transitions


def _viterbi(emissions: np.ndarray, transitions: np.ndarray) -> np.ndarray:
    moves = transitions[:-1]
    best = [emissions[0] + transitions[-1]]
    for emitted in emissions[1:]:
        best.append((best[-1][:, None] + moves).max(axis=0) + emitted)
    tags = [best.pop().argmax()]
    while best:
        tags.append((best.pop() + moves[:, tags[-1]]).argmax())
    return np.array(tags[::-1])


def _feature_ids(task: Task, clusters: Clusters | None) -> tuple[FeatureIndex, Any, Any]:
    """A number for each feature of the training set, and train and dev as such numbers."""
    growing: dict[str, int] = collections.defaultdict(itertools.count(1).__next__)
    adding = WordFeatures(growing.__getitem__, clusters)
    train = [adding(example.inputs) for example in task.train]
    index = FeatureIndex(dict(growing))
    known = WordFeatures(index.get, clusters)
    return index, train, [known(example.inputs) for example in task.dev]


@dataclasses.dataclass(frozen=True)
class FittedParser(Fitted):
    parser: LinearParser
    epoch: int

    def export(self) -> Model:
        return Model([], self.parser, [])

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        return {"epoch": self.epoch}

    def save(self, folder: Path) -> None:
        clusters = self.parser.clusters
        arrays = self.parser.arrays() | (clusters.arrays() if clusters else {})
        save_fitted(folder, {"parser": True, "epoch": self.epoch}, arrays)


def _fit_parser(task: Task, seed: int, epochs: int, clusters: Clusters | None) -> FittedParser:
    """Train a parser, and return it as it was after the epoch that is best on dev."""
    tagsets = Tagsets.of(task.train)
    words = sum(len(example.inputs) for example in task.train)
    size = min(1 << (_WEIGHTS_PER_WORD * words).bit_length(), _MOST_WEIGHTS)
    weights = np.zeros(size + LinearParser.spare(tagsets), np.float32)
    learner = _ParserLearner(LinearParser(tagsets, weights, clusters))
    train = [learner.parser.sentence(example.inputs) for example in task.train]
    dev = [learner.parser.sentence(example.inputs) for example in task.dev]
    targets = tagsets.numbered(task.train)
    gold = [example.labels for example in task.dev]
    random = np.random.default_rng(seed)

    best = FittedParser(learner.parser, 0)
    best_score = -1.0
    for epoch in track(range(1, epochs + 1), task.name, epochs, "epochs"):
        for number in random.permutation(len(train)):
            learner.learn(train[number], targets[number])
        mean = learner.mean()
        score = task.kind.headline(gold, [mean.parse(sentence).labels for sentence in dev])
        if score > best_score:
            best = FittedParser(mean, epoch)
            best_score = score
        elif epoch - best.epoch >= _PATIENCE:
            break
    return best


class _ParserLearner:
    """Trains all parts on each sentence. Each word takes its own best head, tree or no tree."""

    def __init__(self, parser: LinearParser) -> None:
        self.parser = parser
        # The sum of each update times its step, from which `mean` finds the averaged weights.
        self._step_weighted = np.zeros(len(parser.weights))
        self._step = 1

    def learn(self, sentence: Sentence, targets: np.ndarray) -> None:
        tags, bundles, scripts, heads, relations = targets.T
        parser = self.parser
        words = np.arange(len(targets))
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
        rivals = _rivals(scores, heads)
        wrong = np.flatnonzero(rivals != heads)
        for chosen, sign in ((heads, 1), (rivals, -1)):
            self._add(arcs.keys(wrong + 1, chosen[wrong]), sign)
        self._step += 1

    def mean(self) -> LinearParser:
        """The parser with its weights averaged over all steps."""
        weights = self.parser.weights - (self._step_weighted / self._step).astype(np.float32)
        return dataclasses.replace(self.parser, weights=weights)

    def _learn_classes(self, choice: Choice, gold: np.ndarray) -> None:
        rivals = _rivals(choice.scores, gold)
        wrong = rivals != gold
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
