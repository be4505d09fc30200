"""A bundle, from a finished run to another folder that has neither the run nor JAX."""

import configparser
import json
import os
import re
import shutil
import subprocess
import sys
from importlib import metadata

import pytest
from huggingface_hub import ModelCard
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from toy import ROOT, command, refusal

import tasks
from bert_flax.files import Path
from tasks.data.task import Task
from tasks.inference import bundle
from tasks.inference.onnx_session import Session
from tasks.pipeline import bundling

TEXTS = ["Ane Goñi Iruñean bizi da. Dr. Agirrek  ez daki.", "Realak 2-0 irabazi du " * 30, "😀"]
FOR_PEOPLE = (".md", ".txt", ".xml", ".whl", "Dockerfile")
FITS = [("bert", "ner"), ("bert", "topic"), ("perceptron", "ner"), ("tfidf", "topic")]
# Of the first release's model, as a folder of the user's.
MORE = """\
language: eu
output: more
tasks:
  ner: {kind: entities, train: ner-train.tsv, test: ner-test.tsv, augment: false, cross_fit: false}
  pos: {kind: tagging, train: ner-train.tsv, test: ner-test.tsv, augment: false, cross_fit: false}
  topics: {kind: multilabel, train: topics-train.jsonl, test: topics-test.jsonl, cross_fit: false}
  near: {kind: regression, train: near-train.jsonl, test: near-test.jsonl, cross_fit: false}
systems:
  both: {type: bert, model: finished/export, epochs: 1, learning_rate: 1e-2, linear: true}
seeds: 1
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles") / "año 1"
    return shutil.copytree(ROOT / "tests/stored/1", folder)


@pytest.fixture(scope="module")
def more(run):
    for split in ("train", "test"):
        rows = list(map(json.loads, (run / f"topic-{split}.jsonl").read_text().splitlines()))
        texts = [row["text"] for row in rows]
        tasks_rows = {
            "topics": [
                {"text": row["text"], "labels": [row["label"], *["long"] * (len(row["text"]) > 55)]}
                for row in rows
            ],
            "near": [
                {"text": one, "text_pair": other, "label": len(set(one) & set(other))}
                for one, other in zip(texts, texts[::-1], strict=True)
            ],
        }
        for name, records in tasks_rows.items():
            (run / f"{name}-{split}.jsonl").write_text("\n".join(map(json.dumps, records)))
    (config := run / "more.yaml").write_text(MORE)
    tasks.run(config, "evaluate")
    return config


@pytest.fixture(scope="module")
def small(more, tmp_path_factory):
    """An int8 bundle of an encoder with a perceptron. Read it, or take a copy."""
    folder = tmp_path_factory.mktemp("small") / "ner"
    outcome = command("bundle", more, "both", "ner", "--output", folder, "--int8")
    assert outcome.status == 0, outcome.err
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_same(found, expected):
    """Records, whose numbers may differ by their rounding."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert found == pytest.approx(expected, abs=3e-4)


def assert_predicts_as_the_run(config, system, task, test, folder):
    tasks.bundle(config, system, task, folder / "new" / "here")
    original = tasks.predictor(config, system, task)
    items = list(original.items_in(Path(test)))
    items += [(text, TEXTS[0]) for text in TEXTS] if original.takes_pairs else TEXTS
    expected = original(items)
    moved = (folder / "new" / "here").rename(folder / "thére")
    assert_same(tasks.predictor(moved)(items), expected)


@pytest.mark.parametrize(("system", "task"), FITS)
def test_a_bundle_of_the_first_release_predicts_as_its_run(run, tmp_path, system, task):
    (test,) = run.glob(f"{task}-test.*")
    assert_predicts_as_the_run(run / "finished.yaml", system, task, test, tmp_path)


@pytest.mark.parametrize("task", ["ner", "pos", "topics", "near"])
def test_a_bundle_with_a_linear_part_predicts_as_its_run(more, tmp_path, task):
    test = more.parent / "more/tasks" / task / "test.jsonl"
    assert_predicts_as_the_run(more, "both", task, test, tmp_path)


def test_int8_is_scored_as_it_was_written_and_the_card_says_so(small, more):
    task = Task.open(Path(more.parent / "more/tasks/ner"))
    inputs, gold = zip(*task.dev, strict=True)
    score = task.kind.headline(gold, [one["tags"] for one in tasks.predictor(small)(inputs)])
    assert json.loads((small / "bundle.json").read_text())["dev"]["f1"] == score
    run = json.loads((more.parent / "more/results/both/ner/seed-0/scores.json").read_text())
    assert score == pytest.approx(run["dev"]["f1"], abs=5) and score > 50
    card = ModelCard.load(small / "README.md")
    assert re.search(rf"\| *int8 .*{score:.2f}", card.text) and "float32" in card.text
    assert "- the tokenizer's pieces" in card.text and "edit scripts" not in card.text
    assert card.data.language == ["eu"] or card.data.language == "eu"


def test_it_holds_no_path_and_is_the_same_when_written_again(small, more, tmp_path):
    copy = shutil.copytree(more.parent, tmp_path / "elsewhere")
    (tmp_path / "again" / ".git").mkdir(parents=True)
    tasks.bundle(copy / more.name, "both", "ner", tmp_path / "again", int8=True)
    (tmp_path / "again" / ".git").rmdir()
    assert contents(tmp_path / "again") == contents(small)
    for name, content in contents(small).items():
        assert name.endswith((".json", ".onnx", ".npz", *FOR_PEOPLE))
        assert not any(str(path).encode() in content for path in (small.parents[1], ROOT)), name


