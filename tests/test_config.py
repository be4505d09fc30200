import subprocess
import sys

import pytest
from toy import CONFIG, ROOT, command, refusal

from bert_flax.files import Path
from bert_flax.pretraining.config import BertConfig
from bert_flax.vocab.train import VocabConfig
from tasks.pipeline.loading import load_study
from tasks.pipeline.stage import settings_of


def load(path, *overrides):
    return load_study(Path(path), overrides)


def test_extends_merges_sections_and_each_path_starts_from_its_own_file(project, monkeypatch):
    child = project.folder / "deeper" / "child.yaml"
    child.parent.mkdir()
    child.write_text(
        "extends: ../toy.yaml\nlanguage: no\noutput: 2026-01-01\nsystems: null\n"
        "bert: {model: {hidden: 32}, phases: [{length: 8, steps: 1}]}\ntasks: {ner: {dev: dev.tsv}}"
    )
    monkeypatch.chdir(ROOT)
    study = load(child, "tasks.ner.test=mine.tsv", "bert.phases[0].steps=5", "seeds=2")
    assert (study.language, study.systems, study.seeds) == ("no", {}, 2)
    assert (study.bert.model.hidden, study.bert.model.layers, study.bert.steps) == (32, 1, 5)
    assert study.bert.optimizer.learning_rate == 0.01
    paths = [study.output, *study.tasks["ner"].paths().values()]
    expected = [
        child.parent / "2026-01-01",
        project.folder / "train.tsv",
        child.parent / "dev.tsv",
        ROOT / "mine.tsv",
    ]
    assert list(map(str, paths)) == list(map(str, expected))


def test_a_config_as_windows_saves_it(project):
    expected = load(project.config)
    project.config.write_bytes(("\ufeff" + CONFIG.replace("\n", "\r\n")).encode())
    assert load(project.config) == expected


def test_a_default_phase_can_be_changed(project):
    study = load(project.config, "bert=null", "bert={}", "bert.phases.1.accumulate=2")
    assert [(p.length, p.accumulate) for p in study.bert.schedule()] == [(128, 1), (512, 2)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "batch_size: 96",
            "batchsize: 64",
            "toy.yaml:11: bert.batchsize: unknown key. Did you mean `batch_size`?",
        ),
        ("vocab:", "Vocab:", "toy.yaml:8: Vocab: unknown key. Did you mean `vocab`?"),
        ("epochs: 1", "epoch: 1", "systems.bert.epoch: unknown key. Did you mean `epochs`?"),
        (
            "type: bert",
            "type: brt",
            "systems.bert.type: there is no system `brt`. Did you mean `bert`?",
        ),
        ("epochs: 1", "tasks: [nerc]", "Did you mean `ner`?"),
        ("heads: 2", "heads: 3", "toy.yaml:10: bert.model.heads: 3 heads do not divide"),
        (
            "length: 64",
            "length: 128",
            "toy.yaml:14: bert.phases.1.length: over bert.model.positions",
        ),
        ("length: 64", "length: 16", "longer than the one before"),
        ("log_every: 1", "accumulate: 3", "bert.accumulate: 3 does not divide"),
        ("size: 400", "size: many", "vocab.size: expected a valid integer"),
        ("seeds: 1", "seeds: true", "seeds: true is not a value"),
        ("1e-2", ".nan", "bert.optimizer.learning_rate"),
        ("language: eu", "", "language: this key is required"),
        ("language: eu", "language: Basque", "ISO 639"),
        ("vocab: {size: 400, lossless: false}", "", "bert: this needs a `vocab` section"),
        (
            "{size: 400, lossless: false}",
            "",
            "vocab: expected keys and values ({} for the defaults)",
        ),
        ("name: news", "name: ../news", "corpus.sources.0.name"),
        ("news.jsonl", "news.jsonl, encoding: klingon", "unknown encoding"),
        ("news.jsonl", "nwes.jsonl", "`news` finds no file"),
        ("test.tsv", "tset.tsv", "tasks.ner.test: there is no file"),
        ("test.tsv", "news.jsonl", "news.jsonl cannot be scored"),
        ("epochs: 1", "model: ./absent", "absent is not a transformers folder"),
        ("output: run", "output: toy.yaml/run", "output: "),
        ("seeds: 1", "seeds: 1\nseeds: 2", "toy.yaml:23: not valid YAML: found duplicate key"),
        ("  held_out", "\theld_out", "toy.yaml:6: not valid YAML"),
        ("seeds: 1", "seeds: " + "[" * 5000, "not valid YAML"),
        ("seeds: 1", "extends: toy.yaml", "goes round in a circle"),
        ("seeds: 1", "extends: absent.yaml", "absent.yaml does not exist"),
        (CONFIG, "", "`key: value` lines"),
    ],
    ids=range(29),
)
def test_mistakes_are_named_before_any_work(project, old, new, message):
    project.config.write_text(CONFIG.replace(old, new))
    assert message in project.refuse("run")
    assert not (project.folder / "run").exists()


