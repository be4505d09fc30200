"""The optimiser: clipping, Adam or Muon, decoupled decay, and one schedule through all phases."""

import collections
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, PartitionSpec

from bert_flax.engine.mesh import AXIS
from bert_flax.engine.step import clip, decay_mask
from bert_flax.pretraining.config import BertConfig

# By their number. Three need coefficients of their own and a better start (Boissin et al. 2025).
_ITERATIONS: dict[int, dict[str, Any]] = {
    5: {},
    3: {
        "ns_coeffs": (
            (4.0848, -6.8946, 2.927),
            (3.7418, -5.5913, 2.3037),
            (2.8366, -3.0525, 1.2012),
        ),
        "preconditioning": "aol",
    },
}
_ADAM_SIZE = 0.2  # the root mean square of Adam's updates, which Muon's are given (Liu et al. 2025)


def learning_rate(config: BertConfig) -> optax.Schedule:
    """The schedule. As in the original BERT, the decay runs from step 0, under the warm-up."""
    optimizer, early = config.optimizer, config.embedding_steps
    steps = config.steps - early

    def choose(condition: Any, then: Any, otherwise: Any) -> Any:
        # Plain arithmetic, so that the log can ask with a Python number and wake no device.
        return condition * then + (1 - condition) * otherwise

    def main(done: Any) -> Any:
        rising = done / max(optimizer.warmup_steps, 1)
        falling = (steps - done) / min(optimizer.decay_steps or steps, steps)
        falling *= falling > 0  # a rehearsal may take more steps than a short run has
        shape = choose(done < optimizer.warmup_steps, rising, choose(falling > 1, 1, falling))
        return optimizer.learning_rate * shape

    if not (config.init and early):
        return main
    peak = config.init.embedding_learning_rate

    def first(done: Any) -> Any:
        # These steps have no warm-up. Without Adam's bias correction they would be up to six times
        # too long, and would undo the initialisation.
        beta1, beta2 = optimizer.beta1, optimizer.beta2
        correction = (1 - beta2 ** (done + 1)) ** 0.5 / (1 - beta1 ** (done + 1))
        return peak * (1 - done / early) * (1 if optimizer.bias_correction else correction)

    return lambda done: choose(done < early, first(done), main(done - early))


def build_optimizer(config: BertConfig, mesh: Mesh | None = None) -> optax.GradientTransformation:
    optimizer = config.optimizer
    adam = optax.scale_by_adam if optimizer.bias_correction else _uncorrected_adam
    direction = adam(optimizer.beta1, optimizer.beta2, optimizer.epsilon)
    if optimizer.type == "muon":
        for_matrices = muon(mesh, optimizer.momentum, optimizer.iterations)
        direction = optax.partition({"adam": direction, "muon": for_matrices}, _methods)
    return optax.chain(
        clip(optimizer.clip_norm),
        direction,
        optax.add_decayed_weights(optimizer.weight_decay, mask=decay_mask),
        optax.scale_by_learning_rate(learning_rate(config)),
    )


def _methods(params: Any) -> Any:
    def method(path: Any, _: Any) -> str:
        return "muon" if (path[0].key, path[-1].key) == ("encoder", "kernel") else "adam"

    return jax.tree.map_with_path(method, params)


def _uncorrected_adam(beta1: float, beta2: float, epsilon: float) -> optax.GradientTransformation:
    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        mu = optax.tree.update_moment(gradients, state.mu, beta1, 1)
        nu = optax.tree.update_moment(gradients, state.nu, beta2, 2)
        updates = jax.tree.map(lambda m, v: m / (jnp.sqrt(v) + epsilon), mu, nu)
        return updates, optax.ScaleByAdamState(state.count + 1, mu, nu)

    return optax.GradientTransformation(optax.scale_by_adam().init, update)


def muon(
    mesh: Mesh | None, momentum: float = 0.95, iterations: int = 5
) -> optax.GradientTransformation:
    """Muon (Jordan et al. 2024): momentum, made orthogonal by Newton-Schulz iterations.

    Its state is the same on any mesh. Several devices divide the matrices among them.
    """
    options = _ITERATIONS[iterations]
    without_momentum = _scale_by_muon(iterations, beta=0, nesterov=False, **options)

    def iterate(matrices: Any) -> Any:
        return without_momentum.update(matrices, without_momentum.init(matrices))[0]

    def finish(updates: Any, _: Any) -> Any:
        if mesh and (mesh.size > 1 or mesh.devices[0].platform == "gpu"):
            updates = _in_parallel(iterate, updates, mesh)  # one matrix is too little for a GPU
        else:
            updates = iterate(updates)
        return jax.tree.map(lambda matrix: _ADAM_SIZE * max(matrix.shape) ** 0.5 * matrix, updates)

    return optax.chain(_scale_by_muon(0, beta=momentum), optax.stateless(finish))


def _scale_by_muon(iterations: int, **options: Any) -> optax.GradientTransformation:
    def axes(updates: Any) -> Any:
        return jax.tree.map(lambda _: optax.contrib.MuonDimensionNumbers(-2, -1), updates)

    return optax.contrib.scale_by_muon(
        ns_steps=iterations, weight_dimension_numbers=axes, **options
    )


def _in_parallel(iterate: Callable[[Any], Any], updates: Any, mesh: Mesh) -> Any:
    """Run the iterations in parallel: stack matrices of one shape, and shard each stack."""
    matrices, tree = jax.tree.flatten(updates)
    by_shape = collections.defaultdict(list)
    for number, matrix in enumerate(matrices):
        by_shape[tuple(sorted(matrix.shape))].append(number)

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
