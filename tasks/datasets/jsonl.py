"""Writing JSON Lines: `text` and `label`, or `tokens` and `tags`."""

import json
from collections.abc import Iterable
from typing import Any

from bert_flax import files
from bert_flax.files import Path
from tasks.datasets.example import Example, Kind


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
