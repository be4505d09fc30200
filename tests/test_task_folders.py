"""`init --task NAME=PATH` finds a folder's splits and their kind, or says why it cannot."""

import json
import re

import pytest
from toy import SAMPLE

from bert_flax.errors import UserError
from tasks.planning.folders import read_flags, read_task

TEXTS = [f"Hau da {number}. testua, eta luzea da." for number in range(30)]
SENTENCES = "".join(f"Ane B-PER\n{number} O\nda O\n\n" for number in range(30))


def read(folder, files, name="mine"):
    for file, content in files.items():
        (folder / file).parent.mkdir(exist_ok=True)
        # Items that are in two splits would not be trained on.
        mark = re.sub(r"\W", "", file)
        (folder / file).write_text(content.replace("Ane", f"Ane{mark}").replace("Hau", mark))
    return read_task(*read_flags([f"{name}={folder}"]))


def labelled(*labels):
    rows = ({"text": text, "label": labels[n % len(labels)]} for n, text in enumerate(TEXTS))
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("name", "kind"), [("ner", "entities"), ("pos", "tagging"), ("topic", "classification")]
)
def test_the_sample(name, kind):
    entry, _ = read(SAMPLE / name, {})
    assert entry.pop("kind") == kind
    assert sorted(entry.values()) == sorted(map(str, (SAMPLE / name).iterdir()))


@pytest.mark.parametrize(
    ("suffix", "content", "kind"),
    [
        ("jsonl", labelled(0.5, 1, 4.25), "regression"),
        ("jsonl", labelled(0, 1, 2), "classification"),
        ("jsonl", labelled(["a", "b"], ["b"]), "multilabel"),
        ("tsv", "text\tlabel\n" + "".join(f"{t}\t{len(t)}a\n" for t in TEXTS), "classification"),
        ("txt", SENTENCES.replace("B-PER", "NOUN").replace(" O", " X"), "tagging"),
    ],
    ids=range(5),
)
def test_the_kind_is_told_from_the_labels(tmp_path, suffix, content, kind):
    entry, _ = read(tmp_path, {f"train.{suffix}": content, f"test.{suffix}": content})
    assert entry["kind"] == kind


@pytest.mark.parametrize(
    "names",
    [
        ("eng.train", "eng.testa", "eng.testb"),
        ("Train.TXT", "myValidation.txt", "TEST_2024.txt"),
        ("train/a.txt", "dev/a.txt", "test/a.txt"),
    ],
)
def test_splits_are_told_from_the_names(tmp_path, names):
    others = dict.fromkeys(("latest.txt", "README", "._train.txt", "~$test.txt"), "x")
    entry, _ = read(tmp_path, dict.fromkeys(names, SENTENCES) | others)
    assert [entry[split] for split in ("train", "dev", "test")] == [
        str(tmp_path / name) for name in names
    ]


@pytest.mark.parametrize(
    ("names", "content", "cause"),
    [
        (("test.txt",), SENTENCES, "has `train` in its name"),
        (("train.txt", "train2.txt", "test.txt"), SENTENCES, "both train.txt and train2.txt"),
        (("train_dev.txt", "test.txt"), SENTENCES, "could be train or dev"),
        (("train.txt", "test.txt"), "Ane 1\nda 0\n\n" * 30, "mine:tagging=PATH"),
        (("train.tsv", "test.tsv"), "", "train.tsv is empty"),
        (("train.csv", "test.csv"), "testua,gaia\nKaixo denoi,a\n", "no flag for `columns`"),
    ],
    ids=range(6),
)
def test_a_doubtful_folder_is_refused(tmp_path, names, content, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, dict.fromkeys(names, content))


def test_a_kind_that_is_given_is_taken(tmp_path):
    files = dict.fromkeys(("train.jsonl", "test.jsonl"), labelled(1, 2, 3))
    assert read(tmp_path, files, "stars:Regression")[0]["kind"] == "regression"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["ner"], "expected NAME=PATH"),
        (["a b=x"], "a name has letters"),
        (["a:parsing=x"], "no kind of task `parsing`"),
        (["a=x", "A=y"], "two tasks"),
    ],
)
def test_a_wrong_flag_is_named(flags, cause):
    with pytest.raises(UserError, match=cause):
        read_flags(flags)
