"""The exports of doccano and Label Studio, and their spans of characters."""

import csv
import json
import random

import pytest

from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.fields import Columns
from tasks.data.read import read_examples
from tasks.data.unlabelled import read_items
from tasks.kinds import KINDS
from tasks.kinds.spans import chunks

TEXT = " Ane Goñi, Bilbon."
SPANS = [(1, 9, "PER"), (11, 17, "LOC")]
TAGGED = (("Ane", "Goñi", ",", "Bilbon", "."), ("B-PER", "I-PER", "O", "B-LOC", "O"))
OBJECTS = [{"id": 1, "label": label, "start_offset": a, "end_offset": b} for a, b, label in SPANS]


def read(folder, records, kind="entities", **columns):
    (path := Path(folder / "a.jsonl")).write_text("\n".join(map(json.dumps, records)))
    return read_examples(path, KINDS[kind], Columns(**columns))


def entities(example):
    return [(" ".join(example.inputs[a:b]), kind) for a, b, kind in chunks(example.labels)]


@pytest.mark.parametrize(
    ("text_key", "key", "spans"),
    [
        ("text", "label", SPANS),
        ("data", "label", SPANS[::-1]),
        ("text", "labels", SPANS * 2),
        ("text", "entities", OBJECTS),
        ("text", "annotations", OBJECTS),
        ("text", "spans", [{"start": a - 1, "end": b, "label": label} for a, b, label in SPANS]),
    ],
    ids=range(6),
)
def test_every_spelling_of_spans(tmp_path, caplog, text_key, key, spans):
    records = [{text_key: TEXT, key: spans, "relations": []}, {text_key: "Bai", key: []}]
    assert read(tmp_path, records) == [TAGGED, (("Bai",), ("O",))]
    assert not caplog.text
    assert list(read_items(Path(tmp_path / "a.jsonl"), KINDS["entities"], Columns(), ())) == [
        TEXT,
        "Bai",
    ]


def test_spans_that_cut_words_or_overlap_are_counted(tmp_path, caplog):
    spans = [[0, 5, "LOC"], [7, 10, "PER"], [7, 20, "ORG"], [6, 7, "PER"], [20, 21, "X"]]
    (found,) = read(tmp_path, [{"text": "Bilbon Ane Goñi Saria", "label": spans}])
    assert found.inputs == ("Bilbo", "n", "Ane", "Goñi", "Sari", "a")
    assert entities(found) == [("Bilbo", "LOC"), ("Ane Goñi Sari", "ORG"), ("a", "X")]
    assert "3 span(s) cut a word, which is split there. The first is at" in caplog.text
    assert "1 span(s) overlap" in caplog.text and "1 span(s) hold no word" in caplog.text


def test_spans_count_the_characters_as_written(tmp_path):
    (found,) = read(tmp_path, [{"text": "Gon\u0303i\r\nAne", "label": [[7, 10, "PER"]]}], "tagging")
    assert found == (("Goñi", "Ane"), ("O", "PER"))


def test_spans_in_a_script_without_spaces(tmp_path):
    (found,) = read(tmp_path, [{"text": "สมชายไปกรุงเทพ", "label": [[0, 5, "PER"], [7, 14, "LOC"]]}])
    assert [(words.replace(" ", ""), kind) for words, kind in entities(found)] == [
        ("สมชาย", "PER"),
        ("กรุงเทพ", "LOC"),
    ]
    assert found.labels[found.inputs.index("ไป")] == "O"


