"""The base class of the kinds that label a whole text, or a pair of texts."""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar

from bert_flax import text
from bert_flax.errors import UserError
from tasks.kinds.kind import Kind, strings
from tasks.labels.example import Example, Inputs, Labels
from tasks.labels.names import label_of
from tasks.labels.records import Record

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
