"""CSV, TSV and workbooks, with a text or a word in each row."""

import collections
import contextlib
import itertools
import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from bert_flax import text
from bert_flax.corpus.formats.cells import ONE_COLUMN, WORKBOOKS, Row, Verbatim, read_sheets
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.cells import (
    Block,
    are_lists,
    even_rows,
    list_in,
    loose_cells,
    row_blocks,
    sample_cells,
    table_rows,
)
from tasks.data.conllu import Lines, has_tabs, is_comment, without_comments
from tasks.data.fields import (
    OTHER_TEXT_HEADERS,
    Columns,
    by_name,
    may_have_label_columns,
    usual_names,
)
from tasks.data.label_studio import is_flat_export
from tasks.kinds import Kind
from tasks.kinds.example import (
    LABEL_HEADERS,
    ColumnsError,
    NoLabelColumn,
    NoLabels,
    Record,
    WarningCounts,
)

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


_LINES_LOOKED_AT = 100
_CONLLU_HEADER = re.compile(r".*\bID\tFORM\tLEMMA\t", re.IGNORECASE)
_DOCCANO_HEADER = {"id", "text", "label", "comments"}
_DECLARED = re.compile('"?sep=')  # Excel's line that names the separator
_WORDS = re.compile(r"^\D+$|\w \w")  # and not an id or a number
_UNREAD = (
    "row(s) have words beyond the text's column, which are not labelled. If each line is one text, "
    "pass `--from text`"
)
_SKIPPED = (
    "row(s) start with `# `, and are skipped as comments. To label such texts, give them as JSON "
    "Lines"
)


class _Table(NamedTuple):
    header: Header | None
    rows: list[Row]  # from the header on
    marked: list[int]  # the lines that start as comments do


def has_header(path: Path, kind: Kind, columns: Columns, *, labelled: bool = True) -> bool:
    """Whether a text file has a header that names its columns. A CoNLL-U header does not count."""
    header = _header(path, kind, columns, labelled)
    return header is not None and not _CONLLU_HEADER.match(header.separator.join(header.cells))


def stream_table(
    path: Path, kind: Kind, columns: Columns, tally: WarningCounts
) -> Iterator[Record]:
    """As `read_table` without labels, with only a block of the file in memory."""
    header = _header(path, kind, columns, False)
    separator = header.separator if header else None
    for block in row_blocks(path, separator, is_verbatim=kind.labels_words):
        yield from block.new(read_table(path, kind, columns, tally, labelled=False, block=block))


def read_table(
    path: Path,
    kind: Kind,
    columns: Columns,
    tally: WarningCounts,
    *,
    labelled: bool = True,
    block: Block | None = None,
) -> list[Record]:
    """A record for each row, with fields named by role. A blank row's record has no fields.

    The records of a Label Studio export instead keep all their columns, under the header's names.
    With a `block`, only its lines are read.
    """
    block = block or Block([])
    if text.suffix(path) in WORKBOOKS:
        header, rows, marked = _from_workbook(path, kind, columns, labelled, tally)
    else:
        lines = _lines(path, kind, block.lines or text.lines(path))
        header, rows, marked = _from_text(path, lines, kind, columns, labelled)
        if header and not block.after:
            _count_titles(path, lines, header, tally)
    if header and not header.places:
        return list(_annotations(path, header, rows[1:], kind))
    others: Places = {}
    if header:
        if kind.offset_field or (labelled and may_have_label_columns(kind, columns)):
            others = other_columns(path, header)
        places = header.places
        rows = _without_header(rows[0][1], rows, {*places.values(), *others.values()})
    else:
        places = _numbered(columns, labelled)
        label = {"label": columns.label - 1} if isinstance(columns.label, int) else {}
        rows = _past_any_header(path, kind, rows, places | label, labelled)
        if not labelled and not kind.labels_words:
            _count_unread_words(path, rows, places, tally)
    needed = [at for role, at in places.items() if labelled or role != "label"]
    if len(set(needed)) < len(needed):
        raise ColumnsError(f"{path}: the task's `columns` give one column two roles.")
    rows = _without_comment_rows(path, kind, rows, places, tally if labelled else WarningCounts())
    if marked and not labelled:  # without labels, a text is easily mistaken for a comment
        kept = {n + i for n, cells in rows for i in range(1 + "".join(cells).count("\n"))}
        for number in marked:
            if number not in kept and number > max(block.after, header.number if header else 0):
                tally.add(_SKIPPED, f"{path}:{number}")
    records = list(_records(path, rows, places, others, kind, labelled))
    if header and not kind.labels_words and {*map(str.lower, header.cells)} == _DOCCANO_HEADER:
        for record in records:  # as in its JSON, a text that this annotator left has no labels
            if record.fields.get("label") == "":
                record.fields["label"] = []
    return records


def _header(path: Path, kind: Kind, columns: Columns, labelled: bool) -> Header | None:
    start = _lines(path, kind, itertools.islice(text.lines(path), _LINES_LOOKED_AT))
    named = {role: name for role, name in columns if isinstance(name, str)}
    return header_of_lines(path, start, kind, Columns(**named), labelled=labelled)


