"""Muon (Jordan et al. 2024): momentum, made orthogonal by Newton-Schulz iterations."""

import collections
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, PartitionSpec

from bert_flax.engine.mesh import AXIS

ITERATIONS = 5
_ADAM_SIZE = 0.2  # the root mean square of Adam's updates, which Muon's are given (Liu et al. 2025)


def muon(mesh: Mesh | None) -> optax.GradientTransformation:
    """Muon, with the same state on any mesh. Several devices divide the matrices among them."""
    parallel = mesh if mesh and mesh.size > 1 else None

    def finish(updates: Any, _: Any) -> Any:
        updates = _orthogonalise(updates, parallel) if parallel else updates
        return jax.tree.map(lambda matrix: _ADAM_SIZE * max(matrix.shape) ** 0.5 * matrix, updates)

    return optax.chain(_scale_by_muon(0 if parallel else ITERATIONS), optax.stateless(finish))


def _scale_by_muon(iterations: int, **options: Any) -> optax.GradientTransformation:
    def axes(updates: Any) -> Any:
        return jax.tree.map(lambda _: optax.contrib.MuonDimensionNumbers(-2, -1), updates)

    return optax.contrib.scale_by_muon(
        ns_steps=iterations, weight_dimension_numbers=axes, **options
    )


def _orthogonalise(updates: Any, mesh: Mesh) -> Any:
    """Run the iterations in parallel: stack matrices of one shape, and shard each stack."""
    matrices, tree = jax.tree.flatten(updates)
    by_shape = collections.defaultdict(list)
    for number, matrix in enumerate(matrices):
        by_shape[tuple(sorted(matrix.shape))].append(number)

    def iterate(stack: jax.Array) -> Any:
        without_momentum = _scale_by_muon(ITERATIONS, beta=0, nesterov=False)
        return without_momentum.update(stack, without_momentum.init(stack))[0]

    def oriented(matrix: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return matrix if matrix.shape == shape else matrix.T

    spec = PartitionSpec(AXIS)
    on_each = jax.shard_map(iterate, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    for shape, numbers in by_shape.items():
        stack = jnp.stack([oriented(matrices[number], shape) for number in numbers])
        stack = on_each(jnp.pad(stack, ((0, -len(numbers) % mesh.size), (0, 0), (0, 0))))
        for place, number in enumerate(numbers):
            matrices[number] = oriented(stack[place], matrices[number].shape)
    return jax.tree.unflatten(tree, matrices)
