"""What a run writes for a paper: its tables, plots, method and references."""

import csv
import re
import shutil
import subprocess

import numpy as np
import pytest
from toy import SAMPLE

from tasks.data.catalogue import benchmark_named
from tasks.data.task import Task
from tasks.kinds import KINDS
from tasks.kinds.example import Example
from tasks.report.outcome import Outcome, Profile
from tasks.report.parts import comparison_table
from tasks.report.results import Run
from tasks.report.statistics import (
    compare,
    compare_means,
    count_by_familiarity,
    names_in,
    next_doubling,
)
from tasks.report.summary import suite_tables

NOT_A_CITATION = "[@jordan-etal-2024-muon] {model} {{ 1 }}"
SETTINGS = [
    r"tasks.ner={title: 'Names & 100% \input{x}', train_sizes: [20, 40], dev_cut: blocks}",
    f"tasks.ner.more_tests.web={SAMPLE}/ner/test.tsv",
    f"tasks.topic={{kind: classification, train: {SAMPLE}/topic/train.jsonl, folds: 2}}",
    "systems.bert=null",
    "systems.majority={type: majority, title: Самый частый}",
    "systems.perceptron={type: perceptron, epochs: 2, seeds: 2, title: Our_tagger}",
    "systems.tfidf={type: tfidf, strengths: [10]}",
    f"tasks.ner.note='{NOT_A_CITATION}'",
    f"tasks.topic.title='{NOT_A_CITATION}'",
]
CLASSES = KINDS["classification"]


@pytest.fixture(scope="module")
def reported(trained, tmp_path_factory):
    project = trained.copy(tmp_path_factory.mktemp("paper"))
    project.succeed("run", "--set", *SETTINGS)
    project.report = project.folder / "run/report"
    return project


def rows(project, name):
    return list(csv.reader((project.report / f"{name}.csv").read_text("utf-8-sig").splitlines()))


def answers(right, size=200):
    return [("a",)] * right + [("b",)] * (size - right)


def by_item(right):
    return np.array([CLASSES.statistics(answers(200), answers(right))])


def test_titles_and_their_order_are_the_configs_and_refit_nothing(reported, tmp_path):
    header, *systems = rows(reported, "summary")
    assert header[1].startswith(r"Names & 100% \input{x}")
    assert [row[0] for row in systems] == ["Самый частый", "Our_tagger", "tfidf"]
    assert r"Names \& 100\%" in (reported.report / "summary-table.tex").read_text()
    states = reported.states("--set", *SETTINGS, "systems.tfidf.title=Words")
    assert [name for name, state in states.items() if state != "done"] == ["report"]


def test_the_best_is_marked_with_those_that_cannot_be_told_from_it():
    systems = {"far": by_item(100), "best": by_item(160), "near": by_item(158)}
    cells = [[system, ""] for system in systems]
    table = comparison_table("t", ["F1"], cells, list(systems), {1: compare(CLASSES, systems)}, "")
    assert table.marks == {(1, 1): "best", (2, 1): "close"}


def test_a_mean_over_tasks_has_the_interval_of_independent_tasks():
    one = compare(CLASSES, {"a": by_item(100)})[0]["a"]
    mean = compare_means([(CLASSES, {"a": by_item(100)})] * 4, [1] * 4)[0]["a"]
    assert mean.mean == 50
    assert mean.high - mean.low == pytest.approx((one.high - one.low) / 2, rel=0.1)


def test_a_suite_has_its_official_mean_only_with_all_its_tasks():
    test, suite = [Example(("x",), ("a",))] * 200, benchmark_named("bhtc").suite

    def outcome(name):
        run = Run({}, answers(100 if name == "nerc-od" else 136))
        runs, profiles = {"ours": [run]}, {"ours": Profile()}
        task = Task(name, CLASSES, [], [], test)
        return Outcome(name, task, runs, profiles, benchmark=benchmark_named(name))

    outcomes = [outcome(name) for names in suite.tasks.values() for name in names]
    (table,) = suite_tables(outcomes)
    assert (table.headers[-1], table.rows[0][1], table.rows[0][-1]) == ("Mean", "59.00", "67.00")
    (table,) = suite_tables(outcomes[:-1])
    assert table.headers[-1] == "Mean of 8" and "not the official mean" in table.caption


def test_names_are_seen_or_unseen_by_their_words(reported):
    kind = KINDS["entities"]
    known = names_in(kind, [Example(("Ane", "Goñi", "da"), ("B-PER", "I-PER", "O"))])
    test = [Example(("Ane", "Goñi", "eta", "Ane"), ("B-ORG", "I-ORG", "O", "B-PER"))]
    seen, unseen = count_by_familiarity(kind, test, [("B-ORG", "I-ORG", "B-LOC", "O")], [known])
    assert (seen.tolist(), unseen.tolist()) == ([[1, 1, 1]], [[0, 1, 1]])
    header, majority, _ = rows(reported, "ner-names")
    assert float(majority[header.index("Seen")]) > float(majority[header.index("Unseen")])


def test_a_curve_is_continued_by_its_power_law(reported):
    sizes = [100, 250, 600, 1200]
    scores = [90 - 200 * size**-0.4 for size in sizes]
    assert next_doubling(sizes[:3], scores[:3]) == pytest.approx(scores[3] - scores[2])
    assert [row[1] for row in rows(reported, "ner-curve")[1:3]] == ["20", "40"]
    assert (reported.report / "curve-ner.pdf").read_bytes().startswith(b"%PDF")


def test_the_method_has_the_settings_and_cites_only_what_is_listed(reported):
    method = (reported.report / "method.txt").read_text()
    for words in ("18 steps of 96 rows of 16", "in 2 folds", "in blocks", "epochs 2", "2 seeds"):
        assert words in method
    assert str(reported.folder) not in method
    cited = re.findall(r"\\citep\{(.*?)\}", (reported.report / "method.tex").read_text())
    listed = re.findall(r"@\w+\{(.*?),", (reported.report / "references.bib").read_text())
    assert set(",".join(cited).split(",")) == set(listed) > {"devlin-etal-2019-bert"}


def test_users_text_in_the_method_is_neither_cited_nor_filled_in(reported):
    assert (reported.report / "method.txt").read_text().count(NOT_A_CITATION) >= 2
    assert "muon" not in (reported.report / "references.bib").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles_all_of_it(reported, tmp_path):
    folder = shutil.copytree(reported.report, tmp_path / "report")
    latex = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "preview"]
    for run in (latex, ["bibtex", "preview"], latex, latex):
        done = subprocess.run(run, cwd=folder, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stdout[-2000:]
    log = (folder / "preview.log").read_text(errors="replace")
    assert not re.findall("(?:Overfull|Missing character|.*undefined).*", log)
