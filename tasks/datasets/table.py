"""CSV and TSV, as spreadsheets and scripts save them: a text, or a word, in each row."""

import collections
import csv
import itertools
import re
import unicodedata
from collections.abc import Iterator

from bert_flax import text
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.datasets.cells import (
    ONE_COLUMN,
    Lines,
    Row,
    check_widths,
    even_rows,
    has_tabs,
    rows_of,
    without_comments,
)
from tasks.datasets.columns import LABEL_HEADERS, SENTENCE_HEADERS, WORD_HEADERS, Columns
from tasks.datasets.example import Example, Kind

Names = dict[str, tuple[str, ...]]  # what a header may call each role
Chosen = dict[str, str | int]  # the task's `columns`

_LINES_ABOVE_HEADER = 10
_CONLLU_HEADER = re.compile(r".*\bID\tFORM\tLEMMA\t", re.IGNORECASE)


def has_header(path: Path, kind: Kind, columns: Columns, *, labelled: bool = True) -> bool:
    """Whether a file names its columns. CoNLL-U has a reader of its own."""
    start = _lines(path, kind, 10 * _LINES_ABOVE_HEADER)
    named = {role: own for role, own in _chosen(columns, labelled).items() if isinstance(own, str)}
    header = _find_header(path, start, _usual_names(kind, labelled), dict(named))
    return header is not None and not _CONLLU_HEADER.match(start[header[0]][1])


def read_table(
    path: Path, kind: Kind, columns: Columns, *, labelled: bool = True
) -> Iterator[tuple[int, Example]]:
    """If it is not `labelled`, every label is empty."""
    lines, usual = _lines(path, kind), _usual_names(kind, labelled)
    chosen = _chosen(columns, labelled)
    needed = usual.keys() & {"text", "label"}
    if needed <= chosen.keys() and all(isinstance(column, int) for column in chosen.values()):
        places = {role: int(number) - 1 for role, number in chosen.items()}
        rows = even_rows(path, lines, max(places.values()) + 1, by_spaces="sentence" in usual)
        label = {"label": columns.label - 1} if isinstance(columns.label, int) else {}
        rows = _past_any_header(path, rows, places | label, labelled)
    else:
        places, rows = _under_header(path, lines, usual, chosen)
    if len(set(places.values())) < len(places):
        raise UserError(f"{path}: the task's `columns` give one column two roles.")
    cells = _cells(path, rows, places)
    return _texts(cells) if kind == "classification" else _sentences(path, cells)


def _lines(path: Path, kind: Kind, most: int | None = None) -> Lines:
    lines = list(itertools.islice(text.lines(path), most))
    is_like_conll = kind != "classification" and text.suffix(path) != ".csv"
    return without_comments(lines) if is_like_conll else lines


def _chosen(columns: Columns, labelled: bool) -> Chosen:
    return columns.model_dump(exclude_none=True, exclude=None if labelled else {"label"})


def _usual_names(kind: Kind, labelled: bool) -> Names:
    names: Names = {"text": WORD_HEADERS, "sentence": SENTENCE_HEADERS}
    other: tuple[str, ...] = ("upos", "pos") if kind == "entities" else ("ner", "entity")
    if kind == "classification":
        names, other = {"text": ("text",), "text_pair": ("text_pair",)}, ()
    labels = tuple(name for name in LABEL_HEADERS if name not in other)  # a file may have both
    return names | {"label": labels} if labelled else names


def _under_header(
    path: Path, lines: Lines, usual: Names, chosen: Chosen
) -> tuple[dict[str, int], list[Row]]:
    if header := _find_header(path, lines, usual, chosen):
        at, separator, places = header
        is_quoted = '"' in lines[at][1]  # then every text is, as R writes them
        rows = list(rows_of(path, lines[at:], separator, is_quoted))
        check_widths(path, rows)
        return places, _without(rows[0][1], rows, places)
    needed = {role: role for role in ("text", "label") if role in usual} | chosen
    wanted = " and ".join(f"`{name}`" for name in needed.values())
    first = next((line for _, line in lines if line.strip()), "")
    raise UserError(
        f"{path}: no header with the columns {wanted}; the file starts with `{first[:60]}`. Name "
        "them in the task's `columns`, or without a header number them: {text: 2, label: 1}."
    )


def _find_header(
    path: Path, lines: Lines, usual: Names, chosen: Chosen
) -> tuple[int, str, dict[str, int]] | None:
    """Its place among the lines, its separator, and each role's column."""
    needed = (usual.keys() & {"text", "label"}) | chosen.keys()
    for at, separator in _candidates(lines, by_spaces="sentence" in usual):
        cells = next(
            csv.reader([lines[at][1][:100_000]], delimiter=separator, skipinitialspace=True)
        )
        names, places = list(map(_heading, cells)), {}
        for role in {**usual, **chosen}:
            wanted = chosen.get(role)
            options = [_heading(wanted)] if isinstance(wanted, str) else usual.get(role, ())
            if isinstance(wanted, int):
                places[role] = wanted - 1
            elif name := next((option for option in options if option in names), None):
                if names.count(name) > 1:
                    raise UserError(f"{path}:{lines[at][0]}: two columns are called `{name}`.")
                places[role] = names.index(name)
        if needed <= places.keys() and max(places.values()) < len(names):
            is_alone = len(names) == 1 and text.suffix(path) == ".csv"
            return at, ONE_COLUMN if is_alone else separator, places
    return None


