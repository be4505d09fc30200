"""The kinds that give a text one class, and the base of all that label whole texts."""

import abc
import re
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from bert_flax import text
from bert_flax.errors import UserError
from tasks.kinds.example import (
    Example,
    Inputs,
    Labels,
    Mention,
    Record,
    WarningCounts,
    bracketed,
    from_brackets,
    headers_without,
    is_marked,
    label_of,
    marked,
    named,
    unmarked,
    without_marks,
)
from tasks.kinds.kind import (
    Kind,
    Problem,
    Scores,
    Statistics,
    Weights,
    count_correct,
    percent,
    strings,
    totals,
)

_ROLES = ("text", "text_pair")


class TextKind(Kind):
    labels_words = False
    label_studio_types: ClassVar[tuple[str, ...]] = ("choices",)

    def inputs(self, record: Record) -> Inputs:
        where, fields = record
        return tuple(text.string(fields[role], where) for role in _ROLES if role in fields)

    def encode(self, example: Example) -> dict[str, Any]:
        return dict(zip(_ROLES, example.inputs, strict=False)) | self.encode_labels(example.labels)

    def decode(self, record: Any) -> Example:
        second = [record["text_pair"]] if "text_pair" in record else []
        return Example(strings([record["text"], *second]), self.decode_labels(record))

    @abc.abstractmethod
    def encode_labels(self, labels: Labels) -> dict[str, Any]: ...

    @abc.abstractmethod
    def decode_labels(self, record: Any) -> Labels: ...

    def macro_f1(self, gold: Sequence[Labels], predicted: Sequence[Labels]) -> float:
        """The mean F1 of the classes that occur in the gold labels or the predictions."""
        scores = self.f1_by_class(gold, predicted)
        pairs = zip(gold, predicted, strict=True)
        # Summed in order of occurrence, on which the last digit of stored scores depends.
        classes = dict.fromkeys(label for truth, guess in pairs for label in (*truth, *guess))
        return sum(scores[label][1] for label in classes) / max(len(classes), 1)

    def has_collapsed(self, gold: Sequence[Labels], predicted: Sequence[Labels]) -> bool:
        return len(set(predicted)) == 1 < len(set(gold))

    def show(self, example: Example, one: Labels, other: Labels) -> list[str]:
        return [" | ".join(example.inputs), *map(self.show_labels, (example.labels, one, other))]

    def show_labels(self, labels: Labels) -> str:
        return "; ".join(labels) or "none"


def listed_labels(values: list[Any], where: str) -> list[str]:
    """The distinct labels in a list, sorted.

    Early doccano exports wrap each label in an object, and repeat it for each annotator.
    """
    if any(isinstance(v, list) or (isinstance(v, dict) and "start_offset" in v) for v in values):
        raise UserError(f"{where}: these labels are spans of the text. Use `kind: entities`.")
    return sorted(
        {label_of(v.get("label", v) if isinstance(v, dict) else v, where) for v in values}
    )


# One label for each text or pair of texts.


class Classification(TextKind):
    name = "classification"
    problem = Problem.CLASS
    headlines: ClassVar[tuple[str, ...]] = ("micro_f1", "macro_f1")
    label_headers = headers_without("entities", "spans")

    def examples(
        self, records: list[Record], names: Sequence[str], tally: WarningCounts
    ) -> Iterator[Example]:
        for record in records:
            where, label = record.where, record.fields["label"]
            if isinstance(label, list):
                if not (labels := listed_labels(label, where)):  # doccano exports unfinished items
                    tally.add("item(s) have no label, and are left out", where)
                    continue
                if len(labels) > 1:
                    raise UserError(
                        f"{where}: this item has the labels `{labels[0][:40]}` and "
                        f"`{labels[1][:40]}`, and `classification` takes one. Keep one of them, "
                        "or use `kind: multilabel`."
                    )
                label = labels[0]
            name = named(label_of(label, where), names, where)
            yield Example(self.inputs(record), (name,))

    def findings(self, split: str, examples: Sequence[Example]) -> Iterator[str]:
        labels = self.classes(examples) if split == "train" else set()
        for label in sorted(labels):
            parts = {part.strip(" '\"[]") for part in re.split("[#|;,]", label)}
            if len(parts) > 1 and (parts <= labels or label[:2] in ("['", '["')):
                yield f"`{label}` counts as one label. If it is several, use `kind: multilabel`."
                break

    def encode_labels(self, labels: Labels) -> dict[str, Any]:
        return {"label": labels[0]}

    def decode_labels(self, record: Any) -> Labels:
        return strings([record["label"]])

    def statistics(self, gold: Sequence[Labels], predicted: Sequence[Labels]) -> Statistics:
        return count_correct(gold, predicted)

    def score(self, statistics: Statistics, weights: Weights) -> dict[str, np.ndarray]:
        """With one label for each text, micro F1 is accuracy."""
        return {"micro_f1": percent(*totals(statistics, weights))}

    def other_scores(self, gold: Sequence[Labels], predicted: Sequence[Labels]) -> Scores:
        return {"macro_f1": self.macro_f1(gold, predicted)}


_SIDES = {"favor": 0, "favour": 0, "against": 1}


class Stance(Classification):
    """Classification whose headline is the mean F1 of FAVOR and AGAINST."""

    name = "stance"
    headlines = ("stance_f1",)
    metrics = ("stance_f1", "micro_f1", "macro_f1")
    label_headers = ("stance", *Classification.label_headers)

    def check(self, where: str, examples: Sequence[Example]) -> None:
        if not any(label.lower() in _SIDES for label in self.classes(examples)):
            raise UserError(
                f"{where}: `stance` is scored on the labels FAVOR and AGAINST, and neither is "
                "here. Name numbered labels in the task's `labels`, or use `kind: classification`."
            )

    def statistics(self, gold: Sequence[Labels], predicted: Sequence[Labels]) -> Statistics:
        """Six counts for each item.

        Two are the true positives of FAVOR and AGAINST, two are their gold plus predicted labels,
        and the last two are for accuracy.
        """
        true, found = (
            np.array([_SIDES.get(label.lower(), -1) for (label,) in side])[:, None] == [0, 1]
            for side in (gold, predicted)
        )
        return np.hstack([true & found, 1.0 * true + found, count_correct(gold, predicted)])

    def score(self, statistics: Statistics, weights: Weights) -> dict[str, np.ndarray]:
        sums = totals(statistics, weights)
        sides = percent(2 * sums[:2], sums[2:4])
        return {"stance_f1": sides.mean(axis=0), "micro_f1": percent(*sums[4:])}


# One label for two spans: of one text, as in coreference, or of two, as for a word in context.


class SpanPair(Classification):
    """The spans are marked inside the inputs: see `tasks.kinds.example`."""

    name = "span_pair"
    headlines = ("accuracy",)
    marks_spans = True
    problem = Problem.SPAN_PAIR
    takes_raw_text = False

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

    def example_texts(self, takes_pairs: bool) -> list[str]:
        return ["A [span].", "Its [pair]."] if takes_pairs else ["A [span] and its [pair]."]

    def encode(self, example: Example) -> dict[str, Any]:
        texts, mentions = unmarked(example.inputs)
        fields = super().encode(Example(texts, example.labels))
        for number, (index, start, end) in enumerate(mentions, 1):
            fields[f"span{number}_text"] = texts[index][start:end]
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
