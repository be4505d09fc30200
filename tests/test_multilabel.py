import json

import numpy as np
import pyarrow.parquet
import pytest
from sklearn.metrics import f1_score
from toy import command

from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.fields import Columns
from tasks.data.read import read_examples
from tasks.data.task import Task, TaskConfig
from tasks.kinds import KINDS

KIND = KINDS["multilabel"]
NAMES = ("art", "news", "sport")
EXPECTED = [(("one",), ()), (("two",), ("art", "sport")), (("three",), ("news",))]


def lines(key, *values):
    records = zip(("one", "two", "three"), values, strict=True)
    return "\n".join(json.dumps({"text": text, key: value}) for text, value in records)


def studio_task(text, *choices):
    result = [{"type": "choices", "from_name": "genre", "value": {"choices": choices}}]
    return {"data": {"text": text}, "annotations": [{"id": 1, "result": result if choices else []}]}


def read(folder, name, content, names=(), kind=KIND, **columns):
    (folder / name).write_text(content)
    return read_examples(Path(folder / name), kind, Columns(**columns), names)


STUDIO = [studio_task("one"), studio_task("two", "sport", "art"), studio_task("three", "news")]
STUDIO_CSV = """id,annotation_id,annotator,text,label
1,1,1,one,
2,2,1,two,"{""choices"": [""art"", ""sport""]}"
3,3,1,three,news
"""
FLAGS = [
    {"id": number, "text": text, **{name: name in labels for name in NAMES}}
    for number, ((text,), labels) in enumerate(EXPECTED)
]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", lines("labels", [], ["sport", "art", "art"], ["news"])),
        ("a.jsonl", lines("label", None, "sport, art", "news")),
        ("a.jsonl", lines("annotations", [], [{"label": "art"}, {"label": "sport"}], ["news"])),
        ("a.jsonl", lines("cats", {}, {"art": 1.0, "sport": 1, "news": 0.0}, {"news": True})),
        ("a.json", json.dumps(FLAGS)),
        ("a.json", json.dumps([*STUDIO, {"data": {"text": "not done"}, "annotations": []}])),
        ("a.csv", STUDIO_CSV),
        ("a.txt", "one\n__label__sport __label__art two\nthree __label__news\n"),
        ("a.csv", "id,text,label\n1,one,\n2,two,art#sport\n3,three,news\n"),
        ("a.csv", 'Text;Tags\none;-\ntwo;"art; sport;"\nthree;news\n'),
        ("a.tsv", "text\tlabels\none\t\ntwo\tart | sport\nthree\tnews\n"),
        ("a.tsv", "text\tlabels\none\t[]\ntwo\t['art' 'sport']\nthree\t['news']\n"),
        ("a.tsv", "text\tlabels\none\tset()\ntwo\t{'art', 'sport'}\nthree\t('news',)\n"),
        ("a.csv", ",text,art,news,sport,by\n0,one,0,0,0,A\n1,two,1,0,1,B\n2,three,0,1,0,A\n"),
        ("a.csv", "text;art;news;sport\none;0,00;0;0\ntwo;1,00;0;1.0E+00\nthree;0,00;1;0\n"),
        ("a.csv", "Title\n\ntext;art;news;sport\none;;;\ntwo;x;;X\nthree;;x;\n"),
    ],
)
def test_every_form_gives_the_same_examples(tmp_path, name, content):
    assert read(tmp_path, name, content) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", lines("labels", [], [2, 0], [1])),
        ("a.jsonl", lines("labels", [0, 0, 0], [1, 0, 1], [0.0, 1.0, 0.0])),
        ("a.tsv", "text\tlabels\none\t[0. 0. 0.]\ntwo\t[1. 0. 1.]\nthree\t[0. 1. 0.]\n"),
        ("a.tsv", "text\tlabels\none\t\ntwo\t0,2\nthree\t1\n"),
        ("a.csv", "text,tags\none,\ntwo,sport art\nthree,news\n"),
        ("a.csv", "text,ART,news,sport,sure\none,0,0,0,1\ntwo,1,0,1,1\nthree,0,1,0,0\n"),
    ],
)
def test_the_tasks_labels_name_numbers_and_settle_doubts(tmp_path, name, content):
    assert read(tmp_path, name, content, NAMES) == EXPECTED


def test_a_column_with_other_marks_is_not_left_out_in_silence(tmp_path, caplog):
    read(tmp_path, "a.csv", "text,art,news\na,1,bai\nb,0,ez\nc,1,ez\n")
    assert "(`news`)" in caplog.text


def test_a_label_may_have_a_separator_in_it_or_the_name_of_a_column(tmp_path):
    content = "text\tlabels\na\tart, film|C#\nb\tart, film\n"
    with pytest.raises(UserError, match=r"a.tsv:2: both `,` and `\|`.*`labels`"):
        read(tmp_path, "a.tsv", content)
    found = read(tmp_path, "a.tsv", content, ("art, film", "C#"))
    assert [labels for _, labels in found] == [("C#", "art, film"), ("art, film",)]
    found = read(tmp_path, "a.csv", "text,topic,tone\na,1,1\nb,0,1\n")
    assert [labels for _, labels in found] == [("tone", "topic"), ("tone",)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,tags\na,art\nb,news\nc,art news\n", ":4: `art news` may be one label or several"),
        ("text,art,news\na,1,0\nb,0,1\nc,2,0\n", ":4: the column `art` has `2`"),
        ("text,art,art\na,1,0\n", "two columns are called `art`"),
        ("id,text,genre\n1,a,art\n2,b,news\n", "no column `labels`.*`columns`"),
        ('text,labels\na,"[0,1,0]"\nb,"[1,0]"\n', ":3: 2 flags of 0 or 1, but 3 labels"),
        ('text,labels\na,"[[0,1,""PER""]]"\n', "kind: entities"),
    ],
)
def test_a_doubtful_file_is_refused(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, "a.csv", content)


