"""Large tag sets and many classes: the same results, in the memory that the task needs."""

import tracemalloc

import jax
import numpy as np
import pytest

from bert_flax.files import Path
from tasks.data.task import Task
from tasks.inference.linear import SparseRows
from tasks.kinds.example import Example
from tasks.systems import heads, linear
from tasks.systems.perceptron import PerceptronSystem
from tasks.systems.system import Workspace


def test_sparse_rows_are_a_dense_table():
    random, dense = np.random.default_rng(0), np.zeros((40, 9), np.float32)
    table = SparseRows.from_dense(dense)
    for _ in range(200):
        rows, columns, amounts = (random.integers(top, size=12) for top in (39, 9, 5))
        table.add(rows, columns, amounts - 2)
        np.add.at(dense, (rows, columns), amounts - 2)
        words = random.integers(40, size=(5, 3))
        assert np.array_equal(table.sums(words, table.values), dense[words].sum(axis=1))
    assert len(table.values) < 2 * dense.size


def test_the_perceptron_keeps_no_table_of_features_by_tags():
    numbers = np.random.default_rng(0).integers(10_000, size=(250, 4))
    train = [Example(tuple(map(str, row)), tuple(map(str, row % 571))) for row in numbers]
    task = Task("feats", "tagging", train, train[:20], [])
    tracemalloc.start()
    fitted = PerceptronSystem(type="perceptron", epochs=2).fit(task, 0, Workspace(None))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * len(fitted.scorer.index.numbers) * len(task.labels)


def test_the_crfs_gradient_keeps_no_square_of_tags_for_each_word():
    batch, places, labels = 8, 64, 571
    emissions, tags = np.zeros((batch, places, labels), np.float32), np.zeros((batch, places), int)
    gradient = jax.grad(lambda *given: heads.negative_log_likelihood(*given).sum(), (0, 1))
    lowered = jax.jit(gradient).lower(
        np.zeros((labels + 1, labels + 1), np.float32), emissions, tags == 0, tags
    )
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 8 * 4 * batch * labels**2


@pytest.mark.parametrize("system", [linear.TfidfSystem, linear.SvmSystem])
def test_many_classes_are_fitted_one_by_one_and_pruned(system, monkeypatch, tmp_path):
    random, classes = np.random.default_rng(0), 30

    def example(label):
        words = [*(1000 * label + random.integers(6, size=3)), *random.integers(10**5, size=8)]
        return Example((" ".join(map(str, words)),), (str(label),))

    train, dev = ([example(n % classes) for n in range(size)] for size in (150, 120))
    task, inputs = Task("topic", "classification", train, dev, []), [e.inputs for e in dev]
    settings = system(type="tfidf" if system is linear.TfidfSystem else "svm", strengths=[3])
    joint = settings.fit(task, 0, Workspace(None))
    monkeypatch.setattr(system, "most_joint_weights", 0)
    monkeypatch.setattr(linear, "_KEPT_WEIGHTS", joint.weights.size // 4)
    monkeypatch.setattr(linear, "_TEXTS_AT_ONCE", 50)
    pruned = settings.fit(task, 0, Workspace(None))

    assert pruned.weights.nnz <= joint.weights.size // 4
    assert np.mean(np.array(pruned.predict(inputs)) == joint.predict(inputs)) > 0.9
    pruned.save(Path(tmp_path))
    assert settings.load(Path(tmp_path), None).predict(inputs) == pruned.predict(inputs)
