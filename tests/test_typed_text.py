"""Text as people type it, and honest scores from few labels."""

import json

import numpy as np
import pytest
from toy import SAMPLE

import tasks
from bert_flax.files import Path
from bert_flax.vocab.tokenizer import SPECIAL_PIECES, Tokenizer
from tasks.data.task import Task, TaskConfig
from tasks.inference.calibration import Calibration, Curve
from tasks.inference.model import Prediction
from tasks.inference.windows import recased
from tasks.kinds import KINDS
from tasks.kinds.context import in_context, run_lengths
from tasks.kinds.example import Example
from tasks.kinds.styles import styles_of, typed_copies, without_marks
from tasks.kinds.trees import Annotation, packed, unpacked
from tasks.systems.perceptron import PerceptronSystem


@pytest.mark.parametrize(
    ("written", "typed"),
    [
        ("Ọ̀yọ́ ń ṣiṣẹ́", "Oyo n sise"),
        ("ƙasar Ɗan ɛ ɔ ŋ", "kasar Dan e o n"),
        ("Việt Đà", "Viet Da"),
        ("كَتَبَ أَحْمَد", "كتب أحمد"),
        ("Ελλάδα", "Ελλαδα"),
        ("мой ёж", "мой еж"),
        ("हिंदी कुछ ที่นี่ 한국 が “x”", "हिंदी कुछ ที่นี่ 한국 が “x”"),
    ],
)
def test_only_marks_that_people_leave_out_are_removed(written, typed):
    assert without_marks(written) == typed


@pytest.mark.parametrize(
    ("text", "styles"),
    [
        ("Ane bizi da", ("lower case", "capitals")),
        ("Ọ bụ Ada", ("lower case", "capitals", "no marks")),
        ("ሰላም ነው", ()),
    ],
)
def test_a_style_is_used_where_it_changes_the_text(text, styles):
    assert styles_of([Example((text,), ("a",))]) == styles


def test_copies_keep_their_neighbours_and_lemmas_lose_their_marks_too():
    sentences = in_context(("Ọ", f"bụ{number}") for number in range(1000))
    labels = packed(Annotation("X", "_", "ọ", head, "dep") for head in (0, 1))
    examples = [Example(words, labels) for words in sentences]
    copies = typed_copies(KINDS["treebank"], examples, ["no marks"])
    assert 150 < len(copies) < 250 and min(run_lengths([words for words, _ in copies])) == 8
    assert {(words[0], unpacked(labels)[0].lemma) for words, labels in copies} == {("O", "o")}


def test_a_text_in_one_case_gets_the_case_that_the_vocabulary_knows():
    pieces = ["▁", "▁da", "▁Bilbo", "▁EHU", "▁Da", *"abdehilouBDEHU"]
    tokenizer = Tokenizer.from_unigram([(piece, -1.0) for piece in (*SPECIAL_PIECES, *pieces)])
    inputs = [("bilbo", "ehu", "da"), ("BILBO, EHU DA",), ("bilbo", "Da")]
    expected = [("Bilbo", "EHU", "da"), ("Bilbo, EHU da",), inputs[2]]
    assert recased(tokenizer, inputs) == expected


def test_a_score_falls_to_what_dev_showed_for_that_way_of_typing(tmp_path):
    blind = Calibration(Curve(c=-2), Curve(c=-2))
    Calibration(Curve(1, 1), Curve(1, 1), typed={"lower case": blind}).save(Path(tmp_path))
    sure = Prediction(("a",), np.array([[0.99, 0.01]]))
    scores = Calibration.load(Path(tmp_path)).scores(
        KINDS["classification"], "ab", [sure] * 2, [("Kaixo Ane",), ("kaixo ane",)]
    )
    assert [score for score, _ in scores] == [0.99, 0.1192]


def test_a_small_dev_is_joined_by_items_that_their_fit_never_saw(tmp_path, monkeypatch):
    seen = []
    fit = PerceptronSystem.fit

    def watched(self, task, seed, run):
        seen.append({tuple(word.lower() for word in words) for words, _ in task.train})
        return fit(self, task, seed, run)

    monkeypatch.setattr(PerceptronSystem, "fit", watched)
    entry = {
        "kind": "entities",
        "train": f"{SAMPLE}/ner/train.tsv",
        "test": f"{SAMPLE}/ner/test.tsv",
    }
    systems = {"s": {"type": "perceptron"}, "m": {"type": "majority"}}
    systems["best"] = {"type": "blend", "of": list(systems)}
    config = {
        "language": "eu",
        "output": "run",
        "seeds": 1,
        "tasks": {"t": entry},
        "systems": systems,
    }
    (tmp_path / "c.yaml").write_text(json.dumps(config))
    runs = {run["system"]: run for run in tasks.run(tmp_path / "c.yaml")}

    task = Task.read("t", TaskConfig(**entry))
    whole, *folds = seen
    assert len(folds) == 3 and sum(len(whole - fold) for fold in folds) > 0.9 * len(task.train)
    for run in runs.values():
        assert run["cross_fitted"]["count"] > 8 * run["dev"]["count"]
        assert run["cross_fitted"]["f1"] < 90  # on its own training items each has nearly 100
        assert list(run["as_typed"]) == ["as written", "lower case", "capitals"]
    report = (tmp_path / "run/report.md").read_text()
    assert "Lower case" in report and "Dev is small" in report
