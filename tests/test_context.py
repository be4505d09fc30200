"""Neighbouring sentences that share a row."""

import itertools
import json
import pickle
import random

import numpy as np
import pytest
from served import serving
from test_onnx import CONFIGS, random_model
from toy import command

import tasks
from bert_flax.files import Path
from bert_flax.interop.names import FAMILIES
from tasks.data.task import Task, TaskConfig
from tasks.data.unlabelled import read_items
from tasks.inference.windows import Passages
from tasks.kinds.context import PASSAGE, InContext, alone, in_context, is_running_text, run_lengths

CONFIG = """\
language: eu
output: run
tasks:
  ner: {kind: entities, train: train.conll, test: test.conll, augment: false, cross_fit: false}
systems:
  bert: {type: bert, model: model, context: true, epochs: 12, learning_rate: 3e-3, length: 32}
seeds: 1
"""


def document(name, is_person):
    """Only the first sentence tells what `Etxe` is. `name` is a rare word that they share."""
    tag = "B-PER" if is_person else "B-LOC"
    first = [("Ane" if is_person else "Bizi", "O"), (name, "O"), (".", "O")]
    return [first, [("Etxe", tag), (name, "O"), (".", "O")]]


def conll(documents):
    lines = []
    for sentences in documents:
        lines.append("-DOCSTART- O\n")
        lines += ("".join(f"{word} {tag}\n" for word, tag in sentence) for sentence in sentences)
    return "\n".join(lines)


def write_task(folder, train=200, test=30):
    draw = random.Random(0)
    names = ("".join(letters) for letters in itertools.product("qwrtyp", repeat=4))
    for split, count in (("train", train), ("test", test)):
        documents = [document(next(names), draw.random() < 0.5) for _ in range(count)]
        (folder / f"{split}.conll").write_text(conll(documents))


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("context")
    random_model(CONFIGS["bert"], folder / "model")
    write_task(folder)
    (folder / "a.yaml").write_text(CONFIG)
    tasks.run(folder / "a.yaml")
    return folder / "a.yaml"


def last_tags(records):
    return [record["tags"][0] for record in records if record["tokens"][0] == "Etxe"]


def test_context_is_learnt_and_the_report_gives_the_score_without_it(config):
    (run,) = json.loads((config.parent / "run/results.json").read_text())["runs"]
    assert run["details"]["context"] is True
    assert run["test"]["f1"] == 100 and run["without_context"]["f1"] < 75
    report = (config.parent / "run/report.md").read_text()
    assert "neighbouring sentences" in report and f"{run['without_context']['f1']:.2f}" in report


def test_context_that_raises_the_score_is_kept_whatever_the_likelihood(config, monkeypatch):
    monkeypatch.setattr("tasks.systems.fine_tuning.safe_log", lambda shares: -np.log(shares))
    (other := config.with_name("b.yaml")).write_text(CONFIG.replace("output: run", "output: b"))
    (run,) = tasks.run(other)
    assert run["details"]["context"] is True


def test_runs_bundles_and_the_server_read_a_text_together_and_two_texts_apart(config, tmp_path):
    tasks.bundle(config, "bert", "ner", tmp_path / "bundle")
    texts = ["Ane qqqq. Etxe qqqq.", "Bizi qqqq. Etxe qqqq."]
    apart = ["Ane qqqq.", "Etxe qqqq.", "Bizi qqqq.", "Etxe qqqq."]
    for predictor in (tasks.predictor(config, "bert", "ner"), tasks.predictor(tmp_path / "bundle")):
        assert last_tags(predictor(texts)) == ["B-PER", "B-LOC"]
        _, first, _, second = predictor(apart)
        assert first == second | {"index": 1}
    with serving(predictor) as client:
        assert client.post("/predict", json={"texts": texts}).json()["predictions"] == predictor(
            texts
        )

    printed = command("predict", tmp_path / "bundle", "--file", config.parent / "test.conll").out
    stored = (config.parent / "run/results/bert/ner/seed-0/test.jsonl").read_text()
    assert last_tags(map(json.loads, printed.splitlines())) == last_tags(
        map(json.loads, stored.splitlines())
    )


