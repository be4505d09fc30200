import csv
import html.parser
import io
import json
import shutil
import types
import xml.etree.ElementTree

import pytest
from toy import Project

import bert_flax
import tasks
from tasks.report.latex import latex
from tasks.report.markdown import markdown
from tasks.report.parts import Paragraph, Table
from tasks.report.tables import spreadsheet
from tasks.systems.baselines.linear import SvmSystem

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
    assert "also occur in train" in outcome.err and "flat †" in outcome.out
    assert "majority †" not in outcome.out
    report = (project.output / "report.md").read_text()
    assert "| flat † | 2 | 62.50 ± 0.00 |" in report and "svm leads by 37.50. That is sig" in report
    assert "It still counts. That is flat on topic." in report


def test_users_text_stays_text_in_every_form(reported):
    run, tags, texts = reported[0].output, set(), []
    parser = html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed((run / "report.html").read_text())
    assert NASTY in texts and "<b>Made up.</b>" in texts and not tags & {"script", "b", "link"}
    assert r"\<script\>\&amp;\|\$x_1\$ \\input{a} \[b\](c)" in (run / "report.md").read_text()
    table = (run / "report/topic-classes.tex").read_text()
    assert r"\&amp;\textbar{}\$x\_1\$ \textbackslash{}input\{a\}" in table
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
    assert "flat" not in (project.output / "report.html").read_text().split("</style>")[1][:1500]


def test_the_report_spares_the_users_own_files(reported, tmp_path):
    project = reported[0].copy(tmp_path)
    (project.output / "report/mine.tex").write_text("Nirea")
    for seeds in (1, 2):
        project.succeed("run", "--set", f"seeds={seeds}", "systems.perceptron=null")
    assert (project.output / "report/mine.tex").read_text() == "Nirea"
    assert not (project.output / "report/ner-pairs.tex").exists()

    shutil.rmtree(project.output / "report")
    (project.output / "report.md").write_text("Nirea")
    assert "no record of making report.html" in project.refuse("run")
    project.succeed("run", "--force")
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
