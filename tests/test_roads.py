"""What `init` chooses for a text, some tasks and a budget, on machines whose speed is given."""

import dataclasses
import json
import math
import random
import re
import shutil

import jax
import numpy as np
import pytest
from toy import LAPTOP, SAMPLE, command, refusal

from bert_flax.files import Path
from bert_flax.interop.weights import export_model, load_pretrained
from bert_flax.model.blocks import Compute
from bert_flax.model.config import ModelConfig
from bert_flax.model.pretraining import PreTraining
from tasks.config import Study
from tasks.pipeline.loading import load_study
from tasks.planning import choose as rules
from tasks.planning import encoders
from tasks.planning.choose import Chooser
from tasks.planning.costs import Estimator
from tasks.planning.encoders import Familiarity, Public, measure_familiarity, public_model
from tasks.planning.folders import read_flags, read_task
from tasks.planning.machine import Machine, tpu_machine
from tasks.planning.sections import BEST, PUBLIC, STUDENT, Situation
from tasks.planning.survey import Text, survey
from tasks.planning.workload import Encoder, Workload

pytestmark = pytest.mark.usefixtures("offline_laptop")

TASKS = [f"{name}={SAMPLE / name}" for name in ("ner", "topic")]
KNOWN, NEW, UNSPELT = Familiarity(0.3, 0), Familiarity(0.95, 0), Familiarity(1, 0.6)
LARGE = "a/large"


@pytest.fixture(scope="module")
def found():
    tasks = {folder.name: read_task(folder) for folder in read_flags(TASKS)}
    return survey([Path(SAMPLE / "corpus")], "eu", {}), tasks


@pytest.fixture(scope="module")
def choose(found, tokenizer):
    """As if the sample were the start of so many words, beside a public model of BERT's size."""
    sources, tasks = found
    text = Text.joined([source.text for source in sources])
    work = Workload(text, {name: task for name, (_, task) in tasks.items()})

    def choose(hours, known, words=1e6, machine=LAPTOP, recipe=None):
        outside = {public_model(): Encoder(ModelConfig(), tokenizer, 250_000)} if known else {}
        if known == KNOWN:
            outside[LARGE] = Encoder(
                ModelConfig(layers=24, hidden=1024, heads=16), tokenizer, 250_000
            )
        sized = dataclasses.replace(work, text=text._replace(words=int(words)), outside=outside)
        entries = {name: entry for name, (entry, _) in tasks.items()}
        public = Public(public_model(), larger=LARGE, familiarity=known)
        situation = Situation("eu", sources, entries, sized, machine, "run", public)
        study = situation.study(Chooser(situation, hours, True).decide(recipe).choice)
        costs = Estimator(study, sized, machine).stages().values()
        assert max(cost.memory for cost in costs) <= machine.memory
        return study, sum(cost.seconds for cost in costs) / 3600

    return choose


@pytest.fixture
def public(tokenizer, offline_laptop):
    """A small model with every weight at 0, in the public model's place."""
    config = ModelConfig(layers=2, hidden=16, heads=2, positions=128)
    shapes = jax.eval_shape(PreTraining(config, Compute(), tokenizer.size).fresh, jax.random.key(0))
    params = jax.tree.map(lambda shape: np.zeros(shape.shape, shape.dtype), shapes)
    export_model(config, params, tokenizer, Path(public_model()))
    return public_model()


def init(*flags):
    tasks = (part for task in TASKS for part in ("--task", task))
    return command("init", SAMPLE / "corpus", "--language", "eu", *tasks, *flags)


def loaded(outcome, folder):
    """The config, and its comments as one line."""
    assert outcome.status == 0, outcome.err
    (folder / "mine.yaml").write_text(outcome.out)
    comments = " ".join(re.findall(r"^# +(.*)", outcome.out, re.M))
    return load_study(Path(folder / "mine.yaml")), comments


@pytest.mark.parametrize(
    ("hours", "known", "words", "machine", "recipe"),
    [
        (4, KNOWN, 1e6, LAPTOP, "fast"),
        (200, KNOWN, 1e6, LAPTOP, "adapt"),
        (4, NEW, 1e6, LAPTOP, "fast"),
        (4, UNSPELT, 1e6, LAPTOP, "fast"),
        (4, KNOWN, 1e6, dataclasses.replace(LAPTOP, memory=2e9), "fast"),
        (48, KNOWN, 3e8, tpu_machine("v3-8"), "fast"),
        (1, NEW, 5e6, tpu_machine("v3-8"), "adapt"),
    ],
)
def test_the_road_follows_from_the_language_the_text_and_the_machine(
    choose, hours, known, words, machine, recipe
):
    study, _ = choose(hours, known, words, machine)
    assert study.bert.recipe == recipe
    assert study.platform == machine.platform
    for phase in study.bert.schedule():
        phase.check_divides(machine.devices)


