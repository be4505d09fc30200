"""Each kind of file in a finished run and in a paused one is deleted, emptied and cut in half.

The next run must give the bytes of an undamaged one, or a one-line refusal whose remedy works.
CI tries a seeded sample, and `make damage` tries every case.
"""

import fnmatch
import json
import random
import re
import shutil
from typing import NamedTuple

import pytest
from stored.make import stopping_after
from toy import ROOT, command, refusal

from classic_embeddings.fasttext import checkpoint
from tasks.report import results
from tasks.report.results import Timing

RECORDS = ["stage.json", ".stage.json"]
ORBAX = [
    *["_METADATA", "_sharding", "array_metadatas/*", "commit_success.txt", "manifest.ocdbt"],
    *["d/*", "ocdbt.process_0/manifest.ocdbt", "ocdbt.process_0/d/*"],
]


def inside(folder, *names):
    return [f"{folder}/{name}" for name in names]


def saved_step(step, *trees):
    arrays = (f"{tree}/{name}" for tree in trees for name in ORBAX)
    return inside(f"bert/checkpoints/{step}", "_CHECKPOINT_METADATA", "commit_success.txt", *arrays)


BERT = inside("bert", *RECORDS, "model.json", "tokenizer.json", "*.jsonl", "tensorboard/*")
# A pattern stands for a kind of file. The largest file that it matches is damaged.
KINDS = {
    "finished": [
        *["inputs.json", "results.json", "report.html", "report.md", ".lock"],
        *inside("corpus", *RECORDS, "stats.json", "report.md", "train/*", "valid/*"),
        *inside("overlap", *RECORDS, "overlap.json"),
        *inside("vocab", *RECORDS, "stats.json", "tokenizer.json", "sentencepiece.model"),
        *inside("tokens", *RECORDS, "index.json", "*.ids", "*.sentences", "*.documents"),
        *BERT,
        *saved_step(6, "params"),
        *["bert/checkpoints/6/optimizer/*", "bert/checkpoints/[0-5]/*"],
        *inside("export", *RECORDS, "README.md", "config.json", "model.safetensors"),
        *inside("export", "tokenizer.json", "tokenizer_config.json"),
        *inside("fasttext", *RECORDS, "stats.json", "*.bin", "*.vec", "*.npy"),
        *inside("bpemb/*", *RECORDS, "stats.json", "*.bin", "*.vec", "*.npy", "*.model"),
        *inside("flair", *RECORDS, "*.pt", "*ward.json"),
        *inside("tasks/*", *RECORDS, "task.json", "train.jsonl", "dev.jsonl", "test.jsonl"),
        *inside("results/perceptron/*", *RECORDS, "scores.json", "test.jsonl", "dev.jsonl"),
        *inside("results/perceptron/*", "timing.json", "logits.npz", "model/calibration.json"),
        *inside(
            "results/perceptron/*/model", "model.json", "weights.safetensors", "segmenter.json"
        ),
        *inside("results/vote/*", *RECORDS, "scores.json", "*.jsonl", "model/model.json"),
        *inside("results/bert/*/model", "config.json", "model.safetensors", "crf/*"),
        *inside("results/bert/*/model", "tokenizer.json", "tokenizer_config.json"),
        *inside("results/bert/*", "model/README.md", "card.json"),
        *inside("results/stacked/*/model", "model.json", "weights.safetensors"),
        *inside("report", *RECORDS, "*.tex", "*.csv", "*.svg", "*.pdf", "*.bib", "*.txt"),
    ],
    "paused": [
        *["inputs.json", "corpus/train/*", "vocab/tokenizer.json", "tokens/*.ids"],
        *BERT,
        *saved_step(3, "params", "optimizer"),
        "bert/checkpoints/2/*",
        *inside("fasttext", *RECORDS, "checkpoint.npz"),
        *inside("flair", *RECORDS, "*.checkpoint", "*.pt", "*ward.json"),
    ],
}
DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "halved": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
}
CASES = [(state, kind, damage) for state in KINDS for kind in KINDS[state] for damage in DAMAGE]
SAMPLE = random.Random(0).sample(CASES, 10)