@pytest.mark.parametrize("is_quoted", [False, True])
@pytest.mark.parametrize("length", [len, lambda text: len(text.encode("utf-16-le")) // 2])
def test_offsets_in_code_points_or_in_utf_16(tmp_path, length, is_quoted):
    rng, records = random.Random(0), []
    for _ in range(50):
        before, after = (" ".join(rng.choices(["😀", "𞤀𞤣", "da", "\n"], k=4)) for _ in "ab")
        span = {"start": length(before) + 1, "labels": ["PER"]}
        quoted = {"text": "Anetx𞤣"} if is_quoted else {}
        span["end"] = span["start"] + length("Anetx𞤣")
        records.append({"text": f"{before} Anetx𞤣 {after}", "label": [span | quoted]})
    assert [entities(found) for found in read(tmp_path, records)] == [[("Anetx𞤣", "PER")]] * 50


@pytest.mark.parametrize(
    ("span", "message"),
    [
        ([1, 99, "PER"], "ends past the text"),
        ([5, 1, "PER"], "is not a span"),
        ({"start": "/p[1]", "end": "/p[1]", "labels": ["PER"]}, "is not a span"),
        ({"start": 0, "end": 3, "text": "Jon", "labels": ["PER"]}, "should be `Jon`"),
    ],
    ids=range(4),
)
def test_bad_spans_are_named(tmp_path, span, message):
    with pytest.raises(UserError, match=f"a.jsonl:1: .*{message}"):
        read(tmp_path, [{"text": TEXT, "label": [span]}])


def test_texts_that_doccano_exports_unlabelled_are_counted(tmp_path, caplog):
    records = [{"text": "Bat", "label": ["a"]}, {"text": "Bi", "label": []}]
    assert read(tmp_path, records, "classification") == [(("Bat",), ("a",))]
    assert "1 item(s) have no label, and are left out" in caplog.text


def export(path, tasks, name):
    """Each task is a text and its annotations. An annotation is a choice, spans, or None."""
    full, flat = [], []
    for number, (text, answers) in enumerate(tasks):
        full.append({"id": number, "data": {"text": text}, "annotations": [], "predictions": []})
        row = {"id": number, "text": text, "annotator": None, "annotation_id": None}
        flat += [] if answers else [row]
        for at, answer in enumerate(answers):
            is_choice = isinstance(answer, str)
            values = [{"choices": [answer]}] if is_choice else answer or []
            kind = "choices" if is_choice else "labels"
            results = [{"from_name": name, "type": kind, "value": value} for value in values]
            results += [{"from_id": "a", "to_id": "b", "type": "relation"}]
            state = {"was_cancelled": answer is None, "updated_at": f"2026-01-0{at + 1}"}
            full[-1]["annotations"].append({"id": at, "result": results, **state})
            flat.append(row | state | {"annotation_id": at} | ({name: answer} if answer else {}))
    if path.suffix == ".json":
        path.write_text(json.dumps(flat if path.stem == "min" else full))
        return Path(path)
    with path.open("w", newline="") as file:
        names = sorted({key for row in flat for key in row})
        writer = csv.DictWriter(file, names, quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        for row in flat:
            writer.writerow(
                {k: json.dumps(v) if isinstance(v, list) else v for k, v in row.items()}
            )
    return Path(path)


EXPORTS = ["full.json", "min.json", "a.csv"]


@pytest.mark.parametrize("name", EXPORTS)
def test_label_studios_choices(tmp_path, caplog, name):
    tasks = [("Ez", []), ("Bat", ["a", None]), ("Bi", ["b", "b", "a"]), ("Hiru", ["a", "b"])]
    path = export(tmp_path / name, [*tasks, ("Lau", [None])], "sentiment")
    found = read_examples(path, KINDS["classification"])
    assert found == [(("Bat",), ("a",)), (("Bi",), ("b",)), (("Hiru",), ("b",))]
    assert "2 task(s) were skipped" in caplog.text and "2 task(s) have annotations" in caplog.text
    items = read_items(path, KINDS["classification"], Columns(), ())
    assert list(items) == [("Ez",), ("Bat",), ("Bi",), ("Hiru",), ("Lau",)]


@pytest.mark.parametrize("name", EXPORTS)
def test_label_studios_spans(tmp_path, name):
    def spans(shift):
        return [
            {"start": a + shift, "end": b + shift, "text": TEXT[a:b], "labels": [label]}
            for a, b, label in SPANS
        ]

    tasks = [("Bai", [[]]), (TEXT, [spans(0)]), ("\r\n" + TEXT, [spans(2)]), ("Ez", [])]
    path = export(tmp_path / name, [*tasks, ("\r\n\r\n" + TEXT, [spans(2)])], "label")
    assert read_examples(path, KINDS["entities"]) == [(("Bai",), ("O",)), TAGGED, TAGGED, TAGGED]
    assert list(read_items(path, KINDS["entities"], Columns(), ()))[:2] == ["Bai", TEXT]


def test_the_annotators_answer_counts_and_two_questions_need_a_choice(tmp_path):
    def annotation(is_truth=False, **answers):
        results = [
            {"from_name": name, "type": "choices", "value": {"choices": [answer]}}
            for name, answer in answers.items()
        ]
        return {"result": results, "ground_truth": is_truth}

    annotations = [annotation(True, gaia="a"), annotation(gaia="b"), annotation(gaia="b")]
    tasks = [{"data": {"text": "Bat", "label": "old"}, "annotations": annotations}]
    assert read(tmp_path, tasks, "classification") == [(("Bat",), ("a",))]
    tasks = [{"data": {"testua": "Bat"}, "completions": [annotation(gaia="a", tonua="b")]}]
    with pytest.raises(UserError, match=r"`gaia` and `tonua` .* \{label: gaia\}"):
        read(tmp_path, tasks, "classification")
    assert read(tmp_path, tasks, "classification", label="gaia") == [(("Bat",), ("a",))]


def test_label_studios_conll_may_have_spaces_in_its_labels(tmp_path):
    (path := Path(tmp_path / "a.conll")).write_text(
        "-DOCSTART- -X- O\nAne -X- _ B-First name\nda -X- _ O\n"
    )
    assert read_examples(path, KINDS["entities"]) == [(("Ane", "da"), ("B-First name", "O"))]
