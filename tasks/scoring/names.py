"""Entities whose names occur in training, and those whose names do not."""

from collections.abc import Iterable, Sequence

import numpy as np

from tasks.kinds.kind import Kind, Statistics
from tasks.labels.example import Example, Inputs, Labels


def has_names(kind: Kind) -> bool:
    """Whether the kind's answers are spans of words, as entities are."""
    return bool(kind.inner_tag("label"))


def names_in(kind: Kind, examples: Iterable[Example]) -> frozenset[Inputs]:
    return frozenset(
        one.inputs[start:end] for one in examples for start, end, _ in kind.spans(one.labels)
    )


def count_by_familiarity(
    kind: Kind,
    test: Sequence[Example],
    predicted: Sequence[Labels],
    known: Sequence[frozenset[Inputs]],
) -> tuple[Statistics, Statistics]:
    """`Kind.count_spans`, separately for seen and unseen names.

    `known` has, for each test item, the names that its model was trained on. A predicted entity is
    seen or unseen by its own words, so that the two counts add up to the task's.
    """
    counts = np.zeros((2, len(test), 3))
    for item, (example, guess, names) in enumerate(zip(test, predicted, known, strict=True)):
        true, found = set(kind.spans(example.labels)), set(kind.spans(guess))
        for column, spans in enumerate((true & found, true, found)):
            for start, end, _ in spans:
                counts[int(example.inputs[start:end] not in names), item, column] += 1
    return counts[0], counts[1]
