"""No command writes outside its output and the stated cache, or opens a connection.

The commands run in a process of their own, without a network. An audit hook notes what Python
does, and the scratch home and temporary folders show what native libraries leave.
"""

import json
import os
import pathlib
import shutil
import signal
import socket
import sys
import threading
import urllib.request

from namespace import run_isolated, start_loopback

ROOT = pathlib.Path(__file__).parent.parent
INPUTS = ("news.jsonl", "ner-train.tsv", "ner-test.tsv")
CONFIG = """\
language: eu
output: out/run
corpus: {sources: [{name: news, path: news.jsonl}], held_out: 0.2}
vocab: {size: 500}
bert:
  model: {layers: 1, hidden: 8, heads: 2, positions: 32}
  batch_size: 8
  phases: [{length: 16, steps: 2}]
  optimizer: {warmup_steps: 1}
fasttext: {dim: 4, epochs: 1, min_count: 3, buckets: 100, threads: 1}
flair: {hidden: 4, embedding: 4, length: 50, batch_size: 64, epochs: 1}
tasks:
  ner: {kind: entities, train: ner-train.tsv, test: ner-test.tsv}
systems:
  bert: {type: bert, epochs: 1, length: 32}
seeds: 1
"""
COMMANDS = """\
init news.jsonl --language eu --recipe fast
plan c.yaml
run c.yaml
status c.yaml
export c.yaml --output out/export
predict c.yaml bert ner Ane
bundle c.yaml bert ner --output out/bundle --int8
predict out/bundle --file ner-test.tsv
score ner-test.tsv ner-test.tsv --kind entities
fill-mask out/export [MASK]
tokenize out/export Ane
neighbours c.yaml da
"""
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
LOOK_UPS = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr")


def test_commands_keep_to_their_output_and_the_cache_and_call_nobody(tmp_path):
    for name in ("home", "tmp", "work"):
        (tmp_path / name).mkdir()
    for name in INPUTS:
        shutil.copy(ROOT / "tests/stored/2" / name, tmp_path / "work")
    (tmp_path / "work/c.yaml").write_text(CONFIG)
    # None of the switches that the other tests set: the commands must set their own.
    kept = ("PATH", "PYTHONPATH", "XLA_FLAGS", "JAX_PLATFORMS", "TPU_SKIP_MDS_QUERY")
    environment = {name: os.environ[name] for name in kept if name in os.environ}
    environment |= {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "tmp")}
    environment |= {"PYTHONDONTWRITEBYTECODE": "1", "OMP_NUM_THREADS": "1"}
    run_isolated(__file__, tmp_path, environment=environment)

    seen = json.loads((tmp_path / "seen.json").read_text())
    assert seen["calls"] == []
    assert str(tmp_path / "work/out/run/run.log") in seen["written"]  # the hook does see writes
    allowed = [tmp_path / name for name in ("work/out", "home/.cache", "tmp")]
    allowed.append(pathlib.Path(os.devnull))
    written = map(pathlib.Path, seen["written"])
    assert [path for path in written if not any(map(path.is_relative_to, allowed))] == []
    assert os.listdir(tmp_path / "home") == [".cache"]
    assert os.listdir(tmp_path / "home/.cache") == ["bert-flax"]
    assert {"compiled", "matplotlib", "numba"} == {*os.listdir(tmp_path / "home/.cache/bert-flax")}
    assert os.listdir(tmp_path / "tmp") == []
    assert set(os.listdir(tmp_path / "work")) == {*INPUTS, "c.yaml", "out"}


def watch(written, calls):
    def hook(event, arguments):
        opens = event == "open" and not isinstance(arguments[0], int) and arguments[2] & WRITING
        if opens or (event == "os.mkdir" and not os.path.exists(arguments[0])):
            written.add(os.path.abspath(os.fsdecode(arguments[0])))
        elif event == "os.rename":
            written.add(os.path.abspath(os.fsdecode(arguments[1])))
        elif threading.current_thread().name == "client":
            return
        elif event in ("socket.connect", "socket.sendto"):
            calls.append(repr(arguments[1]))
        elif event in LOOK_UPS and arguments[0] != "127.0.0.1":
            calls.append(repr(arguments[0]))

    sys.addaudithook(hook)


def ask_and_stop(answers):
    from served import eventually

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", 8000)) == 0

    try:
        eventually(is_listening)
        for path, body in (("predict", b'{"texts": ["Ane"]}'), ("docs", None), ("", None)):
            with urllib.request.urlopen(f"http://127.0.0.1:8000/{path}", body, 60) as response:
                answers.append(response.status)
    finally:
        os.kill(os.getpid(), signal.SIGTERM)


def run_every_command(folder):
    written, calls, answers = set(), [], []
    watch(written, calls)
    os.chdir(folder / "work")
    from tasks.cli import main

    assert main(["status", "c.yaml"]) == 0  # first, since libraries find their caches on import
    from toy import LAPTOP, command

    from tasks.planning import machine

    machine.this_machine = lambda: LAPTOP  # timing it takes a minute
    for line in COMMANDS.splitlines():
        outcome = command(*line.split())
        assert outcome.status == 0, (line, outcome.err)
    threading.Thread(target=ask_and_stop, args=(answers,), name="client").start()
    assert command("serve", "out/bundle").status == 0 and answers == [200] * 3
    (folder / "seen.json").write_text(json.dumps({"written": sorted(written), "calls": calls}))


if __name__ == "__main__":
    start_loopback()
    run_every_command(pathlib.Path(sys.argv[1]))
    print("checked")
