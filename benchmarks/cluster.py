"""A study's fits on Ray, against the same fits in the run's own process.

    python benchmarks/cluster.py CONFIG [--set KEY=VALUE ...] [--rounds 1]

CONFIG must have been run up to its fits. Each side gets a copy of its run folder without the
results, and an empty cache of compiled programs. Ray's time includes starting it on this machine.
"""

import argparse
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile
import time

from bert_flax.settings import resolve
from tasks.pipeline.loading import load_study

RUN = [sys.executable, "-c", "import sys, tasks.cli; sys.exit(tasks.cli.main())", "run"]
SIDES = {"one process": "parallel_fits=1", "Ray": "cluster.address=local"}
RESULTS = shutil.ignore_patterns("results", "results.json", "report*", "soft-labels", "old")


def timed(config, settings):
    with tempfile.TemporaryDirectory() as scratch:
        run = pathlib.Path(scratch, "run")
        shutil.copytree(load_study(resolve(config), settings).output, run, ignore=RESULTS)
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{scratch}/compiled"}
        command = [*RUN, config, "evaluate", "--set", *settings, f"output={run}"]
        start = time.perf_counter()
        subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - start, (run / "results.json").read_text()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("config", metavar="CONFIG")
    parser.add_argument("--set", nargs="+", default=[])
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    seconds, results = dict.fromkeys(SIDES, 0.0), set()
    for _ in range(arguments.rounds):
        for side, setting in SIDES.items():
            took, scores = timed(arguments.config, [*arguments.set, setting])
            seconds[side] += took / arguments.rounds
            results.add(scores)
    for side, took in seconds.items():
        print(f"{side:12} {took:7.1f} s {took / seconds['one process']:6.2f}")
    print("The scores are", "the same." if len(results) == 1 else "not the same.")


if __name__ == "__main__":
    main()
