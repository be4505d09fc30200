"""Files that can be read without an error, and would then give a meaningless model or score."""

import csv
import json
import re

import pytest
from toy import Project, command
from toy_treebank import conllu

from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.fields import Columns
from tasks.data.read import read_examples
from tasks.data.task import Task, TaskConfig
from tasks.data.unlabelled import read_items
from tasks.kinds import KINDS


def task_of(folder, kind, suffix, content, **keys):
    """`content` gives a file's text from the name of its split."""
    paths = {split: folder / f"{split}{suffix}" for split in ("train", "test")}
    for split, path in paths.items():
        path.write_text(content(split))
    return Task.read("t", TaskConfig(kind=kind, **paths, **keys))


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def cells(between, second="Bi da"):
    return lambda split: json_lines(
        {"text": f"{split} {n}.{between}{second} {n}.", "label": n % 3} for n in range(12)
    )


@pytest.mark.parametrize(
    "between", ["\n", "\r\n", " \n\n", "\t", "\\n", " [SEP] ", "</s></s>", "<br />", "\u2028"]
)
def test_two_sentences_with_a_number_are_a_pair(tmp_path, between):
    task = task_of(tmp_path, "regression", ".jsonl", cells(between))
    assert task.has_pairs and task.test[0].inputs == ("test 0.", "Bi da 0.")
    assert not task_of(tmp_path, "regression", ".jsonl", cells(between), pairs=False).has_pairs


def test_two_sentences_with_a_class_are_asked_about(tmp_path):
    with pytest.raises(UserError, match=r"`pairs: true` if each is a pair.*`pairs: false`"):
        task_of(tmp_path, "classification", ".jsonl", cells("\n"))
    assert task_of(tmp_path, "classification", ".jsonl", cells("\n"), pairs=True).has_pairs
    with pytest.raises(UserError, match="pairs: no text has a line break"):
        task_of(tmp_path, "classification", ".jsonl", cells(" "), pairs=True)


def test_a_number_for_parts_of_unlike_length_is_asked_about(tmp_path):
    with pytest.raises(UserError, match="`pairs: true`"):
        task_of(tmp_path, "regression", ".jsonl", cells("\n", "Bi da. " * 9))


def test_a_title_above_its_text_is_no_pair(tmp_path):
    assert not task_of(tmp_path, "classification", ".jsonl", cells("\n", "Bi da. " * 9)).has_pairs


def test_a_pair_that_has_lost_its_break_is_named(tmp_path):
    def content(split):
        return cells("\n")(split) + json_lines([{"text": f"Bakarra {split}", "label": 1}])

    with pytest.raises(UserError, match="12 of its 13 texts have two parts"):
        task_of(tmp_path, "regression", ".jsonl", content)
    with pytest.raises(UserError, match="not is in train: `Bakarra train`"):
        task_of(tmp_path, "regression", ".jsonl", content, pairs=True)


def test_pairs_are_scored_against_gold_pairs_in_one_cell(tmp_path):
    with (tmp_path / "gold.csv").open("w") as file:
        csv.writer(file).writerows([("Text", "Score"), *((f"a{n}\nb{n}", n) for n in range(5))])
    predicted = ({"text": f"a{n}", "text_pair": f"b{n}", "label": -n} for n in range(5))
    (tmp_path / "ours.jsonl").write_text(json_lines(predicted))
    outcome = command("score", tmp_path / "gold.csv", tmp_path / "ours.jsonl", "--kind=regression")
    assert "-100" in outcome.out


def test_a_file_of_pairs_in_one_cell_is_predicted_as_it_was_trained_on(tmp_path):
    task_of(tmp_path, "regression", ".jsonl", cells("\n"))
    (tmp_path / "toy.yaml").write_text(
        "language: eu\noutput: run\nseeds: 1\nsystems: {s: {type: majority}}\n"
        "tasks: {t: {kind: regression, train: train.jsonl, test: test.jsonl}}\n"
    )
    project = Project(tmp_path)
    project.succeed("run", "evaluate")
    written = project.succeed("predict", "s", "t", "--file", tmp_path / "test.jsonl").out
    first = json.loads(written.splitlines()[0])
    assert (first["text"], first["text_pair"]) == ("test 0.", "Bi da 0.")


def studio_json(text, answer):
    result = {"from_name": "label", "type": next(iter(answer)), "value": answer}
    return json.dumps([{"id": 1, "data": {"text": text}, "annotations": [{"result": [result]}]}])


