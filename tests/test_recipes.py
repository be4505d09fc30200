"""The recipes' presets, counted embeddings, and the tasks' text in the corpus."""

import json

import numpy as np
import pytest
import transformers
from scipy import sparse
from toy import ROOT, SAMPLE

from bert_flax.data import cooccurrence
from bert_flax.files import Path
from bert_flax.pretraining.config import BertConfig
from tasks.data.task import Task
from tasks.pipeline.stage import settings_of
from tasks.systems.encoder import BertSystem
from tasks.systems.system import Workspace

STORED = Path(ROOT / "tests/stored/2/finished")


def test_paper_is_the_default_and_any_key_overrides_a_recipe():
    assert BertConfig(recipe="paper") == BertConfig()
    assert BertConfig().model.type == "bert" and BertConfig().embeddings == "random"
    fast = BertConfig(recipe="fast", model={"hidden": 96}, optimizer={"learning_rate": 0.5})
    assert (fast.model.type, fast.model.hidden) == ("modernbert", 96)
    assert (fast.optimizer.type, fast.optimizer.learning_rate) == ("muon", 0.5)
    assert BertConfig(recipe="fast", model={"type": "bert"}).model.type == "bert"
    adapt = BertConfig(recipe="adapt", init="someone/model")
    assert (adapt.init.model, adapt.init.vocabulary) == ("someone/model", "trim")


def test_a_recipe_is_the_same_run_as_its_values_written_out():
    named = BertConfig(recipe="fast", phases=[{"length": 64, "steps": 300}])
    written = BertConfig(**named.model_dump())
    assert written.recipe == "paper"
    assert settings_of("bert", written) == settings_of("bert", named) | {"bert.recipe": "paper"}


def test_only_this_runs_model_inherits_the_recipe_for_fine_tuning():
    own = BertConfig(recipe="fast")
    ours = BertSystem(type="bert", crf=False).with_preset(own)
    assert (ours.recipe, ours.crf, ours.linear) == ("fast", False, True)
    theirs = BertSystem(type="bert", model="someone/model")
    assert settings_of("s", theirs.with_preset(own)) == settings_of("s", theirs.with_preset(None))


@pytest.mark.parametrize("settings", [{}, {"steps": 40}, {"recipe": "fast"}, {"epochs": 2}])
def test_the_recorded_settings_are_those_in_use(settings):
    task = Task.open(STORED / "tasks/topic")
    system = BertSystem(type="bert", model=str(STORED / "export"), **settings).with_preset(None)
    recipe = system.training(task, Workspace(STORED)).recipe
    recorded = system.resolve(task.kind).recorded()
    assert recorded["epochs"] in (None, recipe.epochs)
    assert recorded["learning_rate"] in (None, [recipe.learning_rate])
    assert (recorded["batch_size"], recorded["warmup"]) == (recipe.batch_size, recipe.warmup)
    assert system.describe(task).settings["epochs"] == recipe.epochs


def test_the_fast_rate_follows_the_width_wherever_the_model_is_from():
    task = Task.open(STORED / "tasks/topic")
    own = BertConfig(recipe="fast", model={"hidden": 8, "heads": 2})
    warm = BertConfig(recipe="fast", init="someone/model")
    systems = [
        BertSystem(type="bert").with_preset(own),
        BertSystem(type="bert").with_preset(warm),
        BertSystem(type="bert", model=str(STORED / "export"), recipe="fast").with_preset(None),
    ]
    recipes = [system.training(task, Workspace(STORED)).recipe for system in systems]
    assert [recipe.learning_rate for recipe in recipes] == [1e-3] * 3


def test_positive_pmi_is_its_definition():
    counts = np.random.default_rng(0).poisson(1, (7, 9)).astype(float)
    contexts = counts.sum(axis=0) ** 0.75
    ratio = counts / counts.sum(axis=1, keepdims=True) / (contexts / contexts.sum())
    expected = np.log(ratio.clip(min=1))
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    found = cooccurrence.positive_pmi(sparse.csr_array(counts)).toarray()
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("width", [16, 512])  # the second is more than there are pieces
def test_pieces_that_keep_the_same_company_start_together(tokenizer, width):
    rng, classes = np.random.default_rng(0), np.arange(tokenizer.size) % 4
    ids = 4 * rng.integers(tokenizer.size // 4, size=40_000) + np.arange(40_000) % 4
    vectors = cooccurrence.piece_vectors(ids, tokenizer, width, seed=0)
    np.testing.assert_allclose(np.square(vectors).mean(axis=1), 1, rtol=1e-4)
    centres = np.array([vectors[classes == one].mean(axis=0) for one in range(4)])
    assert ((vectors @ centres.T).argmax(axis=1) == classes).mean() > 0.99


def test_the_fast_recipe_runs_from_text_to_a_model_that_loads(project):
    (project.folder / "dev.tsv").write_text("Bai\tO\n\nAne\tB-PER\nbizi\tO\nda\tO\n")
    with open(project.folder / "train.tsv", "a") as file:
        file.write("\nBai\tO\n\nZebraz\tO\nbetetako\tO\netxea\tO\nda\tO\n")
    settings = ["bert.recipe=fast", "bert.phases=[{length: 16, steps: 3}]"]
    settings.append(f"tasks.ner.dev={project.folder}/dev.tsv")
    project.succeed("run", "--set", *settings, "corpus.task_text=[ner]")

    corpus = project.output / "corpus"
    added = "".join((corpus / split / "task-ner.txt").read_text() for split in ("train", "valid"))
    assert "Zebraz betetako etxea da" in added and "Bai" not in added.split("\n")
    assert project.rows()[0]["loss"] < np.log(400) - 0.3  # it knows which pieces are frequent
    fit = project.output / "results/bert/ner/seed-0"
    assert "linear_weight" in json.dumps(json.loads((fit / "scores.json").read_text()))
    stock = transformers.AutoModelForTokenClassification.from_pretrained(fit / "model")
    assert type(stock).__name__ == "ModernBertForTokenClassification"


def test_task_text_names_tasks_and_no_source_of_the_users(project):
    assert "list the tasks" in project.refuse("run", "--set", "corpus.task_text=true")
    assert "corpus.task_text" in project.refuse("run", "--set", "corpus.task_text=[pos]")
    clash = ["corpus.task_text=[ner]", "corpus.sources.0.name=Task-NER"]
    assert "two sources" in project.refuse("run", "--set", *clash)


def test_one_tasks_text_brings_in_no_short_test_item_of_another(project):
    with open(project.folder / "train.tsv", "a") as file:
        file.write("\nZebra\tO\ndator\tO\n\nOkapia\tO\ndator\tO\n")
    (project.folder / "pos.tsv").write_text("Zebra\tNOUN\ndator\tVERB\n\nBai\tINTJ\n")
    pos = f"{{kind: tagging, train: {SAMPLE}/pos/train.conllu, test: {project.folder}/pos.tsv}}"
    settings = [f"tasks.pos={pos}", f"tasks.ner.dev={SAMPLE}/ner/test.tsv"]
    project.succeed("run", "corpus", "--set", *settings, "corpus.task_text=[ner, pos]")
    corpus = project.output / "corpus"
    added = "".join((corpus / split / "task-ner.txt").read_text() for split in ("train", "valid"))
    assert "Okapia dator" in added and "Zebra dator" not in added
