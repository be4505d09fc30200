"""A run keeps to one commit of a hub model. The hub is a loopback server."""

import http.server
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from hashlib import sha1

import pytest
from toy import ROOT

FIRST, SECOND = "a" * 40, "b" * 40
FILES = {
    path.name: path.read_bytes() for path in (ROOT / "tests/stored/2/finished/export").iterdir()
}
CONFIG = """\
language: eu
output: run
tasks:
  topic: {kind: classification, train: topic-train.jsonl, test: topic-test.jsonl}
systems:
  theirs: {type: bert, model: a/b, length: 32, epochs: 1}
seeds: 1
"""
COMMANDS = """
import json, sys
from toy import command

for line in sys.stdin:
    print(json.dumps(command(*line.split())), flush=True)
"""


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        revision = re.search(r"/(?:revision|resolve|tree)/([^/?]+)", self.path)[1]
        commit = {"main": self.server.main, "v1": FIRST}.get(revision, revision)
        about = {"id": "a/b", "sha": commit, "siblings": [{"rfilename": name} for name in FILES]}
        if "/tree/" in self.path:
            about = [
                {"type": "file", "path": name, "size": len(data), "oid": sha1(data).hexdigest()}
                for name, data in FILES.items()
            ]
        body = FILES.get(self.path.split("/")[-1], json.dumps(about).encode())
        self.send_response(200 if commit in (FIRST, SECOND) else 404)
        self.send_header("X-Error-Code", "" if commit in (FIRST, SECOND) else "RevisionNotFound")
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", sha1(body).hexdigest())
        self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.main = FIRST
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def run(hub, tmp_path):
    """In a process of its own, since the library reads HF_ENDPOINT as it is imported."""
    (tmp_path / "c.yaml").write_text(CONFIG)
    for path in (ROOT / "tests/stored/2").glob("topic-*"):
        shutil.copy(path, tmp_path)
    env = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    env |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "no_proxy": "127.0.0.1"}
    env |= {"HF_HOME": str(tmp_path / "cache"), "JAX_NUM_CPU_DEVICES": "1"}
    env["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", COMMANDS], env=env, cwd=tmp_path, **pipes
    ) as client:

        def run(*settings):
            print("run c.yaml evaluate --set seed=0", *settings, file=client.stdin, flush=True)
            status, _, err = json.loads(client.stdout.readline())
            return status, err

        yield run


def test_the_commit_of_the_first_use_is_kept_and_needs_no_network(hub, run, tmp_path):
    def commit(system, seed):
        path = tmp_path / f"run/results/{system}/topic/seed-{seed}/stage.json"
        return json.loads(path.read_text())["detected"][f"systems.{system}.revision"]

    status, err = run()
    assert status == 0 and commit("theirs", 0) == FIRST, err

    hub.main = SECOND
    hub.requests.clear()
    other = [f"systems.other.{key}" for key in ("type=bert", "model=a/b", "length=32", "epochs=1")]
    assert run("systems.theirs.seeds=2", *other)[0] == 0
    assert commit("theirs", 1) == commit("other", 0) == FIRST
    assert run(f"systems.theirs.revision={FIRST}")[0] == 0
    assert hub.requests == []

    assert "systems.theirs.revision was" in run(f"systems.theirs.revision={SECOND}")[1]
    assert "has no revision `v9`" in run("systems.theirs.revision=v9", "--force")[1]
    assert run("systems.theirs.revision=main", "--force")[0] == 0
    assert commit("theirs", 0) == SECOND
