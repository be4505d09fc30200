"""JSON Lines: `text` and `label`, or `tokens` and `tags`."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from bert_flax import files, text
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.datasets.example import Example, Kind


def read_jsonl(path: Path, kind: Kind, *, need_inputs: bool) -> Iterator[tuple[int, Example]]:
    input_key, label_key = _keys(kind)
    for number, line in text.lines(path):
        if not line.strip():
            continue
        where = f"{path}:{number}"
        record = text.json_object(line, where)
        labels = text.field(record, label_key, where)
        has_inputs = need_inputs or input_key in record
        inputs = text.field(record, input_key, where) if has_inputs else []
        if kind == "classification":
            inputs, labels = [inputs] if has_inputs else [], [labels]
        elif not (isinstance(inputs, list) and isinstance(labels, list)):
            raise UserError(f"{where}: `{input_key}` and `{label_key}` must be lists.")
        if has_inputs and len(inputs) != len(labels):
            raise UserError(f"{where}: {len(inputs)} tokens but {len(labels)} tags.")
        if labels:
            words = tuple(text.string(word, where) for word in inputs)
            yield number, Example(words, tuple(_label(label, where) for label in labels))


def write_jsonl(path: Path, kind: Kind, examples: Iterable[Example]) -> None:
    with files.writing(path) as file:
        for example in examples:
            values = [part[0] for part in example] if kind == "classification" else example
            record = dict(zip(_keys(kind), values, strict=True))
            file.write(json.dumps(record, ensure_ascii=False).encode() + b"\n")


def _keys(kind: Kind) -> tuple[str, str]:
    return ("text", "label") if kind == "classification" else ("tokens", "tags")


def _label(value: Any, where: str) -> str:
    if isinstance(value, float) and value.is_integer():  # as pandas writes a column of integers
        value = int(value)
    label = json.dumps(value) if isinstance(value, int) else value
    if not isinstance(label, str) or not label.strip():
        found = json.dumps(value)[:40]
        raise UserError(f"{where}: a label must be a name or a whole number, not {found}.")
    return text.string(label, where).strip()
