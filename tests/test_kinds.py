import ast
import json
import shutil
import subprocess
import sys

import pydantic
import pytest
from toy import ROOT

import tasks
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.task import Task, TaskConfig
from tasks.kinds import KINDS, Problem, kind_named
from tasks.kinds.example import Example


def test_an_unknown_kind_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"no kind of task `entity`.*entities"):
        kind_named("entity")
    with pytest.raises(pydantic.ValidationError, match="'classification', 'tagging'"):
        TaskConfig(kind="ranking", train="a", test="b")
    (tmp_path / "task.json").write_text(json.dumps({"version": 1, "kind": "ranking"}))
    with pytest.raises(UserError, match="no kind of task `ranking`"):
        Task.open(Path(tmp_path))


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_a_kind_stores_its_examples_and_gives_the_gold_full_marks(tmp_path, kind):
    labels = ("B-X", "O", "B-Y") if kind.has_classes else ("0.1", "-2.0", "3e-07")
    labels = ("FAVOR", "NONE", "AGAINST") if kind.name == "stance" else labels
    examples = [Example((f"word{n}",), (label,)) for n, label in enumerate(labels)]
    if kind.problem is Problem.TREE:
        arcs = ("root", "dep"), ("root", "obj"), ("root", "amod")
        trees = ((f"X\tCase=Abs\ta\t0\t{one}", f"X\t_\tb\t1\t{other}") for one, other in arcs)
        examples = [Example(("a", "b"), tree) for tree in trees]
    if kind.problem is Problem.SPAN_PAIR:
        examples = [Example(kind.from_texts(("[a] [b]",), ""), (label,)) for label in labels]
    task = Task(tmp_path.name, kind, examples, examples, examples)
    task.save(Path(tmp_path))
    assert Task.open(Path(tmp_path)) == task
    gold = [example.labels for example in examples]
    scores = kind.evaluate(gold, gold)
    assert [scores[m] for m in kind.metrics] == pytest.approx([100] * len(kind.metrics))
    assert kind.vote([gold[0]] * 2) == gold[0]
    assert kind.has_collapsed(gold, [gold[0]] * 3) and not kind.has_collapsed(gold, gold)


def test_no_code_outside_the_kinds_compares_a_kinds_name():
    found = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for package in ("tasks", "bert_flax", "classic_embeddings")
        for path in (ROOT / package).rglob("*.py")
        if path.name != "migrate.py"  # of past releases, by the names that they stored
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Compare | ast.MatchValue)
        and any(isinstance(part, ast.Constant) and part.value in KINDS for part in ast.walk(node))
    ]
    assert not found


def test_an_ensemble_votes_from_stored_predictions_on_any_kind(tmp_path):
    for split in ("train", "test"):
        rows = (f"{'ona ' * (n % 4)}da {split} {n},{n % 4}.5\n" for n in range(40))
        (tmp_path / f"{split}.csv").write_text("text,label\n" + "".join(rows))
    (config := tmp_path / "c.yaml").write_text(
        "language: eu\noutput: run\nseeds: 1\nsystems: {a: {type: tfidf}, b: {type: majority}}\n"
        "tasks: {t: {kind: regression, train: train.csv, test: test.csv}}"
    )
    tasks.run(config)
    for model in tmp_path.glob("run/results/*/t/seed-0/model"):
        shutil.rmtree(model)
    runs = tasks.run(config, settings=["systems.both={type: ensemble, of: [a, b]}"])
    assert runs[2]["test"]["pearson"] == pytest.approx(runs[0]["test"]["pearson"], abs=0.01)


NEW_KIND = """
import tasks
from tasks.kinds import KINDS
from tasks.kinds.classification import Classification

class Mood(Classification):
    name = "mood"
    label_headers = ("mood",)

KINDS["mood"] = Mood()
(run,) = tasks.run("c.yaml")
tasks.bundle("c.yaml", "svm", "t", "bundle")
print(run["test"]["micro_f1"], tasks.predictor("bundle")(["pozik nago"])[0]["label"])
"""


def test_a_new_kind_is_read_fitted_reported_and_bundled(tmp_path):
    """In a process of its own, since the config's schema lists the kinds when it is imported."""
    for split in ("train", "test"):
        rows = (f"pozik {split} {n},glad\ntriste {split} {n},sad\n" for n in range(20))
        (tmp_path / f"{split}.csv").write_text("text,mood\n" + "".join(rows))
    (tmp_path / "c.yaml").write_text(
        "language: eu\noutput: run\nseeds: 1\nsystems: {svm: {type: svm}}\n"
        "tasks: {t: {kind: mood, train: train.csv, test: test.csv}}"
    )
    printed = subprocess.check_output([sys.executable, "-c", NEW_KIND], cwd=tmp_path, text=True)
    assert printed.split()[-2:] == ["100.0", "glad"]
    assert any("kind mood" in path.read_text() for path in tmp_path.glob("run/**/*.md"))
