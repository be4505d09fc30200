"""The kinds that give a text one class, and the base of all that label whole texts."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from bert_flax import text
from bert_flax.errors import UserError
from bert_flax.language import is_unspaced
from tasks.kinds.example import (
    Example,
    Inputs,
    Labels,
    Mention,
    Record,
    WarningCounts,
    bracketed,
    from_brackets,
    is_marked,
    marked,
    unmarked,
    visible,
    without_marks,
)
from tasks.kinds.kind import Kind, Problem, RecordSchema, Scores, percent, strings, totals
from tasks.kinds.naming import headers_without, label_of, named

_ROLES = ("text", "text_pair")
_FROM_ONE = "span(s) lie one word before their index, which is taken to count from 1"
_ELSEWHERE = "span(s) are not at their index, and are taken from their one place in the text"
_INSIDE_WORD = (
    "span(s) start or end inside a word. Offsets should count characters from 0, and an end is "
    "the place after the last one"
)


class TextRecord(RecordSchema):
    """There is one for each text or pair that is not blank."""

    text: str
    text_pair: str | None = None
    label: str | float | None = Field(None, description="A class, or a number in regression.")
    labels: list[str] = Field([], description="In place of `label`, if a text may have several.")
    label_scores: list[float] = Field([], description="The probability of each of the `labels`.")
    margin: float | None = Field(
        None, description="In regression, a number counts as right if its error is within this."
    )


class TextKind(Kind):
    labels_words = False
    record_schema: ClassVar[type[RecordSchema]] = TextRecord
    label_studio_types: ClassVar[tuple[str, ...]] = ("choices", "taxonomy")

    def inputs(self, record: Record) -> Inputs:
        where, fields = record
        return tuple(text.string(fields[role], where) for role in _ROLES if role in fields)

    def encode(self, example: Example) -> dict[str, Any]:
        return dict(zip(_ROLES, example.inputs, strict=False)) | self.encode_labels(example.labels)

    def decode(self, record: Any) -> Example:
        second = [record["text_pair"]] if "text_pair" in record else []
        return Example(strings([record["text"], *second]), self.decode_labels(record))

    def encode_labels(self, labels: Labels) -> dict[str, Any]:
        return {"label": labels[0]}

    def decode_labels(self, record: Any) -> Labels:
        return strings([record["label"]])

    def other_scores(self, gold: Sequence[Labels], predicted: Sequence[Labels]) -> Scores:
        """The mean F1 of the classes that occur in the gold labels or the predictions."""
        scores = self.f1_by_class(gold, predicted)
        pairs = zip(gold, predicted, strict=True)
        # Summed in order of occurrence, on which the last digit of stored scores depends.
        classes = dict.fromkeys(label for truth, guess in pairs for label in (*truth, *guess))
        return {"macro_f1": sum(scores[label][1] for label in classes) / max(len(classes), 1)}

    def show(self, example: Example, first: Labels, second: Labels) -> list[str]:
        texts = " | ".join(bracketed(example.inputs))
        return [texts, *map(self.show_labels, (example.labels, first, second))]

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


class Classification(TextKind):
    """One label for each text or pair of texts, so that micro F1 is accuracy."""

    name = "classification"
    problem = Problem.CLASS
    headlines: ClassVar[tuple[str, ...]] = ("micro_f1", "macro_f1")
    label_headers = headers_without("entities", "spans")

    def examples(
        self, records: list[Record], names: Sequence[str], tally: WarningCounts
    ) -> Iterator[Example]:
        for record in records:
            where = record.where
            label = record.fields["label"]
            if isinstance(label, list):
                labels = listed_labels(label, where)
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

    def statistics(self, gold: Sequence[Labels], predicted: Sequence[Labels]) -> np.ndarray:
        """For FAVOR and AGAINST: true positives, then gold plus predicted. Then accuracy's two."""
        true, guessed = (
            np.array([_SIDES.get(label.lower(), -1) for (label,) in side])[:, None] == [0, 1]
            for side in (gold, predicted)
        )
        return np.hstack(
            [true & guessed, 1.0 * true + guessed, super().statistics(gold, predicted)]
        )

    def score(self, statistics: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        sums = totals(statistics, weights)
        sides = percent(2 * sums[:2], sums[2:4])
        return {"stance_f1": sides.mean(axis=0), "micro_f1": percent(*sums[4:])}


class SpanPairRecord(TextRecord):
    """The offsets count code points. In a pair, the second span is in `text_pair`."""

    span1_text: str
    start1: int
    end1: int
    span2_text: str
    start2: int
    end2: int


class SpanPair(Classification):
    """One label for two spans: of one text, as in coreference, or of two, as for a word in context.

    The spans are marked inside the inputs: see `tasks.kinds.example`.
    """

    name = "span_pair"
    headlines = ("accuracy",)
    problem = Problem.SPAN_PAIR
    takes_raw_text = False
    offset_field = "start1"
    record_schema = SpanPairRecord
    in_transformers = "encoder"
    lost_in_transformers = (
        "transformers has no classifier over two spans. It loads only the encoder from this "
        "folder, and so gives no labels."
    )

    def further_inputs(
        self, fields: dict[str, Any], texts: list[Any], where: str
    ) -> dict[str, Any]:
        """Any `mentions`, from offsets or from word indices as in SuperGLUE's WSC, and `notes`."""
        texts = [text.string(part, where) for part in texts]
        target = fields.get("target")
        if isinstance(target, dict):
            fields = fields | {name.strip().lower(): value for name, value in target.items()}
        if not fields.keys() & {"start1", "span1_index"}:
            return {}
        find = _by_characters if "start1" in fields else _by_words
        mentions = []
        notes = []
        for number, at in ((1, 0), (2, len(texts) - 1)):
            start, end, note = find(fields, number, texts[at], where)
            mentions.append(Mention(at, start, end))
            notes += [note] if note else []
        return {"mentions": mentions, "notes": notes}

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

    def other_scores(self, gold: Sequence[Labels], predicted: Sequence[Labels]) -> Scores:
        return {}


def _by_characters(
    fields: dict[str, Any], number: int, whole: str, where: str
) -> tuple[int, int, str]:
    """The start and end of span `number` from its offsets, and a warning or an empty string."""
    start, end = (_offset(fields, f"{edge}{number}", where) for edge in ("start", "end"))
    span = whole[start:end]
    if end > len(whole) or not visible(span).strip():
        raise UserError(
            f"{where}: `start{number}` and `end{number}` are {start} and {end}, which is no span "
            f"of words in a text of {len(whole)} characters."
        )
    quoted = fields.get(f"span{number}_text")
    if quoted is not None and str(quoted).strip() != span.strip():
        raise UserError(
            f"{where}: `span{number}_text` is `{str(quoted)[:40]}`, but characters {start} to "
            f"{end} are `{span[:40]}`."
        )
    start, end = end - len(span.lstrip()), start + len(span.rstrip())
    joints = (whole[edge - 1 : edge + 1] for edge in (start, end) if 0 < edge < len(whole))
    is_inside = any(joint.isalpha() and not is_unspaced(joint) for joint in joints)
    return start, end, _INSIDE_WORD if is_inside else ""


def _by_words(fields: dict[str, Any], number: int, whole: str, where: str) -> tuple[int, int, str]:
    """The start and end of span `number` from its word index, and a warning or an empty string.

    The match is loose, because a published span may differ from the text in letter case, or lack a
    word's punctuation.
    """
    index = _offset(fields, f"span{number}_index", where)
    quoted = text.string(text.field(fields, f"span{number}_text", where), where).split()
    words = [word.span() for word in re.finditer(r"\S+", whole)]
    exact = r"\s+".join(map(re.escape, quoted)) or "(?!)"
    for pattern in (rf"(?<!\w){exact}(?!\w)", rf"(?i)(?<!\w){exact}(?!\w)", exact):
        for place, note in ((index, ""), (index - 1, _FROM_ONE)):
            if 0 <= place < len(words):
                match = re.compile(pattern).search(whole, words[place][0])
                if match and match.start() < words[place][1]:
                    return *match.span(), note
    if len(anywhere := list(re.finditer(rf"(?i)(?<!\w){exact}(?!\w)", whole))) == 1:
        return *anywhere[0].span(), _ELSEWHERE
    raise UserError(
        f"{where}: `{' '.join(quoted)[:40]}` is not at word {index} of the text. "
        f"`span{number}_index` counts the words between spaces, from 0."
    )


def _offset(fields: dict[str, Any], name: str, where: str) -> int:
    value = text.field(fields, name, where)
    if not (digits := re.fullmatch(r"\s*(\d{1,9})(\.0)?\s*", str(value))):
        raise UserError(f"{where}: `{name}` must be a number from 0 up, not `{str(value)[:40]}`.")
    return int(digits[1])
