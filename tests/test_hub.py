"""What a user is told when the hub, here a loopback server, does not give a model."""

import http.server
import json
import os
import subprocess
import sys
import threading
from hashlib import sha1

import pytest

FETCH = """
import sys
from bert_flax.errors import UserError
from bert_flax.interop import hub

hub._SECONDS_TO_ANSWER = 2
for line in sys.stdin:
    try:
        with hub.model_folder("a/b", weights="weights" in line) as folder:
            print(*sorted(path.name for path in folder.iterdir()), flush=True)
    except UserError as error:
        print(f"{type(error).__name__}: {error}", flush=True)
"""
FILES, COMMIT = {"config.json": b"{}", "vocab.txt": b"a", "model.safetensors": b"w"}, "a" * 40


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        listing = {"id": "a/b", "sha": COMMIT, "siblings": [{"rfilename": name} for name in FILES]}
        if "/tree/" in self.path:  # newer clients ask for this too
            listing = [
                {
                    "type": "file",
                    "path": n,
                    "size": len(FILES[n]),
                    "oid": sha1(FILES[n]).hexdigest(),
                }
                for n in FILES
            ]
        body = FILES.get(name := self.path.split("/")[-1], json.dumps(listing).encode())
        status, code = self.server.answer
        if status is None:
            self.server.ended.wait()
            return
        if code == "GatedRepo" and name not in FILES:  # anyone may list a gated model
            status, code = 200, ""
        self.send_response(status)
        headers = {"X-Error-Code": code, "X-Repo-Commit": COMMIT, "ETag": sha1(body).hexdigest()}
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def fetch(tmp_path):
    """In a process of its own, since the library reads HF_ENDPOINT as it is imported."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.ended = threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        env = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        env |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "no_proxy": "127.0.0.1"}
        with subprocess.Popen(
            [sys.executable, "-c", FETCH],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=env | {"HF_HOME": str(tmp_path)},
        ) as client:

            def fetch(status, code="", wanted="weights"):
                server.answer = status, code
                print(wanted, file=client.stdin, flush=True)
                return client.stdout.readline().strip()

            yield fetch
        server.ended.set()
        server.shutdown()


def test_a_gated_or_mistyped_name_is_explained(fetch):
    for status, code, cause in [
        (401, "", "spelling"),
        (404, "RepoNotFound", "spelling"),
        (401, "GatedRepo", "is gated"),
    ]:
        message = fetch(status, code)
        assert message.startswith("UserError: `a/b`")  # other tests skip on HubUnreachable
        assert cause in message and "`hf auth login`" in message


def test_a_hub_that_is_down_or_silent_is_given_up_on(fetch):
    for status in (503, 429, None):
        message = fetch(status)
        assert message.startswith("HubUnreachable: `a/b`") and "at http://127.0.0.1" in message


def test_without_the_hub_an_earlier_download_serves_if_it_is_whole(fetch):
    assert fetch(200, wanted="tokenizer") == "config.json vocab.txt"
    assert fetch(503, wanted="tokenizer") == "config.json vocab.txt"
    assert fetch(503).startswith("HubUnreachable")
    assert fetch(200) == fetch(503) == "config.json model.safetensors vocab.txt"
