import json
import re

import jax
import numpy as np
import pytest
from seqeval.metrics import f1_score

import tasks
from bert_flax.files import Path
from tasks.data.task import Task
from tasks.kinds import KINDS
from tasks.systems.heads import TextSoftmax
from tasks.systems.training import FineTuning


def test_each_layer_learns_more_slowly_than_the_one_above():
    one = np.ones(2, np.float32)
    params = {"encoder": dict.fromkeys(["embeddings", "layer_0", "layer_1"], one), "head": one}
    optimizer = FineTuning(1, 1, 1, 0, 0, 1e-8, layer_decay=0.5).transform(TextSoftmax(()))
    updates, _ = optimizer.update(params, optimizer.init(params), params)
    found = [-update[0] for update in jax.tree.leaves(updates)]
    assert found == pytest.approx([1 / 8, 1 / 4, 1 / 2, 1], rel=1e-4)


@pytest.mark.parametrize(
    ("kind", "answers", "expected"),
    [
        ("tagging", ["a b", "c d", "c e"], "c b"),
        ("entities", ["B-X I-X O", "O B-X I-X", "B-X I-X I-X"], "O O O"),
        ("entities", ["B-X O B-Y", "B-X I-X B-Y", "B-X O O"], "B-X O B-Y"),
        ("entities", ["B-X I-X O", "O B-X B-Y"], "B-X I-X O"),
    ],
)
def test_votes(kind, answers, expected):
    assert KINDS[kind].vote([tuple(tags.split()) for tags in answers]) == tuple(expected.split())


def test_a_crf_head_and_its_ensemble_predict_after_a_reload(trained, tmp_path):
    project = trained.copy(tmp_path)
    settings = [
        "systems.all={type: ensemble, of: bert}",
        "systems.bert={crf: true, best_epoch: true, layer_decay: 0.9, epochs: 3, seeds: 2}",
        "systems.bert={learning_rate: 1e-2, precision: bfloat16}",
    ]

    def stored(system, seed):
        path = project.output / f"results/{system}/ner/seed-{seed}/test.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()]

    runs = tasks.run(project.config, "evaluate", settings=settings)
    assert [run["system"] for run in runs] == ["bert", "bert", "all"]
    logged = re.findall(r"this epoch scores ([\d.]+)", (project.output / "run.log").read_text())
    best = max(map(float, logged[:3]))
    assert float(logged[runs[0]["details"]["epoch"] - 1]) == best == round(runs[0]["dev"]["f1"], 2)
    gold = [list(example.labels) for example in Task.open(Path(project.output / "tasks/ner")).test]
    theirs = 100 * f1_score(gold, [row["tags"] for row in stored("bert", 0)])
    assert theirs and runs[0]["test"]["f1"] == pytest.approx(theirs)
    label = tasks.predictor(project.config, "all", "ner", settings=settings)
    again = label([row["tokens"] for row in stored("all", 0)])
    assert [row["tags"] for row in again] == [row["tags"] for row in stored("bert", 0)]

    changed = [*settings, "systems.bert.crf=false"]
    assert "crf was true" in project.refuse("predict", "all", "ner", "Ane", "--set", *changed)

    runs = tasks.run(project.config, "evaluate", settings=[*settings, "systems.bert.seeds=3"])
    assert runs[-1]["details"] == {"voters": 3}
    for ours, *voters in zip(stored("all", 0), *(stored("bert", n) for n in range(3)), strict=True):
        assert tuple(ours["tags"]) == KINDS["entities"].vote([row["tags"] for row in voters])


@pytest.mark.parametrize(
    ("ensemble", "message"),
    [
        ("of: bret", "Did you mean `bert`"),
        ("of: bert", "one seed"),
        ("of: bert, seeds: 2", "one run"),
    ],
)
def test_an_ensemble_that_cannot_vote_is_refused(project, ensemble, message):
    assert message in project.refuse("run", "--set", f"systems.all={{type: ensemble, {ensemble}}}")
