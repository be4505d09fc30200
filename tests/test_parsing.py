"""A treebank through the command: every system that can parse, taught, bundled and served."""

import json
import pathlib
import subprocess

import pytest
import transformers
from served import serving
from toy import COMMAND, command, refusal
from toy_treebank import conllu
from udtools import udeval

import tasks
from tasks.kinds import KINDS
from tasks.kinds.trees import MOST_WORDS, tree_fault

CONFIG = """\
language: es
output: parsing
corpus:
  sources: [{name: text, path: text.txt, documents: line}]
  held_out: 0.05
tasks:
  trees: {kind: treebank, train: es-train.conllu, test: es-test.conllu,
          cross_fit: false, augment: false}
systems:
  bert: {type: bert, model: run/export, epochs: 12, learning_rate: 1e-2, length: 32, dropout: 0}
  perceptron: {type: perceptron, epochs: 3}
  majority: {type: majority}
  vote: {type: ensemble, of: [bert, perceptron]}
  small: {type: bert, teacher: perceptron, model: run/export, teacher_words: 1500, epochs: 9,
          learning_rate: 1e-2, length: 32, dropout: 0, best_epoch: false}
seeds: 1
"""
SYSTEMS = ("bert", "perceptron", "majority", "vote", "small")
RAW = "Marta cuidó los museos del maestro.  Luis\tmira el río. ¿Y 😀?"


@pytest.fixture(scope="module")
def parsed(trained, tmp_path_factory):
    project = trained.copy(tmp_path_factory.mktemp("parsing"))
    project.config.write_text(CONFIG)
    for split, size in (("train", 120), ("test", 30)):
        (project.folder / f"es-{split}.conllu").write_text(conllu(size, split))
    lines = [line[9:] for line in conllu(600, "text").split("\n") if line.startswith("# text")]
    (project.folder / "text.txt").write_text("\n".join(lines))
    project.succeed("run")
    runs = json.loads((project.folder / "parsing/results.json").read_text())["runs"]
    project.scores = {run["system"]: run["test"] for run in runs}
    return project


def assert_valid(path):
    """Level 2 is the format. Those above it check the annotation against a language's rules."""
    validator = pathlib.Path(COMMAND).with_name("udvalidate")
    done = subprocess.run([validator, "--lang", "es", "--level", "2", path], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_every_system_learns_the_grammar(parsed):
    assert 20 < parsed.scores["majority"]["las"] < 60
    for system in ("bert", "perceptron", "vote", "small"):
        scores = parsed.scores[system]
        assert min(scores[name] for name in ("upos", "feats", "lemmas", "las")) > 80, system
    assert "LAS" in (parsed.folder / "parsing/report.md").read_text()


@pytest.mark.parametrize("system", SYSTEMS)
def test_its_conllu_has_the_runs_scores_by_uds_scorer(parsed, system, tmp_path):
    gold, written = parsed.folder / "es-test.conllu", tmp_path / "written.conllu"
    flags = "--file", gold, "--to", "conllu"
    written.write_text(parsed.succeed("predict", system, "trees", *flags).out)
    official = udeval.evaluate(*(udeval.load_conllu_file(str(path)) for path in (gold, written)))
    for metric, name in {"upos": "UPOS", "lemmas": "Lemmas", "las": "LAS"}.items():
        assert parsed.scores[system][metric] == pytest.approx(100 * official[name].f1)
    assert "# sent_id = s29" in written.read_text()
    if system == "bert":
        assert_valid(written)


@pytest.mark.parametrize("system", ["bert", "perceptron"])
def test_raw_text_becomes_valid_conllu_with_its_multiword_tokens(parsed, system, tmp_path):
    written = parsed.succeed("predict", system, "trees", RAW, "del", "--to", "conllu").out
    assert "# text = Marta cuidó los museos del maestro.\n" in written
    assert "\n5-6\tdel\t_" in written and "\n5\tde\tde\tADP" in written
    (path := tmp_path / "written.conllu").write_text(written)
    assert_valid(path)


@pytest.mark.parametrize("system", ["bert", "perceptron"])
def test_a_sentence_longer_than_the_positions_is_one_tree(parsed, system):
    predictor = tasks.predictor(parsed.config, system, "trees")
    words = ["Ana", "mira", "el", "x" * 500, "de", "el", "gato"] * 30
    (record,) = predictor([words])
    assert record["tokens"] == words and len(record["heads"]) == len(words)
    assert not tree_fault(record["heads"]) and record["deprels"].count("root") == 1
    text = "el " * (MOST_WORDS + 1)
    outcome = parsed.succeed("predict", system, "trees", text)
    assert "Item 1: this sentence has 2,001" in outcome.err and not outcome.out


@pytest.mark.parametrize("system", ["bert", "perceptron"])
def test_a_bundle_parses_as_the_run_does(parsed, system, tmp_path):
    for name in ("float32", "int8"):
        tasks.bundle(parsed.config, system, "trees", tmp_path / name, int8=name == "int8")
    items = [RAW, ["el", "gato"] * 40]
    expected = tasks.predictor(parsed.config, system, "trees")(items)
    for ours, theirs in zip(tasks.predictor(tmp_path / "float32")(items), expected, strict=True):
        for key in ("score", "arc_scores"):
            assert ours.pop(key) == pytest.approx(theirs.pop(key), abs=1e-3)
        assert ours == theirs
    table = command("predict", tmp_path / "int8", "Ana mira el gato.", "--to", "csv").out
    assert ",2,mira,mirar,VERB,Tense=Pres,0,root," in table
    with serving(tasks.predictor(tmp_path / "int8")) as client:
        answer = client.post("/predict", json={"texts": [RAW]}).json()
        schema = KINDS["treebank"].record_schema
        records = answer["predictions"]
        dumped = [schema(**record).model_dump(exclude_unset=True) for record in records]
        assert records and dumped == records
        assert "TreePredictions" in client.get("/openapi.json").text


def test_transformers_loads_a_parser_as_a_tagger(parsed):
    folder = parsed.folder / "parsing/results/bert/trees/seed-0/model"
    tagger = transformers.pipeline("token-classification", str(folder))
    tags = {piece["start"]: piece["entity"] for piece in reversed(tagger("Ana mira el gato"))}
    assert tags[0] == "PROPN" and {"VERB", "DET", "NOUN"} < set(tags.values())
    assert "Encoder alone" in (folder / "README.md").read_text()


def test_another_parsers_file_is_a_row(parsed, tmp_path):
    project = parsed.copy(tmp_path)
    flags = "--file", tmp_path / "es-test.conllu", "--to", "conllu"
    (path := tmp_path / "a.conllu").write_text(
        project.succeed("predict", "majority", "trees", *flags).out
    )
    theirs = f"systems.theirs={{type: predictions, files: {{trees: {path}}}}}"
    runs = tasks.run(project.config, "evaluate", settings=[theirs])
    assert [run["test"] for run in runs if run["system"] == "theirs"] == [parsed.scores["majority"]]


def test_entities_have_no_column_in_conllu(project):
    settings = "--set", "systems.bert=null", "systems.m.type=majority"
    project.succeed("run", "evaluate", *settings)
    outcome = project.call("predict", "m", "ner", "Kaixo", "--to", "conllu", *settings)
    assert "Use --to conll" in refusal(outcome)
