"""Labels that come back from people: their tools' forms, their disagreements and their gaps."""

import csv
import json
import random
import shutil
from unittest import mock

import pytest
from toy import ROOT, command, refusal

import tasks
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.predicted import read_predicted
from tasks.data.read import read_examples
from tasks.data.task import Task, TaskConfig
from tasks.inference.names import Names
from tasks.kinds import KINDS
from tasks.kinds.example import PartialLabels
from tasks.pipeline.loading import load_study
from tasks.systems.preparing import prepared
from tasks.systems.system import Workspace

CASES = ROOT / "tests/cases"


def case(name):
    config = load_study(Path(CASES / name / "c.yaml")).tasks["t"]
    return Task.read("t", config), config


def names_in(task):
    spans = ((words, span) for words, tags in task.test for span in task.kind.spans(tags))
    return [(" ".join(words[start:end]), label) for words, (start, end, label) in spans]


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("entities-in-conllu-misc", [("Mirbo", "LOC"), ("Mabeko", "PER"), ("Velma", "PER")]),
        ("webanno-tsv", [("Kesiba Lurdo", "PER"), ("Sontela", "LOC"), ("Galtzu", "LOC")]),
        ("spacy-pairs", [("Mabeko", "PER"), ("Dorrika", "LOC"), ("Galtzu", "LOC")]),
    ],
)
def test_entities_are_read_as_each_tool_writes_them(name, first):
    assert names_in(case(name)[0])[:3] == first


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("prodigy-binary", ["WEATHER", "not WEATHER"]),
        ("label-studio-taxonomy", ["news > sport", "news > weather"]),
    ],
)
def test_so_are_classes(name, labels):
    task, _ = case(name)
    assert task.labels == labels and len(task.test) == 10


def test_two_names_in_a_row_stay_two_in_webanno_and_another_layer_can_be_chosen(tmp_path):
    layers = "#T_SP=x.POS|PosValue\n#T_SP=x.NamedEntity|identifier|value\n\n#Text=A B C D\n"
    rows = [("A", "X", "PER[1]"), ("B", "X", "PER[1]"), ("C", "Y", "PER[2]"), ("D", "Y", "PER")]
    lines = "".join(f"1-{n}\t0-1\t{a}\t{b}\t*\t{c}\t\n" for n, (a, b, c) in enumerate(rows, 1))
    (path := tmp_path / "a.tsv").write_text(f"#FORMAT=WebAnno TSV 3.3\n{layers}{lines}")
    for kind, tags in {"entities": "B-PER I-PER B-PER B-PER", "tagging": "X X Y Y"}.items():
        (expected := tmp_path / "a.jsonl").write_text(
            json.dumps({"tokens": list("ABCD"), "tags": tags.split()})
        )
        scores = json.loads(command("score", expected, path, "--kind", kind, "--json").out)
        assert scores.get("f1", scores.get("accuracy")) == 100


def test_predicts_own_sentences_are_scored_against_spans_of_whole_texts():
    files = (CASES / "score-span-gold" / name for name in ("test.jsonl", "predicted.jsonl"))
    outcome = command("score", *files, "--kind", "entities", "--json")
    assert json.loads(outcome.out)["f1"] == pytest.approx(94.74, abs=0.01)


def test_a_submission_is_matched_by_id_in_any_order(tmp_path):
    task, config = case("submission-with-ids")
    header, *rows = (CASES / "submission-with-ids/predicted.csv").read_text().splitlines()
    path = Path(tmp_path / "predicted.csv")
    path.write_text("\n".join([header, *rows[::-1]]))
    assert read_predicted(path, task.test, task, config, []) == [gold for _, gold in task.test]
    path.write_text("\n".join([header, *rows[1:]]))
    with pytest.raises(UserError, match="only one of them has the id `item_030`"):
        read_predicted(path, task.test, task, config, [])


def test_names_are_found_in_lower_case(tmp_path):
    folder = shutil.copytree(CASES / "lower-case-text", tmp_path / "case")
    tasks.run(folder / "c.yaml", "evaluate")
    label = tasks.predictor(folder / "c.yaml", "s", "t")
    plain, changed = (
        label(label.items_in(folder / f"{name}.txt")) for name in ("plain", "changed")
    )
    assert [record["tags"] for record in changed] == [record["tags"] for record in plain]
    assert all(record["entities"] for record in changed)