def _from_text(path: Path, lines: Lines, kind: Kind, columns: Columns, labelled: bool) -> _Table:
    marked = [number for number, line in lines if is_comment(line.lstrip('"'))]
    if places := _numbered(columns, labelled):
        width = max(places.values()) + 1
        return _Table(None, even_rows(path, lines, width, by_spaces=kind.labels_words), marked)
    if not (header := header_of_lines(path, lines, kind, columns, labelled=labelled)):
        raise _no_header(path, columns, labelled, lines)
    lines = [(number, line) for number, line in lines if number >= header.number]
    is_alone = len(header.cells) == 1 and text.suffix(path) == ".csv"
    is_quoted = '"' in lines[0][1]  # then every text is, as R writes them
    separator = ONE_COLUMN if is_alone else header.separator
    # Offsets count a text's leading spaces, unless the header shows that they only pad the cells.
    if (kind.labels_words or kind.offset_field) and f"{separator} " not in lines[0][1]:
        lines = [(number, _keeping_spaces(line)) for number, line in lines]
    return _Table(header, table_rows(path, lines, separator, is_quoted), marked)


def _keeping_spaces(line: str) -> str:
    return Verbatim(f"{line}\n") if " " in line and not isinstance(line, Verbatim) else line


def _from_workbook(
    path: Path, kind: Kind, columns: Columns, labelled: bool, tally: WarningCounts
) -> _Table:
    """The only sheet that has the task's columns. Others may hold notes, or a list of labels."""
    book, tables = read_sheets(path), {}
    for name, rows in book.items():
        marked = [number for number, cells in rows if cells and is_comment(cells[0])]
        if places := _numbered(columns, labelled):
            if max(len(cells) for _, cells in rows) > max(places.values()):
                tables[name] = _Table(None, rows, marked)
        elif header := header_of_rows(path, rows, kind, columns, labelled=labelled):
            tables[name] = _Table(header, rows[header.number - 1 :], marked)
    if len(tables) > 1:
        first, second, *_ = tables
        raise UserError(
            f"{path}: the sheets `{first}` and `{second}` both have the columns. Save each split "
            "as a file of its own, or hide the sheets that are not to be read."
        )
    if not tables:
        rows = next(iter(book.values()), [])
        raise _no_header(path, columns, labelled, [(n, ", ".join(cells)) for n, cells in rows])
    ((name, table),) = tables.items()
    for other in book:
        if other != name:
            tally.add("sheet(s) lack the task's columns, and are not read", f"{path}, `{other}`")
    if table.header:
        above = book[name][: table.header.number]
        _count_titles(path, [(n, "".join(cells)) for n, cells in above], table.header, tally)
    return table


def _count_titles(path: Path, lines: Lines, header: Header, tally: WarningCounts) -> None:
    """Count the lines above the header, which may be items if it is only an item itself."""
    for number, line in itertools.takewhile(lambda line: line[0] < header.number, lines):
        if re.search(r"\w", line) and not is_comment(line) and not _DECLARED.match(line):
            tally.add("line(s) above the header are skipped", f"{path}:{number}")


def _count_unread_words(path: Path, rows: list[Row], places: Places, tally: WarningCounts) -> None:
    """Without a header or labels, a text's own commas may have been taken to end its column."""
    unread = {
        number: "".join(cell for at, cell in enumerate(cells) if at not in places.values())
        for number, cells in rows
    }
    words = {number: rest for number, rest in unread.items() if _WORDS.search(rest)}
    if 2 * len(set(words.values())) > len(rows):  # labels would repeat
        for number in words:
            tally.add(_UNREAD, f"{path}:{number}")


def _lines(path: Path, kind: Kind, lines: Iterable[tuple[int, str]]) -> Lines:
    is_like_conll = kind.labels_words and text.suffix(path) != ".csv"
    return without_comments(list(lines)) if is_like_conll else list(lines)


def _numbered(columns: Columns, labelled: bool) -> Places:
    """Each role's column if `columns` gives them all by number, and otherwise an empty dict."""
    chosen = chosen_columns(columns, labelled=labelled)
    places = {role: column - 1 for role, column in chosen.items() if isinstance(column, int)}
    needed = {"text", "label"} if labelled else {"text"}
    return places if needed | chosen.keys() <= places.keys() else {}


def _no_header(path: Path, columns: Columns, labelled: bool, lines: Lines) -> NoLabels:
    needed: dict[str, Any] = {"text": "text", "label": "label"} if labelled else {"text": "text"}
    needed |= chosen_columns(columns, labelled=labelled)
    wanted = " and ".join(f"`{name}`" for name in needed.values())
    first = next((line for _, line in lines if line.strip() and not is_comment(line)), "")
    return NoLabelColumn(
        f"{path}: no header with the columns {wanted}; the file starts with `{first[:60]}`. Name "
        "them in the task's `columns`, or without a header number them: {text: 2, label: 1}.",
        sample_cells(lines),
    )


