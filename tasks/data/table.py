"""CSV, TSV and workbooks, with a text or a word in each row."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from bert_flax.corpus.formats import tabular
from bert_flax.corpus.formats.fields import plain_name
from bert_flax.corpus.formats.tabular import ROWS_ABOVE_HEADER, Cells, Line, Row, peek
from bert_flax.errors import UserError
from tasks.data.cells import (
    SKIPPED,
    Comment,
    are_lists,
    is_comment,
    is_data,
    list_in,
    sample_cells,
    separator_for,
    tab_or_space,
    table_lines,
    table_rows,
    unpadded,
)
from tasks.data.fields import OTHER_TEXT_HEADERS, Columns, TaskFile, by_name, usual_names
from tasks.data.structured import is_flat_export, table_annotations
from tasks.kinds.example import ColumnsError, NoLabelColumn, Record
from tasks.kinds.naming import LABEL_HEADERS

Positions = dict[str, int]  # each role's column, from 0
Candidate = tuple[int, Cells, str]  # a row that may be the header, with its number and separator

_LINES_LOOKED_AT = 100
_CONLLU_HEADER = re.compile(r".*\bID\tFORM\tLEMMA\t", re.IGNORECASE)
_DOCCANO_HEADER = {"id", "text", "label", "comments"}
_WORDS = re.compile(r"^\D+$|\w \w")  # and not an id or a number
_UNREAD = (
    "row(s) have words beyond the text's column, which are not labelled. If each line is one text, "
    "pass `--from text`"
)


class _Header(NamedTuple):
    number: int  # of its line or row
    cells: Cells
    separator: str
    positions: Positions  # empty in an export of Label Studio


def has_header(file: TaskFile) -> bool:
    """Whether a text file starts with the names of its columns. A CoNLL-U header does not count."""
    start = list(itertools.islice(table_lines(file, _LINES_LOOKED_AT), _LINES_LOOKED_AT))
    named = Columns(**{role: name for role, name in file.columns if isinstance(name, str)})
    header = _find_header(dataclasses.replace(file, columns=named), _candidates(file, start))
    return header is not None and not _CONLLU_HEADER.match(header.separator.join(header.cells))


def read_table(file: TaskFile) -> Iterator[Record]:
    """A record for each row, with fields named by role. A blank row's record has no fields.

    The records of a Label Studio export instead keep all their columns, under the header's names.
    """
    header, rows = _from_workbook(file) if file.suffix in tabular.WORKBOOKS else _from_text(file)
    if header and not header.positions:
        return table_annotations(file, header.cells, itertools.islice(rows, 1, None))
    positions = header.positions if header else _numbered(file)
    needed = [at for role, at in positions.items() if file.labelled or role != "label"]
    if len(set(needed)) < len(needed):
        raise ColumnsError(f"{file.path}: the task's `columns` give one column two roles.")
    names = [cell.strip() for cell in header.cells] if header else []
    if header and (file.kind.offset_field or file.may_have_label_columns):  # any may be read
        for name in filter(None, names):
            _check_single(file, header.number, name, names)
    start, rows = peek(rows, file.sample_size)
    heading = start[0] if header else _unexpected_header(file, start)
    if heading:
        rows = _without_header(heading, rows, positions)
    if not header and not file.labelled and not file.kind.labels_words:
        _count_unread_words(file, [row for row in start if row != heading], positions)
    return _records(file, _without_comments(file, rows, positions), positions, names)


def _from_text(file: TaskFile) -> tuple[_Header | None, Iterable[Row]]:
    if positions := _numbered(file):
        return None, table_rows(file, separator_for(file, max(positions.values()) + 1))
    lines, _ = peek(table_lines(file, file.sample_size), file.sample_size)
    header = _find_header(file, _candidates(file, lines))
    if not header:
        raise _no_header(file, [line for _, line in lines])
    _count_titles(file, lines[: header.number - 1])
    is_alone = len(header.cells) == 1 and file.suffix == ".csv"
    separator = tabular.ONE_COLUMN if is_alone else header.separator
    return header, table_rows(file, separator, lines[header.number - 1])


def _from_workbook(file: TaskFile) -> tuple[_Header | None, Iterable[Row]]:
    """The only sheet that has the task's columns. Others may hold notes, or a list of labels."""
    book = tabular.read_sheets(file.path)
    positions = _numbered(file)
    headers: dict[str, _Header | None] = {}
    for name, rows in book.items():
        filled = [(n, cells, "") for n, cells in rows if cells and not _is_marked(cells)]
        header = None if positions else _find_header(file, filled[:ROWS_ABOVE_HEADER])
        width = max(len(cells) for _, cells in rows)
        if header or (positions and width > max(positions.values())):
            headers[name] = header
    if not headers:
        raise _no_header(file, [", ".join(cells) for _, cells in next(iter(book.values()), [])])
    name, *others = headers
    if others:
        raise UserError(
            f"{file.path}: the sheets `{name}` and `{others[0]}` both have the columns. Save each "
            "split as a file of its own, or hide the sheets that are not to be read."
        )
    for other in sorted(book.keys() - {name}):
        what = "sheet(s) lack the task's columns, and are not read"
        file.tally.add(what, f"{file.path}, `{other}`")
    header = headers[name]
    titles = header.number - 1 if header else 0
    _count_titles(file, [(number, "".join(cells)) for number, cells in book[name][:titles]])
    return header, book[name][titles:]


