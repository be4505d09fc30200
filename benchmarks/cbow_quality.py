"""The vectors that cbow_speed.py left, under the BiLSTM-CRF tagger, on EIEC and UD.

    python benchmarks/cbow_quality.py [--seeds 3] [--hidden 64] [--epochs 20] [--patience 1]

The defaults make a smaller tagger and a shorter schedule than the paper's, to suit 2 cores.
"""

import argparse
import statistics

import basque

from tasks.systems.recurrent import FastTextSystem
from tasks.systems.system import Workspace


def main():
    parser = argparse.ArgumentParser()
    for name, default in (("seeds", 3), ("hidden", 64), ("epochs", 20), ("patience", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    settings = vars(parser.parse_args())
    seeds, workspace = range(settings.pop("seeds")), Workspace(basque.WORK)
    for task in map(basque.task, ("eiec", "ud")):
        inputs, gold = zip(*task.test, strict=True)
        scores = {}
        for name in ("positional", "plain"):
            vectors = basque.WORK / name / "vectors.bin"
            system = FastTextSystem(type="fasttext", model=vectors, **settings)
            fits = (system.fit(task, seed, workspace) for seed in seeds)
            scores[name] = [task.kind.headline(gold, fitted.predict(inputs)) for fitted in fits]
        scores["difference"] = [a - b for a, b in zip(*scores.values(), strict=True)]
        for name, runs in scores.items():
            print(
                f"{task.name}, {name}: {statistics.mean(runs):.2f} ± {statistics.stdev(runs):.2f}"
            )


if __name__ == "__main__":
    main()
