"""What macOS and Windows lack or do otherwise, as far as hiding it on Linux can show."""

import builtins
import contextlib
import os
import subprocess
import sys
import time
import types

import jax
import psutil
import pytest

from bert_flax.engine.hosts import HeapTrimmer
from bert_flax.files import Path
from bert_flax.pretraining.cost import memory_limit
from tasks.pipeline import executors
from tasks.pipeline.loading import load_study
from tasks.pipeline.stage import Stage

ONE_WORKER = """
import os, sys, time
from tqdm import tqdm
from bert_flax.parallel import process_pool

pool = process_pool(1, {})
pool.submit(lambda: tqdm.write("", end="")).result()
print(pool.submit(os.getpid).result(), flush=True)
sys.stdin.read()
pool.shutdown(kill_workers=True)
"""


def test_memory_is_known_without_sysconf_and_proc(project, monkeypatch):
    def open_outside_proc(path, *arguments, plain=open, **options):
        assert not str(path).startswith("/proc")
        return plain(path, *arguments, **options)

    monkeypatch.setattr(executors, "cores", lambda: 64)
    # psutil asks each system in its own way. Its way on Linux is to read /proc.
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(total=3 * 10**9))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: types.SimpleNamespace(rss=0))
    monkeypatch.setattr(psutil.Process, "__init__", lambda _: None)
    study = load_study(Path(project.config))
    executor = executors.LocalExecutor(study, memory_needs=lambda *_: {"fit": 10**9})
    fit = Stage("results/bert/ner/seed-0", print, parts=lambda _: [print] * 8, uses_devices=True)
    executor.connect([fit])
    device = jax.local_devices()[0]
    with monkeypatch.context() as patch:
        patch.delattr(os, "sysconf")
        patch.setattr(builtins, "open", open_outside_proc)
        assert memory_limit(device) == 3 * 10**9 // jax.local_device_count()
        assert executor.jobs_at_once() == 3
        HeapTrimmer().trim_if_grown()
    executor.close()


@pytest.fixture
def parent():
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", ONE_WORKER], text=True, **pipes) as process:
        yield process


def test_a_worker_that_is_ended_leaves_no_warning_of_semaphores(parent):
    assert parent.communicate(timeout=60)[1] == "" and parent.returncode == 0


def test_a_worker_ends_with_a_parent_that_is_killed(parent):
    worker = psutil.Process(int(parent.stdout.readline()))
    parent.kill()
    deadline = time.monotonic() + 30
    with contextlib.suppress(psutil.NoSuchProcess):
        while worker.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.05)
