"""The weekly loop: one bundle for all tasks, what to label next, and a further round."""

import collections
import csv
import dataclasses
import io
import json
import shutil
import subprocess
import sys
import tracemalloc
import zipfile
from xml.etree import ElementTree

import pytest
from served import serving, stand_in
from test_bundles import assert_same
from test_frozen_layers import source  # noqa: F401
from toy import SAMPLE, command, refusal

import tasks
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.fields import Columns
from tasks.data.read import read_examples
from tasks.inference.onnx_session import FrozenSession
from tasks.inference.predictor import Predictors
from tasks.inference.suggesting import suggestions
from tasks.kinds import KINDS

CONFIG = f"""\
language: eu
output: run
tasks:
  ner: {{kind: entities, train: {SAMPLE}/ner/train.tsv, names: names.csv}}
  topic: {{kind: classification, train: {SAMPLE}/topic/train.jsonl, cross_fit: false}}
systems:
  perceptron: {{type: perceptron, epochs: 4}}
  svm: {{type: svm, strengths: [1]}}
  majority: {{type: majority}}
seeds: 1
"""
ARTICLES = [
    {"id": 7, "url": "=a", "text": "😀 Ane Goñi Iruñean bizi da. Zerua  urdina da gaur."},
    {"id": 8, "url": "b", "text": "Realak Anoetan irabazi du."},
]


@pytest.fixture(scope="module")
def newsroom(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loop")
    (folder / "c.yaml").write_text(CONFIG)
    (folder / "names.csv").write_text("Name;Type\nZerua urdina;org\nAnoetan;O\n")
    tasks.run(folder / "c.yaml", "evaluate")
    assert command("bundle", folder / "c.yaml", "--output", folder / "all").status == 0
    (folder / "names.csv").rename(folder / "moved.csv")
    (folder / "archive/2024").mkdir(parents=True)
    (folder / "archive/2024/a.jsonl").write_text("\n".join(map(json.dumps, ARTICLES)))
    return folder / "all"


def records(*arguments):
    outcome = command(*arguments)
    assert outcome.status == 0, outcome.err
    return list(map(json.loads, outcome.out.splitlines()))


def test_one_bundle_answers_for_each_task_with_ids_and_positions(newsroom):
    archive = newsroom.parent / "archive"
    answers = records("predict", newsroom, "--file", archive, "--keep", "id,url")
    places = [(answer["index"], answer["task"], answer["id"]) for answer in answers]
    assert places == [(0, "ner", 7)] * 2 + [(0, "topic", 7), (1, "ner", 8), (1, "topic", 8)]
    assert {answer["file"] for answer in answers} == {"2024/a.jsonl"}
    assert ARTICLES[0]["text"][answers[1]["char_start"] : answers[1]["char_end"]].startswith(
        "Zerua"
    )
    for answer in answers:
        del answer["file"]
    assert tasks.predictor(newsroom)(ARTICLES, keep=["id", "url"]) == answers
    with serving(tasks.predictor(newsroom)) as client:
        request = {"texts": ARTICLES, "keep": ["id", "url"]}
        assert client.post("/predict", json=request).json()["predictions"] == answers
        topics = client.post("/predict", json=request | {"task": "topic"}).json()["predictions"]
        assert topics == [answers[2], answers[4]]
        assert client.post("/predict", json=request | {"task": "pos"}).status_code == 422
        assert list(client.get("/model").json()["tasks"]) == ["ner", "topic"]
        assert client.get("/openapi.json").status_code == 200


def test_a_table_keeps_its_columns_and_a_wrong_flag_is_refused(newsroom, tmp_path):
    with (path := tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("ID", "url", "text"), *(row.values() for row in ARTICLES)])
    flags = ["predict", newsroom, "--file", path]
    table = command(*flags, "--keep", "id,url", "--task", "ner", "--to", "csv").out
    first, *_, last = csv.DictReader(io.StringIO(table))
    assert (first["id"], first["url"], last["id"]) == ("7", "'=a", "8")
    assert "Did you mean `url`" in refusal(command(*flags, "--keep", "urls"))
    assert "`score` cannot be kept" in refusal(command(*flags, "--keep", "score"))
    assert "--task ner" in refusal(command(*flags, "--to", "csv"))
    assert "no task `pos`" in refusal(command(*flags, "--task", "pos"))
    assert "only a text" in refusal(command("predict", newsroom, "Kaixo", "--keep", "id"))


