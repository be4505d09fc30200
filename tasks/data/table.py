"""CSV, TSV and workbooks, with a text or a word in each row."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from bert_flax import text
from bert_flax.corpus.formats.cells import (
    DECLARED,
    ONE_COLUMN,
    ROWS_ABOVE_HEADER,
    WORKBOOKS,
    Cells,
    Line,
    Row,
    Verbatim,
    loose_cells,
    possible_headers,
    read_sheets,
)
from bert_flax.corpus.formats.fields import plain_name
from bert_flax.errors import UserError
from tasks.data.cells import (
    Block,
    Lines,
    are_lists,
    even_rows,
    has_tabs,
    is_comment,
    list_in,
    row_blocks,
    sample_cells,
    table_rows,
    without_comments,
)
from tasks.data.fields import OTHER_TEXT_HEADERS, Columns, TaskFile, by_name, usual_names
from tasks.data.label_studio import is_flat_export, table_annotations
from tasks.kinds.example import LABEL_HEADERS, ColumnsError, NoLabelColumn, Record

Positions = dict[str, int]  # each role's column, from 0

_LINES_LOOKED_AT = 100
_CONLLU_HEADER = re.compile(r".*\bID\tFORM\tLEMMA\t", re.IGNORECASE)
_DOCCANO_HEADER = {"id", "text", "label", "comments"}
_WORDS = re.compile(r"^\D+$|\w \w")  # and not an id or a number
_UNREAD = (
    "row(s) have words beyond the text's column, which are not labelled. If each line is one text, "
    "pass `--from text`"
)
_SKIPPED = (
    "row(s) start with `# `, and are skipped as comments. To label such texts, give them as JSON "
    "Lines"
)


class _Header(NamedTuple):
    number: int  # of its line or row
    cells: Cells
    separator: str
    positions: Positions  # empty in an export of Label Studio


class _Table(NamedTuple):
    header: _Header | None
    rows: list[Row]  # from the header on
    marked: list[int]  # the lines that start as comments do


def has_header(file: TaskFile) -> bool:
    """Whether a text file has a header that names its columns. A CoNLL-U header does not count."""
    header = _early_header(file)
    return header is not None and not _CONLLU_HEADER.match(header.separator.join(header.cells))


def stream_table(file: TaskFile) -> Iterator[Record]:
    """As `read_table` without labels, with only a block of the file in memory."""
    header = _early_header(file)
    separator = header.separator if header else None
    for block in row_blocks(file.path, separator, is_verbatim=file.kind.labels_words):
        yield from block.new(read_table(file, block))


def read_table(file: TaskFile, block: Block | None = None) -> list[Record]:
    """A record for each row, with fields named by role. A blank row's record has no fields.

    The records of a Label Studio export instead keep all their columns, under the header's names.
    With a `block`, only its lines are read.
    """
    block = block or Block([])
    header, rows, marked = (
        _from_workbook(file) if file.suffix in WORKBOOKS else _from_text(file, block)
    )
    if header and not header.positions:
        return list(table_annotations(file, header.cells, rows[1:]))
    others: Positions = {}
    if header:
        if file.kind.offset_field or file.may_have_label_columns:
            others = _other_columns(file, header)
        positions = header.positions
        rows = _without_header(rows[0][1], rows, {*positions.values(), *others.values()})
    else:
        positions = _numbered(file)
        rows = _past_any_header(file, rows, positions)
        if not file.labelled and not file.kind.labels_words:
            _count_unread_words(file, rows, positions)
    needed = [at for role, at in positions.items() if file.labelled or role != "label"]
    if len(set(needed)) < len(needed):
        raise ColumnsError(f"{file.path}: the task's `columns` give one column two roles.")
    rows = _without_comment_rows(file, rows, positions)
    if marked and not file.labelled:  # without labels, a text is easily mistaken for a comment
        kept = {n + i for n, cells in rows for i in range(1 + "".join(cells).count("\n"))}
        for number in marked:
            if number not in kept and number > max(block.after, header.number if header else 0):
                file.warn(_SKIPPED, number)
    records = list(_records(file, rows, positions, others))
    if header and not file.kind.labels_words and {*map(str.lower, header.cells)} == _DOCCANO_HEADER:
        for record in records:  # as in its JSON, a text that this annotator left has no labels
            if record.fields.get("label") == "":
                record.fields["label"] = []
    return records


def _from_text(file: TaskFile, block: Block) -> _Table:
    lines = _lines(file, block.lines or text.lines(file.path))
    marked = [number for number, line in lines if is_comment(line.lstrip('"'))]
    positions = _numbered(file)
    if positions:
        width = max(positions.values()) + 1
        rows = even_rows(file.path, lines, width, by_spaces=file.kind.labels_words)
        return _Table(None, rows, marked)
    header = _find_header(file, _candidates(lines, file.kind.labels_words))
    if not header:
        raise _no_header(file, lines)
    if not block.after:
        _count_titles(file, lines, header)
    lines = [(number, line) for number, line in lines if number >= header.number]
    is_alone = len(header.cells) == 1 and file.suffix == ".csv"
    is_quoted = '"' in lines[0][1]  # then every text is, as R writes them
    separator = ONE_COLUMN if is_alone else header.separator
    # Offsets count a text's leading spaces, unless the header shows that they only pad the cells.
    if (file.kind.labels_words or file.kind.offset_field) and f"{separator} " not in lines[0][1]:
        lines = [(number, _keeping_spaces(line)) for number, line in lines]
    return _Table(header, table_rows(file.path, lines, separator, is_quoted), marked)


def _lines(file: TaskFile, lines: Iterable[Line]) -> Lines:
    is_like_conll = file.kind.labels_words and file.suffix != ".csv"
    return without_comments(list(lines)) if is_like_conll else list(lines)


def _keeping_spaces(line: str) -> str:
    return Verbatim(f"{line}\n") if " " in line and not isinstance(line, Verbatim) else line


def _from_workbook(file: TaskFile) -> _Table:
    """The only sheet that has the task's columns. Others may hold notes, or a list of labels."""
    book = read_sheets(file.path)
    positions = _numbered(file)
    tables = {}
    for name, rows in book.items():
        marked = [number for number, cells in rows if cells and is_comment(cells[0])]
        if positions:
            if max(len(cells) for _, cells in rows) > max(positions.values()):
                tables[name] = _Table(None, rows, marked)
            continue
        filled = [(n, cells, "") for n, cells in rows if cells and not is_comment(cells[0])]
        numbering = [(n, cells, "") for n, cells in rows if cells and cells[0].strip() == "#"]
        header = _find_header(file, filled[:ROWS_ABOVE_HEADER] + numbering[:1])
        if header:
            tables[name] = _Table(header, rows[header.number - 1 :], marked)
    if len(tables) > 1:
        first, second, *_ = tables
        raise UserError(
            f"{file.path}: the sheets `{first}` and `{second}` both have the columns. Save each "
            "split as a file of its own, or hide the sheets that are not to be read."
        )
    if not tables:
        rows = next(iter(book.values()), [])
        raise _no_header(file, [(number, ", ".join(cells)) for number, cells in rows])
    ((name, table),) = tables.items()
    for other in book:
        if other != name:
            what = "sheet(s) lack the task's columns, and are not read"
            file.tally.add(what, f"{file.path}, `{other}`")
    if table.header:
        _count_titles(file, ((n, "".join(cells)) for n, cells in book[name]), table.header)
    return table


