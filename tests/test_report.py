import csv
import html.parser
import io
import json
import re
import shutil
import types
import xml.etree.ElementTree

import pytest
import safetensors.numpy
import sklearn.metrics
from toy import ROOT, Project, command

import bert_flax
import tasks
from bert_flax.files import Path
from tasks.kinds import kind_named
from tasks.kinds.example import Example
from tasks.pipeline.loading import load_study
from tasks.report import cards, results
from tasks.report.latex import latex
from tasks.report.outcome import read_outcomes
from tasks.report.parts import Paragraph, Table, markdown, spreadsheet
from tasks.systems.linear import SvmSystem

NASTY = r"=1+1 <script>&amp;|$x_1$ \input{a} [b](c)"
CONFIG = """\
language: eu
output: run
tasks:
  topic: {kind: classification, train: train.csv, test: test.csv, note: "<b>Made up.</b>"}
  ner: {kind: entities, train: train.tsv, test: test.tsv}
systems:
  svm: {type: svm}
  flat: {type: tfidf, strengths: [1e-9]}
  majority: {type: majority}
  perceptron: {type: perceptron, epochs: 3}
seeds: 2
"""


def make(folder):
    project = Project(folder)
    project.config.write_text(CONFIG)
    for split, count in (("train", 40), ("test", 30)):
        rows = [(f"{NASTY} gola {split} {n}", NASTY) for n in range(count)]
        rows += [(f"legea {n}", "politika") for n in range(count + 20)]
        with open(folder / f"{split}.csv", "w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *rows])
    return project


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    project = make(tmp_path_factory.mktemp("reported"))
    return project, project.succeed("run")


def test_leaks_and_collapses_are_flagged(reported):
    project, outcome = reported
    assert (
        "50 train item(s) are also in dev or a test set" in outcome.err and "flat †" in outcome.out
    )
    assert "majority †" not in outcome.out
    page = (project.output / "report.md").read_text()
    # Without the copies, the commonest label in training is that of 30 of the 80 test items.
    assert "| flat † | 2 | 37.50 ± 0.00 |" in page and "svm leads by 62.50. That is sig" in page
    assert "It still counts. That is flat on topic." in page


def table(path):
    with open(path, encoding="utf-8-sig") as file:
        return {row[0]: row[1:] for row in csv.reader(file)}


def test_every_form_opens_with_the_verdict(reported):
    run, printed = reported[0].output, reported[1].out
    verdict = (run / "report/verdict.txt").read_text().strip()
    rows = table(run / "report/verdict.csv")
    assert [(task, row[0]) for task, row in rows.items()][1:] == [
        ("topic", "svm"),
        ("ner", "perceptron"),
    ]
    assert (run / "report.md").read_text().split("\n\n")[1].startswith("| Task | Use |")
    assert (
        '</h1>\n<div class="scrolls"><table class="verdict">' in (run / "report.html").read_text()
    )
    assert re.search("(?s)perceptron.*Made up", (run / "report/verdict.tex").read_text())
    assert " ".join(printed.split()).startswith(" ".join(verdict.split()))
    assert table(run / "report/advice.csv")["perceptron on ner"][0] == "more labels"


def test_classes_get_a_confusion_matrix(reported):
    run = reported[0].output
    gold, predicted = (
        [json.loads(line)["label"] for line in path.read_text().splitlines()]
        for path in (run / "tasks/topic/test.jsonl", run / "results/svm/topic/seed-0/test.jsonl")
    )
    expected = sklearn.metrics.confusion_matrix(gold, predicted, labels=["politika", NASTY])
    _, *rows = table(run / "report/topic-confusion.csv").values()
    assert [list(map(int, row)) for row in rows] == expected.tolist()
    assert not (run / "report/ner-confusion.csv").exists()


def test_test_items_can_be_left_out_of_the_report(reported, tmp_path):
    def quoting_files():
        paths = [*project.output.glob("report.*"), *project.output.glob("report/*")]
        return [path.name for path in paths if re.search(rb"gola test|legea \d", path.read_bytes())]

    project = reported[0].copy(tmp_path)
    assert "report.html" in quoting_files()
    project.succeed("run", "--set", "report_examples=false")
    assert not quoting_files()


def test_disagreements_show_whole_answers():
    words = ("Ane", "Bilbon", "gaur")
    gold = ("B-PER", "O", "O")
    row = kind_named("entities").show(Example(words, gold), gold, ("B-PER", "O", "B-LOC"))
    assert row[1:] == ["Ane: PER", "Ane: PER", "Ane: PER; gaur: LOC"]
    row = kind_named("regression").show(Example(("a",), ("12345.67",)), ("0.00012346",), ("2.5",))
    assert row[1:] == ["12345.67", "0.0001235", "2.5"]


def test_size_and_speed_stand_beside_each_score(reported, tmp_path):
    project = reported[0].copy(tmp_path)
    printed = project.succeed("run", "--set", "systems.vote={type: ensemble, of: svm}").out
    rows, result = table(project.output / "report/topic-costs.csv"), tmp_path / "run/results/svm"
    dev, test, parameters, megabytes, speed, seconds = map(float, rows["svm"])
    model, timing = result / "topic/seed-0/model", result / "topic/seed-0/timing.json"
    arrays = safetensors.numpy.load_file(model / "weights.safetensors")
    assert (dev, test, parameters) == (100, 100, sum(array.size for array in arrays.values()))
    assert megabytes == round(sum(path.stat().st_size for path in model.iterdir()) / 1e6, 2)
    timed = json.loads(timing.read_text())
    assert speed == pytest.approx(timed["words_per_second"], rel=0.01)
    assert seconds == pytest.approx(timed["fit_seconds"], rel=0.01, abs=0.01)
    assert float(rows["vote"][2]) == 2 * parameters
    assert float(rows["vote"][4]) == pytest.approx(speed / 2, rel=0.02)
    assert ["topic", "svm", "100.00", "100.00", f"{parameters:,.0f}"] in [
        line.split()[:5] for line in printed.splitlines()
    ]


def test_no_result_depends_on_the_clock(reported, tmp_path):
    project = reported[0].copy(tmp_path)
    results = (project.output / "results.json").read_text()
    (project.output / "results/svm/topic/seed-0/timing.json").unlink()
    (project.output / "results/flat/topic/seed-0/timing.json").write_text("{")
    assert set(project.states().values()) == {"done"}
    shutil.rmtree(project.output / "results/perceptron")
    (project.output / "report.md").unlink()
    project.succeed("run")
    assert (project.output / "results.json").read_text() == results
    assert table(project.output / "report/topic-costs.csv")["svm"][-2:] == ["", ""]


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(ROOT / "tests/stored/1", tmp_path / "1") / "finished.yaml"


def test_a_released_run_shows_blanks(released):
    outcome, run = command("run", released), released.with_suffix("")
    assert "19 of 21 stages were done already" in outcome.err
    assert "this run's own model, bert, loses on ner" in outcome.out
    _, *rows = table(run / "report/ner-costs.csv").values()
    assert [row[2:] for row in rows] == [[""] * 4] * 5


def test_a_student_is_advised_by_its_own_evidence(released):
    systems = "systems={large: {type: bert, model: a/b}, bert: {teacher: large, layers: 1}}"
    study = load_study(Path(released), [systems])
    fits = released.with_suffix("") / "results"
    shutil.copytree(fits / "bert", fits / "large")
    profile = read_outcomes(study)[0].profiles["bert"]
    assert (profile.origin, profile.members, profile.teachers) == ("outside", (), ("large",))


def test_the_report_and_the_card_name_a_linear_part(released, monkeypatch):
    def with_linear_part(study, key, read=results.read_scores):
        row = read(study, key)
        if (key.system, key.task) == ("bert", "topic"):
            row["details"] |= {"linear_weight": 0.25, "dev_without_linear": 61.5}
        return row

    for module in (results, cards):
        monkeypatch.setattr(module, "read_scores", with_linear_part)
    assert command("run", released).status == 0
    run = released.with_suffix("")
    page, card = ((run / name).read_text() for name in ("report.md", "export/README.md"))
    for text in (page, card):
        assert "On topic, bert has a linear part" in text and "On ner, bert has" not in text
        assert "weight of 0.25" in text and "100.00 with that part and 61.50 without" in text
    assert "| bert, with a linear part | topic |" in card and "| bert | ner |" in card


def test_users_text_stays_text_in_every_form(reported):
    run, tags, texts = reported[0].output, set(), []
    parser = html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed((run / "report.html").read_text())
    assert NASTY in texts and "<b>Made up.</b>" in texts and not tags & {"script", "b", "link"}
    assert r"\<script\>\&amp;\|\$x_1\$ \\input{a} \[b\](c)" in (run / "report.md").read_text()
    source = (run / "report/topic-classes.tex").read_text()
    assert r"\&amp;\textbar{}\$x\_1\$ \textbackslash{}input\{a\}" in source
    with open(run / "report/topic-classes.csv", encoding="utf-8-sig") as file:
        assert [row[0] for row in csv.reader(file)] == ["Class", "politika", f"'{NASTY}"]
    with open(run / "report/summary.csv", encoding="utf-8-sig") as file:
        assert list(csv.reader(file))[1] == ["svm", "100.00", "0.00", "", ""]
    xml.etree.ElementTree.parse(run / "report/scores-topic.svg")


def test_text_that_looks_like_a_number_a_dash_or_a_list_stays_as_it_is():
    table = Table(["Class", "In test"], [["1,000", "1,000"], ["a--b !`", "2"]], range(1, 2))
    assert spreadsheet(table).splitlines()[1] == '"1,000",1000'
    assert r"a-{}-b !\textasciigrave{}" in latex(table)
    assert markdown([Paragraph("1. draft"), Paragraph("1.5")]) == "1\\. draft\n\n1.5\n"


def test_the_report_follows_the_config_without_force(reported, tmp_path):
    project = reported[0].copy(tmp_path)
    assert project.states("--set", "systems.flat=null")["report"] == "missing"
    (project.output / "report.html").unlink()
    project.succeed("run", "report", "--set", "systems.flat=null")
    assert "flat" not in table(project.output / "report/summary.csv")
    assert "flat †" not in (project.output / "report.html").read_text()


def test_the_report_spares_the_users_own_files(reported, tmp_path):
    project = reported[0].copy(tmp_path)
    (project.output / "report/mine.tex").write_text("Nirea")
    fewer = ["--set", "tasks.ner=null", "systems.perceptron=null"]
    project.succeed("run", *fewer)
    assert (project.output / "report/mine.tex").read_text() == "Nirea"
    assert not (project.output / "report/ner-pairs.tex").exists()

    shutil.rmtree(project.output / "report")
    (project.output / "report.md").write_text("Nirea")
    assert "no record of making report.html" in project.refuse("run", *fewer)
    project.succeed("run", "--force", *fewer)
    assert (project.output / "old/report-1/report.md").read_text() == "Nirea"


def test_a_prediction_says_which_item_it_is_of(reported):
    label = tasks.predictor(reported[0].config, "perceptron", "ner")
    assert [one["index"] for one in label(["Ane etorri da. Ni, ez.", "", "Bai."])] == [0, 0, 2]
    with pytest.raises(bert_flax.UserError, match="column of texts"):
        label(types.SimpleNamespace(columns=["id", "text"]))


def test_any_line_end_parts_standard_input(reported, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"a\rb\r\nc\n")))
    found = reported[0].succeed("predict", "svm", "topic").out.splitlines()
    assert [json.loads(line)["text"] for line in found] == ["a", "b", "c"]


