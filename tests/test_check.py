"""`bert-flax check`: a rehearsal that changes nothing, and finds what would go wrong."""

import json
import subprocess
import types

import jax
import pytest
import torch
from safetensors.torch import load_file

from bert_flax import files
from bert_flax.pretraining.objective import Steps
from tasks.pipeline import loading

ONE_PHASE = "--set", "bert.phases=[{length: 16, steps: 4, batch_size: 8}]"


def test_only_what_a_paused_run_has_left_is_rehearsed(trained, tmp_path):
    project = trained.copy(tmp_path)
    for step in (18, 20):
        (tmp_path / f"run/bert/checkpoints/{step}").rename(tmp_path / str(step))
    before, out = project.snapshot(), project.succeed("check", "--json").out
    assert project.snapshot() == before and not (tmp_path / "run/.check").exists()
    found = json.loads(out)
    assert (found["devices"], found["problems"]) == (1, []) and str(tmp_path) not in out
    for phase, steps_left in zip(found["phases"], (6, 2), strict=True):
        assert phase["hours_left"] == pytest.approx(steps_left * phase["seconds_per_step"] / 3600)
        assert phase["loss"] == pytest.approx(phase["cpu_loss"], abs=1e-4)
        assert 0 < phase["peak_bytes"] < phase["memory_bytes"]
    assert "no steps left" in trained.refuse("check")


@pytest.mark.usefixtures("several_devices")
def test_it_needs_no_corpus_and_leaves_no_folder(project):
    (project.folder / "news.jsonl").unlink()
    modern = "bert.model.type=modernbert", "bert.optimizer.type=muon", "bert.precision=bfloat16"
    out = project.succeed("check", *ONE_PHASE, *modern).out
    assert "8 × CPU, bfloat16" in out and "hours left" in out and not project.output.exists()


def test_devices_that_compute_something_else_stop_the_run_before_it_starts(project, monkeypatch):
    def faulty(self, like, lower=Steps.lower_evaluate):
        evaluate = lower(self, like).compile()

        def on_other_weights(params, batch):
            return evaluate(jax.tree.map(lambda weight: 5 * weight, params), batch)

        return types.SimpleNamespace(compile=lambda: on_other_weights)

    monkeypatch.setattr(Steps, "lower_evaluate", faulty)
    assert "do not compute what the CPU does" in project.refuse("run", "--check", "--until-step", 1)
    assert not project.output.exists()


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    """gs:// in memory, where nothing has been trained yet."""
    uploaded = {"gs://bucket/text"}

    def matching(path, on_disk=files.matching):
        if files.is_remote(path):
            return [path] if str(path) in uploaded else []
        return on_disk(path)

    def with_no_records(tree, load=loading.with_recorded_values):
        study = load(tree | {"output": str(tmp_path / "nothing")})
        return study.model_copy(update={"output": files.Path(tree["output"])})

    monkeypatch.setattr(files, "matching", matching)
    monkeypatch.setattr("tasks.pipeline.check.saved_steps", lambda folder: [])
    monkeypatch.setattr(loading, "with_recorded_values", with_no_records)
    return "output=gs://bucket/run"


def track(project, monkeypatch, *names):
    monkeypatch.chdir(project.folder)
    subprocess.run(["git", "init", "--quiet"], check=True)
    subprocess.run(["git", "add", *names], check=True)


def test_before_renting_it_refuses_an_output_that_would_be_lost(project):
    assert "Name a folder in a bucket" in project.refuse("check", "--tpu", "v3-8")


def test_before_renting_it_refuses_files_that_no_worker_has(project, bucket, monkeypatch):
    check = "check", "--tpu", "v3-8", "--set", bucket, "corpus.remove_overlap=null"
    track(project, monkeypatch, "train.tsv")
    assert "corpus.sources.0.path: the TPU's workers will not have" in project.refuse(*check)
    assert "Upload it first" in project.refuse(*check, "corpus.sources.0.path=gs://bucket/txet")
    assert "sources.0.path" in project.refuse(*check, "corpus.sources.0.path='t*.tsv'")
    check = *check, "corpus.sources.0.path=gs://bucket/text"
    assert "tasks.ner.test" in project.refuse(*check)
    track(project, monkeypatch, "test.tsv")
    assert "will not have" not in project.succeed(*check).err
    assert "bert.init.model" in project.refuse(*check, "bert.init={model: ., vocabulary: new}")
    assert "only the stages up to" in project.succeed(*check, "systems.bert.model=.").err


def test_before_renting_it_refuses_what_the_workers_could_not_do(
    trained, bucket, tmp_path, monkeypatch
):
    project = trained.copy(tmp_path)
    export = tmp_path / "run/export"
    torch.save(load_file(export / "model.safetensors"), export / "pytorch_model.bin")
    track(project, monkeypatch, ".")
    assert "among 32 device(s)" in project.refuse("check", "--tpu", "v3-32", "--set", bucket)
    warm = "--tpu", "v3-8", "--set", bucket, "bert.init.vocabulary=new"
    project.succeed("check", *warm, f"bert.init.model={export}")
    (export / "model.safetensors").unlink()
    assert "needs PyTorch" in project.refuse("check", *warm, f"bert.init.model={export}")
    gated = types.SimpleNamespace(gated="auto", private=False)
    monkeypatch.setattr("huggingface_hub.model_info", lambda *_, **__: gated)
    assert "needs your login" in project.refuse("check", *warm, "bert.init.model=some/model")
