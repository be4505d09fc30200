"""Reading the splits and predictions that a run has stored, exactly as they were written."""

import json
from typing import Any

from bert_flax import text
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.datasets.example import Example, Kind


def read_stored(path: Path, kind: Kind) -> list[Example]:
    """The inverse of `write_jsonl`. Unlike the reader of users' files, it guesses nothing."""
    examples = []
    with text.opened(path) as file:
        for number, line in enumerate(file, 1):
            try:
                examples.append(_example(json.loads(line), kind))
            except (ValueError, KeyError, TypeError, RecursionError):
                raise UserError(
                    f"{path}:{number} is damaged. Remove {path.parent}, and run again."
                ) from None
    if not examples:
        raise UserError(f"{path} is damaged: it is empty. Remove {path.parent}, and run again.")
    return examples


def _example(record: Any, kind: Kind) -> Example:
    if kind == "classification":
        second = [record["text_pair"]] if "text_pair" in record else []
        return Example(_strings([record["text"], *second]), _strings([record["label"]]))
    words, tags = _strings(record["tokens"]), _strings(record["tags"])
    if len(words) != len(tags):
        raise ValueError
    return Example(words, tags)


def _strings(values: Any) -> tuple[str, ...]:
    if not (isinstance(values, list) and all(isinstance(value, str) for value in values)):
        raise TypeError
    return tuple(values)