def test_disagreements_are_listed_with_an_agreement(tmp_path):
    def task(number, *choices):
        results = [
            [{"from_name": "c", "type": "choices", "value": {"choices": [c]}}] for c in choices
        ]
        return {
            "data": {"text": f"=text {number}"},
            "annotations": [{"result": r} for r in results],
        }

    export = [task(n, *"ab"[n % 2] * 2) for n in range(18)] + [task(n, *"ab") for n in (18, 19)]
    (path := tmp_path / "export.json").write_text(json.dumps(export))
    read = Task.read("t", TaskConfig(kind="classification", train=str(path), folds=2))
    assert "20 text(s)" in read.agreement and "agreement of 90.00" in read.agreement
    read.save(Path(tmp_path))
    with (tmp_path / "disagreements.csv").open(encoding="utf-8-sig") as file:
        _, *rows = csv.reader(file)
    assert rows == [["'=text 18", "a", "b"], ["'=text 19", "a", "b"]]


PEOPLE = ["Ane", "Jon", "Miren", "Peio", "Eider", "Unai"]
FIRMS = ["Orona", "Fagor", "Eroski", "Irizar", "Ulma"]


def write_sentences(path, numbers, marks_firms):
    with path.open("w") as file:
        for number in numbers:
            draw = random.Random(number)
            words = [draw.choice(PEOPLE), "joined", draw.choice(FIRMS), "in", str(number)]
            tags = ["B-PER", "O", "B-ORG" if marks_firms else "O", "O", "O"]
            print(json.dumps({"tokens": words, "tags": tags}), file=file)


@pytest.fixture
def weeks(tmp_path):
    write_sentences(tmp_path / "old.jsonl", range(200), marks_firms=False)
    write_sentences(tmp_path / "new.jsonl", range(200, 240), marks_firms=True)
    write_sentences(tmp_path / "test.jsonl", range(300, 330), marks_firms=True)
    (config := tmp_path / "c.yaml").write_text(
        "language: en\noutput: run\nseeds: 1\n"
        "systems: {s: {type: perceptron}, m: {type: majority}}\n"
        "tasks: {t: {kind: entities, train: [new.jsonl, old.jsonl], test: test.jsonl}}"
    )
    return config


def test_a_file_teaches_nothing_about_a_type_that_it_never_marked(weeks):
    naive = command("run", weeks, "evaluate")
    assert "never mark ORG" in naive.err
    assert all(run["test"]["f1"] < 80 for run in tasks.run(weeks, "evaluate"))

    listed = "[{path: old.jsonl, annotated: [PER]}, new.jsonl]"  # the older may come first
    weeks.write_text(weeks.read_text().replace("[new.jsonl, old.jsonl]", listed))
    assert "tasks/t is stale" in refusal(command("run", weeks))
    assert [run["test"]["f1"] for run in tasks.run(weeks, force=True)] == [100, 100]
    task = Task.open(Path(weeks.parent / "run/tasks/t"))
    assert task.kind.classes(task.dev) == {"O", "B-PER", "B-ORG"}
    assert sum(isinstance(labels, PartialLabels) for _, labels in task.train) == 200
    report = (weeks.parent / "run/report.md").read_text()
    assert "Did this round help?" in report and "On t, yes:" in report


@pytest.mark.parametrize(
    ("train", "cause"),
    [
        ("[new.jsonl, {path: old.jsonl, annotated: [PERSON]}]", "`annotated` has `PERSON`"),
        ("[old.jsonl, {path: new.jsonl, annotated: [PER]}]", "marks `ORG`"),
        ("[{path: old.jsonl, annotated: PER}, {path: new.jsonl, annotated: ORG}]", "every type"),
        ("[{path: old.jsonl, types: [PER]}]", "annotated: [PER]}"),
    ],
)
def test_a_wrong_list_of_types_is_refused(weeks, train, cause):
    weeks.write_text(weeks.read_text().replace("[new.jsonl, old.jsonl]", train))
    assert cause in refusal(command("run", weeks))


