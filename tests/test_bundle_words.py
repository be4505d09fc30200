"""A bundle lists no word of its training set, and answers as its run does."""

import shutil
import sys

import numpy as np
import pytest
from toy import ROOT

import tasks
from bert_flax.files import Path
from tasks.data.task import Task
from tasks.inference.bundle import read_model, write_model
from tasks.inference.model import Store
from tasks.inference.segment.multiword import Token
from tasks.inference.segment.segmenter import Segmenter, load_segmenter, write_segmenter
from tasks.kinds.example import hashed
from tasks.systems.perceptron import PerceptronSystem
from tasks.systems.system import Workspace


def contents(folder):
    """All that can be read in the files, but for the pieces of the pre-trained tokenizer."""
    parts = []
    for path in folder.iterdir():
        if path.suffix == ".npz":
            with np.load(path) as arrays:
                parts += [array.tobytes() for array in arrays.values()]
        elif path.name != "tokenizer.json":
            parts.append(path.read_bytes())
    return b" ".join(parts).decode(errors="ignore").lower()


def plain_words(folder, inputs, task):
    """The long words of the inputs that can be read in the folder, apart from labels."""
    words = {word.lower() for item in inputs for text in item for word in text.split()}
    long_words = {word for word in words if len(word) > 5 and word.isalpha()}
    assert long_words
    content = contents(folder)
    labels = "" if task.kind.words_in_labels else " ".join(task.labels).lower()
    return [word for word in long_words if word in content and word not in labels]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return shutil.copytree(ROOT / "tests/stored/2", tmp_path_factory.mktemp("words") / "stored")


@pytest.mark.parametrize(
    ("system", "task"),
    [
        ("perceptron", "ner"),
        ("perceptron", "trees"),
        ("bert", "trees"),
        ("tfidf", "topic"),
        ("svm", "tags"),
        ("svm", "spans"),
    ],
)
def test_a_bundle_of_a_stored_fit_has_no_training_word(stored, tmp_path, system, task):
    splits = Task.open(Path(stored / "finished/tasks" / task))
    inputs = [example.inputs for example in splits.train + splits.test]
    tasks.bundle(stored / "finished.yaml", system, task, tmp_path / "bundle")
    expected = tasks.predictor(stored / "finished.yaml", system, task).model.decode(inputs)
    predicted = tasks.predictor(tmp_path / "bundle").model.decode(inputs)
    for ours, theirs in zip(predicted, expected, strict=True):
        assert ours.labels == theirs.labels
        np.testing.assert_allclose(ours.probabilities, theirs.probabilities, atol=1e-4)
    assert plain_words(tmp_path / "bundle", inputs, splits) == []


@pytest.mark.parametrize("task", ["ner", "trees"])
def test_a_perceptron_takes_its_clusters_along(stored, tmp_path, monkeypatch, task):
    splits = Task.open(Path(stored / "finished/tasks" / task))
    inputs = [example.inputs for example in splits.train + splits.test]
    inputs.append(("Ñandú", "ETXEA", "हिन्दी", "😀", "a", "x" * 60))
    run = Workspace(Path(stored / "finished"))
    fitted = PerceptronSystem(type="perceptron", epochs=2, clusters=True).fit(splits, 0, run)
    for name, sample in (("float32", None), ("int8", inputs)):
        (tmp_path / name).mkdir()
        write_model(fitted.export(), Store(tmp_path / name), sample)
    monkeypatch.setitem(sys.modules, "fasttext", None)

    predicted = read_model(Store(tmp_path / "float32")).decode(inputs)
    for ours, theirs in zip(predicted, fitted.decode(inputs), strict=True):
        assert ours.labels == theirs.labels
        np.testing.assert_allclose(ours.probabilities, theirs.probabilities, atol=1e-4)
    rounded = read_model(Store(tmp_path / "int8")).decode(inputs)
    assert np.mean([a.labels == b.labels for a, b in zip(rounded, predicted, strict=True)]) > 0.9
    assert plain_words(tmp_path / "float32", inputs, splits) == []


def test_the_segmenter_keeps_hashes_and_still_knows_its_words(tmp_path):
    sentences = [("Ana Zorrel", "y", "Prof.", "Quim"), ("Prof.", "Ona", "สมชาย", "ไป", "xy-zw")]
    tokens = [[Token(word, (word,)) for word in sentence] for sentence in sentences]
    tokens.append([Token("kwaVelmor", ("kwa", "Velmor"), True), Token("xy", ("xy",))])
    write_segmenter(Segmenter.learn("und", sentences, tokens), Path(tmp_path))
    content = contents(tmp_path)
    assert not any(word in content for word in ("zorrel", "prof", "สม", "velmor", "kwa", "zw"))
    words = load_segmenter(Path(tmp_path)).words("kwaVelmor Ana Zorrel Prof. Li สมชายไป")
    forms = ["kwa", "Velmor", "Ana Zorrel", "Prof.", "Li", "สมชาย", "ไป"]
    assert [word.form for word in words] == forms


def test_the_hash_never_changes():
    assert [hashed("4 bilbo"), hashed("ñ")] == ["c18f93687c5f", "d180ba8afe88"]
