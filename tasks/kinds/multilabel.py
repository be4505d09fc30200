"""Any number of labels for each text, or none."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from bert_flax.errors import UserError
from bert_flax.settings import listed
from tasks.kinds import kind
from tasks.kinds.classification import TextKind, listed_labels
from tasks.kinds.example import Example, Labels, NamesError, NoLabelColumn, Record, WarningCounts
from tasks.kinds.kind import Answer, Problem, Span, Statistics, Weights, safe_log
from tasks.kinds.naming import ID_HEADERS, is_missing, label_of, named

_FLAGS = {
    **dict.fromkeys(("1", "true", "yes", "y", "x"), True),
    **dict.fromkeys(("0", "false", "no", "n", ""), False),
}
_HIDDEN = ("-1", "-1.0", "-100", "?")
_NO_LABEL = ("_", "-", "null", "nan", "n/a", "<na>", "set()")
_SEPARATOR = re.compile(r"[,;|\t\n]|(?<=\w)#(?=\w)")  # doccano's is `#`, which also ends `C#`
_DOUBTFUL_SEPARATORS = " /+&"  # these are as likely to be part of a name
_BRACKETED = re.compile(r"\[(.*)\]|\{(.*)\}|\((['\"].*|)\)", re.DOTALL)
_REMEDY = 'List every label in the task\'s `labels`, or write lists such as ["a", "b"].'


class Multilabel(TextKind):
    name = "multilabel"
    problem = Problem.CLASSES
    headlines = ("micro_f1", "macro_f1")
    label_headers = (
        *("labels", "label", "tags", "tag", "classes", "class", "categories", "category"),
        *("cats", "topics", "topic", "genres", "emotions", "intents", "annotations"),
    )
    fewest_labels = 0
    most_labels = math.inf
    may_be_partial = True
    scores_field = "label_scores"
    in_transformers = "sigmoid"

    def examples(
        self, records: list[Record], names: Sequence[str], tally: WarningCounts
    ) -> Iterator[Example]:
        """Read the labels from one column, or else from a column of 0 and 1 for each label."""
        if not records:
            return
        places = [record.where for record in records]
        cells = [record.fields.get("label") for record in records]
        others = [record.fields.get("all", {}) for record in records]
        if any(isinstance(cell, dict) for cell in cells):  # spaCy's `cats`
            lists = _from_columns(places, [_as_columns(cell) for cell in cells], names, tally)
        elif "label" not in records[0].fields or _is_one_of_several_flags(cells, others):
            lists = _from_columns(places, others, names, tally)
        else:
            lists = _from_cells(places, cells, names)
        for record, labels in zip(records, lists, strict=True):
            yield Example(self.inputs(record), self.canonical(labels))

    def canonical(self, labels: Iterable[str]) -> Labels:
        return tuple(sorted(set(labels)))

    def with_spans(self, labels: Labels, spans: Iterable[Span]) -> Labels:
        return self.canonical([*labels, *(label for *_, label in spans)])

    def findings(self, split: str, examples: Sequence[Example]) -> Iterator[str]:
        if empty := sum(not example.labels for example in examples):
            yield f"{empty} {split} item(s) have no label, and count as having none of them."
        if split == "train" and all(len(example.labels) == 1 for example in examples):
            yield "every training item has one label. Should this be `kind: classification`?"

    def is_placeholder(self, label: str, known: Collection[str]) -> bool:
        """Whether the label is hidden. Here a dash is no placeholder: it means no labels."""
        return label in _HIDDEN and label not in known

    def encode_labels(self, labels: Labels) -> dict[str, Any]:
        return {"labels": list(labels)}

    def decode_labels(self, record: Any) -> Labels:
        return kind.strings(record["labels"])

    def log_confidences(
        self, classes: Sequence[str], predictions: Sequence[Answer]
    ) -> tuple[np.ndarray, np.ndarray]:
        chosen, owners = kind.class_indices(classes, predictions)
        marginals = np.concatenate([answer.probabilities for answer in predictions])
        agreement = 1 - marginals
        agreement[owners, chosen] = marginals[owners, chosen]
        return safe_log(agreement).sum(axis=1), safe_log(marginals[owners, chosen])

    def spans(self, labels: Labels) -> list[Span]:
        return [(0, 1, label) for label in labels]

    def statistics(self, gold: Sequence[Labels], predicted: Sequence[Labels]) -> Statistics:
        return self.count_spans(gold, predicted)

    def score(self, statistics: Statistics, weights: Weights) -> dict[str, np.ndarray]:
        correct, true, guessed = kind.totals(statistics, weights)
        return {"micro_f1": kind.percent(2 * correct, true + guessed)}

    def vote(self, answers: Sequence[Labels]) -> Labels:
        return tuple(sorted(label for *_, label in self.majority_spans(answers)))


def _spelling(value: Any) -> str:
    """A cell in lower case, with a number in its shortest form: `1.00` and `1,0` become `1`."""
    spelling = "" if is_missing(value) else str(value).strip().lower()
    try:
        return f"{float(spelling.replace(',', '.')):g}"
    except ValueError:
        return spelling


def _as_columns(cell: Any) -> dict[str, Any]:
    return cell if isinstance(cell, dict) else {} if is_missing(cell) else {str(cell): "?"}


def _flag_columns(rows: list[dict[str, Any]]) -> list[str]:
    """The columns that mostly hold flags such as 0 and 1, apart from any that numbers the rows."""
    columns = []
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [value for row in rows if (value := _spelling(row.get(name)))]
        is_index = name.strip().lower() in ID_HEADERS or name.startswith("Unnamed: ")
        if not is_index and 2 * sum(value in _FLAGS for value in values) > len(values):
            columns.append(name)
    return columns


def _is_one_of_several_flags(cells: list[Any], rows: list[dict[str, Any]]) -> bool:
    """Whether the apparent label column is only one of several columns of flags.

    That happens if one of the labels is itself called `topic` or `class`.
    """
    values = set(map(_spelling, cells))
    return values != {""} and values <= _FLAGS.keys() and len(_flag_columns(rows)) > 1


def _from_columns(
    places: list[str], rows: list[dict[str, Any]], names: Sequence[str], tally: WarningCounts
) -> Iterator[list[str]]:
    """Each row's labels, from a column of flags for each label.

    The columns are those that `names` lists, in any letter case, or else all that hold flags.
    """
    headers = {
        label_of(name, places[0]).casefold(): name for row in rows for name in row if name.strip()
    }
    if names:
        columns = {name: headers[name.casefold()] for name in names if name.casefold() in headers}
    else:
        columns = {label_of(name, places[0]): name for name in _flag_columns(rows)}
        for name in (name for name in headers.values() if name not in columns.values()):
            if len({_spelling(row.get(name)) for row in rows}) == 2 < len(rows):
                what = "column(s) have two values, but not 0 and 1, so they count as no label"
                tally.add(what, f"{places[0]} (`{name[:40]}`)")
    values = {_spelling(row.get(column)) for row in rows for column in columns.values()}
    if values <= {"", *_HIDDEN}:
        raise NoLabelColumn(
            f"{places[0]}: there is no column `labels`, nor one with 0 or 1 for each label. Name "
            "the first in the task's `columns`, or the others in its `labels`.",
            ([_SEPARATOR.split(str(cell))[0] for cell in row.values()] for row in rows[:50]),
        )
    if absent := [name for name in names if name not in columns]:
        raise UserError(f"{places[0]}: no column `{absent[0]}`, which is in the task's `labels`.")
    for where, row in zip(places, rows, strict=True):
        flags = {label: _spelling(row.get(column)) for label, column in columns.items()}
        for label, flag in flags.items():
            if flag not in _FLAGS:
                raise NamesError(
                    f"{where}: the column `{label[:40]}` has `{flag[:40]}`, not 0 or 1. Correct "
                    "it or, if that column is no label, list those that are in the task's `labels`."
                )
        yield [label for label, flag in flags.items() if _FLAGS[flag]]


def _from_cells(places: list[str], cells: list[Any], names: Sequence[str]) -> Iterator[list[str]]:
    """Each cell's labels, from a list, a string with separators, or a vector of 0 and 1."""
    written = {
        cell: where for where, cell in zip(places, cells, strict=True) if isinstance(cell, str)
    }
    separator = _separator(written, names)
    given = (_split(cell, separator, names) if isinstance(cell, str) else cell for cell in cells)
    lists = [[value for value in listed(values) if not is_missing(value)] for values in given]
    is_binary = all(_spelling(value) in _FLAGS for values in lists for value in values)
    are_vectors = is_binary and min(map(len, lists)) > 1
    for where, values in zip(places, lists, strict=True):
        if are_vectors:
            if len(values) != len(names or lists[0]):
                raise UserError(
                    f"{where}: {len(values)} flags of 0 or 1, but {len(names or lists[0])} labels."
                )
            on = (n for n, value in enumerate(values) if _FLAGS[_spelling(value)])
            yield [names[n] if names else str(n) for n in on]
        else:
            yield [named(label, names, where) for label in listed_labels(values, where)]


