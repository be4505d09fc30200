"""Detecting a task file's format, and reading it into records with `text` and `label` fields."""

import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from bert_flax import text
from bert_flax.corpus.formats.cells import WORKBOOKS
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.language.characters import is_unspaced
from tasks.data import label_studio
from tasks.data.cells import conll_rows, is_comment
from tasks.data.conll import read_conll, refuse_header
from tasks.data.conllu import is_conllu, read_trees, tree_record
from tasks.data.fields import Columns, TaskFile, input_fields, labelled_records
from tasks.data.structured import is_json, read_json, read_parquet
from tasks.data.table import has_header, read_table, stream_table
from tasks.kinds import Kind, Problem
from tasks.kinds.example import (
    ColumnsError,
    Example,
    Inputs,
    NoLabels,
    Record,
    WarningCounts,
    is_missing,
    plain,
)
from tasks.kinds.spans import SpanWords

log = logging.getLogger(__name__)

Form = Literal["json", "parquet", "workbook", "fasttext", "conll", "table"]

_ROWS_LOOKED_AT = 2000
_LONGEST_UNSPACED_WORD = 16
_DOCUMENT_START = re.compile(r"# ?newdoc\b|-DOCSTART-")
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)[ \t]*")
_LANGUAGE_PREFIX = re.compile(r"(?:[a-z]{2,3}(?:-[a-z]+)*|simple):")


def read_examples(
    path: Path,
    kind: Kind,
    columns: Columns | None = None,
    names: Sequence[str] = (),
    *,
    need_inputs: bool = True,
) -> list[Example]:
    """The examples of a labelled file, with any warnings logged.

    Labels that are numbers get their `names`, and entities are converted to IOB2. If `need_inputs`
    is false, JSON records may hold labels alone.
    """
    tally = WarningCounts()
    records = read_labelled(path, kind, columns or Columns(), tally, need_inputs=need_inputs)
    examples = examples_of(path, records, kind, names, tally)
    for warning in tally.warnings():
        log.warning("%s", warning)
    return examples


def examples_of(
    path: Path, records: list[Record], kind: Kind, names: Sequence[str], tally: WarningCounts
) -> list[Example]:
    """The examples in the `records` of the file at `path`, with their texts made `plain`."""
    if records and kind.fewest_labels and all(is_missing(r.fields["label"]) for r in records):
        raise NoLabels(f"{records[0].where}: this row has no label, and nor has any other.")
    examples = list(kind.examples(records, names, tally))
    if kind.labels_words and have_language_prefixes([words for words, _ in examples]):
        examples = [Example(without_language_prefix(words), tags) for words, tags in examples]
    if not examples:
        raise UserError(f"{path} has no examples.")
    return [Example(_plain(inputs), labels) for inputs, labels in examples]


def _plain(inputs: Inputs) -> Inputs:
    return inputs if isinstance(inputs, SpanWords) else tuple(map(plain, inputs))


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
    file = TaskFile(path, kind, columns, tally)
    form = form_of(file)
    if kind.problem is Problem.TREE:
        return _trees(file, form)
    records = list(_read(file, form))
    if records and label_studio.is_export(records[0].fields):
        return list(label_studio.labelled_tasks(records, kind, columns, tally))
    if form in ("json", "parquet"):
        options = {"need_inputs": need_inputs, "keep_others": file.may_have_label_columns}
        records = list(labelled_records(list(_accepted(records, tally)), kind, columns, **options))
        return list(_joined(records)) if records and "sentence" in records[0].fields else records
    if form == "conll" and not is_predicted and columns == Columns():
        refuse_header(path, kind, records)
    if not _are_words(records, kind):
        return [record for record in records if record.fields]
    if any(fields.get("label") for _, fields in records):
        for where, fields in records:
            if fields and not fields["label"].strip():
                raise UserError(f"{where}: this row has no label. Give it one, or remove it.")
    sentences = list(_joined(records))
    _check_sentences(path, sentences)
    if form != "workbook":
        _mark_documents(path, sentences)
    return sentences


