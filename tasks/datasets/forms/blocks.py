"""Cutting a large table or CoNLL file into blocks of lines, each of which can be read as a file."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from bert_flax import text
from bert_flax.corpus.formats.cells import LineReader, Verbatim
from bert_flax.files import Path
from tasks.datasets.forms.comments import Lines, is_comment
from tasks.labels.records import Record

MOST_LINES, MOST_CHARACTERS = 20_000, 2_000_000
_HEAD = 20  # rows or sentences: more than a title and a header take


class Block(NamedTuple):
    """Some lines of a file, after a copy of its first lines, which show its columns."""

    lines: Lines
    after: int = 0  # the number of the last repeated line, or 0 in the first block

    def new(self, records: Iterable[Record]) -> Iterator[Record]:
        """The records that do not come from the repeated first lines."""
        return itertools.dropwhile(lambda r: int(r.where.rpartition(":")[2]) <= self.after, records)


def sentence_blocks(path: Path) -> Iterator[Block]:
    def sentences() -> Iterator[Lines]:
        lines: Lines = []
        for number, line in text.lines(path):
            lines.append((number, line))
            if not line.strip(" \t"):
                yield lines
                lines = []
        yield lines

    return _blocks(sentences())


def row_blocks(path: Path, separator: str | None, *, is_verbatim: bool) -> Iterator[Block]:
    """The blocks of a table, none of which ends inside a quoted cell.

    Without a `separator`, it is guessed from the first row.
    """
    lines = text.lines(path)
    if is_verbatim:
        lines = ((number, Verbatim(line)) for number, line in text.lines(path, keep_ends=True))
    if not separator:
        filled = (line for _, line in text.lines(path) if line.strip() and not is_comment(line))
        first = next(filled, "")
        separator = "\t" if "\t" in first else max(",;|", key=first.count)

    def rows() -> Iterator[Lines]:
        reader = LineReader(lines)
        for number, line in reader:
            row = None
            if '"' in line and not (is_comment(line) and line.count('"') % 2):
                row = reader.take_row(line, separator, skips=separator != "\t", strict=False)
            yield [(number, line), *(row.further if row else ())]

    return _blocks(rows())


def _blocks(groups: Iterator[Lines]) -> Iterator[Block]:
    """Gather groups of lines into blocks, without splitting any group."""
    head: Lines = []
    filled = 0
    for group in groups:
        head += group
        filled += any(line.strip() and not is_comment(line) for _, line in group)
        if filled == _HEAD:
            break
    after = 0
    while True:
        lines, size = head.copy(), 0
        for group in groups:
            lines += group
            size += sum(len(line) for _, line in group)
            if len(lines) - len(head) >= MOST_LINES or size >= MOST_CHARACTERS:
                break
        if after and len(lines) == len(head):
            return
        yield Block(lines, after)
        if not head:
            return
        after = head[-1][0]
