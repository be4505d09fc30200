"""CSV, TSV and workbooks as a corpus: a document for each row, from the column of text."""

import collections
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence

from bert_flax.corpus.formats import tabular
from bert_flax.corpus.formats.fields import SAMPLE_RECORDS, clear_column, named_column, plain_name
from bert_flax.corpus.formats.record import RawDocument, lines, malformed, paragraphs, with_warning
from bert_flax.corpus.formats.tabular import (
    ONE_COLUMN,
    ROWS_ABOVE_HEADER,
    Cells,
    Line,
    Row,
    Unclosed,
)
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError
from bert_flax.files import Path

_SAMPLE_LINES = 1000
_USUAL_NAMES = {"text", "texts", "sentence", "sentences", "content", "body"}
_NAME = re.compile(r"(?!\s*[\d.:-]+\s*$)[^.!?。።।]{,30}|\S{,30}\.\w+|\w{,5}\.")
_DIGIT = re.compile(r"\d")


def read_tsv(source: Source, path: Path) -> Iterator[RawDocument]:
    return read_csv(source, path, "\t")


def read_csv(source: Source, path: Path, default: str = ONE_COLUMN) -> Iterator[RawDocument]:
    """`default` is the separator if the file shows none."""
    stream = lines(source, path)
    start = list(itertools.islice(stream, _SAMPLE_LINES))
    declared = tabular.DECLARED.fullmatch(start[0][1]) if start else None
    if declared:
        del start[0]
    separator = declared[1] if declared else _separator(source, start, default)
    everything = itertools.chain(start, stream)
    if separator == "\t":
        width = _usual_width(_sample(start, "\t", len(start)))
        tabbed = tabular.tabbed_rows(everything, tabular.are_quoted(start, joins_lines=True), width)
        rows: Iterator[Row] = (row for row in tabbed if any(map(str.strip, row[1])))
    else:
        rows = _rows(everything, separator)
    return _documents(source, str(path), ":", rows)


def read_xlsx(source: Source, path: Path) -> Iterator[RawDocument]:
    """The rows of every visible sheet that has a column of text."""
    sheets = []
    refusals = []
    for name, sheet in tabular.read_sheets(path).items():
        rows = ((number, cells) for number, cells in sheet if cells)
        try:
            sheets.append(_documents(source, f"{path}, sheet {name}", ", row ", rows))
        except UserError as error:
            refusals.append(error)
    if refusals and not sheets:
        raise refusals[0]
    warning = " ".join(f"A sheet is left out: {refusal}" for refusal in refusals)
    return with_warning(itertools.chain(*sheets), warning)


def _separator(source: Source, start: list[Line], default: str) -> str:
    """The separator that gives a header, or else the one that splits most rows evenly."""
    has_one_column = False
    for _, cells, separator in tabular.possible_headers(start):
        if _is_heading(source, cells):
            if len(cells) > 1:
                return separator
            has_one_column |= separator == "\t"
    if has_one_column:
        return default
    if _evenness(start, "\t") > 0.5:
        return "\t"
    likely = [separator for separator in ";|," if _separates_columns(separator, start)]
    return max(likely, key=lambda separator: _evenness(start, separator), default=default)


def _evenness(start: list[Line], separator: str) -> float:
    rows = _sample(start, separator, SAMPLE_RECORDS)
    width = _usual_width(rows)
    return sum(len(cells) == width for cells in rows) / len(rows) if width > 1 else 0


def _sample(start: list[Line], separator: str, count: int) -> list[Cells]:
    return [cells for _, cells in itertools.islice(_rows(start, separator), count)]


def _rows(stream: Iterable[Line], separator: str) -> Iterator[Row]:
    """The rows that are not blank. Between tabs, or in one column, an open quote is just text."""
    for number, cells in tabular.split_rows(stream, separator):
        if isinstance(cells, Unclosed) and separator in ("\t", ONE_COLUMN):
            yield number, cells[0].split(separator)
        elif cells:
            yield number, cells