def test_each_missing_cut_or_changed_file_is_named(small, tmp_path):
    folder = shutil.copytree(small, tmp_path / "copy")
    expected = command("predict", folder, TEXTS[0]).out
    for name, content in contents(small).items():
        path, half = folder / name, len(content) // 2
        for damaged in (None, b"", content[:half], content[:half] + b"\xff" + content[half + 1 :]):
            path.unlink() if damaged is None else path.write_bytes(damaged)
            outcome = command("predict", folder, TEXTS[0])
            if name.endswith(FOR_PEOPLE):
                assert outcome.out == expected
            else:
                assert f"{path} is " in refusal(outcome)
        path.write_bytes(content.replace(b"\n", b"\r\n") if name.endswith(".json") else content)
    assert command("predict", folder, TEXTS[0]).out == expected != ""


def test_a_newer_format_and_what_is_no_bundle_are_refused(small, run, tmp_path):
    manifest = shutil.copytree(small, tmp_path / "copy") / "bundle.json"
    manifest.write_text(re.sub(r'"version": \d', '"version": 9', manifest.read_text()))
    for path, message in (
        (manifest.parent, "bundle.json has format version 9"),
        (tmp_path, f"but {manifest.parent} is"),
        (tmp_path / "none", "does not exist"),
        (shutil.make_archive(tmp_path / "sent", "zip", small), "If it is an archive, unpack it"),
        (run / "finished/export", "`bert-flax bundle CONFIG"),
    ):
        assert message in refusal(command("predict", path, "Ane"))


@pytest.mark.parametrize("system", ["stacked", "majority", "vote"])
def test_another_system_is_told_to_teach(run, tmp_path, system):
    outcome = command("bundle", run / "finished.yaml", system, "ner", "--output", tmp_path / "new")
    assert "cannot be bundled" in refusal(outcome) and f"teacher: {system}" in outcome.err
    assert not list(tmp_path.iterdir())


def test_no_file_is_overwritten_and_a_failure_leaves_nothing(run, tmp_path, monkeypatch):
    arguments = "bundle", run / "finished.yaml", "tfidf", "topic", "--output"
    (mine := tmp_path / "README.md").write_text("mine")
    assert "is not empty" in refusal(command(*arguments, tmp_path))
    assert "is a file" in refusal(command(*arguments, mine))

    def fail(*_, **__):
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr(bundling, "fit_card", fail)
    assert "No space left" in command(*arguments, tmp_path / "new").err
    assert contents(tmp_path) == {"README.md": b"mine"}


@pytest.mark.parametrize("exists", [False, True])
def test_what_a_killed_bundle_left_is_cleared_by_the_next(run, tmp_path, monkeypatch, exists):
    def die(*_, **__):
        raise KeyboardInterrupt

    output = tmp_path / "out"
    if exists:
        output.mkdir()
    arguments = "bundle", run / "finished.yaml", "tfidf", "topic", "--output", output
    with monkeypatch.context() as patch:
        patch.setattr(bundle, "write_manifest", die)
        patch.setattr(shutil, "rmtree", lambda *_, **__: None)
        assert command(*arguments).status == 130
    assert list(tmp_path.rglob("*.partial"))
    assert command(*arguments).status == 0  # with the same PID, as in a container
    assert tasks.predictor(output)("Gola") and not list(tmp_path.rglob("*.partial"))


def test_an_error_names_the_users_folder(run, tmp_path):
    (tmp_path / "file").touch()
    output = tmp_path / "file" / "out"
    outcome = command("bundle", run / "finished.yaml", "tfidf", "topic", "--output", output)
    assert outcome.err.endswith(f"error: {output}: Not a directory.\n")


def test_an_encoder_keeps_to_a_containers_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr("bert_flax.parallel.cores", lambda: 3)
    session = Session(ROOT / "tests/stored/2/bundles/encoder/model.onnx")
    assert session._model.get_session_options().intra_op_num_threads == 3


def installed_with(requirements):
    """The names of these distributions, and of all that they depend on."""
    seen, waiting = set(), [(Requirement(line), "") for line in requirements]
    while waiting:
        wanted, extra = waiting.pop()
        if wanted.marker and not wanted.marker.evaluate({"extra": extra}):
            continue
        for key in {(canonicalize_name(wanted.name), one) for one in ("", *wanted.extras)} - seen:
            seen.add(key)
            waiting += [(Requirement(line), key[1]) for line in metadata.requires(key[0]) or ()]
    return {name for name, _ in seen}


def test_predicting_needs_only_what_the_bundle_lists(small, more):
    listed = (small / "requirements.txt").read_text()
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    known = setup["options"]["install_requires"] + setup["options.extras_require"]["serve"]
    assert set(re.findall(r"(?m)^\w.*", listed)) <= set(known.splitlines())

    allowed = installed_with(re.findall(r"(?m)^\w.*", listed.partition("# Only for")[0]))
    blocked = {
        module
        for module, names in metadata.packages_distributions().items()
        if not {*map(canonicalize_name, names)} & {*allowed, "bert-flax"}
    }
    assert {"jax", "torch", "transformers", "sklearn", "scipy", "onnx", "pyarrow"} <= blocked
    script = (
        f"import sys; sys.modules |= dict.fromkeys({blocked} - sys.modules.keys()); "
        "from tasks.cli import main; sys.exit(main())"
    )
    arguments = "predict", small, "--file", more.parent / "ner-test.tsv"
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    assert done.stdout == command(*arguments).out != "", done.stderr
