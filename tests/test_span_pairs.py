"""Labels for two spans, and stances: the kinds that BasqueGLUE adds."""

import json
import random

import pytest
from sklearn.metrics import f1_score
from toy import command, refusal

import tasks
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.interop.names import FAMILIES
from tasks.data.read import read_examples
from tasks.inference.windows import SpanPairs
from tasks.kinds import KINDS
from tasks.kinds.example import Mention, bracketed, marked, unmarked

WORDS = ("eta", "da", "du", "bat")
CONFIG = """\
language: eu
output: spans
tasks:
  verbs: {kind: span_pair, train: train.jsonl, test: test.jsonl}
systems:
  bert: {type: bert, model: run/export, epochs: 20, learning_rate: 1e-2, length: 32, dropout: 0}
  svm: {type: svm}
seeds: 1
"""


def read(folder, **record):
    (path := folder / "a.jsonl").write_text(json.dumps(record | {"label": "true"}))
    return bracketed(read_examples(Path(path), KINDS["span_pair"])[0].inputs)


def records(count, seed):
    """How many of the two marked words are verbs. The text alone says nothing of that."""
    draw = random.Random(seed)
    for _ in range(count):
        words, places = draw.sample(WORDS * 2, 8), sorted(draw.sample(range(8), 2))
        verbs = sum(words[at] in ("da", "du") for at in places)
        record = {"text": " ".join(words), "label": ("none", "one", "both")[verbs]}
        for number, at in enumerate(places, 1):
            record |= {f"span{number}_index": at, f"span{number}_text": words[at]}
        yield json.dumps(record)


def test_spans_are_found_by_words_by_characters_and_by_brackets(tmp_path):
    text, expected = "Ane, Goñik dio bera dela.", ("[Ane], Goñik dio [bera] dela.",)
    by_words = {"span1_index": 0, "span1_text": "Ane", "span2_index": 3, "span2_text": "bera"}
    assert read(tmp_path, text=text, **by_words) == expected
    assert read(tmp_path, text=text, target=by_words) == expected
    assert read(tmp_path, text=expected[0]) == expected
    offsets = {"start1": 0, "end1": 3, "start2": 16, "end2": 20}
    assert read(tmp_path, text=text.replace("ñ", "n\u0303"), **offsets) == expected
    pair = {"sentence1": "Ane da.", "sentence2": "Ez da Ane.", "start2": 6, "end2": 9}
    assert read(tmp_path, **offsets | pair) == ("[Ane] da.", "Ez da [Ane].")


@pytest.mark.parametrize(
    "content",
    [
        'text,start1,end1,start2,end2,label\n" Ane, dio bera",1,4,10,14,a\n',
        "text;start1;end1;start2;end2;label\n Ane, dio bera;1;4;10;14;a\n",
        "label; text; start1; end1; start2; end2\na; Ane, dio bera; 0; 3; 9; 13\n",
        "Text\tspan1_index\tspan1_text\tspan2_index\tspan2_text\tlabel\n"
        "Ane, dio bera\t0\tAne\t2\tbera\ta\n",
    ],
)
def test_a_table_marks_spans_as_json_does(tmp_path, content):
    (path := tmp_path / "a.csv").write_text(content)
    ((inputs, _),) = read_examples(Path(path), KINDS["span_pair"])
    assert bracketed(inputs)[0].strip() == "[Ane], dio [bera]"


def test_offsets_of_entities_count_the_unquoted_spaces_that_start_a_cell(tmp_path):
    (path := tmp_path / "a.csv").write_text('text,label\n Ane dio,"[[1,4,""PER""]]"\n')
    assert read_examples(Path(path), KINDS["entities"]) == [(("Ane", "dio"), ("B-PER", "O"))]


def test_ends_that_count_their_last_character_get_a_warning(tmp_path, caplog):
    read(tmp_path, text="Ane da bera", start1=0, end1=2, start2=7, end2=10)
    assert "2 span(s) start or end inside a word" in caplog.text


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "this task labels two spans"),
        ({"start1": 0, "end1": 3, "start2": 4, "end2": 40}, "which is no span"),
        ({"start1": 0, "end1": 3, "span1_text": "da"}, "characters 0 to 3 are `Ane`"),
        ({"span1_index": 0, "span1_text": "Jon"}, "`Jon` is not at word 0"),
    ],
)
def test_a_span_that_is_not_there_is_refused_with_its_line(tmp_path, fields, message):
    with pytest.raises(UserError, match=f"a.jsonl:1: .*{message}"):
        read(tmp_path, text="Ane da.", **fields)


def test_a_window_keeps_both_spans_of_any_text(tokenizer):
    draw = random.Random(0)
    for _ in range(100):
        before, between, after = (" eta" * draw.choice((0, 3, 60)) for _ in range(3))
        text = f"{before} du{between} da{after}"
        mentions = tuple(Mention(0, at, at + 2) for at in (text.find("du"), text.find("da")))
        inputs = marked([text], mentions)
        assert unmarked(inputs) == ((text,), mentions)
        (window,) = SpanPairs(tokenizer, 16, FAMILIES["bert"]).windows([inputs])
        assert len(window.ids) <= 16
        assert [window.ids[a : b + 1] for a, b in window.spans] == tokenizer.encode(["du", "da"])


def test_systems_read_the_spans_and_so_do_their_bundles(trained, tmp_path):
    project = trained.copy(tmp_path)
    project.config.write_text(CONFIG)
    for split, size in (("train", 300), ("test", 60)):
        (tmp_path / f"{split}.jsonl").write_text("\n".join(records(size, split)))
    items = ["[eta] da [eta] du", "[eta] [da] eta du"]
    assert all(run["test"]["accuracy"] > 85 for run in tasks.run(project.config))
    for system in ("bert", "svm"):
        tasks.bundle(project.config, system, "verbs", tmp_path / system)
        expected = tasks.predictor(project.config, system, "verbs")(items)
        found = tasks.predictor(tmp_path / system)(items)
        assert [one["label"] for one in found] == [one["label"] for one in expected]
        assert found[0]["score"] == pytest.approx(expected[0]["score"], abs=1e-3)
    record = KINDS["span_pair"].record_schema(**found[1])
    assert (record.text, record.start2, record.label) == ("eta da eta du", 4, "one")
    assert "Put each in brackets" in refusal(command("predict", tmp_path / "svm", "eta da"))
    student = "systems.small={type: bert, teacher: bert, layers: 1}"
    corpus = "corpus.sources=[{name: news, path: news.jsonl}]"
    assert "a corpus has none to label" in project.refuse("status", "--set", student, corpus)


def test_stance_is_the_mean_f1_of_the_two_sides():
    draw = random.Random(0)
    gold, predicted = (draw.choices(("FAVOR", "AGAINST", "NONE"), k=200) for _ in "12")
    scores = KINDS["stance"].evaluate(list(zip(gold)), list(zip(predicted)))
    expected = f1_score(gold, predicted, labels=["FAVOR", "AGAINST"], average="macro")
    assert scores["stance_f1"] == pytest.approx(100 * expected)
