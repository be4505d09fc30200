"""Test sets whose labels are hidden."""

import json

import pytest

from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.fields import Columns
from tasks.data.read import read_examples
from tasks.data.task import Task, TaskConfig
from tasks.data.task_files import unnamed_form
from tasks.data.unlabelled import read_items

LABELLED = {
    "classification": ("csv", "text,label\n" + "".join(f"{{0}} {n},{n % 2}\n" for n in range(20))),
    "entities": ("txt", "".join(f"{{0}}{n}\tB-PER\nda\tO\n\n" for n in range(20))),
}
LABELLED["tagging"] = LABELLED["entities"]
WORDS = [("Ane", "da"), ("Jon", "dator")]


def config_of(folder, kind, name, content, splits=("train", "dev"), **settings):
    suffix, labelled = LABELLED[kind]
    paths = {split: folder / f"{split}.{suffix}" for split in splits}
    for split, path in paths.items():
        path.write_text(labelled.format(split))
    (folder / name).write_text(content)
    return TaskConfig(kind=kind, test=folder / name, **paths, **settings)


def check_hidden(config, items):
    task = Task.read("t", config)
    assert task.test == read_examples(config.dev, config.kind, config.columns, config.labels)
    assert (len(task.train), len(task.dev)) == (18, 2)
    assert all(example.inputs[0].startswith("train") for example in task.dev)
    form = unnamed_form(config.test, config.kind)
    flags = f"--file {config.test}{' --from conll' if form else ''}`"
    assert "published dev set" in task.note and flags in task.warnings[-1]
    assert list(read_items(config.test, config.kind, config.columns, task.labels, form)) == items


def json_lines(*records):
    return "\n".join(map(json.dumps, records))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "id,text\n7,Bat\n8,Bi\n"),
        ("a.tsv", "index\tsentence\n0\tBat\n1\tBi\n"),
        ("a.tsv", "text\tlabel\nBat\nBi\n"),
        *(("a.csv", f"text,label\nBat,{x}\nBi,{x}\n") for x in ["", "_", "-1", "-1.0", "?", "xx"]),
        ("a.jsonl", json_lines({"text": "Bat"}, {"text": "Bi"})),
        *(
            ("a.jsonl", json_lines({"text": "Bat", "label": x}, {"text": "Bi", "label": x}))
            for x in [None, -1, [], "", float("nan")]
        ),
        ("a.json", json.dumps([{"data": {"text": t}, "annotations": []} for t in ("Bat", "Bi")])),
    ],
    ids=range(16),
)
def test_dev_is_reported_in_place_of_hidden_classes(tmp_path, name, content):
    check_hidden(config_of(tmp_path, "classification", name, content), [("Bat",), ("Bi",)])


def by_word(line):
    return "\n".join(
        "".join(line.format(n, word) + "\n" for n, word in enumerate(words, 1)) for words in WORDS
    )


@pytest.mark.parametrize("kind", ["entities", "tagging"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        *(("a.txt", by_word("{1}" + rest)) for rest in ["", "\t", " _", "\tO", " _ _ _", "\t?"]),
        ("a.txt", by_word("eu:{1}")),
        ("a.iob2", by_word("{0}\t{1}\t-\t-\t-")),
        ("a.txt", by_word("{0}\t{1}")),
        ("a.conllu", by_word("{0}\t{1}" + "\t_" * 8)),
        ("a.tsv", "word\n" + by_word("{1}")),
        ("a.csv", "word,tag\n" + by_word("{1},")),
        ("a.jsonl", json_lines(*({"tokens": words} for words in WORDS))),
        *(
            ("a.jsonl", json_lines(*({"tokens": words, "tags": x} for words in WORDS)))
            for x in [None, [], [-1, -1], ["O", "O"], ["", ""]]
        ),
    ],
    ids=range(18),
)
def test_dev_is_reported_in_place_of_hidden_tags(tmp_path, kind, name, content):
    check_hidden(config_of(tmp_path, kind, name, content), WORDS)


