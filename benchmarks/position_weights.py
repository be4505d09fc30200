"""Position-weighted against plain CBOW on 6.6M words, under the systems that use the vectors.

    python benchmarks/position_weights.py perceptron|bilstm TASK ... [--seeds 3]

A task is `nerc`, `ud`, `bhtc` or `bec`. Every score is on dev. The vectors are trained once and
kept. They and the systems are smaller than the defaults, to suit one core.
"""

import argparse
import time

import basque

from classic_embeddings.fasttext.config import FastTextConfig
from classic_embeddings.fasttext.train import train_vectors
from tasks.systems.perceptron import PerceptronSystem
from tasks.systems.recurrent import FastTextSystem
from tasks.systems.system import Workspace

METHODS = ("positional", "plain")
SYSTEMS = {
    "perceptron": PerceptronSystem(type="perceptron", clusters=True, epochs=6),
    "bilstm": FastTextSystem(type="fasttext", hidden=64, epochs=6, optimizer="adam", pooling="max"),
}
TRAINING_ITEMS = 3000


def run_folder(method):
    """A folder with the vectors where a run would have them."""
    run = basque.WORK / f"more-text-{method}"
    if not (run / "fasttext" / "stats.json").exists():
        config = FastTextConfig(
            position_weights=method == "positional", dim=100, epochs=3, buckets=500_000, threads=1
        )
        corpus, start = basque.larger_corpus(), time.process_time()
        train_vectors(config, corpus, run / "fasttext", seed=0, weights={})
        print(f"{method}: trained in {time.process_time() - start:.0f} CPU-seconds")
    return run


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("system", choices=SYSTEMS)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    system = SYSTEMS[arguments.system]
    workspaces = {method: Workspace(run_folder(method)) for method in METHODS}
    for name in arguments.tasks:
        task = basque.shortened(basque.task(name), TRAINING_ITEMS)
        for method, workspace in workspaces.items():
            fits = (system.fit(task, seed, workspace) for seed in range(arguments.seeds))
            print(f"{name}, {method}: {basque.summary([basque.on_dev(task, fit) for fit in fits])}")


if __name__ == "__main__":
    main()