def _candidates(file: TaskFile, lines: list[Line]) -> Iterator[Candidate]:
    """Any number of comments may come before the header, which may itself look like a comment."""
    lines = [(number, line) for number, line in unpadded(lines) if not isinstance(line, Comment)]
    first, _ = peek((line for line in lines if is_data(line[1])), ROWS_ABOVE_HEADER + 2)
    above = [(n, line) for n, line in lines if first and n < first[0][0] and is_comment(line)]
    for single in first[:ROWS_ABOVE_HEADER] + above[-1:]:  # a title may leave a quote open
        yield from tabular.possible_headers([single])
    if file.kind.labels_words and tab_or_space(line for _, line in lines) == " ":
        widths = [len(line.split()) for _, line in first]
        for at, (number, line) in enumerate(first[:-1]):
            if len({*widths[at : at + 3]}) == 1:  # only above rows as wide: prose has spaces too
                yield number, tabular.loose_cells(line, " "), " "


def _find_header(file: TaskFile, candidates: Iterable[Candidate]) -> _Header | None:
    """The first candidate that has the task's columns.

    One whose text column has a rarer name, such as `data`, is the last resort, since that line may
    be a title.
    """
    last_resorts = []
    for number, cells, separator in candidates:
        names = list(map(plain_name, cells))
        if is_flat_export(names):
            return _Header(number, cells, separator, {})
        if positions := _positions(file, number, names):
            header = _Header(number, cells, separator, positions)
            if file.columns.text or names[positions["text"]] not in OTHER_TEXT_HEADERS:
                return header
            last_resorts.append(header)
    return max(last_resorts, key=lambda header: len(header.positions), default=None)


def _positions(file: TaskFile, number: int, names: list[str]) -> Positions | None:
    chosen = file.chosen
    usual = usual_names(file.kind, names, file.columns)
    needed = {"text", *chosen}
    if file.labelled and not (file.may_have_label_columns and len(names) > 2):
        needed.add("label")
    positions = {}
    for role in {**usual, **chosen}:
        wanted = getattr(file.columns, role)
        options = [plain_name(wanted)] if isinstance(wanted, str) else usual.get(role, ())
        name = next((option for option in options if option in names), None)
        if isinstance(wanted, int) and role in chosen:
            positions[role] = wanted - 1
        elif name:
            if file.labelled or role != "label":
                _check_single(file, number, name, names)
            positions[role] = names.index(name)
    is_whole = needed <= positions.keys() and max(positions.values()) < len(names)
    return positions if is_whole else None


def _numbered(file: TaskFile) -> Positions:
    """Each role's column if `columns` gives them all by number, and otherwise an empty dict."""
    positions = {role: at - 1 for role, at in file.chosen.items() if isinstance(at, int)}
    return positions if file.needed.keys() <= positions.keys() else {}


def _check_single(file: TaskFile, number: int, name: str, names: list[str]) -> None:
    if names.count(name) > 1:
        raise UserError(f"{file.path}:{number}: two columns are called `{name}`.")


def _no_header(file: TaskFile, lines: list[str]) -> NoLabelColumn:
    wanted = " and ".join(f"`{name}`" for name in file.needed.values())
    first = next(filter(is_data, lines), "")
    return NoLabelColumn(
        f"{file.path}: no header with the columns {wanted}; the file starts with `{first[:60]}`. "
        "Name them in the task's `columns`, or without a header number them: {text: 2, label: 1}.",
        sample_cells(line for line in lines if not isinstance(line, Comment)),
    )


def _count_titles(file: TaskFile, above_header: list[Line]) -> None:
    """These lines may be items, if the header is only an item itself."""
    for number, line in above_header:
        if re.search(r"\w", line) and is_data(line) and not tabular.DECLARED.match(line):
            file.warn("line(s) above the header are skipped", number)


def _count_unread_words(file: TaskFile, rows: list[Row], positions: Positions) -> None:
    """Without a header or labels, a text's own commas may have been taken to end its column."""
    unread = {
        number: "".join(cell for at, cell in enumerate(cells) if at not in positions.values())
        for number, cells in rows
    }
    words = {number: rest for number, rest in unread.items() if _WORDS.search(rest)}
    if 2 * len(set(words.values())) > len(rows):  # labels would repeat
        for number in words:
            file.warn(_UNREAD, number)


def _cell(cells: Cells, at: int | None) -> str:
    return cells[at] if at is not None and at < len(cells) else ""


