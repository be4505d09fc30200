"""What `predict` reads from standard input."""

import io
import json
import os
import pty
import select
import shlex
import shutil
import signal
import subprocess
import sys
import termios
from subprocess import PIPE

import pytest
from toy import COMMAND, ROOT, command, refusal

from tasks.data import unlabelled


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("piping") / "stored"
    return shutil.copytree(ROOT / "tests/stored/1", folder) / "finished.yaml"


def pipe(monkeypatch, content):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content.encode())))


@pytest.mark.parametrize(
    ("system", "task", "form", "content"),
    [
        ("tfidf", "topic", "jsonl", '\ufeff\r\n{"id": 1, "Text": "Gola"}\r\n\r\n{"text": "Legea"}'),
        ("perceptron", "ner", "jsonl", '{"text": "Ane etorri da."}\n{"tokens": ["Jon", "da"]}\n'),
        ("perceptron", "ner", "conll", "Ane O\nda O\n\nJon O\n"),
        ("perceptron", "ner", "conllu", ("1\tAne" + "\t_" * 8 + "\n\n") * 2),
        ("tfidf", "topic", "csv", 'id;text\n1;"Gola\nsartu"\n2;Legea\n'),
        ("tfidf", "topic", "text", '{"text": "Gola"}\n{"text": "Legea"}\n'),
        ("tfidf", "topic", None, '{Gola} sartu du\n{"text": "Legea"}\n'),
    ],
    ids=range(7),
)
def test_it_is_read_as_a_file_is(config, tmp_path, monkeypatch, system, task, form, content):
    (path := tmp_path / "a.txt").write_text(content)
    pipe(monkeypatch, content)
    arguments = "predict", config, system, task, *(["--from", form] if form else [])
    outcome = command(*arguments)
    assert outcome.out == command(*arguments, "--file", path).out
    assert [json.loads(line)["index"] for line in outcome.out.splitlines()] == [0, 1]


def test_json_is_never_labelled_as_text_unasked(config, tmp_path, monkeypatch):
    content = '{"text": "Gola"}\n'
    pipe(monkeypatch, content)
    arguments = "predict", config, "tfidf", "topic"
    assert json.loads(command(*arguments).out)["text"] == "Gola"
    (tmp_path / "a.txt").write_text(content)
    assert "`--from jsonl`" in refusal(command(*arguments, "--file", tmp_path / "a.txt"))


@pytest.mark.parametrize(
    ("rest", "status", "message"),
    [
        ("<&-", 0, ""),
        ("Gola >&-", 0, ""),
        ("Gola >&- 2>&-", 0, ""),
        ("Gola >/dev/full", 1, "error: No space left"),
    ],
)
def test_a_closed_or_full_stream_gives_no_traceback(rest, status, message):
    bundle = ROOT / "tests/stored/2/bundles/linear"
    line = f"{shlex.join([COMMAND, 'predict', str(bundle)])} {rest}"
    done = subprocess.run(line, shell=True, capture_output=True, text=True)
    assert done.returncode == status and done.stderr.startswith(message)
    assert len(done.stderr.splitlines()) == bool(message)


@pytest.mark.parametrize(
    ("name", "message"),
    [("predict", "Stopped.\n"), ("run", "Stopped. Run the same command to go on.\n")],
)
def test_only_a_command_that_resumes_says_so(monkeypatch, name, message):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("bert_flax.settings.resolve", interrupt)
    assert command(name, "a.yaml") == (130, "", message)


@pytest.mark.parametrize("texts", [["- Kaixo", "Agur"], ["--", "-Kaixo", "--to"]])
def test_an_option_may_stand_before_the_system_and_a_text_start_with_a_dash(config, texts):
    lines = command("predict", config, "--seed", 0, "majority", "topic", *texts).out.splitlines()
    assert [json.loads(line)["text"] for line in lines] == texts[-2:]


def test_a_broken_line_is_named(config, monkeypatch):
    pipe(monkeypatch, '{"text": "Gola"}\n\n{"text": ')
    outcome = command("predict", config, "tfidf", "topic", "--from", "jsonl")
    assert outcome.status == 2 and "error: Standard input:3: not valid JSON" in outcome.err


def test_lines_are_the_same_however_the_bytes_arrive(monkeypatch):
    content = "\ufeffIruña\r\n\r\n 𠮷 \rda\u2028ez\n\nazkena"
    for size in (1, 2, 3, 100):
        monkeypatch.setattr(unlabelled, "_CHUNK", size)
        pipe(monkeypatch, content)
        found = list(unlabelled.StandardInput().lines())
        assert found == [(1, "Iruña"), (3, " 𠮷 "), (4, "da\u2028ez"), (6, "azkena")]


def test_a_line_without_end_is_refused(config, monkeypatch):
    monkeypatch.setattr("bert_flax.text.MAX_CHARACTERS", 100_000)
    pipe(monkeypatch, "a" * 1_000_000)
    assert "line 1: over 100,000" in refusal(command("predict", config, "tfidf", "topic"))
    assert sys.stdin.buffer.tell() < 200_000


def test_a_pipe_is_not_taken_for_a_file(config, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    assert "is a pipe" in refusal(command("predict", config, "tfidf", "topic", "--file", fifo))


def test_each_line_is_answered_as_it_comes_under_a_bar_until_the_reader_leaves(config):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    arguments = [COMMAND, "predict", config, "majority", "topic"]
    with subprocess.Popen(
        arguments, stdin=PIPE, stdout=PIPE, stderr=terminal, bufsize=0
    ) as process:
        for index in range(2):
            process.stdin.write(b"Gola\n")
            assert select.select([process.stdout], [], [], 240)[0]
            assert json.loads(process.stdout.readline())["index"] == index
        process.stdout.close()
        process.stdin.write(b"Legea\n")
        assert process.wait(240) == 128 + signal.SIGPIPE
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen), os.close(terminal)
    assert "predict: " in shown and " items" in shown and "rror" not in shown
