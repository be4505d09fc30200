"""What `predict` reads from standard input."""

import io
import json
import shutil
import types

import pytest
from toy import ROOT, command, refusal

from tasks import commands


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("piping") / "stored"
    return shutil.copytree(ROOT / "tests/stored/1", folder) / "finished.yaml"


def pipe(monkeypatch, content):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content.encode())))


@pytest.mark.parametrize(
    ("system", "task", "content"),
    [
        ("tfidf", "topic", '\ufeff\r\n{"id": 1, "Text": "Gola"}\r\n\r\n{"text": "Legea"}'),
        ("perceptron", "ner", '{"text": "Ane etorri da."}\n{"tokens": ["Jon", "da"]}\n'),
        ("tfidf", "topic", '{Gola} sartu du\n{"text": "Legea"}\n'),
    ],
    ids=range(3),
)
def test_it_is_read_as_a_file_is(config, tmp_path, monkeypatch, system, task, content):
    (path := tmp_path / "a.txt").write_text(content)
    pipe(monkeypatch, content)
    piped = command("predict", config, system, task)
    assert piped.out == command("predict", config, system, task, "--file", path).out
    assert [json.loads(line)["index"] for line in piped.out.splitlines()] == [0, 1]


def test_a_broken_line_is_named(config, monkeypatch):
    pipe(monkeypatch, '{"text": "Gola"}\n\n{"text": ')
    assert "line 3: not valid JSON" in refusal(command("predict", config, "tfidf", "topic"))


def test_no_more_is_read_than_is_asked_for(monkeypatch):
    lines = iter([b'{"text": "Gola"}\n'] * 3)
    monkeypatch.setattr("sys.stdin", types.SimpleNamespace(buffer=lines))
    assert next(commands._piped_items()) == {"text": "Gola"} and len(list(lines)) == 2
