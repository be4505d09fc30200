"""Each stage's estimated time, beside the time that it took in a finished run.

    bert-flax run mine.yaml
    python benchmarks/budget.py mine.yaml
    python benchmarks/budget.py --rates [PRECISION]   a CPU's estimates of steps, beside real ones

A stage's real time is read from when its record was written, so the run must have gone through
without a break, and its folder must not have been copied. The first stage and the start of the
program have no record before them, and are left out.
"""

import collections
import itertools
import sys

import numpy as np

from bert_flax.model.config import ModelConfig
from bert_flax.pretraining.config import BertConfig
from bert_flax.settings import resolve
from tasks.pipeline.loading import load_study
from tasks.pipeline.record_file import NAME
from tasks.pipeline.stages import all_stages
from tasks.planning import machine as timings
from tasks.planning.costs import Estimator
from tasks.planning.machine import this_machine
from tasks.planning.workload import Workload

STEPS = [
    ("fast", 3, 128, 8000, 16),
    ("fast", 3, 192, 8000, 16),
    ("fast", 6, 384, 16_000, 32),
    ("adapt", 3, 768, 20_000, 16),
]


def rates(precision="float32"):
    machine = this_machine()
    print("step: real / estimate, for its time and for compiling")
    for hidden in (128, 256, 768, 1024):
        model = ModelConfig(layers=2, hidden=hidden, heads=hidden // 64, positions=128)
        real = timings._layer_rates(model, precision)
        guess = machine.rates(model, precision)
        print(f"fit, {hidden}: {real.flop / guess.flop:.2f} {real.compiling / guess.compiling:.2f}")
    for recipe, layers, hidden, pieces, rows in STEPS:
        model = {
            "layers": layers,
            "hidden": hidden,
            "heads": hidden // (32 if hidden < 256 else 64),
        }
        phases = [{"length": 128, "steps": 1000}]
        config = BertConfig(
            recipe=recipe, model=model, batch_size=rows, phases=phases, precision=precision
        )
        step = config, pieces, config.schedule()[0]
        ratios = np.divide(timings._pretraining(*step), machine.pretraining_step(*step))
        print(f"{recipe}, {layers} × {hidden}: {ratios[0]:.2f} {ratios[1]:.2f}")


def main():
    machine, study = this_machine(), load_study(resolve(sys.argv[1]))
    # From the inputs alone, as before the run.
    costs = Estimator(study, Workload.of(study, done=()), machine).stages()
    ends = {s.name: (study.output / s.name / NAME).stat().mtime for s in all_stages(study)}
    estimated, real = collections.Counter(), collections.Counter()
    for before, name in itertools.pairwise(sorted(ends, key=ends.get)):
        for row in (name.partition("/seed-")[0], "all"):
            estimated[row] += costs[name].seconds
            real[row] += ends[name] - ends[before]

    print(f"{'stage':32} estimate, s   real, s  real / estimate")
    for row in sorted(real, key=lambda row: row == "all"):
        print(
            f"{row:32} {estimated[row]:11.0f} {real[row]:9.0f} {real[row] / estimated[row]:16.2f}"
        )


if __name__ == "__main__":
    rates(*sys.argv[2:]) if sys.argv[1] == "--rates" else main()