@pytest.mark.parametrize("variant", [(None, None), (20, None), (None, 2), (20, 1)])
def test_no_passage_crosses_a_document_or_a_split(tmp_path, variant):
    write_task(tmp_path, 40, 10)
    files = {split: tmp_path / f"{split}.conll" for split in ("train", "test")}
    config = TaskConfig(kind="entities", folds=variant[1] and 3, **files)
    Task.read("ner", config).save(Path(tmp_path / "whole"))
    Task.open(Path(tmp_path / "whole")).variant("part", *variant).save(Path(tmp_path / "part"))
    task = Task.open(Path(tmp_path / "part"))
    assert task == Task.read("ner", config).variant("part", *variant)
    for split in (task.train, task.dev, task.test):
        inputs = [example.inputs for example in split]
        passages = [words.passage for words in inputs if isinstance(words, InContext)]
        assert passages
        for passage in passages:
            assert len({words[1] for words in passage}) == 1 and set(passage) <= set(inputs)


@pytest.mark.parametrize(("field", "runs"), [("Doc_ID", [3, 3]), ("id", [6])])
def test_json_words_have_the_same_neighbours_in_training_and_in_predict(tmp_path, field, runs):
    for split in ("train", "dev", "test"):
        rows = (
            {"tokens": [split, f"w{n}"], "tags": ["O", "B-PER"], field: n // 3} for n in range(6)
        )
        (tmp_path / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    files = {split: tmp_path / f"{split}.jsonl" for split in ("train", "dev", "test")}
    config = TaskConfig(kind="entities", **files)
    assert run_lengths([words for words, _ in Task.read("ner", config).test]) == runs

    with files["test"].open("a") as file:
        file.write('\n{"text": "A raw text."}')
    *words, raw = read_items(Path(files["test"]), config.kind, config.columns, (), None)
    assert run_lengths([forms.in_context for forms in words]) == runs and raw == "A raw text."


def test_a_dev_set_that_is_cut_from_running_text_takes_no_neighbour_along(tmp_path):
    write_task(tmp_path, 100, 10)
    train = tmp_path / "train.conll"
    train.write_text(train.read_text().replace("-DOCSTART- O\n", ""))
    task = Task.read("ner", TaskConfig(kind="entities", train=train, test=tmp_path / "test.conll"))
    for split in (task.train, task.dev):
        inputs = {example.inputs for example in split}
        neighbours = {words for sentence in inputs for words in getattr(sentence, "passage", ())}
        assert neighbours and neighbours <= inputs


def test_a_sentence_has_the_same_row_however_it_is_batched(tokenizer):
    draw = random.Random(0)
    reading = Passages(tokenizer, 24, FAMILIES["bert"])

    def placed(inputs):
        rows, firsts = reading.rows(inputs)
        starts = np.cumsum([0, *map(len, rows)])
        numbers = np.searchsorted(starts, firsts, side="right") - 1
        return [(rows[n], first - starts[n]) for n, first in zip(numbers, firsts, strict=True)]

    words = ["da", "etxea", "Donostian", "."]
    text = [tuple(draw.choices(words, k=draw.randint(1, 12))) for _ in range(2 * PASSAGE + 5)]
    inputs = [*in_context(text), *alone(text[:3])]
    expected = placed(inputs)
    for sentence, (row, first) in zip(inputs, expected, strict=True):
        assert row[first : first + len(sentence)] == sentence
        assert row == sentence or len(reading.windows([row])) == 1
    assert any(row != sentence for sentence, (row, _) in zip(inputs, expected, strict=True))
    for _ in range(20):
        chosen = draw.sample(range(len(inputs)), 9)
        batch = pickle.loads(pickle.dumps([inputs[n] for n in chosen]))
        assert placed(batch) == [expected[n] for n in chosen]


def test_shuffled_sentences_are_not_running_text():
    names = ("".join(letters) for letters in itertools.product("qwrtyp", repeat=4))
    text = [(name, word) for name in itertools.islice(names, 100) for word in "abc"]
    assert is_running_text(list(in_context(text)))
    assert is_running_text(2 * list(in_context(text)))
    assert not is_running_text(text)
    random.Random(0).shuffle(text)
    assert not is_running_text(list(in_context(text)))
