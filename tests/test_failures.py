"""A failure of the machine is one line, whichever library meets it. A bug is a traceback."""

import contextlib
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import tensorstore
import tokenizers
import torch

from bert_flax.errors import UserError, working_on
from tasks.console import exit_status


def failure(capsys, command, status=1):
    assert exit_status(command) == status
    (line,) = capsys.readouterr().err.splitlines()
    return line


@contextlib.contextmanager
def no_room_beyond(size):
    """Writes really fail, as on a full disk, which only root could mount."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def save_with_torch(path):
    with path.open("wb") as file:
        torch.save(torch.ones(10_000), file)


def save_with_tensorstore(path):
    store = tensorstore.KvStore.open({"driver": "file", "path": f"{path}/"}).result()
    store.write("key", bytes(10_000)).result()


def save_with_tokenizers(path):
    model = tokenizers.models.WordLevel({str(n): n for n in range(2000)}, "0")
    tokenizers.Tokenizer(model).save(str(path))


def save_with_safetensors(path):
    safetensors.numpy.save_file({"a": np.ones(10_000)}, path)


@pytest.mark.parametrize(
    "save", [save_with_torch, save_with_tensorstore, save_with_tokenizers, save_with_safetensors]
)
def test_a_failed_write_names_the_cause_and_the_file(save, tmp_path, capsys):
    def command():
        with no_room_beyond(4096), working_on(tmp_path / "out"):
            save(tmp_path / "out")

    line = failure(capsys, command)
    assert line.startswith(f"error: {tmp_path}/out") and "File too large. Make room" in line


def allocate_with_xla():
    import jax.numpy as jnp

    jnp.ones((2**24, 2**24)).block_until_ready()


@pytest.mark.parametrize(
    "allocate",
    [lambda: np.ones(2**50), lambda: torch.ones(2**50), lambda: bytes(2**50), allocate_with_xla],
)
def test_too_little_memory_is_never_taken_for_damage(allocate, capsys):
    def command():
        with working_on("model.bin"):
            try:
                allocate()
            except Exception:
                raise UserError("model.bin is damaged.") from None

    assert failure(capsys, command).startswith("error: model.bin: Out of memory (")


def test_an_unreadable_file_is_named(tmp_path, capsys):
    assert failure(capsys, tmp_path.read_bytes) == f"error: {tmp_path}: Is a directory."


def test_a_library_that_is_not_installed_is_named(capsys):
    assert exit_status(lambda: __import__("absent_library")) == 1
    assert "error: This needs `absent_library`" in capsys.readouterr().err
    with pytest.raises(ModuleNotFoundError):
        exit_status(lambda: __import__("tasks.absent"))


def test_a_users_text_is_not_taken_for_a_cause(capsys):
    def command():
        raise UserError("a.tsv:3: `out of memory` is no label.")

    assert failure(capsys, command, 2) == "error: a.tsv:3: `out of memory` is no label."


def test_a_bug_keeps_its_traceback(tmp_path):
    def command():
        try:
            (tmp_path / "absent").read_bytes()
        except OSError:
            torch.ones(2) @ torch.ones(3)

    with pytest.raises(RuntimeError):
        exit_status(command)


def test_ctrl_c_is_recognised_inside_a_librarys_error(capsys):
    def command():
        raise ImportError("initialization failed") from KeyboardInterrupt()

    assert failure(capsys, command, 130).startswith("Stopped.")


STUCK = """
import hashlib, os, signal, sys, threading, time
from tasks import console

def command():
    number = int(sys.argv[1])
    threading.Timer(0.1, os.kill, (os.getpid(), number)).start()
    if sys.argv[2] == "saving":
        signal.signal(number, lambda *_: None)
        time.sleep(0.6)
    else:
        hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)  # many minutes in one C call

console.SECONDS_TO_STOP = 0.1
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(console.exit_status(command, resumes=True))
"""


@pytest.mark.parametrize(
    ("number", "work", "status"),
    [
        (signal.SIGINT, "native", 130),
        (signal.SIGTERM, "native", 143),
        (signal.SIGTERM, "saving", 0),
    ],
)
def test_a_signal_stops_native_code_but_not_a_last_save(number, work, status):
    arguments = [sys.executable, "-c", STUCK, str(int(number)), work]
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=60)
    assert done.returncode == status
    assert done.stderr == ("Stopped. Run the same command to go on.\n" if status else "")