# These hold times, random names or paths, and so differ between any two runs.
UNREPEATABLE = ["*stage.json", "inputs.json", ".lock", "old/*", "bert/*/*", "bert/metrics.jsonl"]
UNREPEATABLE += ["*/timing.json", "run.log", "last-round/*"]
# Only training can write these, and no result depends on them. The card is the user's to edit.
FOR_THE_USER = [
    *["bert/held_out.jsonl", "*/README.md", "flair/*ward.json", "fasttext/*.vec"],
    *["bpemb/*.bin", "*.npy", "fasttext/stats.json", "bpemb/*/stats.json"],
]
# The commands that read a folder.
USES = {
    "bert/": ("export", "--output"),
    "fasttext/": ("predict", "stacked", "ner", "Ane Bilbora etorri da."),
    "flair/": ("predict", "stacked", "ner", "Ane Bilbora etorri da."),
    "results/stacked/": ("predict", "stacked", "ner", "Ane Bilbora etorri da."),
    "bpemb/": ("predict", "bpemb", "ner", "Ane Bilbora etorri da."),
    "results/bert/": ("predict", "bert", "ner", "Ane Bilbora etorri da."),
    "results/": ("predict", "vote", "ner", "Ane Bilbora etorri da."),
    "tasks/": ("predict", "vote", "ner", "Ane Bilbora etorri da."),
}
SMALLER = [
    *["tasks.topic=null", "systems.tfidf=null", "systems.bpemb.tasks=[ner]"],
    *["bert.checkpoint.every_steps=2", "flair.checkpoint_minutes=1e-9"],
]
SMALLER += ["vocab.lossless=false"]  # the stored config has too few pieces for the bytes
# What is logged when training starts from nothing.
FRESH_START = re.compile(r"parameters in \w+, starting|epoch 1 of|forward: split 1 of")


def pytest_generate_tests(metafunc):
    if "damage" in metafunc.fixturenames:
        cases = CASES if metafunc.config.getoption("--all-damage") else SAMPLE
        metafunc.parametrize(("state", "kind", "damage"), cases)


class Study(NamedTuple):
    folder: object
    answers: dict

    @property
    def run(self):
        return self.folder / "finished"

    def call(self, name, *arguments):
        with pytest.MonkeyPatch.context() as patch:
            # The report shows timings, and is compared with an earlier one.
            patch.setattr(
                results, "read_timing", lambda f, read=results.read_timing: steady(read(f))
            )
            return command(name, self.folder / "finished.yaml", *arguments, "--set", *SMALLER)

    def reset(self, state):
        shutil.rmtree(self.run)
        shutil.copytree(self.folder / f"as-{state}", self.run)

    def use(self, name, *arguments):
        """The outcome, with an export's files in place of what it prints."""
        if name != "export":
            return self.call(name, *arguments)
        shutil.rmtree(target := self.folder / "exported", ignore_errors=True)
        outcome = self.call(name, *arguments, target)
        return outcome if outcome.status else outcome._replace(out=contents(target))

    def undamaged_answer(self, use):
        if use not in self.answers:
            self.reset("finished")
            self.answers[use] = self.use(*use)
            assert self.answers[use].status == 0
        return self.answers[use].out

    def follow(self, message, stages):
        """Do what a refusal says."""
        named = re.search(r"`bert-flax run(?: CONFIG (\w+))?`", message)
        if re.search("remove that folder|Move it away|Remove /", message):
            inner = r"(results/\S+/seed-\d|bpemb/\w+|\w+)"
            shutil.rmtree(re.search(f"{re.escape(str(self.run))}/{inner}", message)[0])
        else:
            assert named or "--force" in message, f"no remedy in: {message}"
        stages = [named[1]] if named and named[1] else stages
        outcome = self.call("run", *stages, *["--force"] * ("--force" in message))
        assert outcome.status == 0, (message, outcome.err)


def steady(timing):
    return Timing(*(1 for _ in timing))


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def matches(name, patterns):
    return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)


