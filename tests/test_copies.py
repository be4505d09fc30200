"""Items that are in two splits, or in two annotators' files."""

import json
import unicodedata

import pytest
from toy import Project

from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.catalogue import benchmark_named
from tasks.data.splitting import copies_in, identity, merge_annotators
from tasks.data.task import Task, TaskConfig
from tasks.kinds import KINDS
from tasks.kinds.example import Example
from tasks.layout import FitKey
from tasks.pipeline.loading import load_study
from tasks.report.cards import scores_note


def texts(prefix, count):
    return [f"{prefix} Iruñean {number}" for number in range(count)]


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def labelled(path, items):
    return write(path, ({"text": text, "label": "ab"[n % 2]} for n, text in enumerate(items)))


def config(folder, more=(), **splits):
    keys = {key: splits.pop(key) for key in ("folds", "keep_copies", "dev_cut") if key in splits}
    keys |= {split: labelled(folder / f"{split}.jsonl", items) for split, items in splits.items()}
    if more:
        keys["more_tests"] = {"news": labelled(folder / "news.jsonl", more)}
    return TaskConfig(kind="classification", **keys)


def inputs(examples):
    return [example.inputs[0] for example in examples]


@pytest.mark.parametrize(
    "change",
    [
        str,
        str.upper,
        lambda text: text.replace(" ", " \u00a0"),
        lambda text: text.replace(" ", ""),
        lambda text: text.replace("ñ", "\u00adñ"),
        lambda text: unicodedata.normalize("NFD", text),
        lambda text: text.replace("I", "\uff29"),
    ],
)
def test_dev_and_test_items_are_not_trained_on(tmp_path, change):
    own, dev, test, more = (texts(name, 4) for name in ("own", "dev", "test", "more"))
    train = own + [change(text) for text in (dev[0], test[1], more[2])]
    task = Task.read("t", config(tmp_path, more, train=train, dev=dev, test=test))
    assert [inputs(task.train), inputs(task.dev), inputs(task.test)] == [own, dev, test]
    assert task.warnings == ("3 train item(s) are also in dev or a test set, and are left out.",)


def test_sentences_are_copies_however_they_are_cut_into_words():
    kind = KINDS["entities"]
    assert identity(kind, ("Işık", "İzmir'de", ".")) == identity(kind, ("IŞIK", "izmir", "'de."))
    assert identity(kind, ("ọ́",)) != identity(kind, ("ọ̀",))


@pytest.mark.parametrize("cut", ["blocks", "scattered"])
def test_a_dev_set_that_is_cut_shares_nothing_with_train_or_test(tmp_path, cut):
    own, test = texts("own", 30), texts("test", 6)
    train = own + test + [text.upper() for text in own]
    task = Task.read("t", config(tmp_path, train=train, test=test, dev_cut=cut))
    assert task.dev and not copies_in(task.kind, task.dev + task.test, task.train)
    assert not copies_in(task.kind, task.test, task.dev)


def test_nothing_is_chosen_on_test_items(tmp_path):
    train, test = texts("own", 20), texts("test", 4)
    task = Task.read("t", config(tmp_path, train=train, dev=["a", "b", test[0]], test=test))
    assert inputs(task.dev) == ["a", "b"]
    task = Task.read("t", config(tmp_path, train=train, dev=test, test=test))
    assert sorted(inputs(task.train + task.dev)) == sorted(train)


def test_folds_and_their_final_model_avoid_copies(tmp_path):
    own = texts("own", 30)
    train = own + [text.upper() for text in own[:9]]
    task = Task.read("t", config(tmp_path, own[-3:], train=train, folds=3))
    assert inputs(task.test) == train and not set(own[-3:]) & set(inputs(task.train + task.dev))
    for number in (1, 2, 3):
        fold = task.variant("t", None, number)
        assert not copies_in(fold.kind, fold.test + fold.dev, fold.train)


def test_a_training_file_of_test_items_is_refused_unless_it_is_to_be_kept(tmp_path):
    splits = {"train": texts("a", 4), "dev": texts("b", 4), "test": texts("a", 6)}
    with pytest.raises(UserError, match="train: every item is also in dev or a test set"):
        Task.read("t", config(tmp_path, **splits))
    assert Task.read("t", config(tmp_path, **splits, keep_copies=True)).copies == [0, 1, 2, 3]


