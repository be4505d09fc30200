import dataclasses
import json
import random
import re

import jax
import numpy as np
import pytest
import torch
import transformers
from toy import show_devices

from bert_flax.files import Path
from bert_flax.interop.weights import load_pretrained
from tasks.data.task import Task
from tasks.inference.windows import word_windows
from tasks.kinds import KINDS
from tasks.kinds.example import Example
from tasks.systems.encoder import BertSystem
from tasks.systems.system import Workspace

NAMES = {"Artista": "B-PER", "Donostian": "B-LOC", "eta": "O", "da": "O", "etxea": "O"}


def sentences(count, seed):
    rng = random.Random(seed)
    return [tuple(rng.choices(list(NAMES), k=rng.randint(1, 6))) for _ in range(count)]


def tagged(words):
    return Example(words, tuple(NAMES.get(word, "O") for word in words))


def classed(words):
    return Example((" ".join(words),), ("named" if "Artista" in words else "other",))


def fit(trained, kind, label, seed=0, epochs=6, rate=2e-2):
    task = Task("toy", KINDS[kind], [label(words) for words in sentences(200, 0)], [], [])
    system = BertSystem(type="bert", learning_rate=rate, epochs=epochs, batch_size=13, length=32)
    return system.fit(task, seed, Workspace(trained.output))


@pytest.fixture(scope="module")
def tagger(trained):
    return fit(trained, "entities", tagged)


@pytest.fixture(scope="module")
def classifier(trained):
    return fit(trained, "classification", classed, epochs=16, rate=5e-3)


def test_both_heads_learn(tagger, classifier):
    for fitted, label in ((tagger, tagged), (classifier, classed)):
        inputs, gold = zip(*map(label, sentences(40, 1)), strict=True)
        assert fitted.predict(inputs) == list(gold)


def test_every_word_gets_its_label_however_long_or_empty(tagger):
    inputs = [("da",) * 299 + ("Donostian",), ("Artista", "xq" * 200, "Donostian")]
    inputs += [("Artista", nothing, "Donostian") for nothing in ("\u200b", "\ufeff", "\u00a0", "")]
    predicted = tagger.predict(inputs)
    assert [len(labels) for labels in predicted] == [len(words) for words in inputs]
    assert predicted[0] == tagged(inputs[0]).labels
    assert all((labels[0], labels[2]) == ("B-PER", "B-LOC") for labels in predicted[1:])


def test_windows_fit_and_point_at_each_words_first_piece(tokenizer):
    rng = random.Random(0)
    for _ in range(200):
        words = tuple(
            "".join(rng.choices("aeñ,\u200b", k=rng.randrange(12)))
            for _ in range(rng.randrange(30))
        )
        length = rng.randint(8, 40)
        windows = word_windows(tokenizer, [words], length)
        assert all(len(window.ids) <= length for window in windows)
        firsts = [window.ids[place] for window in windows for place in window.places]
        assert firsts == [ids[0] for ids in tokenizer.encode_words(words)]


@pytest.mark.usefixtures("several_devices")
def test_no_example_is_dropped_at_any_batch_size_or_device_count(classifier):
    inputs, gold = zip(*map(classed, sentences(17, 2)), strict=True)
    for size in (1, 16, 64):
        assert dataclasses.replace(classifier, batch_size=size).predict(inputs) == list(gold)
    with pytest.MonkeyPatch.context() as patch:
        show_devices(patch, 1)
        assert dataclasses.replace(classifier, batch_size=1).predict(inputs) == list(gold)


def test_the_seed_decides_the_result(trained):
    first, again, other = (
        fit(trained, "entities", tagged, seed, epochs=1).params["classifier"]["kernel"]
        for seed in (0, 0, 1)
    )
    assert np.array_equal(first, again) and not np.allclose(first, other)


def test_fitted_heads_predict_the_same_in_pytorch(tagger, classifier, tmp_path):
    words = ["eta", "Artista", "Donostian", "da"]
    for fitted, auto, name in (
        (tagger, transformers.AutoModelForTokenClassification, "tagger"),
        (classifier, transformers.AutoModelForSequenceClassification, "classifier"),
    ):
        fitted.save(Path(tmp_path / name))
        model, report = auto.from_pretrained(tmp_path / name, output_loading_info=True)
        assert not report["missing_keys"] and not report["unexpected_keys"]
        tokenize = transformers.AutoTokenizer.from_pretrained(tmp_path / name)
        inputs = tokenize(words, is_split_into_words=True, return_tensors="pt")
        with torch.no_grad():
            logits = model(**inputs).logits.numpy()
        ids = inputs["input_ids"].numpy()
        positions = np.arange(ids.size)[None]
        places = positions[None, :, : 1 if fitted.network.whole_text else None]
        row = ids, 0 * ids, np.ones_like(ids), positions, places
        ours = jax.jit(fitted.network.apply)({"params": fitted.params}, *row)
        np.testing.assert_allclose(ours.reshape(logits.shape), logits, atol=1e-4)
        assert tuple(model.config.id2label.values()) == fitted.head.labels
        loaded = BertSystem(type="bert").load(Path(tmp_path / name), None)
        inputs = [(" ".join(s),) if fitted.network.whole_text else s for s in sentences(20, 3)]
        assert loaded.predict(inputs) == fitted.predict(inputs)


def test_unknown_pieces_and_unseen_labels_are_reported_and_count_as_errors(trained, tmp_path):
    project = trained.copy(tmp_path)
    (tmp_path / "test.tsv").write_text("Korrika\tB-EVENT\nda\tO\n")
    with (tmp_path / "train.tsv").open("a") as train:
        train.write("\n\nZoragarria\tO\n😀\tO\n" * 20)
    outcome = project.succeed("run")
    assert (
        float(re.search(r"ner: ([\d.]+)% of the training pieces are unknown", outcome.err)[1]) > 0.3
    )
    assert outcome.err.index("count as errors: B-EVENT") < outcome.err.index("seed 0")
    (run,) = json.loads((project.output / "results.json").read_text())["runs"]
    assert (run["test"]["recall"], run["test"]["count"]) == (0, 2)


def test_a_seed_added_later_takes_the_rate_that_was_chosen(trained, tmp_path):
    project, rates = trained.copy(tmp_path), "systems.bert.learning_rate=[1e30, 2e-2]"
    assert "diverges" in project.succeed("run", "evaluate", "--set", rates).err
    assert "diverges" not in project.succeed("run", "evaluate", "--set", rates, "seeds=2").err
    first, second = json.loads((project.output / "results.json").read_text())["runs"]
    assert first["details"]["learning_rate"] == second["details"]["learning_rate"] == 2e-2


def test_dev_chooses_the_rate_and_the_control_has_none_of_the_pretraining(trained):
    task = Task("toy", KINDS["entities"], *([*map(tagged, sentences(n, 0))] for n in (200, 20)), [])
    settings = {"type": "bert", "epochs": 6, "batch_size": 13, "length": 32}
    workspace = Workspace(trained.output)
    system = BertSystem(**settings, learning_rate=[1e-9, 2e-2, 1e30, 1e-8])
    assert system.fit(task, 1, workspace).details["learning_rate"] == 2e-2

    start = load_pretrained(str(trained.output / "export")).params["encoder"]["embeddings"][
        "pieces"
    ]
    for pretrained in (True, False):
        fitted = BertSystem(**settings, learning_rate=1e-9, pretrained=pretrained).fit(
            task, 0, workspace
        )
        table = fitted.params["encoder"]["embeddings"]["pieces"]
        assert np.allclose(table, start, atol=1e-6) == pretrained