@pytest.mark.parametrize(
    "text",
    [
        "/data/upload/2/4ca11c84-note 0.txt",
        "/data/local-files/?d=notes/0",
        "s3://notes/0",
        "https://example.org/notes/0.txt",
        "C:\\My notes\\0.txt",
        "note0.txt",
        "my notes/note0.csv",
        "/home/me/notes/note0",
    ],
)
@pytest.mark.parametrize(
    ("kind", "suffix", "form"),
    [
        ("classification", ".json", lambda text: studio_json(text, {"choices": ["a"]})),
        ("entities", ".json", lambda t: studio_json(t, {"labels": ["A"], "start": 0, "end": 90})),
        ("multilabel", ".csv", "id,annotation_id,annotator,text,label\n1,1,1,{},a\n".format),
        ("regression", ".tsv", "text\tlabel\n{}\t1\n".format),
        ("entities", ".conll", "-DOCSTART- -X- O\n{}\t-X-\t_\tO\n".format),
    ],
)
def test_paths_in_place_of_texts_are_refused(tmp_path, kind, suffix, form, text):
    with pytest.raises(UserError, match="the export lacks the texts"):
        task_of(tmp_path, kind, suffix, lambda split: form(text))


def test_paths_in_place_of_texts_are_not_labelled(tmp_path):
    path, kind = Path(tmp_path / "a.json"), KINDS["classification"]
    path.write_text(studio_json("/data/upload/2/a.txt", {"choices": ["a"]}))
    with pytest.raises(UserError, match="the export lacks the texts"):
        list(read_items(path, kind, Columns(), ()))


def test_texts_may_mention_files_and_be_web_addresses(tmp_path):
    texts = ["Ikusi notes.txt", "https://example.org/a.html", "a.txt", "https://t.co/a"]

    def content(split):
        return json_lines({"text": split[1] + text, "label": len(text) % 2} for text in texts)

    assert len(task_of(tmp_path, "classification", ".jsonl", content).test) == 4


def blanked(treebank, *columns):
    def row(match):
        return "\t".join("_" if n in columns else c for n, c in enumerate(match[0].split("\t"), 1))

    return re.sub(r"(?m)^\d.*", row, treebank)


@pytest.mark.parametrize(
    ("kind", "suffix", "content"),
    [
        ("treebank", ".conllu", blanked(conllu(5), 2, 3)),
        ("tagging", ".conllu", blanked(conllu(5), 2, 3)),
        ("entities", ".txt", "_ B-PER\n_ O\n\n" * 5),
        ("entities", ".jsonl", json_lines([{"tokens": ["___", "__"], "tags": ["B-PER", "O"]}])),
        ("classification", ".csv", "text,label\n_ _ _,a\n_ _,b\n"),
    ],
    ids=range(5),
)
def test_withheld_words_are_refused(tmp_path, kind, suffix, content):
    with pytest.raises(UserError, match="the words are withheld"):
        task_of(tmp_path, kind, suffix, lambda split: content)


def test_the_withheld_part_of_a_treebank_is_left_out(tmp_path):
    task = task_of(tmp_path, "treebank", ".conllu", lambda s: conllu(9, s) + blanked(conllu(2), 2))
    assert len(task.test) == 9 and "2 item(s) have `_` for every word" in task.warnings[0]


@pytest.mark.parametrize(("column", "metric"), [(3, "lemmas"), (4, "upos"), (6, "feats")])
def test_an_unannotated_column_has_no_score(tmp_path, column, metric):
    kind, path = KINDS["treebank"], Path(tmp_path / "a.conllu")
    path.write_text(blanked(conllu(5), column))
    gold = [example.labels for example in read_examples(path, kind)]
    assert kind.evaluate(gold, gold).keys() == {*kind.metrics, "count"} - {metric}


def test_trees_without_relations_are_refused(tmp_path):
    with pytest.raises(UserError, match="no word has a relation"):
        task_of(tmp_path, "treebank", ".conllu", lambda split: blanked(conllu(9, split), 8))


def test_an_unannotated_column_is_a_dash_wherever_scores_are_shown(tmp_path):
    task_of(tmp_path, "treebank", ".conllu", lambda split: blanked(conllu(20, split), 3, 6))
    (tmp_path / "toy.yaml").write_text(
        "language: es\noutput: run\nseeds: 1\nsystems: {s: {type: majority}}\n"
        "tasks: {t: {kind: treebank, train: train.conllu, test: test.conllu}}\n"
    )
    project = Project(tmp_path)
    assert re.search(r"(?m)^s( †)? +1 +[\d.]+ +[\d.]+ +–$", project.succeed("run").out)
    assert re.search(r"\| +– \| +– \|", (project.output / "report.md").read_text())
    assert re.search(r"– &[^&]* – &", (project.output / "report/t-scores.tex").read_text())
