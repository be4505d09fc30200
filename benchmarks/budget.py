"""Each stage's estimated time, beside the time that it took in a finished run.

    bert-flax run mine.yaml
    python benchmarks/budget.py mine.yaml

A stage's real time is read from when its record was written, so the run must have gone through
without a break, and its folder must not have been copied. The first stage and the start of the
program have no record before them, and are left out.
"""

import collections
import itertools
import sys

from bert_flax.settings import resolve
from tasks.pipeline.loading import load_study
from tasks.pipeline.record_file import NAME
from tasks.pipeline.stages import all_stages
from tasks.planning.costs import Estimator
from tasks.planning.machine import this_machine
from tasks.planning.workload import Workload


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
    main()
