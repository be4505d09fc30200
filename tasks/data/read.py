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
from tasks.data.conll import conll_rows, read_conll, read_trees, refuse_header, stream_conll
from tasks.data.conllu import is_comment, is_conllu
from tasks.data.fields import (
    Columns,
    input_fields,
    labelled_records,
    may_have_label_columns,
    tree_record,
    with_other_columns,
)
from tasks.data.json_files import is_json, read_json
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

_LANGUAGE_PREFIX = re.compile(r"(?:[a-z]{2,3}(?:-[a-z]+)*|simple):")


def joined(rows: Iterable[Record]) -> Iterator[Record]:
    """Join records of single words into a record for each sentence.

    A sentence ends where the `sentence` id changes or, if there are no ids, at a blank row.
    """
    sentence, is_after_blank, current = None, True, ""
    gaps, first_gap = 0, ""  # the rows that follow a blank row within one id
    inner_words, ends_are_blank = 0, True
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
                    gaps, first_gap = gaps + 1, first_gap or where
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


def check_sentences(path: Path, sentences: Sequence[Record]) -> None:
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


_START = re.compile(r"# ?newdoc\b|-DOCSTART-")


def mark_documents(path: Path, sentences: list[Record]) -> None:
    """Set the field `starts_document` on the first sentence of each document."""
    starts = [number for number, line in text.lines(path) if _START.match(line)][::-1]
    for where, fields in sentences:
        while starts and starts[-1] < int(where.rpartition(":")[2]):
            starts.pop()
            fields["starts_document"] = True


_LABEL = re.compile(r"(?<!\S)__label__(\S+)[ \t]*")


def is_fasttext(path: Path, *, needs_label: bool) -> bool:
    """Whether the first line has a `__label__` or, without `needs_label`, any early line does."""
    first = itertools.islice(_lines(path), 1 if needs_label else 1000)
    return any(_LABEL.search(line) for _, line in first)


def read_fasttext(path: Path, *, needs_label: bool) -> Iterator[Record]:
    for number, line in _lines(path):
        labels = _LABEL.findall(line)
        if needs_label and not labels:
            raise UserError(
                f"{path}:{number}: this line has no `__label__`. Give each text one line, and a "
                "label."
            )
        yield Record(
            f"{path}:{number}", {"text": _LABEL.sub("", line).strip(" \t"), "label": labels}
        )


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in text.lines(path):
        if line.strip() and (_LABEL.search(line) or not is_comment(line)):
            yield number, line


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
        is_marked = is_fasttext(path, needs_label=kind.fewest_labels > 0)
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
    if kind.problem is Problem.TREE:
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
        raise ColumnsError(f"{path}: a treebank's columns are fixed. Remove the task's `columns`.")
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
            from tasks.data.parquet import read_parquet  # pyarrow is slow to import

            return read_parquet(path)
        case "fasttext":
            return read_fasttext(path, needs_label=labelled and kind.fewest_labels > 0)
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
