"""What makes each real stage stale, in any format. test_runner.py has the rules for all stages."""

import json
import re
import shutil

import pytest
from toy import ROOT, Project, command, refusal

from bert_flax import files
from bert_flax.corpus.stored import Corpus
from tasks.pipeline import corpus, fits
from tasks.pipeline.loading import load_study
from tasks.pipeline.records import Records
from tasks.pipeline.stages import all_stages

QUICK = ["--set", "bert=null", "vocab=null", "systems={bert: null, most: {type: majority}}"]
TINY_VECTORS = "fasttext={dim: 4, epochs: 2, buckets: 100, threads: 1}"


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    """A whole run that trains nothing."""
    project = Project(tmp_path_factory.mktemp("quick"))
    project.succeed("run", *QUICK)
    return project


@pytest.fixture
def released(tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(ROOT / "tests/stored/1", tmp_path / "released"))
    return folder


def not_done(config, *arguments):
    rows = command("status", config, *arguments).out.splitlines()[2:]
    states = dict(row.split()[:2] for row in rows)
    assert states
    return {name: state for name, state in states.items() if state != "done"}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_vocabulary_that_is_built_again_leaves_bert_done(trained, tmp_path):
    project = trained.copy(tmp_path)
    shutil.rmtree(project.output / "vocab")
    assert "4 of 5 stages were done already" in project.succeed("run", "export").err


@pytest.mark.parametrize("gone", [["vocab"], ["vocab", "tokens"]])
@pytest.mark.parametrize("run", ["finished", "paused"])
def test_so_it_does_in_a_run_of_the_first_format(released, run, gone):
    before = not_done(f"{run}.yaml")
    for name in gone:
        shutil.rmtree(released / run / name)
    outcome = command("run", f"{run}.yaml", "bert", *["--until-step", 3] * (run == "paused"))
    assert outcome.status == 0 and "bert: step" not in outcome.err, outcome.err
    assert not_done(f"{run}.yaml") == before and not (released / run / "old").exists()


@pytest.mark.parametrize(("lossless", "state"), [("true", "stale"), ("false", "done")])
def test_only_a_lossless_vocabulary_depends_on_the_language(prepared, tmp_path, lossless, state):
    project = prepared.copy(tmp_path)
    settings = ["--set", f"vocab={{size: 600, lossless: {lossless}}}"]
    project.succeed("run", "vocab", "--force", *settings)
    study = load_study(files.Path(project.config), [*settings[1:], "language=es"])
    (vocab,) = (stage for stage in all_stages(study) if stage.name == "vocab")
    assert Records(study.output).folder_status(vocab).state == state


def test_another_vocabulary_is_noticed_in_a_run_of_the_first_format(released):
    smaller = ["--set", "vocab={size: 190, lossless: false}"]
    assert command("run", "finished.yaml", "vocab", "--force", *smaller).status == 0
    assert not_done("finished.yaml", *smaller)["bert"] == "stale"


def test_a_change_that_keeps_the_size_is_noticed_in_any_format(released, prepared, tmp_path):
    project = prepared.copy(tmp_path / "new")
    for config, run in (("finished.yaml", released / "finished"), (project.config, project.output)):
        path = run / "corpus/train/news.txt"
        path.write_bytes(path.read_bytes().replace(b"a", b"e", 1))
        assert not_done(config)["corpus"] == "damaged"


def test_a_corpus_that_comes_out_differently_costs_no_weights(released, monkeypatch):
    def with_other_rules(config, language, folder, *texts, build=corpus.build_corpus):
        build(config, language, folder, *texts)
        path = folder / "train/news.txt"
        path.write_text(path.read_text().replace(".", "!", 1))
        return Corpus.open(folder)

    monkeypatch.setattr(corpus, "build_corpus", with_other_rules)
    shutil.move(released / "finished/corpus", "backup")
    trained = [released / "finished" / name for name in ("bert", "export", "fasttext", "flair")]
    before = list(map(contents, trained))
    message = refusal(command("run", "finished.yaml", "--force"))
    assert "made from another corpus" in message and "put the earlier" in message
    assert list(map(contents, trained)) == before

    shutil.rmtree(released / "finished/corpus")
    shutil.move("backup", released / "finished/corpus")
    assert set(not_done("finished.yaml")) <= {"overlap", "report"}


def test_a_lost_report_of_the_corpus_does_not_rebuild_its_text(released, monkeypatch):
    monkeypatch.setattr(corpus, "build_corpus", None)
    (released / "finished/corpus/report.md").unlink()
    assert command("run", "finished.yaml", "vocab").status == 0
    assert set(not_done("finished.yaml")) == {"overlap", "report"}


