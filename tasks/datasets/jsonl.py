"""JSON Lines: `text` and `label`, or `tokens` and `tags`."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bert_flax import files, text
from bert_flax.corpus.formats.plain import apparent_format
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.datasets.columns import Columns
from tasks.datasets.example import Example, Kind

_ADVICE = "Name the fields in the task's `columns`."


def is_jsonl(path: Path) -> bool:
    """By its name or its start: `predict > labelled.txt` makes one too."""
    if text.suffix(path) in (".jsonl", ".json", ".ndjson"):
        return True
    return apparent_format(text.first_line(path)) == "jsonl"


def read_jsonl(
    path: Path, kind: Kind, columns: Columns, *, need_inputs: bool
) -> Iterator[tuple[int, Example]]:
    label_key = str(columns.label or ("label" if kind == "classification" else "tags"))
    for number, record in records(path):
        where = f"{path}:{number}"
        labels = text.field(record, label_key, where, _ADVICE)
        has_inputs = need_inputs or has_field(record, "text") or has_field(record, "tokens")
        inputs = inputs_of(record, kind, columns, where) if has_inputs else ()
        if kind == "classification":
            labels = [labels]
        elif not isinstance(labels, list):
            raise UserError(f"{where}: `{label_key}` must be a list.")
        elif has_inputs and len(inputs) != len(labels):
            raise UserError(f"{where}: {len(inputs)} tokens but {len(labels)} tags.")
        if labels:
            yield number, Example(inputs, tuple(_label(label, where) for label in labels))


def records(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    filled = ((number, line) for number, line in text.lines(path) if line.strip())
    return ((number, text.json_object(line, f"{path}:{number}")) for number, line in filled)


def has_field(record: Mapping[str, Any], name: str) -> bool:
    return name.lower() in (key.strip().lower() for key in record)


def inputs_of(record: dict[str, Any], kind: Kind, columns: Columns, where: str) -> tuple[str, ...]:
    if kind == "classification":
        second = columns.text_pair or ("text_pair" if has_field(record, "text_pair") else None)
        keys = [columns.text or "text", second]
        values = [text.field(record, str(key), where, _ADVICE) for key in keys if key]
    else:
        values = text.field(record, key := str(columns.text or "tokens"), where, _ADVICE)
        if not isinstance(values, list):
            raise UserError(f"{where}: `{key}` must be a list.")
    return tuple(text.string(value, where) for value in values)


def as_record(kind: Kind, example: Example) -> dict[str, Any]:
    if kind != "classification":
        return {"tokens": list(example.inputs), "tags": list(example.labels)}
    return {
        **dict(zip(("text", "text_pair"), example.inputs, strict=False)),
        "label": example.labels[0],
    }


def write_jsonl(path: Path, kind: Kind, examples: Iterable[Example]) -> None:
    with files.writing(path) as file:
        for example in examples:
            file.write(json.dumps(as_record(kind, example), ensure_ascii=False).encode() + b"\n")


def _label(value: Any, where: str) -> str:
    if isinstance(value, float) and value.is_integer():  # as pandas writes a column of integers
        value = int(value)
    label = json.dumps(value) if isinstance(value, int) else value
    if not isinstance(label, str) or not label.strip():
        found = json.dumps(value)[:40]
        raise UserError(f"{where}: a label must be a name or a whole number, not {found}.")
    return text.string(label, where).strip()
