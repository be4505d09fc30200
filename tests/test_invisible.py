"""Characters that nobody can see change no label, in task files or in what is predicted."""

import json
import shutil

import pytest
from toy import ROOT

import tasks
from bert_flax.files import Path
from tasks.data.read import read_examples
from tasks.kinds import KINDS
from tasks.kinds.example import visible, visible_places

UNSEEN = "\u00ad\u200b\u2060\ufeff\u200e\u200f\u202a\u202c\u2066\u2069\u061c\u200d\u200c\u034f"
TEXT = "Miren Goñik Bilbon hitz egin du. Gaur Ane Donostiara doa."


def strewn(text):
    return "".join(c + UNSEEN[n % len(UNSEEN)] for n, c in enumerate(text))


@pytest.mark.parametrize(
    "text",
    [
        "می\u200cخواهم",
        "CD\u200cها",
        "क्\u200dष",
        "അവന്\u200d ",
        "👩\u200d🔬",
        "ภาษา\u200bไทย",
        "a\tb\r\n",
    ],
)
def test_what_is_spelling_stays(text):
    assert visible(f"\ufeff{text}\u200f") == text
    assert visible_places(f"\ufeff{text}\u200f") == list(range(1, len(text) + 1))


@pytest.mark.parametrize(
    ("kind", "record"),
    [
        ("classification", lambda change: {"text": change(TEXT), "label": "a"}),
        ("tagging", lambda change: {"tokens": [change("Goñi"), change("da")], "tags": ["A", "B"]}),
        (
            "entities",
            lambda change: {"text": change(TEXT), "label": [[0, len(change(TEXT[:10])), "PER"]]},
        ),
    ],
)
def test_a_task_file_reads_as_the_clean_one(tmp_path, kind, record):
    path = Path(tmp_path / "a.jsonl")
    path.write_text(f"{json.dumps(record(str))}\n{json.dumps(record(strewn))}")
    clean, changed = read_examples(path, KINDS[kind])
    assert clean == changed


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return shutil.copytree(ROOT / "tests/stored/2", tmp_path_factory.mktemp("unseen") / "stored")


@pytest.mark.parametrize(
    "source",
    [
        "finished.yaml perceptron ner",
        "finished.yaml majority ner",
        "finished.yaml tfidf topic",
        "finished.yaml bpemb topic",
        "bundles/encoder",
        "bundles/linear",
        "bundles/parser",
    ],
)
def test_predictions_are_the_same_and_offsets_are_into_the_given_text(stored, source):
    path, *names = source.split()
    predictor = tasks.predictor(stored / path, *names)
    if predictor.kind.labels_words:
        words = TEXT.split()
        assert predictor([list(map(strewn, words))])[0]["tokens"] == words
    clean = predictor([TEXT])
    changed = predictor([given := "\ufeff" + strewn(TEXT)])
    for before, after in zip(clean, changed, strict=True):
        for entity, moved in zip(
            before.pop("entities", []), after.pop("entities", []), strict=True
        ):
            assert (moved["char_start"], moved["char_end"]) == (
                2 * entity["char_start"] + 1,
                2 * entity["char_end"],
            )
            assert visible(given[moved["char_start"] : moved["char_end"]]) == entity["text"]
        if "char_start" in before:
            assert after.pop("char_start") == 2 * before.pop("char_start") + 1
            assert after.pop("char_end") == 2 * before.pop("char_end")
        assert before == after
