"""The baseline for words: an averaged structured perceptron (Collins 2002)."""

import collections
import dataclasses
import functools
import itertools
import pathlib
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import PositiveInt

from bert_flax.files import Path
from bert_flax.progress import track
from classic_embeddings import extra
from classic_embeddings.fasttext.vectors import WordVectors, load_vectors
from tasks.data.task import Task
from tasks.inference import linear, linear_parser
from tasks.inference.decoding import Decoder, Prediction
from tasks.inference.linear import SparseRows, WordFeatures, WordScorer
from tasks.inference.linear_parser import Choice, LinearParser, Sentence
from tasks.kinds import KINDS
from tasks.kinds.example import Inputs, Labels
from tasks.kinds.trees import Tagsets
from tasks.systems.system import System, Workspace, load_fitted, save_fitted

_CLUSTER_COUNTS = (50, 200, 800)
_CLUSTERED_WORDS = 50_000


class Clusters:
    """Coarse to fine classes of words, by k-means on the directions of their vectors."""

    def __init__(self, vectors: WordVectors, centres: list[np.ndarray]) -> None:
        self.vectors, self.centres = vectors, centres
        self._bias = [(level**2).sum(axis=1) / 2 for level in centres]
        self.of = functools.lru_cache(maxsize=1 << 18)(self._of)

    @classmethod
    def learn(cls, vectors: WordVectors) -> Self:
        from sklearn.cluster import MiniBatchKMeans

        points = np.array([_unit(vectors[word]) for word in vectors.words[:_CLUSTERED_WORDS]])
        counts = sorted({min(count, max(1, len(points) // 4)) for count in _CLUSTER_COUNTS})
        models = (MiniBatchKMeans(count, init="random", random_state=0) for count in counts)
        return cls(vectors, [model.fit(points).cluster_centers_ for model in models])

    def arrays(self) -> dict[str, np.ndarray]:
        return {f"centres{number}": points for number, points in enumerate(self.centres)}

    def _of(self, word: str) -> list[int]:
        point = _unit(self.vectors[word])
        return [(c @ point - b).argmax() for c, b in zip(self.centres, self._bias, strict=True)]


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / max(np.linalg.norm(vector), np.float32(1e-12))


# The perceptron for a treebank. It trains all parts of a `LinearParser` on each sentence.

_PARSER_VERSION = 1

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
        save_fitted(folder, {"parser": True, "epoch": self.epoch}, arrays, _PARSER_VERSION)

    def save_for_bundle(self, folder: pathlib.Path, small: bool) -> None:
        arrays: dict[str, Any] = self.parser.arrays(small)
        np.savez_compressed(folder / linear_parser.FILE, **arrays)


def fit_parser(task: Task, seed: int, epochs: int, clusters: Clusters | None) -> FittedParser:
    """Train a parser, and return it as it was after the epoch that is best on dev."""
    tagsets = Tagsets.of(task.train)
    words = sum(len(example.inputs) for example in task.train)
    size = min(1 << (_WEIGHTS_PER_WORD * words).bit_length(), _MOST_WEIGHTS)
    weights = np.zeros(size + LinearParser.spare(tagsets), np.float32)
    learner = _ParserLearner(LinearParser(tagsets, weights, clusters.of if clusters else None))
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


class _ParserLearner:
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


VERSION = 2  # in version 1, the weights and the transitions were one dense table
SCALE = 0.25  # its scores are multiplied by this to serve as a CRF's log potentials


class PerceptronSystem(System):
    kinds: ClassVar[tuple[str, ...]] = tuple(k.name for k in KINDS.values() if k.labels_words)

    type: Literal["perceptron"]
    epochs: PositiveInt = 15
    """The most passes through the training set. The epoch that is best on dev is kept."""
    clusters: bool = False
    """Also use clusters of this run's fastText vectors as features. It then cannot be bundled."""

    def needs(self, task: str | None = None) -> tuple[str, ...]:
        return ("fasttext",) if self.clusters else ()

    def check(self) -> None:
        if self.clusters:
            extra.require("fasttext")

    def fit(self, task: Task, seed: int, run: Workspace) -> "FittedPerceptron | FittedParser":
        clusters = None
        if self.clusters:
            clusters = run.once("model", self, lambda: Clusters.learn(_vectors(run)))
        if task.kind.has_trees:
            return fit_parser(task, seed, self.epochs, clusters)
        index, train, dev = run.once("task", (self, task), lambda: _feature_ids(task, clusters))
        stream, gold = task.numbered_labels(), [example.labels for example in task.dev]
        tags = [np.fromiter(stream, int, len(sentence)) for sentence in train]
        learner, random = _Learner(len(index) + 1, len(task.labels)), np.random.default_rng(seed)

        def train_epoch(epoch: int) -> FittedPerceptron:
            for number in random.permutation(len(train)):
                learner.learn(train[number], tags[number])
            return FittedPerceptron(index, clusters, *learner.mean(), task.labels, epoch)

        epochs = track(range(1, self.epochs + 1), task.name, self.epochs, "epochs")
        return max(map(train_epoch, epochs), key=lambda f: task.kind.headline(gold, f.best(dev)))

    def load(self, folder: Path, run: Workspace) -> "FittedPerceptron | FittedParser":
        about, arrays = load_fitted(folder, VERSION)
        centres = [arrays[name] for name in sorted(arrays) if name.startswith("centres")]
        clusters = Clusters(_vectors(run), centres) if centres else None
        if "parser" in about:
            parser = LinearParser.from_arrays(arrays, clusters.of if clusters else None)
            return FittedParser(parser, clusters, about["epoch"])
        labels, weights = about["labels"], arrays["weights"]
        if "transitions" in arrays:
            transitions = arrays["transitions"]
            rows = SparseRows(arrays["counts"], arrays["tags"], weights, len(labels))
        else:
            dense, transitions = np.split(weights, [-len(labels) - 1])
            rows = SparseRows.from_dense(dense)
        index = {feature: number for number, feature in enumerate(about["features"], 1)}
        return FittedPerceptron(index, clusters, rows, transitions, labels, about["epoch"])


@dataclasses.dataclass(frozen=True)
class FittedPerceptron:
    index: dict[str, int]  # 0 is for the features that training never saw
    clusters: Clusters | None
    weights: SparseRows  # a row for each feature, a column for each tag
    transitions: np.ndarray  # a row for each previous tag, then one for the sentence's start
    labels: list[str]
    epoch: int

    def predict(self, inputs: Sequence[Inputs]) -> list[Labels]:
        return [one.labels for one in self._decode(self.scores(inputs), probabilities=False)]

    def decode(self, inputs: Sequence[Inputs]) -> list[Prediction]:
        return self._decode(self.scores(inputs), probabilities=True)

    @functools.cached_property
    def scores(self) -> WordScorer:
        features = WordFeatures(self.index.get, self.clusters.of if self.clusters else None)
        return WordScorer(features, self.weights)

    @property
    def decoder(self) -> Decoder:
        """It expects the scores times `SCALE`. The end of a sentence has no transition scores."""
        return Decoder(self.labels, None, SCALE * np.pad(self.transitions, ((0, 0), (0, 1))))

    def best(self, sentences: list[np.ndarray]) -> list[Labels]:
        scores = [self.weights.sums(sentence, self.weights.values) for sentence in sentences]
        return [one.labels for one in self._decode(scores, probabilities=False)]

    def _decode(self, scores: list[np.ndarray], probabilities: bool) -> list[Prediction]:
        for rows in scores:
            rows *= SCALE
        return self.decoder(scores, probabilities)

    def describe(self, inputs: Sequence[Inputs]) -> dict[str, Any]:
        return {"epoch": self.epoch}

    def save(self, folder: Path) -> None:
        arrays = {
            "counts": self.weights.counts,
            "tags": self.weights.columns,
            "weights": self.weights.values,
            "transitions": self.transitions,
            **(self.clusters.arrays() if self.clusters else {}),
        }
        about = {"labels": self.labels, "epoch": self.epoch, "features": list(self.index)}
        save_fitted(folder, about, arrays, VERSION)

    def save_for_bundle(self, folder: pathlib.Path, small: bool) -> None:
        linear.save_words(folder, self.index, self.weights, small)


class _Learner:
    """Each weight is a pair: its value, and the sum of each of its updates times the step.

    The second lets `mean` average over all steps without touching every weight at each one.
    """

    def __init__(self, features: int, labels: int) -> None:
        counts, columns = np.zeros(features, np.int64), np.zeros(0, np.int32)
        self._weights = SparseRows(counts, columns, np.zeros((0, 2)), labels)
        self._transitions = np.zeros((labels + 1, labels), np.float32)
        self._step_weighted = np.zeros(self._transitions.shape)
        self._step = 1

    def learn(self, sentence: np.ndarray, gold: np.ndarray) -> None:
        emissions = self._weights.sums(sentence, self._weights.values[:, 0])
        guess = _viterbi(emissions, self._transitions)
        if (wrong := guess != gold).any():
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
    moves, best = transitions[:-1], [emissions[0] + transitions[-1]]
    for emitted in emissions[1:]:
        best.append((best[-1][:, None] + moves).max(axis=0) + emitted)
    tags = [best.pop().argmax()]
    while best:
        tags.append((best.pop() + moves[:, tags[-1]]).argmax())
    return np.array(tags[::-1])


def _feature_ids(task: Task, clusters: Clusters | None) -> tuple[dict[str, int], Any, Any]:
    """A number for each feature of the training set, and train and dev as such numbers."""
    growing: dict[str, int] = collections.defaultdict(itertools.count(1).__next__)
    classes = clusters.of if clusters else None
    adding = WordFeatures(growing.__getitem__, classes)
    train = [adding(example.inputs) for example in task.train]
    index = dict(growing)
    known = WordFeatures(index.get, classes)
    return index, train, [known(example.inputs) for example in task.dev]


def _vectors(run: Workspace) -> WordVectors:
    return load_vectors(run.folder / "fasttext" / "vectors.bin")
