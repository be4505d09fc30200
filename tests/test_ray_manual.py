"""The manual's own commands start a cluster. Ray may call out, so they run in a namespace."""

import contextlib
import ctypes
import os
import pathlib
import shlex
import shutil
import subprocess
import sys
import tempfile

import psutil
import pytest
from namespace import run_isolated, start_loopback
from toy import ROOT, SAMPLE

CONFIG = """\
language: eu
output: run
tasks:
  ner: {kind: entities, train: train.tsv, test: test.tsv}
systems:
  plain: {type: majority}
seeds: 1
"""
SET_CHILD_SUBREAPER = 36  # from prctl.h


@pytest.mark.slow
def test_the_manuals_commands_start_a_cluster_and_a_wrong_token_is_named(tmp_path):
    pytest.importorskip("ray")
    (tmp_path / "mine.yaml").write_text(CONFIG)
    for name in ("train.tsv", "test.tsv"):
        shutil.copy(SAMPLE / "ner" / name, tmp_path)
    with tempfile.TemporaryDirectory() as short:  # Ray's sockets need a short path
        environment = {name: value for name, value in os.environ.items() if name[:4] != "RAY_"}
        environment |= {
            "PATH": f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(tmp_path),
            "RAY_TMPDIR": short,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only
        }
        run_isolated(__file__, tmp_path, environment=environment)


def follow_the_manual():
    """The first machine's commands. To join a cluster, Ray would look for a route outwards."""
    block = (ROOT / "docs/tpu.md").read_text().partition("## Many fits at once")[2].split("```")[1]
    lines = [line for line in block.splitlines() if "# on the first" in line]
    commands = [shlex.split(line, comments=True) for line in lines]
    for command in commands:
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
    assert "cluster: 1 node(s)" in done.stderr and os.path.exists("run/report.html")

    shutil.rmtree("run")
    token = pathlib.Path.home() / ".ray/auth_token"
    for spoil in (lambda: token.write_text("0" * 64), token.unlink):
        spoil()
        done = subprocess.run(commands[-1], capture_output=True, text=True, timeout=300)
        assert done.returncode == 2 and "is missing or wrong" in done.stderr, done.stderr


if __name__ == "__main__":
    start_loopback()
    os.chdir(sys.argv[1])
    # Ray's daemons become our children. `ray stop` would end every other Ray on the machine too.
    ctypes.CDLL(None).prctl(SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        follow_the_manual()
    finally:
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    print("checked")
