"""Checking that predictions without texts are in the test set's order, by their other columns."""

import contextlib
import itertools
import re
from collections.abc import Sequence

from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.datasets.bare_labels import GOLD_HEADERS, ID_HEADERS, PREDICTION_HEADERS, bare_table
from tasks.datasets.checks import plain_spelling
from tasks.datasets.forms.fields import by_name
from tasks.datasets.forms.json_files import is_json, read_json
from tasks.kinds import Kind
from tasks.labels.example import Example
from tasks.labels.records import Record

_ADVICE = "Labels without their texts must be in the order of the test set"
_TOKEN = re.compile(r"[^\s,;|\[\]'\"]+")


def check_order(path: Path, kind: Kind, test: Sequence[Example], warnings: list[str]) -> None:
    """Refuse a file whose ids, gold labels or texts are not in the order of the test set."""
    rows = _rows(path, kind)
    texts = [one.inputs if kind.labels_words else kind.texts(one.inputs)[:1] for one in test]
    names = rows[0].fields.keys() if rows else set()
    gold_names = (*GOLD_HEADERS, *(kind.label_headers if names & {*PREDICTION_HEADERS} else ()))
    for name in names:
        cells = [str(fields.get(name, "")).strip() for _, fields in rows]
        if name in ID_HEADERS:
            _check_ids(rows, cells, len(rows) == len(test), warnings)
        elif name in gold_names:
            _check_column(rows, name, cells, [example.labels for example in test])
        else:
            _check_column(rows, name, cells, texts)


def _rows(path: Path, kind: Kind) -> list[Record]:
    """The rows of a JSON file or a table, with their fields named in lower case."""
    with contextlib.suppress(UserError):  # as for a workbook, or an array of labels
        if is_json(path):
            return [Record(where, by_name(fields)) for where, fields in read_json(path, kind)]
        return [Record(f"{path}:{n}", cells) for n, cells in bare_table(path, kind) if cells]
    return []


def _check_ids(rows: list[Record], cells: list[str], are_items: bool, warnings: list[str]) -> None:
    """Refuse ids that are shuffled or repeated, and warn of any others that do not rise.

    `are_items` says that each row is one test item. Otherwise each row is a word, and its id may be
    its sentence's number or its position in the sentence, which both repeat.
    """
    if not all(map(str.isdecimal, cells)):
        return
    ids = list(map(int, cells))
    steps = enumerate(itertools.pairwise(ids), 1)
    if (at := next((at for at, (before, one) in steps if one <= before), None)) is None:
        return
    problem = f"{rows[at].where}: row {ids[at]} comes after row {ids[at - 1]}. {_ADVICE}"
    is_shuffled = sorted(ids) == list(range(min(ids), min(ids) + len(ids)))
    if is_shuffled or (are_items and len(set(ids)) < len(ids)):
        raise UserError(f"{problem}, each once: sort them, or remove the numbers.")
    if are_items:  # the test set's own ids need not rise
        warnings.append(f"{problem}, so these are assumed to be in that order.")


def _check_column(
    rows: list[Record], name: str, cells: list[str], expected: Sequence[Sequence[str]]
) -> None:
    """Refuse a column that has exactly the `expected` values, but in another order."""
    theirs = [_tokens(cell) for cell in cells]
    ours = [_tokens(" ".join(parts)) for parts in expected]
    if theirs != ours and sorted(theirs) == sorted(ours):
        at = next(at for at, one in enumerate(theirs) if one != ours[at])
        raise UserError(
            f"{rows[at].where}: `{name}` is `{cells[at][:60]}`, where the test set has "
            f"`{' '.join(expected[at])[:60]}`. {_ADVICE}."
        )


def _tokens(cell: str) -> list[str]:
    """The cell's words or labels, so that `7` matches `7.0`, and `["a", "b"]` matches `a,b`."""
    return [token.removesuffix(".0") for token in _TOKEN.findall(plain_spelling(cell))]
