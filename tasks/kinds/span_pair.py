"""One label for two spans: of one text, as in coreference, or of two, as for a word in context."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bert_flax.errors import UserError
from tasks.kinds.classification import Classification
from tasks.kinds.kind import Scores, Statistics, Weights, percent, totals
from tasks.labels.example import Example, Inputs, Labels
from tasks.labels.mentions import (
    Mention,
    bracketed,
    from_brackets,
    is_marked,
    marked,
    unmarked,
    without_marks,
)
from tasks.labels.records import Record, WarningCounts


class SpanPair(Classification):
    """The spans are marked inside the inputs: see `tasks.labels.mentions`."""

    name = "span_pair"
    headlines = ("accuracy",)
    marks_spans = True

    def inputs(self, record: Record) -> Inputs:
        texts = super().inputs(record)
        if "mentions" in record.fields:
            return marked(texts, record.fields["mentions"])
        return self.from_texts(texts, record.where) if texts else ()

    def examples(
        self, records: list[Record], names: Sequence[str], tally: WarningCounts
    ) -> Iterator[Example]:
        for where, fields in records:
            for note in fields.get("notes", ()):
                tally.add(note, where)
        return super().examples(records, names, tally)

    def from_texts(self, texts: Inputs, where: str) -> Inputs:
        if not (inputs := texts if is_marked(texts) else from_brackets(texts)):
            raise UserError(
                f"{where}: this task labels two spans. Put each in brackets, as in `[Ane] said "
                "that [she] would come`, or give JSON records with start1, end1, start2 and end2."
            )
        return inputs

    def texts(self, inputs: Inputs) -> Inputs:
        return without_marks(inputs)

    def encode(self, example: Example) -> dict[str, Any]:
        texts, mentions = unmarked(example.inputs)
        fields = super().encode(Example(texts, example.labels))
        for number, (text, start, end) in enumerate(mentions, 1):
            fields[f"span{number}_text"] = texts[text][start:end]
            fields |= {f"start{number}": start, f"end{number}": end}
        return fields

    def decode(self, record: Any) -> Example:
        texts, labels = super().decode(record)
        first = Mention(0, record["start1"], record["end1"])
        second = Mention(len(texts) - 1, record["start2"], record["end2"])
        if not all(0 <= start < end <= len(texts[at]) for at, start, end in (first, second)):
            raise ValueError
        return Example(marked(texts, (first, second)), labels)

    def score(self, statistics: Statistics, weights: Weights) -> dict[str, np.ndarray]:
        return {"accuracy": percent(*totals(statistics, weights))}

    def other_scores(self, gold: Sequence[Labels], predicted: Sequence[Labels]) -> Scores:
        return {}

    def show(self, example: Example, one: Labels, other: Labels) -> list[str]:
        return super().show(Example(bracketed(example.inputs), example.labels), one, other)
