"""Reading what is to be labelled: raw text, or a task file with or without its labels."""

import codecs
import collections
import contextlib
import dataclasses
import io
import itertools
import logging
import pathlib
import re
import select
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from bert_flax import files, text
from bert_flax.corpus.formats.cells import WORKBOOKS
from bert_flax.errors import UserError, suggestion
from bert_flax.files import Path
from tasks.data.cells import conll_rows
from tasks.data.conll import has_words_alone, numbers_its_words
from tasks.data.conllu import Forms, is_conllu, stream_conllu
from tasks.data.fields import WORD_HEADERS, Columns, TaskFile, input_fields
from tasks.data.read import (
    Form,
    form_of,
    have_language_prefixes,
    read_unlabelled,
    without_language_prefix,
)
from tasks.data.table import has_header
from tasks.kinds import Kind
from tasks.kinds.example import Inputs, Record, is_placeholder

log = logging.getLogger(__name__)

Item = str | Inputs  # raw text, or else a pair of texts or a sentence's words

FORMS = ("text", "jsonl", "csv", "conll", "conllu")  # those that a user can name

# A file with any other suffix is text. `other` is left to the readers of task files.
_FORM_OF_SUFFIX = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".conll", ".iob", ".iob2", ".bio"), "conll"),
    **dict.fromkeys((".parquet", ".arrow", ".zip", ".tar", ".tgz", *WORKBOOKS), "other"),
    ".conllu": "conllu",
    ".csv": "csv",
    ".tsv": "tsv",
}
_JSON = re.compile(r'\s*\[?\s*\{\s*"[^"]*"\s*:.*[]}]\s*')
_LINES_LOOKED_AT = 500
_ITEMS_LOOKED_AT = 50
_BYTES_COUNTED = 1 << 23


def read_items(
    path: Path, kind: Kind, columns: Columns, labels: Collection[str], form: str | None = None
) -> Iterator[Item]:
    """The items of a file, one at a time. Without a `form`, the file's name gives it.

    The task's `labels` tell a first row of tagged words from a header.
    """
    local = pathlib.Path(path)
    if not files.is_remote(path) and (local.is_fifo() or local.is_char_device()):
        # The readers open a file several times.
        raise UserError(f"{path} is a pipe or a device. Give its lines on standard input instead.")
    form = named_form(path, form)
    if form == "text":
        return (line for _, line in text.lines(path) if line.strip())
    if form in ("conll", "conllu") and not kind.labels_words:
        raise UserError(f"{path}: CoNLL has a word in each row, and `{kind}` labels whole texts.")
    if form == "conllu":
        return map(Forms.of, stream_conllu(path))
    file = TaskFile(path, kind, columns, labelled=False)
    reader = "json" if form == "jsonl" else form_of(file)
    if reader == "conll" and is_conllu(path, conll_rows(path, _LINES_LOOKED_AT)):
        return map(Forms.of, stream_conllu(path))
    if reader in ("table", "conll"):
        reader, columns = _layout(file, form, labels)
    items = _items(dataclasses.replace(file, columns=columns), reader)
    first = list(itertools.islice(items, _ITEMS_LOOKED_AT))
    items_again = itertools.chain(first, items)
    if kind.labels_words and have_language_prefixes(first):
        return (i if isinstance(i, str) else without_language_prefix(i) for i in items_again)
    return items_again


def named_form(path: Path, form: str | None) -> str:
    """The form that the user named, or else the one that the file's suffix does."""
    if form and form not in FORMS:
        raise UserError(f"There is no form `{form}`. {suggestion(form, FORMS)}")
    return form or _FORM_OF_SUFFIX.get(text.suffix(path), "text")


def presumed_text(
    lines: Iterable[tuple[int, str]], source: str, labels: Collection[str], takes_pairs: bool
) -> Iterator[str]:
    """The lines that are not blank, where nothing has named their form.

    They are read as text and nothing else. If they look otherwise, the user is told.
    """
    has_warned = False
    filled = ((number, line) for number, line in lines if line.strip())
    for count, (number, line) in enumerate(filled):
        if count == 0 and is_json(line):
            raise UserError(
                f"{source}:{number}: this line looks like JSON. Pass `--from jsonl` to read its "
                "records, or `--from text` to label the lines as they are."
            )
        if count < _ITEMS_LOOKED_AT and not has_warned and _is_row(line, labels, takes_pairs):
            has_warned = True
            log.warning(
                "%s:%d looks like a row of a task file, but each whole line is labelled as a text. "
                "To read columns, pass `--from conll`, `--from conllu` or `--from csv`.",
                source,
                number,
            )
        yield line


def is_json(line: str) -> bool:
    return bool(_JSON.fullmatch(line))


def _is_row(line: str, labels: Collection[str], takes_pairs: bool) -> bool:
    has_spare_tabs = line.strip().count("\t") > int(takes_pairs)
    last_word = line.rsplit(maxsplit=1)[-1]
    is_tagged = last_word in labels and last_word.isupper()
    return has_spare_tabs or is_tagged or line.startswith("__label__")


def count_items(path: Path, form: str | None) -> int | None:
    """The number of items, for a progress bar, or None unless each line is one item.

    For a large file the number is estimated from its start.
    """
    has_item_lines = named_form(path, form) in ("text", "jsonl") and text.suffix(path) != ".json"
    if text.is_compressed(path) or not has_item_lines:
        return None
    with text.opened(path) as file:
        start = file.read(_BYTES_COUNTED)
    filled = sum(bool(line.strip()) for line in start.splitlines())
    return round(filled * files.size(path) / max(len(start), 1))