@pytest.mark.parametrize("method", ["position_weights: true", "method: skipgram"])
@pytest.mark.parametrize("moment", ["vectors.vec", "stats.json", "stage.json"])
def test_fasttext_that_is_stopped_after_its_last_epoch_trains_no_more(
    prepared, tmp_path, monkeypatch, method, moment
):
    import fasttext

    from classic_embeddings.fasttext import train

    project = prepared.copy(tmp_path)
    settings = ["--set", TINY_VECTORS, f"fasttext={{{method}}}"]

    def writing(path, write=files.writing):
        if moment in path.name and (path.parent / "vectors.bin").exists():
            raise KeyboardInterrupt
        return write(path)

    with monkeypatch.context() as patch:
        patch.setattr(files, "writing", writing)
        assert project.call("run", "fasttext", *settings).status == 130
    vectors = (project.output / "fasttext/vectors.bin").read_bytes()
    assert project.states(*settings)["fasttext"] == "partial"
    monkeypatch.setattr(train, "_epoch", None)
    monkeypatch.setattr(fasttext, "train_unsupervised", None)
    project.succeed("run", "fasttext", *settings)
    assert (project.output / "fasttext/vectors.bin").read_bytes() == vectors
    assert not (project.output / "fasttext/checkpoint.npz").exists()
    assert (project.output / "fasttext/vectors.vec").exists()


def test_no_outdated_score_stays_anywhere(released):
    only = ["--set", "systems={stacked: null, bpemb: null, perceptron: null, vote: null}"]
    run, card = released / "finished", released / "finished/export/README.md"
    assert command("run", "finished.yaml", *only).status == 0
    assert "| bert | topic |" in card.read_text() and (run / "report/summary.tex").exists()
    (run / "report/mine.tex").write_text("Nirea")
    test = released / "topic-test.jsonl"
    test.write_text("".join(test.read_text().splitlines(keepends=True)[1:]))

    # Not even a run that evaluates nothing leaves them.
    assert command("run", "finished.yaml", "corpus", "--force", *only).status == 0
    assert [path.name for path in run.glob("report/*[!n]")] == ["mine.tex"]
    assert not list(run.glob("report.*")) and "| bert | topic |" not in card.read_text()
    runs = json.loads((run / "results.json").read_text())["runs"]
    assert {one["task"] for one in runs} == {"ner"}


def test_evaluating_anew_withdraws_the_report(quick, tmp_path):
    project = quick.copy(tmp_path)
    test = tmp_path / "test.tsv"
    test.write_text(test.read_text().partition("\n\n")[2])
    project.succeed("run", "evaluate", "--force", *QUICK)
    left = [path.name for path in tmp_path.glob("run/report*/*") if "stage" not in path.name]
    assert not left and not list(tmp_path.glob("run/report.*"))
    assert not (project.output / "overlap/overlap.json").exists()


def test_a_card_in_another_encoding_is_left_as_it_is(released):
    card = released / "finished/export/README.md"
    card.write_bytes(edited := (card.read_text() + "Añadido").encode("cp1252", "replace"))
    assert command("run", "finished.yaml", "export").status == 0
    assert card.read_bytes() == edited


def test_the_report_writes_over_no_file_of_the_users(quick, tmp_path):
    project = quick.copy(tmp_path)
    (path := project.output / "report/ner-pairs.tex").write_text("Nirea")
    more = "systems.other={type: majority}"
    assert "ner-pairs.tex. Move or rename it" in project.refuse("run", *QUICK, more)
    assert path.read_text() == "Nirea"


def test_a_new_name_matters_if_it_changes_how_a_source_is_read(project):
    (text := project.folder / "text").mkdir()
    shutil.move(project.folder / "news.jsonl", text)
    (text / "b.txt").write_text("Gaur goizean mendira joan gara. Eguraldi ona egin du.\n")
    source = ["--set", f"corpus.sources.0.path={text}"]
    project.succeed("run", "corpus", *source)
    (text / "b.txt").rename(text / "c.txt")
    assert project.states(*source)["corpus"] == "done"
    (text / "c.txt").rename(text / "c.html")
    assert "now read in another format" in project.refuse("run", "corpus", *source)


@pytest.mark.parametrize(("name", "state"), [("news.ndjson", None), ("news.html", "stale")])
def test_so_it_does_for_a_corpus_of_the_first_format(released, name, state):
    (released / "news.jsonl").rename(released / name)
    for model in ("bert", "fasttext", "flair", "bpemb"):  # or the corpus would be kept for them
        shutil.rmtree(released / "finished" / model)
    source = f"corpus.sources.0.path={name}"
    assert not_done("finished.yaml", "--set", source).get("corpus") == state


