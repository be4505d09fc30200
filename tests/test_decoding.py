"""Decoding in numpy, against every path written out and against SciPy."""

import itertools

import numpy as np
import pytest
from scipy import special

from tasks.inference import decoding
from tasks.inference.calibration import Calibration, Curve
from tasks.inference.decoding import Decoder
from tasks.kinds import KINDS
from tasks.kinds.spans import chunks

TAGS = ["B-X", "I-X", "O"]
AS_IT_IS = Calibration(Curve(1, 1, 0), Curve(1, 1, 0))


def all_paths(emissions, transitions):
    paths = np.array(list(itertools.product(range(len(TAGS)), repeat=len(emissions))))
    edged = np.pad(paths, ((0, 0), (1, 1)), constant_values=len(TAGS))
    scores = transitions[edged[:, :-1], edged[:, 1:]].sum(axis=1)
    return paths, special.softmax(scores + emissions[range(len(emissions)), paths].sum(axis=1))


@pytest.mark.parametrize("scale", [0, 1, 60])
@pytest.mark.parametrize("at_once", [3, 1000])
def test_a_sentence_and_its_entities_get_the_probability_of_their_paths(
    monkeypatch, scale, at_once
):
    monkeypatch.setattr(decoding, "_MOST_TRANSITIONS", 16 * at_once)
    random = np.random.default_rng(scale)
    transitions = scale * random.normal(size=(4, 4))
    sentences = [max(scale, 2) * random.normal(size=(n, 3)) for n in random.integers(1, 6, 40)]
    decoder = Decoder(TAGS, transitions=transitions if scale else None)
    predictions = decoder(sentences)
    assert [one.labels for one in decoder(sentences, False)] == [p.labels for p in predictions]
    scores = AS_IT_IS.scores(KINDS["entities"], TAGS, predictions)
    for emissions, prediction, (whole, of_spans) in zip(
        sentences, predictions, scores, strict=True
    ):
        paths, shares = all_paths(emissions, transitions)
        best = paths[shares.argmax()]
        assert prediction.labels == tuple(TAGS[tag] for tag in best)
        marginals = np.tensordot(shares, np.eye(3)[paths], 1)
        np.testing.assert_allclose(prediction.probabilities, marginals, atol=1e-6)
        assert whole == pytest.approx(shares.max(), abs=1e-4)
        for (start, end, _), score in zip(chunks(prediction.labels), of_spans, strict=True):
            has_tags = (paths[:, start:end] == best[start:end]).all(axis=1)
            ends_there = (paths[:, end : end + 1] != TAGS.index("I-X")).all(axis=1)
            assert score == pytest.approx(shares[has_tags & ends_there].sum(), abs=1e-4)


def test_a_long_sentence_neither_overflows_nor_loses_its_neighbours():
    random = np.random.default_rng(0)
    decoder = Decoder(TAGS, transitions=1000 * random.normal(size=(4, 4)))
    short, long = (1000 * random.normal(size=(n, 3)).astype("f4") for n in (4, 3000))
    empty, first, second = decoder([short[:0], short, long])
    assert empty.labels == () and first.labels == decoder([short])[0].labels
    np.testing.assert_allclose(second.probabilities.sum(axis=1), 1, atol=1e-5)


def test_whole_texts_get_a_label_any_labels_or_a_number():
    logits = [np.array([[2, -900, 1]], "f4"), np.array([[-1, -2, 0]], "f4")]
    for problem_type, labels, shares in [
        (None, [("a",), ("c",)], special.softmax(logits, axis=-1)),
        ("multi_label_classification", [("a", "c"), ()], special.expit(logits)),
    ]:
        found = Decoder("abc", problem_type)(logits)
        assert [one.labels for one in found] == labels
        np.testing.assert_allclose([one.probabilities for one in found], shares, atol=1e-6)
    (number,) = Decoder(["value"], "regression")([np.array([[-2.5]], "f4")])
    assert number.labels == ("-2.5",) and number.probabilities.shape == (1, 0)
