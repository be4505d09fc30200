import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas import tpu as pallas_tpu

from bert_flax.model.attention import Sight, attend
from bert_flax.model.blocks import Compute
from bert_flax.model.config import ModelConfig
from bert_flax.model.dropout import Dropout, dropout_key, survival, survivors
from bert_flax.model.pretraining import PreTraining
from bert_flax.model.rounded import rounded_product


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
            weights *= survivors(dropout, rate, weights.shape).swapaxes(2, 3) / survival(rate)
        return jnp.einsum("bhqk,bkhw->bqhw", weights, value)

    ours = value_and_gradients(
        lambda *x: attend(*x, Sight(present), "plain", rate, dropout), arrays, probe
    )
    expected = value_and_gradients(textbook, arrays, probe)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), ours, expected)


@pytest.mark.parametrize("packed", [False, True])
def test_the_pallas_kernel_gives_the_same_when_interpreted(packed):
    arrays, present, probe = heads(128, 64)
    present = present * (1 + np.arange(128) // 50) if packed else present
    plain = value_and_gradients(
        lambda *x: attend(*x, Sight(present), "plain", 0, None), arrays, probe
    )
    with pallas_tpu.force_tpu_interpret_mode():
        fused = value_and_gradients(
            lambda *x: attend(*x, Sight(present), "pallas", 0, None), arrays, probe
        )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), fused, plain)


def test_dropout_decisions_are_independent():
    keys = [jax.random.fold_in(dropout_key(0), number) for number in range(2)]
    first, second = (np.asarray(~survivors(key, 0.1, (16, 4, 128, 128))) for key in keys)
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
    rounded = [jnp.asarray(own, jnp.bfloat16).astype(jnp.float32) for own in (x, kernel, probe)]
    result, pull = jax.vjp(rounded_product, jnp.asarray(x), jnp.asarray(kernel))
    expected, plain_pull = jax.vjp(jnp.matmul, *rounded[:2])
    pairs = zip(
        (result, *pull(jnp.asarray(probe))), (expected, *plain_pull(rounded[2])), strict=True
    )
    for ours, plain in pairs:
        np.testing.assert_allclose(ours, plain, atol=1e-5, strict=True)


@pytest.mark.parametrize("compute", [Compute(jnp.bfloat16), Compute(rounded=True)])
def test_bfloat16_keeps_float32_where_it_matters_and_survives_an_empty_row(compute):
    config = ModelConfig(layers=2, hidden=32, heads=2, positions=8)
    exact, rough = (PreTraining(config, own, 50) for own in (Compute(), compute))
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
