"""Reading what is to be labelled: raw text, or a task file with or without its labels."""

import itertools
import logging
import pathlib
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from bert_flax import files, text
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.datasets.columns import OTHER_TEXT_HEADERS, WORD_HEADERS, Columns
from tasks.datasets.forms.cells import Row
from tasks.datasets.forms.comments import is_comment
from tasks.datasets.forms.conll import conll_rows, has_words_alone, numbers_its_words, stream_conllu
from tasks.datasets.forms.conllu import Forms, is_row
from tasks.datasets.forms.dispatch import Form, form_of, read_unlabelled
from tasks.datasets.forms.fields import input_fields
from tasks.datasets.forms.sentences import have_language_prefixes, without_language_prefix
from tasks.datasets.forms.table import has_header
from tasks.kinds import Kind
from tasks.labels.example import Inputs
from tasks.labels.names import is_placeholder
from tasks.labels.records import Record, WarningCounts

log = logging.getLogger(__name__)

Item = str | Inputs  # raw text, or else a pair of texts or a sentence's words

_LINES_LOOKED_AT = 50
_BYTES_COUNTED = 1 << 23
_CONLL_SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio")


def read_items(path: Path, kind: Kind, columns: Columns, labels: Collection[str]) -> Iterator[Item]:
    """The items of a file, one at a time.

    `labels` are the task's labels as its files spell them. They show whether this is a task file or
    raw text.
    """
    if not files.is_remote(path) and (
        pathlib.Path(path).is_fifo() or pathlib.Path(path).is_char_device()
    ):
        # Telling a file's form reads its start several times.
        raise UserError(f"{path} is a pipe or a device. Give its lines on standard input instead.")
    form = form_of(path, kind, columns, labelled=False)
    if form == "conll" and _is_conllu(path):
        return _conllu_items(path, kind)
    if form in ("table", "conll"):
        if _is_raw_text(path, kind, columns, labels):
            return (line for _, line in text.lines(path) if line.strip())
        is_headed = has_header(path, kind, columns, labelled=False)
        may_be_conll = kind.labels_words and text.suffix(path) != ".csv"
        if is_headed and isinstance(columns.text, int) and not has_header(path, kind, columns):
            columns = Columns()  # it is laid out otherwise than the task's files, and says how
        elif may_be_conll and not is_headed and has_words_alone(_first_rows(path)):
            form, columns = "conll", Columns()
    items = _items(path, form, kind, columns)
    first = list(itertools.islice(items, _LINES_LOOKED_AT))
    items_again = itertools.chain(first, items)
    if kind.labels_words and have_language_prefixes(first):
        return (i if isinstance(i, str) else without_language_prefix(i) for i in items_again)
    return items_again


def count_items(path: Path, kind: Kind, columns: Columns, labels: Collection[str]) -> int | None:
    """The number of items, for a progress bar, or None unless each line is one item.

    For a large file the number is estimated from its start.
    """
    form = form_of(path, kind, columns, labelled=False)
    if form == "conll" and _is_conllu(path):
        return None
    is_raw = form in ("table", "conll") and _is_raw_text(path, kind, columns, labels)
    if text.is_compressed(path) or not (is_raw or text.suffix(path) in (".jsonl", ".ndjson")):
        return None
    with text.opened(path) as file:
        start = file.read(_BYTES_COUNTED)
    filled = sum(bool(line.strip()) for line in start.splitlines())
    return round(filled * path.stat().length / max(len(start), 1))


def item_of(record: Mapping[str, Any], kind: Kind, columns: Columns, where: str) -> Item:
    """The item in a JSON record. For a task that labels words, it may be raw `text`."""
    return _item(Record(where, input_fields(record, kind, columns, where)), kind)


def _items(path: Path, form: Form, kind: Kind, columns: Columns) -> Iterator[Item]:
    for record in read_unlabelled(path, form, kind, columns, tally := WarningCounts()):
        yield _item(record, kind)
    for warning in tally.warnings():
        log.warning("%s", warning)


def _item(record: Record, kind: Kind) -> Item:
    if kind.labels_words and isinstance(raw := record.fields["text"], str):
        return text.string(raw, record.where)
    kind.check_item(inputs := kind.inputs(record), record.where)
    return inputs


def _is_conllu(path: Path) -> bool:
    """Whether the file is CoNLL-U, by its suffix or by the columns of its first row.

    Only tabs count as separators, since a line of raw text may also have ten words and start with a
    number.
    """
    filled = (line for _, line in text.lines(path) if line.strip() and line[0] != "#")
    return text.suffix(path) == ".conllu" or is_row(next(filled, "").split("\t"))


def _conllu_items(path: Path, kind: Kind) -> Iterator[Item]:
    for sentence in stream_conllu(path):
        kind.check_item(forms := Forms.of(sentence), f"{path}:{sentence.rows[0][0]}")
        yield forms


def _is_raw_text(path: Path, kind: Kind, columns: Columns, labels: Collection[str]) -> bool:
    suffix, of_words = text.suffix(path), kind.labels_words
    if suffix == ".csv" or (of_words and suffix in _CONLL_SUFFIXES):
        return False
    if _heads_a_column(path, kind, columns) or has_header(path, kind, columns):
        return False
    if _has_labels(path, kind, columns, labels):
        return False
    if of_words and (has_words_alone(rows := _first_rows(path)) or numbers_its_words(rows)):
        return False
    is_headed = has_header(path, kind, columns, labelled=False)
    if suffix == ".tsv" and of_words and not is_headed and columns == Columns():
        raise UserError(
            f"{path} has neither a header nor the task's labels, so its columns are not known. "
            "Head the one to label `text`, or `word` if each row has one word."
        )
    return suffix != ".tsv"


def _heads_a_column(path: Path, kind: Kind, columns: Columns) -> bool:
    """Whether the first line is a header that names the column of texts or words.

    Only tabs count as separators, since prose may have such a name between commas or spaces.
    """
    first = next(
        (line for _, line in text.lines(path) if line.strip() and not is_comment(line)), ""
    )
    names: tuple[str, ...] = WORD_HEADERS
    if not kind.labels_words:
        names = ("text", *OTHER_TEXT_HEADERS) if "\t" in first else ("text",)
    wanted = (columns.text.lower(),) if isinstance(columns.text, str) else names
    return any(cell.strip('" ').lower() in wanted for cell in first.split("\t"))


def _has_labels(path: Path, kind: Kind, columns: Columns, labels: Collection[str]) -> bool:
    """Whether most of the first lines have a label or a placeholder in the label's column."""
    if not kind.labels_words and not isinstance(columns.label, int):
        return False
    place = columns.label - 1 if isinstance(columns.label, int) else -1
    separator = r"[\t ]+" if kind.labels_words else r"[\t,;|]"
    filled = (line.strip() for _, line in text.lines(path) if line.strip() and not is_comment(line))
    rows = [re.split(separator, line) for line in itertools.islice(filled, _LINES_LOOKED_AT)]
    cells = [{row[place], row[-1]} for row in rows if len(row) > max(place, 1)]
    # Questions may end in ` ?` too, but they are not all as wide.
    is_even = len(set(map(len, rows))) == 1 and len(rows) > 2
    found = sum(
        any(
            cell in labels or kind.recognises(cell) or (is_even and is_placeholder(cell))
            for cell in row
        )
        for row in cells
    )
    return 2 * found > len(rows)


def _first_rows(path: Path) -> list[Row]:
    return conll_rows(path, 10 * _LINES_LOOKED_AT)
