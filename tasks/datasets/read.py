"""From a task file of any supported form to its examples."""

import logging
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bert_flax import text
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.datasets.chunks import is_entity_tag, to_iob2
from tasks.datasets.columns import Columns
from tasks.datasets.example import Example, Inputs, Kind, Labels
from tasks.datasets.forms.dispatch import read_labelled
from tasks.datasets.forms.fields import are_spans
from tasks.datasets.forms.sentences import have_language_prefixes, without_language_prefix
from tasks.datasets.labels import is_missing, label_of, named
from tasks.datasets.records import NoLabels, Record, Tally
from tasks.datasets.spans import tagged

log = logging.getLogger(__name__)


def read_examples(
    path: Path,
    kind: Kind,
    columns: Columns | None = None,
    names: Sequence[str] = (),
    *,
    need_inputs: bool = True,
    is_predicted: bool = False,
) -> list[Example]:
    """Labels that are numbers get their `names`, and entities come back in IOB2.

    Without `need_inputs`, JSON may hold labels alone. If the file `is_predicted`, a rare tag on
    its first word is no sign of a header.
    """
    tally = Tally()
    records = read_labelled(
        path, kind, columns or Columns(), tally, need_inputs=need_inputs, is_predicted=is_predicted
    )
    examples = examples_of(path, records, kind, names, tally)
    for warning in tally.warnings():
        log.warning("%s", warning)
    return examples


def examples_of(
    path: Path, records: list[Record], kind: Kind, names: Sequence[str], tally: Tally
) -> list[Example]:
    if records and all(is_missing(fields["label"]) for _, fields in records):
        raise NoLabels(f"{records[0].where}: this row has no label, and nor has any other.")
    if kind == "classification":
        examples = list(_texts(records, names, tally))
    elif any(are_spans(fields["label"]) for _, fields in records):
        examples = list(tagged(_with_raw_text(records), kind, names, tally))
    else:
        examples = list(_sentences(records, kind, names))
        if have_language_prefixes([words for words, _ in examples]):
            examples = [Example(without_language_prefix(words), tags) for words, tags in examples]
    if not examples:
        raise UserError(f"{path} has no examples.")
    return [Example(_composed(inputs), labels) for inputs, labels in examples]


def inputs_of(record: Record, kind: Kind) -> Inputs:
    """The one or two texts to classify, or a sentence's words. Labels alone have none."""
    where, fields = record
    values = [fields[role] for role in ("text", "text_pair") if role in fields]
    if kind != "classification" and not isinstance(values := fields.get("text", []), list):
        raise UserError(
            f"{where}: the words must be a list. With a whole text, the labels must be spans of "
            'its characters, such as [[0, 3, "PER"]].'
        )
    return tuple(text.string(value, where) for value in values)


def _texts(records: list[Record], names: Sequence[str], tally: Tally) -> Iterator[Example]:
    for record in records:
        where, label = record.where, record.fields["label"]
        if isinstance(label, list):
            if not (labels := _listed_labels(label, where)):  # as doccano exports what is not done
                tally.add("item(s) have no label, and are left out", where)
                continue
            label = labels[0]
        name = named(label_of(label, where), names, where)
        yield Example(inputs_of(record, "classification"), (name,))


def _listed_labels(values: list[Any], where: str) -> list[str]:
    """At most one. doccano's first exports wrap it, and repeat it for each annotator."""
    if any(isinstance(v, list) or (isinstance(v, dict) and "start_offset" in v) for v in values):
        raise UserError(f"{where}: these labels are spans of the text. Use `kind: entities`.")
    labels = sorted(
        {label_of(v.get("label", v) if isinstance(v, dict) else v, where) for v in values}
    )
    if len(labels) > 1:
        raise UserError(
            f"{where}: this item has the labels `{labels[0][:40]}` and `{labels[1][:40]}`, and "
            "`classification` takes one. Keep one of them."
        )
    return labels


def _with_raw_text(records: list[Record]) -> list[Record]:
    for where, fields in records:
        if not isinstance(fields.get("text"), str):
            raise UserError(
                f"{where}: spans count the characters of a text, and this item has no `text`. "
                "Name it in the task's `columns`, or give a tag for each word."
            )
        if not isinstance(fields["label"], list | None):
            raise UserError(f"{where}: the spans must be a list.")
    return records


def _sentences(records: list[Record], kind: Kind, names: Sequence[str]) -> Iterator[Example]:
    for record in records:
        where, values = record.where, record.fields["label"]
        words = inputs_of(record, kind)
        if not isinstance(values, list):
            raise UserError(f"{where}: the tags must be a list, with one for each word.")
        if "text" in record.fields and len(words) != len(values):
            raise UserError(f"{where}: {len(words)} tokens but {len(values)} tags.")
        tags = tuple(named(label_of(value, where), names, where) for value in values)
        if tags:
            yield Example(words, _entity_tags(tags, where) if kind == "entities" else tags)


def _entity_tags(tags: Labels, where: str) -> Labels:
    for index, tag in enumerate(tags):
        if not is_entity_tag(tag):
            raise UserError(
                f"{where}: word {index + 1} of this sentence has the tag `{tag[:40]}`. Entity "
                "tags are O, or B-, I-, E- or S- and a type. Name numbered tags in the task's "
                "`labels`. For other labels use `kind: tagging`."
            )
    return to_iob2(tags)


def _composed(parts: Iterable[str]) -> Inputs:
    return tuple(unicodedata.normalize("NFC", part) for part in parts)
