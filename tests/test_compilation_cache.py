import os
import subprocess
import sys

from tasks import console

PROGRAM = """
from tasks.console import exit_status

def command():
    import jax
    print(jax.jit(lambda x: x * 3)(2))

exit_status(command)
"""


def run(cache_home, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    environment |= {"XDG_CACHE_HOME": cache_home, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=environment | variables, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("6\n", "")


def test_a_command_keeps_what_it_compiled_and_survives_damage_to_it(tmp_path):
    run(tmp_path)
    (entry,) = tmp_path.glob("bert-flax/compiled/*/*-cache")
    entry.write_bytes(entry.read_bytes()[:100])
    run(tmp_path)


def test_a_cache_that_cannot_be_written_is_no_failure(tmp_path):
    (tmp_path / "file").touch()
    run(tmp_path / "file")


def test_each_processor_has_a_folder_and_the_users_choice_wins(tmp_path, monkeypatch):
    def folder(processor, **variables):
        monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path), **variables})
        monkeypatch.setattr(console, "_processor", lambda: processor)
        console.use_compilation_cache()
        return os.environ["JAX_COMPILATION_CACHE_DIR"]

    assert folder("avx2") == folder("avx2") != folder("avx2 avx512f")
    assert folder("avx2", JAX_COMPILATION_CACHE_DIR="mine") == "mine"
