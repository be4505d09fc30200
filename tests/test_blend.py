"""`type: blend`, and the weights that it fits on dev."""

import json
import re
import shutil

import numpy as np
import pytest
from toy import SAMPLE, refusal
from toy_treebank import conllu

import tasks
from tasks.data.task import Task
from tasks.inference.decoding import ANY_LABELS, NUMBER, Decoder
from tasks.inference.model import Model, Scorer
from tasks.kinds.example import Example
from tasks.systems.encoder import BertSystem
from tasks.systems.weighting import Weigher

SETTINGS = [
    "tasks.topic={kind: classification, train: topic/train.jsonl, test: topic/test.jsonl}",
    "systems.bert={crf: true, epochs: 2, learning_rate: 1e-2, seeds: 2, tasks: [ner]}",
    "systems.words={type: perceptron, epochs: 3}",
    "systems.svm={type: svm}",
    "systems.majority={type: majority, tasks: [topic]}",
    "systems.best={type: blend, of: [bert, words, svm, majority]}",
]


class Table(Scorer):
    def __init__(self, rows):
        self.rows = rows

    def logits(self, inputs):
        return [self.rows[int(number), None] for (number,) in inputs]


def weigher(kind, gold, tables):
    examples = [Example((str(n),), labels) for n, labels in enumerate(gold)]
    task = Task("toy", kind, examples, examples, [])
    problem_type = {"multilabel": ANY_LABELS, "regression": NUMBER}.get(kind)
    return Weigher(
        [Model([Table(rows)], Decoder(task.labels, problem_type)) for rows in tables], task
    )


def truth_of(kind, draw, count):
    """Gold labels, and logits that give them."""
    if kind == "regression":
        values = draw.normal(size=(count, 1))
        return [(repr(value),) for value in values.ravel().tolist()], values
    chosen = np.eye(3)[draw.integers(3, size=count)]
    if kind == "multilabel":
        chosen = draw.random((count, 3)) < 0.5
    return [tuple(np.array(list("abc"))[row > 0].tolist()) for row in chosen], 2.0 * chosen - 1


@pytest.mark.parametrize("kind", ["classification", "multilabel", "regression"])
def test_weights_follow_the_noise_whatever_the_scale_and_a_useless_member_is_dropped(kind):
    draw = np.random.default_rng(0)
    gold, truth = truth_of(kind, draw, 1500)
    clear, noisy, useless = (draw.normal(0, spread, truth.shape) for spread in (1.5, 3, 1))
    fitting = weigher(kind, gold, [useless, truth + clear, 100 * (truth + noisy)])
    weights, others = fitting.best()
    assert weights.used == [1, 2]
    # Independent errors are best weighted by the inverse of their variance.
    assert weights.values[1] / (100 * weights.values[2]) == pytest.approx(4, rel=0.3)
    assert fitting.score(weights) > max(map(fitting.score, others.values()))


def test_no_cross_fitted_answer_depends_on_its_own_label():
    draw = np.random.default_rng(0)
    gold, truth = truth_of("classification", draw, 50)
    tables = truth + draw.normal(0, 2, (2, *truth.shape))
    changed = [("a",) if n % 5 == 0 else labels for n, labels in enumerate(gold)]
    before, after = (
        [
            answer.probabilities
            for answer in weigher("classification", labels, tables).cross_fitted()
        ]
        for labels in (gold, changed)
    )
    np.testing.assert_allclose(before[::5], after[::5], atol=1e-4)
    assert not np.allclose(before[1::5], after[1::5], atol=1e-2)


@pytest.fixture(scope="module")
def blended(trained, tmp_path_factory):
    project = trained.copy(tmp_path_factory.mktemp("blended"))
    shutil.copytree(SAMPLE / "topic", project.folder / "topic")
    with pytest.MonkeyPatch.context() as patch:
        settings = [line.replace("topic/", f"{project.folder}/topic/") for line in SETTINGS]
        patch.setattr(BertSystem, "load", None)  # the blend reads the logits that the fits kept
        project.succeed("run", "--set", *settings)
    return project, settings


