"""The ONNX graph of each family of encoders, against transformers and the Flax model."""

import dataclasses

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers

from bert_flax.files import Path
from tasks.data.task import Task
from tasks.inference import onnx_graph, onnx_session
from tasks.inference.bundle import read_model, write_model
from tasks.inference.model import Store
from tasks.inference.onnx_graph import Int8Graph
from tasks.kinds.example import Example
from tasks.systems import fine_tuned
from tasks.systems.encoder import BertSystem
from tasks.systems.system import Workspace
from tasks.systems.training import Trained

WORDS = ["ane", "bizi", "da", "etxe", "etxean", "daan", "."]
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS[:4], "##an", "."]
SMALL = {
    "vocab_size": len(PIECES),
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "max_position_embeddings": 40,
    "pad_token_id": 0,
}
CONFIGS = {
    "bert": transformers.BertConfig(hidden_act="gelu_new", **SMALL),
    "xlm-roberta": transformers.XLMRobertaConfig(type_vocab_size=1, **SMALL),
    "electra": transformers.ElectraConfig(embedding_size=6, **SMALL),
    "distilbert": transformers.DistilBertConfig(hidden_dim=24, activation="relu", **SMALL),
    "modernbert": transformers.ModernBertConfig(local_attention=4, **SMALL),
}


def random_model(config, folder):
    torch.manual_seed(0)
    model = transformers.AutoModelForMaskedLM.from_config(config)
    for name, weight in model.named_parameters():
        torch.nn.init.normal_(weight, "norm.weight" in name.lower(), 0.2)
    model.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(PIECES))
    transformers.BertTokenizerFast(folder / "vocab.txt").save_pretrained(folder)


def untrained(family, kind, folder):
    random_model(CONFIGS[family], folder)
    examples = [Example(("a",), (label,)) for label in "xyz"]
    task = Task("toy", kind, examples, examples, [])
    problem = BertSystem(type="bert", model=str(folder), length=32).training(task, Workspace(None))
    fitted = problem.finish(Trained(problem.initial(0), epoch=0, learning_rate=0, seed=0))
    fitted.params["classifier"]["kernel"] *= 30
    return fitted


def bundled(fitted, folder, sample=None):
    folder.mkdir()
    write_model(fitted.export(), Store(folder), sample)
    onnx.checker.check_model(folder / "model.onnx", full_check=not sample)
    return read_model(Store(folder)).logits


def with_rounding_noise(fitted):
    """Each matrix is off by as much as rounding it to 7 bits would put it."""
    random = np.random.default_rng(0)

    def noisy(weight):
        step = abs(weight).max(axis=0) / 64 * (weight.ndim == 2)
        return weight + step * random.uniform(-0.5, 0.5, weight.shape)

    encoder = jax.tree.map(noisy, jax.device_get(fitted.params["encoder"]))
    return dataclasses.replace(fitted, params=fitted.params | {"encoder": encoder})


def sentences(count, longest):
    random = np.random.default_rng(0)
    return [tuple(random.choice(WORDS, n).tolist()) for n in random.integers(1, longest, count)]


@pytest.mark.parametrize("kind", ["classification", "tagging"])
@pytest.mark.parametrize("family", CONFIGS)
def test_the_logits_are_those_of_transformers(family, kind, tmp_path):
    fitted, inputs = untrained(family, kind, tmp_path), sentences(40, 14)
    if kind == "classification":
        inputs = [(" ".join(words[::2]), " ".join(words[1::2])) for words in inputs]
    fitted.save(Path(tmp_path / "export"))
    auto = "Token" if kind == "tagging" else "Sequence"
    theirs = getattr(transformers, f"AutoModelFor{auto}Classification")
    theirs, expected = theirs.from_pretrained(tmp_path / "export"), []
    for window in fitted.reading.windows(inputs):
        given = {"input_ids": torch.tensor([window.ids])}
        if family in ("bert", "electra"):
            given["token_type_ids"] = (torch.arange(len(window.ids)) >= window.second)[None].long()
        expected.append(theirs(**given).logits.detach().numpy().reshape(-1, 3)[window.places])
    expected = np.concatenate(expected)
    assert expected.std(axis=0).min() > 0.005

    found = np.concatenate(bundled(fitted, tmp_path / "float32")(inputs))
    np.testing.assert_allclose(found, expected, atol=1e-4)

    small = bundled(fitted, tmp_path / "int8", inputs[::2])
    rounded = np.concatenate(small(inputs))
    noisy = np.concatenate(bundled(with_rounding_noise(fitted), tmp_path / "noisy")(inputs))
    assert 0 < np.linalg.norm(rounded - expected) < 2 * np.linalg.norm(noisy - expected)
    alone = np.concatenate([small([one])[0] for one in inputs])
    np.testing.assert_allclose(alone, rounded, atol=1e-5)