def test_a_folder_may_have_any_file_that_a_corpus_may(newsroom, tmp_path):
    body = "Realak Anoetan irabazi du, eta zaleak oso pozik daude aurtengo denboraldiarekin."
    (tmp_path / "a.html").write_text(f"<html><body><article><p>{body}</p></article></body></html>")
    (tmp_path / "b.jsonl").write_text(json.dumps({"id": 1, "body": body}))
    (tmp_path / "c.txt").write_text(body)
    answers = records("predict", newsroom, "--task", "topic", "--file", tmp_path)
    assert [answer["text"] for answer in answers] == [body] * 3


def test_names_override_the_model_from_inside_the_bundle(newsroom):
    label = tasks.predictor(newsroom, task="ner")
    for text in ("Gaur Zerua urdina ikusi dut Anoetan.", "gaur zerua urdína ikusi dut anoetan."):
        (record,) = label([text])
        assert record["tags"][1:3] == ["B-ORG", "I-ORG"] and record["tags"][5] == "O"
        assert [e["score"] for e in record["entities"] if e["start"] == 1] == [1]
    (record,) = label(["Gaur zerua urdina da."])
    assert 1 not in [entity["score"] for entity in record["entities"]]


@pytest.mark.parametrize("form", ["label-studio", "doccano"])
@pytest.mark.parametrize(("task", "kind"), [("ner", "entities"), ("topic", "classification")])
def test_what_goes_out_for_correction_comes_back_the_same(newsroom, tmp_path, form, task, kind):
    archive = newsroom.parent / "archive"
    outcome = command("predict", newsroom, "--task", task, "--file", archive, "--to", form)
    exported = outcome.out.replace('"predictions"', '"annotations"')  # as if accepted
    (path := tmp_path / "export.json").write_text(exported)
    answers = tasks.predictor(newsroom, task=task)(ARTICLES)
    examples = read_examples(Path(path), KINDS[kind])
    if task == "topic":
        assert [labels[0] for _, labels in examples] == [answer["label"] for answer in answers]
    else:
        tags = [tag for _, labels in examples for tag in labels]
        assert len(examples) == 2 and tags == [tag for answer in answers for tag in answer["tags"]]
    if form == "label-studio":
        config = (newsroom / "models" / task / "label-studio.xml").read_text()
        assert config in outcome.err and ElementTree.fromstring(config)[0].get("name") == "label"