def _early_header(file: TaskFile) -> _Header | None:
    """The header among the file's first lines, by the names of its columns alone."""
    start = _lines(file, itertools.islice(text.lines(file.path), _LINES_LOOKED_AT))
    named = Columns(**{role: name for role, name in file.columns if isinstance(name, str)})
    candidates = _candidates(start, file.kind.labels_words)
    return _find_header(dataclasses.replace(file, columns=named), candidates)


def _candidates(lines: Lines, by_spaces: bool) -> Iterator[tuple[int, Cells, str]]:
    """The rows that may be the header, each with its number and separator.

    Any number of comments may come before the header, which may itself look like a comment.
    """
    filled = ((number, line) for number, line in lines if line.strip() and not is_comment(line))
    first = list(itertools.islice(filled, ROWS_ABOVE_HEADER + 2))
    above = [(n, line) for n, line in lines if is_comment(line) and first and n < first[0][0]]
    for single in first[:ROWS_ABOVE_HEADER] + above[-1:]:  # a title may leave a quote open
        yield from possible_headers([single])
    if by_spaces and not has_tabs(lines):  # only above rows as wide: prose has spaces too
        widths = [len(line.split()) for _, line in first]
        for at, (number, line) in enumerate(first[:-1]):
            if len({*widths[at : at + 3]}) == 1:
                yield number, loose_cells(line, " "), " "