def contents(folder):
    kept = (name for name in names(folder) if not matches(name, UNREPEATABLE))
    return {name: (folder / name).read_bytes() for name in kept}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    from classic_embeddings.flair.train import LanguageModelTrainer

    study = Study(tmp_path_factory.mktemp("damage"), {})
    for path in (ROOT / "tests/stored/1").glob("*.*"):  # the config and its inputs
        shutil.copy(path, study.folder)
    assert study.call("run", "bert", "--until-step", 3).status == 0
    for stage, stops in (
        ("fasttext", [(checkpoint, "save")]),
        (
            "flair",
            [(LanguageModelTrainer, "_finish"), (LanguageModelTrainer, "_save")],
        ),  # in the second direction
    ):
        for owner, name in stops:
            with stopping_after(owner, name):
                assert study.call("run", stage).status == 130
    shutil.copytree(study.run, study.folder / "as-paused")
    outcome = study.call("run")
    assert outcome.status == 0 and outcome.err.count("resuming") == 3, outcome.err
    shutil.copytree(study.run, study.folder / "as-finished")
    return study


def test_the_kinds_cover_every_file(study):
    def kind_of(name):
        """The same in any checkpoint, any task and any system's result."""
        name = re.sub(r"checkpoints/\d+/(params|optimizer)?", "checkpoints/", name)
        return re.sub(r"^results/\w+", "results", name)

    patterns = [kind_of(kind) for kinds in KINDS.values() for kind in kinds if "/[" not in kind]
    for state, kinds in KINDS.items():
        found = names(study.folder / f"as-{state}")
        unknown = [name for name in found if not matches(kind_of(name), patterns)]
        assert unknown == ["run.log"]  # which nothing reads
        assert not [kind for kind in kinds if not fnmatch.filter(found, kind)]


def test_a_new_run_has_every_field_that_the_last_release_wrote(study):
    def fields(path):
        text, found = path.read_text(), set()
        for value in text.splitlines() if path.suffix == ".jsonl" else [text]:
            json.loads(value, object_hook=found.update)
        return found

    old, new = ROOT / "tests/stored/2/finished", study.folder / "as-finished"
    patterns = "*/stats.json", "bert/*.jsonl", "export/*config.json", "results/*/ner/*/*.json*"
    paths = [path for pattern in patterns for path in old.glob(pattern)]
    assert len(paths) > 20
    of_a_linear_part = {"linear_weight", "dev_without_linear"}  # which this run does not have
    for path in (path for path in paths if "stage.json" not in path.name):
        assert fields(path) - of_a_linear_part <= fields(new / path.relative_to(old)), path


def test_damage(study, state, kind, damage):
    uses = (use for folder, use in USES.items() if kind.startswith(folder))
    use = next(uses, None) if state == "finished" else None
    answer = use and study.undamaged_answer(use)
    study.reset(state)
    found = fnmatch.filter(names(study.run), kind)
    victim = max(found, key=lambda name: (study.run / name).stat().st_size)
    DAMAGE[damage](study.run / victim)

    assert study.call("status").status == 0
    remedy = None
    if use and (outcome := study.use(*use)).status:
        remedy = refusal(outcome)
    elif use:
        assert outcome.out == answer

    # Of a paused run, only the model that is affected is trained to its end.
    top = victim.partition("/")[0]
    stages = [] if state == "finished" else [top if top in ("fasttext", "flair") else "export"]
    outcome = study.call("run", *stages)
    if state == "finished":
        assert not re.search("resuming|bert: step", outcome.err)
    if outcome.status:
        study.follow(refusal(outcome), stages)
    elif remedy and study.use(*use).status:
        study.follow(remedy, stages)
    assert not FRESH_START.search(outcome.err)
    if remedy:
        assert study.use(*use).out == answer

    expected, now = contents(study.folder / "as-finished"), contents(study.run)
    if stages:
        built = ("corpus/", "vocab/", "tokens/", "bert/", "export/") if "export" in stages else top
        expected = {name: data for name, data in expected.items() if name.startswith(built)}
        expected.pop("export/README.md", None)  # it has no scores yet
    else:
        assert set(now) <= set(expected)
    different = [name for name, data in expected.items() if now.get(name) != data]
    if different == [victim] and matches(victim, FOR_THE_USER):
        is_unreported = damage == "deleted" or stages or victim.endswith("/README.md")
        assert is_unreported or "has changed since it was written" in outcome.err
    else:
        assert not different
