"""Bundles against mBERT in transformers' `pipeline`, on the same raw sentences.

    python benchmarks/bundle.py BUNDLE [BUNDLE ...] [--sentences 600] [--file FILE]

Both sides go from raw text to records, on every core, without their start-up. mBERT has a fresh
head, which is as fast as a trained one, and the batch size that is fastest for it. A word is what
stands between spaces. FILE has a sentence on each line; the default is the public Basque ones.
"""

import argparse
import os
import pathlib
import random
import statistics
import subprocess
import sys
import tempfile
import time

import basque
from tabulate import tabulate

import tasks

MBERT = "google-bert/bert-base-multilingual-cased"
PREDICT = [sys.executable, "-c", "import sys, tasks.cli; sys.exit(tasks.cli.main())", "predict"]


def words_a_second(label, sentences):
    start = time.perf_counter()
    label(sentences)
    return sum(len(one.split()) for one in sentences) / (time.perf_counter() - start)


def mbert_speed(sentences, others):
    import transformers

    transformers.logging.set_verbosity_error()
    model = transformers.AutoModelForTokenClassification.from_pretrained(MBERT, num_labels=9)
    model.classifier.bias.data[0] = 100  # it finds no entity, so grouping them costs it nothing
    model.config.id2label[0] = "O"
    tokenizer = transformers.AutoTokenizer.from_pretrained(MBERT)
    options = {"tokenizer": tokenizer, "aggregation_strategy": "simple", "device": "cpu"}
    pipeline = transformers.pipeline("token-classification", model.eval(), **options)
    pipeline(others[:8])

    def speed(size, texts):
        return words_a_second(lambda given: pipeline(given, batch_size=size), texts)

    best = max((1, 4, 8, 16, 32), key=lambda size: speed(size, others[:64]))
    return speed(best, sentences), best


def bundle_speed(bundle, sentences, others):
    """Opened anew each time, so that it remembers none of the words."""
    predictor = tasks.predictor(bundle)
    predictor(others[:8])
    return words_a_second(predictor, sentences)


def first_answer(bundle, text, environment):
    start = time.perf_counter()
    with subprocess.Popen([*PREDICT, bundle, text], stdout=subprocess.PIPE, env=environment) as run:
        answer, seconds = run.stdout.readline(), time.perf_counter() - start
    assert answer and run.returncode == 0
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("bundles", metavar="BUNDLE", nargs="+", type=pathlib.Path)
    parser.add_argument("--sentences", type=int, default=600)
    parser.add_argument("--file", type=pathlib.Path)
    arguments = parser.parse_args()
    if arguments.file:
        texts = arguments.file.read_text(encoding="utf-8").splitlines()
    else:
        texts = basque.texts(basque.DATA / "text/sentences")
    texts = [" ".join(text.split()) for text in texts if text.strip()]
    random.Random(0).shuffle(texts)
    sentences, others = texts[: arguments.sentences], texts[-64:]

    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        # pip compiles Python files as it installs them. Here the first command does.
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": scratch}
        for bundle in arguments.bundles:
            starts = [first_answer(bundle, sentences[0], environment) for _ in range(6)][1:]
            speed = statistics.median(bundle_speed(bundle, sentences, others) for _ in range(3))
            size = sum(path.stat().st_size for path in bundle.rglob("*") if path.is_file()) / 1e6
            rows.append((bundle.name, speed, size, statistics.median(starts)))

    theirs, batch_size = mbert_speed(sentences, others)
    table = [(name, speed, speed / theirs, *rest) for name, speed, *rest in rows]
    table.append((f"mBERT in pipeline, batches of {batch_size}", theirs, 1))
    headers = ["", "Words a second", "Times mBERT", "MB", "First answer, s"]
    formats = "", ",.0f", ".1f", ".1f", ".2f"
    print(tabulate(table, headers, "github", floatfmt=formats))


if __name__ == "__main__":
    main()