def _find_header(file: TaskFile, candidates: Iterable[tuple[int, Cells, str]]) -> _Header | None:
    """The first candidate that has the task's columns.

    One whose text column has a rarer name, such as `data`, is the last resort, since that line may
    be a title.
    """
    last_resort = None
    for number, cells, separator in candidates:
        names = list(map(plain_name, cells))
        if is_flat_export(names):
            return _Header(number, cells, separator, {})
        positions = _positions(file, number, names)
        if not positions:
            continue
        header = _Header(number, cells, separator, positions)
        if file.columns.text or names[positions["text"]] not in OTHER_TEXT_HEADERS:
            return header
        if not last_resort or len(positions) > len(last_resort.positions):
            last_resort = header
    return last_resort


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
            if names.count(name) > 1 and (file.labelled or role != "label"):
                raise UserError(f"{file.path}:{number}: two columns are called `{name}`.")
            positions[role] = names.index(name)
    is_whole = needed <= positions.keys() and max(positions.values()) < len(names)
    return positions if is_whole else None


def _numbered(file: TaskFile) -> Positions:
    """Each role's column if `columns` gives them all by number, and otherwise an empty dict."""
    positions = {role: at - 1 for role, at in file.chosen.items() if isinstance(at, int)}
    needed = {"text", "label"} if file.labelled else {"text"}
    return positions if needed | file.chosen.keys() <= positions.keys() else {}


def _other_columns(file: TaskFile, header: _Header) -> Positions:
    """The named columns apart from those of the texts, by their names."""
    texts = {at for role, at in header.positions.items() if role != "label"}
    positions: Positions = {}
    for at, name in enumerate(cell.strip() for cell in header.cells):
        if name and at not in texts and positions.setdefault(name, at) != at:
            raise UserError(f"{file.path}:{header.number}: two columns are called `{name}`.")
    return positions


def _no_header(file: TaskFile, lines: Lines) -> NoLabelColumn:
    needed = {"text": "text", "label": "label"} if file.labelled else {"text": "text"}
    wanted = " and ".join(f"`{name}`" for name in (needed | file.chosen).values())
    first = next((line for _, line in lines if line.strip() and not is_comment(line)), "")
    return NoLabelColumn(
        f"{file.path}: no header with the columns {wanted}; the file starts with `{first[:60]}`. "
        "Name them in the task's `columns`, or without a header number them: {text: 2, label: 1}.",
        sample_cells(lines),
    )


def _count_titles(file: TaskFile, lines: Iterable[Line], header: _Header) -> None:
    """Count the lines above the header, which may be items if it is only an item itself."""
    for number, line in itertools.takewhile(lambda line: line[0] < header.number, lines):
        if re.search(r"\w", line) and not is_comment(line) and not DECLARED.match(line):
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


