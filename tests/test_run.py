import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from toy import command

import tasks
from bert_flax import progress
from tasks.pipeline import corpus
from tasks.pipeline.lock import is_locked


@pytest.fixture(scope="module")
def evaluated(trained, tmp_path_factory):
    project = trained.copy(tmp_path_factory.mktemp("evaluated"))
    project.succeed("run")
    return project


def test_a_named_stage_runs_with_what_it_needs_and_no_more(project):
    assert set(project.states().values()) == {"missing"} and not project.output.exists()
    (project.folder / "test.tsv").unlink()
    assert "warning: tasks.ner.test" in project.succeed("run", "vocab").err
    assert [name for name, state in project.states().items() if state == "done"] == [
        "corpus",
        "vocab",
    ]


def test_a_second_run_redoes_nothing(evaluated):
    before = evaluated.snapshot()
    harmless = [
        *["bert.log_every=7", "bert.checkpoint.every_steps=3", "bert.accumulate=2"],
        *["bert.sharding=data", "bert.optimizer.beta1=0.9", "platform=cpu"],
    ]
    outcome = evaluated.succeed("run", "--set", *harmless)
    assert "9 of 9 stages were done already" in outcome.err and "ner" in outcome.out
    assert evaluated.snapshot() == before
    assert set(evaluated.states().values()) == {"done"}


def test_stored_predictions_give_the_stored_scores(evaluated):
    (run,) = json.loads((evaluated.output / "results.json").read_text())["runs"]
    assert (run["system"], run["task"], run["seed"]) == ("bert", "ner", 0)
    predicted = evaluated.output / "results/bert/ner/seed-0/test.jsonl"
    scored = command(
        "score", evaluated.folder / "test.tsv", predicted, "--kind", "entities", "--json"
    )
    assert json.loads(scored.out) == run["test"] and set(run["dev"]) == set(run["test"])


def test_adding_a_seed_or_a_system_redoes_nothing(evaluated, tmp_path):
    project = evaluated.copy(tmp_path)
    shutil.copytree(project.output / "export", tmp_path / "theirs")
    project.config.write_text(
        project.config.read_text().replace(
            "seeds: 1",
            "  other: {type: bert, model: theirs, epochs: 1, length: 32, seeds: 1}\nseeds: 2",
        )
    )
    assert "8 of 11 stages were done already" in project.succeed("run").err
    runs = json.loads((project.output / "results.json").read_text())["runs"]
    assert [(run["system"], run["seed"]) for run in runs] == [
        ("bert", 0),
        ("bert", 1),
        ("other", 0),
    ]
    assert runs[0]["test"] == runs[2]["test"]
    (tmp_path / "theirs/tokenizer.json").unlink()
    assert "has no tokenizer" in project.refuse("run", "--force")
    assert "what systems.other.model names has changed" in project.refuse("run")


@pytest.mark.parametrize(
    ("setting", "stage", "message"),
    [
        ("vocab.size=300", "vocab", "vocab.size was 400 and is now 300"),
        ("bert.phases.1.steps=3", "bert", "bert.phases.1.steps was 2 and is now 3"),
        ("bert.optimizer.beta1=0.8", "bert", "bert.optimizer.beta1 was 0.9 and is now 0.8"),
        ("corpus.sources.0.weight=2", "bert", "corpus.sources.news.weight"),
        ("systems.bert.epochs=2", "results/bert/ner/seed-0", "systems.bert.epochs was 1"),
    ],
)
def test_a_changed_setting_stops_the_run_and_is_named(evaluated, setting, stage, message):
    before = evaluated.snapshot()
    assert message in evaluated.refuse("run", "--set", setting)
    assert evaluated.snapshot() == before
    states = evaluated.states("--set", setting)
    assert next(name for name, state in states.items() if state == "stale") == stage
    assert states["results/bert/ner/seed-0"] == "stale"


def test_force_keeps_the_old_output_and_a_failure_puts_it_back(trained, tmp_path):
    project = trained.copy(tmp_path)
    source, text = tmp_path / "news.jsonl", project.output / "corpus/train/news.txt"
    original, built = source.read_text(), text.read_text()
    source.write_text(original + "{broken\n")
    assert "corpus.sources.0.path" in project.refuse("run", "bert")
    assert "news.jsonl:61" in project.refuse("run", "bert", "--force")
    assert text.read_text() == built

    source.write_text(original + "\n")  # another file, but the same corpus
    assert "3 of 4 stages were done already" in project.succeed("run", "bert", "--force").err

    project.succeed("run", "--force", "--until-step", 1, "--set", "corpus.sources.0.weight=2")
    assert project.checkpoints() == [1] and (project.output / "old/bert-1/checkpoints/20").exists()
    assert project.states("--set", "corpus.sources.0.weight=2")["export"] == "stale"


