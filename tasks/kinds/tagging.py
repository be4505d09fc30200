"""The kinds that tag each word: plain tags, and entities."""

import collections
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from pydantic import BaseModel, Field

from bert_flax import text
from bert_flax.errors import UserError
from tasks.kinds.example import (
    Example,
    Inputs,
    Labels,
    NamesError,
    Record,
    WarningCounts,
    headers_without,
    label_of,
    named,
)
from tasks.kinds.kind import (
    Kind,
    Problem,
    Quoter,
    RecordSchema,
    Span,
    Statistics,
    Weights,
    count_correct,
    percent,
    strings,
    totals,
)
from tasks.kinds.spans import (
    are_spans,
    chunks,
    is_entity_tag,
    separate_types,
    tagged,
    tags_of,
    to_iob2,
    without_offsets,
)

CLASS_HEADERS = ("sentiment", "topic", "intent", "cats")  # these label a whole sentence
_ENTITY_COLUMNS = {"entity_score": "score", "char_start": "char_start", "char_end": "char_end"}


class Entity(BaseModel):
    text: str
    type: str
    start: int = Field(description="Its first word, counted from 0 in `tokens`.")
    end: int = Field(description="The word after its last.")
    char_start: int = Field(
        description="Where it starts in the text that was sent, in code points."
    )
    char_end: int = Field(description="The code point after its last.")
    score: float = Field(ge=0, le=1, description="The probability that it is right.")


class SentenceRecord(RecordSchema):
    """There is one for each sentence of a text."""

    tokens: list[str]
    tags: list[str]
    tag_scores: list[float] = Field([], description="In tagging, the probability of each tag.")
    entities: list[Entity] = Field([], description="If the model finds entities.")


class WordKind(Kind):
    problem = Problem.TAGS
    labels_words = True
    most_labels = math.inf
    in_transformers = "words"
    record_schema: ClassVar[type[RecordSchema]] = SentenceRecord
    word_fields: ClassVar[tuple[str, ...]] = ("tags",)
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

    def table_rows(self, record: dict[str, Any], sentence: int) -> Iterator[dict[str, Any]]:
        for cells in self.word_cells(record):
            yield {
                "index": record["index"],
                "sentence": sentence,
                **cells,
                "score": record["score"],
            }

    def word_cells(self, record: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """What a table says of each word in a record of `predict`."""
        for word, tag in zip(record["tokens"], record["tags"], strict=True):
            yield {"word": word, "tag": tag}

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


class Tagging(WordKind):
    name = "tagging"
    headlines = ("accuracy",)
    label_headers = headers_without(
        "ner", "entity", "ner_tags", "ner_tag", "entities", "spans", *CLASS_HEADERS
    )
    fits_conllu = True
    is_case_sensitive = True

    def from_iob2(self, tags: Labels) -> Labels:
        return tuple(tag[2:] or tag for tag in tags)

    def check(self, where: str, examples: Sequence[Example]) -> None:
        words = {word for example in examples for word in example.inputs}
        tags = {tag for example in examples for tag in example.labels}
        if len(tags) > 2 * len(words):
            raise UserError(f"{where}: more tags than words. Are the columns swapped?")

    def extra_fields(self, example: Example, quote: Quoter, scores: list[float]) -> dict[str, Any]:
        return {"tag_scores": scores}

    def word_cells(self, record: dict[str, Any]) -> Iterator[dict[str, Any]]:
        for cells, score in zip(super().word_cells(record), record["tag_scores"], strict=True):
            yield cells | {"tag_score": score}

    def statistics(self, gold: Sequence[Labels], predicted: Sequence[Labels]) -> Statistics:
        return count_correct(gold, predicted)

    def score(self, statistics: Statistics, weights: Weights) -> dict[str, np.ndarray]:
        return {"accuracy": percent(*totals(statistics, weights))}


class Entities(WordKind):
    """Named entities or other chunks of words, tagged in IOB2 and scored as conlleval does."""

    name = "entities"
    headlines = ("f1",)
    metrics = ("precision", "recall", "f1")
    label_headers = headers_without("upos", "pos", "pos_tags", "pos_tag", *CLASS_HEADERS)

    def normalised(self, tags: Labels, where: str) -> Labels:
        for number, tag in enumerate(tags, 1):
            if not is_entity_tag(tag):
                raise NamesError(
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

    def word_cells(self, record: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """An entity's score and offsets stand on its first word."""
        entities = {entity["start"]: entity for entity in record["entities"]}
        for position, cells in enumerate(super().word_cells(record)):
            entity = entities.get(position, {})
            yield cells | {column: entity.get(key) for column, key in _ENTITY_COLUMNS.items()}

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
