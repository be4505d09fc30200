"""Fitting a linear model to classes, to sets of labels, or to numbers."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bert_flax.progress import track
from tasks.labels.example import Labels

Solution = tuple[Any, np.ndarray]  # the weights, features by outputs, and each output's bias

_KEPT_WEIGHTS = 16_000_000  # the most weights that `fit_by_class` keeps in all


def fit_values(regressor: Any, features: Any, labels: Sequence[Labels]) -> Solution:
    """The values are standardised, so that a strength means the same on every scale."""
    values = np.array([float(label) for (label,) in labels])
    mean, deviation = values.mean(), values.std() or 1
    regressor.fit(features, (values - mean) / deviation)
    return deviation * regressor.coef_[:, None], deviation * np.ravel(regressor.intercept_) + mean


def fit_jointly(classifier: Any, features: Any, targets: np.ndarray) -> Solution:
    classifier.fit(features, targets)
    weights, bias = classifier.coef_, classifier.intercept_
    if len(weights) == 1:  # two classes share one score
        weights, bias = np.r_[-weights, weights], np.r_[-bias, bias]
    return weights.T, bias


def fit_by_class(
    classifier: Any, features: Any, labels: Sequence[Labels], classes: Sequence[str], title: str
) -> Solution:
    """Each class against the rest, keeping its largest weights (Babbar and Schölkopf 2017)."""
    members = collections.defaultdict(list)
    for item, item_labels in enumerate(labels):
        for label in item_labels:
            members[label].append(item)
    width, bias = features.shape[1], np.empty(len(classes))
    shape = len(classes), max(1, min(width, _KEPT_WEIGHTS // len(classes)))
    values, kept = np.empty(shape, np.float32), np.empty(shape, np.int32)
    for number, label in track(enumerate(classes), title, len(classes), "classes"):
        targets = np.bincount(members[label], minlength=len(labels)) > 0
        if targets.all():  # scikit-learn refuses a label that every text has
            weights, bias[number] = np.zeros(width), 1
        else:
            classifier.fit(features, targets)
            (weights,), (bias[number],) = classifier.coef_, classifier.intercept_
        kept[number] = np.argpartition(np.abs(weights), -shape[1])[-shape[1] :]
        values[number] = weights[kept[number]]
    return sparse_weights(values, kept, width), bias


def fit_through(
    table: np.ndarray,
    counts: Any,
    solve: Callable[[Any, float], Solution],
    features: Any,
    strength: float,
) -> Solution:
    """Fit to `features` and to the vectors `counts @ table`.

    The weights are for `features` and `counts`, so predicting does not need the table.
    """
    import scipy.sparse

    vectors = counts @ table
    mean = vectors.mean(axis=0)
    scale = np.linalg.norm(vectors - mean) / len(vectors) ** 0.5 or 1  # to a TF-IDF row's norm
    added = scipy.sparse.csr_matrix((vectors - mean) / scale)
    weights, bias = solve(scipy.sparse.hstack([features, added], format="csr"), strength)
    dense = weights.toarray() if scipy.sparse.issparse(weights) else weights
    feature_weights, vector_weights = np.split(dense, [features.shape[1]])
    count_weights = table @ vector_weights / scale
    return np.vstack([feature_weights, count_weights]), bias - mean @ vector_weights / scale


def sparse_weights(values: np.ndarray, features: np.ndarray, width: int) -> Any:
    """A sparse [features, classes] matrix, from each class's weights and their feature numbers."""
    import scipy.sparse

    starts = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
    by_class = values.ravel(), features.ravel(), starts
    return scipy.sparse.csc_array(by_class, (width, len(values))).tocsr()
