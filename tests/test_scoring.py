import json
import random

import pytest
import seqeval.metrics
import sklearn.metrics
from toy import command, refusal

from tasks.kinds import KINDS
from tasks.kinds.spans import chunks, to_iob2


@pytest.mark.parametrize(
    ("gold", "predicted", "f1"),
    [
        ("B-PER I-PER O", "I-PER I-PER O", 100),
        ("B-PER I-PER", "B-PER I-LOC", 0),
        ("I-LOC B-LOC", "I-LOC I-LOC", 0),
        ("B-ORG-X I-ORG-X", "B-ORG-X I-ORG-X", 100),
        ("O O", "O O", 0),
        ("S-LOC S-LOC", "B-LOC E-LOC", 0),
        ("B-LOC I-LOC B-LOC B-PER", "B-LOC L-LOC U-LOC S-PER", 100),
    ],
)
def test_conlleval_cases(gold, predicted, f1):
    assert KINDS["entities"].evaluate([gold.split()], [predicted.split()])["f1"] == f1


@pytest.mark.parametrize("prefixes", ["BI", "BIES"])
def test_entities_match_seqeval(prefixes):
    rng = random.Random(0)
    tags = ["O", *(f"{prefix}-{kind}" for prefix in prefixes for kind in ("PER", "LOC"))]
    for _ in range(50):
        gold = [rng.choices(tags, k=rng.randint(1, 9)) for _ in range(20)]
        predicted = [[rng.choice([tag, tag, rng.choice(tags)]) for tag in row] for row in gold]
        scores = KINDS["entities"].evaluate(gold, predicted)
        for name in ("precision", "recall", "f1"):
            expected = getattr(seqeval.metrics, f"{name}_score")(gold, predicted)
            assert scores[name] == pytest.approx(100 * expected)
        assert all(chunks(to_iob2(row)) == chunks(row) for row in gold)


def test_classification_matches_scikit_learn():
    rng = random.Random(0)
    for _ in range(50):
        gold, predicted = rng.choices("abcd", k=12), rng.choices("bcde", k=12)
        scores = KINDS["classification"].evaluate([(x,) for x in gold], [(x,) for x in predicted])
        for average in ("micro", "macro"):
            expected = sklearn.metrics.f1_score(gold, predicted, average=average)
            assert scores[f"{average}_f1"] == pytest.approx(100 * expected)


def test_tagging_is_word_accuracy():
    assert KINDS["tagging"].evaluate([("A", "A", "B"), ("C",)], [("A", "B", "B"), ("C",)]) == {
        "accuracy": 75,
        "count": 4,
    }


def test_the_command_scores_labels_alone(tmp_path):
    gold, predicted = tmp_path / "gold.jsonl", tmp_path / "predicted.jsonl"
    gold.write_text("".join(json.dumps({"text": "x", "label": label}) + "\n" for label in "aabc"))
    predicted.write_text('{"label": "a"}\n' * 4)
    outcome = command("score", gold, predicted, "--kind", "classification", "--json")
    assert json.loads(outcome.out) == pytest.approx(
        {"micro_f1": 50, "macro_f1": 200 / 9, "count": 4}
    )
    assert "22.22" in command("score", gold, predicted, "--kind", "classification").out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Ane B-PER\nda O\n", "sentence 2, which is missing"),
        ("Ane B-PER\n\nBai O\n", "predicted.txt:1), which has 1 words"),
        ("Ane B-PER\nda O\n\nEz O\n", "predicted.txt:4), which has `Ez`"),
    ],
)
def test_files_that_do_not_line_up_are_refused(tmp_path, content, message):
    gold, predicted = tmp_path / "gold.txt", tmp_path / "predicted.txt"
    gold.write_text("Ane B-PER\nda O\n\nBai O\n")
    predicted.write_text(content)
    assert message in refusal(command("score", gold, predicted, "--kind", "entities"))


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"label": "Kirola"}, "the label `Kirola`, and the gold file `kirola`"),
        ({"label": 0}, "Give names in both, or numbers in both"),
        ({"Text": "Legea", "label": "kirola"}, "predicted.jsonl:1), which has `Legea`"),
    ],
)
def test_labels_that_are_written_in_another_way_are_refused(tmp_path, record, message):
    (gold := tmp_path / "gold.csv").write_text("text,label\nGola,kirola\n")
    (predicted := tmp_path / "predicted.jsonl").write_text(json.dumps(record))
    assert message in refusal(command("score", gold, predicted, "--kind", "classification"))


def test_a_rare_first_prediction_is_no_header(tmp_path):
    (gold := tmp_path / "gold").write_text("Ane PROPN\nda AUX\n\n" * 50)
    (predicted := tmp_path / "predicted").write_text(gold.read_text().replace("PROPN", "NOUN", 1))
    outcome = command("score", gold, predicted, "--kind=tagging", "--json")
    assert json.loads(outcome.out)["accuracy"] == 99


def test_the_same_entities_in_three_schemes_score_alike(tmp_path):
    schemes = {
        "iob1": "I-PER I-PER B-PER O I-LOC",
        "iob2": "B-PER I-PER B-PER O B-LOC",
        "bioes": "B-PER E-PER S-PER O S-LOC",
    }
    for name, tags in schemes.items():
        (tmp_path / name).write_text("".join(f"w\t{tag}\n" for tag in tags.split()))
    for name in schemes:
        outcome = command("score", tmp_path / "iob2", tmp_path / name, "--kind=entities", "--json")
        assert json.loads(outcome.out)["f1"] == 100


def test_differing_words_are_counted_and_can_be_scored_by_position(tmp_path):
    (gold := tmp_path / "gold.txt").write_text("Ane B-PER\nda O\n\nIruñea B-LOC\n\n" * 31)
    content = gold.read_text().replace("Ane", "ane").replace("Iruñea B-LOC", "[UNK] O")
    (predicted := tmp_path / "predicted.txt").write_text(content)
    arguments = ("score", gold, predicted, "--kind", "entities", "--json")
    message = refusal(command(*arguments))
    assert all(part in message for part in ("has `ane`", "62 of 93 words", "--by-position"))
    outcome = command(*arguments, "--by-position")
    assert json.loads(outcome.out)["recall"] == 50 and "62 of 93 words" in outcome.err
    predicted.write_text(content.replace("da O\n", "", 1))
    assert "sentence 1 " in refusal(command(*arguments, "--by-position"))


def test_a_remedy_in_the_config_comes_with_one_that_needs_none(tmp_path):
    (gold := tmp_path / "gold.jsonl").write_text('{"text": "Gola", "gaia": "kirola"}')
    assert "reads no config" in refusal(command("score", gold, gold, "--kind=classification"))
    missing = refusal(command("score", tmp_path / "a", gold, "--kind=classification"))
    assert missing.endswith("does not exist.")
