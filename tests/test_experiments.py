"""Folds, learning curves, further test sets and others' predictions, through the command."""

import json
import shutil

import pytest
from sklearn.metrics import accuracy_score
from toy import SAMPLE, Project

import tasks
from bert_flax.files import Path
from tasks.data.stored import read_stored
from tasks.data.task import Task
from tasks.kinds import KINDS
from tasks.pipeline.loading import load_study
from tasks.planning.plan import plan_here
from tasks.report.method import dev_origin
from tasks.report.outcome import read_outcomes
from tasks.systems.perceptron import PerceptronSystem

CONFIG = f"""\
language: eu
output: run
tasks:
  ner: {{kind: entities, train: train.tsv, test: test.tsv, augment: false, cross_fit: false}}
  topic: {{kind: classification, train: {SAMPLE}/topic/train.jsonl, folds: 3, train_sizes: [20]}}
systems:
  perceptron: {{type: perceptron, epochs: 2, seeds: 2}}
  tfidf: {{type: tfidf, strengths: [10]}}
  majority: {{type: majority, tasks: [topic]}}
  vote: {{type: ensemble, of: [tfidf, majority]}}
seeds: 1
"""
THEIRS = "systems.theirs={type: predictions, files: {ner: [a.jsonl, b.conll]}}"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("experiments"))
    project.config.write_text(CONFIG)
    project.first = project.succeed("run")
    return project


@pytest.fixture
def copy(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return finished.copy(tmp_path)


@pytest.fixture
def fits(monkeypatch):
    """The perceptron's, from now on."""
    seen, fit = [], PerceptronSystem.fit

    def recording(self, task, seed, run):
        seen.append((task.name, len(task.train)))
        return fit(self, task, seed, run)

    monkeypatch.setattr(PerceptronSystem, "fit", recording)
    return seen


def stored(project, folder, kind="classification"):
    return read_stored(project.output / folder / "test.jsonl", KINDS[kind])


def row_of(project, system, task):
    runs = json.loads((project.output / "results.json").read_text())["runs"]
    return next(run for run in runs if (run["system"], run["task"]) == (system, task))


@pytest.mark.parametrize("system", ["tfidf", "vote"])
@pytest.mark.parametrize("name", ["topic", "topic@20"])
def test_the_score_is_of_every_item_as_its_folds_model_labelled_it(finished, system, name):
    every, labels = stored(finished, "tasks/topic"), {}
    for fold in (f"{name}@fold-{number}" for number in (1, 2, 3)):
        task = Task.open(finished.output / "tasks" / fold)
        assert not set(task.train + task.dev) & set(task.test)
        labels |= dict(stored(finished, f"results/{system}/{fold}/seed-0"))
    pooled = stored(finished, f"results/{system}/{name}/seed-0")
    assert len(every) == 120 and pooled == [(one.inputs, labels[one.inputs]) for one in every]
    row = row_of(finished, system, "topic")
    scores = row["test"] if name == "topic" else row["train_sizes"]["20"]["test"]
    accuracy = accuracy_score([one.labels for one in every], [one.labels for one in pooled])
    assert scores["micro_f1"] == pytest.approx(100 * accuracy) and accuracy < 0.95
    assert len(row["folds"]) == 3 and "3 folds" in row["note"]


def test_predict_has_a_model_of_all_the_folds(finished):
    train = Task.open(finished.output / "tasks/topic").train
    records = tasks.predictor(finished.config, "tfidf", "topic")([one.inputs[0] for one in train])
    assert len(train) > 100 and [(r["label"],) for r in records] == [one.labels for one in train]


def test_what_the_report_reads(finished):
    study = load_study(Path(finished.config))
    outcomes = read_outcomes(study)
    small, whole = outcomes[1].curve.items()
    assert small[0] == 20 and 65 < whole[0] < 80 and len(small[1]["vote"][0].predicted) == 120
    task, folds = outcomes[1].task, outcomes[1].folds
    assert len(task.test) == 120 and task.test == stored(finished, "tasks/topic")
    assert not any(
        item in folds[n - 1].train for item, n in zip(task.test, task.folds, strict=True)
    )
    origins = [dev_origin(study, outcome) for outcome in outcomes]
    assert origins == ["blocks", "blocks"]


def test_a_size_or_a_test_set_that_is_added_costs_only_itself(copy, fits):
    shutil.copy(SAMPLE / "ner/test.tsv", "again.tsv")
    settings = ["tasks.ner.more_tests.again=again.tsv", "tasks.ner.train_sizes=[30]"]
    row = tasks.run(copy.config, "evaluate", settings=settings)[0]
    assert fits == [("ner@30", 30)] * 2 and row["more_tests"] == {"again": row["test"]}
    settings.append("tasks.ner.train_sizes=[10, 30]")
    assert list(tasks.run(copy.config, "evaluate", settings=settings)[0]["train_sizes"]) == [
        "10",
        "30",
    ]
    assert fits[2:] == [("ner@10", 10)] * 2

    (copy.folder / "again.tsv").write_text("Bilbo\tB-LOC\nda\tO\n")
    assert "more-tests/ner/again is stale" in copy.refuse("run", "--set", *settings)
    row = tasks.run(copy.config, "evaluate", settings=settings, force=True)[0]
    assert len(fits) == 4 and row["more_tests"]["again"]["count"] == 2
    shutil.rmtree(copy.output / "results/perceptron/ner/seed-0/model")
    failed = copy.call("run", "evaluate", "--set", *settings, "tasks.ner.more_tests.new=test.tsv")
    assert failed.status == 2 and "model is missing, and `more_tests.new` needs it" in failed.err


def test_other_folds_need_force_and_lost_predictions_are_pooled_again(copy):
    path = copy.output / "results/tfidf/topic/seed-0/test.jsonl"
    pooled = path.read_bytes()
    path.unlink()
    copy.succeed("run", "evaluate")
    assert path.read_bytes() == pooled
    assert "tasks.topic.folds was 3" in copy.refuse("run", "--set", "tasks.topic.folds=2")
    copy.succeed("run", "evaluate", "--force", "--set", "tasks.topic.folds=2")
    assert len(row_of(copy, "vote", "topic")["folds"]) == 2


def test_predicts_output_is_a_row_with_the_same_scores(copy):
    for seed, name in enumerate(("a.jsonl", "b.conll")):
        flags = ("--file", "test.tsv", "--seed", seed, "--to", name.partition(".")[2])
        (copy.folder / name).write_text(copy.succeed("predict", "perceptron", "ner", *flags).out)
    assert "theirs" in copy.succeed("run", "--set", THEIRS).out
    runs = json.loads((copy.output / "results.json").read_text())["runs"]
    ours, theirs = ([r for r in runs if r["system"] == name] for name in ("perceptron", "theirs"))
    assert [run["test"] for run in theirs] == [run["test"] for run in ours]
    assert "dev" not in theirs[0] and "theirs" in (copy.output / "report.md").read_text()
    assert "no model" in copy.refuse("predict", "theirs", "ner", "Kaixo", "--set", THEIRS)
    assert "no model" in copy.refuse("bundle", "theirs", "ner", "--output", "b", "--set", THEIRS)

    (path := copy.folder / "b.conll").write_text(path.read_text().replace("B-LOC", "O"))
    states = copy.states("--set", THEIRS)
    assert [name for name in states if states[name] == "stale"] == ["results/theirs/ner/seed-1"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ([THEIRS], "systems.theirs.files.ner: there is no file"),
        ([THEIRS, "systems.theirs.files.ner=train.tsv"], "does not match the test set"),
        ([THEIRS, "systems.theirs.files.nre=a"], "Did you mean `ner`"),
        ([THEIRS, "systems.theirs.files.ner/web=[a, b]"], "`ner` has no `web`"),
        ([THEIRS, "systems.theirs.seeds=3"], "each of the `files` is a seed"),
        ([THEIRS, "systems.vote.of=[perceptron, theirs]"], "`theirs` cannot vote"),
        ([THEIRS, "systems.small={type: bert, model: a/b, teacher: theirs}"], "has no model"),
        (["tasks.ner.train_sizes=[5000]"], "5000 is more than the"),
        (["tasks.topic.train_sizes=[100]"], "items in fold 1"),
        (["tasks.ner.more_tests.web=train.tsv"], "also trained on"),
        (["tasks.ner.more_tests.test=a.tsv"], "the name of a split"),
        (["tasks.ner.train=[train.tsv, train.tsv]"], "listed twice"),
        (["tasks.ner.train=[train.tsv, test.tsv]"], "also trained on"),
        (["tasks.ner.train=[train.tsv, b.tsv]"], "tasks.ner.train.1: there is no file"),
    ],
)
def test_mistakes_are_refused_before_any_work(project, monkeypatch, settings, message):
    monkeypatch.chdir(project.folder)
    project.config.write_text(CONFIG)
    assert message in project.refuse("run", "--set", *settings)
    assert not (project.output / "tasks").exists()


