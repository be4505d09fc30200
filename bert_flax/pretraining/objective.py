"""Masked words and next sentences: the steps that train on them, and the held-out scores."""

import collections
import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Array

from bert_flax.data.batches import Batch, Examples, Layout, MaskingConfig
from bert_flax.data.samplers import connected_share, has_pairs
from bert_flax.data.store import TokenStore
from bert_flax.engine.hosts import gpu_tuning
from bert_flax.engine.mesh import AXIS, BY_EXAMPLE, EVERYWHERE, Sharding, place_batch, place_whole
from bert_flax.engine.step import Metrics, Objective, State, Step, cross_entropy
from bert_flax.model.blocks import Compute, Params
from bert_flax.model.dropout import dropout_key
from bert_flax.model.hardware import choose_compute
from bert_flax.model.pretraining import PreTraining, piece_logits
from bert_flax.pretraining.config import BertConfig, Phase
from bert_flax.pretraining.optimizer import build_optimizer
from bert_flax.vocab.tokenizer import Tokenizer

_TUNED_FROM = 20_000  # so many steps repay the search for a GPU's fastest kernels


@dataclasses.dataclass(frozen=True)
class MaskedLanguageModelling(Objective):
    """With `pairs`, next sentence prediction too."""

    model: PreTraining
    layout: Layout
    phase: Phase
    scored_pieces: int

    def counts(self, batch: Batch) -> Metrics:
        return {"masks": batch.scored.sum(), "tokens": (batch.groups > 0).sum()}

    def loss(
        self, params: Params, batch: Batch, counts: Metrics, key: Array
    ) -> tuple[Array, Metrics]:
        is_sampled = self.scored_pieces < self.model.vocab_size
        model = self.model.clone(has_logits=not is_sampled)
        mlm, nsp = _logits(model, params, batch, {"dropout": key})
        if is_sampled:
            losses = sampled_loss(
                model.compute, params, mlm, batch.targets, self.scored_pieces, key
            )
        else:
            losses = cross_entropy(mlm, batch.targets)
        masks = counts["masks"].clip(min=1)
        mlm_loss = (losses * batch.scored).sum() / masks
        if self.layout == "packed":
            return mlm_loss, {"loss": mlm_loss, "mlm_loss": mlm_loss}
        nsp_loss = cross_entropy(nsp, batch.is_random).sum() / self.phase.batch_size
        total = mlm_loss + nsp_loss
        # The NSP head may be new, and the embeddings must not be trained to suit it.
        minimised = mlm_loss if self.phase.only_embeddings else total
        return minimised, {"loss": total, "mlm_loss": mlm_loss, "nsp_loss": nsp_loss}

    def trainable(self, changes: Params) -> Params:
        def kept(path: Any, change: Array) -> Array:
            is_embedding = path[-1].key == "pieces" or [key.key for key in path] == ["mlm", "bias"]
            return change if is_embedding else jnp.zeros_like(change)

        return jax.tree.map_with_path(kept, changes) if self.phase.only_embeddings else changes


def sampled_loss(
    compute: Compute, params: Params, states: Array, targets: Array, count: int, key: Array
) -> Array:
    """Cross-entropy whose sum over the other pieces is estimated from `count` (Jean et al. 2015).

    They are drawn at even intervals, by the square root of their frequency as the bias has it.
    """
    pieces = params["encoder"]["embeddings"]["pieces"]
    bias = params["mlm"]["bias"].astype(jnp.float32)
    shares = jax.nn.softmax(jax.lax.stop_gradient(bias) / 2)
    points = (jax.random.uniform(key) + jnp.arange(count)) / count
    drawn = jnp.searchsorted(shares.cumsum(), points).clip(max=len(bias) - 1)
    corrected = bias[drawn] - jnp.log(count * shares[drawn])
    others = piece_logits(compute, states, pieces[drawn], corrected)
    others = jnp.where(targets[..., None] == drawn, -1e9, others)
    own = (states.astype(jnp.float32) * pieces[targets]).sum(axis=-1) + bias[targets]
    return jnp.logaddexp(own, jax.nn.logsumexp(others, axis=-1)) - own


