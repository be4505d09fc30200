"""Make the stored runs of a new format version. Those of a released one are never made again.

    python tests/stored/make.py FOLDER

A run records the paths of its inputs, so give a folder whose path may be published, then move it
to tests/stored/VERSION.
"""

import contextlib
import json
import pathlib
import shutil
import sys
from unittest import mock

import tasks
from classic_embeddings.fasttext import checkpoint
from classic_embeddings.flair.train import LanguageModelTrainer
from tasks.cli import main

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
vocab: {size: 200}
bert:
  model: {layers: 1, hidden: 8, heads: 2, positions: 32, dropout: 0}
  batch_size: 8
  phases: [{length: 16, steps: 6}]
  optimizer: {learning_rate: 1e-2, warmup_steps: 2}
  checkpoint: {every_steps: 3}
  log_every: 1
fasttext: {dim: 4, epochs: 2, min_count: 3, buckets: 100, threads: 1}
flair: {hidden: 4, embedding: 4, length: 50, batch_size: 16, epochs: 1, learning_rate: 1}
tasks:
  ner: {kind: entities, train: ner-train.tsv, test: ner-test.tsv}
  topic: {kind: classification, train: topic-train.jsonl, test: topic-test.jsonl}
systems:
  bert: {type: bert, length: 32, crf: true, learning_rate: 1e-2}
  stacked: {type: stacked, hidden: 4, epochs: 2, tasks: [ner]}
  bpemb: {type: bpemb, pieces: 100, dim: 4, threads: 1, hidden: 4, epochs: 2, tasks: [topic]}
  majority: {type: majority}
  tfidf: {type: tfidf}
  perceptron: {type: perceptron, clusters: false, epochs: 2}
  vote: {type: ensemble, of: [perceptron, majority]}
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


def stopping_after(owner, name):
    def stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    save = getattr(owner, name)
    return mock.patch.object(owner, name, stop)


def what_resuming_gives(folder):
    with contextlib.chdir(shutil.copytree(folder, folder.with_name(f"{folder.name}-resumed"))):
        tasks.run("paused.yaml", "bert", "fasttext", "flair")
        vectors = pathlib.Path("paused/fasttext/vectors.vec").read_text().splitlines()
        metrics = pathlib.Path("paused/bert/metrics.jsonl").read_text().splitlines()
        forward = json.loads(pathlib.Path("paused/flair/forward.json").read_text())
    return {
        "losses": [json.loads(line)["loss"] for line in metrics],
        "vector": [float(number) for number in vectors[1].split()[1:]],
        "perplexity": forward["perplexity"],
    }


if __name__ == "__main__":
    (folder := pathlib.Path(sys.argv[1])).mkdir(parents=True)
    for name, (source, end, count) in INPUTS.items():
        (folder / name).write_text(end.join((SAMPLE / source).read_text().split(end)[:count]) + end)
    (folder / "finished.yaml").write_text(FINISHED)
    (paused := folder / "paused.yaml").write_text(PAUSED)

    tasks.run(folder / "finished.yaml", "evaluate")
    main(["run", str(paused), "bert", "--until-step", "3"])
    with stopping_after(checkpoint, "save"):
        main(["run", str(paused), "fasttext"])
    with stopping_after(LanguageModelTrainer, "_save"):
        main(["run", str(paused), "flair"])
    for path in [*folder.glob("*/bert/tensorboard"), *folder.rglob(".work")]:
        shutil.rmtree(path)
    for path in folder.rglob(".lock"):
        path.unlink()
    (folder / "resumed.json").write_text(json.dumps(what_resuming_gives(folder), indent=2) + "\n")