def test_a_cut_output_is_not_done(prepared, tmp_path):
    project = prepared.copy(tmp_path)
    path = project.output / "corpus/train/news.txt"
    whole = path.read_text()
    path.write_text(whole[:100])
    assert project.states()["corpus"] == "damaged"
    assert "1 of 2 stages were done already" in project.succeed("run", "vocab").err
    assert path.read_text() == whole


def test_an_export_that_is_built_again_gets_its_scores_back(evaluated, tmp_path):
    project = evaluated.copy(tmp_path)
    scored = (project.output / "export/README.md").read_text()
    assert "Not evaluated" not in scored
    (project.output / "export/config.json").unlink()
    project.succeed("run")
    assert (project.output / "export/README.md").read_text() == scored


def test_the_users_own_files_are_never_built_over(project):
    (project.output / "corpus").mkdir(parents=True)
    (project.output / "corpus/mine.txt").write_text("Nirea")
    assert "no record of making" in project.refuse("run", "corpus")
    assert (project.output / "corpus/mine.txt").read_text() == "Nirea"


@pytest.mark.parametrize("path", ["run/corpus/mine.jsonl", "run/old/corpus-1/mine.jsonl"])
def test_the_run_never_reads_or_moves_text_in_its_own_folders(project, path):
    (project.folder / path).parent.mkdir(parents=True)
    shutil.copy(project.folder / "news.jsonl", project.folder / path)
    source = f"corpus.sources.0.path={project.folder}/**/*.jsonl"
    assert "this run writes to" in project.refuse("run", "corpus", "--force", "--set", source)
    assert (project.folder / path).exists()


def test_an_input_that_grows_during_the_build_leaves_it_stale(project, monkeypatch):
    def while_downloading(_):
        with open(project.folder / "news.jsonl", "a") as file:
            file.write('{"text": "Berandu."}\n')

    monkeypatch.setattr(corpus, "check_documents", while_downloading)
    project.succeed("run", "corpus")
    assert project.states()["corpus"] == "stale"


def test_deleting_checkpoints_after_the_export_starts_no_training(evaluated, tmp_path):
    project = evaluated.copy(tmp_path)
    shutil.rmtree(project.output / "bert/checkpoints")
    before = project.snapshot()
    assert "nothing more needs it" in project.succeed("run").err
    assert project.snapshot() == before

    shutil.rmtree(project.output / "bert")
    assert "export is stale: it was made from bert, now missing" in project.refuse("run")
    assert not (project.output / "bert").exists()


def test_a_log_gets_plain_lines_with_the_time_left(monkeypatch, caplog):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    with caplog.at_level("INFO", "bert_flax"):
        assert list(progress.track("ab", "work", 2, "letters")) == ["a", "b"]
    assert re.fullmatch(r"work: 1 of 2 letters, \d\d:\d\d left", caplog.messages[0])


WITHOUT_THE_EXTRA = """
import sys
from importlib.machinery import PathFinder

find, absent = PathFinder.find_spec, ("torch", "flair", "fasttext", "numba")
PathFinder.find_spec = lambda name, *where: None if name in absent else find(name, *where)
from tasks.cli import main

sys.exit(main())
"""


@pytest.mark.slow
def test_the_quickstart_needs_neither_pytorch_nor_the_checkout(tmp_path):
    (tmp_path / "core.py").write_text(WITHOUT_THE_EXTRA)
    arguments = [sys.executable, "core.py", "quickstart", "--output", "my run"]
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": "1", "HF_HUB_OFFLINE": "1", "XLA_FLAGS": ""}
    done = subprocess.run(arguments, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "model-written and model-labelled" in done.stdout and ".[classic]" in done.stderr
    assert done.stderr.count("warning:") == 1 and "bert-flax predict" in done.stdout
    runs = json.loads((tmp_path / "my run/results.json").read_text())["runs"]
    assert {run["task"] for run in runs} == {"topic", "sentiment", "pos", "ner"}
    assert all("model-written and model-labelled" in run["note"] for run in runs)
    assert all(
        run["test"]["accuracy"] > 45
        for run in runs
        if run["task"] == "pos" and run["system"] != "majority"
    )


def test_an_output_that_cannot_be_written_fails_before_any_work(project):
    (project.folder / "run").write_text("a file")
    assert "cannot be written to" in project.refuse("run", "--set", f"output={project.output}/a")


def test_a_run_that_fails_at_its_start_gives_up_the_lock(project, monkeypatch):
    def fail(*_):
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr("tasks.pipeline.run.remember_round", fail)
    with pytest.raises(OSError) as failure:  # it keeps the traceback, as a notebook does
        tasks.run(project.config, "corpus")
    assert failure.value.errno == 28 and not is_locked(project.output)


def test_using_what_is_not_there_says_how_to_get_it(project):
    assert "The `export` stage" in project.refuse("fill-mask", "[MASK]")
    assert "The `fasttext` stage" in project.refuse("neighbours", "etxea")
    tfidf = ["--set", "systems.tfidf.type=tfidf"]
    assert "`tfidf` does not do `ner`" in project.refuse("predict", "tfidf", "ner", "Ane", *tfidf)
