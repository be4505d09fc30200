"""The base class of the kinds that label each word of a sentence."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bert_flax import text
from bert_flax.errors import UserError
from tasks.kinds.kind import Kind, strings
from tasks.labels.example import Example, Inputs, Labels
from tasks.labels.names import label_of, named
from tasks.labels.records import Record, WarningCounts
from tasks.labels.spans import are_spans, tagged, without_offsets

CLASS_HEADERS = ("sentiment", "topic", "intent", "cats")  # these label a whole sentence


class WordKind(Kind):
    labels_words = True
    label_studio_types = ("labels",)

    def inputs(self, record: Record) -> Inputs:
        if not isinstance(words := record.fields.get("text", []), list):
            raise UserError(
                f"{record.where}: the words must be a list. With a whole text, the labels must be "
                'spans of its characters, such as [[0, 3, "PER"]].'
            )
        return tuple(text.string(word, record.where) for word in words)

    def examples(
        self, records: list[Record], names: Sequence[str], tally: WarningCounts
    ) -> Iterator[Example]:
        if any(are_spans(fields["label"]) for _, fields in records):
            for words, tags in tagged(records, names, tally):
                yield Example(words, self.from_iob2(tags))
            return
        for record in records:
            where, values, words = record.where, record.fields["label"], self.inputs(record)
            if not isinstance(values, list):
                raise UserError(f"{where}: the tags must be a list, with one for each word.")
            if "text" in record.fields and len(words) != len(values):
                raise UserError(f"{where}: {len(words)} tokens but {len(values)} tags.")
            if tags := tuple(named(label_of(value, where), names, where) for value in values):
                yield Example(words, self.normalised(tags, where))

    def from_iob2(self, tags: Labels) -> Labels:
        """The words' labels, from the IOB2 tags that a file's character spans were turned into."""
        return tags

    def normalised(self, tags: Labels, where: str) -> Labels:
        """The words' labels, from the tags that a file gives. `where` is for messages."""
        return tags

    def classes(self, examples: Iterable[Example]) -> set[str]:
        return set(map(without_offsets, super().classes(examples)))

    def findings(self, split: str, examples: Sequence[Example]) -> Iterator[str]:
        labels = [label for example in examples for *_, label in self.spans(example.labels)]
        uncut = sum(label != without_offsets(label) for label in labels)
        if uncut:
            yield f"{uncut} {split} span(s) lie where `predict` cuts no word, and count as missed."

    def is_filler(self, label: str) -> bool:
        return label == "O"

    def encode(self, example: Example) -> dict[str, Any]:
        return {"tokens": list(example.inputs), "tags": list(example.labels)}

    def decode(self, record: Any) -> Example:
        words, tags = strings(record["tokens"]), strings(record["tags"])
        if len(words) != len(tags):
            raise ValueError
        return Example(words, tags)

    def has_collapsed(self, gold: Sequence[Labels], predicted: Sequence[Labels]) -> bool:
        return len(set().union(*predicted)) == 1 < len(set().union(*gold))

    def show(self, example: Example, one: Labels, other: Labels) -> list[str]:
        """Show only the labels of the words on which the two systems differ."""
        words = example.inputs

        def shown(labels: Labels) -> str:
            spans = (span for span in self.spans(labels) if differ(*span[:2]))
            return "; ".join(f"{' '.join(words[a:b])}: {label}" for a, b, label in spans) or "none"

        def differ(start: int, end: int) -> bool:
            return one[start:end] != other[start:end]

        return [" ".join(words), *map(shown, (example.labels, one, other))]
