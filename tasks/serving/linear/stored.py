"""A bundle's linear model, as one compressed file of arrays.

It has the hash of each feature, and not its words. The features are in the order of their hashes,
since the order of training or of the alphabet would help to guess them.
"""

import json
import pathlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tasks.labels.hashing import hashed, hashed_keys
from tasks.serving.linear.sparse import SparseRows
from tasks.serving.linear.texts import TextScorer, Tfidf, count_pairs
from tasks.serving.linear.words import WordFeatures, WordScorer

FILE = "linear.npz"


def save_words(
    folder: pathlib.Path, index: Mapping[str, int], weights: SparseRows, small: bool
) -> None:
    """Most features were never part of a mistake. They have no weight, and are left out."""
    used = hashed_keys({name: row for name, row in index.items() if weights.counts[row]})
    rows = weights.take(np.array([0, *used.values()]))
    rows.values = rows.values.astype(np.float16 if small else np.float32)
    _save(folder, {"features": list(used)}, rows)


def save_texts(
    folder: pathlib.Path,
    vocabularies: Mapping[str, tuple[Sequence[str], np.ndarray]],
    options: Mapping[str, bool],
    weights: SparseRows,
    bias: np.ndarray,
    small: bool,
) -> None:
    """A vocabulary is a unit's terms and their inverse document frequencies."""
    terms: dict[str, list[str]] = {}
    idfs: dict[str, np.ndarray] = {}
    order: list[np.ndarray] = []  # of the rows, which lie as `TextScorer` expects them
    start = 0
    for unit, (plain_terms, idf) in vocabularies.items():
        numbers = hashed_keys({term: number for number, term in enumerate(plain_terms)})
        by_hash = np.fromiter(numbers.values(), int)
        terms[unit] = list(numbers)
        idfs[unit] = idf[by_hash].astype(np.float32)
        if not options["compares"]:
            order.append(start + by_hash)
            start += len(idf)
            continue
        for _ in range(count_pairs(unit, options["has_spans"])):
            order.append(start + np.r_[by_hash, len(idf) + by_hash, 2 * len(idf)])
            start += 2 * len(idf) + 1
    weights = weights.take(np.concatenate(order))
    values, scales = weights.values.astype(np.float32), np.ones(weights.width, np.float32)
    if small and weights.width > 1:  # regression would show the rounding, and would save little
        scales[:] = 1e-30
        np.maximum.at(scales, weights.columns, np.abs(values) / 127)
        values = np.rint(values / scales[weights.columns]).astype(np.int8)
    rows = SparseRows(weights.counts, weights.columns, values, weights.width)
    _save(folder, {"terms": terms, **options}, rows, scales=scales, bias=bias, **idfs)


def load_scorer(folder: pathlib.Path) -> WordScorer | TextScorer:
    with np.load(folder / FILE, allow_pickle=False) as file:
        arrays = dict(file)
    about = json.loads(arrays["about"].tobytes())
    counts = arrays["counts"].astype(np.int64)
    weights = SparseRows(counts, arrays["columns"], arrays["values"], about["width"])
    key = hashed if about.get("is_hashed") else str  # 0.2.0 stored the features themselves

    def numbering(keys: list[str], first: int) -> Callable[[str], int | None]:
        index = {stored: number for number, stored in enumerate(keys, first)}
        return lambda feature: index.get(key(feature))

    if "features" in about:
        return WordScorer(WordFeatures(numbering(about["features"], 1)), weights)
    vocabularies = about["terms"].items()
    vectorizers = [Tfidf(unit, numbering(terms, 0), arrays[unit]) for unit, terms in vocabularies]
    scales, bias, has_spans = arrays["scales"], arrays["bias"], about.get("has_spans", False)
    return TextScorer(vectorizers, about["compares"], weights, scales, bias, has_spans)


def _save(folder: pathlib.Path, about: dict[str, Any], weights: SparseRows, **arrays: Any) -> None:
    text = json.dumps(about | {"width": weights.width, "is_hashed": True}, separators=(",", ":"))
    narrow = np.min_scalar_type(weights.width)
    np.savez_compressed(
        folder / FILE,
        about=np.frombuffer(text.encode(), np.uint8),
        counts=weights.counts.astype(narrow),
        columns=weights.columns.astype(narrow),
        values=weights.values,
        **arrays,
    )
