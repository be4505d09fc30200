"""CSV and TSV: from lines to rows of cells, as a stream."""

import itertools
import re
from collections.abc import Iterable, Iterator

from bert_flax.corpus.formats.cells import ONE_COLUMN, QUOTED, UNCLOSED, Line, LineReader, unquoted
from bert_flax.corpus.formats.fields import SAMPLE_RECORDS
from bert_flax.corpus.formats.record import RawDocument, lines
from bert_flax.corpus.formats.table import (
    ROWS_ABOVE_HEADER,
    Row,
    is_heading,
    table_records,
    usual_width,
)
from bert_flax.corpus.sources import Source
from bert_flax.files import Path

_DECLARED = re.compile(r'"?sep=([,;|\t])"?[,;]*')  # a first line that Excel understands
# The sample may end inside a cell, before its closing quote.
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"((?:[^"]|"")*+)(?:"(?![^\t\n])|\Z)')
_SAMPLE_LINES = 1000


def read_csv(source: Source, path: Path) -> Iterator[RawDocument]:
    return _read(source, path, ONE_COLUMN)


def read_tsv(source: Source, path: Path) -> Iterator[RawDocument]:
    return _read(source, path, "\t")


def _read(source: Source, path: Path, default_separator: str) -> Iterator[RawDocument]:
    stream = lines(source, path)
    start = list(itertools.islice(stream, _SAMPLE_LINES))
    if start and (declared := _DECLARED.fullmatch(start[0][1])):
        separator, start = declared[1], start[1:]
    else:
        separator = _separator(source, start, default_separator)
    everything = itertools.chain(start, stream)
    if separator == "\t":
        width = usual_width([row.cells for row in _rows(start, "\t")])
        rows = _tabbed_rows(everything, width, _is_quoted([line for _, line in start]))
    else:
        rows = _rows(everything, separator)
    return table_records(source, str(path), ":", rows)


def _separator(source: Source, start: list[Line], default: str) -> str:
    """The separator that gives a header, or else the one that splits most rows evenly."""
    tables = {
        separator: [row.cells for row in itertools.islice(_rows(start, separator), SAMPLE_RECORDS)]
        for separator in "\t,;|"
    }
    for place, separator in itertools.product(range(ROWS_ABOVE_HEADER), tables):
        rows = tables[separator]
        if place < len(rows) and len(rows[place]) > 1 and is_heading(source, rows[place]):
            return separator
    if any(is_heading(source, cells) for cells in tables["\t"][:ROWS_ABOVE_HEADER]):
        return default
    if _evenness(tables["\t"]) > 0.5:
        return "\t"
    likely = [separator for separator in ";|," if _separates_columns(separator, start)]
    return max(likely, key=lambda separator: _evenness(tables[separator]), default=default)


def _evenness(rows: list[list[str]]) -> float:
    width = usual_width(rows)
    return sum(len(cells) == width for cells in rows) / len(rows) if width > 1 else 0


def _separates_columns(separator: str, start: list[Line]) -> bool:
    """Whether most lines use the mark as a separator, and not as punctuation.

    In prose, a space follows a comma. Between columns none does, or an id comes before it.
    """
    mark = re.escape(separator)
    between = re.compile(rf'{mark}(?! )(?!(?<=\d.)\d+ )|^\S*\d{mark}|{mark} "')
    emptied = QUOTED.sub('""', "\n".join(line for _, line in start))
    bare = [line for line in emptied.split("\n") if line.strip()]
    return 2 * sum(bool(between.search(line)) for line in bare) > len(bare)


def _rows(stream: Iterable[Line], separator: str) -> Iterator[Row]:
    reader = LineReader(stream)
    for number, line in reader:
        quoted = reader.take_row(line, separator) if '"' in line else None
        cells = quoted.cells if quoted else line.split(separator)
        if '"' in line and not quoted and separator not in ("\t", ONE_COLUMN):
            yield Row(number, [line], UNCLOSED)
        elif any(cell.strip() for cell in cells):
            yield Row(number, cells)


def _tabbed_rows(stream: Iterable[Line], width: int, is_quoted: bool) -> Iterator[Row]:
    """Between tabs a quote is mostly just text. It joins lines only if they are not whole rows."""
    reader = LineReader(stream)
    for number, line in reader:
        cells, joined = line.split("\t"), None
        if any(cell.startswith('"') and not QUOTED.fullmatch(cell) for cell in cells):
            after = next((line for line in reader.following() if line.strip()), "")
            if is_quoted or not len(cells) == after.count("\t") + 1 == width:
                joined = reader.take_row(line, "\t", width=width)
        if joined:
            yield Row(number, joined.cells)
        elif any(cell.strip() for cell in cells):
            yield Row(number, [unquoted(cell, is_quoted) for cell in cells])


def _is_quoted(start: list[str]) -> bool:
    """Whether a program put the quotes around cells, so that they are no part of the text."""
    content = "\n".join(line for line in start if line.strip())
    quoted, bare = _QUOTED_CELL.findall(content), _QUOTED_CELL.sub("", content)
    if not quoted or '"' in bare:
        return False
    if any('""' in cell for cell in quoted):
        return True
    if any("\n" in cell or "\t" in cell for cell in quoted):  # unless the lines are whole rows
        return len({line.count("\t") for line in content.split("\n")}) > 1
    # R quotes every text, and Excel those with a comma.
    is_from_excel = "," not in bare and all("," in cell for cell in quoted)
    return is_from_excel or len(quoted) > max(1, bare.count("\n"))