def task_of(folder, kind, train, test):
    for split, content in (("train", train), ("dev", train), ("test", test)):
        (folder / f"{split}.csv").write_text(content)
    paths = {split: folder / f"{split}.csv" for split in ("train", "dev", "test")}
    return Task.read("t", TaskConfig(kind=kind, keep_copies=True, **paths))


@pytest.mark.parametrize(
    "test",
    [
        "id,text\n1,a\n2,b\n",
        "text,labels\na,\nb,\n",
        "text,labels\na,?\nb,?\n",
        "text,art,news\na,-1,-1\nb,-1,-1\n",
        "text,art,news\na,0,0\nb,0,0\n",
    ],
)
def test_dev_stands_in_for_a_hidden_test_set(tmp_path, test):
    train = "text,labels\n" + "".join(f"a{n},art|news\nb{n},\n" for n in range(5))
    task = task_of(tmp_path, "multilabel", train, test)
    assert task.note and len(task.test) == 10


@pytest.mark.parametrize("cell", ["art#news", "art|news", "\"['art', 'news']\""])
def test_classification_advises_this_kind(tmp_path, caplog, cell):
    with pytest.raises(UserError, match="kind: multilabel"):
        read(tmp_path, "a.txt", "__label__art __label__news a\n", kind=KINDS["classification"])
    content = f"text,label\na,art\nb,news\nc,{cell}\n"
    task_of(tmp_path, "classification", content, content).log_findings()
    assert "kind: multilabel" in caplog.text


@pytest.mark.parametrize("seed", range(5))
def test_scores_are_scikit_learns_with_and_without_weights(seed):
    random = np.random.default_rng(seed)
    flags = random.random((2, 40, 6)) < [0.5, 0.3, 0.3, 0.1, 0.02, 0.02]
    gold, predicted = ([tuple(map(str, row.nonzero()[0])) for row in side] for side in flags)
    used = flags[..., flags.any(axis=(0, 1))]
    theirs = {f"{way}_f1": 100 * f1_score(*used, average=way) for way in ("micro", "macro")}
    assert KIND.evaluate(gold, predicted) == pytest.approx(theirs | {"count": 40})
    weights = random.integers(4, size=(3, 40))
    theirs = [100 * f1_score(*flags, average="micro", sample_weight=row) for row in weights]
    assert KIND.score(KIND.statistics(gold, predicted), weights)["micro_f1"] == pytest.approx(
        theirs
    )


def test_the_vote_is_label_by_label_and_a_tie_goes_to_the_first():
    assert KIND.vote([("a", "b"), ("b", "c"), ("c",)]) == ("b", "c")
    assert KIND.vote([("b",), ("a",)]) == ("b",)


def test_predictions_without_any_label_score_nothing(tmp_path):
    (gold := tmp_path / "a.jsonl").write_text(lines("labels", [], ["a", "b"], ["a"]))
    (predicted := tmp_path / "b.jsonl").write_text(lines("labels", [], [], []))
    outcome = command("score", gold, predicted, "--kind", "multilabel", "--json")
    assert json.loads(outcome.out) == {"micro_f1": 0, "macro_f1": 0, "count": 3}


def test_the_baselines_run_and_predict(tmp_path):
    random = np.random.default_rng(0)
    for split, size in (("train", 120), ("test", 30)):
        topics = [[name for name in NAMES if random.random() < 0.3] for _ in range(size)]
        rows = [f"on {' and '.join(t)} {random.integers(99)},{'|'.join([*t, 'z'])}" for t in topics]
        (tmp_path / f"{split}.csv").write_text("\n".join(["text,labels", *rows]))
    (config := tmp_path / "a.yaml").write_text(
        "language: en\noutput: run\nseeds: 1\n"
        "tasks: {t: {kind: multilabel, train: train.csv, test: test.csv}}\n"
        "systems: {tfidf: {type: tfidf}, svm: {type: svm}, majority: {type: majority}}\n"
    )
    assert (outcome := command("run", config)).status == 0, outcome.err
    runs = json.loads((tmp_path / "run" / "results.json").read_text())["runs"]
    scores = {run["system"]: run["test"]["micro_f1"] for run in runs}
    assert scores["majority"] < 80 and min(scores["tfidf"], scores["svm"]) > 95
    report = (tmp_path / "run" / "report.md").read_text()
    assert "95% interval of micro F1" in report and "F1 by class" in report
    for system, labels in (("svm", ["art", "sport", "z"]), ("majority", ["z"])):
        record = json.loads(command("predict", config, system, "t", "on art and sport").out)
        assert 0 < record.pop("score") < 1 and len(record.pop("label_scores")) == len(labels)
        assert record == {"index": 0, "text": "on art and sport", "labels": labels}


def test_parquet_with_the_names_of_its_classes(tmp_path):
    features = {"labels": {"feature": {"_type": "ClassLabel", "names": NAMES}}}
    table = pyarrow.table(
        {"text": ["one", "two", "three"], "labels": [[], [2, 0], [1]]},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    pyarrow.parquet.write_table(table, path := tmp_path / "a.parquet")
    assert read_examples(Path(path), KIND) == EXPECTED
