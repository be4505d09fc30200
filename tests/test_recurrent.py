import dataclasses
import itertools
import random

import jax
import numpy as np
import pytest
import scipy.special
import torch

from bert_flax.files import Path
from bert_flax.plateau import count_plateaus
from tasks.data.task import Task
from tasks.kinds import KINDS
from tasks.kinds.example import Example
from tasks.systems import heads, recurrent_fit
from tasks.systems.lstm import BiLSTM, pool
from tasks.systems.neural import NamedEmbedder
from tasks.systems.objective import Batching
from tasks.systems.recurrent import RecurrentSystem
from tasks.systems.system import Workspace
from tasks.systems.training import Annealing

WORDS = ["Ane", "Bilbo", "eta", "da", "Goñi"]


def test_the_crf_against_enumerating_every_path():
    generator = np.random.default_rng(0)
    scored = np.array(list(itertools.product([True, False], repeat=4)))
    transitions, emissions = 2 * generator.normal(size=(4, 4)), generator.normal(size=(16, 4, 3))
    tags = generator.integers(3, size=(16, 4))
    losses = jax.jit(heads.negative_log_likelihood)(transitions, emissions, scored, tags)
    for row, mask in enumerate(scored):
        totals = {
            path: sum(transitions[a, b] for a, b in itertools.pairwise([3, *path, 3]))
            + sum(own[tag] for own, tag in zip(emissions[row, mask], path, strict=True))
            for path in itertools.product(range(3), repeat=mask.sum())
        }
        expected = scipy.special.logsumexp(list(totals.values())) - totals[tuple(tags[row, mask])]
        assert losses[row] == pytest.approx(expected, abs=1e-4)


def lstm_weights(theirs, read):
    """What `read` gives for each weight of a PyTorch LSTM, under our names."""
    found = {}
    for name, end in (("forward", "l0"), ("backward", "l0_reverse")):
        own = {
            key: read(getattr(theirs, f"{key}_{end}")).numpy().T.copy()
            for key in ("weight_ih", "weight_hh", "bias_ih")
        }
        found[f"{name}_input"] = {"kernel": own["weight_ih"], "bias": own["bias_ih"]}
        found[f"{name}_state"] = own["weight_hh"]
    return found


def add_second_biases(params, theirs):
    params["forward_input"]["bias"] += theirs.bias_hh_l0.detach().numpy()
    params["backward_input"]["bias"] += theirs.bias_hh_l0_reverse.detach().numpy()


def test_the_lstm_and_its_gradients_are_pytorchs():
    torch.manual_seed(0)
    theirs, lengths = torch.nn.LSTM(3, 4, bidirectional=True), [5, 3, 1]
    x, weight = torch.randn(5, 3, 3, requires_grad=True), torch.randn(5, 3, 8)
    states, _ = theirs(torch.nn.utils.rnn.pack_padded_sequence(x, lengths))
    states = torch.nn.utils.rnn.pad_packed_sequence(states)[0]
    (states * weight).sum().backward()

    params = lstm_weights(theirs, torch.detach)
    add_second_biases(params, theirs)
    present = np.arange(5)[:, None] < lengths

    def both(params, x):
        ours, pull = jax.vjp(lambda p, x: BiLSTM(4).apply({"params": p}, x, present), params, x)
        return ours, pull(weight.numpy())

    ours = jax.jit(both)(params, x.detach().numpy())
    expected = states.detach().numpy(), (lstm_weights(theirs, lambda p: p.grad), x.grad.numpy())
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), ours, expected)


@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_pooling_leaves_out_the_padding(pooling):
    lengths = [5, 2, 1, 0]
    present = np.arange(5)[:, None] < lengths
    states = np.random.default_rng(0).uniform(-1, 1, (5, 4, 6)) * present[..., None]
    pooled = pool(states, present, pooling)
    for row, length in enumerate(lengths[:-1]):
        expected = getattr(np, pooling)(states[:length, row], axis=0)
        np.testing.assert_allclose(pooled[row], expected, atol=1e-6)
    assert np.isfinite(pooled[-1]).all()


def test_the_rate_halves_as_pytorchs_and_training_ends_after_ten_halvings():
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
    theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", 0.5, 3, threshold=0)
    ours, rng, scores = Annealing(150, 32, 0.1, 3), random.Random(0), []
    while not ours.has_ended(scores):
        assert ours.rate(0, 1, scores) == pytest.approx(optimizer.param_groups[0]["lr"])
        scores.append(rng.random())
        theirs.step(scores[-1])
    assert ours.rate(0, 1, scores) == 0.1 / 2**10
    assert ours.rate(0, 1, [50] * 20) == 0.1  # it has not begun to learn


def test_a_gain_below_the_threshold_is_a_plateau_as_in_pytorch():
    optimizer, scores = torch.optim.SGD([torch.zeros(1)], 20), []
    theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.25, patience=2)
    for loss in 2 - np.random.default_rng(0).normal(5e-5, 1e-4, 40).cumsum():
        theirs.step(loss)
        scores.append(-loss)
        assert 20 * 0.25 ** count_plateaus(scores, 2, 1e-4) == optimizer.param_groups[0]["lr"]
    assert count_plateaus(scores, 2, 1e-4) > count_plateaus(scores, 2)


