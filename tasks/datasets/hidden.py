"""Test sets whose labels the publisher has hidden. Nothing is ever scored against placeholders."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any

from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.datasets.columns import Columns
from tasks.datasets.forms.dispatch import read_labelled
from tasks.datasets.read import examples_of
from tasks.datasets.unlabelled import named_form, read_items
from tasks.datasets.withheld import without_blanked
from tasks.kinds import Kind
from tasks.labels.example import Example
from tasks.labels.names import is_missing, is_placeholder
from tasks.labels.records import NoLabels, Record, WarningCounts

NOTE = (
    "The test set's labels are hidden, so these scores are on the published dev set. Settings and "
    "epochs were chosen on a tenth of train."
)


def read_held_out(
    path: Path,
    kind: Kind,
    columns: Columns,
    names: Sequence[str],
    known: Collection[str],
    tally: WarningCounts,
) -> list[Example] | str:
    """The examples of a dev or test set or, if its labels are hidden, a phrase that says how.

    The phrase is for a message, as in "it has no labels". `known` are the labels of the training
    set, and `names` is the task's `labels`.
    """
    try:
        records = without_blanked(read_labelled(path, kind, columns, tally), tally)
        if placeholder := _only_placeholder(records, known):
            return f"every label is `{placeholder}`"
        records = _without_placeholders(records, kind, {*known, *names}, tally)
        examples = examples_of(path, records, kind, names, tally)
    except NoLabels as error:
        spellings = {*known, *map(str, range(len(names)))}
        if _has_labels_elsewhere(kind, error.rows, spellings):
            raise
        try:
            items = list(read_items(path, kind, columns, spellings, unnamed_form(path, kind)))
        except UserError:
            raise error from None
        if not items:
            raise UserError(f"{path} has no examples.") from None
        return "it has no labels"
    if not (labels := {label for example in examples for label in example.labels}):
        return "it has no labels"
    label, *others = labels
    if not others and (kind.is_filler(label) or (label not in known and len(examples) > 1)):
        return f"every label is `{label[:40]}`"
    return examples


def unnamed_form(path: Path, kind: Kind) -> str | None:
    """The form of a task file that `predict` would take for plain text, going by its name."""
    return "conll" if kind.labels_words and named_form(path, None) == "text" else None


def _labels_in(record: Record) -> list[str]:
    if is_missing(label := record.fields.get("label")):
        return []
    return [str(one).strip() for one in (label if isinstance(label, list) else [label])]


def _only_placeholder(records: list[Record], known: Collection[str]) -> str | None:
    """The placeholder, such as `-1`, if the file has no real labels at all."""
    labels = {label for record in records for label in _labels_in(record)}
    is_hidden = labels and all(map(is_placeholder, labels)) and not labels <= set(known)
    return min(labels) if is_hidden else None


def _without_placeholders(
    records: list[Record], kind: Kind, known: Collection[str], tally: WarningCounts
) -> list[Record]:
    """The records that have a real label.

    Some sets hide the labels of single items, such as those on which the annotators disagreed.
    """
    kept, known = [], {label.removesuffix(".0") for label in known}
    for record in records:
        labels = [label.removesuffix(".0") for label in _labels_in(record)]
        if labels and all(kind.is_placeholder(label, known) for label in labels):
            tally.add(f"item(s) have `{labels[0]}` for a label, and are left out", record.where)
        else:
            kept.append(record)
    return kept


def _has_labels_elsewhere(kind: Kind, rows: list[Sequence[Any]], labels: Collection[str]) -> bool:
    """Whether some column holds the task's labels.

    If one does, the labels are not hidden: the file only names its columns differently from the
    training set.
    """
    for column in itertools.zip_longest(*rows):
        values = (str(cell[0] if isinstance(cell, list) and cell else cell) for cell in column)
        found = [value for value in values if value in labels or kind.recognises(value)]
        is_index = len(set(found)) == len(found) > 1 and all(map(str.isdecimal, found))
        if 2 * len(found) > len(rows) and not is_index:
            return True
    return False
