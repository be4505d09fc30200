"""CoNLL-U: its ten columns, and the words and sentences in its rows."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from bert_flax import text
from bert_flax.corpus.formats.cells import Row
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.kinds.example import NoLabels, Record

Lines = list[tuple[int, str]]

_COMMENT = re.compile(r"#+( |$)")
_METADATA = re.compile(r"# (\S+ ?=|(newdoc|newpar|sentence|sent_id|id)\b)")
_NUMBERED = re.compile(r"\d+([-.]\d+)?[\t ]")
_HASHTAG = re.compile(r"#\w+\s*")


def is_comment(line: str) -> bool:
    """Whether the line starts like a comment. A hashtag does not: it has no space after the `#`."""
    return bool(_COMMENT.match(line))


def has_tabs(lines: Lines) -> bool:
    return any("\t" in line.rstrip(" \t") for _, line in lines if not _METADATA.match(line))


def without_comments(lines: Lines) -> Lines:
    """Remove the comments from a file with a word on each line.

    A line with `#` or `#Korrika` and then a label is a word, and stays.
    """
    plain = [(number, line) for number, line in lines if line[:1] != "#"]
    filled = [line for _, line in plain if line.strip() and not line.startswith("-DOCSTART-")]
    if len(plain) == len(lines):
        return lines
    separator = "\t" if has_tabs(plain if filled else lines) else " "
    rows = [_cells(line, separator) for line in filled]
    if rows and all(map(_NUMBERED.match, filled)) and len(rows[0]) > 2:  # no word comes first
        return [(n, line) for n, line in lines if line[:1] != "#" or _is_header(line, separator)]
    widths = set(map(len, rows))
    has_plain_tags = any(_is_plain_word(row[-1]) for row in rows)
    kept: Lines = []
    for number, line in lines:
        if line[:1] == "#":
            cells = _cells(line, separator)
            if _METADATA.match(line) or (line[:2] == "# " and " " in cells[0] and len(cells) == 1):
                continue
            # Above a sentence, it is a comment if it does not look like the file's other rows.
            is_odd = len(cells) not in widths and not _HASHTAG.fullmatch(line)
            is_odd |= line[:2] == "# " and _is_plain_word(cells[-1]) and not has_plain_tags
            if rows and is_odd and not (kept and kept[-1][1].strip()):
                continue
        kept.append((number, line))
    return kept


def _cells(line: str, separator: str) -> list[str]:
    cells = line.rstrip(" \t").split(separator)
    return cells if separator == "\t" else list(filter(None, cells))


def _is_header(line: str, separator: str) -> bool:
    """Whether the line is a header that calls the column of word numbers `#`."""
    first, *others = _cells(line, separator)
    return separator == "\t" and first == "#" and len(others) > 1 and all(map(str.isalpha, others))


def _is_plain_word(cell: str) -> bool:
    return cell.isalpha() and not cell.isupper()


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
    if (name := column_name(label)) not in COLUMNS:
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


def sentences(path: Path, lines: Lines, rows: list[Row]) -> Iterator[Sentence]:
    """The sentences in `lines`, whose cells are `rows`. Each has the comments above it."""
    comments = [(number, line) for number, line in reversed(lines) if line.startswith("#")]
    found: list[Row] = []
    for number, cells in _checked(path, [*rows, (0, [])]):
        if cells:
            found.append((number, cells))
        elif found:
            sentence, found = Sentence([], found), []
            while comments and comments[-1][0] < sentence.rows[-1][0]:
                sentence.comments.append(comments.pop()[1].rstrip())
            _check_sentence(path, sentence)
            yield sentence


def tree_records(path: Path, found: Iterable[Sentence]) -> list[Record]:
    """A record for each sentence, in the form that `Treebank.examples` takes."""
    records = []
    for sentence in found:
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
    size, done, covered = len(sentence.words), 0, 0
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
