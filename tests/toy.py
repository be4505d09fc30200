"""A very small study on the bundled sample, and ways to run the command on it."""

import contextlib
import functools
import io
import json
import os
import pathlib
import shutil
import subprocess
import sys
import time
from typing import NamedTuple

import jax
from jax.extend.backend import get_backend

from bert_flax.corpus.config import CleanConfig
from bert_flax.engine.mesh import make_mesh
from bert_flax.files import Path
from tasks.cli import main
from tasks.planning.machine import Machine, Rates
from tasks.systems import objective

ROOT = pathlib.Path(__file__).parent.parent
SAMPLE = ROOT / "tasks" / "sample"
SHARED = ROOT.parent / "shared" / "data"
COMMAND = str(pathlib.Path(sys.executable).with_name("bert-flax"))

UNFILTERED = {name: False for name, value in CleanConfig() if value is True}
LAPTOP = Machine("a laptop", "cpu", 1, 2, 16e9, 1, 3e-9, Rates(1e-11, 4e-9, compiling=3))

CONFIG = """\
language: eu
output: run
corpus:
  sources:
    - {name: news, path: news.jsonl}
  held_out: 0.1
  remove_overlap: []
vocab: {size: 400, lossless: false}
bert:
  model: {layers: 1, hidden: 16, heads: 2, positions: 64}
  batch_size: 96
  phases:
    - {length: 16, steps: 18}
    - {length: 64, steps: 2, batch_size: 8}
  optimizer: {learning_rate: 1e-2, warmup_steps: 4}
  checkpoint: {every_steps: 6}
  log_every: 1
tasks:
  ner: {kind: entities, train: train.tsv, test: test.tsv, augment: false, cross_fit: false}
systems:
  bert: {type: bert, epochs: 1, length: 32}
seeds: 1
"""


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def command(*arguments):
    """Run bert-flax in this process."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(argument) for argument in arguments])
    return Outcome(status, out.getvalue(), err.getvalue())


def refusal(outcome):
    """The one message of a user's mistake."""
    errors = [line for line in outcome.err.splitlines() if line.startswith("error: ")]
    assert (outcome.status, len(errors), outcome.out) == (2, 1, ""), outcome
    assert "Traceback" not in outcome.err
    return errors[0]


def show_devices(patch, count):
    """Have JAX list only its first `count` devices."""

    def devices(backend=None):
        return get_backend(backend).devices()[:count]

    for name in ("devices", "local_devices"):
        patch.setattr(jax, name, devices)
    for name in ("device_count", "local_device_count"):
        patch.setattr(jax, name, lambda: count)
    patch.setattr(objective, "_mesh", functools.cache(lambda: make_mesh(devices())))


def wait_until(condition, process):
    deadline = time.monotonic() + 240
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.002)


class Project:
    def __init__(self, folder):
        self.folder, self.config, self.output = folder, folder / "toy.yaml", Path(folder / "run")
        if not self.config.exists():
            self.config.write_text(CONFIG)
            for name in ("corpus/news.jsonl", "ner/train.tsv", "ner/test.tsv"):
                shutil.copy(SAMPLE / name, folder)

    def copy(self, folder):
        return Project(shutil.copytree(self.folder, folder, dirs_exist_ok=True))

    def call(self, name, *arguments):
        return command(name, self.config, *arguments)

    def succeed(self, name, *arguments):
        outcome = self.call(name, *arguments)
        assert outcome.status == 0, outcome.err
        return outcome

    def refuse(self, name, *arguments):
        return refusal(self.call(name, *arguments))

    def start(self, *arguments, devices=1, **options):
        """`bert-flax run` as a process of its own."""
        return subprocess.Popen(
            [COMMAND, "run", self.config, *map(str, arguments)],
            env={**os.environ, "JAX_NUM_CPU_DEVICES": str(devices)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    def finish(self, *arguments, **options):
        process = self.start(*arguments, **options)
        out, err = process.communicate(timeout=300)
        return Outcome(process.returncode, out, err)

    def rows(self, name="metrics"):
        path = self.output / "bert" / f"{name}.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    def losses(self):
        return [(row["step"], row["loss"], row["learning_rate"]) for row in self.rows()]

    def checkpoints(self):
        folder = self.output / "bert" / "checkpoints"
        return sorted(int(path.name) for path in folder.iterdir() if path.name.isdigit())

    def weights(self):
        return (self.output / "export" / "model.safetensors").read_bytes()

    def states(self, *arguments):
        rows = self.succeed("status", *arguments).out.splitlines()[2:]
        return dict(row.split()[:2] for row in rows)

    def snapshot(self):
        """Every file of the run with its time, to show that nothing was touched."""
        paths = (path for path in (self.folder / "run").rglob("*") if path.is_file())
        return {path: path.stat().st_mtime_ns for path in paths if path.name != ".lock"}