def read_unlabelled(file: TaskFile, form: Form) -> Iterator[Record]:
    """A record for each text or sentence.

    Only a workbook, a JSON array or an export of Label Studio is held in memory whole.
    """
    first, records = _peek(_read(file, form))
    if label_studio.is_export(first):
        return label_studio.unlabelled_tasks(records, file.kind, file.columns)
    if form in ("json", "parquet"):
        first, records = _peek(
            Record(where, input_fields(fields, file.kind, file.columns, where))
            for where, fields in records
        )
        return _joined(records) if "sentence" in first else records
    start = list(itertools.islice(records, _ROWS_LOOKED_AT))
    rows = itertools.chain(start, records)
    if _are_words(start, file.kind) and (form == "conll" or not _are_texts(start)):
        return _joined(_stripped(row) for row in rows)
    return (row for row in rows if row.fields)


def form_of(file: TaskFile) -> Form:
    if file.suffix in (".zip", ".tar", ".tgz"):
        raise UserError(f"{file.path} is an archive. Unpack it, and name the file that is inside.")
    if file.suffix in (".parquet", ".arrow"):
        return "parquet"
    if file.suffix in WORKBOOKS:
        return "workbook"
    if is_json(file.path):
        return "json"
    if not file.kind.labels_words:
        # If a text may have no label, the first line may have none.
        lines = itertools.islice(_fasttext_lines(file.path), 1 if file.kind.fewest_labels else 1000)
        is_marked = any(_FASTTEXT_LABEL.search(line) for _, line in lines)
        return "fasttext" if is_marked and not isinstance(file.columns.label, int) else "table"
    if file.suffix == ".conllu":
        return "conll"
    if file.suffix == ".csv" or has_header(file):
        return "table"
    if any(isinstance(column, str) for column in file.chosen.values()):
        return "conll" if is_conllu(file.path, conll_rows(file.path, 100)) else "table"
    numbers = [column for _, column in file.columns if isinstance(column, int)]
    return "table" if file.columns.sentence or len(numbers) > 1 else "conll"


def _read(file: TaskFile, form: Form) -> Iterable[Record]:
    match form:
        case "json":
            return read_json(file.path, file.kind)
        case "parquet":
            return read_parquet(file.path)
        case "fasttext":
            return _read_fasttext(file)
        case "conll":
            return read_conll(file)
        case "table" if not file.labelled:
            return stream_table(file)
        case "table" | "workbook":
            return read_table(file)


def _trees(file: TaskFile, form: Form) -> list[Record]:
    path = file.path
    if file.columns != Columns():
        raise ColumnsError(f"{path}: a treebank's columns are fixed. Remove the task's `columns`.")
    if form in ("json", "parquet"):
        return list(map(tree_record, _read(file, form)))
    if form != "conll":
        raise UserError(f"{path}: a treebank is read from CoNLL-U or JSON Lines, not from a table.")
    records = read_trees(path)
    _mark_documents(path, records)
    return records


def _read_fasttext(file: TaskFile) -> Iterator[Record]:
    for number, line in _fasttext_lines(file.path):
        where = f"{file.path}:{number}"
        labels = _FASTTEXT_LABEL.findall(line)
        if file.labelled and len(labels) < file.kind.fewest_labels:
            raise UserError(
                f"{where}: this line has no `__label__`. Give each text one line, and a label."
            )
        yield Record(where, {"text": _FASTTEXT_LABEL.sub("", line).strip(" \t"), "label": labels})


