"""Reading what is to be labelled: raw text, or a task file with or without its labels."""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from bert_flax import text
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.datasets import jsonl
from tasks.datasets.columns import WORD_HEADERS, Columns
from tasks.datasets.conll import read_conll
from tasks.datasets.example import Inputs, Kind
from tasks.datasets.table import has_header, read_table

Item = str | Inputs  # raw text, or else a pair of texts or a sentence's words

_LINES_LOOKED_AT = 50


def read_items(path: Path, kind: Kind, columns: Columns, labels: Collection[str]) -> Iterator[Item]:
    """`labels` are the task's, as its files spell them. They tell such a file from raw text."""
    suffix, of_words = text.suffix(path), kind != "classification"
    if jsonl.is_jsonl(path):
        records = jsonl.records(path)
        return (item_of(record, kind, columns, f"{path}:{number}") for number, record in records)
    if suffix == ".conllu" and of_words:
        return (example.inputs for _, example in read_conll(path, "FORM"))
    is_table = suffix in (".csv", ".tsv") or (of_words and suffix == ".conll")
    is_table = is_table or _heads_a_column(text.first_line(path), kind, columns)
    has_labels = _has_labels(path, kind, columns, labels)
    if not (is_table or has_labels or has_header(path, kind, columns)):
        return (line for _, line in text.lines(path) if line.strip())

    is_headed = has_header(path, kind, columns, labelled=False)
    if of_words and suffix != ".csv" and not is_headed and columns == Columns():
        if not (has_labels or suffix == ".conll"):
            raise UserError(
                f"{path} has neither a header nor the task's labels, so its columns are not known. "
                "Head the one to label `text`, or `word` if each row has one word."
            )
        return (example.inputs for _, example in read_conll(path))
    if is_headed and isinstance(columns.text, int) and not has_header(path, kind, columns):
        columns = Columns()  # it is laid out otherwise than the task's files, and says how
    items = [example.inputs for _, example in read_table(path, kind, columns, labelled=False)]
    cells = [cell for item in items for cell in item]
    spaced = sum(" " in cell for cell in cells)
    are_texts = of_words and (2 * spaced > len(cells) or (spaced and len(items) == 1))
    return iter(cells if are_texts else items)


def item_of(record: Mapping[str, Any], kind: Kind, columns: Columns, where: str) -> Item:
    """Where words are labelled, a record may have raw `text` in their place."""
    is_raw = kind != "classification" and jsonl.has_field(record, "text")
    if is_raw and not jsonl.has_field(record, str(columns.text or "tokens")):
        return text.string(text.field(dict(record), "text", where), where)
    return jsonl.inputs_of(dict(record), kind, columns, where)


def _heads_a_column(line: str, kind: Kind, columns: Columns) -> bool:
    """Between tabs only: prose may have such a word between commas or spaces."""
    names = ("text",) if kind == "classification" else WORD_HEADERS
    wanted = (columns.text.lower(),) if isinstance(columns.text, str) else names
    return any(cell.strip('" ').lower() in wanted for cell in line.split("\t"))


def _has_labels(path: Path, kind: Kind, columns: Columns, labels: Collection[str]) -> bool:
    if kind == "classification" and not isinstance(columns.label, int):
        return False
    place = columns.label - 1 if isinstance(columns.label, int) else -1
    separator = r"[\t,;|]" if kind == "classification" else r"[\t ]+"
    filled = (line.strip() for _, line in text.lines(path) if line.strip())
    rows = [re.split(separator, line) for line in itertools.islice(filled, _LINES_LOOKED_AT)]
    found = sum(
        len(row) > max(place, 1) and bool({row[place], row[-1]} & {*labels}) for row in rows
    )
    return 2 * found > len(rows)
