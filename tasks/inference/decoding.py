"""From a model's logits to labels and probabilities, in numpy. A run and a bundle share this."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from bert_flax.files import Path
from tasks.kinds.example import Inputs, Labels

# A place is where a label is read: a word, or the one whole text.
Scores = np.ndarray  # [places, labels]

_NUMBER, _ANY_LABELS = "regression", "multi_label_classification"  # problem types of transformers
_MOST_TRANSITIONS = 2_000_000  # bounds Viterbi's array at each word: [tags, sentences, tags]
_LOWEST_TRANSITION = -300  # relative to the highest; e to twice this still fits in a float64


class Prediction(NamedTuple):
    labels: Labels
    # A column for each label. There are none in regression, or if they were not asked for. A parser
    # has five: the probability of each field that it has chosen.
    probabilities: Scores
    # Under a CRF, the probabilities at each word given the tag that was chosen for the one before.
    conditionals: Scores | None = None


class Model(Protocol):
    """What a predictor needs. A model may set `wants_large_batches`, if each call is costly."""

    def decode(self, inputs: Sequence[Inputs]) -> list[Prediction]: ...


class Decoding(Protocol):
    """The part of a head that predicts."""

    def __call__(
        self,
        logits: Sequence[Scores],
        probabilities: bool = True,
        chains: Sequence[int] = (),
        inputs: Sequence[Inputs] = (),
    ) -> list[Prediction]:
        """`logits` are those of each of the `inputs`, read in windows of `chains` places each."""

    def save_for_bundle(self, folder: Path, small: bool) -> dict[str, Any]:
        """Write any files that it needs, and return its entries in model.json."""


@dataclasses.dataclass(frozen=True, eq=False)
class Decoder:
    """Decodes a head that gives one logit for each label."""

    labels: Sequence[str]
    problem_type: str | None = None  # None is a softmax
    # A CRF's, from a tag to the next. The last row and column are the sentence's start and end.
    transitions: np.ndarray | None = None

    def save_for_bundle(self, folder: Path, small: bool) -> dict[str, Any]:
        transitions = self.transitions
        return {
            "labels": list(self.labels),
            "problem_type": self.problem_type,
            "transitions": None if transitions is None else np.asarray(transitions).tolist(),
        }

    def __call__(
        self,
        logits: Sequence[Scores],
        probabilities: bool = True,
        chains: Sequence[int] = (),
        inputs: Sequence[Inputs] = (),
    ) -> list[Prediction]:
        """A CRF decodes each sentence whole, or else in `chains` of so many words each."""
        if not len(logits):
            return []
        flat, sizes = np.concatenate(logits), np.array([len(one) for one in logits])
        if self.problem_type == _NUMBER:
            return [Prediction((repr(row.item()),), row[:, :0]) for row in flat[:, None]]
        if self.problem_type == _ANY_LABELS:
            shares = sigmoid(flat) if probabilities else flat[:, :0]
            return [
                Prediction(tuple(itertools.compress(self.labels, row > 0)), its_shares)
                for row, its_shares in zip(flat, shares[:, None], strict=True)
            ]
        if self.transitions is None:
            tags, given = flat.argmax(axis=1), None
            shares = softmax(flat) if probabilities else flat[:, :0]
        else:
            lengths = np.array(chains) if chains else sizes
            tags, shares, given = _crf(flat, lengths, self.transitions, probabilities)
        names, ends = [self.labels[tag] for tag in tags.tolist()], np.cumsum(sizes)
        return [
            Prediction(tuple(names[span]), shares[span], None if given is None else given[span])
            for span in map(slice, (ends - sizes).tolist(), ends.tolist())
        ]


def softmax(logits: Scores) -> Scores:
    return _normalised(np.exp(logits - logits.max(axis=-1, keepdims=True)))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def weighted_sum(
    encoder: Sequence[Scores], linear: Sequence[Scores], weights: Sequence[float], offset: float
) -> list[Scores]:
    """The logits of an encoder with a linear part."""
    first, second, shift = map(np.float32, (*weights, offset))
    return [
        first * ours + second * theirs.astype(np.float32) + shift
        for ours, theirs in zip(encoder, linear, strict=True)
    ]


def _crf(
    emissions: Scores, sizes: np.ndarray, transitions: np.ndarray, probabilities: bool
) -> tuple[np.ndarray, Scores, Scores | None]:
    """The best tags, marginals and conditionals of sentences that lie end to end."""
    transitions = np.asarray(transitions, float)
    tags = np.zeros(len(emissions), int)
    width = emissions.shape[1] if probabilities else 0
    marginals, conditionals = np.zeros((2, len(emissions), width), np.float32)
    for rows, steps in _packed(sizes, max(1, _MOST_TRANSITIONS // transitions.size)):
        scores = emissions[rows].astype(float)
        scores[steps[0]] += transitions[-1, :-1]
        scores[np.isin(rows, np.cumsum(sizes) - 1)] += transitions[:-1, -1]
        tags[rows] = best = _viterbi(scores, steps, transitions[:-1, :-1])
        if probabilities:
            found = _forward_backward(scores, steps, transitions[:-1, :-1], best)
            marginals[rows], conditionals[rows] = found
    return tags, marginals, conditionals if probabilities else None


def _packed(sizes: np.ndarray, most: int) -> Iterator[tuple[np.ndarray, list[slice]]]:
    """Groups of sentences without padding: all their first words, then all their second words.

    The longest come first in each step, so a word's successor has the same place in the next step.
    """
    starts, order = np.cumsum(sizes) - sizes, np.argsort(-sizes, kind="stable")
    order = order[: np.count_nonzero(sizes)]
    for first in range(0, len(order), most):
        group = order[first : first + most]
        counts = np.searchsorted(-sizes[group], -np.arange(sizes[group[0]]))
        ends, step = np.cumsum(counts), np.repeat(np.arange(len(counts)), counts)
        rows = starts[group][np.arange(ends[-1]) - (ends - counts)[step]] + step
        yield rows, list(map(slice, (ends - counts).tolist(), ends.tolist()))


def _links(steps: list[slice]) -> list[tuple[slice, slice]]:
    """For each step after the first, the words before its words, and its words."""
    return [
        (slice(before.start, before.start + step.stop - step.start), step)
        for before, step in itertools.pairwise(steps)
    ]


def _viterbi(scores: Scores, steps: list[slice], moves: np.ndarray) -> np.ndarray:
    best, links = scores.copy(), _links(steps)
    for before, step in links:
        best[step] += (best[before].T[:, :, None] + moves[:, None]).max(axis=0)
    tags = best.argmax(axis=1)  # right for each last word
    for before, step in reversed(links):
        tags[before] = (best[before] + moves.T[tags[step]]).argmax(axis=1)
    return tags


def _forward_backward(
    scores: Scores, steps: list[slice], moves: np.ndarray, tags: np.ndarray
) -> tuple[Scores, Scores]:
    """In probabilities that are rescaled at each word, so that a step is a product of matrices."""
    moves = np.exp((moves - moves.max()).clip(min=_LOWEST_TRANSITION))
    forward, links = softmax(scores), _links(steps)
    onward, backward = forward.copy(), np.ones_like(forward)  # with and without the word itself
    for before, step in links:
        forward[step] = _normalised(forward[before] @ moves * forward[step])
    for before, step in reversed(links):
        backward[before] = onward[step] @ moves.T
        onward[before] = _normalised(onward[before] * backward[before])
        onward[step] *= moves[tags[before]]
    return _normalised(forward * backward), _normalised(onward)


def _normalised(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum(axis=-1, keepdims=True)