def test_plan_counts_every_stage(copy, offline_laptop):
    settings = [THEIRS, "tasks.ner.more_tests.again=test.tsv", "tasks.ner.train_sizes=[30]"]
    stages = plan_here(load_study(Path(copy.config), settings))["stages"]
    left = {stage["stage"] for stage in stages if not stage["done"]}
    assert {"results/perceptron/ner@30/seed-1", "more-results/perceptron/ner/again/seed-0"} < left
    assert not any("topic" in name for name in left)


def test_a_further_test_set_is_kept_out_of_the_corpus(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    text = json.loads((project.folder / "news.jsonl").read_text().splitlines()[0])["text"]
    words = text.split(".")[0].split()
    rows = (f"{word}\t{'O' if n else 'B-PER'}\n" for n, word in enumerate(words))
    (project.folder / "web.tsv").write_text("".join(rows))
    guarded, added = "corpus.remove_overlap=[ner]", "tasks.ner.more_tests.web=web.tsv"

    def found(output):
        overlap = json.loads((project.folder / output / "overlap/overlap.json").read_text())
        return len(overlap["tasks"]["ner"]["web"]["found"])

    project.succeed("run", "corpus", "--set", guarded)
    assert "built anew" in project.succeed("run", "corpus", "--set", guarded, added).err
    project.succeed("run", "corpus", "--set", guarded, added, "output=new")
    assert (found("run"), found("new")) == (1, 0)


def test_each_fold_has_a_teacher_who_never_saw_it(trained, tmp_path, fits):
    project = trained.copy(tmp_path)
    settings = [
        "tasks.ner.folds=2",
        "systems.perceptron={type: perceptron, epochs: 1}",
        "systems.bert={teacher: perceptron, teacher_words: 200, crf: false, best_epoch: false}",
    ]
    runs = tasks.run(project.config, "evaluate", settings=settings, force=True)
    assert [name for name, _ in fits] == ["ner@fold-1", "ner@fold-2", "ner"]
    assert runs[1]["system"] == "bert" and len(runs[1]["folds"]) == 2
    record = json.loads((project.output / "results/bert/ner@fold-2/seed-0/stage.json").read_text())
    assert set(record["needs"]) == {
        *("export", "tasks/ner@fold-2", "soft-labels/perceptron/ner@fold-2/200")
    }