def _fasttext_lines(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in text.lines(path):
        if line.strip() and (_FASTTEXT_LABEL.search(line) or not is_comment(line)):
            yield number, line


def _are_texts(rows: list[Record]) -> bool:
    """Whether a column of strings holds raw texts, and not a word in each row."""
    cells = [fields["text"].strip(" ") for _, fields in rows if fields]
    running = sum(map(_has_several_words, cells))
    if 2 * running > len(cells):
        return True
    is_one_sentence = len(list(itertools.islice(_joined(rows), 2))) == 1
    return is_one_sentence and (running > 0 or "" in cells or len(rows) == _ROWS_LOOKED_AT)


def _has_several_words(cell: str) -> bool:
    is_long = len(cell) > _LONGEST_UNSPACED_WORD or cell.endswith(tuple("。！？"))
    return " " in cell or (is_long and is_unspaced(cell))


def _stripped(row: Record) -> Record:
    if row.fields:
        row.fields["text"] = row.fields["text"].strip(" ")
    return row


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


def _joined(rows: Iterable[Record]) -> Iterator[Record]:
    """Join records of single words into a record for each sentence.

    A sentence ends where the `sentence` id changes or, if there are no ids, at a blank row.
    """
    sentence = None
    current = first_gap = ""
    is_after_blank = ends_are_blank = True
    gaps = inner_words = 0  # a gap is a row that follows a blank row within one id
    for where, fields in rows:
        if fields:
            given = fields.get("sentence")  # some files give it on the first word only
            mark = current if is_missing(given) else str(given)
            if sentence is None or mark != current or (is_after_blank and not mark):
                if sentence:
                    yield sentence
                sentence = Record(where, {"text": [], "label": []})
                ends_are_blank &= is_after_blank
            else:
                inner_words += 1
                if is_after_blank:
                    gaps += 1
                    first_gap = first_gap or where
            for role in ("text", "label"):
                sentence.fields[role].append(fields.get(role))
            current = mark
        is_after_blank = not fields
    # A gap after every row is only double spacing.
    if ends_are_blank and 0 < gaps < inner_words:
        raise UserError(
            f"{first_gap}: blank rows end this file's sentences, yet the sentence id goes on "
            "after this one. Remove the row, or give each sentence an id of its own."
        )
    if sentence:
        yield sentence


def _check_sentences(path: Path, sentences: Sequence[Record]) -> None:
    """Refuse sentences that were probably misread from a file with a word in each row."""
    columns = [(fields["text"], fields["label"]) for _, fields in sentences]
    pairs = [pair for words, tags in columns for pair in zip(words, tags, strict=True)]
    if 2 * sum(" " in word and " " in tag for word, tag in pairs) > len(pairs):
        raise UserError(f"{path}: its rows are sentences. Give a word in each, or use JSON Lines.")
    if len(sentences) > 20 and len(pairs) == len(sentences):
        raise UserError(f"{path}: every sentence is one word. Is there a blank line after each?")
    stops = sum(word in (".", "!", "?") for word, _ in pairs)
    if len(sentences) == 1 and (len(pairs) > 1000 or stops > 2):
        raise ColumnsError(
            f"{path} is one long sentence. Put a blank line after each sentence, or name the "
            "column of their ids in the task's `columns.sentence`."
        )


def have_language_prefixes(sentences: Sequence[Any]) -> bool:
    """Whether every word has its language in front, as WikiANN's `eu:Bilbo` does.

    The prefix may change between sentences, since files in several languages may have been joined.
    """

    def is_prefixed(words: Any) -> bool:
        if not (isinstance(words, list | tuple) and words):
            return False
        prefix = _LANGUAGE_PREFIX.match(str(words[0]))
        return prefix is not None and all(str(word).startswith(prefix[0]) for word in words)

    return all(map(is_prefixed, sentences)) and sum(map(len, sentences)) > 1


def without_language_prefix(words: Iterable[str]) -> tuple[str, ...]:
    prefixes = ((word, _LANGUAGE_PREFIX.match(word)) for word in words)
    return tuple(word[prefix.end() :] if prefix else word for word, prefix in prefixes)


def _mark_documents(path: Path, sentences: list[Record]) -> None:
    """Set the field `starts_document` on the first sentence of each document."""
    starts = [number for number, line in text.lines(path) if _DOCUMENT_START.match(line)][::-1]
    for where, fields in sentences:
        while starts and starts[-1] < int(where.rpartition(":")[2]):
            starts.pop()
            fields["starts_document"] = True
