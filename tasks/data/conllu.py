"""CoNLL-U: its ten columns, and the words and sentences in its rows."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from bert_flax import text
from bert_flax.corpus.formats.cells import Row
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.cells import Lines, sentence_blocks, word_rows
from tasks.data.fields import by_name
from tasks.kinds.example import NoLabels, Record

COLUMNS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
# The lists of a treebank's record, and the column of each.
TREE_COLUMNS = {"lemmas": 2, "upos": 3, "feats": 5, "heads": 6, "deprels": 7}

_ID = re.compile(r"\d{1,9}([-.]\d{1,9})?")
_RANGE = re.compile(r"(\d+)-(\d+)")


class Sentence(NamedTuple):
    comments: list[str]
    rows: list[Row]  # of its words, its ranges such as 1-2, and its empty nodes such as 1.1

    @property
    def words(self) -> list[Row]:
        return [row for row in self.rows if row[1][0].isdecimal()]


class Forms(tuple[str, ...]):
    """A sentence's words, which carry their CoNLL-U rows so that `predict` can write them back."""

    sentence: Sentence

    @classmethod
    def of(cls, sentence: Sentence) -> Self:
        forms = cls(cells[1] for _, cells in sentence.words)
        forms.sentence = sentence
        return forms


def is_conllu(path: Path, rows: list[Row]) -> bool:
    first = next((cells for _, cells in rows if cells and cells[0][:1] != "#"), [])
    return text.suffix(path) == ".conllu" or is_row(first)


def is_row(cells: list[str]) -> bool:
    return len(cells) == len(COLUMNS) and bool(_ID.fullmatch(cells[0]))


def column_name(column: str | int) -> str | None:
    if isinstance(column, int):
        return dict(enumerate(COLUMNS, 1)).get(column)
    return column.upper()


def tagged_words(path: Path, rows: list[Row], label: str | int) -> Iterator[Row]:
    """The FORM and label of each syntactic word. Ranges and empty nodes are left out."""
    name = column_name(label)
    if name not in COLUMNS:
        raise UserError(f"{path}: CoNLL-U has no column `{label}`, only {', '.join(COLUMNS)}.")
    at = COLUMNS.index(name)
    for number, cells in _checked(path, rows):
        if not cells:
            yield number, []
        elif cells[0].isdecimal():
            if not cells[at] or (cells[at] == "_" and name == "UPOS"):
                problem = f"{path}:{number}: the word has no {name} tag in column {at + 1}."
                tags = {row[at] for _, row in rows if len(row) == len(COLUMNS)}
                raise NoLabels(problem) if tags <= {"", "_", name} else UserError(problem)
            yield number, [cells[1], cells[at]]


def stream_conllu(path: Path) -> Iterator[Sentence]:
    for lines, after in sentence_blocks(path):
        yield from (sentence for sentence in _sentences(path, lines) if sentence.rows[0][0] > after)


def _sentences(path: Path, lines: Lines) -> Iterator[Sentence]:
    """The sentences in `lines`, each with the comments above it."""
    comments = [(number, line) for number, line in reversed(lines) if line.startswith("#")]
    rows: list[Row] = []
    for number, cells in _checked(path, [*word_rows(path, lines), (0, [])]):
        if cells:
            rows.append((number, cells))
        elif rows:
            sentence = Sentence([], rows)
            while comments and comments[-1][0] < rows[-1][0]:
                sentence.comments.append(comments.pop()[1].rstrip())
            _check_sentence(path, sentence)
            yield sentence
            rows = []


def read_trees(path: Path) -> list[Record]:
    """A record for each sentence, in the form that `Treebank.examples` takes."""
    records = []
    for sentence in stream_conllu(path):
        numbers, rows = zip(*sentence.words, strict=True)
        label = {name: [cells[at] for cells in rows] for name, at in TREE_COLUMNS.items()}
        lines = [f"{path}:{number}" for number in numbers]
        fields = {"text": [cells[1] for cells in rows], "label": label, "lines": lines}
        records.append(Record(lines[0], fields))
    if records and all(set(one.fields["label"]["heads"]) <= {"", "_"} for one in records):
        raise NoLabels(
            f"{records[0].where}: this word has no head in column 7, and nor has any other. For "
            "tags without trees, use `kind: tagging`."
        )
    return records


def tree_record(record: Record) -> Record:
    """As `read_trees`, from the fields that `predict` writes. Only the heads are required."""
    present = by_name(record.fields)
    if not isinstance(present.get("heads"), list):
        raise NoLabels(
            f"{record.where}: no list `heads`; the record has {', '.join(present) or 'no fields'}. "
            f"A treebank's lists are tokens, {', '.join(TREE_COLUMNS)}."
        )
    fields = {"label": {name: present[name] for name in TREE_COLUMNS if name in present}}
    if present.keys() & {"tokens", "words"}:
        fields["text"] = present["tokens" if "tokens" in present else "words"]
    return Record(record.where, fields)


def _checked(path: Path, rows: Iterable[Row]) -> Iterator[Row]:
    """The rows without comments and headers. A malformed or misnumbered row is refused."""
    previous = 0
    for number, cells in rows:
        if not cells:
            previous = 0
        elif cells[0].startswith("#") or (previous == 0 and cells[0].upper() == "ID"):
            continue
        elif not is_row(cells):
            raise UserError(
                f"{path}:{number}: CoNLL-U has ten columns separated by tabs, the ID first."
            )
        elif cells[0].isdecimal() and int(cells[0]) != (previous := previous + 1):
            raise UserError(
                f"{path}:{number}: word {cells[0]} where word {previous} was due. "
                "A blank line goes after each sentence, and nowhere else."
            )
        yield number, cells


def _check_sentence(path: Path, sentence: Sentence) -> None:
    size = len(sentence.words)
    done = covered = 0
    if not size:
        raise UserError(f"{path}:{sentence.rows[0][0]}: this sentence has no words.")
    for number, cells in sentence.rows:
        if not cells[1].strip():
            raise UserError(f"{path}:{number}: the word is missing from column 2.")
        done += cells[0].isdecimal()
        if edges := _RANGE.fullmatch(cells[0]):
            first, last = map(int, edges.groups())
            if not covered < first == done + 1 <= last <= size:
                raise UserError(
                    f"{path}:{number}: the range {cells[0]} is not that of the words after it."
                )
            covered = last
