"""A stand-in for the Hugging Face hub's data sets, on loopback."""

import collections
import contextlib
import hashlib
import http.server
import json
import re
import threading
from urllib.parse import parse_qs, unquote, urlsplit

PAGE = 3  # entries of a listing


class Hub(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.commits = collections.defaultdict(dict)  # by repository, each commit's files
        self.licences = {}
        self.gated = set()
        self.faults = collections.defaultdict(list)  # what the next `api` and `file` requests meet
        self.requests = 0
        self.sent = 0  # bytes of files

    def commit(self, repository, files, licence="odc-by"):
        """`files` are paths on the disk, by their names on the hub."""
        name = hashlib.sha1(f"{repository}{len(self.commits[repository])}".encode()).hexdigest()
        self.commits[repository][name] = files
        self.licences[repository] = licence
        return name


@contextlib.contextmanager
def running():
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        yield hub
        hub.shutdown()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests += 1
        url = urlsplit(self.path)
        pattern = r"/(api/datasets|datasets|cdn)/([^/]+/[^/]+)/(\w+)/([^/]+)/?(.*)"
        match = re.fullmatch(pattern, url.path)
        if not match or match[2] not in hub.commits:
            return self.answer(401, {"X-Error-Code": "RepoNotFound"})
        place, repository, action, revision, inside = map(unquote, match.groups())
        faults = hub.faults["file" if place == "cdn" else "api"]
        fault = faults.pop(0) if faults else None
        if isinstance(fault, int):
            return self.answer(fault)
        commit = list(hub.commits[repository])[-1] if revision == "main" else revision
        if commit not in hub.commits[repository]:
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        files = hub.commits[repository][commit]
        if action == "revision":
            card = {"license": hub.licences[repository]}
            return self.answer(200, body={"id": repository, "sha": commit, "cardData": card})
        if action == "tree":
            return self.list(files, inside, url)
        if repository in hub.gated:  # anyone may list it
            return self.answer(401, {"X-Error-Code": "GatedRepo"})
        if place == "datasets":
            elsewhere = f"http://localhost:{hub.server_port}/cdn/{repository}/get/{commit}/{inside}"
            return self.answer(302, {"Location": elsewhere, "X-Repo-Commit": commit})
        return self.send_range(files[inside], is_cut=fault == "cut")

    def list(self, files, folder, url):
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        entries = {}
        for name, path in files.items():
            if name.startswith(f"{folder}/") or not folder:
                first = name.removeprefix(f"{folder}/").partition("/")[0]
                first = f"{folder}/{first}".lstrip("/")
                entries[first] = {"type": "directory", "path": first, "oid": "0"}
                if first == name or query["recursive"] == "True":
                    size = path.stat().st_size
                    oid = hashlib.sha256(bytes(path)).hexdigest()
                    lfs = {"oid": oid, "size": size, "pointerSize": 1}
                    entries[name] = {"type": "file", "path": name, "size": size, "oid": "0"}
                    entries[name]["lfs"] = lfs
        if not entries:
            return self.answer(404, {"X-Error-Code": "EntryNotFound"})
        start = int(query.get("cursor", 0))
        following = f"{url.path}?recursive={query['recursive']}&cursor={start + PAGE}"
        link = {"Link": f'<{self.server.address}{following}>; rel="next"'}
        page = list(entries.values())[start : start + PAGE]
        return self.answer(200, link if start + PAGE < len(entries) else {}, page)

    def send_range(self, path, is_cut):
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        with path.open("rb") as file:
            file.seek(first)
            content = file.read(last + 1 - first)
        self.send_response(206)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        content = content[: len(content) // 2] if is_cut else content
        self.server.sent += len(content)
        self.wfile.write(content)

    def answer(self, status, headers={}, body=None):  # noqa: B006
        content = json.dumps(body or {}).encode()
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