def test_a_further_test_set_makes_a_run_stale_only_if_it_was_trained_on(tmp_path):
    config(tmp_path, texts("more", 4), train=texts("own", 20), test=texts("test", 4))
    (tmp_path / "toy.yaml").write_text(
        "language: eu\noutput: run\nseeds: 1\nsystems: {s: {type: majority}}\n"
        "tasks: {t: {kind: classification, train: train.jsonl, test: test.jsonl}}\n"
    )
    project = Project(tmp_path)
    more = ("--set", f"tasks.t.more_tests.news={tmp_path}/news.jsonl")
    project.succeed("run", "evaluate")
    assert project.states(*more)["tasks/t"] == "done"
    labelled(tmp_path / "news.jsonl", texts("own", 4))
    assert project.states(*more)["tasks/t"] == "stale"


def test_a_benchmark_keeps_its_split_and_is_also_scored_without_its_copies(tmp_path):
    def conll(names, tag):
        return "".join(f"{name} {tag}\nbịara O\n\n" for name in names)

    folder = tmp_path / benchmark_named("masakhaner2:ibo").folder
    folder.mkdir(parents=True)
    (folder / "train.txt").write_text(conll(["Ada", "Obi", "Eze"], "B-PER"))
    (folder / "dev.txt").write_text(conll(["Uche"], "B-PER"))
    (folder / "test.txt").write_text(conll(["Ada", "Obi"], "B-PER") + conll(["Aba"], "B-LOC"))
    (tmp_path / "toy.yaml").write_text(
        "language: ig\noutput: run\nseeds: 1\ndata_dir: .\nsystems: {s: {type: majority}}\n"
        'tasks: {t: {benchmark: "masakhaner2:ibo"}}\n'
    )
    project = Project(tmp_path)
    project.succeed("run")
    assert len(Task.open(project.output / "tasks/t").train) == 3
    assert "2 of the 3 sentences of t" in (project.output / "report.md").read_text()
    (row,) = json.loads((project.output / "results.json").read_text())["runs"]
    table = (project.output / "report/t-copies.csv").read_text().splitlines()
    assert row["test"]["f1"] > 60 and table[1] == f"s,t,{row['test']['f1']:.2f},0.00"
    assert scores_note(load_study(Path(project.config)), [FitKey("s", "t", 0)]) == (
        "The training set also has 2 of the 3 test items. Without them, F1 is 0.00."
    )


def export(path, annotator, label_of):
    """doccano's file for one of two annotators, who did every other text."""
    records = (
        {"id": n, "text": text, "label": label_of(n) if n % 2 == annotator else [], "Comments": []}
        for n, text in enumerate(texts("Anek", 20))
    )
    return write(path, records)


@pytest.mark.parametrize("is_joined", [False, True])
@pytest.mark.parametrize(
    ("kind", "label_of"),
    [
        ("entities", lambda n: [[0, 3, "PER"], [5, 12, "LOC"]]),
        ("tagging", lambda n: [[0, 4, "N"]]),
        ("multilabel", lambda n: ["a", "b"][: 1 + n // 2 % 2]),
        ("classification", lambda n: ["ab"[n // 2 % 2]]),
    ],
)
def test_each_annotators_empty_copies_are_merged(tmp_path, kind, label_of, is_joined):
    train = [export(tmp_path / f"{n}.jsonl", n, label_of) for n in (0, 1)]
    if is_joined:
        train[0].write_text(train[0].read_text() + train.pop().read_text())
    records = [{"text": text, "label": label_of(2 * n)} for n, text in enumerate(texts("Mike", 4))]
    task = Task.read("t", TaskConfig(kind=kind, train=train, test=write(tmp_path / "t", records)))
    examples = task.train + task.dev
    assert len(examples) == 20 and all(set(example.labels) - {"O"} for example in examples)


def test_joined_exports_are_merged_though_some_texts_are_in_only_one():
    done = [Example((f"Ane{n}",), ("B-PER",)) for n in range(30)]
    blank = [Example(example.inputs, ("O",)) for example in done[:10]]
    assert list(merge_annotators(KINDS["entities"], blank + done).values()) == done


def test_each_annotators_csv_is_merged(tmp_path):
    for annotator in (0, 1):
        rows = (f"{n},Bat {n},{'ab'[n // 2 % 2] * (n % 2 == annotator)},[]\n" for n in range(20))
        (tmp_path / f"{annotator}.csv").write_text("id,text,label,Comments\n" + "".join(rows))
    train, test = [tmp_path / "0.csv", tmp_path / "1.csv"], labelled(tmp_path / "t", "xy")
    task = Task.read("t", TaskConfig(kind="classification", train=train, test=test))
    assert len(task.train + task.dev) == 20