class Steps:
    """The compiled functions of one run on one mesh."""

    def __init__(self, config: BertConfig, vocab_size: int, seed: int, mesh: Mesh) -> None:
        self.config, self.seed, self.mesh = config, seed, mesh
        device = mesh.devices[0]
        fused = False if config.model.attention_rate else config.fused_attention
        compute = choose_compute(device, config.precision, fused=fused, remat=config.remat)
        self.model = PreTraining(config.model, compute, vocab_size)
        self.optimizer = build_optimizer(config, mesh)
        params = jax.eval_shape(self.model.fresh, jax.random.key(seed))
        shapes = State(params, jax.eval_shape(self.optimizer.init, params))
        self._sharding = Sharding(mesh, params, config.sharding == "full", compute.dtype)
        self.abstract_state: State = self._sharding.abstract(shapes)
        self.shardings: State = jax.tree.map(lambda array: array.sharding, self.abstract_state)

    def initial_state(self, params: Params | None = None) -> State:
        """The initial training state, from `params` or from random weights."""
        if params is None:
            params = jax.device_get(self.model.fresh(jax.random.key(self.seed)))
        params = place_whole(params, self.abstract_state.params)
        begin = jax.jit(self.optimizer.init, out_shardings=self.shardings.optimizer)
        return State(params, begin(params))

    def trace_update(self, phase: Phase) -> jax.stages.Traced:
        """(state, batch, updates done) -> (state, metrics). The old state's buffers are donated."""
        scored = self.config.scored_pieces(self.model.vocab_size)
        objective = MaskedLanguageModelling(self.model, self.config.layout, phase, scored)
        step = Step(objective, self.optimizer, self._sharding, phase.accumulate)

        def update(state: State, batch: Batch, done: Array) -> tuple[State, Metrics]:
            return step(state, batch, dropout_key(self.seed), done)

        masks = int(self.config.masking.budget(phase.length))
        batch = Batch.blank(phase.batch_size, phase.length, masks, self.config.layout)
        everywhere = NamedSharding(self.mesh, EVERYWHERE)
        done = jax.ShapeDtypeStruct((), jnp.int32, sharding=everywhere)
        is_tuned = self.mesh.devices[0].platform == "gpu" and phase.end - phase.start >= _TUNED_FROM
        jitted = jax.jit(
            update,
            donate_argnums=0,
            out_shardings=(self.shardings, everywhere),
            compiler_options=gpu_tuning() if is_tuned else None,
        )
        return jitted.trace(self.abstract_state, self._abstract(batch), done)

    def lower_update(self, phase: Phase) -> jax.stages.Lowered:
        return self.trace_update(phase).lower()

    def lower_evaluate(self, like: Batch) -> jax.stages.Lowered:
        """(params, a batch of this shape) -> sums, without dropout."""
        takes = self._sharding.specs, BY_EXAMPLE
        evaluate = self._sharding.on_each_device(self._device_sums, takes, EVERYWHERE)
        return jax.jit(evaluate).lower(self.abstract_state.params, self._abstract(like))

    def _abstract(self, batch: Batch) -> Batch:
        rows = NamedSharding(self.mesh, BY_EXAMPLE)
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=rows), batch)

    def _device_sums(self, shards: Params, batch: Batch) -> Metrics:
        mlm, nsp = _logits(self.model, self._sharding.gather(shards), batch, {})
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


def _logits(model: PreTraining, params: Params, batch: Batch, keys: dict[str, Array]) -> Any:
    inputs = batch.ids, batch.segments, batch.groups, batch.positions
    return model.apply({"params": params}, *inputs, rngs=keys)


class HeldOut:
    """The same pairs and masks for every seed and recipe, so that their losses compare."""

    def __init__(self, steps: Steps, phase: Phase, store: TokenStore, tokenizer: Tokenizer) -> None:
        masking = MaskingConfig(whole_words=steps.config.masking.whole_words)
        # Pairs come only from documents of several sentences, so most of the text must be in those.
        is_fair = has_pairs(store) and connected_share(store) >= 0.5
        layout: Layout = "pairs" if is_fair else steps.config.layout
        self._examples = Examples(store, tokenizer, masking, phase.length, seed=0, layout=layout)
        self._mesh = steps.mesh
        self._size = phase.batch_size // phase.accumulate
        self._count = min(steps.config.held_out.examples, self._examples.epoch_size)
        self._evaluate = steps.lower_evaluate(self._examples.blank(self._size)).compile()

    def __call__(self, params: Params) -> dict[str, float]:
        sums: dict[str, float] = collections.defaultdict(float)
        for start in range(0, self._count, self._size):
            batch = place_batch(functools.partial(self._rows, start), self._size, self._mesh)
            for name, value in jax.device_get(self._evaluate(params, batch)).items():
                sums[name] += float(value)
        masks, examples = max(sums["masks"], 1), sums["examples"]
        scores = {
            "loss": sums["mlm_loss"] / masks,
            "mlm_loss": sums["mlm_loss"] / masks,
            "mlm_accuracy": 100 * sums["mlm_correct"] / masks,
        }
        if "nsp_loss" in sums:
            scores["nsp_loss"] = sums["nsp_loss"] / examples
            scores["nsp_accuracy"] = 100 * sums["nsp_correct"] / examples
            scores["loss"] += scores["nsp_loss"]
        return scores | {"examples": int(examples)}

    def _rows(self, start: int, first: int, count: int) -> Batch:
        batch = self._examples.batch(start + first, count)
        beyond = start + first + np.arange(count) >= self._count
        batch.groups[beyond] = batch.scored[beyond] = False
        return batch
