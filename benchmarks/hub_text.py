"""What text from the hub costs: the bytes that a part of a file takes, and the overlap search.

    python benchmarks/hub_text.py

The hub is the tests' stand-in on loopback, and the text is made up. It needs 2 GB of disk.
"""

import itertools
import json
import os
import pathlib
import re
import sys
import tempfile
import time

import basque
import made_up_text
import pyarrow.parquet

from bert_flax.corpus.build import build_corpus
from bert_flax.corpus.config import CorpusConfig
from bert_flax.corpus.duplicates import Probes
from bert_flax.corpus.formats.read import wanted_records
from bert_flax.corpus.sources import Source
from bert_flax.corpus.stored import Corpus, groups
from bert_flax.files import Path

sys.path.append(str(basque.ROOT / "tests"))
import stand_in_hub

MILLION = 10**6


def read(words):
    return sum(1 for _ in wanted_records(Source(name="web", path="hf://datasets/a/b", words=words)))


def transfer(folder, text):
    table = pyarrow.table({"text": [json.loads(line)["text"] for line in text.open()]})
    path = folder / "0.parquet"
    with pyarrow.parquet.ParquetWriter(path, table.schema) as writer:
        while path.stat().st_size < 1e9:
            writer.write_table(table, row_group_size=1000)
    with stand_in_hub.running() as hub:
        hub.commit("a/b", {path.name: path})
        for words in (MILLION, 10 * MILLION):
            cache = str(folder / str(words))
            os.environ.update(
                HF_ENDPOINT=hub.address, HF_HOME=cache, no_proxy="127.0.0.1,localhost"
            )
            hub.sent = 0
            *_, peak = basque.alone(read, words)
            share = hub.sent / path.stat().st_size
            print(
                f"{words:,} words: {hub.sent / 1e6:.1f} MB, {share:.1%} of the file, {peak:.2f} GB"
            )


def overlap(folder, text):
    """On one core, as a share of the rest of the corpus stage, which is timed on a part."""
    start = time.process_time()
    config = CorpusConfig(sources=[{"name": "text", "path": text}], workers=1)
    build_corpus(config, "eu", Path(folder / "corpus"))
    corpus = Corpus.open(Path(folder / "corpus"))
    words = corpus.total("train").words
    building = (time.process_time() - start) / words

    tasks = map(basque.task, ("eiec", "ud", "nerc", "bhtc", "bec"))
    texts = (" ".join(inputs) for task in tasks for inputs, _ in (*task.dev, *task.test))
    probes = Probes(sentence for text in texts for sentence in re.split(r"(?<=[.?!]) ", text))
    rounds = round(100 * MILLION / words)
    parts = list(groups(corpus.documents("train"), 50_000))
    start = time.process_time()
    for part in itertools.chain.from_iterable([parts] * rounds):
        list(probes.find(part))
    seconds = time.process_time() - start
    print(
        f"{len(probes.searched):,} sentences in {rounds * words:,} words: {seconds:.0f} s, "
        f"{seconds / (building * rounds * words):.0%} of the time that building takes"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = pathlib.Path(scratch)
        text = made_up_text.write(folder / "text.jsonl", 4 * MILLION)
        overlap(folder, text)
        transfer(folder, text)