@pytest.mark.parametrize(
    ("key", "in_use", "other"),
    [
        ("bert.model.feed_forward", 32, 16),
        ("bert.model.attention_dropout", 0, 0.1),
        ("bert.examples", "pairs", "packed"),
        ("bert.phases.0.batch_size", 8, 16),
        ("fasttext.position_weights", "true", "false"),
        ("corpus.sources.0.format", "jsonl", "text"),
        ("corpus.sources.0.encoding", "UTF8", "cp1252"),
        ("tasks.topic.columns.label", "label", "text"),
        ("tasks.ner.columns.label", 2, 1),
        ("systems.stacked.batch_size", 32, 64),
        ("systems.bpemb.batch_size", 64, 32),
    ],
)
def test_writing_out_a_value_in_use_changes_nothing(released, key, in_use, other):
    assert set(not_done("finished.yaml", "--set", f"{key}={in_use}")) == {"overlap", "report"}
    assert "stale" in not_done("finished.yaml", "--set", f"{key}={other}").values()


def test_a_section_of_defaults_that_switches_something_on_is_noticed(released):
    assert command("run", "paused.yaml", "bert", "--until-step", 3).status == 0
    local = ["--set", "bert.model.local_attention={}"]
    assert not_done("paused.yaml", *local)["bert"] == "stale"


def test_a_damaged_export_starts_no_pretraining(released):
    shutil.rmtree(released / "finished/bert/checkpoints")
    (released / "finished/export/config.json").unlink()
    before = contents(released)
    message = refusal(command("run", "finished.yaml"))
    assert "bert is damaged" in message and "--force to train it anew" in message
    assert contents(released) == before


def test_nor_does_a_paused_run_that_has_lost_its_checkpoints(released):
    assert command("run", "paused.yaml", "bert", "--until-step", 3).status == 0
    shutil.rmtree(released / "paused/bert/checkpoints")
    assert "its checkpoint (step 3 of 6) is gone" in refusal(command("run", "paused.yaml"))


@pytest.mark.parametrize("name", ["inputs.json", "results.json", "tasks/ner/stage.json"])
def test_an_empty_file_of_ours_is_written_again(released, name):
    (path := released / "finished" / name).write_text("")
    outcome = command("run", "finished.yaml", "evaluate")
    assert outcome.status == 0 and json.loads(path.read_text()), outcome.err
    assert set(not_done("finished.yaml")) == {"overlap", "report"}


def test_what_a_killed_write_left_is_cleared(quick, tmp_path):
    project = quick.copy(tmp_path)
    left = [".results.json.41.partial", "corpus/train/.news.txt.41.partial"]
    for name in (*left, "corpus/mine.partial"):
        (project.output / name).write_text("cut")
    project.succeed("run", *QUICK)
    assert [path.name for path in tmp_path.rglob("*.partial")] == ["mine.partial"]


def test_a_benchmark_that_is_not_at_hand_delays_no_corpus(project, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.folder / "cache"))
    monkeypatch.setattr(fits.Task, "read", lambda name, *_: pytest.fail(f"read {name}"))
    outcome = project.succeed("run", "corpus", "vocab", "--set", "tasks.topic={benchmark: bhtc}")
    assert "the data of topic is not at hand" in outcome.err
    assert not (project.output / "overlap").exists()


def test_the_note_on_a_hidden_test_set_stands_beside_its_scores(quick, tmp_path):
    project = quick.copy(tmp_path)
    shutil.copy(test := tmp_path / "test.tsv", tmp_path / "dev.tsv")
    test.write_text(re.sub(r"\t.*", "", test.read_text()))
    outcome = project.succeed("run", "--force", *QUICK, f"tasks.ner.dev={tmp_path}/dev.tsv")
    note = json.loads((project.output / "tasks/ner/task.json").read_text())["note"]
    assert note in outcome.out and "labels are hidden" in (project.output / "report.md").read_text()


def test_a_bert_that_is_never_evaluated_gets_a_warning(released):
    assert "never evaluated" not in command("run", "finished.yaml", "evaluate").err
    outcome = command("run", "finished.yaml", "evaluate", "--set", "systems.bert=null")
    assert outcome.status == 0 and "so it is never evaluated" in outcome.err


@pytest.mark.parametrize("name", ["results.json", "inputs.json"])
def test_another_programs_json_is_not_written_over(project, name):
    files.write(project.output / name, '{"my_experiment": 91.2}')
    assert f"{name} was not written by bert-flax" in project.refuse("run", *QUICK)
    assert "91.2" in (project.output / name).read_text()


def test_a_fitted_model_is_never_fitted_again_unasked(released):
    folder = released / "finished/results/bert/ner/seed-0"
    before = contents(folder / "model"), (folder / "dev.jsonl").read_bytes()
    (folder / "dev.jsonl").unlink()
    assert "mended from its model" in command("run", "finished.yaml", "evaluate").err
    (folder / "model/README.md").unlink()  # the first release wrote no card
    assert (contents(folder / "model"), (folder / "dev.jsonl").read_bytes()) == before
    (folder / "model/model.safetensors").unlink()
    assert "pass --force to fit it anew" in refusal(command("run", "finished.yaml"))
