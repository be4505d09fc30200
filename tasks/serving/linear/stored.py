"""A bundle's linear model, as one compressed file of arrays."""

import json
import pathlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tasks.serving.linear.sparse import SparseRows
from tasks.serving.linear.texts import TextScorer, Tfidf
from tasks.serving.linear.words import WordFeatures, WordScorer

FILE = "linear.npz"


def save_words(
    folder: pathlib.Path, index: Mapping[str, int], weights: SparseRows, small: bool
) -> None:
    """Most features were never part of a mistake. They have no weight, and are left out."""
    features = [name for name, number in index.items() if weights.counts[number]]
    counts = weights.counts[[0, *map(index.__getitem__, features)]]
    values = weights.values.astype(np.float16 if small else np.float32)
    rows = SparseRows(counts, weights.columns, values, weights.width)
    _save(folder, {"features": features}, rows)


def save_texts(
    folder: pathlib.Path,
    vocabularies: Mapping[str, tuple[Sequence[str], np.ndarray]],
    options: Mapping[str, bool],
    weights: SparseRows,
    bias: np.ndarray,
    small: bool,
) -> None:
    """A vocabulary is a unit's terms and their inverse document frequencies."""
    values, scales = weights.values.astype(np.float32), np.ones(weights.width, np.float32)
    if small and weights.width > 1:  # regression would show the rounding, and would save little
        scales[:] = 1e-30
        np.maximum.at(scales, weights.columns, np.abs(values) / 127)
        values = np.rint(values / scales[weights.columns]).astype(np.int8)
    about = {"terms": {unit: terms for unit, (terms, _) in vocabularies.items()}}
    arrays = {unit: idf.astype(np.float32) for unit, (_, idf) in vocabularies.items()}
    rows = SparseRows(weights.counts, weights.columns, values, weights.width)
    _save(folder, {**about, **options}, rows, scales=scales, bias=bias, **arrays)


def load_scorer(folder: pathlib.Path) -> WordScorer | TextScorer:
    with np.load(folder / FILE, allow_pickle=False) as file:
        arrays = dict(file)
    about = json.loads(arrays["about"].tobytes())
    counts = arrays["counts"].astype(np.int64)
    weights = SparseRows(counts, arrays["columns"], arrays["values"], about["width"])
    if "features" in about:
        index = dict(zip(about["features"], range(1, len(counts)), strict=True))
        return WordScorer(WordFeatures(index.get), weights)
    vectorizers = [Tfidf(unit, terms, arrays[unit]) for unit, terms in about["terms"].items()]
    scales, bias, has_spans = arrays["scales"], arrays["bias"], about.get("has_spans", False)
    return TextScorer(vectorizers, about["compares"], weights, scales, bias, has_spans)


def _save(folder: pathlib.Path, about: dict[str, Any], weights: SparseRows, **arrays: Any) -> None:
    text = json.dumps(about | {"width": weights.width}, ensure_ascii=False, separators=(",", ":"))
    narrow = np.min_scalar_type(weights.width)
    np.savez_compressed(
        folder / FILE,
        about=np.frombuffer(text.encode(), np.uint8),
        counts=weights.counts.astype(narrow),
        columns=weights.columns.astype(narrow),
        values=weights.values,
        **arrays,
    )
