import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas import tpu as pallas_tpu

from bert_flax.model.attention import AttentionMask, attend
from bert_flax.model.blocks import Compute
from bert_flax.model.config import ModelConfig
from bert_flax.model.dropout import Dropout, dropout_key, keep_mask, keep_probability
from bert_flax.model.hardware import choose_compute
from bert_flax.model.pretraining import PreTraining
from bert_flax.model.products import cpu_product, wide_product


def heads(length, width=8):
    query, key, value, probe = np.random.default_rng(0).normal(size=(4, 2, length, 2, width))
    present = np.arange(length) < np.array([[length], [length // 2]])
    return (query, key, value), present, probe * present[..., None, None]


def value_and_gradients(function, arrays, probe):
    def weighted(arrays):
        return (function(*arrays) * probe).sum()

    return jax.jit(jax.value_and_grad(weighted))(arrays)


@pytest.mark.parametrize("rate", [0, 0.3])
def test_attention_and_its_gradient_match_the_textbook(rate):
    arrays, present, probe = heads(12)
    dropout = dropout_key(0) if rate else None

    def textbook(query, key, value):
        scores = jnp.einsum("bqhw,bkhw->bhqk", query, key) / np.sqrt(8)
        weights = jax.nn.softmax(scores, where=present[:, None, None, :])
        if rate:
            weights *= keep_mask(dropout, rate, weights.shape).swapaxes(2, 3) / keep_probability(
                rate
            )
        return jnp.einsum("bhqk,bkhw->bqhw", weights, value)

    ours = value_and_gradients(
        lambda *x: attend(*x, AttentionMask(present), "plain", rate, dropout), arrays, probe
    )
    expected = value_and_gradients(textbook, arrays, probe)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), ours, expected)


@pytest.mark.parametrize("packed", [False, True])
def test_the_pallas_kernel_gives_the_same_when_interpreted(packed):
    arrays, present, probe = heads(128, 64)
    present = present * (1 + np.arange(128) // 50) if packed else present
    plain = value_and_gradients(
        lambda *x: attend(*x, AttentionMask(present), "plain", 0, None), arrays, probe
    )
    with pallas_tpu.force_tpu_interpret_mode():
        fused = value_and_gradients(
            lambda *x: attend(*x, AttentionMask(present), "pallas", 0, None), arrays, probe
        )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), fused, plain)


def test_dropout_decisions_are_independent():
    keys = [jax.random.fold_in(dropout_key(0), number) for number in range(2)]
    first, second = (np.asarray(~keep_mask(key, 0.1, (16, 4, 128, 128))) for key in keys)
    noise = 5 / np.sqrt(first.size)
    assert first.mean() == pytest.approx(0.1, abs=noise * 0.3)
    others = [second, *(np.roll(first, n, axis) for axis in range(4) for n in (1, 2, 3))]
    for other in others:
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < noise
    assert first.sum(axis=-1).var() == pytest.approx(128 * 0.1 * 0.9, rel=0.06)


def test_dropout_keeps_the_mean_and_needs_a_key():
    ones = jnp.ones(1_000_000)
    assert Dropout(0.1).apply({}, ones) is ones
    dropped = Dropout(0.1).apply({}, ones, rngs={"dropout": dropout_key(0)})
    assert dropped.mean() == pytest.approx(1, abs=0.002) and dropped.min() == 0


def test_bert_base_has_the_expected_size():
    shapes = jax.eval_shape(PreTraining(ModelConfig(), Compute(), 50_000).fresh, jax.random.key(0))
    assert sum(x.size for x in jax.tree.leaves(shapes)) == 125_085_010


def test_the_rounded_product_and_its_gradient_match_the_plain_one_on_rounded_numbers():
    random = np.random.default_rng(0)
    x, kernel, probe = (random.normal(size=shape) for shape in ((3, 5, 16), (16, 7), (3, 5, 7)))
    rounded = [jnp.asarray(array, jnp.bfloat16).astype(jnp.float32) for array in (x, kernel, probe)]
    result, pull = jax.vjp(
        functools.partial(cpu_product, jnp.bfloat16), jnp.asarray(x), jnp.asarray(kernel)
    )
    expected, plain_pull = jax.vjp(jnp.matmul, *rounded[:2])
    pairs = zip(
        (result, *pull(jnp.asarray(probe))), (expected, *plain_pull(rounded[2])), strict=True
    )
    for ours, plain in pairs:
        np.testing.assert_allclose(ours, plain, atol=1e-5, strict=True)


