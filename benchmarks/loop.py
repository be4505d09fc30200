"""The weekly loop on Igbo NER, with gold labels in place of people.

    bert-flax run configs/igbo/loop.yaml export
    python benchmarks/loop.py runs/igbo-loop/export suggest typed scores annotated

The model is a blend of that encoder and the perceptron. Each figure is a mean over three seeds.
"""

import argparse
import contextlib
import io
import json
import pathlib
import random
import statistics
import tempfile

import tasks
from bert_flax.files import Path
from tasks.cli import main
from tasks.data.read import read_examples
from tasks.kinds import KINDS
from tasks.kinds.example import Example
from tasks.kinds.styles import STYLES

DATA = pathlib.Path(__file__).resolve().parents[2] / "shared/data/igbo/ner"
KIND = KINDS["entities"]
FIRST = 200  # sentences
# The words that are labelled after each round. The first list ends at two thirds of the second.
ROUNDS = {"suggest": (5333, 6667, 8000, 10_667), "random": (8000, 12_000, 16_000)}
UNMARKED = "ORG"


def read(split):
    return read_examples(Path(DATA / f"{split}.txt"), KIND)


def write(path, examples):
    lines = (json.dumps({"id": n, **KIND.encode(item)}) for n, item in enumerate(examples))
    path.write_text("\n".join(lines))
    return str(path)


def fitted(folder, seed, train, steps=450, **task):
    """The config of a new run."""
    folder = pathlib.Path(tempfile.mkdtemp(dir=folder))
    if isinstance(train[0], Example):
        train = write(folder / "train.jsonl", train)
    bert = {"type": "bert", "model": ARGUMENTS.model, "recipe": "fast", "linear": False}
    config = {
        "language": "ig",
        "output": "run",
        "seed": seed,
        "seeds": 1,
        "tasks": {"ner": {"kind": "entities", "train": train, "test": f"{DATA}/test.txt", **task}},
        "systems": {
            "bert": bert | {"steps": steps},
            "perceptron": {"type": "perceptron"},
            "best": {"type": "blend", "of": ["bert", "perceptron"]},
        },
    }
    (folder / "c.yaml").write_text(json.dumps(config))
    tasks.run(folder / "c.yaml", "evaluate")
    return folder / "c.yaml"


def answers(config, inputs, system="best"):
    return tasks.predictor(config, system, "ner")(inputs)


def f1(config, style=tuple, label=None, system="best"):
    inputs, gold = zip(*read(ARGUMENTS.split), strict=True)
    predicted = [record["tags"] for record in answers(config, list(map(style, inputs)), system)]
    if not label:
        return KIND.headline(gold, predicted)
    return KIND.headline(*([only(tags, label) for tags in side] for side in (gold, predicted)))


def only(tags, is_kept):
    return tuple(tag if is_kept(tag[2:]) else "O" for tag in tags)


def words(examples):
    return sum(len(example.inputs) for example in examples)


def suggest(folder, seed):
    pool = read("train")
    random.Random(seed).shuffle(pool)
    archive = write(folder / "archive.jsonl", pool)
    dev = f"{DATA}/dev.txt"
    first = fitted(folder, seed, pool[:FIRST], dev=dev, augment=False)
    yield f"{FIRST} sentences", f1(first)
    for way, totals in ROUNDS.items():
        config = first
        train = pool[:FIRST]
        for total in totals:
            order = pool[len(train) :]
            if way == "suggest":
                flags = ["--file", archive, "--count", "300", "--keep", "id"]
                with contextlib.redirect_stdout(io.StringIO()) as out:
                    main(["suggest", str(config), "best", "ner", *flags])
                order = [pool[json.loads(line)["id"]] for line in out.getvalue().splitlines()]
            while words(train) < total:
                train.append(order.pop(0))
            config = fitted(folder, seed, train, dev=dev, augment=False)
            yield f"{way}, {total:,} words", f1(config)


def typed(folder, seed):
    for augment in (False, True):
        config = fitted(
            folder, seed, f"{DATA}/train.txt", None, dev=f"{DATA}/dev.txt", augment=augment
        )
        for system in ("bert", "best"):
            for name, style in {"as written": tuple, **STYLES}.items():
                yield f"augment: {augment}, {system}, {name}", f1(config, style, system=system)


def scores(folder, seed):
    """From 200 sentences in a row, and no dev file."""
    train = read("train")[600 * seed :][:FIRST]
    for cross_fit in (False, True):
        config = fitted(folder, seed, train, cross_fit=cross_fit)
        inputs, gold = zip(*read(ARGUMENTS.split), strict=True)
        marks = [
            (entity["score"], (entity["start"], entity["end"], entity["type"]) in KIND.spans(tags))
            for record, tags in zip(answers(config, inputs), gold, strict=True)
            for entity in record["entities"]
        ]
        score, right = (100 * statistics.mean(column) for column in zip(*marks, strict=True))
        yield f"cross_fit: {cross_fit}, F1", f1(config)
        yield f"cross_fit: {cross_fit}, mean score", score
        yield f"cross_fit: {cross_fit}, share right", right
        yield f"cross_fit: {cross_fit}, their distance", abs(score - right)


def annotated(folder, seed):
    train = read("train")
    half = len(train) // 2
    marked = write(folder / "marked.jsonl", train[:half])
    rest = [Example(words, only(tags, UNMARKED.__ne__)) for words, tags in train[half:]]
    older = {"path": write(folder / "older.jsonl", rest), "annotated": ["PER", "LOC", "DATE"]}
    for name, files in {"the marked half": [marked], "annotated": [marked, older]}.items():
        config = fitted(folder, seed, files, 700, dev=f"{DATA}/dev.txt", augment=False)
        yield f"{name}, {UNMARKED}", f1(config, label=UNMARKED.__eq__)
        yield f"{name}, the other types", f1(config, label=UNMARKED.__ne__)


EXPERIMENTS = {function.__name__: function for function in (suggest, typed, scores, annotated)}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", type=lambda path: str(pathlib.Path(path).resolve()))
parser.add_argument("experiments", nargs="+", choices=EXPERIMENTS)
parser.add_argument("--split", default="test", choices=("dev", "test"))
parser.add_argument("--seeds", type=int, default=3)

if __name__ == "__main__":
    ARGUMENTS = parser.parse_args()
    for name in ARGUMENTS.experiments:
        figures = {}
        for seed in range(ARGUMENTS.seeds):
            with tempfile.TemporaryDirectory() as scratch:
                for title, figure in EXPERIMENTS[name](pathlib.Path(scratch), seed):
                    figures.setdefault(title, []).append(figure)
                    print(f"seed {seed}: {title}: {figure:.2f}", flush=True)
        for title, values in figures.items():
            print(f"{name}: {title}: {statistics.mean(values):.2f}", flush=True)
