"""CBOW with position weights (Mikolov et al. 2018), compiled. Threads share the weights, unlocked.

A target's context is the mean over offsets p of `positions[p] * u[t + p]`, where u is the mean of
a word's rows in `inputs`. The loss is negative sampling against `outputs`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numba
import numpy as np
from jaxtyping import Float, Int

from classic_embeddings.fasttext.config import FastTextConfig
from classic_embeddings.fasttext.vectors import END


class Subwords(NamedTuple):
    """Most buckets are never used, so training keeps a row only for those that are."""

    starts: np.ndarray  # word w has rows[starts[w] : starts[w + 1]]
    rows: np.ndarray
    places: np.ndarray  # where each row goes in fastText's full matrix, rising


def subwords(words: Sequence[str], config: FastTextConfig) -> Subwords:
    marked = [b"" if word == END else f"<{word}>".encode() for word in words]
    text = np.frombuffer(b"".join(marked), np.int8)
    ends = np.cumsum([len(m) for m in marked])
    starts, full = _hashed(text, ends, *config.ngram_sizes, config.buckets)
    used = np.zeros(len(words) + config.buckets, bool)
    used[full] = True
    return Subwords(starts, (np.cumsum(used, dtype=np.int32) - 1)[full], np.flatnonzero(used))


@numba.njit(cache=True)
def _hashed(
    text: np.ndarray, ends: np.ndarray, shortest: int, longest: int, buckets: int
) -> tuple[np.ndarray, np.ndarray]:
    """32-bit FNV-1a over signed bytes, as fastText has it. A lone `<` or `>` is no n-gram."""
    starts = np.zeros(len(ends) + 1, np.int64)
    rows = np.empty(len(ends) + len(text) * (longest - shortest + 1), np.int32)
    filled = 0
    for word, end in enumerate(ends):
        rows[filled] = word
        filled += 1
        begin = ends[word - 1] if word else 0
        for first in range(begin, end):
            if text[first] & 0xC0 == 0x80:  # inside a character
                continue
            digest, size = 2166136261, 0
            for last in range(first, end):
                digest = (digest ^ text[last]) * 16777619 & 0xFFFFFFFF
                if last + 1 < end and text[last + 1] & 0xC0 == 0x80:
                    continue
                size += 1
                if size > longest:
                    break
                if size >= shortest and (size > 1 or begin < first < end - 1):
                    rows[filled] = len(ends) + digest % buckets
                    filled += 1
        starts[word + 1] = filled
    return starts, rows[:filled]


# Every target pulls on the same few position vectors: at the words' rate they would diverge.
POSITION_DAMPING = 0.1
# A weight scales the words' steps by its square, so unbounded ones run away in a long run.
POSITION_LIMIT = 2.0

_compiled = numba.njit(
    cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "arcp"}
)


class Weights(NamedTuple):
    inputs: Float[np.ndarray, "rows dim"]
    outputs: Float[np.ndarray, "words dim"]
    positions: Float[np.ndarray, "offsets dim"]  # from -window to window; the middle is unused


class Draws(NamedTuple):
    """A stretch of text with all its random choices made."""

    words: Int[np.ndarray, "targets"]
    ends: Int[np.ndarray, "sentences"]
    reach: Int[np.ndarray, "targets"]  # how many words on either side are context
    noise: Int[np.ndarray, "targets negatives"]

    def split(self, parts: int) -> Iterator["Draws"]:
        start = 0
        for ends in filter(len, np.array_split(self.ends, parts)):
            span = slice(start, ends[-1])
            yield Draws(self.words[span], ends - start, self.reach[span], self.noise[span])
            start = ends[-1]


@_compiled
def learn(
    weights: Weights, subwords: Subwords, draws: Draws, rate: float, damping: float
) -> tuple[float, int]:
    """Take a step of SGD at each target. Returns the summed loss and the number of targets.

    As in fastText, each row takes the whole gradient of the mean that it is part of.
    """
    inputs, dim = weights.inputs, weights.inputs.shape[1]
    loss, targets, start = 0.0, 0, 0
    for end in draws.ends:
        words = draws.words[start:end]
        if len(words) > 1:
            # The rows are far apart in memory, so they are read and written once a sentence.
            before = np.zeros((len(words), dim), inputs.dtype)
            for place, word in enumerate(words):
                rows = subwords.rows[subwords.starts[word] : subwords.starts[word + 1]]
                for row in rows:
                    _add(before[place], 1 / len(rows), inputs[row])
            vectors = before.copy()
            reach, noise = draws.reach[start:end], draws.noise[start:end]
            loss += _sentence(weights, vectors, words, reach, noise, rate, damping)
            targets += len(words)
            np.clip(weights.positions, -POSITION_LIMIT, POSITION_LIMIT, weights.positions)
            for place, word in enumerate(words):
                _add(vectors[place], -1.0, before[place])
                for row in subwords.rows[subwords.starts[word] : subwords.starts[word + 1]]:
                    _add(inputs[row], 1.0, vectors[place])
        start = end
    return loss, targets


@_compiled
def _sentence(
    weights: Weights,
    vectors: np.ndarray,
    words: np.ndarray,
    reach: np.ndarray,
    noise: np.ndarray,
    rate: float,
    damping: float,
) -> float:
    outputs, positions = weights.outputs, weights.positions
    context, step = np.empty_like(vectors[0]), np.empty_like(vectors[0])
    loss = 0.0
    for target, word in enumerate(words):
        first, last = max(0, target - reach[target]), min(len(words), target + reach[target] + 1)
        share = 1 / (last - first - 1)
        shift = len(positions) // 2 - target
        context[:] = 0
        for place in range(first, last):
            if place != target:
                _add_product(context, share, positions[place + shift], vectors[place])

        step[:] = 0
        loss += _logistic_step(outputs[word], True, context, step, rate)
        for other in noise[target]:
            if other != word:
                loss += _logistic_step(outputs[other], False, context, step, rate)

        for place in range(first, last):
            if place != target:
                _add_product(vectors[place], 1.0, positions[place + shift], step)
                _add_product(positions[place + shift], damping * share, vectors[place], step)
    return loss


@_compiled
def _logistic_step(
    output: np.ndarray, is_true: bool, context: np.ndarray, step: np.ndarray, rate: float
) -> float:
    """One step of logistic loss: update `output`, add to the context's `step`, return the loss."""
    score = output.dtype.type(0)
    for i in range(len(output)):
        score += output[i] * context[i]
    sign = 1.0 if is_true else -1.0
    right = 1 / (1 + np.exp(-sign * score))
    _add(step, sign * rate * (1 - right), output)
    _add(output, sign * rate * (1 - right), context)
    return -np.log(right + 1e-30)


@_compiled
def _add(total: np.ndarray, factor: float, vector: np.ndarray) -> None:
    factor = total.dtype.type(factor)
    for i in range(len(total)):
        total[i] += factor * vector[i]


@_compiled
def _add_product(total: np.ndarray, factor: float, left: np.ndarray, right: np.ndarray) -> None:
    factor = total.dtype.type(factor)
    for i in range(len(total)):
        total[i] += factor * left[i] * right[i]
