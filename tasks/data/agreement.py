"""Texts that are labelled more than once: how far the labels agree, and where they do not."""

import collections
import csv
import io
import itertools
from collections.abc import Iterable
from typing import NamedTuple, Self

from tasks.data.cells import as_text
from tasks.data.splitting import identity
from tasks.kinds import Kind
from tasks.kinds.example import Example, Inputs, Labels

FILE = "disagreements.csv"

_MOST_ANNOTATIONS = 10  # of one text, since every two are compared


class Agreement(NamedTuple):
    summary: str
    table: str  # as CSV

    @classmethod
    def of(cls, kind: Kind, annotations: Iterable[Example]) -> Self | None:
        by_text = collections.defaultdict[Inputs, list[Example]](list)
        for example in annotations:
            by_text[identity(kind, example.inputs)].append(example)
        pairs: list[tuple[Example, Labels]] = []
        for examples in by_text.values():
            for first, second in itertools.combinations(examples[:_MOST_ANNOTATIONS], 2):
                moved = kind.on_words(second, first.inputs)
                if not kind.labels_words or len(moved.labels) == len(first.labels):
                    pairs.append((first, moved.labels))
        if not pairs:
            return None
        differing = [(first, other) for first, other in pairs if first.labels != other]
        score = kind.headline([first.labels for first, _ in pairs], [other for _, other in pairs])
        repeated = sum(len(examples) > 1 for examples in by_text.values())
        summary = (
            f"{repeated:,} text(s) are labelled more than once. Scored against each other, the "
            f"annotations have an agreement of {score:.2f} by {kind.headlines[0]}, and "
            f"{len(differing):,} pair(s) disagree"
        )
        if not differing:
            return cls(f"{summary}.", "")
        table = io.StringIO()
        writer = csv.writer(table)
        writer.writerow(["text", "one annotation", "another"])
        for first, other in differing:
            text, _, *labels = kind.show(first, first.labels, other)
            writer.writerow(map(as_text, [text, *labels]))
        return cls(f"{summary}: the task's folder lists them in {FILE}.", table.getvalue())
