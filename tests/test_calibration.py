"""Scores are probabilities: on data that they were not learnt from, that share is right."""

import json

import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from toy import command

import tasks
from bert_flax.files import Path
from tasks.inference.calibration import Calibration, Curve
from tasks.inference.decoding import Decoder
from tasks.kinds import KINDS, Problem

TAGS = ["B-X", "I-X", "O"]
AS_IT_IS = Calibration(Curve(1, 1, 0), Curve(1, 1, 0))
PROBLEMS = {"multilabel": "multi_label_classification", "regression": "regression"}


def worst_gap(is_right, scores):
    """Among five groups of about equal size."""
    found, promised = calibration_curve(is_right, scores, n_bins=5, strategy="quantile")
    return abs(found - promised).max()


def simulated(kind, count, sharpness, random):
    """Gold labels drawn from some logits, and a model that has those logits times `sharpness`."""
    sizes = random.integers(1, 7, count) if kind.labels_words else [1] * count
    logits = [3 * random.normal(size=(size, 3)) for size in sizes]
    noise = random.logistic if kind.problem is Problem.CLASSES else random.gumbel
    decoder = Decoder(TAGS, PROBLEMS.get(kind.name))
    gold = decoder([one + noise(size=one.shape) for one in logits])
    return [one.labels for one in gold], decoder([sharpness * one for one in logits])


def gaps(calibration, kind, gold, predictions):
    scores = calibration.scores(kind, TAGS, predictions)
    true = [set(kind.spans(labels)) for labels in gold]
    pairs = list(zip(true, (list(kind.spans(one.labels)) for one in predictions), strict=True))
    return (
        worst_gap([a == set(b) for a, b in pairs], [whole for whole, _ in scores]),
        worst_gap([span in a for a, b in pairs for span in b], [s for _, x in scores for s in x]),
    )


@pytest.mark.parametrize("sharpness", [0.3, 3])
@pytest.mark.parametrize("name", ["classification", "multilabel", "tagging", "entities"])
def test_a_timid_or_a_bold_model_is_calibrated_on_held_out_data(name, sharpness):
    kind, random = KINDS[name], np.random.default_rng(0)
    calibration = Calibration.learn(kind, TAGS, *simulated(kind, 3000, sharpness, random))
    test = simulated(kind, 6000, sharpness, random)
    assert max(gaps(calibration, kind, *test)) < 0.06
    assert min(gaps(AS_IT_IS, kind, *test)) > 0.12


def test_a_number_has_the_probability_of_lying_within_the_margin(tmp_path):
    kind, random = KINDS["regression"], np.random.default_rng(0)
    truth = random.normal(50, 10, 6000)
    guesses = truth + random.normal(0, 5, 6000)
    gold = [(repr(value),) for value in truth.tolist()]
    predictions = Decoder(["value"], "regression")(list(guesses[:, None, None]))
    Calibration.learn(kind, [], gold[:3000], predictions[:3000]).save(Path(tmp_path))
    calibration = Calibration.load(Path(tmp_path))
    ((score, _),) = calibration.scores(kind, [], predictions[-1:])
    assert calibration.margin == pytest.approx(5, abs=0.2)
    assert score == pytest.approx(
        (abs(truth - guesses)[3000:] <= calibration.margin).mean(), abs=0.03
    )


@pytest.mark.parametrize("seed", range(20))
def test_any_small_dev_set_gives_a_rising_curve_that_promises_little(seed):
    random = np.random.default_rng(seed)
    count = int(random.integers(1, 9))
    logs = random.choice([0, -1e-5, -0.1, -1, -40], count)
    grid = -np.geomspace(1e4, 1e-9, 50)
    for is_right in ([True] * count, [False] * count, (random.random(count) < 0.5).tolist()):
        curve = Curve.learn(logs, is_right)
        assert curve(grid) == sorted(curve(grid)) and 0 <= curve(grid)[0] <= curve(grid)[-1] <= 0.9
        mean = np.mean(curve(logs))
        assert 0.05 < mean < 0.95 and abs(mean - np.mean(is_right)) < 0.4


def test_without_an_entity_on_dev_an_entity_is_as_likely_right_as_wrong():
    kind, decoder = KINDS["entities"], Decoder(TAGS)
    calibration = Calibration.learn(kind, TAGS, [("O",)], decoder([np.array([[0.0, 0, 9]])]))
    assert calibration.scores(kind, TAGS, decoder([np.array([[9.0, 0, 0]])]))[0][1] == [0.5]


def test_a_run_stores_its_calibration_and_an_older_fit_learns_the_same(tmp_path):
    random = np.random.default_rng(0)
    rows = []
    for _ in range(4400):
        words = random.integers(0, 12, 5)
        label = "a" if (words % 2).sum() - 2.5 + random.logistic() > 0 else "b"
        rows.append({"text": " ".join(chr(97 + n) * 3 for n in words), "label": label})
    splits = {"train": rows[:400], "dev": rows[400:1900], "test": rows[1900:]}
    for split, part in splits.items():
        (tmp_path / f"{split}.jsonl").write_text("\n".join(map(json.dumps, part)))
    (config := tmp_path / "c.yaml").write_text(
        "language: eu\noutput: run\nseeds: 1\ntasks:\n"
        "  t: {kind: classification, train: train.jsonl, dev: dev.jsonl, test: test.jsonl}\n"
        "systems:\n  svm: {type: svm}\n  most: {type: majority}\n"
        "  vote: {type: ensemble, of: [svm, tfidf]}\n  tfidf: {type: tfidf}"
    )
    assert command("run", config, "evaluate").status == 0
    for system in ("svm", "most", "vote"):
        folder = tmp_path / "run/results" / system / "t/seed-0"
        stored = list(map(json.loads, (folder / "test.jsonl").read_text().splitlines()))
        records = tasks.predictor(config, system, "t")(splits["test"])
        assert [{"text": r["text"], "label": r["label"]} for r in records] == stored
        is_right = [a["label"] == b["label"] for a, b in zip(records, splits["test"], strict=True)]
        scores = [record["score"] for record in records]
        assert abs(np.mean(is_right) - np.mean(scores)) < 0.04
        if system != "most":
            assert worst_gap(is_right, scores) < 0.07 and np.std(scores) > 0.05

        # As a release without calibration left it.
        record = json.loads((folder / "stage.json").read_text())
        del record["outputs"]["model/calibration.json"]
        (folder / "stage.json").write_text(json.dumps(record))
        (folder / "model/calibration.json").unlink()
        assert tasks.predictor(config, system, "t")(splits["test"]) == records
