"""The kinds that tag each word: plain tags, and entities."""

import collections
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from pydantic import BaseModel, Field

from bert_flax import text
from bert_flax.errors import UserError
from tasks.kinds import spans
from tasks.kinds.example import Example, Inputs, Labels, NamesError, Record, WarningCounts
from tasks.kinds.kind import Kind, Problem, Quoter, RecordSchema, Span, percent, strings, totals
from tasks.kinds.naming import headers_without, label_of, named
from tasks.kinds.spans import chunks, is_entity_tag, tags_of, without_offsets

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

    char_start: int = Field(description="Where it starts in the text that was sent.")
    char_end: int = Field(description="The code point after its last.")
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
    # The columns of a table of words, each with its list in a record of `predict`.
    word_columns: ClassVar[dict[str, str]] = {"word": "tokens", "tag": "tags"}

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
        if any(spans.are_spans(fields["label"]) for _, fields in records):
            for words, tags in spans.tagged(records, names, tally):
                yield Example(words, self.from_iob2(tags))
            return
        for record in records:
            where = record.where
            values = record.fields["label"]
            words = self.inputs(record)
            if not isinstance(values, list):
                raise UserError(f"{where}: the tags must be a list, with one for each word.")
            if "text" in record.fields and len(words) != len(values):
                raise UserError(f"{where}: {len(words)} tokens but {len(values)} tags.")
            tags = tuple(named(label_of(tag, where), names, where) for tag in values)
            if tags:
                yield Example(words, self.normalised(tags, where))

    def from_iob2(self, tags: Labels) -> Labels:
        """The words' labels, from the IOB2 tags that a file's character spans were turned into."""
        return tags

    def normalised(self, tags: Labels, where: str) -> Labels:
        """The words' labels, from the tags that a file gives. `where` is for messages."""
        return tags

    def on_words(self, example: Example, words: Inputs) -> Example:
        if isinstance(example.inputs, spans.SpanWords) and example.inputs.is_text_of(words):
            return Example(words, self.from_iob2(example.inputs.tags_on(words)))
        return example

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
        words = strings(record["tokens"])
        tags = strings(record["tags"])
        if len(words) != len(tags):
            raise ValueError
        return Example(words, tags)

    def table_rows(self, record: dict[str, Any], sentence: int) -> Iterator[dict[str, Any]]:
        position = {"index": record["index"], "sentence": sentence}
        return (position | cells | {"score": record["score"]} for cells in self.word_cells(record))

    def word_cells(self, record: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """What a table says of each word in a record of `predict`."""
        for at in range(len(record["tokens"])):
            yield {column: record[field][at] for column, field in self.word_columns.items()}

    def show(self, example: Example, first: Labels, second: Labels) -> list[str]:
        """Each answer has all of the sentence's entities, or the tags that are in dispute."""
        words = example.inputs
        has_spans = bool(self.inner_tag("label"))

        def shown(labels: Labels) -> str:
            parts = [
                f"{' '.join(words[start:end])}: {label}"
                for start, end, label in self.spans(labels)
                if has_spans or first[start:end] != second[start:end]
            ]
            return "; ".join(parts) or "none"

        return [" ".join(words), *map(shown, (example.labels, first, second))]


class Tagging(WordKind):
    name = "tagging"
    headlines = ("accuracy",)
    label_headers = headers_without(
        "ner", "entity", "ner_tags", "ner_tag", "entities", "spans", *CLASS_HEADERS
    )
    word_columns = WordKind.word_columns | {"tag_score": "tag_scores"}
    scores_field = "tag_scores"
    fits_conllu = True
    is_case_sensitive = True

    def from_iob2(self, tags: Labels) -> Labels:
        return tuple(tag[2:] or tag for tag in tags)

    def check(self, where: str, examples: Sequence[Example]) -> None:
        words = {word for example in examples for word in example.inputs}
        tags = {tag for example in examples for tag in example.labels}
        if len(tags) > 2 * len(words):
            raise UserError(f"{where}: more tags than words. Are the columns swapped?")


class Entities(WordKind):
    """Named entities or other chunks of words, tagged in IOB2 and scored as conlleval does."""

    name = "entities"
    headlines = ("f1",)
    metrics = ("precision", "recall", "f1")
    may_be_partial = True
    label_headers = headers_without("upos", "pos", "pos_tags", "pos_tag", *CLASS_HEADERS)

    def normalised(self, tags: Labels, where: str) -> Labels:
        for number, tag in enumerate(tags, 1):
            if not is_entity_tag(tag):
                raise NamesError(
                    f"{where}: word {number} of this sentence has the tag `{tag[:40]}`. Entity "
                    "tags are O, or B-, I-, E- or S- and a type. Name numbered tags in the task's "
                    "`labels`. For other labels use `kind: tagging`."
                )
        return spans.to_iob2(tags)

    def with_spans(self, labels: Labels, spans: Iterable[Span]) -> Labels:
        free = [span for span in spans if set(labels[span[0] : span[1]]) == {"O"}]
        return tags_of([*chunks(labels), *free], len(labels))

    def recognises(self, label: str) -> bool:
        return is_entity_tag(label)

    def may_be_header(self, label: str, counts: collections.Counter[str]) -> bool:
        return label.isalpha()

    def extra_fields(self, example: Example, quote: Quoter, scores: list[float]) -> dict[str, Any]:
        entities = []
        for (start, end, label), score in zip(chunks(example.labels), scores, strict=True):
            text, char_start, char_end = quote(start, end)
            entity = {"text": text, "type": label, "start": start, "end": end}
            entity |= {"char_start": char_start, "char_end": char_end, "score": score}
            entities.append(entity)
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
            for label in spans.separate_types(joined)
        ]

    def statistics(self, gold: Sequence[Labels], predicted: Sequence[Labels]) -> np.ndarray:
        return self.count_spans(gold, predicted)

    def score(self, statistics: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        correct, true, guessed = totals(statistics, weights)
        return {
            "precision": percent(correct, guessed),
            "recall": percent(correct, true),
            "f1": percent(2 * correct, true + guessed),
        }

    def vote(self, answers: Sequence[Labels]) -> Labels:
        """Vote on whole entities. A vote on each word could make one that no system proposed."""
        return tags_of(self.majority_spans(answers), len(answers[0]))