def _separates_columns(separator: str, start: list[Line]) -> bool:
    """Whether most lines use the mark as a separator, and not as punctuation.

    In prose, a space follows a comma. Between columns none does, or an id comes before it.
    """
    mark = re.escape(separator)
    between = re.compile(rf'{mark}(?! )(?!(?<=\d.)\d+ )|^\S*\d{mark}|{mark} "')
    emptied = tabular.QUOTED.sub('""', "\n".join(line for _, line in start))
    bare = [line for line in emptied.split("\n") if line.strip()]
    return 2 * sum(bool(between.search(line)) for line in bare) > len(bare)


def _usual_width(rows: Iterable[Sequence[str]]) -> int:
    widths = collections.Counter(map(len, rows))
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _is_heading(source: Source, cells: Sequence[str]) -> bool:
    """Whether a row has the name of the source's `field`, or a usual name for text."""
    names = _USUAL_NAMES | {plain_name(field) for field in source.fields if isinstance(field, str)}
    return any(plain_name(cell) in names for cell in cells)


def _documents(source: Source, name: str, joint: str, rows: Iterator[Row]) -> Iterator[RawDocument]:
    """A document for each row. Messages locate it by `name`, `joint` and number: `a.csv:12`.

    A table without a column to read is refused at once, and not when its rows are asked for.
    """
    start = list(itertools.islice(rows, SAMPLE_RECORDS))
    header, sample = _header_and_rows(source, start)
    if not sample:
        return iter(())
    whole = [cells for _, cells in sample if not isinstance(cells, Unclosed)]
    names = header or [""] * _usual_width(whole)
    column = _column(source, name, names, whole)
    records = _records(f"{name}{joint}", names, column, itertools.chain(sample, rows))
    above = (row[1] for row in start[:ROWS_ABOVE_HEADER] if row not in sample)
    skipped = [cells for cells in above if cells != header]
    return with_warning(records, " ".join(_losses(source, skipped, names, column, whole)))


def _losses(
    source: Source, skipped: list[Cells], names: list[str], column: int, rows: list[Cells]
) -> Iterator[str]:
    """What this reading of the table leaves out, where the config did not ask for that."""
    if skipped:
        title = " ".join(" ".join(skipped[0]).split())[:40]
        yield f"{len(skipped)} row(s) are taken for a title and left out, from `{title}` on."
    if _is_heading(source, names):
        return
    if source.fields != ("text",) and re.search(r"[^\d\s]", names[column]):
        yield f"`{names[column][:40]}` is taken for the name of a column, and left out."
    others = [place for place in range(len(names)) if place != column]
    if source.fields == ("text",) and any(_has_prose(rows, place) for place in others):
        yield (
            f"Only column {column + 1} is read, though another has words too. If these are no "
            f"columns, set {source.setting('format: text')}, and if they are, `field`."
        )


def _has_prose(rows: list[Cells], column: int) -> bool:
    return clear_column(cells[column : column + 1] for cells in rows) is not None


def _records(
    prefix: str, names: list[str], column: int, rows: Iterable[Row]
) -> Iterator[RawDocument]:
    is_named = names.count(names[column]) == 1 and re.search(r"[^\d\s]", names[column])
    field = names[column].strip() if is_named else column + 1
    named = [place for place, name in enumerate(names, 1) if name.strip()]
    fewest = max(column + 1, named[-1] if named else len(names))
    for number, cells in rows:
        if isinstance(cells, Unclosed):
            yield RawDocument(f"{prefix}{number}", tabular.UNCLOSED, malformed, field)
        elif len(cells) < fewest or any(map(str.strip, cells[len(names) :])):
            problem = (
                f"{len(cells)} column(s) where the table has {len(names)}. If a text has the "
                "separator or a line break in it, put it in quotes"
            )
            yield RawDocument(f"{prefix}{number}", problem, malformed, field)
        elif cells != names and cells[column].strip():  # joined files repeat their header
            yield RawDocument(f"{prefix}{number}", cells[column], paragraphs, field)