@pytest.mark.parametrize("kind", ["entities", "classification"])
def test_a_test_set_that_is_set_aside_stays_as_the_file_grows(tmp_path, kind):
    def split(count):
        write_sentences(path := tmp_path / "all.jsonl", range(count), marks_firms=True)
        if kind == "classification":
            rows = [json.loads(line)["tokens"] for line in path.read_text().splitlines()]
            path.write_text(
                "\n".join(json.dumps({"text": " ".join(r), "label": r[2]}) for r in rows)
            )
        return Task.read("t", TaskConfig(kind=kind, train=str(path)))

    small, large = split(500), split(1000)
    assert 60 < len(small.test) < 140 and large.test[: len(small.test)] == small.test
    assert set(large.test).isdisjoint([*large.train, *large.dev])


def test_a_span_that_ends_inside_a_word_marks_it_in_webanno(tmp_path):
    rows = ["1-1\t0-3\tAne\tPER[1]", "1-2\t4-9\tGoñik\t_", "1-2.1\t4-8\tGoñi\tPER[1]"]
    head = "#FORMAT=WebAnno TSV 3.3\n#T_SP=x.NamedEntity|value\n\n"
    (tmp_path / "a.tsv").write_text(head + "\n".join([*rows, "1-3\t10-13\tdio\t_"]))
    (example,) = read_examples(Path(tmp_path / "a.tsv"), KINDS["entities"])
    assert example.labels == ("B-PER", "I-PER", "O")


def tagged(path, tags):
    lines = (json.dumps({"tokens": [f"A{n}", "B"], "tags": pair}) for n, pair in enumerate(tags))
    path.write_text("\n".join(lines))
    return str(path)


def trained_on(folder, train):
    held_out = folder / "test.jsonl"
    held_out.write_text(json.dumps({"tokens": ["C"], "tags": ["B-PER"]}))
    (dev := folder / "dev.jsonl").write_text(held_out.read_text().replace("C", "D"))
    return Task.read("t", TaskConfig(kind="entities", train=train, dev=dev, test=held_out))


def test_a_correction_to_no_entities_counts(tmp_path):
    new = tagged(tmp_path / "new.jsonl", [["O", "O"], ["B-PER", "O"]])
    old = tagged(tmp_path / "old.jsonl", [["B-PER", "O"]] * 40)
    assert dict(trained_on(tmp_path, [new, old]).train)["A0", "B"] == ("O", "O")


def test_a_second_pass_for_a_new_type_is_kept(tmp_path):
    first = {"path": tagged(tmp_path / "a.jsonl", [["B-PER", "O"]] * 20), "annotated": ["PER"]}
    second = {"path": tagged(tmp_path / "b.jsonl", [["O", "B-ORG"]] * 20), "annotated": ["ORG"]}
    assert trained_on(tmp_path, [first, second]).labels == ["B-ORG", "B-PER", "O"]


def test_a_student_keeps_a_tag_that_only_a_partly_marked_file_has(tmp_path):
    whole = tagged(tmp_path / "a.jsonl", [["B-PER", "B-ORG"]] * 20)
    partial = tagged(tmp_path / "b.jsonl", [["B-PER", "I-PER"]] * 40)
    task = trained_on(tmp_path, [whole, {"path": partial, "annotated": ["PER"]}])
    student = mock.Mock(spec=["voters", "made_from"])  # it must not be fitted on fewer tags
    student.voters.return_value = []
    assert "I-PER" in prepared(student, task, Workspace(None)).labels


def test_names_that_differ_in_their_marks_stay_apart():
    names = Names({"Ọba": "PER", "Oba": "O", "Èkó": "LOC"})
    tags, _ = names.over(("Ọba", "Oba", "Eko", "ni"), ("O", "B-LOC", "O", "O"), [0.5])
    assert tags == ("B-PER", "O", "B-LOC", "O")


@pytest.mark.parametrize("header", ["name,type\n", "Text;Label"])
def test_a_list_of_names_may_have_only_its_header(tmp_path, header):
    (path := Path(tmp_path / "names.csv")).write_text(header)
    assert Names.read(path, ["B-PER"]).types == {}
