"""A study in other processes, on this machine and on Ray, against the same study in one.

Ray may call out, so its test starts this file as a program inside a network namespace.
"""

import json
import os
import pathlib
import pickle
import random
import shutil
import signal
import subprocess
import sys

import pytest
from namespace import run_isolated, start_loopback
from safetensors.numpy import load_file, save_file
from toy import SAMPLE, Project, wait_until

from bert_flax.engine import hosts
from bert_flax.files import Path
from bert_flax.parallel import process_pool
from bert_flax.settings import resolve
from tasks.config import ClusterConfig
from tasks.pipeline.executors import Job, do_job, slot_variables, thread_limits
from tasks.pipeline.loading import load_study
from tasks.pipeline.on_ray import fit_needs, task_variables
from tasks.pipeline.record_file import StageRecord, write_record

CONFIG = """\
language: eu
output: run
corpus:
  sources: [{{name: news, path: news.jsonl}}]
tasks:
  ner: {{kind: entities, train: train.tsv, test: test.tsv}}
systems:
  tuned: {{type: bert, model: {model}, epochs: 1, length: 16, learning_rate: [1e-4, 2e-2]}}
  rules: {{type: perceptron, epochs: 1, clusters: 0, seeds: 1}}
  small:
    {{type: bert, model: {model}, teacher: rules, teacher_words: 110000, seeds: 1,
     epochs: 1, length: 16, batch_size: 512}}
  vote: {{type: ensemble, of: [tuned, rules]}}
seeds: 2
"""
ENDLESS = ["--set", "systems.tuned.epochs=10000", "systems.tuned.checkpoint.every_minutes=0.02"]
TRIALS = "run/results/tuned/ner/seed-0/rate-*/checkpoint.npz"