def test_batches_hold_every_item_once_in_few_shapes():
    generator = np.random.default_rng(0)
    lengths = generator.geometric(1 / 15, 3000).clip(max=100)
    padding = {}
    for passes, most_shapes in ((1, 2), (100, 8)):
        batching = Batching(lengths, 32, limit=100, weights=10**6, passes=passes)
        for groups in map(list, (batching.shuffled(generator), batching.by_length())):
            assert sorted(np.concatenate([group.items for group in groups])) == list(range(3000))
            assert all(lengths[group.items].max() <= group.length <= 100 for group in groups)
            assert len({group.length for group in groups}) <= most_shapes
            padding[passes] = sum(group.rows * group.length for group in groups) - lengths.sum()
    assert padding[100] < padding[1] / 4  # a longer run earns more shapes


class Contextual:
    """A word's own unit vector, and how far into its sentence it is."""

    width, calls = len(WORDS) + 1, 0

    def embed(self, sentences):
        self.calls += 1
        for words in sentences:
            yield np.array([[*(w == v for v in WORDS), at / 4] for at, w in enumerate(words)], "f4")

    def knows(self, word):
        return word in WORDS


class Toy(RecurrentSystem):
    def embedders(self, run):
        return [NamedEmbedder("toy", Contextual(), pooled=True)]


def tagged(words):
    """A name goes on from the one before, which only the context can tell."""
    is_name = [word.istitle() for word in words]
    pairs = itertools.pairwise([False, *is_name])
    return Example(words, tuple("O" if not now else "I-X" if was else "B-X" for was, now in pairs))


def classed(words):
    return Example((" ".join(words),), ("named" if "Bilbo" in words else "other",))


def examples(label, count, seed):
    rng = random.Random(seed)
    return [label(tuple(rng.choices(WORDS, k=rng.randint(1, 6)))) for _ in range(count)]


@pytest.fixture(scope="module", params=[("entities", tagged), ("classification", classed)])
def fitted(request, tmp_path_factory):
    kind, label = request.param
    task = Task(kind, KINDS[kind], examples(label, 320, 0), examples(label, 32, 1), [])
    system = Toy(hidden=16, epochs=12, batch_size=32, length=16)
    workspace = Workspace(Path(tmp_path_factory.mktemp("run")))
    yield system.fit(task, 0, workspace), system, task, workspace, label


def test_both_heads_learn_and_compute_their_vectors_once(fitted):
    first, system, task, workspace, label = fitted
    inputs, gold = zip(*examples(label, 60, 2), strict=True)
    again, other = (system.fit(task, seed, workspace) for seed in (0, 1))
    for one in (first, other):
        assert np.mean([a == b for a, b in zip(one.predict(inputs), gold, strict=True)]) > 0.9
    assert first.reader.parts[0].embedder.calls == 3  # train, dev and test
    kernels = [one.params["classifier"]["kernel"] for one in (first, again, other)]
    assert np.array_equal(*kernels[:2]) and not np.allclose(*kernels[1:])


def test_predictions_depend_on_no_earlier_call_batch_size_reload_or_disk(
    fitted, tmp_path, monkeypatch
):
    first, system, task, workspace, label = fitted
    inputs = [example.inputs for example in examples(label, 40, 3)]
    inputs += [label(("Berria", "da") * 20).inputs, ("",)]
    predicted = first.predict(inputs)
    assert not task.kind.labels_words or list(map(len, predicted)) == list(map(len, inputs))
    first.predict([example.inputs for example in task.dev])
    singly = dataclasses.replace(first, batch_size=1)
    assert singly.predict(inputs) == first.predict(inputs) == predicted
    first.save(Path(tmp_path))
    monkeypatch.setattr(recurrent_fit, "LARGEST_IN_MEMORY", 0)
    assert system.load(Path(tmp_path), workspace).predict(inputs) == predicted
    assert first.describe([("Berria", "da")])["coverage"] == {"toy": 50}


class Faint(Contextual):
    """Features that hardly vary, as a small character model's do. The last is constant."""

    def embed(self, sentences):
        return (0.5 + np.float32([1e-3] * len(WORDS) + [0]) * v for v in super().embed(sentences))


class FaintToy(RecurrentSystem):
    def embedders(self, run):
        return [NamedEmbedder("faint", Faint())]


def test_a_standardising_classifier_learns_from_faint_features_and_reloads(tmp_path, monkeypatch):
    monkeypatch.setattr(recurrent_fit, "_ROWS_AT_ONCE", 100)
    train, dev = examples(classed, 320, 0), examples(classed, 32, 1)
    task, workspace = Task("a", KINDS["classification"], train, dev, []), Workspace(Path(tmp_path))
    settings = {"hidden": 16, "epochs": 12, "batch_size": 32, "length": 16}
    system = FaintToy(standardise=True, pooling="mean", optimizer="adam", **settings)
    inputs, gold = zip(*examples(classed, 60, 2), strict=True)
    fitted = system.fit(task, 0, workspace)
    fitted.save(Path(tmp_path))
    predicted = fitted.predict(inputs)
    assert system.load(Path(tmp_path), workspace).predict(inputs) == predicted
    assert task.kind.headline(gold, predicted) > 90

    rows = np.concatenate(
        list(Faint().embed([one.inputs[0].split() for one in train])), dtype=float
    )
    kept = fitted.params["standardiser"]  # training has left them alone
    np.testing.assert_allclose(kept["mean"], rows.mean(axis=0), rtol=1e-6)
    np.testing.assert_allclose(kept["deviation"], [*rows.std(axis=0)[:-1], 1], rtol=1e-3)