def _split(cell: str, separator: str | None, names: Sequence[str]) -> list[str]:
    if (cell := cell.strip()) in names:
        return [cell]
    if bracketed := _BRACKETED.fullmatch(cell):
        cell = "".join(bracketed.groups(""))
    if re.fullmatch(r"[\d. ]+", cell):
        return cell.split()
    parts = (part.strip() for part in (cell.split(separator) if separator else [cell]))
    parts = (part.strip("'\"") if bracketed else part for part in parts)
    return [part for part in parts if part in names or (part and part.lower() not in _NO_LABEL)]


def _separator(cells: dict[str, str], names: Sequence[str]) -> str | None:
    """The character that separates labels in a file, or None if no cell has several.

    `cells` maps each cell to where it is in the file.
    """
    marks = {mark: cell for cell in cells if cell not in names for mark in _SEPARATOR.findall(cell)}
    if names:

        def known(separator: str) -> int:
            parts = (_split(cell, separator, names) for cell in cells)
            return sum(all(part in names or part.isdecimal() for part in split) for split in parts)

        return max([*marks, *_DOUBTFUL_SEPARATORS], key=known)
    if len(marks) > 1:
        first, second = (f"`{repr(mark)[1:-1]}`" for mark in list(marks)[:2])
        where = cells[list(marks.values())[1]]
        raise NamesError(f"{where}: both {first} and {second} could separate the labels. {_REMEDY}")
    if marks:
        return next(iter(marks))
    whole = {label: where for cell, where in cells.items() for label in _split(cell, None, ())}
    for mark in _DOUBTFUL_SEPARATORS:
        parts = {label: {part.strip() for part in label.split(mark)} for label in whole}
        are_combinations = len(set().union(*parts.values())) < len(whole)
        for label, its_parts in parts.items():
            if len(its_parts) > 1 and (are_combinations or its_parts <= whole.keys()):
                raise NamesError(
                    f"{whole[label]}: `{label[:40]}` may be one label or several. {_REMEDY}"
                )
    return None
