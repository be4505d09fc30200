"""Named entities or other chunks of words, tagged in IOB2 and scored as conlleval scores them."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_flax.errors import UserError
from tasks.kinds.kind import Quoter, Span, Statistics, Weights, percent, totals
from tasks.kinds.words import CLASS_HEADERS, WordKind
from tasks.labels.chunks import chunks, is_entity_tag, tags_of, to_iob2
from tasks.labels.example import Example, Labels
from tasks.labels.names import headers_without
from tasks.labels.spans import separate_types


class Entities(WordKind):
    name = "entities"
    headlines = ("f1",)
    metrics = ("precision", "recall", "f1")
    label_headers = headers_without("upos", "pos", "pos_tags", "pos_tag", *CLASS_HEADERS)

    def normalised(self, tags: Labels, where: str) -> Labels:
        for number, tag in enumerate(tags, 1):
            if not is_entity_tag(tag):
                raise UserError(
                    f"{where}: word {number} of this sentence has the tag `{tag[:40]}`. Entity "
                    "tags are O, or B-, I-, E- or S- and a type. Name numbered tags in the task's "
                    "`labels`. For other labels use `kind: tagging`."
                )
        return to_iob2(tags)

    def recognises(self, label: str) -> bool:
        return is_entity_tag(label)

    def may_be_header(self, label: str, counts: collections.Counter[str]) -> bool:
        return label.isalpha()

    def extra_fields(self, example: Example, quote: Quoter, scores: list[float]) -> dict[str, Any]:
        entities = []
        for (start, end, label), score in zip(chunks(example.labels), scores, strict=True):
            text, char_start, char_end = quote(start, end)
            entity = {"text": text, "type": label, "start": start, "end": end}
            entities.append(
                entity | {"char_start": char_start, "char_end": char_end, "score": score}
            )
        return {"entities": entities}

    def inner_tag(self, label: str) -> str:
        return f"I-{label}"

    def spans(self, labels: Labels) -> list[Span]:
        return [
            (start, end, label)
            for start, end, joined in chunks(labels)
            for label in separate_types(joined)
        ]

    def statistics(self, gold: Sequence[Labels], predicted: Sequence[Labels]) -> Statistics:
        return self.count_spans(gold, predicted)

    def score(self, statistics: Statistics, weights: Weights) -> dict[str, np.ndarray]:
        correct, true, found = totals(statistics, weights)
        return {
            "precision": percent(correct, found),
            "recall": percent(correct, true),
            "f1": percent(2 * correct, true + found),
        }

    def vote(self, answers: Sequence[Labels]) -> Labels:
        """Vote on whole entities. A vote on each word could make one that no system proposed."""
        return tags_of(self.majority_spans(answers), len(answers[0]))
