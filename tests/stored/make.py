"""Make the stored runs of a new format version. Those of a released one are never made again.

    PYTHONPATH=tests python tests/stored/make.py FOLDER

A run records the paths of its inputs, so give a folder whose path may be published, then move it
to tests/stored/VERSION.
"""

import contextlib
import json
import os
import pathlib
import re
import shutil
import signal
import sys
from unittest import mock

from test_context import write_task
from toy_treebank import conllu

import tasks
from classic_embeddings.fasttext import checkpoint
from classic_embeddings.flair.train import LanguageModelTrainer
from tasks.cli import main
from tasks.systems.training import Trial

SAMPLE = pathlib.Path(__file__).parents[2] / "tasks" / "sample"
INPUTS = {  # the first so many lines or sentences of each
    "news.jsonl": ("corpus/news.jsonl", "\n", 12),
    "ner-train.tsv": ("ner/train.tsv", "\n\n", 20),
    "ner-test.tsv": ("ner/test.tsv", "\n\n", 6),
    "topic-train.jsonl": ("topic/train.jsonl", "\n", 12),
    "topic-test.jsonl": ("topic/test.jsonl", "\n", 6),
}
FINISHED = """\
language: eu
output: finished
corpus:
  sources: [{name: news, path: news.jsonl}]
  held_out: 0.2
vocab: {size: 500}
bert:
  model: {layers: 3, hidden: 8, heads: 2, positions: 32, dropout: 0}
  batch_size: 8
  phases: [{length: 16, steps: 6}]
  optimizer: {learning_rate: 1e-2, warmup_steps: 2}
  checkpoint: {every_steps: 3}
  log_every: 1
fasttext: {dim: 4, epochs: 2, min_count: 3, buckets: 100, threads: 1}
flair: {hidden: 4, embedding: 4, length: 50, batch_size: 16, epochs: 1, learning_rate: 1}
tasks:
  ner:
    kind: entities
    train: [ner-train.tsv, {path: ner-people.tsv, annotated: [PER]}]
    test: ner-test.tsv
  passages: {kind: entities, train: train.conll, test: test.conll, names: names.csv}
  topic: {kind: classification, train: topic-train.jsonl, test: topic-test.jsonl}
  trees: {kind: treebank, train: trees-train.conllu, test: trees-test.conllu}
  tags: {kind: multilabel, train: tags-train.jsonl, test: tags-test.jsonl}
  stars: {kind: regression, train: stars-train.jsonl, test: stars-test.jsonl}
  spans: {kind: span_pair, train: spans-train.jsonl, test: spans-test.jsonl}
  study:
    kind: classification
    train: topic-train.jsonl
    folds: 2
    train_sizes: [4]
    more_tests: {other: topic-test.jsonl}
systems:
  bert:
    type: bert
    tasks: [ner, topic, trees]
    epochs: 3
    length: 32
    crf: true
    linear: true
    learning_rate: 1e-2
  middle:
    type: bert
    tasks: [passages, topic]
    freeze_layers: 1
    keep_layers: 2
    context: true
    seeds: 2
    epochs: 30
    length: 32
    learning_rate: 1e-2
  head: {type: bert, tasks: [ner], freeze_layers: 2, keep_layers: 2, epochs: 2, length: 32}
  best: {type: blend, of: [middle, perceptron, tfidf], tasks: [passages, topic]}
  small: {type: bert, teacher: best, layers: 1, teacher_words: 100, epochs: 1, tasks: [topic]}
  stacked: {type: stacked, hidden: 4, epochs: 2, tasks: [ner]}
  bpemb: {type: bpemb, pieces: 100, dim: 4, threads: 1, hidden: 4, epochs: 2, tasks: [topic]}
  majority: {type: majority}
  tfidf: {type: tfidf, tasks: [topic]}
  svm: {type: svm, tasks: [tags, stars, spans, study]}
  perceptron: {type: perceptron, epochs: 2}
  vote: {type: ensemble, of: [perceptron, majority], tasks: [ner]}
seeds: 1
"""
PAUSED = """\
extends: finished.yaml
output: paused
bert:
  model: {type: modernbert}
  optimizer: {type: muon}
flair: {checkpoint_minutes: 1e-9}
tasks: null
systems: null
"""
PAUSED_FIT = """\
language: eu
output: paused-fit
tasks:
  topic: {kind: classification, train: topic-train.jsonl, test: topic-test.jsonl}
systems:
  bert:
    type: bert
    model: finished/export
    freeze_layers: 1
    length: 32
    epochs: 4
    dropout: 0
    learning_rate: 1e-2
seeds: 1
"""
BUNDLES = {  # the system, the task, and whether it is in int8
    "encoder": ("bert", "ner", False),
    "student": ("small", "topic", True),
    "parser": ("bert", "trees", False),
    "linear": ("svm", "tags", False),
    "context": ("middle", "passages", True),
    "blend": ("best", "topic", False),
    "all-tasks": (None, None, False),
}
TEXT = "Ane Goñi Iruñean bizi da, eta Baiona maite du."


