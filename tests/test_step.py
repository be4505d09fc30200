import jax
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict

from bert_flax.data.batches import Batch
from bert_flax.engine.mesh import make_mesh, place_batch
from bert_flax.pretraining.config import BertConfig, OptimizerConfig
from bert_flax.pretraining.objective import Steps
from bert_flax.pretraining.optimizer import build_optimizer, learning_rate


def uneven_batch():
    """Rows have 1 or 9 masks, so a mean of each device's or pass's means would be wrong."""
    rng = np.random.default_rng(0)
    batch = Batch.blank(16, 60, 9)
    batch.ids[:] = rng.integers(5, 48, batch.ids.shape)
    batch.groups[:] = np.arange(60) < rng.integers(20, 61, (16, 1))
    batch.positions[:] = np.arange(1, 10)
    batch.targets[:] = rng.integers(5, 48, batch.targets.shape)
    batch.scored[:] = np.arange(9) < np.where(np.arange(16) % 3, 1, 9)[:, None]
    batch.is_random[:] = rng.integers(0, 2, 16)
    return batch


def make_steps(devices, dropout=0.0, **settings):
    config = BertConfig(
        model={"layers": 1, "hidden": 16, "heads": 2, "positions": 60, "dropout": dropout},
        batch_size=16,
        phases=[{"length": 60, "steps": 10}],
        optimizer={"learning_rate": 1e-3, "warmup_steps": 0},
        **settings,
    )
    return Steps(config, 48, 0, make_mesh(jax.devices()[:devices]))


def two_updates(steps):
    update = steps.lower_update(steps.config.schedule()[0]).compile()
    whole = uneven_batch()
    batch = place_batch(
        lambda first, n: Batch(*(x[first : first + n] for x in whole)), 16, steps.mesh
    )
    before = steps.initial_state()
    state, _ = update(before, batch, np.int32(0))
    assert all(x.is_deleted() for x in jax.tree.leaves(before))
    return update(state, batch, np.int32(1))


@pytest.fixture(scope="module")
def undivided():
    return two_updates(make_steps(1))


@pytest.mark.parametrize(
    ("devices", "settings"),
    [(8, {}), (8, {"sharding": "data", "accumulate": 2}), (1, {"accumulate": 4, "remat": True})],
)
def test_how_the_work_is_divided_changes_nothing(undivided, several_devices, devices, settings):
    state, metrics = two_updates(make_steps(devices, **settings))
    expected_state, expected_metrics = undivided
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), metrics, expected_metrics
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), state, expected_state)
    pieces = state.params["encoder"]["embeddings"]["pieces"]
    rows = 48 // devices if settings.get("sharding", "full") == "full" else 48
    assert pieces.addressable_shards[0].data.shape == (rows, 16)


def test_recomputing_repeats_the_dropout(undivided):
    plain, recomputed = (two_updates(make_steps(1, 0.1, remat=remat)) for remat in (False, True))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), plain, recomputed)
    assert plain[1]["loss"] != undivided[1]["loss"]


def test_with_zero_gradients_only_kernels_and_embeddings_shrink():
    steps = make_steps(1)
    params = jax.tree.map(lambda x: np.ones(x.shape, x.dtype), steps.abstract_state.params)
    zero = jax.tree.map(np.zeros_like, params)
    updates, _ = jax.jit(steps.optimizer.update)(zero, steps.optimizer.init(params), params)
    for path, update in flatten_dict(updates).items():
        expected = 0 if path[-1] in ("bias", "scale") else -1e-3 * 0.01
        np.testing.assert_allclose(update, expected, rtol=1e-6, err_msg=str(path))


def test_the_papers_schedule():
    rate = learning_rate(BertConfig())
    found = [rate(done) for done in (0, 5000, 10_000, 900_000, 1_000_000)]
    assert found == pytest.approx([0, 5e-5, 9.9e-5, 1e-5, 0])


def test_the_update_is_the_original_adam():
    optimizer = build_optimizer(
        make_steps(1).config.model_copy(
            update={"optimizer": OptimizerConfig(learning_rate=0.1, warmup_steps=0)}
        )
    )
    rng = np.random.default_rng(0)
    ours = expected = rng.normal(size=(3, 4))
    state, mean, square = optimizer.init(ours), 0, 0
    for done, scale in enumerate([10, 0.01, 3]):
        gradient = scale * rng.normal(size=(3, 4))
        update, state = optimizer.update(gradient, state, ours)
        ours = optax.apply_updates(ours, update)
        gradient /= max(1, np.linalg.norm(gradient))
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        expected = expected - 0.1 * (1 - done / 10) * (
            mean / (square**0.5 + 1e-6) + 0.01 * expected
        )
    np.testing.assert_allclose(ours, expected, atol=1e-5)
