"""CSV and TSV, as spreadsheets and scripts save them: a text, or a word, in each row."""

import collections
import csv
import itertools
import re
from collections.abc import Iterator

from bert_flax import text
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.datasets.columns import LABEL_HEADERS, WORD_HEADERS, Columns
from tasks.datasets.example import Example, Kind

Row = tuple[int, list[str]]  # the number of its first line, and its cells
Lines = list[tuple[int, str]]
Names = dict[str, tuple[str, ...]]  # what a header may call each role

_SEPARATORS = "\t,;| "
_LINES_ABOVE_HEADER = 10
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_CONLLU_HEADER = re.compile(r".*\bID\tFORM\tLEMMA\t", re.IGNORECASE)
_FOR_TEXTS: Names = {"text": ("text",), "text_pair": ("text_pair",)}
_FOR_WORDS: Names = {
    "text": WORD_HEADERS,
    "sentence": ("sentence", "sentence_id", "sent_id", "sentence #"),
}


def has_header(path: Path, kind: Kind) -> bool:
    """Whether a file of words names its columns. CoNLL-U has a reader of its own."""
    start = list(itertools.islice(text.lines(path), 10 * _LINES_ABOVE_HEADER))
    header = _find_header(path, start, _usual_names(kind), {})
    return header is not None and not _CONLLU_HEADER.match(start[header[0]][1])


def read_table(
    path: Path, kind: Kind, columns: Columns, *, labelled: bool = True
) -> Iterator[tuple[int, Example]]:
    """If it is not `labelled`, every label is empty."""
    lines, chosen = list(text.lines(path)), columns.model_dump(exclude_none=True)
    usual = _usual_names(kind)
    if kind != "classification" and text.suffix(path) != ".csv":  # comments, as in CoNLL
        lines = [(number, line) for number, line in lines if "\t" in line or line[:2] != "# "]
    if not labelled:
        del usual["label"]
        chosen.pop("label", None)
    needed = usual.keys() & {"text", "label"}
    if needed <= chosen.keys() and all(isinstance(column, int) for column in chosen.values()):
        places = {role: number - 1 for role, number in chosen.items()}
        rows = _without_header(path, lines, places, kind)
    else:
        places, rows = _under_header(path, lines, usual, chosen)
    if len(set(places.values())) < len(places):
        raise UserError(f"{path}: the task's `columns` give one column two roles.")
    cells = _cells(path, rows, places)
    return _texts(cells) if kind == "classification" else _sentences(cells)


def _usual_names(kind: Kind) -> Names:
    if kind == "classification":
        return _FOR_TEXTS | {"label": LABEL_HEADERS}
    other = ("upos", "pos") if kind == "entities" else ("ner", "entity")  # a file may have both
    return _FOR_WORDS | {"label": tuple(name for name in LABEL_HEADERS if name not in other)}


def _under_header(
    path: Path, lines: Lines, usual: Names, chosen: dict[str, str | int]
) -> tuple[dict[str, int], list[Row]]:
    if header := _find_header(path, lines, usual, chosen):
        at, separator, places = header
        is_quoted = '"' in lines[at][1]  # then every text is, as R writes them
        rows = list(_rows(path, lines[at:], separator, is_quoted))
        _check_widths(path, rows)
        return places, rows[1:]
    needed = {role: role for role in ("text", "label") if role in usual} | chosen
    wanted = " and ".join(f"`{name}`" for name in needed.values())
    first = next((line for _, line in lines if line.strip()), "")
    raise UserError(
        f"{path}: no header with the columns {wanted}; the file starts with `{first[:60]}`. Name "
        "them in the task's `columns`, or without a header number them: {text: 2, label: 1}."
    )


def _find_header(
    path: Path, lines: Lines, usual: Names, chosen: dict[str, str | int]
) -> tuple[int, str, dict[str, int]] | None:
    """Its place among the lines, its separator, and each role's column."""
    needed = (usual.keys() & {"text", "label"}) | chosen.keys()
    filled = (at for at, (_, line) in enumerate(lines) if line.strip())
    for at, separator in itertools.product(itertools.islice(filled, _LINES_ABOVE_HEADER), "\t,;|"):
        cells = next(
            csv.reader([lines[at][1][:100_000]], delimiter=separator, skipinitialspace=True)
        )
        names, places = [cell.strip().lower() for cell in cells], {}
        for role in {**usual, **chosen}:
            wanted = chosen.get(role)
            options = [wanted.strip().lower()] if isinstance(wanted, str) else usual.get(role, ())
            if isinstance(wanted, int):
                places[role] = wanted - 1
            elif name := next((option for option in options if option in names), None):
                if names.count(name) > 1:
                    raise UserError(f"{path}:{lines[at][0]}: two columns are called `{name}`.")
                places[role] = names.index(name)
        if needed <= places.keys() and max(places.values()) < len(names):
            return at, separator, places
    return None