def test_suggest_takes_new_doubtful_sentences_each_once(newsroom, tmp_path):
    known = [
        " ".join(words)
        for words, _ in read_examples(Path(SAMPLE / "ner/train.tsv"), KINDS["entities"])
    ]
    (path := tmp_path / "a.txt").write_text("\n".join(known).replace(" .", ".").upper())
    flags = ["suggest", newsroom, "--task", "ner", "--file", tmp_path, "--count"]
    assert records(*flags, 5) == []
    for name in ("a.jsonl", "b.jsonl"):
        shutil.copy(SAMPLE / "corpus/news.jsonl", tmp_path / name)
    chosen = records(*flags, 20)
    assert len({record["text"] for record in chosen}) == 20
    everything = tasks.predictor(newsroom, task="ner")
    scores = sorted(record["score"] for record in everything(everything.items_in(tmp_path / name)))
    assert max(record["score"] for record in chosen) < scores[len(scores) // 2]
    for item in json.loads(command(*flags, 20, "--to", "label-studio").out):
        for value in (result["value"] for result in item["predictions"][0]["result"]):
            assert item["data"]["text"][value["start"] : value["end"]] == value["text"]
    assert "several tasks" in refusal(command("suggest", newsroom, "--file", path, "--count", 1))


def test_suggest_needs_no_more_memory_for_a_larger_archive():
    predictor = stand_in("classification")
    predictor.model.batches = collections.deque(maxlen=1)

    def peak(count):
        batches = ([*predictor.units(f"text number {n}", n)] for n in range(count))
        tracemalloc.start()
        assert len(suggestions(predictor, batches, 5)) == 5
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(100)
    assert peak(1500) < 1.5 * peak(300)


def test_the_wheel_is_all_of_bert_flax_that_a_colleague_needs(newsroom, tmp_path):
    (wheel,) = newsroom.glob("*.whl")
    assert wheel.name in (newsroom / "Dockerfile").read_text()
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index"]
    subprocess.run([*install, "--no-compile", "--target", tmp_path, wheel], check=True)
    script = "import tasks, sys; print(tasks.__file__, len(tasks.predictor(sys.argv[1])('Kaixo')))"
    printed = subprocess.check_output([sys.executable, "-c", script, newsroom], cwd=tmp_path)
    assert printed.decode().split() == [str(tmp_path / "tasks/__init__.py"), "2"]
    with zipfile.ZipFile(wheel) as archive:
        (about,) = (name for name in archive.namelist() if name.endswith("METADATA"))
        assert b"Requires-Dist: onnxruntime" in archive.read(about)
        assert b"Requires-Dist: jax>" not in archive.read(about)


@pytest.mark.parametrize("int8", [False, True])
def test_frozen_layers_are_stored_once_and_run_once(source, tmp_path, monkeypatch, int8):  # noqa: F811
    task = f"train: {SAMPLE}/ner/train.tsv, augment: false, cross_fit: false"
    (config := tmp_path / "c.yaml").write_text(
        f"language: eu\noutput: run\nseeds: 1\n"
        f"tasks: {{ner: {{kind: entities, {task}}}, tags: {{kind: tagging, {task}}}}}\n"
        f"systems: {{s: {{type: bert, model: {source}, freeze_layers: 2, epochs: 1, length: 48}}}}"
    )
    tasks.run(config, "evaluate")
    tasks.bundle(config, output=tmp_path / "both", int8=int8)
    assert sorted(path.suffix for path in (tmp_path / "both/shared").iterdir()) == [
        ".json",
        ".onnx",
    ]
    windows = []
    call = FrozenSession.__call__
    monkeypatch.setattr(
        FrozenSession, "__call__", lambda self, w: windows.extend(w) or call(self, w)
    )
    answers = tasks.predictor(tmp_path / "both")(["Ane Iruñean bizi da."])
    assert len(windows) == 1
    for answer in answers:
        expected = tasks.predictor(config, "s", answer.pop("task"))(["Ane Iruñean bizi da."])
        assert_same([answer], expected) if not int8 else None
        assert answer["score"] == pytest.approx(expected[0]["score"], abs=0.01)


def test_new_text_and_labels_cost_no_pretraining_until_bert_is_named(trained, tmp_path):
    project = trained.copy(tmp_path)
    project.config.write_text(
        project.config.read_text().replace("remove_overlap: []", "task_text: [ner]")
    )
    project.succeed("run")
    weights = project.weights()
    with (tmp_path / "news.jsonl").open("a") as file:
        print(json.dumps({"text": "Gaur goizean albiste berri bat iritsi da herrira."}), file=file)
    shutil.copy(SAMPLE / "corpus/encyclopedia.txt", tmp_path)
    sources = "corpus.sources=[{name: news, path: %s}, {name: more, path: %s}]"
    more = ["--set", sources % (tmp_path / "news.jsonl", tmp_path / "encyclopedia.txt")]
    assert "has not seen what has changed in the source `news`" in project.succeed(
        "status"
    ).out.replace("\n", " ")
    assert project.succeed("predict", "bert", "ner", "Kaixo", *more).out

    sentence = json.loads((tmp_path / "news.jsonl").read_text().splitlines()[3])["text"].split(".")[
        0
    ]
    with (tmp_path / "test.tsv").open("a") as file:
        file.write("\n\n" + "".join(f"{word}\tO\n" for word in sentence.split()))
    assert "train anew" not in project.refuse("run", *more)
    said = project.succeed("run", "--force", *more).err
    assert "the source `news`, the source `more`, the texts of tasks/ner" in said
    assert "the corpus has" in said and "of tasks/ner" in said
    assert project.weights() == weights and set(project.states(*more).values()) == {"done"}
    assert "Did this round help?" in (project.output / "report.md").read_text()

    project.succeed("run", "bert", "--force", "--until-step", 1, *more)
    assert project.checkpoints() == [1] and (project.output / "corpus/train/more.txt").exists()


def test_a_file_that_lacks_a_kept_field_gives_null_in_a_folder(tmp_path):
    (tmp_path / "a.txt").write_text("Bat.")
    (tmp_path / "b.jsonl").write_text('{"text": "Bi."}')
    (tmp_path / "c.jsonl").write_text('{"text": "Hiru.", "id": 3}')
    predictor = stand_in("classification")
    answers = predictor(predictor.items_in(tmp_path, keep=["id"]))
    assert [answer["id"] for answer in answers] == [None, None, 3]


def test_several_tasks_never_label_a_column_that_one_of_them_does_not_read(tmp_path):
    own = dataclasses.replace(stand_in("classification"), task="a", columns=Columns(text="title"))
    both = Predictors({"a": own, "b": dataclasses.replace(stand_in("entities"), task="b")})
    (path := tmp_path / "a.csv").write_text("id,title\n1,Bat bi\n")
    assert len(both(both.items_in(path))) == 2
    path.write_text("id,title,text\n1,Bat bi,Hiru lau\n")
    with pytest.raises(UserError, match="Name one --task"):
        both.items_in(path)
