"""A word a line, a blank line after each sentence: CoNLL columns and CoNLL-U."""

import itertools
import re
from collections.abc import Iterator

from bert_flax import text
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.datasets.cells import Row, has_tabs, rows_of, without_comments
from tasks.datasets.columns import LABEL_HEADERS, WORD_HEADERS
from tasks.datasets.example import Example

_CONLLU_NAMES = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
_CONLLU_COLUMNS = len(_CONLLU_NAMES)
_CONLLU_ID = re.compile(r"\d+([-.]\d+)?")
_QUOTED = re.compile(r'".+"')


def read_conll(path: Path, label: str | int | None = None) -> Iterator[tuple[int, Example]]:
    """Each sentence, with the number of its first line. `label` is a column of CoNLL-U."""
    rows = _rows(path)
    first = next((columns for _, columns in rows if columns and columns[0][:1] != "#"), [])
    is_conllu = text.suffix(path) == ".conllu" or (
        len(first) == _CONLLU_COLUMNS and _CONLLU_ID.fullmatch(first[0])
    )
    words = _conllu_words(path, rows, label or "UPOS") if is_conllu else _column_words(path, rows)
    for is_sentence, group in itertools.groupby(words, key=lambda row: bool(row[1])):
        if is_sentence:
            numbers, pairs = zip(*group, strict=True)
            yield numbers[0], Example(*zip(*pairs, strict=True))


def _rows(path: Path) -> list[Row]:
    """Tabs part the columns if there are any, so that `10 000` can be a word. `#` can be, too."""
    lines = [(number, line.rstrip(" \t")) for number, line in text.lines(path)]
    lines, separator = without_comments(lines), "\t" if has_tabs(lines) else " "
    cells = (cell for _, line in lines for cell in line.split(separator) if cell)
    is_quoted = all(_QUOTED.fullmatch(cell) for cell in cells)  # as R writes
    rows = rows_of(path, lines, separator, is_quoted)
    return [(number, [column.strip(" ") for column in columns]) for number, columns in rows]


def _column_words(path: Path, rows: list[Row]) -> Iterator[Row]:
    """The word is in the first column and the label in the last."""
    _check_first_column(path, rows)
    width = first = None
    for number, columns in rows:
        if not columns:
            yield number, []
            continue
        if len(columns) == 1:
            raise UserError(
                f"{path}:{number}: expected a word and its label, parted by a tab or a space, "
                f"but found only `{columns[0][:40]}`."
            )
        if width is None:
            width, first = len(columns), number
            if columns[0].lower() in WORD_HEADERS and columns[-1].lower() in LABEL_HEADERS:
                continue
        if len(columns) != width:
            raise UserError(
                f"{path}:{number}: {len(columns)} columns, but line {first} has {width}."
            )
        yield number, [columns[0], columns[-1]]


def _check_first_column(path: Path, rows: list[Row]) -> None:
    """Row numbers, sentence ids and empty cells would otherwise be learnt as the words."""
    filled = [(number, columns) for number, columns in rows if len(columns) > 2]
    firsts = [columns[0] for _, columns in filled[1:]]
    not_words = sum(b.isdigit() or b in (a, "") for a, b in itertools.pairwise(firsts))
    if not_words > len(firsts) / 2 and not_words > 1:
        raise UserError(
            f"{path}:{filled[0][0]}: the first column holds numbers, ids or nothing, where the "
            "words should be. Remove it, or use all ten columns of CoNLL-U."
        )


def _conllu_words(path: Path, rows: list[Row], label: str | int) -> Iterator[Row]:
    """FORM and label of each syntactic word: not of ranges such as 1-2, nor of empty nodes."""
    name = dict(enumerate(_CONLLU_NAMES, 1)).get(label) if isinstance(label, int) else label.upper()
    if name not in _CONLLU_NAMES:
        raise UserError(
            f"{path}: CoNLL-U has no column `{label}`, only {', '.join(_CONLLU_NAMES)}."
        )
    at = _CONLLU_NAMES.index(name)
    previous = 0
    for number, columns in rows:
        if not columns:
            previous = 0
            yield number, []
        elif columns[0].startswith("#") or (previous == 0 and columns[0].upper() == "ID"):
            continue
        elif len(columns) != _CONLLU_COLUMNS or not _CONLLU_ID.fullmatch(columns[0]):
            raise UserError(
                f"{path}:{number}: CoNLL-U has ten columns parted by tabs, an ID first."
            )
        elif columns[0].isdigit():
            if int(columns[0]) != previous + 1:
                raise UserError(
                    f"{path}:{number}: word {columns[0]} where word {previous + 1} was due. "
                    "A blank line goes after each sentence, and nowhere else."
                )
            if not columns[at] or (columns[at] == "_" and name == "UPOS"):
                raise UserError(f"{path}:{number}: the word has no {name} tag in column {at + 1}.")
            previous += 1
            yield number, [columns[1], columns[at]]
