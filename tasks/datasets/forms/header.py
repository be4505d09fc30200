"""Finding a table's header, and in it the column of each role."""

import itertools
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from bert_flax.corpus.formats.cells import Row
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.datasets.columns import OTHER_TEXT_HEADERS, Columns, may_have_label_columns, usual_names
from tasks.datasets.forms.cells import loose_cells
from tasks.datasets.forms.comments import Lines, has_tabs, is_comment
from tasks.datasets.forms.label_studio import is_flat_export
from tasks.kinds import Kind

Places = dict[str, int]  # each role's column, from 0

_LINES_ABOVE_HEADER = 10


class Header(NamedTuple):
    number: int  # of its line or row
    cells: list[str]
    separator: str
    places: Places


def header_of_lines(
    path: Path, lines: Lines, kind: Kind, columns: Columns, *, labelled: bool
) -> Header | None:
    return _find(path, _candidates(lines, kind.labels_words), kind, columns, labelled)


def header_of_rows(
    path: Path, rows: list[Row], kind: Kind, columns: Columns, *, labelled: bool
) -> Header | None:
    filled = (Header(n, cells, "", {}) for n, cells in rows if cells and not is_comment(cells[0]))
    marked = (Header(n, cells, "", {}) for n, cells in rows if cells and cells[0].strip() == "#")
    first = [*itertools.islice(filled, _LINES_ABOVE_HEADER), *itertools.islice(marked, 1)]
    return _find(path, first, kind, columns, labelled)


def chosen_columns(columns: Columns, *, labelled: bool) -> dict[str, str | int]:
    return columns.model_dump(exclude_none=True, exclude=None if labelled else {"label"})


def other_columns(path: Path, header: Header) -> Places:
    """The named columns apart from those of the texts, by their names."""
    texts = {at for role, at in header.places.items() if role != "label"}
    places: Places = {}
    for at, name in enumerate(cell.strip() for cell in header.cells):
        if name and at not in texts and places.setdefault(name, at) != at:
            raise UserError(f"{path}:{header.number}: two columns are called `{name}`.")
    return places


def _find(
    path: Path, candidates: Iterable[Header], kind: Kind, columns: Columns, labelled: bool
) -> Header | None:
    """The first candidate that has the task's columns.

    One whose text column has a rarer name, such as `data`, is the last resort, since that line may
    be a title.
    """
    last_resort = None
    for number, cells, separator, _ in candidates:
        names = list(map(_heading, cells))
        if is_flat_export(names):
            return Header(number, cells, separator, {})
        if places := _places(f"{path}:{number}", names, kind, columns, labelled):
            header = Header(number, cells, separator, places)
            if columns.text or names[places["text"]] not in OTHER_TEXT_HEADERS:
                return header
            if not last_resort or len(places) > len(last_resort.places):
                last_resort = header
    return last_resort


def _places(
    where: str, names: list[str], kind: Kind, columns: Columns, labelled: bool
) -> Places | None:
    chosen = chosen_columns(columns, labelled=labelled)
    usual = usual_names(kind, names, columns)
    needed = {"text", *chosen}
    if labelled and not (may_have_label_columns(kind, columns) and len(names) > 2):
        needed.add("label")
    places = {}
    for role in {**usual, **chosen}:
        wanted = getattr(columns, role)
        options = [_heading(wanted)] if isinstance(wanted, str) else usual.get(role, ())
        if isinstance(wanted, int) and role in chosen:
            places[role] = wanted - 1
        elif name := next((option for option in options if option in names), None):
            if names.count(name) > 1 and (labelled or role != "label"):
                raise UserError(f"{where}: two columns are called `{name}`.")
            places[role] = names.index(name)
    return places if needed <= places.keys() and max(places.values()) < len(names) else None


def _heading(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).strip().lower()


def _candidates(lines: Lines, by_spaces: bool) -> Iterator[Header]:
    """The lines that may be the header, each split by every possible separator.

    Any number of comments may come before the header, which may itself look like a comment.
    """
    filled = ((number, line) for number, line in lines if line.strip() and not is_comment(line))
    first = list(itertools.islice(filled, _LINES_ABOVE_HEADER + 2))
    above = [(n, line) for n, line in lines if is_comment(line) and first and n < first[0][0]]
    for (number, line), separator in itertools.product(
        first[:_LINES_ABOVE_HEADER] + above[-1:], "\t,;|"
    ):
        yield Header(number, loose_cells(line, separator), separator, {})
    if by_spaces and not has_tabs(lines):  # only above rows as wide: prose has spaces too
        widths = [len(line.split()) for _, line in first]
        for at, (number, line) in enumerate(first[:-1]):
            if len({*widths[at : at + 3]}) == 1:
                yield Header(number, loose_cells(line, " "), " ", {})
