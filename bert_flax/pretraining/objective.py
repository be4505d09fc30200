"""The training step. The trainer runs it, and `plan` compiles the same one for absent TPUs."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Array, Float, Int

from bert_flax.data.batches import Batch
from bert_flax.engine.mesh import (
    AXIS,
    BY_EXAMPLE,
    EVERYWHERE,
    place_whole,
    split_axis,
    weight_spec,
)
from bert_flax.model.blocks import Params
from bert_flax.model.dropout import dropout_key
from bert_flax.model.hardware import choose_compute
from bert_flax.model.pretraining import PreTraining
from bert_flax.pretraining.config import BertConfig, Phase
from bert_flax.pretraining.optimizer import build_optimizer

Metrics = dict[str, Array]


class State(NamedTuple):
    params: Params
    optimizer: Any


def cross_entropy(
    logits: Float[Array, "*items classes"], labels: Int[Array, "*items"]
) -> Float[Array, "*items"]:
    """Picks the label's logit by comparison: the gradient of a look-up would be a scatter."""
    is_label = labels[..., None] == jnp.arange(logits.shape[-1])
    return jax.nn.logsumexp(logits, axis=-1) - jnp.where(is_label, logits, 0).sum(axis=-1)


class Steps:
    """The compiled functions of one run on one mesh."""

    def __init__(self, config: BertConfig, vocab_size: int, seed: int, mesh: Mesh) -> None:
        self.config, self.seed, self.mesh = config, seed, mesh
        device, wanted = mesh.devices[0], config.fused_attention
        fused = device.platform == "tpu" if wanted is None else wanted
        fused &= not config.model.attention_rate
        compute = choose_compute(device, config.precision, fused=fused, remat=config.remat)
        self.model = PreTraining(config.model, compute, vocab_size)
        self.optimizer = build_optimizer(config)
        self._shares = mesh.size if config.sharding == "full" else 1

        def placed(array: Any) -> jax.ShapeDtypeStruct:
            sharding = NamedSharding(mesh, weight_spec(array.shape, self._shares))
            return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)

        self.abstract_state: State = jax.tree.map(placed, jax.eval_shape(self._fresh_state))
        self.shardings: State = jax.tree.map(lambda array: array.sharding, self.abstract_state)
        self._specs = jax.tree.map(lambda sharding: sharding.spec, self.shardings.params)

    def initial_state(self, params: Params | None = None) -> State:
        """Around these weights, or else random ones."""
        if params is None:
            return jax.jit(self._fresh_state, out_shardings=self.shardings)()
        params = place_whole(params, self.abstract_state.params)
        begin = jax.jit(self.optimizer.init, out_shardings=self.shardings.optimizer)
        return State(params, begin(params))

    def lower_update(self, phase: Phase) -> jax.stages.Lowered:
        """(state, batch, updates done) -> (state, metrics). The old state is used up."""
        everywhere, masks = NamedSharding(self.mesh, EVERYWHERE), self.config.masking.budget
        batch = Batch.blank(
            phase.batch_size, phase.length, int(masks(phase.length)), self.config.layout
        )
        done = jax.ShapeDtypeStruct((), jnp.int32, sharding=everywhere)
        update = functools.partial(self._update, phase)
        jitted = jax.jit(update, donate_argnums=0, out_shardings=(self.shardings, everywhere))
        return jitted.lower(self.abstract_state, self._abstract(batch), done)

    def lower_evaluate(self, like: Batch) -> jax.stages.Lowered:
        """(params, a batch of this shape) -> sums, without dropout."""
        evaluate = self._on_each_device(self._device_sums, (self._specs, BY_EXAMPLE), EVERYWHERE)
        return jax.jit(evaluate).lower(self.abstract_state.params, self._abstract(like))

    def _fresh_state(self) -> State:
        params = self.model.fresh(jax.random.key(self.seed))
        return State(params, self.optimizer.init(params))

    def _abstract(self, batch: Batch) -> Batch:
        rows = NamedSharding(self.mesh, BY_EXAMPLE)
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=rows), batch)

    def _on_each_device(self, function: Any, takes: Any, gives: Any) -> Any:
        # By hand, not by the partitioner, which would draw the whole batch's dropout on each core.
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=takes, out_specs=gives, check_vma=False
        )

    def _update(
        self, phase: Phase, state: State, batch: Batch, done: Array
    ) -> tuple[State, Metrics]:
        gradients, metrics = self._on_each_device(
            functools.partial(self._device_gradients, phase),
            (self._specs, BY_EXAMPLE, EVERYWHERE),
            (self._specs, EVERYWHERE),
        )(state.params, batch, done)
        updates, optimizer = self.optimizer.update(gradients, state.optimizer, state.params)
        updates = _of_trained(phase, updates)  # or the others would still decay
        metrics["gradient_norm"] = optax.tree.norm(gradients)
        return State(optax.apply_updates(state.params, updates), optimizer), metrics

    def _device_gradients(
        self, phase: Phase, shares: Params, batch: Batch, done: Array
    ) -> tuple[Params, Metrics]:
        params, passes = self._gather(shares), phase.accumulate
        key = jax.random.fold_in(dropout_key(self.seed), done)
        keys = jax.random.split(jax.random.fold_in(key, jax.lax.axis_index(AXIS)), passes)
        # Every part is divided by the whole batch's counts, so the parts add up to its mean.
        masks, tokens = jax.lax.psum((batch.scored.sum(), (batch.groups > 0).sum()), AXIS)
        examples = len(batch.ids) * self.mesh.size

        def loss(params: Params, part: Batch, key: Array) -> tuple[Array, Metrics]:
            mlm, nsp = self._apply(params, part, {"dropout": key})
            mlm_loss = (cross_entropy(mlm, part.targets) * part.scored).sum() / masks.clip(min=1)
            if self.config.layout == "packed":
                return mlm_loss, {"loss": mlm_loss, "mlm_loss": mlm_loss}
            nsp_loss = cross_entropy(nsp, part.is_random).sum() / examples
            total = mlm_loss + nsp_loss
            # The NSP head may be new, and the embeddings must not be bent to suit it.
            aim = mlm_loss if phase.only_embeddings else total
            return aim, {"loss": total, "mlm_loss": mlm_loss, "nsp_loss": nsp_loss}

        def one_pass(part: Batch, key: Array) -> tuple[Params, Metrics]:
            gradients, metrics = jax.grad(loss, has_aux=True)(params, part, key)
            return optax.tree.cast((_of_trained(phase, gradients), metrics), jnp.float32)

        if passes == 1:
            gradients, metrics = one_pass(batch, keys[0])
        else:
            parts = jax.tree.map(lambda x: x.reshape(passes, -1, *x.shape[1:]), batch)
            zero = optax.tree.zeros_like(jax.eval_shape(one_pass, batch, keys[0]))
            (gradients, metrics), _ = jax.lax.scan(
                lambda total, x: (optax.tree.add(total, one_pass(*x)), None), zero, (parts, keys)
            )
        metrics = {**jax.lax.psum(metrics, AXIS), "tokens": tokens}
        return jax.tree.map(self._sum_to_share, gradients), metrics

    def _device_sums(self, shares: Params, batch: Batch) -> Metrics:
        mlm, nsp = self._apply(self._gather(shares), batch, {})
        real = batch.groups[:, 0] > 0  # the last batch is filled up with blank rows
        sums = {
            "masks": batch.scored,
            "mlm_loss": cross_entropy(mlm, batch.targets) * batch.scored,
            "mlm_correct": (mlm.argmax(-1) == batch.targets) & batch.scored,
            "examples": real,
        }
        if self.config.layout == "pairs":
            sums["nsp_loss"] = cross_entropy(nsp, batch.is_random) * real
            sums["nsp_correct"] = (nsp.argmax(-1) == batch.is_random) & real
        return jax.lax.psum(jax.tree.map(jnp.sum, sums), AXIS)

    def _apply(self, params: Params, batch: Batch, keys: dict[str, Array]) -> Any:
        inputs = batch.ids, batch.segments, batch.groups, batch.positions
        return self.model.apply({"params": params}, *inputs, rngs=keys)

    def _gather(self, shares: Params) -> Params:
        """Whole weights from the devices' shares. Kernels travel in the type they are used in."""

        def gather(path: Any, share: Array, whole: jax.ShapeDtypeStruct) -> Array:
            if path[-1].key == "kernel":
                share = share.astype(self.model.compute.dtype)
            axis = split_axis(whole.shape, self._shares)
            return share if axis is None else jax.lax.all_gather(share, AXIS, axis=axis, tiled=True)

        return jax.tree.map_with_path(gather, shares, self.abstract_state.params)

    def _sum_to_share(self, gradient: Array) -> Array:
        axis = split_axis(gradient.shape, self._shares)
        if axis is None:
            return jax.lax.psum(gradient, AXIS)
        return jax.lax.psum_scatter(gradient, AXIS, scatter_dimension=axis, tiled=True)


def _of_trained(phase: Phase, changes: Params) -> Params:
    """Zeros for the weights that this phase leaves alone, so the compiler drops their work."""

    def kept(path: Any, change: Array) -> Array:
        is_embedding = path[-1].key == "pieces" or [key.key for key in path] == ["mlm", "bias"]
        return change if is_embedding else jnp.zeros_like(change)

    return jax.tree.map_with_path(kept, changes) if phase.only_embeddings else changes
