"""Variants of a pre-training config, side by side: held-out loss, FLOPs and time.

    python benchmarks/recipes.py benchmarks/recipes/ablation.yaml [--jobs N]

A plan lists `--set` settings: `all` for every variant, and then each of the `variants`' own. Each
job gets its own share of the cores, and a variant that has finished is not trained again.
"""

import argparse
import hashlib
import json
import multiprocessing
import os
import pathlib
import shutil
import time
from concurrent.futures import ProcessPoolExecutor, as_completed

from ruamel.yaml import YAML

import tasks
from bert_flax.engine.logbook import HELD_OUT, read_rows
from bert_flax.files import Path
from bert_flax.pretraining.cost import step_flops
from tasks.pipeline.loading import load_study

ROOT = pathlib.Path(__file__).resolve().parent.parent
CONFIG, WORK = ROOT / "configs/basque/laptop.yaml", ROOT / "runs/recipes"
SHARED = ("corpus", "vocab", "tokens", "tasks")
ONE_STEP = ["bert.phases=[{length: 8, steps: 1}]", "bert.held_out.examples=8"]


def pretrain(settings):
    folder = WORK / hashlib.sha256(repr(settings).encode()).hexdigest()[:12]
    settings, stored = [*settings, f"output={folder}"], folder / "measured.json"
    if not stored.exists():
        shutil.rmtree(folder, ignore_errors=True)  # a resumed run would be timed in part
        for part in SHARED:
            shutil.copytree(WORK / "base" / part, folder / part)
        start = time.perf_counter()
        tasks.run(CONFIG, "bert", settings=settings)
        seconds, study = time.perf_counter() - start, load_study(Path(CONFIG), settings)
        flops = sum(
            (phase.end - phase.start) * step_flops(study.bert, study.vocab.size, phase)
            for phase in study.bert.schedule()
        )
        losses = {
            row["step"]: round(row["mlm_loss"], 3) for row in read_rows(folder / "bert", HELD_OUT)
        }
        measured = {"TFLOP": round(flops / 1e12, 2), "seconds": round(seconds), "loss": losses}
        stored.write_text(json.dumps(measured))
    return stored.read_text()


def take_cores(shares):
    os.sched_setaffinity(0, shares.get())


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("plan", type=pathlib.Path)
    parser.add_argument("--jobs", type=int, default=1)
    arguments, context = parser.parse_args(), multiprocessing.get_context("spawn")
    plan, shares = YAML(typ="safe").load(arguments.plan), context.Queue()
    for job in range(arguments.jobs):
        shares.put(sorted(os.sched_getaffinity(0))[job :: arguments.jobs])
    if not (WORK / "base" / "tokens").exists():
        tasks.run(CONFIG, "corpus", "bert", settings=[f"output={WORK / 'base'}", *ONE_STEP])
    with ProcessPoolExecutor(arguments.jobs, context, take_cores, (shares,)) as pool:
        jobs = {
            pool.submit(pretrain, plan["all"] + extra): name
            for name, extra in plan["variants"].items()
        }
        for job in as_completed(jobs):
            print(f"{jobs[job]}: {job.exception() or job.result()}", flush=True)
