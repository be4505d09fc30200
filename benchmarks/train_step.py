"""One training step against transformers on PyTorch, on this machine's CPU or first GPU.

    python benchmarks/train_step.py          4×256 in float32, with 8,000 and 50,000 pieces
    python benchmarks/train_step.py --gpu    BERT-base in bfloat16, against SDPA and torch.compile

Both sides have dropout, clipping and AdamW. Each is timed in a process of its own, in turns.
On a CPU that has bfloat16, also try `--precision bfloat16`, from which PyTorch gains more.
"""

import argparse
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from bert_flax.data.batches import Batch
from bert_flax.pretraining.config import BertConfig


def random_batch(config, pieces):
    (phase,) = config.schedule()
    random = np.random.default_rng(0)
    batch = Batch.blank(phase.batch_size, phase.length, int(config.masking.budget(phase.length)))
    batch.groups[:] = batch.scored[:] = True
    batch.groups[0, -1] = False  # real batches have padding, so neither side may skip the mask
    batch.ids[:] = random.integers(5, pieces, batch.ids.shape)
    batch.targets[:] = random.integers(5, pieces, batch.targets.shape)
    order = random.random(batch.ids.shape).argsort(axis=1)
    batch.positions[:] = order[:, : batch.positions.shape[1]]
    return batch


def median_seconds(step, repeats):
    times = []
    for _ in range(3 + repeats):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times[3:])


def step_seconds(step, wait, gpu):
    """A GPU's steps are queued ten at a time, since training does not wait for each one either."""
    queued = 10 if gpu else 1

    def steps():
        for _ in range(queued):
            step()
        wait()

    return median_seconds(steps, 4) / queued


def ours(config, pieces, gpu):
    import jax

    from bert_flax.engine import hosts
    from bert_flax.engine.mesh import make_mesh
    from bert_flax.pretraining.objective import Steps

    if not gpu:
        jax.config.update("jax_platforms", "cpu")
    hosts.start("gpu" if gpu else "cpu", None)
    steps = Steps(config, pieces, 0, make_mesh(jax.devices()[:1]))
    update = steps.lower_update(config.schedule()[0]).compile()
    state, batch = steps.initial_state(), jax.device_put(random_batch(config, pieces))

    def step():
        nonlocal state
        state, _ = update(state, batch, np.int32(1))

    return step_seconds(step, lambda: jax.block_until_ready(state), gpu)


def peer(config, pieces, gpu):
    import torch
    import transformers

    shape, device = config.model, "cuda" if gpu else "cpu"
    settings = transformers.BertConfig(
        vocab_size=pieces,
        hidden_size=shape.hidden,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        intermediate_size=shape.inner,
        attn_implementation="sdpa",
    )
    model = transformers.BertForPreTraining(settings)
    model.to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, eps=1e-6, fused=True)
    forward = torch.compile(model) if gpu else model
    batch = random_batch(config, pieces)
    labels = np.full_like(batch.ids, -100)
    np.put_along_axis(labels, batch.positions, batch.targets, axis=1)
    arrays = {
        "input_ids": batch.ids,
        "token_type_ids": batch.segments,
        "attention_mask": batch.groups,
        "labels": labels,
        "next_sentence_label": batch.is_random,
    }
    inputs = {name: torch.tensor(array).long().to(device) for name, array in arrays.items()}

    def step():
        with torch.autocast(device, torch.bfloat16, enabled=gpu or config.precision == "bfloat16"):
            loss = forward(**inputs).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step_seconds(step, torch.cuda.synchronize if gpu else torch.cpu.synchronize, gpu)


def matrix_rate(gpu):
    """FLOP/s of one large product, which is the most that this device gives."""
    import jax
    import jax.numpy as jnp

    if not gpu:
        jax.config.update("jax_platforms", "cpu")
    size, dtype = (8192, jnp.bfloat16) if gpu else (2048, jnp.float32)
    matrix, product = jax.random.normal(jax.random.key(0), (size, size), dtype), jax.jit(jnp.dot)
    return 2 * size**3 / median_seconds(lambda: product(matrix, matrix).block_until_ready(), 10)


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main():
    from bert_flax.pretraining.cost import step_flops

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--precision", choices=("auto", "bfloat16"), default="auto")
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    gpu, small = arguments.gpu, {"layers": 4, "hidden": 256, "heads": 4}
    cases = [({}, 256, 128, 50_000), ({}, 64, 512, 50_000)]
    if not gpu:
        cases = [(small, 32, 128, 8_000), (small, 32, 128, 50_000)]

    best = apart(matrix_rate, gpu)
    print(f"matrix rate: {best / 1e9:,.0f} GFLOP/s")
    for model, size, length, pieces in cases:
        phases = [{"length": length, "steps": 100_000}]
        config = BertConfig(
            model=model, batch_size=size, phases=phases, precision=arguments.precision
        )
        turns = [
            [apart(side, config, pieces, gpu) for side in (ours, peer)]
            for _ in range(arguments.rounds)
        ]
        mine, theirs = np.min(turns, axis=0)
        share = step_flops(config, pieces, config.schedule()[0]) / mine / best
        print(
            f"batch {size}×{length}, {pieces:,} pieces: {size * length / mine:,.0f} positions/s "
            f"({share:.0%} of the matrix rate), PyTorch {size * length / theirs:,.0f}, "
            f"ratio {theirs / mine:.2f}"
        )


if __name__ == "__main__":
    main()
