"""Variants of a pre-training config, side by side: held-out loss, FLOPs and task scores.

    python benchmarks/recipes.py benchmarks/recipes/ablation.yaml [--jobs N]

The file names each variant and lists its `--set` settings. `all` is applied first, and `grid` runs
each variant with each of its entries. `scores` lists the splits to show task scores
of. A variant that has finished is not run again.
"""

import argparse
import hashlib
import json
import multiprocessing
import pathlib
import shutil
import time
from concurrent.futures import ProcessPoolExecutor, as_completed

from ruamel.yaml import YAML

import tasks
from bert_flax.files import Path
from bert_flax.training.cost import step_flops
from bert_flax.training.logbook import HELD_OUT, read_rows
from tasks.study.loading import load_study

ROOT = pathlib.Path(__file__).resolve().parent.parent
CONFIG, WORK = ROOT / "configs/basque/laptop.yaml", ROOT / "runs/recipes"
SHARED = ("corpus", "vocab", "tokens", "tasks")
OTHERS = ("fasttext", "flair", "control", "majority", "tfidf", "svm", "bpemb", "perceptron")
ONLY_BERT = [f"systems.{name}=null" for name in OTHERS]


def train(name, settings, splits):
    folder = WORK / hashlib.sha256(repr(settings).encode()).hexdigest()[:12]
    for part in SHARED:
        if not (folder / part).exists():
            shutil.copytree(WORK / "base" / part, folder / part)
    settings, start = [*ONLY_BERT, *settings, f"output={folder}"], time.perf_counter()
    runs = tasks.run(CONFIG, "evaluate" if splits else "bert", settings=settings)
    study = load_study(Path(CONFIG), settings)
    flops = (
        (phase.end - phase.start) * step_flops(study.bert, study.vocab.size, phase)
        for phase in study.bert.schedule()
    )
    curve = {row["step"]: round(row["mlm_loss"], 3) for row in read_rows(folder / "bert", HELD_OUT)}
    scores = {}
    for run in runs:
        for split in splits:
            (score,) = (v for k, v in run[split].items() if k in ("accuracy", "f1", "micro_f1"))
            scores.setdefault(f"{run['system']} {run['task']} {split}", []).append(round(score, 2))
        scores[f"{run['system']} {run['task']} rate"] = run["details"].get("learning_rate")
    seconds = round(time.perf_counter() - start)
    return {"name": name, "flops": f"{sum(flops):.3g}", "loss": curve, "seconds": seconds, **scores}


def variants(plan):
    for name, own in plan["variants"].items():
        for extra in plan.get("grid", [[]]):
            yield " ".join([name, *extra]), [*plan.get("all", []), *own, *extra]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("plans", nargs="+", type=pathlib.Path)
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    base = [f"output={WORK / 'base'}", "bert.phases=[{length: 8, steps: 1}]"]
    if not (WORK / "base" / "tokens").exists():
        tasks.run(CONFIG, "corpus", "bert", settings=base)
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        jobs = {
            pool.submit(train, name, settings, plan.get("scores")): name
            for plan in map(YAML(typ="safe").load, arguments.plans)
            for name, settings in variants(plan)
        }
        for job in as_completed(jobs):
            error = job.exception()
            print(f"{jobs[job]}: {error!r}" if error else json.dumps(job.result()), flush=True)
