"""No command answers from a model that is known to be stale, or needs more than the model."""

import shutil

import pytest
from toy import ROOT, command, refusal


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(ROOT / "tests/stored/2", tmp_path / "stored"))
    return folder


def drop_first_line(path):
    path.write_text(path.read_text().partition("\n")[2])


def refusals(system, task, *settings):
    fit = ["finished.yaml", system, task]
    overrides = ["--set", *settings] if settings else []
    for arguments in (["predict", *fit, "Kaixo"], ["bundle", *fit, "--output", "bundle"]):
        yield refusal(command(*arguments, *overrides))


@pytest.mark.parametrize("system", ["tfidf", "bert", "small"])
def test_a_fit_whose_task_has_changed_is_refused(stored, system):
    path = stored / "topic-train.jsonl"
    path.write_text(path.read_text().replace('"kirola"', '"futbola"'))
    for message in refusals(system, "topic"):
        assert "tasks/topic, which is stale: what tasks.topic.train names has changed" in message
    assert not (stored / "bundle").exists()
    assert command("predict", "finished.yaml", "majority", "ner", "Kaixo").status == 0


def test_so_is_a_student_whose_teacher_has_changed(stored):
    for message in refusals("small", "topic", "systems.bert.epochs=4"):
        assert "results/bert/topic/seed-0, which is stale" in message
        assert "systems.bert.epochs was 3 and is now 4" in message


def test_and_a_fit_whose_task_has_other_settings(stored):
    for message in refusals("tfidf", "topic", "tasks.topic.dev_cut=blocks"):
        assert "tasks.topic.dev_cut was" in message


def test_an_export_from_other_settings_is_refused_but_not_for_new_text(stored):
    export = ["export", "finished.yaml", "--output", "new"]
    assert "vocab.size was 500" in refusal(command(*export, "--set", "vocab.size=490"))
    unfiltered = command(*export, "--set", "corpus.clean.markup=false")
    assert "corpus, which is stale" in refusal(unfiltered)
    drop_first_line(stored / "news.jsonl")
    assert command(*export).status == 0


def test_a_fit_predicts_without_what_it_was_made_from(stored):
    arguments = ["predict", "finished.yaml", "small", "topic", "Kaixo"]
    before = command(*arguments)
    for path in (stored / "news.jsonl", *stored.glob("topic-*")):
        path.unlink()
    for name in ("corpus", "tokens", "bert/checkpoints", "soft-labels", "results/bert"):
        shutil.rmtree(stored / "finished" / name)
    assert command(*arguments).out == before.out != ""


def test_a_fit_predicts_without_the_folder_that_it_started_from(stored):
    assert command("run", "paused-fit.yaml", "evaluate").status == 0
    shutil.rmtree(stored / "finished")
    outcome = command("predict", "paused-fit.yaml", "bert", "topic", "Kaixo")
    assert outcome.status == 0, outcome.err
