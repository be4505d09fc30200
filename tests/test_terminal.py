"""What a person at a terminal sees of a run, and how soon the quick commands answer."""

import contextlib
import json
import os
import pty
import re
import shlex
import subprocess
import sys
import termios

import pytest
from toy import COMMAND, command

import tasks
from bert_flax.files import Path
from tasks.pipeline.loading import load_study
from tasks.pipeline.quickstart import next_steps

BASELINE = [
    "--set",
    "systems.bert=null",
    "bert=null",
    "vocab=null",
    "corpus=null",
    "systems.rules={type: perceptron, epochs: 2}",
]
DETAIL = "rules on ner, seed 0: dev f1"
SLOW_LIBRARIES = ("jax", "flax", "orbax", "scipy", "sklearn", "torch", "transformers")


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, 120))
    with subprocess.Popen([COMMAND, *arguments], stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as screen:
            while more := screen.read(4096):
                shown += more
    assert process.returncode == 0, shown
    return shown.decode()


def test_a_terminal_shows_stages_the_verdict_and_commands_that_work(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    shown = on_a_terminal("run", "toy.yaml", *BASELINE)
    assert "1 of 1: results/rules/ner/seed-0" in shown and "Test scores" in shown
    assert DETAIL not in shown and DETAIL in (project.output / "run.log").read_text()
    steps = [line.partition("bert-flax ")[2] for line in shown.splitlines()[-2:]]
    assert [command(*shlex.split(step)).status for step in steps] == [0, 0]
    assert (project.folder / "bundle/README.md").exists()


@pytest.mark.parametrize(
    ("kind", "texts"),
    [
        ("classification", {"text": "bat {}", "text_pair": "bi"}),
        ("span_pair", {"text": "[bat] {} [bi]"}),
    ],
)
def test_the_suggested_command_suits_the_task(tmp_path, monkeypatch, kind, texts):
    monkeypatch.chdir(tmp_path)
    for split, numbers in (("train", range(30)), ("test", range(30, 36))):
        rows = (texts | {"text": texts["text"].format(n), "label": "ab"[n % 2]} for n in numbers)
        (tmp_path / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    task = {"kind": kind, "train": "train.jsonl", "test": "test.jsonl"}
    config = {"language": "eu", "output": "run", "seeds": 1, "tasks": {"t": task}}
    (tmp_path / "c.yaml").write_text(json.dumps(config | {"systems": {"s": {"type": "tfidf"}}}))
    tasks.run("c.yaml", "evaluate")
    results = json.loads((tmp_path / "run/results.json").read_text())
    steps = next_steps(load_study(Path(tmp_path / "c.yaml")), results, "c.yaml", [])
    outcome = command(*shlex.split(re.search("bert-flax (predict.*)", steps)[1]))
    assert outcome.status == 0 and json.loads(outcome.out)["label"] in "ab"


def test_verbose_and_a_pipe_show_the_detail(project, tmp_path_factory):
    other = project.copy(tmp_path_factory.mktemp("other"))
    assert DETAIL in on_a_terminal("run", other.config, "evaluate", "--verbose", *BASELINE)
    piped = project.succeed("run", "evaluate", *BASELINE)
    assert DETAIL in piped.err and "Hand it on" not in piped.out and "to fit" in piped.out


@pytest.mark.parametrize(
    "arguments", [["--help"], ["status", "toy.yaml"], ["run", "toy.yaml", "--set", "sedes=1"]]
)
def test_quick_commands_import_nothing_slow(trained, arguments):
    program = [sys.executable, "-X", "importtime", COMMAND, *arguments]
    done = subprocess.run(program, cwd=trained.folder, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode in (0, 2) and "tasks.cli" in imported
    assert imported.isdisjoint(SLOW_LIBRARIES)
