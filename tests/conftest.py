import gc
import os
import shutil
import sys
import tempfile

# Before JAX is imported: one device, no call to a metadata server, and one compilation cache
# for every test and every process that a test starts.
IS_WORKER = "PYTEST_XDIST_WORKER" in os.environ
CACHE = os.environ["JAX_COMPILATION_CACHE_DIR"] if IS_WORKER else tempfile.mkdtemp("-bert-flax")
os.environ.update(
    JAX_PLATFORMS="cpu",
    JAX_NUM_CPU_DEVICES="1",
    TPU_SKIP_MDS_QUERY="1",
    ORT_DISABLE_TELEMETRY="1",  # some tests import onnxruntime themselves
    JAX_COMPILATION_CACHE_DIR=CACHE,
    JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0.2",
    # Toy models spend their time compiling. The quickstart's test runs without these flags.
    XLA_FLAGS="--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false",
    LOKY_MAX_CPU_COUNT="8",  # with more, fits would run in other processes, beyond the patches
    OMP_NUM_THREADS="1",  # with a worker on each core, more threads only wait for each other
    TOKENIZERS_PARALLELISM="false",
    # Reading a config reads its run folder. A gs:// one must never reach Google.
    STORAGE_EMULATOR_HOST="http://127.0.0.1:9",
    FSSPEC_GCS='{"token": "anon"}',
)

import absl.logging  # noqa: E402
import jax  # noqa: E402
import pytest  # noqa: E402
from toy import LAPTOP, Project, show_devices  # noqa: E402

from bert_flax.pretraining.config import PRESETS  # noqa: E402
from bert_flax.vocab.tokenizer import Tokenizer  # noqa: E402

# Importing flair closes every log handler, and absl's would take pytest's stream with it.
absl.logging.get_absl_handler().python_handler.stream = sys.__stderr__

# This process has eight devices, and shows all of them only to a test with `several_devices`.
jax.config.update("jax_num_cpu_devices", 8)
show_devices(pytest.MonkeyPatch(), 1)


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=3, help="how often the SIGKILL test kills")
    parser.addoption("--all-damage", action="store_true", help="every case of the damage test")


def pytest_collection_finish():
    """Millions of the libraries' objects never die, so the collector need not walk through them."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


def pytest_unconfigure():
    if not IS_WORKER:
        shutil.rmtree(CACHE, ignore_errors=True)


@pytest.fixture
def several_devices():
    with pytest.MonkeyPatch.context() as patch:
        show_devices(patch, 8)
        yield


@pytest.fixture
def project(tmp_path):
    """A toy config that has not been run."""
    return Project(tmp_path)


@pytest.fixture
def offline_laptop(monkeypatch, tmp_path):
    """For `init` and `plan`: nothing is timed, and no hub or model is at hand."""
    monkeypatch.setattr("tasks.planning.machine.this_machine", lambda: LAPTOP)
    monkeypatch.setitem(PRESETS["adapt"]["init"], "model", str(tmp_path / "public"))
    monkeypatch.setattr("tasks.planning.encoders.known_encoders", dict)
    monkeypatch.setattr("tasks.planning.hub_text.folders", lambda address: [])


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    """The toy run with its corpus and vocabulary. Read it, or take a copy."""
    project = Project(tmp_path_factory.mktemp("prepared"))
    project.succeed("run", "vocab")
    return project


@pytest.fixture(scope="session")
def trained(prepared, tmp_path_factory):
    """The toy run, pre-trained without a break and exported. Read it, or take a copy."""
    project = prepared.copy(tmp_path_factory.mktemp("trained"))
    project.succeed("run", "export")
    return project


@pytest.fixture(scope="session")
def tokenizer(prepared):
    return Tokenizer.open(prepared.output / "vocab")
