"""The paper's step against transformers 4.57's Flax BERT, by the TPU compiler's estimates.

    python benchmarks/tpu_step.py [--tpu v2-8 v3-8]

Nothing runs on a TPU. Each figure is for one core and one step, and each takes minutes to compile.
"""

import argparse

import jax
import jax.numpy as jnp
import optax
import transformers
from jax.sharding import NamedSharding

from bert_flax.engine.mesh import BY_EXAMPLE, EVERYWHERE
from bert_flax.engine.step import decay_mask
from bert_flax.pretraining.config import BertConfig
from bert_flax.pretraining.cost import estimate, peak_bytes
from bert_flax.pretraining.objective import Steps
from bert_flax.pretraining.plan import absent_tpu

PIECES = 50_000
PHASE_ON = {"v2-8": 0, "v3-8": 1}  # as in the paper


def peer(mesh, phase):
    """Data-parallel with AdamW. Its attention dropout draws one mask for the whole batch."""
    config = transformers.BertConfig(PIECES)
    model = transformers.FlaxBertForPreTraining(config, dtype=jnp.bfloat16, _do_init=False)
    optimizer = optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.adamw(1e-4, eps=1e-6, weight_decay=0.01, mask=decay_mask),
    )

    def step(params, state, ids, segments, present, labels, is_random, key):
        def loss(params):
            mlm, nsp = model(
                ids, present, segments, params=params, dropout_rng=key, train=True
            ).values()
            entropy = optax.softmax_cross_entropy
            per_piece = entropy(mlm, jax.nn.one_hot(labels, PIECES)) * (labels > 0)
            return (
                per_piece.sum() / (labels > 0).sum()
                + entropy(nsp, jax.nn.one_hot(is_random, 2)).mean()
            )

        value, gradients = jax.value_and_grad(loss)(params)
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state, value

    def abstract(tree, spec):
        sharding = NamedSharding(mesh, spec)
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), tree
        )

    params = model.params_shape_tree
    params, state, key = abstract(
        (params, jax.eval_shape(optimizer.init, params), jax.random.PRNGKey(0)), EVERYWHERE
    )
    table = jnp.zeros((phase.batch_size, phase.length), jnp.int32)
    batch = abstract([table, table, table, table, table[:, 0]], BY_EXAMPLE)
    everywhere = NamedSharding(mesh, EVERYWHERE)
    return jax.jit(step, donate_argnums=(0, 1), out_shardings=everywhere).lower(
        params, state, *batch, key
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tpu", nargs="+", choices=PHASE_ON, default=PHASE_ON)
    for tpu in parser.parse_args().tpu:
        mesh, phase = absent_tpu(tpu), BertConfig().schedule()[PHASE_ON[tpu]]
        print(f"{tpu}, length {phase.length}")
        lowered = {"transformers": peer(mesh, phase)}
        for sharding in ("full", "data"):
            steps = Steps(BertConfig(sharding=sharding), PIECES, 0, mesh)
            lowered[f"sharding: {sharding}"] = steps.lower_update(phase)
        baseline = None
        for name, step in lowered.items():
            compiled = step.compile()
            found = estimate(compiled.as_text())
            baseline = baseline or found.estimated_cycles
            print(
                f"  {name:15} {found.estimated_cycles / 1e6:6.1f}M cycles "
                f"({baseline / found.estimated_cycles:.2f}× fewer), "
                f"peak {peak_bytes(compiled) / 2**30:.2f} GiB, "
                f"{found.bytes_accessed / 1e9:.1f} GB accessed, "
                f"{sum(found.collective_bytes.values()) / 1e9:.2f} GB in collectives; "
                f"no cycles for {found.left_out}",
                flush=True,
            )


if __name__ == "__main__":
    main()