def test_one_systems_failure_loses_no_other(tmp_path, monkeypatch):
    def full(*_):
        raise OSError("No space left")

    project = make(tmp_path)
    monkeypatch.setattr(SvmSystem, "fit", full)
    outcome = project.call("run")
    assert outcome.status == 1 and outcome.err.count("failed, and the other systems go on") == 1
    runs = json.loads((project.output / "results.json").read_text())["runs"]
    assert {run["system"] for run in runs} == {"flat", "majority", "perceptron"}


def test_predict_takes_text_and_files(reported, tmp_path):
    project = reported[0].copy(tmp_path)

    def predicted(*arguments):
        return list(map(json.loads, project.succeed("predict", *arguments).out.splitlines()))

    found = predicted("svm", "topic", "legea")
    assert 0 < found[0].pop("score") < 1
    assert found == [{"index": 0, "text": "legea", "label": "politika"}]
    (tmp_path / "new.txt").write_text("\ufefflegea\r\n\r\ngola <script>\r\n")
    found = predicted("svm", "topic", "--file", tmp_path / "new.txt")
    assert [record["label"] for record in found] == ["politika", NASTY]
    (tmp_path / "new.csv").write_text("id;Text\n1;legea\n")
    assert predicted("svm", "topic", "--file", tmp_path / "new.csv") == found[:1]

    stored = (project.output / "results/perceptron/ner/seed-1/test.jsonl").read_text().splitlines()
    found = predicted(
        "perceptron",
        "ner",
        "--seed",
        1,
        "--file",
        shutil.copy(tmp_path / "test.tsv", tmp_path / "a.txt"),
        "--from",
        "conll",
    )
    assert [record["tags"] for record in found] == [json.loads(line)["tags"] for line in stored]
    assert any(record["entities"] for record in found)
    one, two = tasks.predictor(project.config, "perceptron", "ner")("Ane etorri da. Ni, ez.")
    assert two["tokens"] == ["Ni", ",", "ez", "."] and len(one["tags"]) == 4
    assert len(tasks.run(project.config)) == 10
    label = tasks.predictor(project.config, "svm", "topic", settings="seeds=1")
    assert label([{"text": "legea"}]) == label({"Text": "legea"}) == label("legea")
    with pytest.raises(bert_flax.UserError, match="Item 2: expected text, found NaN"):
        label(["legea", float("nan")])

    assert "its seeds are 0, 1" in project.refuse("predict", "svm", "topic", "a", "--seed", 7)
    assert "Did you mean `svm`" in project.refuse("predict", "svn", "topic", "a")
    assert "strengths was" in project.refuse(
        "predict", "svm", "topic", "a", "--set", "systems.svm.strengths=[2]"
    )
    shutil.rmtree(project.output / "results/svm")
    assert "There is no fitted `svm`" in project.refuse("predict", "svm", "topic", "a")
