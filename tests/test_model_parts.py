"""The inference model's parts: features, weighted sums, and their files in a bundle."""

import json
import random

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from toy import SAMPLE

from bert_flax.files import Path
from classic_embeddings.fasttext.config import FastTextConfig
from classic_embeddings.fasttext.vectors import Vocabulary, load_vectors, write_bin
from classic_embeddings.words import words
from tasks.data.task import Task, TaskConfig
from tasks.inference.bundle import read_model, write_model
from tasks.inference.clusters import Clusters, direction
from tasks.inference.decoding import Decoder, weighted_sum
from tasks.inference.linear import stems
from tasks.inference.model import CannotBundle, Model, Scorer, Store
from tasks.kinds.example import Example
from tasks.systems.linear import StemVectors, SvmSystem, learn_tfidf
from tasks.systems.perceptron import PerceptronSystem
from tasks.systems.system import Workspace
from tasks.systems.weighting import Weigher, Weights

ROWS = list(map(json.loads, (SAMPLE / "topic/train.jsonl").read_text().splitlines()))
TEXTS = [row["text"] for row in ROWS]
ODD = ["", " ", "a", "İ ÉTXEᴬN\u00a0ﬁn\x1c\n\tΣΑΣ", "हिन्दी 😀", "etxe" * 40, *TEXTS[:9]]


@pytest.mark.parametrize(
    ("unit", "options"),
    [
        ("words", {"tokenizer": words, "token_pattern": None}),
        ("characters", {"analyzer": "char_wb", "ngram_range": (2, 5)}),
        ("stems", {"analyzer": stems}),
    ],
)
def test_tfidf_vectors_are_scikit_learns(unit, options):
    theirs = TfidfVectorizer(sublinear_tf=True, **options).fit(TEXTS).transform(ODD)
    ours = learn_tfidf(unit, TEXTS)
    for text, row in zip(ODD, theirs, strict=True):
        terms, values = ours(text)
        assert terms.tolist() == row.indices.tolist()
        np.testing.assert_allclose(values, row.data, rtol=1e-12)


@pytest.mark.parametrize("kind", ["classification", "multilabel", "regression"])
def test_a_bundled_svm_scores_as_its_fit(kind, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    train = [Example((row["text"],), (row["label"],)) for row in ROWS]
    inputs = [(text,) for text in ODD]
    if kind == "regression":
        train = [Example((text, rng.choice(TEXTS)), (str(len(text)),)) for text in TEXTS]
        inputs = [(text, other) for text in ODD for other in ODD[::4]]
    vectorizer = learn_tfidf("stems", TEXTS)
    vectors = StemVectors(vectorizer, rng.normal(size=(len(vectorizer.idf), 4)))
    monkeypatch.setattr(SvmSystem, "stem_vectors", lambda *_: vectors)
    task = Task("", kind, train, train[:9], [])
    model = SvmSystem(type="svm", strengths=[1]).fit(task, 0, Workspace(None)).export()
    expected = np.concatenate(model.logits(inputs))
    for sample, error in ((None, 1e-5), (inputs, 0.03)):
        write_model(model, Store(tmp_path), sample)
        logits = np.concatenate(read_model(Store(tmp_path)).logits(inputs))
        np.testing.assert_allclose(logits, expected, atol=error * expected.std())


def test_any_number_of_models_are_weighted_added_and_bundled(tmp_path):
    paths = {split: SAMPLE / "pos" / f"{split}.conllu" for split in ("train", "dev", "test")}
    task = Task.read("pos", TaskConfig(kind="tagging", **paths))
    rng = random.Random(0)
    shuffled = [Example(text, tuple(rng.sample(tags, len(tags)))) for text, tags in task.train]
    noise = Task("noise", task.kind, shuffled, task.dev, [])
    system = PerceptronSystem(type="perceptron", epochs=1)
    fits = [(noise, 0), (task, 0), (task, 1)]
    models = [system.fit(data, seed, Workspace(None)).export() for data, seed in fits]

    weigher = Weigher(models, task)
    blend = weigher.of_all()
    assert blend.shares[0] < 0.2 and sum(blend.shares) == pytest.approx(1)
    write_model(weighted_sum(models, blend.values), Store(tmp_path), None)
    bundled = read_model(Store(tmp_path))
    inputs, gold = zip(*task.test, strict=True)
    by_model = np.stack([np.concatenate(model.logits(inputs)) for model in models], axis=-1)
    logits = np.concatenate(bundled.logits(inputs))
    np.testing.assert_allclose(logits, by_model @ blend.values, atol=1e-4)
    labels = [prediction.labels for prediction in bundled.decode(inputs)]
    assert task.kind.headline(gold, labels) > weigher.score(Weights.only(0, 3)) + 30


def test_a_scorer_without_a_format_predicts_but_is_not_bundled(tmp_path):
    class Lengths(Scorer):
        def logits(self, inputs):
            return [np.array([[3.0, len(text)]]) for (text,) in inputs]

    model = Model([Lengths()], Decoder(["short", "long"]))
    assert [answer.labels for answer in model.decode([("a",), ("abcd",)])] == [
        ("short",),
        ("long",),
    ]
    with pytest.raises(CannotBundle, match="Lengths"):
        write_model(model, Store(tmp_path), None)


@pytest.mark.parametrize(
    "settings", [{"buckets": 0}, {"buckets": 90}, {"buckets": 90, "min_ngram": 1}]
)
@pytest.mark.parametrize("known", [["etxea", "ñandú", "हिन्दी"], ["etxea", "Etxea", "Ane"]])
def test_bundled_vectors_point_as_fasttexts_do(tmp_path, settings, known):
    config = FastTextConfig(dim=6, **settings)
    rng = np.random.default_rng(0)
    rows = np.r_[: len(known), len(known) : len(known) + config.buckets : 2]
    inputs = rng.normal(size=(len(rows), 6))
    vocabulary = Vocabulary(known, np.ones(len(known), int), len(known))
    write_bin(Path(tmp_path / "v.bin"), config, vocabulary, rows, inputs, inputs[: len(known)])
    theirs = load_vectors(Path(tmp_path / "v.bin"))
    for small, error in ((False, 1e-5), (True, 0.05)):
        store = Store(tmp_path, f"{small}-")
        ours = Clusters.read(store, Clusters(theirs, [inputs[:2]]).write(store, small)).vectors
        for word in [*known, "", "a", "Etxea", "ÑANDÚ", "etxeetan", "😀x"]:
            np.testing.assert_allclose(direction(ours[word]), direction(theirs[word]), atol=error)
