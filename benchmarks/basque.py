"""The public Basque text and tasks that several benchmarks share, and a way to measure a job."""

import contextlib
import dataclasses
import json
import lzma
import multiprocessing
import pathlib
import random
import statistics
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


def corpus(copies=1, part=None):
    """2.4M words as they come, or one folder of them."""
    path = DATA / f"text/{part or '*'}/*.jsonl.xz"
    return _unfiltered(f"{part or 'corpus'}-{copies}", {f"copy{n}": path for n in range(copies)})


def larger_corpus():
    """Those words and 4.3M more."""
    paths = {"text": DATA / "text/*/*.jsonl.xz", "more-text": DATA / "more-text/*.jsonl.xz"}
    return _unfiltered("larger-corpus", paths)


def _unfiltered(name, paths):
    if (WORK / name / "stats.json").exists():
        return Corpus.open(WORK / name)
    sources = [{"name": source, "path": path} for source, path in paths.items()]
    no_filters = {key: False for key, value in CleanConfig() if value is True}
    return build_corpus(CorpusConfig(sources=sources, clean=no_filters), "eu", WORK / name)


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


def on_dev(task, fitted):
    inputs, gold = zip(*task.dev, strict=True)
    return task.kind.headline(gold, fitted.predict(inputs))


def summary(scores):
    """The mean over seeds, and the deviation if there are several."""
    if len(scores) == 1:
        return f"{scores[0]:.2f}"
    return f"{statistics.mean(scores):.2f} ± {statistics.stdev(scores):.2f}"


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
