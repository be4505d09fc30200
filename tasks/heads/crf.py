"""A linear-chain conditional random field. Places that are not `scored` are stepped over."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

Emissions = Float[Array, "batch places labels"]
Scored = Bool[Array, "batch places"]
Tags = Int[Array, "batch places"]
# From a label to the next. The last row and column stand for the sentence's start and end.
Transitions = Float[Array, "labels+1 labels+1"]

_NEVER = -1e9


def fresh_transitions(labels: int) -> np.ndarray:
    return np.zeros((labels + 1, labels + 1), np.float32)


def negative_log_likelihood(
    transitions: Transitions, emissions: Emissions, scored: Scored, tags: Tags
) -> Float[Array, "batch"]:
    # Or the gradient would keep a table of batch by labels by labels for every place.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def step(totals: Array, place: Any) -> tuple[Array, None]:
        emitted, counts = place
        onward = jax.nn.logsumexp(totals[:, :, None] + transitions, axis=1) + emitted
        return jnp.where(counts, onward, totals), None

    start, places = _trellis(emissions, scored)
    totals, _ = jax.lax.scan(step, start, places)
    all_paths = jax.nn.logsumexp(totals + transitions[:, -1], axis=1)
    return all_paths - _path_score(transitions, emissions, scored, tags)


def best_tags(transitions: Transitions, emissions: Emissions, scored: Scored) -> Tags:
    """Viterbi's algorithm."""

    def onward(best: Array, place: Any) -> tuple[Array, Array]:
        emitted, counts = place
        paths = best[:, :, None] + transitions
        came_from = jnp.where(counts, paths.argmax(axis=1), jnp.arange(len(transitions)))
        return jnp.where(counts, paths.max(axis=1) + emitted, best), came_from

    def back(tags: Array, came_from: Array) -> tuple[Array, Array]:
        return jnp.take_along_axis(came_from, tags[:, None], axis=1)[:, 0], tags

    best, came_from = jax.lax.scan(onward, *_trellis(emissions, scored))
    _, tags = jax.lax.scan(back, (best + transitions[:, -1]).argmax(1), came_from, reverse=True)
    return tags.T


def _trellis(emissions: Emissions, scored: Scored) -> tuple[Array, Any]:
    """The scores before the first place, and each place's. No word can have the edge's label."""
    batch, _, labels = emissions.shape
    start = jnp.full((batch, labels + 1), _NEVER).at[:, -1].set(0)
    padded = jnp.pad(emissions, ((0, 0), (0, 0), (0, 1)), constant_values=_NEVER)
    return start, (padded.swapaxes(0, 1), scored.T[..., None])


def _path_score(
    transitions: Transitions, emissions: Emissions, scored: Scored, tags: Tags
) -> Float[Array, "batch"]:
    edge = len(transitions) - 1
    path = jnp.pad(tags, ((0, 0), (1, 1)), constant_values=edge)
    counts = jnp.pad(scored, ((0, 0), (1, 1)), constant_values=True)
    latest = jax.lax.cummax(counts * jnp.arange(path.shape[1]), axis=1)
    moves = transitions[jnp.take_along_axis(path, latest[:, :-1], axis=1), path[:, 1:]]
    emitted = (emissions * jax.nn.one_hot(tags, edge)).sum(axis=-1)
    return (moves * counts[:, 1:]).sum(axis=1) + (emitted * scored).sum(axis=1)
