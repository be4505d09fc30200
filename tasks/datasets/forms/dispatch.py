"""Detecting a task file's format, and reading it into records with `text` and `label` fields."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from bert_flax import text
from bert_flax.corpus.formats.cells import WORKBOOKS
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.language.characters import is_unspaced
from tasks.datasets.columns import Columns, may_have_label_columns
from tasks.datasets.forms import label_studio
from tasks.datasets.forms.conll import (
    conll_rows,
    read_conll,
    read_trees,
    refuse_header,
    stream_conll,
)
from tasks.datasets.forms.conllu import is_conllu
from tasks.datasets.forms.documents import mark_documents
from tasks.datasets.forms.fasttext import is_fasttext, read_fasttext
from tasks.datasets.forms.fields import (
    input_fields,
    labelled_records,
    tree_record,
    with_other_columns,
)
from tasks.datasets.forms.json_files import is_json, read_json
from tasks.datasets.forms.sentences import check_sentences, joined
from tasks.datasets.forms.table import has_header, read_table, stream_table
from tasks.kinds import Kind
from tasks.labels.records import Record, WarningCounts

Form = Literal["json", "parquet", "workbook", "fasttext", "conll", "table"]

_ROWS_LOOKED_AT = 2000
_LONGEST_UNSPACED_WORD = 16


def form_of(path: Path, kind: Kind, columns: Columns, *, labelled: bool = True) -> Form:
    suffix = text.suffix(path)
    if suffix in (".zip", ".tar", ".tgz"):
        raise UserError(f"{path} is an archive. Unpack it, and name the file that is inside.")
    if suffix in (".parquet", ".arrow"):
        return "parquet"
    if suffix in WORKBOOKS:
        return "workbook"
    if is_json(path):
        return "json"
    if not kind.labels_words:
        is_numbered = isinstance(columns.label, int)
        is_marked = is_fasttext(path, needs_label=not kind.several_labels)
        return "fasttext" if is_marked and not is_numbered else "table"
    if suffix == ".conllu":
        return "conll"
    if suffix == ".csv" or has_header(path, kind, columns, labelled=labelled):
        return "table"
    if not labelled and isinstance(columns.label, str):
        columns = columns.model_copy(update={"label": None})
    chosen = [column for _, column in columns if column]
    if any(isinstance(column, str) for column in chosen):
        return "conll" if is_conllu(path, conll_rows(path, 100)) else "table"
    return "table" if columns.sentence or len(chosen) > 1 else "conll"


def read_labelled(
    path: Path,
    kind: Kind,
    columns: Columns,
    tally: WarningCounts,
    *,
    need_inputs: bool = True,
    is_predicted: bool = False,
) -> list[Record]:
    """A record for each text or sentence, with its `label`.

    If `need_inputs` is false, JSON records may hold labels alone. `is_predicted` turns off the
    check for an unknown header, since a tool may well predict a tag only once.
    """
    form = form_of(path, kind, columns)
    if kind.has_trees:
        return _trees(path, form, kind, columns, tally)
    records = list(_read(path, form, kind, columns, tally, labelled=True))
    if records and label_studio.is_export(records[0].fields):
        return list(label_studio.labelled_tasks(records, kind, columns, tally))
    if form in ("json", "parquet"):
        records = list(_accepted(records, tally))
        if may_have_label_columns(kind, columns):
            return with_other_columns(records, kind, columns, need_inputs=need_inputs)
        records = list(labelled_records(records, kind, columns, need_inputs=need_inputs))
        return list(joined(records)) if records and "sentence" in records[0].fields else records
    if form == "conll" and not is_predicted and columns == Columns():
        refuse_header(path, kind, records)
    if not _are_words(records, kind):
        return [record for record in records if record.fields]
    if any(fields.get("label") for _, fields in records):
        for where, fields in records:
            if fields and not fields["label"].strip():
                raise UserError(f"{where}: this row has no label. Give it one, or remove it.")
    check_sentences(path, sentences := list(joined(records)))
    if form != "workbook":
        mark_documents(path, sentences)
    return sentences


def _trees(
    path: Path, form: Form, kind: Kind, columns: Columns, tally: WarningCounts
) -> list[Record]:
    if columns != Columns():
        raise UserError(f"{path}: a treebank's columns are fixed. Remove the task's `columns`.")
    if form in ("json", "parquet"):
        return list(map(tree_record, _read(path, form, kind, columns, tally, labelled=True)))
    if form != "conll":
        raise UserError(f"{path}: a treebank is read from CoNLL-U or JSON Lines, not from a table.")
    mark_documents(path, records := read_trees(path))
    return records


def read_unlabelled(
    path: Path, form: Form, kind: Kind, columns: Columns, tally: WarningCounts
) -> Iterator[Record]:
    """A record for each text or sentence.

    Only a workbook, a JSON array or an export of Label Studio is held in memory whole.
    """
    first, records = _peek(_read(path, form, kind, columns, tally, labelled=False))
    if label_studio.is_export(first):
        return label_studio.unlabelled_tasks(records, kind, columns)
    if form in ("json", "parquet"):
        inputs = (Record(at, input_fields(fields, kind, columns, at)) for at, fields in records)
        first, records = _peek(inputs)
        return joined(records) if "sentence" in first else records
    start = list(itertools.islice(records, _ROWS_LOOKED_AT))
    rows = itertools.chain(start, records)
    if _are_words(start, kind) and (form == "conll" or not _are_texts(start)):
        return joined(_stripped(row) for row in rows)
    return (row for row in rows if row.fields)


def _are_texts(rows: list[Record]) -> bool:
    """Whether a column of strings holds raw texts, and not a word in each row."""
    cells = [fields["text"].strip(" ") for _, fields in rows if fields]
    running = sum(map(_has_several_words, cells))
    if 2 * running > len(cells):
        return True
    is_one_sentence = len(list(itertools.islice(joined(rows), 2))) == 1
    return is_one_sentence and (running > 0 or "" in cells or len(rows) == _ROWS_LOOKED_AT)


def _has_several_words(cell: str) -> bool:
    is_long = len(cell) > _LONGEST_UNSPACED_WORD or cell.endswith(tuple("。！？"))
    return " " in cell or (is_long and is_unspaced(cell))


def _stripped(row: Record) -> Record:
    if row.fields:
        row.fields["text"] = row.fields["text"].strip(" ")
    return row


def _read(
    path: Path, form: Form, kind: Kind, columns: Columns, tally: WarningCounts, *, labelled: bool
) -> Iterable[Record]:
    match form:
        case "json":
            return read_json(path, kind)
        case "parquet":
            from tasks.datasets.forms.parquet import read_parquet  # pyarrow is slow to import

            return read_parquet(path)
        case "fasttext":
            return read_fasttext(path, needs_label=labelled and not kind.several_labels)
        case "conll":
            return (read_conll if labelled else stream_conll)(path, kind, columns, tally)
        case "table" if not labelled:
            return stream_table(path, kind, columns, tally)
        case "table" | "workbook":
            return read_table(path, kind, columns, tally, labelled=labelled)


def _accepted(records: list[Record], tally: WarningCounts) -> Iterator[Record]:
    """The records, without those that Prodigy marks as rejected or ignored."""
    for record in records:
        if "_task_hash" in record.fields and record.fields.get("answer") in ("reject", "ignore"):
            tally.add("item(s) were rejected or ignored, and are left out", record.where)
        else:
            yield record


def _are_words(rows: list[Record], kind: Kind) -> bool:
    """Whether each row is one word, as opposed to a list of words, tags or spans."""
    values = (value for _, fields in rows for value in fields.values())
    return kind.labels_words and all(isinstance(value, str) for value in values)


def _peek(records: Iterable[Record]) -> tuple[dict[str, Any], Iterator[Record]]:
    """The first record's fields, and all the records."""
    rest = iter(records)
    first = list(itertools.islice(rest, 1))
    return first[0].fields if first else {}, itertools.chain(first, rest)
