"""From logits to labels and probabilities: a softmax, sigmoids, a number or a CRF."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Self, cast

import numpy as np

from tasks.inference.model import Decoding, Model, Prediction, Scores, Store
from tasks.kinds.example import Inputs

# The problem types of transformers.
NUMBER = "regression"
ANY_LABELS = "multi_label_classification"

_MOST_TRANSITIONS = 2_000_000  # bounds Viterbi's array at each word: [tags, sentences, tags]
_LOWEST_TRANSITION = -300  # relative to the highest; e to twice this still fits in a float64


@dataclasses.dataclass(frozen=True, eq=False)
class Decoder(Decoding):
    """Decodes a head that gives one logit for each label."""

    labels: Sequence[str]
    problem_type: str | None = None  # None is a softmax
    # A CRF's, from a tag to the next. The last row and column are the sentence's start and end.
    transitions: np.ndarray | None = None

    name = "labels"

    @classmethod
    def read(cls, store: Store, settings: dict[str, Any]) -> Self:
        transitions = np.array(settings["transitions"]) if settings["transitions"] else None
        return cls(settings["labels"], settings["problem_type"], transitions)

    def write(self, store: Store, int8_sample: Sequence[Inputs] | None) -> dict[str, Any]:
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
        flat = np.concatenate(logits)
        sizes = np.array([len(rows) for rows in logits])
        if self.problem_type == NUMBER:
            return [Prediction((repr(row.item()),), row[:, :0]) for row in flat[:, None]]
        if self.problem_type == ANY_LABELS:
            shares = sigmoid(flat) if probabilities else flat[:, :0]
            return [
                Prediction(tuple(itertools.compress(self.labels, row > 0)), its_shares)
                for row, its_shares in zip(flat, shares[:, None], strict=True)
            ]
        if self.transitions is None:
            tags = flat.argmax(axis=1)
            given = None
            shares = softmax(flat) if probabilities else flat[:, :0]
        else:
            lengths = np.array(chains) if chains else sizes
            tags, shares, given = _crf(flat, lengths, self.transitions, probabilities)
        names = [self.labels[tag] for tag in tags.tolist()]
        ends = np.cumsum(sizes)
        return [
            Prediction(tuple(names[span]), shares[span], None if given is None else given[span])
            for span in map(slice, (ends - sizes).tolist(), ends.tolist())
        ]


def softmax(logits: Scores) -> Scores:
    return _normalised(np.exp(logits - logits.max(axis=-1, keepdims=True)))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def weighted_sum(models: Sequence[Model], weights: Sequence[float], offset: float = 0) -> Model:
    """The model whose logits and transitions are the weighted sums of those of `models`.

    Each of them must have a `Decoder`, with the same labels.
    """
    scorers = [scorer for model in models for scorer in model.scorers]
    scorer_weights: list[float] = []
    for model, weight in zip(models, weights, strict=True):
        scorer_weights += [weight * own for own in model.weights]
        offset += weight * model.offset
    transitions = stacked_transitions(models)
    if transitions is not None:
        transitions = transitions @ np.array(weights, np.float32)
    decoder = dataclasses.replace(cast(Decoder, models[0].decoder), transitions=transitions)
    return Model(scorers, decoder, scorer_weights, offset)


def stacked_transitions(models: Sequence[Model]) -> np.ndarray | None:
    """The models' transitions, side by side in a last axis. One without a CRF has zeros."""
    tables = [cast(Decoder, model.decoder).transitions for model in models]
    known = [table for table in tables if table is not None]
    if not known:
        return None
    zeros = np.zeros_like(known[0])
    return np.stack([zeros if table is None else table for table in tables], axis=-1)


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
            shares = _forward_backward(scores, steps, transitions[:-1, :-1], best)
            marginals[rows], conditionals[rows] = shares
    return tags, marginals, conditionals if probabilities else None


def _packed(sizes: np.ndarray, most: int) -> Iterator[tuple[np.ndarray, list[slice]]]:
    """Groups of sentences without padding: all their first words, then all their second words.

    The longest come first in each step, so a word's successor has the same place in the next step.
    """
    starts = np.cumsum(sizes) - sizes
    order = np.argsort(-sizes, kind="stable")
    order = order[: np.count_nonzero(sizes)]
    for first in range(0, len(order), most):
        group = order[first : first + most]
        counts = np.searchsorted(-sizes[group], -np.arange(sizes[group[0]]))
        ends = np.cumsum(counts)
        step = np.repeat(np.arange(len(counts)), counts)
        rows = starts[group][np.arange(ends[-1]) - (ends - counts)[step]] + step
        yield rows, list(map(slice, (ends - counts).tolist(), ends.tolist()))


def _links(steps: list[slice]) -> list[tuple[slice, slice]]:
    """For each step after the first, the words before its words, and its words."""
    return [
        (slice(before.start, before.start + step.stop - step.start), step)
        for before, step in itertools.pairwise(steps)
    ]


def _viterbi(scores: Scores, steps: list[slice], moves: np.ndarray) -> np.ndarray:
    best = scores.copy()
    links = _links(steps)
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
    forward = softmax(scores)
    links = _links(steps)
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
