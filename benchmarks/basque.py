"""The public Basque text and tasks that several benchmarks share, and a way to measure a job."""

import contextlib
import dataclasses
import json
import lzma
import multiprocessing
import pathlib
import random
import time
from concurrent.futures import ProcessPoolExecutor, wait

import psutil

from bert_flax.corpus.build import build_corpus
from bert_flax.corpus.config import CleanConfig, CorpusConfig
from bert_flax.corpus.stored import Corpus
from bert_flax.files import Path
from tasks.data.task import Task, TaskConfig

ROOT = pathlib.Path(__file__).resolve().parent.parent
DATA = ROOT.parent / "shared" / "data"
WORK = Path(ROOT / "runs" / "benchmarks")


def corpus(copies=1):
    """2.4M words as they come."""
    folder = WORK / f"corpus-{copies}"
    if (folder / "stats.json").exists():
        return Corpus.open(folder)
    sources = [{"name": f"copy{n}", "path": DATA / "text/*/*.jsonl.xz"} for n in range(copies)]
    no_filters = {key: False for key, value in CleanConfig() if value is True}
    return build_corpus(CorpusConfig(sources=sources, clean=no_filters), "eu", folder)


def task(name):
    kind, pattern, splits = {
        "eiec": ("entities", "eiec/eu-{}.tsv", ("train", "test")),
        "ud": ("tagging", "ud-basque-1.2/eu-ud-{}.conllu", ("train", "dev", "test")),
        "nerc": ("entities", "basqueglue/nerc_id/{}.jsonl", ("train", "val", "test")),
        "bhtc": ("classification", "basqueglue/bhtc/{}.jsonl", ("train", "val", "test")),
        "bec": ("classification", "basqueglue/bec/{}.jsonl", ("train", "val", "test")),
    }[name]
    paths = {
        split.replace("val", "dev"): DATA / "benchmarks" / pattern.format(split) for split in splits
    }
    return Task.read(name, TaskConfig(kind=kind, **paths))


def shortened(task, size):
    """The task with a random sample of its training set."""
    train = random.Random(0).sample(task.train, min(size, len(task.train)))
    return dataclasses.replace(task, train=train)


def texts(folder):
    for path in sorted(folder.rglob("*.jsonl.xz")):
        with lzma.open(path, "rt", encoding="utf-8") as file:
            yield from (json.loads(line)["text"] for line in file)


def alone(job, *arguments):
    """Run a job in a new process. Returns its result, its seconds, and its peak GB with workers."""
    start, peak = time.perf_counter(), 0
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        future = pool.submit(job, *arguments)
        while not wait([future], timeout=0.25).done:
            with contextlib.suppress(psutil.NoSuchProcess):
                family = psutil.Process().children(recursive=True)
                peak = max(peak, sum(process.memory_info().rss for process in family))
        return future.result(), time.perf_counter() - start, peak / 1e9