def test_an_accelerators_output_layer_multiplies_in_bfloat16_both_ways():
    x, kernel, probe = np.random.default_rng(0).normal(size=(3, 16, 16))
    rounded = [jnp.asarray(array, jnp.bfloat16) for array in (x, kernel)]
    _, gradients = value_and_gradients(wide_product, rounded, probe)
    for ours, exact in zip(gradients, (probe @ kernel.T, x.T @ probe), strict=True):
        assert np.linalg.norm(np.float32(ours) - exact) < 0.01 * np.linalg.norm(exact)
    program = jax.make_jaxpr(jax.grad(lambda *xs: wide_product(*xs).sum(), (0, 1)))(*rounded)
    products = [step for step in program.eqns if step.primitive.name == "dot_general"]
    assert {factor.aval.dtype.name for step in products for factor in step.invars} == {"bfloat16"}


def gpu(capability):
    return types.SimpleNamespace(platform="gpu", device_kind="", compute_capability=capability)


@pytest.mark.parametrize(
    ("capability", "fused", "precision", "kernel"),
    [
        ("7.5", True, "float32", "plain"),
        ("8.0", None, "bfloat16", "plain"),
        ("8.0", True, "bfloat16", "cudnn"),
        ("9.0", None, "bfloat16", "cudnn"),
        ("9.0", False, "bfloat16", "plain"),
    ],
)
def test_a_gpu_gets_what_it_is_known_to_run(capability, fused, precision, kernel):
    compute = choose_compute(gpu(capability), fused=fused)
    assert (compute.precision, compute.kernel) == (precision, kernel)


@pytest.mark.parametrize("compute", [choose_compute(gpu("8.0")), Compute(factors=jnp.bfloat16)])
def test_bfloat16_keeps_float32_where_it_matters_and_survives_an_empty_row(compute):
    config = ModelConfig(layers=2, hidden=32, heads=2, positions=8)
    exact, rough = (PreTraining(config, each, 50) for each in (Compute(), compute))
    params = jax.jit(rough.fresh)(jax.random.key(0))
    assert {x.dtype for x in jax.tree.leaves(params)} == {np.dtype("float32")}
    table = params["encoder"]["embeddings"]["pieces"]
    assert abs(table).max() <= 0.04 and table.std() == pytest.approx(0.0176, rel=0.05)

    ids = np.arange(16).reshape(2, 8)
    inputs = ids, ids * 0, ids < 8, ids[:, :2] % 8

    def outputs(model):
        def total(params):
            logits = model.apply({"params": params}, *inputs)
            return sum(jnp.sum(x**2) for x in logits), logits

        return jax.jit(jax.grad(total, has_aux=True))(params)

    gradients, logits = outputs(rough)
    assert all(
        x.dtype == jnp.float32 and np.isfinite(x).all()
        for x in jax.tree.leaves((gradients, logits))
    )
    assert 0 < abs(logits[0] - outputs(exact)[1][0]).max() <= 0.02


@pytest.mark.parametrize("shape", [(8, 1, 1), (8, 16, 1), (8, 1, 16), (24, 16, 7), (512, 64, 96)])
def test_the_rounded_gradient_is_the_same_however_devices_share_the_rows(shape, several_devices):
    """XLA has kernels for only some layouts of these types, and fails on the others as it runs."""
    rows, inputs, outputs = shape
    random = np.random.default_rng(0)
    x, kernel = (random.normal(size=size).astype("f4") for size in (shape[:2], (inputs, outputs)))
    mesh = jax.sharding.Mesh(jax.devices(), ("rows",))
    by_row = jax.P("rows")

    def gradients(x, kernel):
        return jax.grad(lambda *factors: cpu_product(jnp.bfloat16, *factors).sum(), (0, 1))(
            x, kernel
        )

    def summed(x, kernel):
        d_x, d_kernel = gradients(x, kernel)
        return d_x, jax.lax.psum(d_kernel, "rows")

    specs = by_row, jax.P()
    by_hand = jax.shard_map(summed, mesh=mesh, in_specs=specs, out_specs=specs, check_vma=False)
    whole, split = jax.jit(gradients)(x, kernel), jax.device_put(x, jax.NamedSharding(mesh, by_row))
    for function in (gradients, by_hand):
        for found, expected in zip(jax.jit(function)(split, kernel), whole, strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-6 * rows)