def test_numbered_placeholders_are_not_named(tmp_path):
    content = json_lines(*({"tokens": words, "tags": [0, 0]} for words in WORDS))
    check_hidden(config_of(tmp_path, "entities", "a.jsonl", content, labels=["O", "B-PER"]), WORDS)
    config = config_of(tmp_path, "classification", "a.csv", "text,label\nBat,-1\n", labels=[*"ab"])
    check_hidden(config, [("Bat",)])


def test_the_note_is_stored_only_where_there_is_one(tmp_path):
    task = Task.read("t", config_of(tmp_path, "classification", "a.csv", "text\nBat\n"))
    task.save(folder := Path(tmp_path / "t"))
    assert Task.open(folder) == task and task.note
    config = config_of(tmp_path, "classification", "a.csv", "text,label\nBat,1\n")
    Task.read("t", config).save(folder)
    assert "note" not in json.loads((folder / "task.json").read_text())


def test_single_placeholders_are_left_out_and_one_label_gets_a_warning(tmp_path, caplog):
    content = "text,label\nBat,1\nBi,-1\nHiru,1\n"
    task = Task.read("t", config_of(tmp_path, "classification", "a.csv", content))
    assert task.test == [(("Bat",), ("1",)), (("Hiru",), ("1",))] and not task.note
    task.log_findings()
    assert "tasks.t: 1 item(s) have `-1` for a label" in caplog.text
    assert "every test label is `1`" in caplog.text


def test_minus_one_is_a_label_where_training_has_it(tmp_path):
    content = "text,label\n" + "Bat,-1\nBi,1\n" * 9
    config = config_of(tmp_path, "classification", "a.csv", content, ["train"], labels=[-1.0, 1.0])
    config.train.write_text("text,label\n" + "".join(f"{n}a,-1\n{n}b,1\n" for n in range(9)))
    assert [example.labels for example in Task.read("t", config).test] == [("-1.0",), ("1.0",)] * 9


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,gaia\nBat,0\nBi,1\nHiru,1\n", "no header with the columns"),
        ("a.txt", "Bat\t0\nBi\t1\nHiru\t1\n", "no header with the columns"),
        ("a.csv", "testua\nBat\n", "no header with the columns"),
        ("a.jsonl", '{"text": "Bat", "gaia": 1}', "no field `label`"),
        ("a.csv", "text,label\nBat,0\nBi,\n", "a.csv:3: this row has no label"),
        ("a.txt", "", "no examples"),
    ],
    ids=range(6),
)
def test_a_misread_test_set_is_not_taken_for_a_hidden_one(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        Task.read("t", config_of(tmp_path, "classification", name, content))


def test_tags_after_another_separator_are_not_hidden(tmp_path):
    config = config_of(tmp_path, "entities", "a.txt", by_word("{1};B-PER"))
    with pytest.raises(UserError, match=r"give `columns: \{text: 1, label: 2\}`"):
        Task.read("t", config)
    config = config.model_copy(update={"columns": Columns(text=1, label=2)})
    assert [example.inputs for example in Task.read("t", config).test] == WORDS


def test_without_a_labelled_dev_set_the_remedy_is_named(tmp_path):
    config = config_of(tmp_path, "classification", "a.csv", "text\nBat\n", splits=["train"])
    with pytest.raises(UserError, match=r"tasks.t.test: .* no labels\. Name the published dev"):
        Task.read("t", config)
    config = config_of(tmp_path, "classification", "a.csv", "text,label\nBat,1\n")
    config.dev.write_text("text,label\nBi,?\n")
    with pytest.raises(UserError, match=r"tasks.t.dev: .* every label is `\?`. Remove `dev`"):
        Task.read("t", config)


def test_a_label_that_training_has_is_no_placeholder(tmp_path):
    (tmp_path / "train.csv").write_text(
        "text,label\n" + "".join(f"{n},{n % 2 or -1}\n" for n in range(9))
    )
    (tmp_path / "test.csv").write_text("text,label\nkaskarra,-1\neskasa,-1\n")
    config = TaskConfig(
        kind="classification", train=tmp_path / "train.csv", test=tmp_path / "test.csv"
    )
    assert [example.labels for example in Task.read("t", config).test] == [("-1",)] * 2
