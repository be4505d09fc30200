"""One round with a real Label Studio: `make label-studio`.

It imports what `suggest` wrote, shows the spans in Chromium, and its export is trained on. All of
this happens in a network namespace, since Label Studio calls out by default.
"""

import contextlib
import json
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile
import time

import httpx
from namespace import start_loopback
from playwright.sync_api import expect, sync_playwright
from toy import SAMPLE, command

from bert_flax.files import Path
from tasks.data.task import Task

ADDRESS = "http://127.0.0.1:8080"
USER, PASSWORD, TOKEN = "editor@example.org", "only-on-loopback", "0" * 40
QUIET = {
    "COLLECT_ANALYTICS": "false",
    "LATEST_VERSION_CHECK": "false",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
    "FEATURE_FLAGS_OFFLINE": "true",
}
CONFIG = f"""\
language: eu
output: run
tasks:
  ner: {{kind: entities, train: {SAMPLE}/ner/train.tsv, test: {SAMPLE}/ner/test.tsv}}
systems:
  perceptron: {{type: perceptron}}
seeds: 1
"""


def succeed(*arguments):
    outcome = command(*arguments)
    assert outcome.status == 0, outcome.err
    return outcome.out


def suggestions():
    pathlib.Path("c.yaml").write_text(CONFIG)
    succeed("run", "c.yaml")
    succeed("bundle", "c.yaml", "--output", "bundle")
    sentences = [" ".join(words) for words, _ in Task.open(Path("run/tasks/ner")).train[:20]]
    lines = (json.dumps({"text": f"😀 👩‍💻 Atzo {sentence}"}) for sentence in sentences)
    pathlib.Path("archive.jsonl").write_text("\n".join(lines))
    flags = ["--task", "ner", "--file", "archive.jsonl", "--count", "8", "--to", "label-studio"]
    return json.loads(succeed("suggest", "bundle", *flags))


@contextlib.contextmanager
def label_studio(program):
    flags = ["--no-browser", "--data-dir", "studio", "--internal-host", "127.0.0.1"]
    flags += ["--username", USER, "--password", PASSWORD, "--user-token", TOKEN]
    flags += ["--enable-legacy-api-token"]
    headers = {"Authorization": f"Token {TOKEN}"}
    with open("studio.log", "w") as log:
        environment = os.environ | QUIET | {"HOME": os.getcwd()}
        server = subprocess.Popen([program, *flags], env=environment, stdout=log, stderr=log)
    try:
        with httpx.Client(base_url=ADDRESS, headers=headers, timeout=120, trust_env=False) as api:
            while not is_up(api):
                assert server.poll() is None, pathlib.Path("studio.log").read_text()
                time.sleep(1)
            yield api
    finally:
        server.terminate()
        server.wait()


def is_up(api):
    with contextlib.suppress(httpx.ConnectError):
        return api.get("/health").is_success


def accept_in_browser(project, tasks):
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium") or shutil.which("chromium-browser")
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_default_timeout(60_000)
        page.goto(f"{ADDRESS}/user/login/")
        page.fill("#email", USER)
        page.fill("#password", PASSWORD)
        page.press("#password", "Enter")
        page.wait_for_url(f"{ADDRESS}/")
        for number, task in tasks.items():
            page.goto(f"{ADDRESS}/projects/{project}/data?task={number}")
            expect(page.locator(".htx-highlight")).to_have_text(marked(task), timeout=60_000)
            with page.expect_response(lambda response: response.request.method == "POST"):
                page.locator("button", has_text="Submit").first.click()


def marked(task):
    return [result["value"]["text"] for result in task["predictions"][0]["result"]]


def main(program):
    tasks = [task for task in suggestions() if marked(task)]
    assert len(tasks) > 3
    with label_studio(program) as api:
        settings = {
            "title": "ner",
            "label_config": pathlib.Path("bundle/label-studio.xml").read_text(),
        }
        project = api.post("/api/projects", json=settings).raise_for_status().json()["id"]
        address = f"/api/projects/{project}"
        imported = api.post(f"{address}/import?return_task_ids=true", json=tasks)
        numbers = imported.raise_for_status().json()["task_ids"]
        accept_in_browser(project, dict(zip(numbers, tasks, strict=True)))
        export = api.get(f"{address}/export?exportType=JSON").raise_for_status()
    pathlib.Path("export.json").write_bytes(export.content)

    before = len(Task.open(Path("run/tasks/ner")).train)
    files = f"tasks.ner.train=[{SAMPLE}/ner/train.tsv, export.json]"
    succeed("run", "c.yaml", "--force", "--set", files)
    task = Task.open(Path("run/tasks/ner"))
    learnt = [
        " ".join(words[start:end])
        for words, tags in task.train[before:]
        for start, end, _ in task.kind.spans(tags)
    ]
    assert sorted(learnt) == sorted(name for task in tasks for name in marked(task))
    print(f"Label Studio showed {len(learnt)} spans in {len(tasks)} texts, and its export trained.")


if __name__ == "__main__":
    start_loopback()
    program = os.path.abspath(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main(program)