@pytest.mark.parametrize("seed", range(4))
def test_the_estimate_fills_the_budget(choose, seed):
    draw = random.Random(seed)
    hours, words = 0.2 * 100 ** draw.random(), 10 ** draw.uniform(5.7, 6.7)
    _, estimate = choose(hours, (KNOWN, NEW, None, KNOWN)[seed], words)
    assert estimate == pytest.approx(hours, rel=0.05)


def test_more_time_buys_a_larger_model_and_the_rival(choose):
    (short, _), (long, _) = choose(0.1, NEW, 5e6), choose(20, NEW, 5e6)
    assert long.bert.model.hidden > short.bert.model.hidden and long.seeds > 1
    assert PUBLIC not in short.systems
    rival = long.systems[PUBLIC]
    assert (rival.model, rival.recipe, rival.freeze_layers) == (public_model(), "adapt", None)
    assert long.systems[BEST].of == ("bert", PUBLIC, "perceptron", "svm")


def test_in_a_known_language_the_time_goes_first_to_more_of_a_larger_public_model(choose):
    studies = [choose(hours, KNOWN)[0] for hours in (0.08, 0.5, 2)]
    studies.append(choose(4, KNOWN, machine=tpu_machine("v3-8"))[0])
    fits = [study.systems[PUBLIC] for study in studies]
    trained = [(fit.keep_layers or 24) - (fit.freeze_layers or 0) for fit in fits]
    assert trained == sorted(trained) and (trained[0], trained[-1]) == (0, 24)
    assert (fits[0].model, fits[-1].model) == (public_model(), LARGE)
    assert not studies[0].bert and studies[-1].bert
    assert all(PUBLIC in study.systems[BEST].of for study in studies)


def test_more_time_buys_a_student_and_more_words_for_it(choose):
    studies = [choose(hours, KNOWN, 5e6)[0] for hours in (0.5, 8, 60)]
    assert STUDENT not in studies[0].systems
    fewer, more = (study.systems[STUDENT] for study in studies[1:])
    assert (more.teacher, more.layers, more.hidden) == (BEST, 3, 256)
    assert fewer.teacher_words < more.teacher_words


@pytest.mark.parametrize(("known", "teacher"), [(KNOWN, BEST), (NEW, None)])
def test_a_small_model_is_taught_by_a_public_model_that_knows_the_language(choose, known, teacher):
    study, _ = choose(20, known, 2e5, recipe="fast")
    student = study.systems.get(STUDENT)
    assert PUBLIC in study.systems and (student and student.teacher) == teacher
    assert not student or student.lineage().base_model == study.systems[PUBLIC].model


@pytest.mark.parametrize("gain", [1, 2])
def test_bfloat16_is_taken_only_where_it_is_faster(choose, gain):
    class Rounding(Machine):
        def rates(self, model, precision):
            return self.given._replace(flop=self.given.flop / (precision != "bfloat16" or gain))

    study, _ = choose(4, KNOWN, machine=Rounding(**vars(LAPTOP)))
    precisions = {one.precision for one in (study.bert, *map(study.systems.get, ("bert", PUBLIC)))}
    assert precisions == {"bfloat16" if gain > 1 else "auto"}


def test_offline_it_goes_from_scratch_and_holds_the_whole_comparison(tmp_path):
    study, comments = loaded(init("--hours", 0.2), tmp_path)
    assert study.bert.recipe == "fast" and "could not be downloaded" in comments
    assert list(study.systems) == ["bert", "perceptron", "svm", BEST, "majority"]
    assert study.corpus.guarded_tasks == study.corpus.task_text == ("ner", "topic")
    assert public_model() in refusal(init("--recipe", "adapt"))


def test_a_task_file_is_not_taken_as_text_too():
    outcome = command("init", SAMPLE / "topic", "--language", "eu", "--task", TASKS[1])
    assert "train.jsonl is among the files of the text" in refusal(outcome)


def test_a_budget_that_is_too_small_is_refused_with_one_that_does(tmp_path):
    least = re.search(r"would do is --hours ([\d.]+)\.$", refusal(init("--hours", 0.001)))[1]
    assert loaded(init("--hours", least), tmp_path)[0].bert
    assert "too little" in refusal(init("--hours", 0.7 * float(least)))