def stored(project, task, name):
    return (project.output / f"results/best/{task}/seed-0/{name}").read_text()


@pytest.mark.parametrize(
    ("task", "members"), [("ner", ["bert", "words"]), ("topic", ["svm", "majority"])]
)
def test_a_blend_takes_the_members_that_do_a_task_and_its_bundle_agrees(
    blended, tmp_path, task, members
):
    project, settings = blended
    scores = json.loads(stored(project, task, "scores.json"))
    shares = {name: member["share"] for name, member in scores["details"]["members"].items()}
    assert list(shares) == members and sum(shares.values()) == pytest.approx(1, abs=0.01)
    assert not shares.get("majority")

    tasks.bundle(project.config, "best", task, tmp_path / "bundle", settings=settings)
    rows = list(map(json.loads, stored(project, task, "test.jsonl").splitlines()))
    key, given = ("tags", "tokens") if task == "ner" else ("label", "text")
    run = tasks.predictor(project.config, "best", task, settings=settings)
    for predictor in (run, tasks.predictor(tmp_path / "bundle")):
        assert [row[key] for row in predictor([row[given] for row in rows])] == [
            row[key] for row in rows
        ]


def test_a_blend_that_keeps_one_member_has_its_dev_score(blended):
    paths = (blended[0].output / f"results/{name}/topic/seed-0" for name in ("best", "svm"))
    blend, member = (json.loads((path / "scores.json").read_text()) for path in paths)
    assert blend["dev"] == member["dev"]


def test_the_report_says_what_each_member_adds_and_costs(blended):
    report = (blended[0].output / "report.md").read_text()
    assert "Adds on dev" in report and "left out" in report


def test_without_the_kept_logits_it_loads_its_members_and_fits_the_same(blended, tmp_path):
    project = blended[0].copy(tmp_path)
    before = stored(project, "ner", "test.jsonl")
    first, *others = project.output.glob("results/*/ner/*/logits.npz")
    first.write_bytes(first.read_bytes()[:100])
    for path in others:
        path.unlink()
    shutil.rmtree(project.output / "results/best")
    project.succeed("run", "evaluate", "--set", *blended[1])
    assert stored(project, "ner", "test.jsonl") == before


def test_a_blend_teaches(blended, tmp_path):
    project = blended[0].copy(tmp_path)
    student = "systems.small={type: bert, teacher: best, layers: 1, teacher_words: 300, epochs: 1}"
    runs = tasks.run(project.config, "evaluate", settings=[*blended[1], student])
    assert [run["task"] for run in runs if run["system"] == "small"] == ["ner"]  # as `bert` does
    assert (project.output / "soft-labels/best/ner/300/00000.jsonl").read_text()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("of: bret", "Did you mean `bert`"),
        ("of: bert, seeds: 2", "one run"),
        ("of: best", "itself"),
        ("of: inner} systems.inner={type: blend, of: bert", "list its members"),
    ],
)
def test_a_blend_that_cannot_be_made_is_refused(project, keys, message):
    settings = re.split(" (?=systems)", f"systems.best={{type: blend, {keys}}}")
    assert message in refusal(project.call("run", "--set", *settings))


def test_a_blend_of_parsers_is_the_best_of_them_whatever_it_is(tmp_path):
    for seed, split in enumerate(("train", "dev", "test")):
        (tmp_path / f"{split}.conllu").write_text(conllu(20, seed))
    (tmp_path / "a.yaml").write_text(
        "language: es\noutput: run\nseeds: 2\n"
        "tasks:\n  t: {kind: treebank, train: train.conllu, dev: dev.conllu, test: test.conllu}\n"
        "systems:\n  words: {type: perceptron, epochs: 2}\n  majority: {type: majority}\n"
        "  vote: {type: ensemble, of: words}\n  best: {type: blend, of: [majority, vote]}\n"
    )
    scores = {run["system"]: run["test"] for run in tasks.run(tmp_path / "a.yaml", "evaluate")}
    assert scores["best"] == scores["vote"] != scores["majority"]
