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
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from bert_flax import files, text
from bert_flax.corpus.formats.tabular import WORKBOOKS, peek
from bert_flax.errors import UserError, suggestion
from bert_flax.files import Path
from tasks.data import conllu, read
from tasks.data.archive import Kept, check_has
from tasks.data.cells import first_word_rows
from tasks.data.conllu import read_conll
from tasks.data.fields import WORD_HEADERS, Columns, TaskFile, input_fields
from tasks.data.structured import read_json
from tasks.data.table import has_header, read_table
from tasks.kinds import Kind
from tasks.kinds.context import in_context
from tasks.kinds.example import Inputs, Record, plain
from tasks.kinds.naming import is_placeholder

log = logging.getLogger(__name__)

Item = str | Inputs  # raw text, or else a pair of texts or a sentence's words

TOOLS = ("label-studio", "doccano")  # their files are JSON
FORMS = ("text", "jsonl", "csv", "conll", "conllu", *TOOLS)  # those that a user can name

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
_LINES_SEEN = 500
_ITEMS_SEEN = 50
_BYTES_COUNTED = 1 << 23


def read_items(
    path: Path,
    kind: Kind,
    columns: Columns,
    labels: Collection[str],
    form: str | None = None,
    keep: Sequence[str] = (),
    in_folder: bool = False,
) -> Iterator[Item | Kept]:
    """The items of a file, one at a time. Without a `form`, the file's name gives it.

    The task's `labels` tell a first row of tagged words from a header. A file `in_folder` may lack
    a field to `keep`, and its items with a null text are skipped.
    """
    needed = () if in_folder else keep
    local = pathlib.Path(path)
    if not files.is_remote(path) and (local.is_fifo() or local.is_char_device()):
        # The readers open a file several times.
        raise UserError(f"{path} is a pipe or a device. Give its lines on standard input instead.")
    form = named_form(path, form)
    if form == "text":
        check_has(needed, (), str(path))
        return (line for _, line in text.lines(path) if line.strip())
    if form in ("conll", "conllu") and not kind.labels_words:
        raise UserError(f"{path}: CoNLL has a word in each row, and `{kind}` labels whole texts.")
    file = TaskFile(path, kind, columns, labelled=False)
    reader = {"jsonl": read_json, "conllu": read_conll}.get(form) or read.reader_for(file)
    rows = first_word_rows(path, _LINES_SEEN) if reader is read_conll else []
    if form == "conllu" or (reader is read_conll and conllu.is_conllu(path, rows)):
        check_has(needed, (), str(path))
        return _with_neighbours(map(conllu.Forms.of, conllu.stream_conllu(path)))
    if reader in (read_table, read_conll) and file.suffix not in WORKBOOKS:
        reader, columns = _layout(file, form, labels)
    return _items(dataclasses.replace(file, columns=columns), reader, keep, in_folder)


def named_form(path: Path, form: str | None) -> str:
    """The form that the user named, or else the one that the file's suffix does."""
    if form and form not in FORMS:
        raise UserError(f"There is no form `{form}`. {suggestion(form, FORMS)}")
    if form in TOOLS:
        return "jsonl"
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
        if count < _ITEMS_SEEN and not has_warned and _is_row(line, labels, takes_pairs):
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
    return _item(Record(where, input_fields(dict(record), kind, columns, where)), kind)


def _items(
    file: TaskFile, reader: read.Reader, keep: Sequence[str], in_folder: bool
) -> Iterator[Item | Kept]:
    kind = file.kind
    records = read.read_records(file, reader)
    start, records = peek(_with_text(file, records) if in_folder else records, _ITEMS_SEEN)
    if start and not in_folder:
        present = {name for _, fields in start for name in fields.get("all", ())}
        check_has(keep, present, str(file.path))
    firsts = [_item(record, kind) for record in start if kind.labels_words]
    has_prefixes = read.have_language_prefixes(firsts)

    def item(record: Record) -> Any:
        given: Any = _item(record, kind)
        if has_prefixes and not isinstance(given, str):
            given = read.without_language_prefix(given)
        if "document" in record.fields:
            given = conllu.Forms(given)
            given.document = record.fields["document"]
        return given

    def rest() -> Iterator[Item | Kept]:
        ahead, behind = itertools.tee(records)
        items = _with_neighbours(map(item, ahead))
        for given, (_, fields) in zip(items, behind, strict=True):
            yield Kept.of(given, fields.get("all", {}), keep) if keep else given
        file.tally.log()

    return rest()


