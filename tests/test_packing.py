import random

import jax
import numpy as np
import pytest

from bert_flax.model.blocks import Compute
from bert_flax.model.config import LocalAttentionConfig, ModelConfig
from tasks.inference.windows import Window
from tasks.systems.encoder_network import Collator, EncoderNetwork
from tasks.systems.heads import Crf, TextSoftmax
from tasks.systems.objective import Group, HeadObjective, Packing, cheapest_packing


def test_every_item_comes_once_in_a_row_with_room_for_it():
    rng = random.Random(0)
    for seed in range(100):
        lengths = np.array([rng.randint(2, 60) for _ in range(rng.randint(1, 90))])
        per_row = rng.randint(1, 5)
        size = per_row * rng.randint(1, 4)
        packing = Packing(lengths, size, per_row, ModelConfig(), passes=rng.randint(1, 3))
        for groups in (packing.by_length(), packing.shuffled(np.random.default_rng(seed))):
            groups = list(groups)
            assert len(groups) == len(packing) == -(-len(lengths) // size)
            assert sorted(np.concatenate([g.items for g in groups])) == list(range(len(lengths)))
            for group in groups:
                totals = np.bincount(np.arange(len(group.items)) // per_row, lengths[group.items])
                assert len(group.items) <= size and len(totals) <= group.rows
                assert totals.max() <= group.length


def test_sentences_of_usual_lengths_take_few_shapes_little_padding_and_new_neighbours():
    generator = np.random.default_rng(0)
    lengths = generator.lognormal(3.4, 0.5, 600).astype(int).clip(3, 128)
    batching = cheapest_packing(lengths, 8, ModelConfig(), passes=3)
    first, second = (list(batching.shuffled(generator)) for _ in range(2))
    assert len({(group.rows, group.length) for group in first + second}) <= 2
    assert sum(group.rows * group.length for group in first) < 1.1 * lengths.sum()
    assert not {frozenset(g.items) for g in first} & {frozenset(g.items) for g in second}


def test_texts_that_fill_their_rows_are_not_packed():
    batching = cheapest_packing([128] * 100, 16, ModelConfig(), passes=3)
    assert batching.per_row == 1 and {group.length for group in batching.by_length()} == {128}


@pytest.mark.parametrize("head", [TextSoftmax, Crf])
@pytest.mark.parametrize(
    "shape", [{}, {"type": "modernbert", "local_attention": LocalAttentionConfig(window=4)}]
)
def test_packed_rows_give_the_loss_and_gradients_of_a_row_for_each_text(shape, head):
    config = ModelConfig(layers=2, hidden=16, heads=2, positions=12, dropout=0, **shape)
    network = EncoderNetwork(config, Compute(), 30, 3, not head.labels_words)
    objective, generator = HeadObjective(network, head(("a", "b", "c"))), np.random.default_rng(0)
    windows = [
        Window(generator.integers(30, size=size).tolist(), [0], size // 2)
        for size in (12, 3, 7, 11, 5)
    ]
    if head.labels_words:
        windows = [w._replace(places=list(range(1, len(w.ids) - 1, 2))) for w in windows]
    labels = generator.integers(3, size=sum(len(window.places) for window in windows))

    def batch(rows, length, per_row):
        collator = Collator(config, head.reading(None, 12, None))
        group = Group(np.arange(len(windows)), rows, length)
        batch = collator.batch(windows, group, per_row)
        targets = np.zeros(batch.scored.shape, np.int32)
        targets[batch.scored] = labels
        return batch._replace(targets=targets)

    @jax.jit
    @jax.value_and_grad
    def loss(params, batch):
        return objective.loss(params, batch, objective.counts(batch), jax.random.key(0))[0]

    plain, packed = batch(5, 12, 1), batch(3, 24, 3)  # a row that is not full, and an empty one
    shapes = jax.eval_shape(network.init, jax.random.key(0), *plain.inputs)["params"]
    params = shapes | objective.head.init()
    params = jax.tree.map(lambda x: generator.normal(0, 0.4, x.shape).astype("f4"), params)
    found, expected = (jax.tree.leaves(loss(params, each)) for each in (packed, plain))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, equal_nan=False)