@pytest.fixture(scope="module")
def one_thread_each():
    """XLA adds up in another order when it has more threads."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (thread_limits(1) | {"LOKY_MAX_CPU_COUNT": "2"}).items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="module")
def alone(trained, one_thread_each, tmp_path_factory):
    """Its corpus has three shards, and its teacher labels six."""
    project, draw = Project(tmp_path_factory.mktemp("alone")), random.Random(0)
    project.config.write_text(CONFIG.format(model=trained.output / "export"))
    news = (SAMPLE / "corpus/news.jsonl").read_text().splitlines()
    words = [word for line in news for word in json.loads(line)["text"].split() if word.isalpha()]
    with open(project.folder / "news.jsonl", "w") as file:
        for _ in range(2500):
            sentences = (" ".join(draw.choices(words, k=12)).capitalize() for _ in range(10))
            print(json.dumps({"text": ". ".join(sentences) + "."}), file=file)
    outcome = project.finish("evaluate", devices=1)
    assert outcome.status == 0, outcome.err
    return project


def anew(project, folder):
    return Project(shutil.copytree(project.folder, folder, ignore=shutil.ignore_patterns("run")))


def outputs(project):
    """All but what follows the clock, or names the folder."""
    run = project.folder / "run"
    left_out = "timing.json", "stage.json", "inputs.json", ".lock", "run.log"
    paths = (path for path in run.rglob("*") if path.is_file() and not path.name.endswith(left_out))
    return {
        path.relative_to(run): path.read_bytes().replace(bytes(project.folder), b"")
        for path in paths
    }


def assert_same(project, reference):
    found, expected = outputs(project), outputs(reference)
    assert found.keys() == expected.keys()
    assert [name for name in expected if found[name] != expected[name]] == []
    assert sum(name.match("soft-labels/*/*/*/*.safetensors") for name in found) == 6


def assert_a_signal_saves(project, *settings):
    process = project.start("evaluate", *ENDLESS, *settings, devices=1)
    try:
        wait_until(lambda: len(list(project.folder.glob(TRIALS))) == 2, process)
        for path in project.folder.glob(TRIALS):
            path.unlink()
    finally:
        process.send_signal(signal.SIGTERM)
        _, err = process.communicate(timeout=120)
    assert process.returncode == 143 and "Traceback" not in err and "failed" not in err, err
    assert err.count("Asked to stop, so saving") == 2 == len(list(project.folder.glob(TRIALS))), err
    assert project.states(*ENDLESS)["results/tuned/ner/seed-0"] == "partial"


@pytest.mark.slow
def test_several_fits_at_once_give_the_same_files(alone, tmp_path):
    project = anew(alone, tmp_path / "parallel")
    outcome = project.finish("evaluate", "--set", "parallel_fits=2", devices=1)
    assert outcome.status == 0 and "2 fits at once" in outcome.err, outcome.err
    assert outcome.err.count("rate 0.02 scores") == 1
    assert_same(project, alone)

    shutil.rmtree(project.output / "results/tuned")
    assert_a_signal_saves(project, "parallel_fits=2")


@pytest.mark.slow
def test_two_ray_nodes_give_the_same_files_though_one_is_killed(alone, tmp_path):
    pytest.importorskip("ray")
    environment = os.environ | {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_health_check_period_ms": "500",
        "JAX_NUM_CPU_DEVICES": "1",
    }
    run_isolated(__file__, alone.folder, tmp_path, environment=environment)


def check_on_ray(alone, folder):
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "object_store_memory": 10**8}
    cluster = Cluster(True, head_node_args=node | {"include_dashboard": False})
    try:
        doomed, project = cluster.add_node(**node), anew(alone, folder / "ray")
        address = f"cluster.address={cluster.address}"
        process = project.start("evaluate", "--set", address, devices=1)
        trials = project.folder / "run/results/tuned/ner/seed-0"
        wait_until(lambda: any(trials.glob("rate-*/timing.json")), process)
        cluster.remove_node(doomed, allow_graceful=False)
        _, err = process.communicate(timeout=400)
        assert process.returncode == 0 and "cluster: 2 node(s), with 2 CPU(s)" in err, err
        assert_same(project, alone)

        cluster.add_node(**node)
        shutil.rmtree(project.output / "results/tuned")
        assert_a_signal_saves(project, address)

        process = project.start("evaluate", *ENDLESS, address, "cluster.cpus=3", devices=1)
        assert any("waits for a node with 3 CPU(s)" in line for line in process.stderr)
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    finally:
        cluster.shutdown()


def test_without_the_key_nothing_imports_ray(project):
    script = (
        "import sys, tasks; tasks.run(sys.argv[1], 'evaluate', settings=sys.argv[2:]);"
        "assert 'ray' not in sys.modules"
    )
    settings = ["systems.bert=null", "systems.plain={type: majority}"]
    subprocess.run([sys.executable, "-c", script, project.config, *settings], check=True)


def test_a_cluster_without_ray_is_refused_before_any_work(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    assert '".[cluster]"' in project.refuse("run", "--set", "cluster.address=auto")
    assert not project.output.exists()


def test_a_fit_asks_for_what_one_node_has():
    config, gigabyte = ClusterConfig(address="auto"), 10**9
    head, large = {"CPU": 4, "memory": 8 * gigabyte}, {"CPU": 64, "memory": 99 * gigabyte}

    def needs(*nodes, is_neural=True, memory=20 * gigabyte):
        return tuple(fit_needs(config, nodes, is_neural, memory).values())

    assert needs(head) == (4, 0, {}, 8 * gigabyte)
    assert needs(head, large) == (8, 0, {}, 20 * gigabyte)
    assert needs(head | {"GPU": 4}, large) == (2, 1, {}, 8 * gigabyte)
    assert needs(head, large | {"TPU": 4}) == (2, 0, {"TPU": 4}, 20 * gigabyte)
    assert needs(large | {"GPU": 4}, is_neural=False, memory=gigabyte) == (1, 0, {}, gigabyte)


def test_a_fit_on_one_host_of_a_tpu_slice_waits_for_no_other(monkeypatch):
    monkeypatch.delenv("TPU_SKIP_MDS_QUERY")
    monkeypatch.setenv("TPU_WORKER_HOSTNAMES", "a-0.svc,a-1.svc")
    monkeypatch.setattr(hosts, "_sees_tpu", lambda: True)
    monkeypatch.setattr("jax.distributed.initialize", lambda **_: pytest.fail("it joined others"))
    needs = fit_needs(ClusterConfig(address="auto"), [{"CPU": 8, "TPU": 4}] * 2, True, 0)
    for name, value in task_variables(needs).items():
        monkeypatch.setenv(name, value)
    hosts._join(None)
    assert os.environ["TPU_PROCESS_BOUNDS"] == "1,1,1"
    assert os.environ["TPU_CHIPS_PER_PROCESS_BOUNDS"] == "2,2,1"


def test_checking_a_model_that_lacks_a_head_claims_no_device(trained, tmp_path):
    model = shutil.copytree(trained.output / "export", tmp_path / "model")
    weights = load_file(model / "model.safetensors")
    kept = {name: weight for name, weight in weights.items() if not name.startswith("cls.")}
    save_file(kept, model / "model.safetensors")
    script = (
        "import logging, sys; from tasks.systems.encoder import BertSystem;"
        "logging.basicConfig(level=logging.INFO);"
        "BertSystem(type='bert', model=sys.argv[1]).check()"
    )
    environment = os.environ | {"JAX_PLATFORMS": "absent"}  # starting a backend would fail
    command = [sys.executable, "-c", script, model]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "newly initialised" in done.stderr, done.stderr


def test_a_node_that_cannot_see_a_file_refuses_the_job(project, tmp_path):
    study = pickle.dumps(load_study(resolve(project.config), []))
    job = Job("results/bert/ner/seed-0", uses_devices=False)
    write_record(project.output / job.stage, StageRecord({}, {}, {}))
    with process_pool(1, {}) as pool:
        result = pool.submit(do_job, "", study, job, [Path(tmp_path / "ud/train.conllu")]).result()
    assert f"cannot see {tmp_path}/ud" in str(result.error)


def test_each_process_gets_one_of_the_gpus_that_the_user_allows(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")
    slots = [slot_variables(slot, 3, gpus=2) for slot in range(3)]
    assert [one["CUDA_VISIBLE_DEVICES"] for one in slots] == ["2", "5", "2"]


if __name__ == "__main__":
    start_loopback()
    check_on_ray(Project(pathlib.Path(sys.argv[1])), pathlib.Path(sys.argv[2]))
    print("checked")