def _without_header(path: Path, lines: Lines, places: dict[str, int], kind: Kind) -> list[Row]:
    problems = []
    for separator in _SEPARATORS[: None if kind != "classification" else -1]:
        try:
            rows = list(_rows(path, lines, separator))
            if len(next((cells for _, cells in rows if cells), [])) > max(places.values()):
                _check_widths(path, rows)
                return _drop_header(path, rows, places["label"]) if "label" in places else rows
        except UserError as error:
            if separator == "\t":  # tabs are never there by chance
                raise
            problems.append(error)
    if problems:
        raise problems[0]
    raise UserError(
        f"{path}: its first row has no column {max(places.values()) + 1}. Check the task's "
        "`columns`, and remove any title."
    )


def _drop_header(path: Path, rows: list[Row], label: int) -> list[Row]:
    filled = [(number, cells[label].strip()) for number, cells in rows if label < len(cells)]
    uses, (number, first) = collections.Counter(own for _, own in filled), filled[0]
    if uses[first] == 1 and first.lower() in LABEL_HEADERS:
        return [row for row in rows if row[0] != number]
    if uses[first] == 1 and len(filled) > 10 * len(uses):
        raise UserError(
            f"{path}:{number}: the label `{first[:40]}` occurs only here. If this row is a header, "
            "give the task's `columns` by name; if not, move the row down."
        )
    return rows


def _rows(path: Path, lines: Lines, separator: str, is_quoted: bool = False) -> Iterator[Row]:
    """A blank row has no cells. Between tabs a quote never joins rows, and is mostly just text."""
    if separator in "\t ":
        for number, line in lines:
            cells = line.split("\t") if separator == "\t" else [c for c in line.split(" ") if c]
            is_blank = not line.strip(" \t") or line.startswith("-DOCSTART-")
            yield number, [] if is_blank else [_unquoted(cell, is_quoted) for cell in cells]
        return
    csv.field_size_limit(text.MAX_CHARACTERS)
    ended = (f"{line}\n" for _, line in lines)
    reader = csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=True)
    while reader.line_num < len(lines):
        number = lines[reader.line_num][0]
        try:
            cells = next(reader)
        except csv.Error:
            raise UserError(
                f'{path}:{number}: a quote is not closed. Within quotes, write one as "".'
            ) from None
        yield number, cells if any(cell.strip(" ") for cell in cells) else []


def _unquoted(cell: str, is_quoted: bool) -> str:
    """Only doubled quotes inside show that a spreadsheet added the outer ones."""
    quoted = _QUOTED.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted and (is_quoted or '""' in quoted[1]) else cell


def _check_widths(path: Path, rows: list[Row]) -> None:
    first, head = next(row for row in rows if row[1])
    used = max(place for place, cell in enumerate(head) if cell.strip()) + 1
    for number, cells in rows:
        if cells and (len(cells) < used or any(cell.strip() for cell in cells[len(head) :])):
            raise UserError(
                f"{path}:{number}: {len(cells)} columns, but line {first} has {len(head)}. Is "
                "there a separator or a line break inside a text? In a CSV, quote such a text."
            )


def _cells(
    path: Path, rows: list[Row], places: dict[str, int]
) -> Iterator[tuple[int, dict[str, str]]]:
    for number, cells in rows:
        own = {role: cells[at].strip(" ") for role, at in places.items() if at < len(cells)}
        if cells and "label" in places and not own.get("label", "").strip():
            raise UserError(f"{path}:{number}: this row has no label.")
        yield number, own


def _texts(rows: Iterator[tuple[int, dict[str, str]]]) -> Iterator[tuple[int, Example]]:
    for number, own in rows:
        if own:
            inputs = tuple(own[role] for role in ("text", "text_pair") if role in own)
            yield number, Example(inputs, (own.get("label", ""),))


def _sentences(rows: Iterator[tuple[int, dict[str, str]]]) -> Iterator[tuple[int, Example]]:
    sentences: list[tuple[int, list[str], list[str]]] = []
    is_open, current = False, ""
    for number, own in rows:
        if own:
            mark = own.get("sentence") or current  # some files give it on the first word only
            if not is_open or mark != current:
                sentences.append((number, [], []))
            sentences[-1][1].append(own["text"])
            sentences[-1][2].append(own.get("label", ""))
            current = mark
        is_open = bool(own or current)  # where there are ids, a blank row ends nothing
    return ((number, Example(tuple(words), tuple(tags))) for number, words, tags in sentences)
