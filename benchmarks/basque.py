"""The public Basque text and tasks that several benchmarks share, and a way to measure a job."""

import contextlib
import json
import lzma
import multiprocessing
import pathlib
import time
from concurrent.futures import ProcessPoolExecutor, wait

import psutil

from bert_flax.corpus.build import build_corpus
from bert_flax.corpus.config import CleanConfig, CorpusConfig
from bert_flax.corpus.stored import Corpus
from bert_flax.files import Path
from tasks.datasets.task import Task, TaskConfig

ROOT = pathlib.Path(__file__).resolve().parent.parent
DATA = ROOT.parent / "shared" / "data"
WORK = Path(ROOT / "runs" / "benchmarks")


def corpus(copies=1, part=None):
    """2.4M words as they come, or one folder of them."""
    folder, path = WORK / f"{part or 'corpus'}-{copies}", DATA / f"text/{part or '*'}/*.jsonl.xz"
    if (folder / "stats.json").exists():
        return Corpus.open(folder)
    sources = [{"name": f"copy{n}", "path": path} for n in range(copies)]
    unfiltered = {name: False for name, value in CleanConfig() if value is True}
    return build_corpus(CorpusConfig(sources=sources, clean=unfiltered), "eu", folder)


def task(name):
    kind, pattern, splits = {
        "eiec": ("entities", "eiec/eu-{}.tsv", ("train", "test")),
        "ud": ("tagging", "ud-basque-1.2/eu-ud-{}.conllu", ("train", "dev", "test")),
    }[name]
    paths = {split: DATA / "benchmarks" / pattern.format(split) for split in splits}
    return Task.read(name, TaskConfig(kind=kind, **paths))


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
