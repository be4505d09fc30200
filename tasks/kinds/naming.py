"""Turning a label, as a file writes it, into its name."""

import json
import math
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from bert_flax import text
from bert_flax.errors import UserError
from tasks.kinds.example import NamesError

# What a header may call the column of labels, the likeliest first.
LABEL_HEADERS = (
    *("label", "tag", "labels", "tags", "class", "category"),
    *("ner", "entity", "upos", "pos"),
    *("ner_tags", "ner_tag", "pos_tags", "pos_tag", "entities", "spans"),
    *("sentiment", "topic", "intent", "cats", "annotations"),
)
ID_HEADERS = ("", "id", "idx", "index")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_PLACEHOLDERS = ("_", "-", "?", "-1", "-1.0", "-100", "null", "nan", "n/a", "<na>")


def headers_without(*unwanted: str) -> tuple[str, ...]:
    return tuple(name for name in LABEL_HEADERS if name not in unwanted)


def is_missing(value: Any) -> bool:
    if isinstance(value, list):
        return all(
            item == [] or (not isinstance(item, list) and is_missing(item)) for item in value
        )
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


def is_placeholder(label: str) -> bool:
    """Whether publishers write this in place of a label. It may be a real label too."""
    return label.lower() in _PLACEHOLDERS


def label_of(value: Any, where: str) -> str:
    """A cell or a JSON value as a label. A missing value, a list or an object is refused."""
    if is_missing(value):
        raise UserError(f"{where}: this row has no label. Give it one, or remove it.")
    if isinstance(value, float) and value.is_integer():  # as pandas writes a column of integers
        value = int(value)
    if isinstance(value, int | float):
        return json.dumps(value)
    if not isinstance(value, str):
        shown = json.dumps(value, default=str)[:40]
        raise UserError(f"{where}: a label must be a name or a number, not {shown}.")
    return unicodedata.normalize("NFC", text.string(value, where)).strip()


def named(label: str, names: Sequence[str], where: str) -> str:
    """The name of a label. `names` is the task's `labels`, and may be empty.

    A label that is among them is itself, and `1.0` matches the name `1`. Any other label must be a
    number, which is an index into `names`.
    """
    if label in names:
        return label
    label = re.sub(r"^(-?\d+)\.0$", r"\1", label)  # as pandas writes a column of integers
    if not names:
        return label
    numbers = {Decimal(name): place for place, name in enumerate(names) if _NUMBER.fullmatch(name)}
    if _NUMBER.fullmatch(label) and Decimal(label) in numbers:
        return names[numbers[Decimal(label)]]
    unknown = f"{where}: the label `{label[:40]}` is not in the task's `labels`"
    # Among the names 1, 2 and 3, a 0 cannot stand for the first while a 1 stands for itself.
    if any(number != place for number, place in numbers.items()):
        raise NamesError(f"{unknown}. Since those are numbers, none is counted from 0.")
    if not (label.isdecimal() and len(label) < 9 and int(label) < len(names)):
        raise NamesError(f"{unknown}, nor a number from 0 to {len(names) - 1}.")
    return names[int(label)]
