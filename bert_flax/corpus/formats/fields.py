"""Which of a record's fields, or of a table's columns, holds the text."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Field = str | int  # a name, or a place counted from 1

SAMPLE_RECORDS = 200
_CLEAR_LEAD = 3
_NOT_PROSE = re.compile(r"[!-~]*|(?=.*\d).{,20}")  # an address, a label, an id or a date


def plain_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().lower()


def named_column(names: Sequence[str], fields: Iterable[Field]) -> int | None:
    """The index of the first of `fields` that is among the columns, in any letter case."""
    plain = list(map(plain_name, names))
    for field in fields:
        if isinstance(field, int):
            if field <= len(names):
                return field - 1
        elif field in names:
            return names.index(field)
        elif plain_name(field) in plain:
            return plain.index(plain_name(field))
    return None


def clear_column(rows: Iterable[Sequence[Any]]) -> int | None:
    """The index of the column that has far more prose than any other, if one has.

    It must lead in both characters and bytes. Otherwise, in a table of translations, one language
    could win only because of its script.
    """
    columns: dict[int, set[str]] = {}
    for row in rows:
        for index, value in enumerate(row):
            if isinstance(value, str) and not _NOT_PROSE.fullmatch(value.strip()):
                columns.setdefault(index, set()).add(value)
    prose = {index: "".join(values) for index, values in columns.items()}
    if not prose:
        return None
    best = max(prose, key=lambda index: len(prose[index]))
    longest = prose.pop(best)
    is_clear = all(
        size(longest) >= _CLEAR_LEAD * size(other)
        for other in prose.values()
        for size in (len, _bytes)
    )
    return best if is_clear else None


def text_field(sample: Sequence[Mapping[str, Any]], fields: Sequence[Field]) -> str:
    """The field to read in records like these. If they lack it, reading a record reports that."""
    names = list(dict.fromkeys(name for record in sample for name in record))
    index = named_column(names, fields)
    if index is None and list(fields) == ["text"]:
        index = clear_column([record.get(name) for name in names] for record in sample)
    return str(fields[0]) if index is None else names[index]


def _bytes(prose: str) -> int:
    return len(prose.encode(errors="replace"))
