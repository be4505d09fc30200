"""Reading a task file of any supported form."""

import unicodedata

from bert_flax import text
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.datasets.chunks import is_entity_tag, to_iob2
from tasks.datasets.conll import read_conll
from tasks.datasets.example import Example, Kind
from tasks.datasets.jsonl import read_jsonl


def read_examples(path: Path, kind: Kind, *, need_inputs: bool = True) -> list[Example]:
    """Entities come back in IOB2. Without `need_inputs`, JSON Lines may hold labels alone."""
    if text.suffix(path) in (".jsonl", ".json", ".ndjson"):
        numbered = read_jsonl(path, kind, need_inputs=need_inputs)
    elif kind == "classification":
        raise UserError(
            f'{path}: a classification file is a .jsonl of {{"text": ..., "label": ...}} lines.'
        )
    else:
        numbered = read_conll(path)
    examples = [_tidy(example, kind, f"{path}:{number}") for number, example in numbered]
    if not examples:
        raise UserError(f"{path} has no examples.")
    if (
        kind != "classification"
        and len(examples) > 20
        and all(len(e.labels) == 1 for e in examples)
    ):
        raise UserError(f"{path}: every sentence is one word. Is there a blank line after each?")
    if len(examples) == 1 and len(examples[0].labels) > 1000:
        raise UserError(f"{path} is one long sentence. Put a blank line after each sentence.")
    return examples


def _tidy(example: Example, kind: Kind, where: str) -> Example:
    inputs, labels = (tuple(unicodedata.normalize("NFC", s) for s in part) for part in example)
    if kind != "entities":
        return Example(inputs, labels)
    for index, tag in enumerate(labels):
        if not is_entity_tag(tag):
            raise UserError(
                f"{where}: word {index + 1} of this sentence has the tag `{tag[:40]}`. Entity "
                "tags are O, or B-, I-, E- or S- and a type. For other labels use `kind: tagging`."
            )
    return Example(inputs, to_iob2(labels))
