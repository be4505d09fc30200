import json
import sys

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from toy import SAMPLE, SHARED

from bert_flax.files import Path
from classic_embeddings.words import words
from tasks.config import SYSTEMS
from tasks.data.task import Task, TaskConfig
from tasks.kinds.example import Example
from tasks.pipeline.loading import load_study
from tasks.systems.system import Workspace


def sample(name, kind, suffix):
    paths = {split: SAMPLE / name / f"{split}.{suffix}" for split in ("train", "dev", "test")}
    return Task.read(name, TaskConfig(kind=kind, **paths))


def fit(name, task, seed=0, **settings):
    return SYSTEMS[name](type=name, **settings).fit(task, seed, Workspace(Path("nowhere")))


def test_words_are_cut_as_in_tagged_corpora():
    found = words("«Euskal-Herria», 10.000 lagun... EHU'ko हिन्दी 😀")
    assert found == [
        "«",
        "Euskal-Herria",
        "»",
        ",",
        "10.000",
        "lagun",
        "...",
        "EHU'ko",
        "हिन्दी",
        "😀",
    ]


def test_majority():
    train = [Example(("a", "b", "b", "b", "c"), tuple("XYYXX"))]
    assert fit("majority", Task("", "tagging", train, [], [])).predict([("b", "z")]) == [("Y", "X")]
    texts = [Example(("a",), (label,)) for label in "XYY"]
    assert fit("majority", Task("", "classification", texts, [], [])).predict([("a",)]) == [("Y",)]


@pytest.mark.parametrize("classes", [2, None])
def test_tfidf_is_scikit_learns_at_the_strength_that_dev_prefers(classes):
    task = sample("topic", "classification", "jsonl")
    train = [example for example in task.train if example.labels[0] in task.labels[:classes]]
    fitted = fit("tfidf", Task("", task.kind, train, task.dev, []), strengths=[1e-6, 30])
    vectorizer = TfidfVectorizer(tokenizer=words, token_pattern=None, sublinear_tf=True)
    theirs = make_pipeline(vectorizer, LogisticRegression(C=fitted.strength))
    texts, labels = np.array(train)[..., 0].T
    tests = [example.inputs for example in task.test]
    expected = theirs.fit(texts, labels).predict(np.ravel(tests))
    assert list(np.ravel(fitted.predict(tests))) == list(expected)
    gold = [example.labels for example in task.dev]
    scores = {
        c: task.kind.headline(
            gold, fit("tfidf", task, strengths=[c]).predict([e.inputs for e in task.dev])
        )
        for c in (1e-6, 30)
    }
    assert fit("tfidf", task, strengths=list(scores)).strength == max(scores, key=scores.get)


@pytest.mark.parametrize("name", ["majority", "tfidf", "svm", "perceptron"])
def test_a_saved_baseline_predicts_the_same(name, tmp_path):
    is_linear = name in ("tfidf", "svm")
    task = sample(
        *("topic", "classification", "jsonl") if is_linear else ("pos", "tagging", "conllu")
    )
    fitted, inputs = fit(name, task), [example.inputs for example in task.test]
    fitted.save(Path(tmp_path))
    loaded = SYSTEMS[name](type=name).load(Path(tmp_path), Workspace(Path("nowhere")))
    assert loaded.predict(inputs) == fitted.predict(inputs)


@pytest.mark.skipif(not SHARED.exists(), reason="the public Basque data is absent")
def test_the_perceptron_learns_real_tags_from_a_thousand_sentences():
    paths = {s: SHARED / f"benchmarks/ud-basque-1.2/eu-ud-{s}.conllu" for s in ("train", "test")}
    task = Task.read("pos", TaskConfig(kind="tagging", **paths))
    small = Task("pos", task.kind, task.train[:1000], task.dev[:200], [])
    inputs, gold = zip(*task.dev[200:], strict=True)
    ours, floor = (
        task.kind.headline(gold, fitted.predict(inputs))
        for fitted in (fit("perceptron", small, epochs=4), fit("majority", small))
    )
    assert 100 - ours < (100 - floor) / 2


