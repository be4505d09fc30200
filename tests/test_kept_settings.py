"""A stored run keeps the values that it was built with, and a new default reaches only new work."""

import json
import shutil

import pytest
from toy import ROOT, Project, command

from bert_flax.files import Path
from bert_flax.pretraining import config as recipes
from tasks.pipeline.loading import load_study
from tasks.pipeline.record_file import StageRecord, write_record
from tasks.pipeline.records import Records
from tasks.pipeline.run import _stale_sources
from tasks.pipeline.stages import all_stages
from tasks.systems import presets

PLAIN = """\
language: eu
output: run
corpus:
  sources: [{name: news, path: news.jsonl}]
  held_out: 0.1
vocab: {size: 600}
tasks:
  ner: {kind: entities, train: train.tsv, test: test.tsv}
systems:
  most: {type: majority}
seeds: 1
"""
LEAKED = "Aurrezbideren ordezkariak Iturbeltzeko zubi zaharra bisitatu zuen atzo goizean"
STAGES = ("vocab", "evaluate")


def record(folder):
    return json.loads((folder / "stage.json").read_text())


def conll(sentence):
    return "\n\n" + "".join(f"{word}\tO\n" for word in sentence.split())


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A run under the defaults, whose corpus source has one of its test sentences."""
    project = Project(tmp_path_factory.mktemp("plain"))
    project.config.write_text(PLAIN)
    with open(project.folder / "test.tsv", "a") as test:
        test.write(conll(LEAKED))
    with open(project.folder / "news.jsonl", "a") as source:
        source.write(json.dumps({"text": f"Gaur goizean mendira joan gara. {LEAKED}."}) + "\n")
    project.succeed("run", *STAGES)
    return project


@pytest.fixture
def plain(built, tmp_path):
    return built.copy(tmp_path)


@pytest.fixture(params=["1", "2"])
def stored(request, tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "tests/stored" / request.param, tmp_path / "stored")
    monkeypatch.chdir(folder)
    return folder


def states(study):
    survey = Records(study.output).survey(all_stages(study))
    return {stage.name: status.state for stage, status in survey.items()}


def test_the_defaults_neither_leak_nor_lose(built):
    text = "".join(path.read_text() for path in built.output.glob("corpus/*/news.txt"))
    assert "Gaur goizean mendira" in text and LEAKED not in text
    assert json.loads((built.output / "tasks/ner/task.json").read_text())["dev_cut"]
    pieces = built.succeed("tokenize", "Ŋaŋ ☃").out
    assert "[UNK]" not in pieces
    assert record(built.output / "vocab")["settings"]["vocab.lossless"] is True
    assert record(built.output / "corpus")["settings"]["corpus.remove_overlap"] == ["ner"]
    assert "keeps the values" not in built.succeed("status").err


@pytest.mark.parametrize(
    "settings",
    [
        ["tasks.more={kind: entities, train: train.tsv, test: test.tsv}"],
        ["tasks={ner: null, more: {kind: entities, train: train.tsv, test: test.tsv}}"],
        ["tasks=null", "systems=null"],
        ["tasks.ner.dev_cut=scattered"],
        ["corpus.remove_overlap=[ner]"],
    ],
)
def test_changing_the_tasks_costs_no_corpus(plain, monkeypatch, settings):
    monkeypatch.chdir(plain.folder)
    assert plain.states("--set", *settings)["vocab"] == "done"


def test_a_built_corpus_needs_no_task_files(plain):
    (plain.folder / "test.tsv").unlink()
    assert "2 of 2 stages were done already" in plain.succeed("run", "vocab").err


def test_a_key_that_is_not_set_has_the_recorded_value_and_is_named_once(project):
    project.succeed("run", "vocab")
    project.config.write_text(project.config.read_text().replace(", lossless: false", ""))
    assert project.succeed("run", "vocab").err.count("vocab.lossless: false (today true)") == 1
    assert "lossless" not in project.succeed("run", "vocab").err
    assert "vocab.lossless: false" in project.succeed("status").err
    assert "lossless was false" in project.refuse("run", "vocab", "--set", "vocab.lossless=true")

    # A stage that is changed is new work.
    project.succeed("run", "vocab", "--force", "--set", "vocab.size=600")
    assert record(project.output / "vocab")["settings"]["vocab.lossless"] is True


def test_a_lost_task_comes_back_with_the_values_that_its_fits_were_made_from(plain):
    plain.succeed("run", "evaluate", "--force", "--set", "tasks.ner.dev_cut=scattered")
    dev = (plain.output / "tasks/ner/dev.jsonl").read_bytes()
    shutil.rmtree(plain.output / "tasks/ner")
    assert "1 of 2 stages were done already" in plain.succeed("run", "evaluate").err
    assert (plain.output / "tasks/ner/dev.jsonl").read_bytes() == dev


def test_a_task_whose_files_have_changed_is_cut_by_todays_default(plain):
    plain.succeed("run", "evaluate", "--force", "--set", "tasks.ner.dev_cut=scattered")
    with open(plain.folder / "train.tsv", "a") as train:
        train.write(conll("Beste esaldi bat"))
    assert "what tasks.ner.train names has changed" in plain.refuse("run", "evaluate")
    plain.succeed("run", "evaluate", "--force")
    assert record(plain.output / "tasks/ner")["settings"]["tasks.ner.dev_cut"] == "blocks"


@pytest.mark.parametrize("stored", ["1"], indirect=True)
def test_work_that_is_all_redone_takes_todays_defaults(stored):
    study = load_study(Path(stored / "finished.yaml"))
    assert study.systems["bert"].truncate and not study.vocab.lossless
    tasks = [f"tasks/{name}" for name in study.tasks]
    assert study.renewing(tasks[:1]).systems["bert"].truncate
    assert not study.renewing(tasks).systems["bert"].truncate
    with open(stored / "news.jsonl", "a") as source:
        source.write(json.dumps({"text": LEAKED}) + "\n")
    assert study.renewing(_stale_sources(study, ["bert"])).vocab.lossless


def test_a_build_that_failed_at_its_start_leaves_no_value_behind(prepared, tmp_path):
    project = prepared.copy(tmp_path)
    study = load_study(Path(project.config), ["bert.optimizer.beta1=0.5"])
    (bert,) = (stage for stage in all_stages(study) if stage.name == "bert")
    Records(study.output).begin(bert, is_here=False)
    assert load_study(Path(project.config)).bert.optimizer.beta1 == 0.9


def test_a_new_recipe_value_does_not_reach_a_paused_run(prepared, tmp_path, monkeypatch):
    config, fast = Path(prepared.copy(tmp_path).config), ["bert.recipe=fast"]
    before = load_study(config, fast)
    (bert,) = (stage for stage in all_stages(before) if stage.name == "bert")
    records = Records(before.output)
    records.begin(bert, is_here=False)
    records.pause(bert, "step 3 of 20")
    monkeypatch.setitem(recipes.PRESETS["fast"]["masking"], "rate", 0.4)
    assert load_study(config, fast).bert.recorded() == before.bert.recorded()
    assert load_study(config, [*fast, "bert.batch_size=8"]).bert.masking.rate == 0.4
    assert load_study(config, ["bert.recipe=paper"]).bert.model.type == "bert"


def test_new_presets_reach_only_a_new_system(stored, monkeypatch):
    today = {"epochs": 7, "batch_size": 3, "learning_rate": [0.5], "warmup": 0.3}
    monkeypatch.setattr(presets, "by_kind", lambda recipe, kind: today)
    monkeypatch.setitem(presets.PRESETS, "paper", {"masking": 0.2, "dropout": 0.3})
    more = ["seeds=2", "systems={vote: null, small: null, other: {type: bert}}"]
    more += ["tasks.again={kind: entities, train: ner-train.tsv, test: ner-test.tsv}"]
    study = load_study(Path(stored / "finished.yaml"), more)
    assert "stale" not in states(study).values()
    for task in ("ner", "again"):
        kept = study.system_for("bert", task)
        assert (kept.epochs, kept.batch_size, kept.masking, kept.dropout) == (3, 8, 0, None)
        assert kept.truncate
    new = study.system_for("other", "ner")
    assert (new.epochs, new.batch_size, new.masking, new.truncate) == (7, 3, 0.2, False)
    assert study.tasks["topic"].dev_cut == "scattered" and study.tasks["again"].dev_cut == "blocks"


def test_a_new_seed_of_a_stored_run_has_the_same_splits_and_settings(stored):
    dev = (stored / "finished/tasks/topic/dev.jsonl").read_bytes()
    outcome = command("run", "finished.yaml", "evaluate", "--set", "systems.tfidf.seeds=2")
    assert outcome.status == 0 and outcome.err.count("tasks.topic.dev_cut") == 1, outcome.err
    assert (stored / "finished/tasks/topic/dev.jsonl").read_bytes() == dev
    old, new = (record(stored / f"finished/results/tfidf/topic/seed-{n}") for n in (0, 1))
    assert new["needs"] == old["needs"] and new["version"] == 3
    assert new["settings"]["systems.tfidf.strengths"] == [1, 3, 10, 30, 100]


@pytest.mark.parametrize(
    ("setting", "stage"),
    [
        ("vocab.character_coverage=1", "vocab"),
        ("bert.recipe=fast", "bert"),
        ("systems.bert.truncate=false", "results/bert/topic/seed-0"),
        ("systems.bert.recipe=fast", "results/bert/topic/seed-0"),
        ("tasks.topic.dev_cut=blocks", "tasks/topic"),
    ],
)
def test_setting_another_value_makes_a_stored_stage_stale(stored, setting, stage):
    assert states(load_study(Path(stored / "finished.yaml"), [setting]))[stage] == "stale"


def test_an_earlier_record_of_a_benchmark_and_of_a_recipe_written_out(project):
    settings = ["tasks.ner={benchmark: eiec, kind: null, train: null, test: null}"]
    settings += ["bert.optimizer={beta2: 0.98, bias_correction: true}"]
    for stage in all_stages(load_study(Path(project.config), settings)):
        if stage.name in ("tasks/ner", "bert"):
            unsaid = ("bert.recipe", "tasks.ner.dev_cut", "tasks.ner.keep_copies")
            old = {k: v for k, v in stage.settings.items() if v is not None and k not in unsaid}
            earlier = StageRecord(old, {}, {}, outputs={"a": 1}, version=2)
            write_record(project.output / stage.name, earlier)
    study = load_study(Path(project.config), settings)
    assert (study.tasks["ner"].dev_cut, study.tasks["ner"].keep_copies) == ("scattered", False)
    assert study.bert.recipe == study.systems["bert"].recipe == "paper"


def test_the_precision_of_a_stored_fit_counts():
    config, fit = Path(ROOT / "tests/stored/2/finished.yaml"), "results/bert/topic/seed-0"
    for precision, state in (("float32", "done"), ("bfloat16", "stale")):
        assert states(load_study(config, [f"systems.bert.precision={precision}"]))[fit] == state


def test_the_language_of_a_segmenter_counts(project):
    alone = ["corpus=null", "vocab=null", "bert=null", "systems={bert: null, a: {type: majority}}"]
    project.succeed("run", "evaluate", "--set", *alone)
    assert project.states("--set", *alone, "language=es")["results/a/ner/seed-0"] == "stale"


def test_status_answers_on_a_read_only_run(plain, monkeypatch):
    def refuse(*_, **__):
        raise OSError(30, "Read-only file system")

    (plain.output / ".lock").touch()
    before = plain.snapshot()
    monkeypatch.setattr("filelock.FileLock._acquire", refuse)  # root could write to any folder
    assert plain.states()["vocab"] == "done" and plain.snapshot() == before
