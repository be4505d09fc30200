"""A linear-chain conditional random field. It skips the places that are not `scored`."""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from bert_flax.model.blocks import Params
from tasks.heads.head import Logits, Scored, Targets
from tasks.heads.softmax import WordSoftmax

Tags = Int[Array, "batch places"]
# The score of each label after each other. The last row and column stand for the sentence's
# boundary: its start and its end.
Transitions = Float[Array, "labels+1 labels+1"]

_MINUS_INFINITY = -1e9


class Crf(WordSoftmax):
    """Chooses a sentence's labels together. The network's logits are its emissions."""

    export_names: ClassVar[Mapping[str, str]] = {"crf": "transitions"}

    def init(self, width: int = 0, seed: int = 0) -> Params:
        return {"crf": np.zeros((len(self.labels) + 1,) * 2, np.float32)}

    def rate_factors(self, rate: float) -> Mapping[str, float]:
        # Transitions start at 0 and must grow to several units, while an encoder's weights move by
        # hundredths.
        return {"crf": 200}

    def loss(self, params: Params, logits: Logits, scored: Scored, targets: Targets) -> Array:
        return negative_log_likelihood(params["crf"], logits, scored, targets).sum()

    def soft_loss(self, params: Params, logits: Logits, scored: Scored, taught: Logits) -> Array:
        """The expected `loss`, if each word's label is drawn with the teacher's probabilities."""
        taught /= taught.sum(axis=-1, keepdims=True).clip(min=1e-9)  # tiny ones were dropped
        expected = _expected_path_score(params["crf"], logits, scored, taught)
        return (_log_partition(params["crf"], logits, scored) - expected).sum()


def negative_log_likelihood(
    transitions: Transitions, emissions: Logits, scored: Scored, tags: Tags
) -> Float[Array, "batch"]:
    all_paths = _log_partition(transitions, emissions, scored)
    return all_paths - _path_score(transitions, emissions, scored, tags)


def _log_partition(transitions: Transitions, emissions: Logits, scored: Scored) -> Array:
    # Without the checkpoint, the backward pass would keep a [batch, labels, labels] array for every
    # place.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def step(totals: Array, place: Any) -> tuple[Array, None]:
        emitted, is_scored = place
        onward = jax.nn.logsumexp(totals[:, :, None] + transitions, axis=1) + emitted
        return jnp.where(is_scored, onward, totals), None

    start, places = _trellis(emissions, scored)
    totals, _ = jax.lax.scan(step, start, places)
    return jax.nn.logsumexp(totals + transitions[:, -1], axis=1)


def _trellis(emissions: Logits, scored: Scored) -> tuple[Array, Any]:
    """The initial scores and the inputs of the scan. No word may take the boundary's label."""
    batch, _, labels = emissions.shape
    start = jnp.full((batch, labels + 1), _MINUS_INFINITY).at[:, -1].set(0)
    padded = jnp.pad(emissions, ((0, 0), (0, 0), (0, 1)), constant_values=_MINUS_INFINITY)
    return start, (padded.swapaxes(0, 1), scored.T[..., None])


def _path_score(
    transitions: Transitions, emissions: Logits, scored: Scored, tags: Tags
) -> Float[Array, "batch"]:
    boundary = len(transitions) - 1
    path = jnp.pad(tags, ((0, 0), (1, 1)), constant_values=boundary)
    is_scored = jnp.pad(scored, ((0, 0), (1, 1)), constant_values=True)
    latest = jax.lax.cummax(is_scored * jnp.arange(path.shape[1]), axis=1)
    moves = transitions[jnp.take_along_axis(path, latest[:, :-1], axis=1), path[:, 1:]]
    emitted = (emissions * jax.nn.one_hot(tags, boundary)).sum(axis=-1)
    return (moves * is_scored[:, 1:]).sum(axis=1) + (emitted * scored).sum(axis=1)


def _expected_path_score(
    transitions: Transitions, emissions: Logits, scored: Scored, probabilities: Logits
) -> Float[Array, "batch"]:
    """The scored places of a row must come first, as they do in an encoder's batch."""
    boundary = jax.nn.one_hot(len(transitions) - 1, len(transitions))
    is_scored = jnp.pad(scored, ((0, 0), (1, 1)))[..., None]
    path = jnp.where(is_scored, jnp.pad(probabilities, ((0, 0), (1, 1), (0, 1))), boundary)
    moves = (jnp.matmul(path[:, :-1], transitions, precision="highest") * path[:, 1:]).sum(axis=-1)
    is_move = jnp.pad(scored, ((0, 0), (1, 0)), constant_values=True)
    emitted = (emissions * probabilities).sum(axis=-1)
    return (moves * is_move).sum(axis=1) + (emitted * scored).sum(axis=1)
