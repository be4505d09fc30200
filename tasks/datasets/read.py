"""Reading a task file of any supported form."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Sequence

from bert_flax import text
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.datasets.chunks import is_entity_tag, to_iob2
from tasks.datasets.columns import WORD_HEADERS, Columns
from tasks.datasets.conll import read_conll
from tasks.datasets.example import Example, Kind
from tasks.datasets.jsonl import is_jsonl, read_jsonl
from tasks.datasets.table import has_header, read_table

Numbered = list[tuple[int, Example]]  # each with its first line


def read_examples(
    path: Path,
    kind: Kind,
    columns: Columns | None = None,
    names: Sequence[str] = (),
    *,
    need_inputs: bool = True,
    is_predicted: bool = False,
) -> list[Example]:
    """Labels that are numbers get their `names`, and entities come back in IOB2.

    Without `need_inputs`, JSON Lines may hold labels alone. If the file `is_predicted`, a rare tag
    on its first word is no sign of a header.
    """
    suffix, columns = text.suffix(path), columns or Columns()
    if suffix in (".xlsx", ".xls", ".ods", ".parquet"):
        raise UserError(f"{path}: save this table as CSV, TSV or JSON Lines.")
    numbered: Iterable[tuple[int, Example]]
    if is_json := is_jsonl(path):
        numbered = read_jsonl(path, kind, columns, need_inputs=need_inputs)
    elif suffix == ".conllu" and kind != "classification":
        if columns != Columns(label=columns.label):
            raise UserError(f"{path}: of a CoNLL-U file's `columns`, only `label` can be chosen.")
        numbered = read_conll(path, columns.label)
    elif (
        kind == "classification"
        or suffix == ".csv"
        or columns != Columns()
        or has_header(path, kind, columns)
    ):
        numbered = read_table(path, kind, columns)
    else:
        numbered = list(read_conll(path))
        if not is_predicted:
            _refuse_header(path, kind, numbered)
    examples = [_tidy(example, kind, names, f"{path}:{number}") for number, example in numbered]
    if not examples:
        raise UserError(f"{path} has no examples.")
    if kind != "classification" and not is_json:
        _check_sentences(path, examples)
    return examples


def _check_sentences(path: Path, examples: list[Example]) -> None:
    pairs = [pair for example in examples for pair in zip(*example, strict=False)]
    if 2 * sum(" " in word and " " in tag for word, tag in pairs) > len(pairs):
        raise UserError(f"{path}: its rows are sentences. Give a word in each, or use JSON Lines.")
    if len(examples) > 20 and all(len(example.labels) == 1 for example in examples):
        raise UserError(f"{path}: every sentence is one word. Is there a blank line after each?")
    stops = sum(word in (".", "!", "?") for word, _ in pairs)
    if len(examples) == 1 and (len(pairs) > 1000 or stops > 2):
        raise UserError(
            f"{path} is one long sentence. Put a blank line after each sentence, or name the "
            "column of their ids in the task's `columns.sentence`."
        )


def _refuse_header(path: Path, kind: Kind, numbered: Numbered) -> None:
    """A header in the user's own language looks like a word whose tag never comes again."""
    uses = collections.Counter(tag for _, example in numbered for tag in example.labels)
    for number, (words, tags) in numbered[:1]:
        is_odd = uses.total() > 10 * len(uses) if kind == "tagging" else tags[0].isalpha()
        if uses[tags[0]] == 1 and (is_odd or words[0].lower() in WORD_HEADERS) and tags[0] != "O":
            raise UserError(
                f"{path}:{number}: the tag `{tags[0][:40]}` occurs only here. If this is a header, "
                f"name the two to read, as in `columns: {{text: {words[0][:40]}, label: "
                f"{tags[0][:40]}}}`; if not, move the sentence down."
            )


def _named(label: str, names: Sequence[str], where: str) -> str:
    label = re.sub(r"^(-?\d+)\.0$", r"\1", label)  # as pandas writes a column of integers
    if not names or label in names:
        return label
    unknown = f"{where}: the label `{label[:40]}` is not in the task's `labels`"
    # Among the names 1, 2 and 3, a 0 cannot stand for the first while a 1 stands for itself.
    if any(name.lstrip("-").isdecimal() and name != str(place) for place, name in enumerate(names)):
        raise UserError(f"{unknown}. Since those are numbers, none is counted from 0.")
    if not (label.isdecimal() and len(label) < 9 and int(label) < len(names)):
        raise UserError(f"{unknown}, nor a number from 0 to {len(names) - 1}.")
    return names[int(label)]


def _tidy(example: Example, kind: Kind, names: Sequence[str], where: str) -> Example:
    inputs, labels = (tuple(unicodedata.normalize("NFC", s) for s in part) for part in example)
    labels = tuple(_named(label, names, where) for label in labels)
    if kind != "entities":
        return Example(inputs, labels)
    for index, tag in enumerate(labels):
        if not is_entity_tag(tag):
            raise UserError(
                f"{where}: word {index + 1} of this sentence has the tag `{tag[:40]}`. Entity "
                "tags are O, or B-, I-, E- or S- and a type. Name numbered tags in the task's "
                "`labels`. For other labels use `kind: tagging`."
            )
    return Example(inputs, to_iob2(labels))