def item_of(record: Mapping[str, Any], kind: Kind, columns: Columns, where: str) -> Item:
    """The item in a JSON record. For a task that labels words, it may be raw `text`."""
    return _item(Record(where, input_fields(record, kind, columns, where)), kind)


def _items(file: TaskFile, reader: Form) -> Iterator[Item]:
    for record in read_unlabelled(file, reader):
        yield _item(record, file.kind)
    for warning in file.tally.warnings():
        log.warning("%s", warning)


def _item(record: Record, kind: Kind) -> Item:
    if kind.labels_words and isinstance(record.fields["text"], str):
        return text.string(record.fields["text"], record.where)
    return kind.inputs(record)


def _layout(file: TaskFile, form: str, labels: Collection[str]) -> tuple[Form, Columns]:
    """Whether a file of rows is a table or CoNLL, and which of its columns to read."""
    path = file.path
    columns = file.columns
    may_be_conll = file.kind.labels_words and form != "csv"
    rows = conll_rows(path, _LINES_LOOKED_AT) if may_be_conll else []
    first = next((cells for _, cells in rows if cells), [""])
    unknown = UserError(
        f"{path} has neither a header nor the task's labels, between tabs, so its columns are not "
        "known. Head the one to label `text`, or `word` if each row has one word. Or name its "
        "form: `--from text` or `--from conll`."
    )
    if form == "tsv" and len(first) > 1 and not _has_tabs(path):  # they may be a sentence's words
        raise unknown
    if has_header(dataclasses.replace(file, labelled=True)):  # as the task's own files have
        return "table", columns
    is_one_column = all(len(cells) < 2 for _, cells in rows)
    are_words = is_one_column if form == "conll" else has_words_alone(rows)
    if are_words and first[0].lower() not in WORD_HEADERS:
        return "conll", Columns()
    is_tagged = any(_is_tag(cell, labels) for cell in first[1:])
    if has_header(file):
        if is_tagged:  # a word such as `form` was taken for a header
            return "conll", columns
        return "table", Columns() if isinstance(columns.text, int) else columns
    if not may_be_conll:
        return "table", columns
    if form == "tsv" and not (is_tagged or columns.text or numbers_its_words(rows)):
        raise unknown
    if form == "tsv" and _has_sentences(rows):  # a year or an id beside them is no tag
        raise unknown
    return form_of(file), columns


def _has_sentences(rows: Iterable[tuple[int, list[str]]]) -> bool:
    """Whether most rows have a cell of several words."""
    filled = [cells for _, cells in rows if cells and not cells[0].startswith("#")]
    spaced = [cells for cells in filled if any(len(cell.split()) > 2 for cell in cells)]
    return 2 * len(spaced) > len(filled)


def _has_tabs(path: Path) -> bool:
    return any("\t" in line for _, line in itertools.islice(text.lines(path), _LINES_LOOKED_AT))


def _is_tag(cell: str, labels: Collection[str]) -> bool:
    return cell in labels or cell.isdecimal() or is_placeholder(cell)


# Texts from standard input, read as they come.

_CHUNK = 1 << 16
_IDLE_SECONDS = 0.01


class StandardInput:
    def __init__(self) -> None:
        self._stream: Any = sys.stdin.buffer
        self._waiting = collections.deque[tuple[int, str]]()

    def lines(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, with their numbers."""
        utf8 = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        decoder = io.IncrementalNewlineDecoder(utf8, translate=True)
        count, unfinished, has_ended = 0, io.StringIO(), False
        while not has_ended:
            has_ended = not (chunk := self._stream.read1(_CHUNK))
            decoded = decoder.decode(chunk, has_ended)
            first, *others = (f"{decoded}\n" if has_ended else decoded).split("\n")
            unfinished.write(first)
            if unfinished.tell() > text.MAX_CHARACTERS:
                raise UserError(
                    f"Standard input, line {count + 1}: over {text.MAX_CHARACTERS:,} characters."
                )
            if not others:
                continue
            ended = (line.removeprefix("\ufeff") for line in (unfinished.getvalue(), *others[:-1]))
            self._waiting.extend(pair for pair in enumerate(ended, count + 1) if pair[1].strip())
            count, unfinished = count + len(others), io.StringIO()
            unfinished.write(others[-1])
            while self._waiting:
                number, line = self._waiting.popleft()
                yield number, checked(number, line)

    def is_idle(self) -> bool:
        """Whether the next line would have to be waited for, as under `tail -f`."""
        if self._waiting:
            return False
        try:
            return not select.select([self._stream], [], [], _IDLE_SECONDS)[0]
        except OSError:  # Windows can wait only on a socket, so answer all that has come
            return True

    @contextlib.contextmanager
    def as_file(self, suffix: str) -> Iterator[Path]:
        """A temporary copy, for the readers of columns, which open their file several times."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / f"standard-input.{suffix}"
            with path.open("wb") as file:
                shutil.copyfileobj(self._stream, file)
            yield path


def checked(number: int, line: str) -> str:
    """The line, unless it is not valid UTF-8.

    Bytes that could not be decoded arrive as surrogates, both from standard input and in
    command-line arguments.
    """
    if re.search("[\ud800-\udfff]", line):
        raise UserError(f"Text {number} is not UTF-8.")
    return line
