"""Older entry points, until their users call the kind's own methods."""

from collections.abc import Sequence

from tasks.kinds import KINDS, Scores, kind_named
from tasks.labels.example import Labels

HEADLINES = {name: kind.headlines for name, kind in KINDS.items()}


def score(kind: str, gold: Sequence[Labels], predicted: Sequence[Labels]) -> Scores:
    return kind_named(kind).evaluate(gold, predicted)


def headline(kind: str, gold: Sequence[Labels], predicted: Sequence[Labels]) -> float:
    return kind_named(kind).headline(gold, predicted)


def has_collapsed(gold: Sequence[Labels], predicted: Sequence[Labels]) -> bool:
    return len(set().union(*predicted)) == 1 < len(set().union(*gold))