def write_inputs(folder):
    for name, (source, end, count) in INPUTS.items():
        (folder / name).write_text(end.join((SAMPLE / source).read_text().split(end)[:count]) + end)
    people = (SAMPLE / "ner/train.tsv").read_text().split("\n\n")[20:26]
    (folder / "ner-people.tsv").write_text(re.sub(r"[BI]-(?!PER)\w+", "O", "\n\n".join(people)))
    write_task(folder, 60, 4)
    (folder / "names.csv").write_text("name,type\nBaiona,LOC\n")
    for split, count in (("train", 12), ("test", 3)):
        (folder / f"trees-{split}.conllu").write_text(conllu(count, split))
    rows = list(map(json.loads, (folder / "topic-train.jsonl").read_text().splitlines()))
    spans = {"start1": 0, "end1": 1, "start2": 2, "end2": 3}
    made_up = {
        "tags": [row | {"label": [row["label"], "new"][: n % 3]} for n, row in enumerate(rows)],
        "stars": [row | {"label": len(row["text"]) / 10} for row in rows],
        "spans": [row | spans | {"text": f"a b {row['text']}"} for row in rows],
    }
    for name, records in made_up.items():
        lines = [json.dumps(record) + "\n" for record in records]
        (folder / f"{name}-train.jsonl").write_text("".join(lines[:9]))
        (folder / f"{name}-test.jsonl").write_text("".join(lines[9:]))


@contextlib.contextmanager
def one_label_fewer(path):
    whole = path.read_text()
    path.write_text("".join(whole.splitlines(keepends=True)[:-1]))
    yield
    path.write_text(whole)


def stopping_after(owner, name):
    def stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    save = getattr(owner, name)
    return mock.patch.object(owner, name, stop)


def stopping_at_update(number):
    def update(trial, batch, done):
        if done == number:
            os.kill(os.getpid(), signal.SIGTERM)
        return original(trial, batch, done)

    original = Trial.update
    return mock.patch.object(Trial, "update", update)


def what_resuming_gives(folder):
    with contextlib.chdir(shutil.copytree(folder, folder.with_name(f"{folder.name}-resumed"))):
        tasks.run("paused.yaml", "bert", "fasttext", "flair")
        vectors = pathlib.Path("paused/fasttext/vectors.vec").read_text().splitlines()
        metrics = pathlib.Path("paused/bert/metrics.jsonl").read_text().splitlines()
        forward = json.loads(pathlib.Path("paused/flair/forward.json").read_text())
        tasks.run("paused-fit.yaml")
        (fitted,) = tasks.predictor("paused-fit.yaml", "bert", "topic")([TEXT])
    return {
        "fit": fitted,
        "losses": [json.loads(line)["loss"] for line in metrics],
        "vector": [float(number) for number in vectors[1].split()[1:]],
        "perplexity": forward["perplexity"],
    }


if __name__ == "__main__":
    (folder := pathlib.Path(sys.argv[1])).mkdir(parents=True)
    write_inputs(folder)
    (finished := folder / "finished.yaml").write_text(FINISHED)
    (paused := folder / "paused.yaml").write_text(PAUSED)
    (paused_fit := folder / "paused-fit.yaml").write_text(PAUSED_FIT)

    with one_label_fewer(folder / "tags-train.jsonl"):
        tasks.run(finished, "evaluate")
    tasks.run(finished, "evaluate", force=True)  # a second round
    shutil.rmtree(folder / "finished/old")
    shutil.rmtree(folder / "finished/frozen")  # the paused fit has such states too
    for name, (system, task, int8) in BUNDLES.items():
        tasks.bundle(finished, system, task, bundle := folder / "bundles" / name, int8=int8)
        asked = {"text": TEXT, "task": task or "passages"}
        (record,) = tasks.predictor(bundle, task=asked["task"])([TEXT])
        bundle.with_suffix(".json").write_text(json.dumps(asked | {"record": record}) + "\n")
        for wheel in bundle.glob("*.whl"):  # it is this very source
            wheel.unlink()
    with stopping_at_update(1):
        main(["run", str(paused_fit), "evaluate"])
    main(["run", str(paused), "bert", "--until-step", "3"])
    with stopping_after(checkpoint, "save"):
        main(["run", str(paused), "fasttext"])
    with stopping_after(LanguageModelTrainer, "_save"):
        main(["run", str(paused), "flair"])
    for path in [*folder.glob("*/bert/tensorboard"), *folder.rglob(".work")]:
        shutil.rmtree(path)
    for path in [*folder.rglob(".lock"), *folder.glob("*/run.log")]:
        path.unlink()
    (folder / "resumed.json").write_text(json.dumps(what_resuming_gives(folder), indent=2) + "\n")