def _unexpected_header(file: TaskFile, rows: list[Row]) -> Row | None:
    """A file may have a header even if its columns are given by number."""
    number, first = next((row for row in rows if row[1]), (0, []))
    names = list(filter(None, map(str.strip, first)))
    if len(names) > 1 and names == list(map(str, range(len(names)))):  # as pandas heads them
        return number, first
    # The column of labels shows a header, even if it is not read.
    at = file.columns.label - 1 if isinstance(file.columns.label, int) else None
    label = _cell(first, at).strip()
    if not label or file.kind.recognises(label):
        return None
    if any(cells != first and _cell(cells, at) == _cell(first, at) for _, cells in rows):
        return None
    if label.lower() in (*LABEL_HEADERS, *file.kind.label_headers):
        plain = set(map(plain_name, first))
        if not plain.isdisjoint(usual_names(file.kind, plain, Columns())["text"]):
            return number, first
        if label.lower() != "pos" or file.kind.labels_words:  # of a text, that is a sentiment
            file.warn("row(s) look like a header, and are skipped", number)
            return number, first
    uses = collections.Counter(_cell(cells, at).strip() for _, cells in rows if cells)
    if file.labelled and uses.total() > 5 * len(uses) and uses[label] == 1:
        raise ColumnsError(
            f"{file.path}:{number}: the label `{label[:40]}` occurs only here. If this row is a "
            "header, give the task's `columns` by name; if not, move the row down."
        )
    return None


def _without_header(header: Row, rows: Iterable[Row], positions: Positions) -> Iterator[Row]:
    """The rows with every copy of the header made blank, since joined files have several."""
    columns = positions.values() if len(positions) > 1 else range(len(header[1]))

    def names(cells: Cells) -> list[str]:
        return [_cell(cells, at).strip('" ').lower() for at in columns]

    wanted = names(header[1]) if len(columns) > 1 else None  # alone, `word` may be a word
    for number, cells in rows:
        yield number, [] if number == header[0] or names(cells) == wanted else cells


def _is_marked(cells: Cells) -> bool:
    """Whether a row starts as a comment does. `#` alone is a word, or the name of a column."""
    return bool(cells) and is_comment(cells[0]) and bool(cells[0].strip("# "))


def _without_comments(file: TaskFile, rows: Iterable[Row], positions: Positions) -> Iterator[Row]:
    """A row as wide as the table is a comment if it starts like one, and has no plausible label."""
    start, rows = peek(rows, file.sample_size)
    at = positions.get("label")
    labels = {_cell(cells, at).strip() for _, cells in start if cells and not _is_marked(cells)}

    def is_item(cells: Cells) -> bool:
        label = _cell(cells, at).strip()
        # Only in a CSV can a comment's own words spill into the label's column.
        is_clear = file.suffix != ".csv" or list_in(label) is not None
        is_label = bool(label) and (is_clear or file.kind.recognises(label))
        has_text = bool(_cell(cells, positions["text"]).strip())
        return has_text and (is_label or label in labels or not labels)

    for number, cells in rows:
        if not _is_marked(cells) or is_item(cells):
            yield number, cells
        elif not file.labelled:  # without labels, a text is easily mistaken for a comment
            file.warn(SKIPPED, number)
        elif any(map(str.strip, cells[1:])):
            what = "row(s) start with `# ` and have no other row's label, so they count as comments"
            file.warn(what, number)


def _records(
    file: TaskFile, rows: Iterable[Row], positions: Positions, names: list[str]
) -> Iterator[Record]:
    kind = file.kind
    is_doccano = set(map(str.lower, names)) == _DOCCANO_HEADER
    start, rows = peek(rows, file.sample_size)
    texts = [_cell(cells, positions["text"]) for _, cells in start]
    labels = [_cell(cells, positions.get("label")) for _, cells in start]
    lists = {"text"} if kind.labels_words and are_lists(texts) else set()
    if are_lists(labels) and max(len(list_in(cell) or ()) for cell in labels) <= kind.most_labels:
        lists.add("label")
    # Offsets count a text's leading spaces, in both labels and predictions.
    has_offsets = any(name.lower() == kind.offset_field for name in names if name)
    has_offsets |= kind.labels_words and ("label" in lists or not file.labelled)
    for number, cells in rows:
        where = f"{file.path}:{number}"
        fields: dict[str, Any] = {"all": dict(zip(names, cells, strict=False))} if cells else {}
        for role, at in positions.items() if cells else ():
            cell = _cell(cells, at)
            if role in lists:
                fields[role] = list_in(cell) or []
            else:
                fields[role] = cell if has_offsets and role.startswith("text") else cell.strip(" ")
        if is_doccano and not kind.labels_words and fields.get("label") == "":
            fields["label"] = []  # as in its JSON, a text that this annotator left has no labels
        if cells and kind.offset_field:
            texts = [fields[role] for role in ("text", "text_pair") if role in fields]
            fields |= kind.further_inputs(by_name(fields["all"]), texts, where)
        yield Record(where, fields)