CLASSIC = """\
extends: toy.yaml
bert: null
vocab: null
fasttext: {dim: 8, epochs: 2, min_count: 2, buckets: 500}
flair: {hidden: 4, embedding: 4, length: 50, batch_size: 64, epochs: 1, learning_rate: 2}
systems:
  bert: null
  stacked: {type: stacked, hidden: 4, epochs: 1}
  bpemb: {type: bpemb, pieces: 200, dim: 8, hidden: 4, epochs: 1}
  perceptron: {type: perceptron, epochs: 2, clusters: true}
  tfidf: {type: tfidf}
"""


def test_a_run_with_every_kind_of_vector(project):
    project.config = project.folder / "classic.yaml"
    project.config.write_text(CLASSIC)
    assert "forward covers" in project.succeed("run").err
    runs = json.loads((project.output / "results.json").read_text())["runs"]
    assert [run["system"] for run in runs] == ["stacked", "bpemb", "perceptron"]
    assert 30 < runs[0]["details"]["coverage"]["1: fasttext"] < 95
    assert "cosine" in project.succeed("neighbours", "etxea").out

    study, stored = (
        load_study(Path(project.config)),
        project.output / "results/perceptron/ner/seed-0",
    )
    loaded = study.systems["perceptron"].load(stored / "model", Workspace(project.output))
    lines = [json.loads(line) for line in (stored / "test.jsonl").read_text().splitlines()]
    predicted = loaded.predict([line["tokens"] for line in lines])
    assert loaded.scorer.clusters and predicted == [tuple(line["tags"]) for line in lines]

    weighted = ["--set", "corpus.sources.0.weight=0.5"]
    assert {project.states(*weighted)[stage] for stage in ("fasttext", "flair")} == {"stale"}
    (project.output / "flair/forward.pt").write_bytes(b"cut")
    assert "forward.pt is missing or has changed" in project.refuse("run", "flair")
    project.succeed("run", "flair", "--force")
    assert (project.output / "flair/forward.pt").stat().length > 1000


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("systems.x={type: tfidf, tasks: [ner]}", "`ner` is entities, and this system does only"),
        ("systems.x={type: stacked}", "systems.x: add a `fasttext` section"),
        ("systems.x={type: flair}", "give it a `model`, or add a `flair` section"),
        ("systems.x={type: flair, model: eu-forward}", "give it as `forward`"),
        ("systems.x={type: stacked, parts: [{type: bert}]}", "systems.x.parts.0.type"),
        ("systems.x={type: fasttext, model: absent.bin}", "systems.x: there is no file"),
        ("fasttext={method: skipgram, position_weights: true}", "fasttext.position_weights"),
    ],
)
def test_mistakes_are_found_before_any_work(project, setting, message):
    assert message in project.refuse("run", "--set", setting)
    assert not project.output.exists()


@pytest.mark.parametrize(
    "setting", ["fasttext={}", "flair={}", "systems.x={type: flair, model: eu}"]
)
def test_without_the_extra_a_run_fails_at_the_start(project, monkeypatch, setting):
    for name in ("fasttext", "flair"):
        monkeypatch.setitem(sys.modules, name, None)
    assert 'pip install -c constraints.txt ".[classic]"' in project.refuse("run", "--set", setting)
    assert not project.output.exists()


@pytest.mark.parametrize("name", ["majority", "tfidf", "svm", "perceptron"])
def test_decode_gives_the_labels_of_predict_and_a_probability_for_each_label(name):
    task = sample("topic", "classification", "jsonl")
    if name == "perceptron":
        task = sample("pos", "tagging", "conllu")
    fitted, inputs = fit(name, task), [example.inputs for example in task.test]
    found = fitted.decode(inputs)
    assert [one.labels for one in found] == fitted.predict(inputs)
    rows = np.concatenate([one.probabilities for one in found])
    np.testing.assert_allclose(rows.sum(axis=1), 1, atol=1e-4)
    likeliest = np.array(task.labels)[rows.argmax(axis=1)]
    assert np.mean(likeliest == np.concatenate([one.labels for one in found])) > 0.97


def test_a_fasttext_section_does_not_change_the_perceptron(project):
    settings = ["systems.plain={type: perceptron}", "fasttext={}"]
    system = load_study(Path(project.config), settings).systems["plain"]
    assert not system.clusters and not system.needs()
