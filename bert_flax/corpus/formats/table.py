"""From the rows of a table to its documents: the header, and the column of text."""

import collections
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from bert_flax.corpus.formats.fields import SAMPLE_RECORDS, clear_column, named_column, plain_name
from bert_flax.corpus.formats.record import RawDocument, malformed, paragraphs, with_warning
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError

ROWS_ABOVE_HEADER = 10

_USUAL_NAMES = {"text", "texts", "sentence", "sentences", "content", "body"}
_NAME = re.compile(r"(?!\s*[\d.:-]+\s*$)[^.!?。።।]{,30}|\S{,30}\.\w+|\w{,5}\.")
_DIGIT = re.compile(r"\d")


class Row(NamedTuple):
    number: int
    cells: list[str]
    problem: str = ""


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    widths = collections.Counter(map(len, rows))
    return max(widths, key=lambda width: (widths[width], width), default=1)


def is_heading(source: Source, cells: Sequence[str]) -> bool:
    """Whether a row has the name of the source's `field`, or a usual name for text."""
    names = _USUAL_NAMES | {plain_name(field) for field in source.fields if isinstance(field, str)}
    return any(plain_name(cell) in names for cell in cells)


def table_records(
    source: Source, name: str, joint: str, rows: Iterator[Row]
) -> Iterator[RawDocument]:
    """A document for each row. Messages locate it by `name`, `joint` and number: `a.csv:12`.

    A table without a column to read is refused at once, and not when its rows are asked for.
    """
    start = list(itertools.islice(rows, SAMPLE_RECORDS))
    header, sample = _header_and_rows(source, start)
    if not sample:
        return iter(())
    cells = [row.cells for row in sample if not row.problem]
    names = header or [""] * usual_width(cells)
    column = _column(source, name, names, cells)
    records = _records(f"{name}{joint}", names, column, itertools.chain(sample, rows))
    skipped = [
        row for row in start[:ROWS_ABOVE_HEADER] if row not in sample and row.cells != header
    ]
    return with_warning(records, " ".join(_losses(source, skipped, names, column, cells)))


def _losses(
    source: Source, skipped: list[Row], names: list[str], column: int, rows: list[list[str]]
) -> Iterator[str]:
    """What this reading of the table leaves out, where the config did not ask for that."""
    if skipped:
        title = " ".join(" ".join(skipped[0].cells).split())[:40]
        yield f"{len(skipped)} row(s) are taken for a title and left out, from `{title}` on."
    if is_heading(source, names):
        return
    if source.fields != ("text",) and re.search(r"[^\d\s]", names[column]):
        yield f"`{names[column][:40]}` is taken for the name of a column, and left out."
    others = [place for place in range(len(names)) if place != column]
    if source.fields == ("text",) and any(_has_prose(rows, place) for place in others):
        yield (
            f"Only column {column + 1} is read, though another has words too. If these are no "
            f"columns, set {source.setting('format: text')}, and if they are, `field`."
        )


def _has_prose(rows: list[list[str]], column: int) -> bool:
    return clear_column(cells[column : column + 1] for cells in rows) is not None


def _records(
    prefix: str, names: list[str], column: int, rows: Iterable[Row]
) -> Iterator[RawDocument]:
    is_named = names.count(names[column]) == 1 and re.search(r"[^\d\s]", names[column])
    field = names[column].strip() if is_named else column + 1
    named = [place for place, name in enumerate(names, 1) if name.strip()]
    fewest = max(column + 1, named[-1] if named else len(names))
    for number, cells, problem in rows:
        if not problem and (len(cells) < fewest or any(map(str.strip, cells[len(names) :]))):
            problem = (
                f"{len(cells)} column(s) where the table has {len(names)}. If a text has the "
                "separator or a line break in it, put it in quotes"
            )
        if problem:
            yield RawDocument(f"{prefix}{number}", problem, malformed, field)
        elif cells != names and cells[column].strip():  # joined files repeat their header
            yield RawDocument(f"{prefix}{number}", cells[column], paragraphs, field)


def _header_and_rows(source: Source, sample: list[Row]) -> tuple[list[str], list[Row]]:
    """The header if there is one, and the rows without it or any title above it."""
    for place, row in enumerate(sample[:ROWS_ABOVE_HEADER]):
        if is_heading(source, row.cells) and not _continues(row, sample[:place]):
            others = (other.cells for other in sample if other.cells != row.cells)
            # `text` may also be a value, in a column of types.
            if sum(is_heading(source, cells) for cells in others) < max(2, len(sample) / 10):
                # In a single column, nothing tells a title from a text.
                above = sample[:place] if len(row.cells) == 1 else []
                return row.cells, above + sample[place + 1 :]
    filled = [list(filter(str.strip, row.cells)) for row in sample]
    if usual_width(filled) > 1:
        titles = itertools.takewhile(lambda cells: len(cells) == 1, filled[:ROWS_ABOVE_HEADER])
        sample = sample[len(list(titles)) :]
    if len(sample) > 1 and _stands_out(sample[0].cells, [row.cells for row in sample[1:]]):
        return sample[0].cells, sample[1:]
    return [], sample


def _continues(row: Row, above: list[Row]) -> bool:
    """Whether the row is like those above it, which are then data and not a title."""

    def pattern(cells: list[str]) -> list[tuple[bool, bool]]:
        return [(bool(cell.strip()), cell.strip().isdecimal()) for cell in cells]

    has_ids = any(cell.strip().isdecimal() for cell in row.cells)
    alike = [other for other in above if pattern(other.cells) == pattern(row.cells)]
    has_prose = any(not _NAME.fullmatch(cell) for other in alike for cell in other.cells)
    return bool(alike) and len(row.cells) > 1 and (has_ids or has_prose)


def _stands_out(first: list[str], below: list[list[str]]) -> bool:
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


def _column(source: Source, name: str, names: list[str], rows: list[list[str]]) -> int:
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
