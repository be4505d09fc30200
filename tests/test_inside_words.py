"""Spans that start or end inside a word: `predict` finds them, and no score knows their cuts."""

import json
import random
import unicodedata

import pytest

import tasks
from bert_flax.files import Path
from tasks.data.read import read_examples
from tasks.data.task import Task
from tasks.kinds import KINDS

PEOPLE = ["Mabeko", "Irkalo", "Tirsa", "Lurdo", "Zanti", "Velma", "Odrano", "Kesiba", "Nuño"]
PLACES = ["Galtzu", "Ezkira", "Dorrika", "Mirbo", "Sontela", "Palumo", "Tebri", "Uxamo"]
SUFFIXES = ["Gaur {PER}k {LOC}n hitz egin du.", "Atzo {PER}rekin joan ginen {LOC}ra.", "{PER} da."]
PATTERNS = {
    "suffixes": SUFFIXES,
    "prefixes": ["Namuhla u{PER} uhlala e{LOC} manje.", "Ngihambe no{PER} saya kwa{LOC} izolo."],
    "both": ["Leo wa{PER}ni alifika ku{LOC}ngo jana.", "Kesho wa{PER} ataenda ku{LOC} tena."],
    "clitics": ["Dün {PER}'nin evi {LOC}'da yandı.", "We met {PER}'s pro-{LOC} friends."],
}


def record(pattern, **names):
    text = pattern.format(**names)
    spans = [[text.find(name), text.find(name) + len(name), kind] for kind, name in names.items()]
    return {"text": text, "label": [span for span in spans if span[0] >= 0]}


def records(patterns, people, places, count):
    choice = random.Random(count).choice
    return [record(choice(patterns), PER=choice(people), LOC=choice(places)) for _ in range(count)]


def write(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def run(train, test, more_systems=None, **keys):
    write("train.jsonl", train)
    write("test.jsonl", test)
    task = {"kind": "entities", "train": "train.jsonl", "test": "test.jsonl", **keys}
    systems = {"s": {"type": "perceptron", "epochs": 4}, **(more_systems or {})}
    config = {"language": "eu", "output": "run", "tasks": {"t": task}, "systems": systems}
    Path("c.yaml").write_text(json.dumps(config | {"seeds": 1}))
    return {row["system"]: row for row in tasks.run("c.yaml")}


def f1(predictor, rows):
    gold = {(index, *span) for index, row in enumerate(rows) for span in row["label"]}
    predicted = {
        (sentence["index"], entity["char_start"], entity["char_end"], entity["type"])
        for sentence in predictor([row["text"] for row in rows])
        for entity in sentence["entities"]
    }
    return 200 * len(gold & predicted) / (len(gold) + len(predicted))


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", PATTERNS)
def test_a_run_and_its_bundle_find_new_names_inside_words(name):
    train = records(PATTERNS[name], PEOPLE, PLACES, 80)
    test = records(PATTERNS[name], ["Mabeko", "Fenu", "Goñiza"], ["Mirbo", "Arzeto"], 12)
    assert run(train, test)["s"]["test"]["f1"] == 100
    tasks.bundle("c.yaml", "s", "t", "bundle")
    assert f1(tasks.predictor("c.yaml", "s", "t"), test) == 100
    assert f1(tasks.predictor("bundle"), test) == 100
    decomposed = unicodedata.normalize("NFD", PATTERNS[name][0].format(PER="Nuño", LOC="Mirbo"))
    (sentence,) = tasks.predictor("bundle")([decomposed])
    assert [entity["text"] for entity in sentence["entities"]] == ["Nuño", "Mirbo"]


def test_a_cut_that_only_the_gold_knows_is_missed_in_every_score():
    test = records(SUFFIXES, PEOPLE, PLACES, 8)
    test.append(record("Gaur {PER}zz {LOC}n hitz egin du.", PER="Fenu", LOC="Mirbo"))
    test.append(record("Gaur {PER}{LOC}zz hitz egin du.", PER="Fenu", LOC="qarz"))
    write("dev.jsonl", dev := [row | {"text": row["text"][:-1] + "!"} for row in test])
    other = {"type": "predictions", "files": {"t": "test.jsonl"}}
    train = records([pattern[:-1] for pattern in SUFFIXES], PEOPLE, PLACES, 80)
    rows = run(train, test, {"other": other}, dev="dev.jsonl", more_tests={"again": "test.jsonl"})
    predictor = tasks.predictor("c.yaml", "s", "t")
    assert 60 < rows["s"]["test"]["f1"] == pytest.approx(f1(predictor, test))
    assert rows["s"]["test"]["recall"] < 90
    assert rows["s"]["dev"]["f1"] == pytest.approx(f1(predictor, dev))
    assert rows["s"]["more_tests"]["again"] == rows["s"]["test"]
    assert rows["other"]["test"]["f1"] == 100  # a tool that finds the exact spans has the credit
    gold = [example.labels for example in Task.open(Path("run/tasks/t")).test]
    assert set(KINDS["entities"].f1_by_class(gold, gold)) == {"PER", "LOC"}


def test_a_fold_is_cut_by_what_the_other_folds_teach():
    odd = record("Gaur {PER}zz hitz egin du.", PER="Fenu")
    rows = run(records(SUFFIXES[:2], PEOPLE, PLACES, 60), [odd], folds=2, train_sizes=[10])
    assert 80 < rows["s"]["test"]["recall"] < 100
    assert "Fenuzz" in Task.open(Path("run/tasks/t")).test[-1].inputs


def test_a_script_without_spaces_is_scored_as_it_is_predicted():
    patterns = ["{PER}昨天去了{LOC}人的家", "我和{PER}在{LOC}大学见面"]
    train = records(
        patterns, ["王明", "李华", "张伟", "陈静"], ["北京", "上海", "南京", "中国"], 60
    )
    test = records(patterns, ["王明", "赵天"], ["北京", "美", "东"], 10)
    score = run(train, test)["s"]["test"]["f1"]
    assert 30 < score == pytest.approx(f1(tasks.predictor("c.yaml", "s", "t"), test))


def test_spans_become_tags_of_any_words():
    write(
        "a.jsonl",
        [{"text": "Ane Goñik ab c", "label": [[0, 8, "P"], [10, 11, "X"], [11, 14, "Y"]]}],
    )
    ((words, tags),) = read_examples(Path("a.jsonl"), KINDS["entities"])
    assert tags == ("B-P", "I-P", "O", "B-X", "B-Y", "I-Y")
    moved = words.tags_on(["A", "ne", "Goñi", "k", "ab", "c"])
    spans = [(0, 3, "P"), (4, 6, "X⟦0:1⟧"), (4, 6, "Y⟦1:3⟧")]
    assert KINDS["entities"].spans(moved) == spans
