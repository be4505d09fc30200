import pathlib

import pytest

from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.read import read_examples
from tasks.data.stored import read_stored, write_jsonl
from tasks.data.task import Task
from tasks.kinds import KINDS
from tasks.kinds.example import Example

RELEASED = Path(pathlib.Path(__file__).parent / "stored/1/finished/tasks")


@pytest.mark.parametrize("name", ["ner", "topic"])
def test_released_splits_open_as_before(name):
    task = Task.open(RELEASED / name)
    for split in ("train", "dev", "test"):
        assert getattr(task, split) == read_examples(RELEASED / name / f"{split}.jsonl", task.kind)


@pytest.mark.parametrize(
    ("kind", "example"),
    [
        ("entities", Example(("eu:Ane", "eu:da"), ("B-PER", "O"))),
        ("tagging", Example(("#", "a\u2028b"), ("_", "1.0"))),
        ("classification", Example((" Nor?\r\n", ""), ("-1",))),
    ],
)
def test_nothing_is_guessed_of_what_was_stored(tmp_path, kind, example):
    write_jsonl(path := Path(tmp_path / "a.jsonl"), KINDS[kind], [example] * 2)
    assert read_stored(path, KINDS[kind]) == [example] * 2


@pytest.mark.parametrize(
    "content",
    [b"", b'{"tokens": ["a"], "ta', b"\xff\n", b"[]", b'{"tokens": ["a"], "tags": []}', b"\0" * 9],
)
def test_a_damaged_split_is_named(tmp_path, content):
    (tmp_path / "a.jsonl").write_bytes(content)
    with pytest.raises(UserError, match=r"a.jsonl(:1)? is damaged.* Remove .*, and run again"):
        read_stored(Path(tmp_path / "a.jsonl"), KINDS["tagging"])
