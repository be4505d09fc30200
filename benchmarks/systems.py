"""The speed of a finished run's systems on one task, side by side.

    python benchmarks/systems.py CONFIG TASK SYSTEM [SYSTEM ...]

Each labels the first items of the task's test set, from its words or texts to labels. The first
pass compiles, and the figure is the median of the next three.
"""

import argparse
import statistics
import time

from tabulate import tabulate

from bert_flax.settings import resolve
from tasks.data.task import Task
from tasks.pipeline.loading import load_study
from tasks.pipeline.predicting import chosen_fit, load_fit


def seconds(model, inputs):
    start = time.perf_counter()
    model.predict(inputs)
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("task")
    parser.add_argument("systems", nargs="+")
    parser.add_argument("--items", type=int, default=256)
    arguments = parser.parse_args()

    study, rows = load_study(resolve(arguments.config)), []
    test = Task.open(study.folder.task(arguments.task)).test
    inputs = [example.inputs for example in test][: arguments.items]
    words = sum(len(part.split()) for item in inputs for part in item)
    for name in arguments.systems:
        model = load_fit(study, chosen_fit(study, name, arguments.task, None))
        _, *passes = (seconds(model, inputs) for _ in range(4))
        rows.append([name, words / statistics.median(passes)])
    print(tabulate(rows, ["system", "words a second"], floatfmt=",.0f"))