def _with_text(file: TaskFile, records: Iterable[Record]) -> Iterator[Record]:
    for record in records:
        if record.fields["text"] is None:
            file.tally.add("item(s) have null for a text, and are skipped", record.where)
        else:
            yield record


def _with_neighbours(items: Iterable[Any]) -> Iterator[Item]:
    for name, document in itertools.groupby(items, lambda item: getattr(item, "document", None)):
        if name is None:  # whole texts
            yield from document
            continue
        ahead, behind = itertools.tee(document)
        linked = in_context(tuple(map(plain, forms)) for forms in ahead)
        for inputs, forms in zip(linked, behind, strict=True):
            forms.in_context = inputs
            yield forms


def _item(record: Record, kind: Kind) -> Item:
    if kind.labels_words and isinstance(record.fields["text"], str):
        return text.string(record.fields["text"], record.where)
    return kind.inputs(record)


def _layout(file: TaskFile, form: str, labels: Collection[str]) -> tuple[read.Reader, Columns]:
    """Whether a file of rows is a table or CoNLL, and which of its columns to read."""
    path = file.path
    columns = file.columns
    may_be_conll = file.kind.labels_words and form != "csv"
    rows = first_word_rows(path, _LINES_SEEN) if may_be_conll else []
    filled = [cells for _, cells in rows if cells]
    first, *others = filled[0] if filled else [""]
    unknown = UserError(
        f"{path} has neither a header nor the task's labels, between tabs, so its columns are not "
        "known. Head the one to label `text`, or `word` if each row has one word. Or name its "
        "form: `--from text` or `--from conll`."
    )
    lines = itertools.islice(text.lines(path), _LINES_SEEN)
    if form == "tsv" and others and not any("\t" in line for _, line in lines):
        raise unknown  # the cells may be a sentence's words
    if has_header(dataclasses.replace(file, labelled=True)):  # as the task's own files have
        return read_table, columns
    is_one_column = all(len(cells) == 1 for cells in filled)
    are_words = is_one_column if form == "conll" else conllu.has_words_alone(rows)
    if are_words and first.lower() not in WORD_HEADERS:
        return read_conll, Columns()
    is_tagged = any(cell in labels or cell.isdecimal() or is_placeholder(cell) for cell in others)
    if has_header(file):
        if is_tagged:  # a word such as `form` was taken for a header
            return read_conll, columns
        return read_table, Columns() if isinstance(columns.text, int) else columns
    if not may_be_conll:
        return read_table, columns
    # A year or an id beside a sentence is no tag.
    longest = [max(len(cell.split()) for cell in cells) for cells in filled if cells[0][:1] != "#"]
    has_sentences = 2 * sum(words > 2 for words in longest) > len(longest)
    has_columns = is_tagged or columns.text or conllu.numbers_its_words(rows)
    if form == "tsv" and (has_sentences or not has_columns):
        raise unknown
    return read.reader_for(file), columns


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
        count = 0
        unfinished = ""
        has_ended = False
        while not has_ended:
            chunk = self._stream.read1(_CHUNK)
            has_ended = not chunk
            decoded = decoder.decode(chunk, has_ended)
            first, *others = (f"{decoded}\n" if has_ended else decoded).split("\n")
            unfinished += first
            if len(unfinished) > text.MAX_CHARACTERS:
                raise UserError(
                    f"Standard input, line {count + 1}: over {text.MAX_CHARACTERS:,} characters."
                )
            for following in others:
                count += 1
                line = unfinished.removeprefix("\ufeff")
                if line.strip():
                    self._waiting.append((count, line))
                unfinished = following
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