def test_it_adapts_a_model_that_knows_the_language(public, tmp_path, monkeypatch):
    monkeypatch.setattr(encoders, "measure_familiarity", lambda *_: KNOWN)
    study, comments = loaded(init("--hours", 1), tmp_path)
    assert study.bert.init.model == study.systems[PUBLIC].model == public
    assert "knows this language" in comments and not study.vocab
    assert "will probably not beat" not in comments

    halved = rules.adapting(2, True, [])._replace(upgrades=[])
    monkeypatch.setattr(rules, "adapting", lambda *_: halved)
    comments = loaded(init("--hours", 1, "--recipe", "adapt"), tmp_path)[1]
    assert "will probably not beat" in comments


def test_span_pairs_alone_get_no_student(public, tmp_path, monkeypatch):
    """A corpus has no marked spans for a teacher to label."""
    monkeypatch.setattr(encoders, "measure_familiarity", lambda *_: KNOWN)
    (folder := tmp_path / "spans").mkdir()
    for split in ("train", "test"):
        rows = ({"text": f"[Ane] {split} {n} [bera] da.", "label": "ab"[n % 2]} for n in range(30))
        (folder / f"{split}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    flags = "--language", "eu", "--hours", 1, "--task", f"spans:span_pair={folder}"
    study, _ = loaded(command("init", SAMPLE / "corpus", *flags), tmp_path)
    assert PUBLIC in study.systems and STUDENT not in study.systems


def test_with_a_tpu_named_this_machine_is_not_timed(tmp_path, monkeypatch):
    monkeypatch.delattr("tasks.planning.machine.this_machine")
    monkeypatch.setattr("tasks.pipeline.loading.with_recorded_values", Study.model_validate)
    assert "--output gs://" in refusal(init("--tpu", "v3-8"))
    assert "--output gs://" in refusal(init("--tpu", "v3-8", "--output", "runs/eu"))
    flags = "--tpu", "V3-8", "--recipe", "paper", "--output", "gs://bucket/run"
    study, comments = loaded(init(*flags), tmp_path)
    assert str(study.output) == "gs://bucket/run"
    assert study.platform == "tpu" and study.bert.layout == "pairs" and "a guess" in comments
    assert "v3-8" in refusal(init("--tpu", "v3"))


def test_a_config_that_was_sized_for_a_gpu_refuses_a_cpu(tmp_path, monkeypatch):
    gpu = dataclasses.replace(LAPTOP, platform="gpu")
    monkeypatch.setattr("tasks.planning.machine.this_machine", lambda: gpu)
    config = tmp_path / "gpu.yaml"
    config.write_text(init("--recipe", "fast", "--output", tmp_path / "elsewhere").out)
    assert load_study(Path(config)).output == tmp_path / "elsewhere"
    said = refusal(command("run", config))
    assert "choose a runtime with a GPU" in said and "--set platform=cpu" in said


def test_familiarity_is_a_loss_over_that_of_guessing_by_frequency(public, found):
    model, sentences = load_pretrained(public), [s for one in found[0] for s in one.text.sentences]
    counts = np.bincount(np.concatenate(model.tokenizer.encode(sentences)), minlength=400)
    shares = (counts + 0.01) / counts.sum()
    entropy = -(shares * np.log(shares)).sum()
    uniform = measure_familiarity(model, sentences)
    assert uniform.relative_loss == pytest.approx(math.log(len(counts)) / entropy, rel=0.05)

    model.params["mlm"]["bias"] = np.log(shares).astype(np.float32)
    assert measure_familiarity(model, sentences).relative_loss == pytest.approx(1, abs=0.01)
    assert uniform.unknown < 0.01 < 0.4 < measure_familiarity(model, ["ᱥᱟᱱᱛᱟᱲᱤ ᱯᱟᱹᱨᱥᱤ"] * 9).unknown


def test_plan_agrees_with_init(tmp_path):
    _, comments = loaded(init("--hours", 0.1), tmp_path)
    plan = json.loads(command("plan", tmp_path / "mine.yaml", "--json").out)
    assert f"takes about {60 * plan['hours']:.0f} min" in comments


def test_a_text_may_be_called_as_a_tasks_source_is(tmp_path):
    text = shutil.copytree(SAMPLE / "corpus", tmp_path / "task-ner")
    outcome = command("init", text, "--language", "eu", "--task", TASKS[0])
    assert outcome.status == 0 and "{name: task-ner_2," in outcome.out


def test_one_small_file_for_each_task_is_enough(tmp_path):
    files = f"ner={SAMPLE}/ner/train.tsv", f"topic={SAMPLE}/topic/train.jsonl"
    flags = [part for file in files for part in ("--task", file)]
    study, _ = loaded(command("init", SAMPLE / "corpus", "--language", "eu", *flags), tmp_path)
    assert [task.folds for task in study.tasks.values()] == [5, 5]
