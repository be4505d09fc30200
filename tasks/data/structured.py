"""A task's JSON, Parquet and Arrow files, with the wrappers and class names that tools add."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from bert_flax import text
from bert_flax.corpus.formats.fields import json_values, opened_arrow, opened_parquet, whole_text
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.kinds import Kind
from tasks.kinds.example import LABEL_HEADERS, Record

MAX_BYTES = 1 << 30  # of a file that has to be parsed whole

_START = 1 << 16  # bytes that are looked at to tell the form
_COMMENT = re.compile(r"^[ \t]*(?:#|//).*", re.MULTILINE)
_OPENING = re.compile(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:')
_PARTS_OF_A_RECORD = (
    *LABEL_HEADERS,
    *("relations", "comments", "completions", "predictions", "drafts"),
)


def is_json(path: Path) -> bool:
    """Whether the file is JSON, by its suffix or its start, as after `predict > labelled.txt`."""
    return text.suffix(path) in (".jsonl", ".json", ".ndjson") or bool(_OPENING.match(_start(path)))


def read_json(path: Path, kind: Kind) -> Iterator[Record]:
    """The file's records. JSON Lines are streamed, and anything else is parsed whole."""
    first, _, rest = _start(path).lstrip().partition("\n")
    is_one_of_many = first.rstrip().endswith("}") and bool(rest.strip())
    has_long_lines = text.suffix(path) in (".jsonl", ".ndjson") and len(first) > _START // 8
    if first.startswith("{") and (is_one_of_many or has_long_lines):
        return _lines(path)
    return _whole(path, kind)


def _start(path: Path) -> str:
    with text.opened(path) as file:
        start = file.read(_START).decode("utf-8-sig", "replace")
    return _COMMENT.sub("", re.sub("\r\n?", "\n", start))


def _lines(path: Path) -> Iterator[Record]:
    for number, line in text.lines(path):
        if line.strip() and not _COMMENT.match(line):
            where = f"{path}:{number}"
            yield Record(where, text.json_object(line, where))


def _whole(path: Path, kind: Kind) -> Iterator[Record]:
    content = whole_text(path, MAX_BYTES, "utf-8", "Save it as UTF-8.")
    content = _COMMENT.sub("", re.sub("(?m)^\ufeff", "", re.sub("\r\n?", "\n", content)))
    for number, value in json_values(path, content, "Give one object per line, or a list of them."):
        yield from _records(value, kind, f"{path}:{number}")


def _records(value: Any, kind: Kind, where: str) -> Iterator[Record]:
    items = _unwrapped(value, kind, where) if isinstance(value, dict) else value
    if items is None and isinstance(value, dict):
        yield Record(where, value)
        return
    if not isinstance(items, list):
        raise UserError(f'{where}: expected JSON objects, as in {{"text": ...}}.')
    for number, item in enumerate(items, 1):
        place = f"{where.removesuffix(':1')}, item {number}"
        if not isinstance(item, dict | str):
            raise UserError(f'{place}: expected a JSON object, as in {{"text": ...}}.')
        yield Record(place, {"text": item} if isinstance(item, str) else item)


def _unwrapped(value: dict[str, Any], kind: Kind, where: str) -> list[Any] | None:
    """The records in a wrapper, or None if `value` is itself a record."""
    parts = list(value.values())
    if _is_list_of(value.get("rows"), dict) and "row" in value["rows"][0]:  # the hub's viewer
        return [row.get("row") for row in value["rows"]]
    if _is_list_of(value.get("columns"), str) and _is_list_of(value.get("data"), list):  # pandas
        return [dict(zip(value["columns"], row, strict=False)) for row in value["data"]]
    if _is_list_of(parts, dict):  # pandas's columns by row number, or else records by their ids
        if all(map(str.isdecimal, parts[0])):
            return [{name: column.get(row) for name, column in value.items()} for row in parts[0]]
        return None if "data" in value else parts
    if _is_list_of(parts, list) and len(set(map(len, parts))) == 1:  # a list for each column
        inner = list if kind.labels_words else str
        if any(_is_list_of(part, inner) for part in parts):
            return [dict(zip(value, row, strict=True)) for row in zip(*parts, strict=True)]
    lists = [name for name, part in value.items() if _is_list_of(part, dict)]
    lists = [name for name in lists if name.lower() not in _PARTS_OF_A_RECORD]
    if not lists or any(name.lower() in ("text", "tokens") for name in value):
        return None
    if len(lists) > 1:
        raise UserError(
            f"{where}: `{lists[0]}` and `{lists[1]}` are both lists of records. Save each split "
            "as a file of its own."
        )
    return value[lists[0]]


def _is_list_of(value: Any, inner: type) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(one, inner) for one in value)


def read_parquet(path: Path) -> Iterator[Record]:
    """The rows, with the names that Hugging Face's `datasets` gives their labels."""
    if text.suffix(path) == ".arrow":  # as `save_to_disk` writes
        import pyarrow.ipc  # slow to import

        with opened_arrow(path) as file:
            stream = pyarrow.ipc.open_stream(file)
            yield from _named_rows(path, stream.schema, stream)
    else:
        with opened_parquet(path) as table:
            batches = table.iter_batches(1024, use_threads=False)
            yield from _named_rows(path, table.schema_arrow, batches)


def _named_rows(path: Path, schema: Any, batches: Iterable[Any]) -> Iterator[Record]:
    classes = _class_names(schema)
    rows = (row for batch in batches for row in batch.to_pylist())
    for number, row in enumerate(rows, 1):
        named = {key: _named(row[key], classes[key]) for key in classes.keys() & row.keys()}
        yield Record(f"{path}, row {number}", row | named)


def _class_names(schema: Any) -> dict[str, list[str]]:
    """The names of the classes of each column that holds a ClassLabel, or lists of them."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"].items()
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}
    return {column: names for column, feature in features if (names := _names_in(feature))}


def _names_in(feature: Any) -> list[str]:
    if isinstance(feature, list) and feature:
        return _names_in(feature[0])
    if not isinstance(feature, dict):
        return []
    if feature.get("_type") == "ClassLabel":
        return feature.get("names") or []
    return _names_in(feature.get("feature"))


def _named(value: Any, names: list[str]) -> Any:
    """The class names for a number or a list of them. -1, which marks no label, becomes `[]`."""
    if isinstance(value, list):
        return [_named(one, names) for one in value]
    if isinstance(value, int) and -1 <= value < len(names):
        return [] if value == -1 else names[value]
    return value
