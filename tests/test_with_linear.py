"""An encoder with a linear model beside it, and the vectors of stems."""

import dataclasses
import random

import numpy as np
import pytest
from sklearn.svm import LinearSVC

from bert_flax.corpus.stored import Corpus, Counts
from bert_flax.files import Path
from tasks.data.task import Task
from tasks.inference.linear import stems
from tasks.kinds import KINDS
from tasks.kinds.example import Example
from tasks.systems import linear
from tasks.systems.blend import WithLinear
from tasks.systems.encoder import BertSystem
from tasks.systems.linear import SvmSystem
from tasks.systems.system import Workspace

WORDS = {"Artista": "B-PER", "Donostian": "B-LOC", "eta": "O", "da": "O", "etxea": "O"}
LABELS = {
    "entities": lambda words: tuple(map(WORDS.get, words)),
    "classification": lambda words: (str("Artista" in words),),
    "multilabel": lambda words: tuple(sorted({"Artista", "etxea"}.intersection(words))),
    "regression": lambda words: (repr(1000.0 + 50 * ("Artista" in words)),),
}


def examples(kind, count, seed):
    rng = random.Random(seed)
    drawn = [tuple(rng.choices(list(WORDS), k=rng.randint(1, 6))) for _ in range(count)]
    return [Example(w if kind == "entities" else (" ".join(w),), LABELS[kind](w)) for w in drawn]


@pytest.mark.parametrize("kind", LABELS)
def test_the_linear_model_takes_over_from_an_encoder_that_has_learnt_nothing(
    trained, tmp_path, kind
):
    task = Task("toy", KINDS[kind], examples(kind, 96, 0), examples(kind, 30, 1), [])
    system = BertSystem(type="bert", linear=True, epochs=1, learning_rate=1e-9, length=32)
    inputs, gold = zip(*examples(kind, 30, 2), strict=True)
    fitted = system.fit(task, 0, run := Workspace(trained.output))
    predicted = fitted.predict(inputs)
    fitted.save(Path(tmp_path))
    assert system.load(Path(tmp_path), run).predict(inputs) == predicted
    for weights, part in (((1, 0), fitted.encoder), ((0, 1), fitted.linear)):
        alone = dataclasses.replace(fitted, weights=weights, offset=0).predict(inputs)
        if kind == "regression":
            np.testing.assert_allclose(np.double(alone), np.double(part.predict(inputs)), 1e-6)
        else:
            assert alone == part.predict(inputs)
    if kind == "entities":
        (long,) = fitted.decode([("da",) * 99 + ("Donostian",)])
        assert long.labels == ("O",) * 99 + ("B-LOC",)
        np.testing.assert_allclose(long.probabilities.sum(axis=1), 1, atol=1e-3)
    if kind == "regression":
        assert np.abs(np.double(predicted) - np.double(gold)).mean() < 5
    else:
        assert predicted == list(gold)
    about = fitted.describe(inputs)
    assert about["linear_weight"] > 0.5 and about["dev_without_linear"] < 90


@pytest.mark.parametrize("kind", ["entities", "classification"])
def test_dev_may_have_labels_that_train_lacks(trained, kind):
    strange = Example(("Eusko",), ("B-ORG",))
    task = Task("toy", KINDS[kind], examples(kind, 96, 0), [strange, *examples(kind, 29, 1)], [])
    system = BertSystem(type="bert", linear=True, epochs=1, learning_rate=1e-9, length=32)
    fitted = system.fit(task, 0, Workspace(trained.output))
    assert fitted.chosen["linear_weight"] > 0.5
    only_strange = dataclasses.replace(task, dev=[strange])
    assert WithLinear.fit(fitted.encoder, fitted.linear, only_strange).weights == [1, 0]


def test_stems_drop_endings_capitals_and_accents_in_any_script():
    assert stems("Ụlọakwụkwọ, 2024: ETXEETAN!") == ["uloakw", "etxeet"]
    assert stems("Библиотеки किताब") == ["библио", "किताब"]


def test_folded_weights_score_as_scikit_learn_does_on_the_vectors():
    from scipy import sparse

    rng = np.random.default_rng(0)
    features, counts = (sparse.random(40, n, 0.4, "csr", rng=rng) for n in (5, 30))
    table, targets, model = rng.normal(size=(30, 4)), np.arange(40) % 3, LinearSVC(random_state=0)
    seen = []

    def solve(joined, strength):
        seen.append(joined)
        return linear.fit_jointly(model, joined, targets)

    weights, bias = linear.fit_through(table, counts, solve, features, 1)
    scores = sparse.hstack([features, counts]) @ weights + bias
    np.testing.assert_allclose(scores, model.decision_function(seen[0]), atol=1e-9)


def test_stems_classify_words_that_only_the_corpus_has(tmp_path):
    rng, run = random.Random(0), Workspace(Path(tmp_path))
    words = ["".join(rng.choices("abcdefghijklmnop", k=6)) for _ in range(60)]
    topics = {name: words[n::3] for n, name in enumerate("xyz")}
    sentences = [" ".join(rng.sample(topics[name], 5)) for name in "xyz" * 200]
    counts = {"train": Counts(600, 600, 3000), "valid": Counts()}
    corpus = Corpus(run.folder / "corpus", {"text": counts})
    corpus.save_stats({"text": {}})
    corpus.path("train", "text").parent.mkdir()
    corpus.path("train", "text").write_text("\n\n".join(sentences) + "\n\n")

    def labelled(part):
        drawn = ((name, rng.sample(topics[name][part], 4)) for name in "xyz" * 20)
        return [Example((" ".join(text),), (name,)) for name, text in drawn]

    task = Task("toy", KINDS["classification"], labelled(slice(10)), labelled(slice(10)), [])
    inputs, gold = zip(*labelled(slice(10, None)), strict=True)
    system = SvmSystem(type="svm", stems=True)
    system.fit(task, 0, run).save(run.folder / "model")
    assert task.kind.headline(gold, system.load(run.folder / "model", run).predict(inputs)) > 90
    assert task.kind.headline(gold, SvmSystem(type="svm").fit(task, 0, run).predict(inputs)) < 70
