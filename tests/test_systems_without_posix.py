"""A bundle predicts and serves with what Windows or macOS lack hidden. Neither system is run."""

import json
import os
import re
import select
import signal
import subprocess
import sys
from subprocess import PIPE

import pytest
from served import client_of
from toy import ROOT

import tasks

TEXT = "Ane Goñi Łódźen bizi da."
HIDING = """
import os, select, signal, sys

def only_sockets(*_):
    raise OSError(10038, "An operation was attempted on something that is not a socket")

sys.modules |= dict.fromkeys(["fcntl", "grp", "pty", "pwd", "resource", "termios", "uvloop"])
for name in "set_blocking sysconf sched_getaffinity fork getuid killpg O_NONBLOCK".split():
    delattr(os, name)
for name in "SIGPIPE SIGHUP SIGKILL SIGUSR1 SIGALRM pthread_sigmask".split():
    delattr(signal, name)
select.select = only_sockets

from tasks.cli import main
sys.exit(main())
"""
# A file that is opened without naming its encoding fails, as it may under a Windows code page.
CODE_PAGE = {
    "LC_ALL": "C",
    "PYTHONUTF8": "0",
    "PYTHONCOERCECLOCALE": "0",
    "PYTHONIOENCODING": "cp1252",
}


def start(*arguments):
    program = [sys.executable, "-c", HIDING, *arguments]
    environment = os.environ | CODE_PAGE
    return subprocess.Popen(program, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=environment)


@pytest.mark.parametrize("name", ["encoder", "linear", "parser"])
def test_a_bundle_answers_each_line_of_a_pipe_until_the_reader_leaves(name):
    bundle = ROOT / "tests/stored/2/bundles" / name
    with start("predict", bundle) as process:
        process.stdin.write(f"{TEXT}\r\n".encode())
        process.stdin.flush()
        assert select.select([process.stdout], [], [], 120)[0]
        answer = process.stdout.readline()
        assert answer, process.stderr.read()
        assert [json.loads(answer)] == tasks.predictor(bundle)(TEXT)
        process.stdout.close()
        process.stdin.write(b"Agur\r\n")
        process.stdin.close()
        assert (process.wait(120), process.stderr.read()) == (141, b"")


def test_a_bundle_reads_and_writes_a_table(tmp_path):
    (tmp_path / "a.csv").write_bytes(f"id;text\r\n1;{TEXT}\r\n".encode("utf-8-sig"))
    bundle = ROOT / "tests/stored/2/bundles/student"
    out, err = start("predict", bundle, "--file", tmp_path / "a.csv", "--to", "csv").communicate()
    assert f"\r\n0,{TEXT}," in out.decode() and err == b""


def test_a_bundle_is_served_until_ctrl_c():
    bundle = ROOT / "tests/stored/2/bundles/encoder"
    with start("serve", bundle, "--port", "0") as process:
        try:
            address = re.search(r"http://\S+", process.stdout.readline().decode())
            assert address, process.stderr.read()
            with client_of(address[0]) as client:
                answer = client.post("/predict", json={"texts": [TEXT]}).json()
                assert answer == {"predictions": tasks.predictor(bundle)(TEXT)}
                assert client.get("/").is_success and client.get("/docs").is_success
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60) == (b"", b"") and process.returncode == 0
        finally:
            process.kill()