def test_aliases_cannot_blow_up(project):
    levels = ", ".join(f"k{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 30))
    project.config.write_text(CONFIG.replace("seeds: 1", f"seeds: {{k0: &a0 x, {levels}}}"))
    assert len(project.refuse("run")) < 2000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ["--set", "bert.model.layer=2"],
            "--set: bert.model.layer: unknown key. Did you mean `layers`?",
        ),
        (["--set", "seeds"], "expected KEY=VALUE"),
        (["--set", "bert.phases.5.steps=1"], "a number below 2"),
        (["--set", "seeds=1", "corpos"], "Did you mean `corpus`?"),
        (["--set", "systems=null", "--force", "evaluate"], "needs a `systems` section"),
        (["corpus", "--until-step", "3"], "does not pre-train"),
    ],
)
def test_mistakes_on_the_command_line(project, arguments, message):
    assert message in project.refuse("run", *arguments)


def test_a_missing_config(tmp_path):
    assert "does not exist" in refusal(command("run", tmp_path / "absent.yaml"))


def test_every_shipped_config_loads_and_the_papers_is_the_default():
    for path in (ROOT / "configs").rglob("*.yaml"):
        assert load(path).systems
    paper = load(ROOT / "configs/basque/paper.yaml")
    assert paper.vocab == VocabConfig(lossless=False) and paper.seeds == 5
    assert settings_of("bert", paper.bert) == settings_of("bert", BertConfig())


def test_null_removes_a_key_at_any_depth(project):
    more = "more_tests: {news: a.tsv, wiki: b.tsv}, columns: {label: 2}"
    project.config.write_text(CONFIG.replace("kind: entities", f"kind: entities, {more}"))
    child = project.folder / "child.yaml"
    child.write_text("extends: toy.yaml\ntasks: {ner: {more_tests: {news: null, never: null}}}")
    for study in (load(child), load(project.config, "tasks.ner.more_tests.news=null")):
        assert list(study.tasks["ner"].more_tests) == ["wiki"]
    assert load(child, "tasks.ner.columns.label=null").tasks["ner"].columns.label is None


def test_null_switches_off_a_recipes_value(project):
    fast = ["bert.recipe=fast", "bert.optimizer.decay_steps=3"]
    study = load(project.config, *fast)
    assert study.bert.model.local_attention and study.systems["bert"].dropout
    off = ["bert.model.local_attention=null", "bert.optimizer.decay_steps=null"]
    study = load(project.config, *fast, *off, "systems.bert={dropout: null, crf: null}")
    assert (study.bert.model.local_attention, study.bert.optimizer.decay_steps) == (None, None)
    system = study.systems["bert"]
    assert (system.dropout, system.crf, system.linear) == (None, False, True)
    # Where a file has set the key, `null` only takes that back.
    study = load(project.config, *fast, "bert.optimizer.learning_rate=null")
    assert study.bert.optimizer.learning_rate == 0.006


def test_the_plans_advice_makes_nothing_stale():
    paper = ROOT / "configs/basque/paper.yaml"
    lighter = load(paper, "bert.phases.1.accumulate=2", "bert.remat=true")
    assert settings_of("bert", lighter.bert) == settings_of("bert", load(paper).bert)


def test_help_and_imports_start_neither_jax_nor_pytorch():
    program = """
import sys, contextlib, bert_flax, classic_embeddings, tasks.cli
with contextlib.suppress(SystemExit):
    tasks.cli.main(["--help"])
assert not {"jax", "torch"} & set(sys.modules)
"""
    assert "quickstart" in subprocess.check_output([sys.executable, "-c", program], text=True)