def _past_any_header(file: TaskFile, rows: list[Row], positions: Positions) -> list[Row]:
    """The rows without a header, which a file may have even if its columns are given by number."""
    if isinstance(file.columns.label, int):  # it shows a header, even if it is not read
        positions = positions | {"label": file.columns.label - 1}
    number, first = next((row for row in rows if row[1]), (0, []))
    names = [cell.strip().lower() for cell in first]
    label = positions.get("label", len(names))
    uses = collections.Counter(cells[label].strip() for _, cells in rows if label < len(cells))
    numbered = list(filter(None, names))  # as pandas heads columns that have no names
    if len(numbered) > 1 and numbered == list(map(str, range(len(numbered)))):
        return [row for row in rows if row[0] != number]
    if label >= len(names) or file.kind.recognises(first[label].strip()):
        return rows
    others = sum(cells != first and first[label] in cells[label : label + 1] for _, cells in rows)
    if names[label] in (*LABEL_HEADERS, *file.kind.label_headers) and not others:
        return _without_header(first, rows, positions.values())
    if (
        file.labelled
        and not others
        and uses.total() > 5 * len(uses)
        and uses[first[label].strip()] == 1
    ):
        raise ColumnsError(
            f"{file.path}:{number}: the label `{first[label][:40]}` occurs only here. If this row "
            "is a header, give the task's `columns` by name; if not, move the row down."
        )
    return rows


def _without_header(header: list[str], rows: list[Row], positions: Collection[int]) -> list[Row]:
    """The rows with every copy of the header made blank, since joined files have several."""

    def names(cells: list[str]) -> list[str]:
        return [cells[at].strip('" ').lower() for at in positions if at < len(cells)]

    if len(positions) == 1:  # `word` may be a word
        return rows[1:]
    wanted = names(header)
    return [(number, [] if names(cells) == wanted else cells) for number, cells in rows]


def _without_comment_rows(file: TaskFile, rows: list[Row], positions: Positions) -> list[Row]:
    """The rows without the comments that have as many columns as the table.

    Such a row starts with `# ` and has no plausible label in the label's column.
    """

    def cell(cells: list[str], role: str) -> str:
        return (
            cells[positions[role]].strip() if positions.get(role, len(cells)) < len(cells) else ""
        )

    def is_marked(cells: list[str]) -> bool:  # `#` alone is a word
        return bool(cells) and is_comment(cells[0]) and bool(cells[0].strip("# "))

    labels = {cell(cells, "label") for _, cells in rows if cells and not is_marked(cells)}
    kept = []
    for number, cells in rows:
        label = cell(cells, "label")
        # Only in a CSV can a comment's own words spill into the label's column.
        is_label = label and (
            file.suffix != ".csv" or list_in(label) is not None or file.kind.recognises(label)
        )
        is_item = cell(cells, "text") and (is_label or label in labels or not labels)
        if is_item or not is_marked(cells):
            kept.append((number, cells))
        elif file.labelled and any(other.strip() for other in cells[1:]):
            what = "row(s) start with `# ` and have no other row's label, so they count as comments"
            file.warn(what, number)
    return kept


def _records(
    file: TaskFile, rows: list[Row], positions: Positions, others: Positions
) -> Iterator[Record]:
    def column(role: str) -> Iterator[str]:
        return (
            cells[positions[role]]
            for _, cells in rows
            if positions.get(role, len(cells)) < len(cells)
        )

    of_words = file.kind.labels_words
    lists = {"text"} if of_words and are_lists(column("text")) else set()
    if are_lists(column("label")):
        sizes = {len(list_in(cell) or ()) for cell in column("label")}
        lists |= {"label"} if max(sizes) <= file.kind.most_labels else set()
    has_offsets = file.kind.offset_field in by_name(others)
    for number, cells in rows:
        fields: dict[str, Any] = {}
        for role, at in positions.items() if cells else ():
            cell = cells[at] if at < len(cells) else ""
            if role in lists:
                fields[role] = list_in(cell) or []
            else:  # offsets count a text's leading spaces, in both labels and predictions
                has_spans = "label" in lists or (role == "text" and not file.labelled)
                is_counted = has_spans if of_words else has_offsets and role != "label"
                fields[role] = cell if is_counted else cell.strip(" ")
        rest = {name: "".join(cells[at : at + 1]) for name, at in others.items()}
        if cells and file.kind.offset_field:
            texts = [fields[role] for role in ("text", "text_pair") if role in fields]
            fields |= file.kind.further_inputs(by_name(rest), texts, f"{file.path}:{number}")
        elif cells and others:
            fields["other_columns"] = rest
        yield Record(f"{file.path}:{number}", fields)
