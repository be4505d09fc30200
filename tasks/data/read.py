"""Detecting a task file's format, and reading it into records with `text` and `label` fields."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from bert_flax import text
from bert_flax.corpus.formats.tabular import WORKBOOKS, peek
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.language import is_unspaced
from tasks.data.cells import first_word_rows, is_comment
from tasks.data.conllu import DOCUMENT_START, is_conllu, read_conll, read_trees, tree_record
from tasks.data.fields import Columns, TaskFile, by_name, by_role
from tasks.data.structured import is_export, is_json, read_export, read_json, read_parquet
from tasks.data.table import has_header, read_table
from tasks.data.webanno import is_webanno, read_webanno
from tasks.kinds import Kind, Problem
from tasks.kinds.example import ColumnsError, Example, NoLabels, Record, WarningCounts, plain
from tasks.kinds.naming import is_missing
from tasks.kinds.spans import SpanWords

Reader = Callable[[TaskFile], Iterator[Record]]

_NOT_ACCEPTED = ("reject", "ignore")
_DOCUMENT_FIELDS = ("document", "document_id", "doc_id")
_LONGEST_SENTENCE = 2000
_LONGEST_UNSPACED_WORD = 16
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)[ \t]*")
_LANGUAGE_PREFIX = re.compile(r"(?:[a-z]{2,3}(?:-[a-z]+)*|simple):")


class NoExamples(UserError):
    """The file could be read, and holds no item."""


def read_examples(
    path: Path, kind: Kind, columns: Columns | None = None, names: Sequence[str] = (), **how: Any
) -> list[Example]:
    """The examples of a labelled file, with any warnings logged. `how` is as in `TaskFile`.

    Labels that are numbers get their `names`, and entities are converted to IOB2.
    """
    tally = WarningCounts()
    records = read_labelled(path, kind, columns or Columns(), tally, **how)
    examples = examples_of(path, records, kind, names, tally)
    tally.log()
    return examples


def examples_of(
    path: Path, records: list[Record], kind: Kind, names: Sequence[str], tally: WarningCounts
) -> list[Example]:
    """The examples in the `records` of the file at `path`, with their texts made `plain`."""
    if records and kind.fewest_labels and all(is_missing(r.fields["label"]) for r in records):
        raise NoLabels(f"{records[0].where}: this row has no label, and nor has any other.")
    if kind.most_labels == 1:  # annotation tools export unfinished items
        for where in (where for where, fields in records if fields["label"] == []):
            tally.add("item(s) have no label, and are left out", where)
        records = [record for record in records if record.fields["label"] != []]
    examples = list(kind.examples(records, names, tally))
    if kind.labels_words and have_language_prefixes([words for words, _ in examples]):
        examples = [Example(without_language_prefix(words), tags) for words, tags in examples]
    if not examples:
        raise NoExamples(f"{path} has no examples.")
    return [
        Example(texts if isinstance(texts, SpanWords) else tuple(map(plain, texts)), labels)
        for texts, labels in examples
    ]


def read_labelled(
    path: Path, kind: Kind, columns: Columns, tally: WarningCounts, **how: Any
) -> list[Record]:
    """A record for each text or sentence, with its `label`. `how` is as in `TaskFile`."""
    file = TaskFile(path, kind, columns, tally, **how)
    reader = reader_for(file)
    if kind.problem is not Problem.TREE:
        records = list(read_records(file, reader))
        if not file.may_have_label_columns:
            for _, fields in records:
                fields.pop("all", None)
        return records
    if columns != Columns():
        raise ColumnsError(f"{path}: a treebank's columns are fixed. Remove the task's `columns`.")
    if reader in (read_table, read_webanno):
        raise UserError(f"{path}: a treebank is read from CoNLL-U or JSON Lines, not from a table.")
    if reader is read_conll:
        return read_trees(path)
    return list(map(tree_record, reader(file)))


def read_records(file: TaskFile, reader: Reader) -> Iterable[Record]:
    """A record for each text or sentence, with its fields named by role.

    Without labels, only a workbook, a JSON array or an export of Label Studio is held whole.
    """
    start, rows = peek(reader(file), 1)
    if start and is_export(start[0].fields):
        return read_export(file, rows)
    if reader in (read_json, read_parquet):
        start, rows = peek(by_role(file, _accepted(file, rows)), 1)
        rows = _joined(rows) if start and "sentence" in start[0].fields else rows
        return map(_with_named_document, rows) if file.kind.labels_words else rows
    start, rows = peek(rows, file.sample_size)
    cells = (cell for _, fields in start for role, cell in fields.items() if role != "all")
    are_words = file.kind.labels_words and all(isinstance(cell, str) for cell in cells)
    if not are_words or (not file.labelled and reader is read_table and _are_texts(start)):
        return (row for row in rows if row.fields)
    if not file.labelled:
        return _with_documents(file.path, _joined(map(_stripped, rows)))
    unlabelled = [where for where, fields in start if fields and not fields["label"].strip()]
    if unlabelled and any(fields.get("label") for _, fields in start):
        raise UserError(f"{unlabelled[0]}: this row has no label. Give it one, or remove it.")
    sentences = list(_joined(rows))
    _check_sentences(file.path, sentences)
    return _with_documents(file.path, sentences)


def reader_for(file: TaskFile) -> Reader:
    if file.suffix in (".zip", ".tar", ".tgz"):
        raise UserError(f"{file.path} is an archive. Unpack it, and name the file that is inside.")
    if file.suffix in (".parquet", ".arrow"):
        return read_parquet
    if file.suffix in WORKBOOKS:
        return read_table
    if is_json(file.path):
        return read_json
    if not file.kind.labels_words:
        # If a text may have no label, the first line may have none.
        lines = itertools.islice(_fasttext_lines(file.path), 1 if file.kind.fewest_labels else 1000)
        is_marked = any(_FASTTEXT_LABEL.search(line) for _, line in lines)
        is_numbered = isinstance(file.columns.label, int)
        return _read_fasttext if is_marked and not is_numbered else read_table
    if file.suffix == ".conllu":
        return read_conll
    if is_webanno(file.path):
        return read_webanno
    if file.suffix == ".csv" or has_header(file):
        return read_table
    if any(isinstance(column, str) for column in file.chosen.values()):
        return read_conll if is_conllu(file.path, first_word_rows(file.path, 100)) else read_table
    numbers = [column for _, column in file.columns if isinstance(column, int)]
    return read_table if file.columns.sentence or len(numbers) > 1 else read_conll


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
    return is_one_sentence and (running > 0 or "" in cells or len(rows) >= _LONGEST_SENTENCE)


def _has_several_words(cell: str) -> bool:
    is_long = len(cell) > _LONGEST_UNSPACED_WORD or cell.endswith(tuple("。！？"))
    return " " in cell or (is_long and is_unspaced(cell))


def _stripped(row: Record) -> Record:
    if row.fields:
        row.fields["text"] = row.fields["text"].strip(" ")
    return row


def _accepted(file: TaskFile, records: Iterable[Record]) -> Iterator[Record]:
    """The records, without those whose labels Prodigy marks as rejected or ignored.

    If it asked about one label throughout, rejecting that is the other class.
    """
    if not file.labelled:
        yield from records
        return
    records = list(records)
    asked = {str(fields.get("label")) for _, fields in records if "_task_hash" in fields}
    is_binary = len(asked) == 1 and asked != {"None"} and not file.kind.labels_words
    for where, fields in records:
        answer = fields.get("answer") if "_task_hash" in fields else None
        if is_binary and answer == "reject":
            yield Record(where, fields | {"label": f"not {fields['label']}"})
        elif answer in _NOT_ACCEPTED:
            file.tally.add("item(s) were rejected or ignored, and are left out", where)
        else:
            yield Record(where, fields)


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
                sentence = Record(where, {"text": [], "label": [], "all": fields.get("all", {})})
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


def _with_named_document(record: Record) -> Record:
    """Give a list of words the `document` that its fields name. A raw text is one by itself."""
    if isinstance(record.fields.get("text"), list):
        present = by_name(record.fields["all"])
        record.fields["document"] = [present.get(name) for name in _DOCUMENT_FIELDS]
    return record


def _with_documents(path: Path, sentences: Iterable[Record]) -> Iterator[Record]:
    """Give each sentence the number of its `document`. A workbook has no lines to mark them."""
    lines = () if text.suffix(path) in WORKBOOKS else text.lines(path)
    passed = document = 0
    for record in sentences:
        first = int(record.where.rpartition(":")[2]) if lines else 0
        above = [line for _, line in itertools.islice(lines, max(0, first - 1 - passed))]
        passed += len(above)
        document += any(map(DOCUMENT_START.match, above))
        record.fields["document"] = document
        yield record