def test_long_sentences_and_weights_in_a_file_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_graph, "_LARGEST_FILE", 1000)
    fitted, inputs = untrained("modernbert", "tagging", tmp_path), sentences(6, 90)
    found = bundled(fitted, tmp_path / "bundle")(inputs)
    assert (tmp_path / "bundle/model.onnx.data").stat().st_size > 40_000
    expected = fitted.logits(inputs)
    np.testing.assert_allclose(np.concatenate(found), np.concatenate(expected), atol=1e-4)


def integer_product(x, kernel, ranges):
    op = Int8Graph([ranges])
    given = op("Cast", op.input("x", "rows", "width"), to=onnx.TensorProto.FLOAT)
    op.output("y", *op.dense(given, {"kernel": kernel}), "rows", kernel.shape[1])
    return onnxruntime.InferenceSession(op.model.SerializeToString()).run(None, {"x": x})[0]


def test_the_largest_activations_times_the_largest_weights_do_not_saturate():
    x = np.array([[3] * 64, [0] * 64, [-500] * 64])
    found = integer_product(x, np.tile([1.0, -1.0], (64, 8)), np.ones(64))
    np.testing.assert_allclose(found, np.outer([3, 0, -500], [64, -64] * 8), rtol=1e-5)


def test_a_few_large_features_do_not_drown_the_rest():
    random, errors = np.random.default_rng(0), []
    sizes = np.where(np.arange(64) < 2, 50_000, 1000)
    x = (random.normal(size=(100, 64)) * sizes).astype(int)
    kernel = random.normal(size=(64, 16)) / sizes[:, None]
    for ranges in (abs(x).max(axis=0), abs(kernel).max(axis=1)):  # the second moves nothing
        errors.append(np.std(integer_product(x, kernel, ranges) - x @ kernel))
    assert errors[0] < errors[1] / 3


def test_batches_hold_each_window_once_and_little_padding():
    lengths = np.random.default_rng(0).geometric(0.03, 3000).clip(max=512)
    found = list(onnx_session.batches(lengths.tolist()))
    assert sorted(number for batch in found for number in batch) == list(range(3000))
    sizes = [len(batch) * lengths[batch].max() for batch in found]
    assert max(sizes) <= 2048 and sum(sizes) < 1.05 * lengths.sum() and len(found) < 150


def test_a_wide_teacher_labels_in_int8_unless_that_costs_it_on_dev(tmp_path, monkeypatch):
    teacher, inputs = untrained("bert", "tagging", tmp_path), sentences(40, 14)
    dev = list(map(Example, inputs, teacher.predict(inputs)))
    task = Task("toy", "tagging", dev, dev, [])
    assert fine_tuned.fastest_form(teacher, task) is teacher

    monkeypatch.setattr("tasks.systems.facts.NARROWEST", 32)
    form = fine_tuned.fastest_form(teacher, task)
    assert form is not teacher
    found = [np.concatenate([p.probabilities for p in m.decode(inputs)]) for m in (form, teacher)]
    assert 0 < np.abs(found[0] - found[1]).mean() < 0.01

    monkeypatch.setattr(onnx_graph, "_LARGEST_WEIGHT", 1)
    assert fine_tuned.fastest_form(teacher, task) is teacher