def _header_and_rows(source: Source, sample: list[Row]) -> tuple[list[str], list[Row]]:
    """The header if there is one, and the rows without it or any title above it."""
    rows = [cells for _, cells in sample]
    for index, cells in enumerate(rows[:ROWS_ABOVE_HEADER]):
        if _is_heading(source, cells) and not _continues(cells, rows[:index]):
            others = (other for other in rows if other != cells)
            # `text` may also be a value, in a column of types.
            if sum(_is_heading(source, other) for other in others) < max(2, len(rows) / 10):
                # In a single column, nothing tells a title from a text.
                above = sample[:index] if len(cells) == 1 else []
                return cells, above + sample[index + 1 :]
    filled = [list(filter(str.strip, cells)) for cells in rows]
    first = 0  # the row after any titles
    if _usual_width(filled) > 1:
        are_titles = (len(row) == 1 for row in filled[:ROWS_ABOVE_HEADER])
        first = sum(itertools.takewhile(bool, are_titles))
    if len(rows) > first + 1 and _stands_out(rows[first], rows[first + 1 :]):
        return rows[first], sample[first + 1 :]
    return [], sample[first:]


def _continues(row: Cells, above: list[Cells]) -> bool:
    """Whether the row is like those above it, which are then data and not a title."""

    def pattern(cells: Cells) -> list[tuple[bool, bool]]:
        return [(bool(cell.strip()), cell.strip().isdecimal()) for cell in cells]

    has_ids = any(cell.strip().isdecimal() for cell in row)
    alike = [other for other in above if pattern(other) == pattern(row)]
    has_prose = any(not _NAME.fullmatch(cell) for other in alike for cell in other)
    return bool(alike) and len(row) > 1 and (has_ids or has_prose)


def _stands_out(first: list[str], below: list[Cells]) -> bool:
    """Whether the first row is a header: short names, above numbers or much longer cells."""
    names = list(filter(None, map(str.strip, first)))
    if names == list(map(str, range(len(names)))):  # as pandas heads columns without names
        return True
    if len(first) == 1 or not all(map(_NAME.fullmatch, names)):  # a text may be short
        return False
    stands_out = False
    for place, name in enumerate(first):
        column = [cells[place] for cells in below if place < len(cells) and cells != first] or [""]
        are_ids = all(len(cell) < 30 and _DIGIT.search(cell) for cell in column)
        if (name.strip() and name in column) or (are_ids and _DIGIT.search(name)):
            return False
        is_short = len(name.split()) <= 2 and statistics.median(map(len, column)) > 3 * len(name)
        stands_out |= are_ids or is_short
    return stands_out


def _column(source: Source, name: str, names: list[str], rows: list[Cells]) -> int:
    column = named_column(names, source.fields)
    if column is not None:
        heading = plain_name(names[column])
        has_prose = _has_prose(rows, column)
        if not has_prose and column + 1 in source.fields and clear_column(rows) is not None:
            problem = f"column {column + 1} holds ids or labels, and another holds text"
        elif column + 1 in source.fields or list(map(plain_name, names)).count(heading) == 1:
            return column
        else:
            problem = f"two columns are called `{heading}`"
    elif source.fields != ("text",):
        problem = f"there is no column {' or '.join(f'`{field}`' for field in source.fields)}"
    elif (column := 0 if len(names) == 1 else clear_column(rows)) is not None:
        return column
    else:
        problem = "it is not clear which column has the text"
    examples = names if any(names) else next(iter(rows), [])
    listed = ", ".join(
        f"{place} `{' '.join(cell.split())[:30]}`" for place, cell in enumerate(examples[:20], 1)
    )
    raise UserError(
        f"{name}: {problem}. Set {source.setting('field')} to the name or number of one: {listed}. "
        "It takes several, for files that differ: the first that a file has counts. "
        f"If these are no columns, set {source.setting('format: text')}."
    )
