"""The notebook's cells on a CPU, as in Colab, with a disconnect in the middle of pre-training."""

import json
import os
import shutil
import subprocess
import sys
import threading
import types
import zipfile

import nbformat
import pytest
from ruamel.yaml import YAML
from toy import COMMAND, CONFIG, ROOT, SAMPLE, command, wait_until

NOTEBOOK = nbformat.read(ROOT / "docs/notebook.ipynb", as_version=4)
# What `init` chooses takes minutes, so the run is cut down once it has.
SMALL = {
    "extends": "written.yaml",
    "vocab": {"size": 700},
    "bert": YAML(typ="safe").load(CONFIG)["bert"] | {"recipe": "paper"},
    "fasttext": None,
    "systems": {"bert": {"epochs": 1, "steps": None, "length": 32, "linear": False}},
    "seeds": 1,
}


def run_all(folder, until=None):
    """In a new session, whose /content is `folder`."""
    names = {}
    for cell in NOTEBOOK.cells:
        if cell.cell_type == "code":
            exec(cell.source.replace('"/content/', f'"{folder}/'), names)
        elif cell.source.startswith(f"## {until}"):
            break
    return names


@pytest.mark.usefixtures("offline_laptop")
@pytest.mark.slow
def test_from_uploaded_text_to_a_report_and_a_bundle(tmp_path, monkeypatch, capsys):
    nbformat.validate(NOTEBOOK)
    shown, mounted, started, home = [], [], [], tmp_path / "drive/MyDrive/bert-flax/my-language"
    colab = types.SimpleNamespace(drive=types.SimpleNamespace(mount=mounted.append))
    display = types.SimpleNamespace(HTML=str, display=shown.append)
    monkeypatch.setitem(sys.modules, "google.colab", colab)
    monkeypatch.setitem(sys.modules, "IPython.display", display)
    monkeypatch.setenv("COLAB_RELEASE_TAG", "test")
    monkeypatch.setenv("MPLBACKEND", "module://matplotlib_inline.backend_inline")
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    monkeypatch.setenv("PATH", os.path.dirname(COMMAND), prepend=os.pathsep)

    def start(arguments, popen=subprocess.Popen, **options):
        if arguments[1] == "init":  # here, where it neither times the machine nor asks the hub
            options["stdout"].write(command(*arguments[1:]).out)
            arguments = ["true"]
        if arguments[1:2] == ["run"]:  # the toy run is over before the notebook would save it
            assert "bert.checkpoint={every_minutes: 30.0, min_minutes: 27.0, keep: 2}" in arguments
            arguments = [*arguments, "bert.checkpoint.min_minutes=0"]
        started.append(process := popen(arguments, **options))
        if arguments[1:2] == ["run"] and not (home / "run").exists():
            saved = (home / "run/bert/checkpoints/6").exists
            threading.Thread(target=lambda: (wait_until(saved, process), process.kill())).start()
        return process

    monkeypatch.setattr(subprocess, "Popen", start)
    with pytest.raises(SystemExit, match="Upload your text to"):
        run_all(tmp_path)
    shutil.copytree(SAMPLE / "corpus", home / "text")
    shutil.copytree(SAMPLE / "ner", home / "tasks/ner")
    config = run_all(tmp_path, until="Run")["config"]
    config.rename(home / "written.yaml")
    config.write_text(json.dumps(SMALL))

    with pytest.raises(SystemExit, match="That step failed"):
        run_all(tmp_path)
    capsys.readouterr()
    run_all(tmp_path)
    said = capsys.readouterr().out
    assert "resuming" in said.lower()
    record = json.loads(said.splitlines()[-1])
    assert " ".join(record["tokens"]) == "Put a sentence of your own here ."
    assert set(mounted) == {f"{tmp_path}/drive"} and "&lt;table" in shown[0]
    zipfile.ZipFile(home / "ner-best.zip").extractall(tmp_path / "sent")
    again = command("predict", tmp_path / "sent/ner-best", "Put a sentence of your own here.")
    assert json.loads(again.out) == record
