"""A new system or kind is one class and one line of registration."""

import json
import random
from typing import Literal

import numpy as np
import pytest
from served import serving
from toy import ROOT, Project

import tasks
from tasks.config import SYSTEMS, Study
from tasks.data.task import TaskConfig
from tasks.inference.linear import TextFeatures
from tasks.kinds import KINDS
from tasks.kinds.classification import Classification
from tasks.kinds.kind import percent, totals
from tasks.systems.linear import FittedLinear, TfidfSystem, learn_tfidf
from tasks.systems.system import System


class Rating(Classification):
    """A number of stars, which counts as right if it is off by at most one."""

    name = "rating"
    headlines = ("within_one",)

    def statistics(self, gold, predicted):
        is_near = np.abs(np.array(gold, int) - np.array(predicted, int)) <= 1
        return np.hstack([is_near, np.ones_like(is_near)]).astype(float)

    def score(self, statistics, weights):
        return {"within_one": percent(*totals(statistics, weights))}


class Centroids(System):
    """Gives the class whose mean TF-IDF vector is nearest."""

    type: Literal["centroids"]

    def can_do(self, kind):
        return kind.name in ("classification", "rating")

    def fit(self, task, seed, run):
        features = TextFeatures([learn_tfidf("words", [text for (text,), _ in task.train])])
        sums = np.zeros((features.width, len(task.labels)))
        for inputs, (label,) in task.train:
            terms, values = features(inputs)
            sums[terms, task.labels.index(label)] += values
        weights = sums / np.linalg.norm(sums, axis=0)
        return FittedLinear(features, weights, np.zeros(len(task.labels)), task.labels, 1)

    def load(self, folder, run):
        return TfidfSystem(type="tfidf").load(folder, run)


STARS = {"txarra": "1", "ahula": "2", "ona": "4", "bikaina": "5"}
CONFIG = f"""\
language: eu
output: run
tasks:
  stars: {{kind: rating, train: train.jsonl, test: test.jsonl}}
systems:
  bert: {{type: bert, model: {ROOT}/tests/stored/2/finished/export, epochs: 1}}
  centroids: {{type: centroids}}
  majority: {{type: majority}}
seeds: 1
"""


@pytest.fixture(scope="module", autouse=True)
def registered():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(KINDS, "rating", Rating())
        patch.setitem(SYSTEMS, "centroids", Centroids)
        _rebuild_config_classes()
        yield
    _rebuild_config_classes()


def _rebuild_config_classes():
    """They list the kinds when they are imported, which here is before the toy is registered."""
    for section in (TaskConfig, Study):
        section.model_rebuild(force=True)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The toy system, a baseline and an encoder, on a task of the toy kind."""
    project = Project(tmp_path_factory.mktemp("extended"))
    draw = random.Random(0)
    for split in ("train", "test"):
        words = draw.choices(list(STARS), k=60)
        rows = [
            {"text": f"{split} {number} filma {word} da", "label": STARS[word]}
            for number, word in enumerate(words)
        ]
        (project.folder / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    project.config.write_text(CONFIG)
    return project


@pytest.fixture(scope="module")
def runs(project):
    return {run["system"]: run for run in tasks.run(project.config)}


def test_they_are_planned(project, offline_laptop):
    plan = project.succeed("plan", "--set", f"output={project.folder}/new")
    assert "centroids" in plan.out


def test_they_are_run_beside_the_other_systems(project, runs):
    assert list(runs) == ["bert", "centroids", "majority"]
    assert runs["centroids"]["test"]["within_one"] == 100
    assert 30 < runs["majority"]["test"]["within_one"] < 70
    assert set(project.states().values()) == {"done"}


def test_they_are_reported(project, runs):
    page = (project.output / "report.md").read_text()
    assert any("centroids" in line and "100.0" in line for line in page.splitlines())
    method = (project.output / "report/method.txt").read_text()
    assert "centroids" in method and "rating" in method


@pytest.mark.parametrize("system", ["centroids", "bert"])
def test_they_are_bundled_and_served(project, runs, tmp_path, system):
    texts = [f"liburua {word} da" for word in STARS]
    expected = [row["label"] for row in tasks.predictor(project.config, system, "stars")(texts)]
    tasks.bundle(project.config, system, "stars", tmp_path / "bundle")
    with serving(tasks.predictor(tmp_path / "bundle")) as client:
        served = client.post("/predict", json={"texts": texts}).json()["predictions"]
    assert [row["label"] for row in served] == expected
    assert system == "bert" or expected == list(STARS.values())
