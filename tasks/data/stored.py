"""Reading the splits and predictions that a run has stored, exactly as they were written."""

import json
from collections.abc import Iterable

from bert_flax import files, text
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.kinds import Kind
from tasks.kinds.context import follows, with_neighbours
from tasks.kinds.example import Example, Inputs, PartialLabels

_CONTINUES = "continues"  # on a sentence that follows the one before in its document
_ANNOTATED = "annotated"


def read_stored(path: Path, kind: Kind) -> list[Example]:
    """The inverse of `write_jsonl`. Unlike the reader of users' files, it guesses nothing."""
    examples = []
    lengths: list[int] = []
    with text.opened(path) as file:
        for number, line in enumerate(file, 1):
            try:
                record = json.loads(line)
                examples.append(kind.decode(record))
                if _ANNOTATED in record:
                    examples[-1] = PartialLabels.of(examples[-1], record[_ANNOTATED])
                lengths.append(1 + lengths.pop() if _CONTINUES in record else 1)
            except (ValueError, LookupError, TypeError, RecursionError):
                raise UserError(
                    f"{path}:{number} is damaged. Remove {path.parent}, and run again."
                ) from None
    if not examples:
        raise UserError(f"{path} is damaged: it is empty. Remove {path.parent}, and run again.")
    return with_neighbours(examples, lengths) if len(lengths) < len(examples) else examples


def write_jsonl(path: Path, kind: Kind, examples: Iterable[Example]) -> None:
    with files.writing(path) as file:
        before: Inputs = ()
        for example in examples:
            record = kind.encode(example)
            if follows(before, example.inputs):
                record[_CONTINUES] = True
            if isinstance(example.labels, PartialLabels):
                record[_ANNOTATED] = example.labels.annotated
            file.write(json.dumps(record, ensure_ascii=False).encode() + b"\n")
            before = example.inputs
