"""Reading the splits and predictions that a run has stored, exactly as they were written."""

import json
from collections.abc import Iterable

from bert_flax import files, text
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.kinds import Kind
from tasks.kinds.example import Example


def read_stored(path: Path, kind: Kind) -> list[Example]:
    """The inverse of `write_jsonl`. Unlike the reader of users' files, it guesses nothing."""
    examples = []
    with text.opened(path) as file:
        for number, line in enumerate(file, 1):
            try:
                examples.append(kind.decode(json.loads(line)))
            except (ValueError, KeyError, TypeError, RecursionError):
                raise UserError(
                    f"{path}:{number} is damaged. Remove {path.parent}, and run again."
                ) from None
    if not examples:
        raise UserError(f"{path} is damaged: it is empty. Remove {path.parent}, and run again.")
    return examples


def write_jsonl(path: Path, kind: Kind, examples: Iterable[Example]) -> None:
    with files.writing(path) as file:
        for example in examples:
            file.write(json.dumps(kind.encode(example), ensure_ascii=False).encode() + b"\n")
