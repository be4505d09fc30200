"""Writing examples as JSON Lines, in the format in which a run stores them."""

import json
from collections.abc import Iterable

from bert_flax import files
from bert_flax.files import Path
from tasks.kinds import Kind
from tasks.labels.example import Example


def write_jsonl(path: Path, kind: Kind, examples: Iterable[Example]) -> None:
    with files.writing(path) as file:
        for example in examples:
            file.write(json.dumps(kind.encode(example), ensure_ascii=False).encode() + b"\n")