def _past_any_header(
    path: Path, kind: Kind, rows: list[Row], places: Places, labelled: bool
) -> list[Row]:
    """The rows without a header, which a file may have even if its columns are given by number."""
    number, first = next((row for row in rows if row[1]), (0, []))
    names = [cell.strip().lower() for cell in first]
    label = places.get("label", len(names))
    uses = collections.Counter(cells[label].strip() for _, cells in rows if label < len(cells))
    numbered = list(filter(None, names))  # as pandas heads columns that have no names
    if len(numbered) > 1 and numbered == list(map(str, range(len(numbered)))):
        return [row for row in rows if row[0] != number]
    if label >= len(names) or kind.recognises(first[label].strip()):
        return rows
    others = sum(cells != first and first[label] in cells[label : label + 1] for _, cells in rows)
    if names[label] in (*LABEL_HEADERS, *kind.label_headers) and not others:
        return _without_header(first, rows, places.values())
    if labelled and not others and uses.total() > 5 * len(uses) and uses[first[label].strip()] == 1:
        raise ColumnsError(
            f"{path}:{number}: the label `{first[label][:40]}` occurs only here. If this row is a "
            "header, give the task's `columns` by name; if not, move the row down."
        )
    return rows


def _without_header(header: list[str], rows: list[Row], places: Collection[int]) -> list[Row]:
    """The rows with every copy of the header made blank, since joined files have several."""

    def names(cells: list[str]) -> list[str]:
        return [cells[at].strip('" ').lower() for at in places if at < len(cells)]

    if len(places) == 1:  # `word` may be a word
        return rows[1:]
    wanted = names(header)
    return [(number, [] if names(cells) == wanted else cells) for number, cells in rows]


def _without_comment_rows(
    path: Path, kind: Kind, rows: list[Row], places: Places, tally: WarningCounts
) -> list[Row]:
    """The rows without the comments that have as many columns as the table.

    Such a row starts with `# ` and has no plausible label in the label's column.
    """

    def cell(cells: list[str], role: str) -> str:
        return cells[places[role]].strip() if places.get(role, len(cells)) < len(cells) else ""

    def is_marked(cells: list[str]) -> bool:  # `#` alone is a word
        return bool(cells) and is_comment(cells[0]) and bool(cells[0].strip("# "))

    labels = {cell(cells, "label") for _, cells in rows if cells and not is_marked(cells)}
    kept = []
    for number, cells in rows:
        label = cell(cells, "label")
        # Only in a CSV can a comment's own words spill into the label's column.
        is_label = label and (
            text.suffix(path) != ".csv" or list_in(label) is not None or kind.recognises(label)
        )
        is_item = cell(cells, "text") and (is_label or label in labels or not labels)
        if is_item or not is_marked(cells):
            kept.append((number, cells))
        elif any(other.strip() for other in cells[1:]):
            what = "row(s) start with `# ` and have no other row's label, so they count as comments"
            tally.add(what, f"{path}:{number}")
    return kept


def _records(
    path: Path, rows: list[Row], places: Places, others: Places, kind: Kind, labelled: bool
) -> Iterator[Record]:
    def column(role: str) -> Iterator[str]:
        return (cells[at] for _, cells in rows if (at := places.get(role, len(cells))) < len(cells))

    of_words = kind.labels_words
    lists = {"text"} if of_words and are_lists(column("text")) else set()
    if are_lists(column("label")):
        sizes = {len(list_in(cell) or ()) for cell in column("label")}
        lists |= {"label"} if max(sizes) <= kind.most_labels else set()
    has_offsets = kind.offset_field in by_name(others)
    for number, cells in rows:
        fields: dict[str, Any] = {}
        for role, at in places.items() if cells else ():
            cell = cells[at] if at < len(cells) else ""
            if role in lists:
                fields[role] = list_in(cell) or []
            else:  # offsets count a text's leading spaces, in both labels and predictions
                has_spans = "label" in lists or (role == "text" and not labelled)
                is_counted = has_spans if of_words else has_offsets and role != "label"
                fields[role] = cell if is_counted else cell.strip(" ")
        rest = {name: "".join(cells[at : at + 1]) for name, at in others.items()}
        if cells and kind.offset_field:
            texts = [fields[role] for role in ("text", "text_pair") if role in fields]
            fields |= kind.further_inputs(by_name(rest), texts, f"{path}:{number}")
        elif cells and others:
            fields["other_columns"] = rest
        yield Record(f"{path}:{number}", fields)


def _annotations(path: Path, header: Header, rows: list[Row], kind: Kind) -> Iterator[Record]:
    """A record for each row of Label Studio's CSV, which has spans and multiple choices as JSON."""
    names = [cell.strip().lower() for cell in header.cells]
    for number, cells in rows:
        fields: dict[str, Any] = dict(zip(names, cells, strict=False))
        for name, cell in fields.items():
            fields[name] = cell if kind.labels_words else cell.strip(" ")
            if re.match(r'\[?\{"', cell):
                with contextlib.suppress(ValueError, RecursionError):
                    fields[name] = json.loads(cell)
        if cells and cells != header.cells:
            yield Record(f"{path}:{number}", fields)