def _heading(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).strip().lower()


def _candidates(lines: Lines, *, by_spaces: bool) -> Iterator[tuple[int, str]]:
    filled = (at for at, (_, line) in enumerate(lines) if line.strip())
    first = list(itertools.islice(filled, _LINES_ABOVE_HEADER + 2))
    yield from itertools.product(first[:_LINES_ABOVE_HEADER], "\t,;|")
    if by_spaces and not has_tabs(lines):  # only above rows as wide: prose has spaces too
        widths = [len(lines[at][1].split()) for at in first]
        yield from ((at, " ") for n, at in enumerate(first[:-1]) if len({*widths[n : n + 3]}) == 1)


def _past_any_header(
    path: Path, rows: list[Row], places: dict[str, int], labelled: bool
) -> list[Row]:
    """Columns that are chosen by number may have a header all the same."""
    number, first = next((row for row in rows if row[1]), (0, []))
    names = [cell.strip().lower() for cell in first]
    label = places.get("label", len(names))
    uses = collections.Counter(cells[label].strip() for _, cells in rows if label < len(cells))
    numbered = list(filter(None, names))  # as pandas heads columns that have no names
    if len(numbered) > 1 and numbered == list(map(str, range(len(numbered)))):
        return [row for row in rows if row[0] != number]
    if label >= len(names):
        return rows
    others = sum(cells != first and first[label] in cells[label : label + 1] for _, cells in rows)
    if names[label] in LABEL_HEADERS and not others:
        return _without(first, rows, places)
    if labelled and not others and uses.total() > 5 * len(uses) and uses[first[label].strip()] == 1:
        raise UserError(
            f"{path}:{number}: the label `{first[label][:40]}` occurs only here. If this row is a "
            "header, give the task's `columns` by name; if not, move the row down."
        )
    return rows


def _without(header: list[str], rows: list[Row], places: dict[str, int]) -> list[Row]:
    """The header is made blank wherever it stands: files that were joined have it twice."""

    def names(cells: list[str]) -> list[str]:
        return [cells[at].strip('" ').lower() for at in places.values() if at < len(cells)]

    if len(places) == 1:  # `word` may be a word
        return rows[1:]
    wanted = names(header)
    return [(number, [] if names(cells) == wanted else cells) for number, cells in rows]


def _cells(
    path: Path, rows: list[Row], places: dict[str, int]
) -> Iterator[tuple[int, dict[str, str]]]:
    for number, cells in rows:
        own = {role: cells[at].strip(" ") for role, at in places.items() if at < len(cells)}
        if cells and "label" in places:
            own["label"] = own.get("label", "").strip()
            if not own["label"]:
                raise UserError(f"{path}:{number}: this row has no label.")
        yield number, own


def _texts(rows: Iterator[tuple[int, dict[str, str]]]) -> Iterator[tuple[int, Example]]:
    for number, own in rows:
        if own:
            inputs = tuple(own[role] for role in ("text", "text_pair") if role in own)
            yield number, Example(inputs, (own.get("label", ""),))


def _sentences(
    path: Path, rows: Iterator[tuple[int, dict[str, str]]]
) -> Iterator[tuple[int, Example]]:
    """Where there are ids, a blank row ends nothing."""
    sentences: list[tuple[int, list[str], list[str]]] = []
    is_after_blank, current = True, ""
    gaps: list[int] = []  # the lines that follow a blank row within one id
    ends_are_blank = True
    for number, own in rows:
        if own:
            mark = own.get("sentence") or current  # some files give it on the first word only
            if mark != current or (is_after_blank and not mark):
                sentences.append((number, [], []))
                ends_are_blank &= is_after_blank
            elif is_after_blank:
                gaps.append(number)
            sentences[-1][1].append(own["text"])
            sentences[-1][2].append(own.get("label", ""))
            current = mark
        is_after_blank = not own
    # A gap after every row is only double spacing.
    if ends_are_blank and 0 < len(gaps) < sum(len(words) - 1 for _, words, _ in sentences):
        raise UserError(
            f"{path}:{gaps[0]}: blank rows end this file's sentences, yet the sentence id goes on "
            "after this one. Remove the row, or give each sentence an id of its own."
        )
    return ((number, Example(tuple(words), tuple(tags))) for number, words, tags in sentences)
