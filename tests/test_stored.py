"""Runs as each format version stored them. They must open whole in every later release."""

import json
import re
import shutil

import pytest
from interface import interface
from toy import ROOT, command, refusal

import tasks

VERSIONS = sorted(path.parent for path in (ROOT / "tests/stored").glob("*/finished.yaml"))


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(request.param, tmp_path / "año 1"))
    return folder


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def is_within(before, now):
    """A record may gain fields, and another CPU may round its numbers in another way."""
    if isinstance(before, dict):
        return all(key in now and is_within(value, now[key]) for key, value in before.items())
    if isinstance(before, list):
        return len(before) == len(now) and all(map(is_within, before, now))
    return now == (pytest.approx(before, abs=1e-3) if isinstance(before, float) else before)


def states(config):
    return dict(row.split()[:2] for row in command("status", config).out.splitlines()[2:])


def test_a_finished_run_opens_and_every_system_predicts_as_it_did(stored):
    found, results = states("finished.yaml"), (stored / "finished/results.json").read_text()
    assert {name for name, state in found.items() if state != "done"} <= {"overlap", "report"}
    assert tasks.run("finished.yaml") == json.loads(results)["runs"]
    assert (stored / "finished/report.html").exists() and not (stored / "finished/old").exists()

    runs = json.loads(results)["runs"]
    assert len(runs) >= 9
    # With folds, the stored predictions are those of other models than the one that is kept.
    for system, task in ((run["system"], run["task"]) for run in runs if "folds" not in run):
        path = stored / "finished/results" / system / task / "seed-0/test.jsonl"
        source = "test.conll" if task == "passages" else path  # predictions mark no documents
        outcome = command("predict", "finished.yaml", system, task, "--file", source)
        for before, now in zip(lines(path), map(json.loads, outcome.out.splitlines()), strict=True):
            assert is_within(before, now), (system, task, before, now)


def test_a_fit_that_has_lost_its_crf_does_not_answer_without_it(stored):
    shutil.rmtree(stored / "finished/results/bert/ner/seed-0/model/crf")
    assert "crf" in refusal(command("predict", "finished.yaml", "bert", "ner", "Ane da."))


@pytest.mark.parametrize(
    ("system", "task"),
    [("bert", "ner"), ("bert", "topic"), ("perceptron", "ner"), ("tfidf", "topic")],
)
def test_a_stored_fit_can_be_bundled(stored, system, task):
    tasks.bundle("finished.yaml", system, task, "bundle")
    path = stored / "finished/results" / system / task / "seed-0/test.jsonl"
    records = map(json.loads, command("predict", "bundle", "--file", path).out.splitlines())
    for before, now in zip(lines(path), records, strict=True):
        assert before.items() <= now.items()


def test_the_best_of_an_unfinished_run_is_not_bundled(stored):
    shutil.rmtree(stored / "finished/results/perceptron/ner")
    outcome = command("bundle", "finished.yaml", "--output", "bundle")
    assert "`perceptron` is not fitted to `ner` yet" in refusal(outcome)
    assert not (stored / "bundle").exists()


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("tests/stored/*/bundles/*.json")), ids=lambda path: path.stem
)
def test_a_stored_bundle_answers_as_it_did(path):
    expected = json.loads(path.read_text())
    (record,) = tasks.predictor(path.with_suffix(""), task=expected.get("task"))([expected["text"]])
    assert is_within(expected["record"], record), record


@pytest.mark.parametrize("config", sorted(ROOT.glob("tests/stored/*/paused-fit.yaml")))
def test_a_paused_fit_resumes_to_the_same_model(config, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(config.parent, tmp_path / "copy"))
    expected = json.loads((config.parent / "resumed.json").read_text())["fit"]
    assert "resuming from its checkpoint" in command("run", config.name, "evaluate").err
    (record,) = tasks.predictor(config.name, "bert", "topic")([expected["text"]])
    assert is_within(expected, record), record


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/stored/interface-*.json")))
def test_every_command_flag_key_and_name_of_a_release_is_still_there(path):
    released = json.loads(path.read_text())
    # The configs of past experiments go when the manual no longer shows their results.
    gone = set(released) - set(interface())
    assert all(re.match("configs/(basque|igbo)/", name) or (ROOT / name).exists() for name in gone)


def test_a_paused_run_resumes_to_the_same_models(stored):
    found = states("paused.yaml")
    assert [found[stage] for stage in ("bert", "fasttext", "flair")] == ["partial"] * 3
    outcome = command("run", "paused.yaml")
    assert outcome.status == 0 and outcome.err.count("resuming") == 3, outcome.err
    expected = json.loads((stored / "resumed.json").read_text())
    losses = [row["loss"] for row in lines(stored / "paused/bert/metrics.jsonl")]
    assert losses == pytest.approx(expected["losses"], rel=1e-4)
    vector = (stored / "paused/fasttext/vectors.vec").read_text().splitlines()[1].split()[1:]
    assert list(map(float, vector)) == pytest.approx(expected["vector"], rel=1e-3)
    forward = json.loads((stored / "paused/flair/forward.json").read_text())
    assert forward["perplexity"] == pytest.approx(expected["perplexity"], rel=1e-3)


def test_the_papers_optimiser_resumes_too(stored):
    before = lines(stored / "finished/bert/metrics.jsonl")
    shutil.rmtree(stored / "finished/bert/checkpoints/6")
    assert "resuming from step 3" in command("run", "finished.yaml", "bert").err
    after = lines(stored / "finished/bert/metrics.jsonl")
    assert [row["loss"] for row in after] == pytest.approx([r["loss"] for r in before], rel=1e-4)


@pytest.mark.parametrize(
    ("file", "arguments"),
    [
        ("finished/inputs.json", "status finished.yaml"),
        ("finished/fasttext/stage.json", "status finished.yaml"),
        ("finished/corpus/stats.json", "run finished.yaml corpus"),
        ("finished/tasks/ner/task.json", "predict finished.yaml majority ner Ane"),
        ("finished/results/tfidf/topic/seed-0/scores.json", "run finished.yaml"),
        (
            "finished/results/tfidf/topic/seed-0/model/model.json",
            "predict finished.yaml tfidf topic Kirola",
        ),
        ("finished/results/vote/ner/seed-0/model/model.json", "predict finished.yaml vote ner Ane"),
        ("finished/results.json", "run finished.yaml evaluate"),
        ("finished/bert/held_out.jsonl", "run finished.yaml"),
        ("finished/bert/model.json", "export finished.yaml --output new"),
        ("paused/tokens/index.json", "run paused.yaml bert"),
    ],
)
def test_a_newer_format_is_refused_and_left_as_it_is(stored, file, arguments):
    newer = re.sub(r'"version": \d', '"version": 9', (stored / file).read_text())
    (stored / file).write_text(newer)
    assert f"{file} has format version 9" in refusal(command(*arguments.split()))
    assert (stored / file).read_text() == newer
