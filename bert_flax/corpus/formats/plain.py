"""Plain text: a paragraph a line, with or without a number before it."""

import itertools
from collections.abc import Iterable, Iterator

from bert_flax.corpus.formats import numbering
from bert_flax.corpus.formats.detect import OPENING_LINES
from bert_flax.corpus.formats.record import RawDocument, check_size, lines, paragraphs, with_warning
from bert_flax.corpus.sources import Source
from bert_flax.files import Path

Lines = Iterable[tuple[int, str]]

_FEWEST_TO_WARN = 10  # lines; fewer may be a list in an article


def read_text(source: Source, path: Path) -> Iterator[RawDocument]:
    opening, everything = _with_opening(source, path)
    return with_warning(_documents(source, path, everything), _doubt(source, opening))


def read_numbered(source: Source, path: Path) -> Iterator[RawDocument]:
    opening, everything = _with_opening(source, path)
    return _documents(source, path, numbering.without_numbers(everything, opening))


def _with_opening(source: Source, path: Path) -> tuple[list[str], Lines]:
    stream = lines(source, path)
    start = list(itertools.islice(stream, OPENING_LINES))
    return [line for _, line in start if line.strip()], itertools.chain(start, stream)


def _doubt(source: Source, opening: list[str]) -> str:
    """A warning, if the lines may hold more than text."""
    if len(opening) < _FEWEST_TO_WARN:
        return ""
    if numbering.has_id_cells(opening) or (not source.format and numbering.counts_up(opening)):
        return (
            "the numbers that open its lines are kept as text. If they only count the lines, "
            f"set {source.setting('format: numbered')}."
        )
    if not source.format and all("\t" in line.strip() for line in opening):
        return (
            "its lines have tabs, and are read whole. To read one column, set "
            f"{source.setting('field')}."
        )
    return ""


def _documents(source: Source, path: Path, numbered: Lines) -> Iterator[RawDocument]:
    advice = f"Put a blank line between documents, or set {source.setting('documents: line')}."
    name_of_file, document = str(path), list[str]()
    size, start = 0, 1
    for number, line in numbered:
        blank = not line.strip()
        ends = source.documents == "line" or (blank and source.documents == "blank-line")
        if not blank or (document and not ends):
            start, size = start if document else number, size + len(line) + 1
            document.append(line)
            check_size(size, f"{name_of_file}:{number}", advice)
        if ends and document:
            yield RawDocument(f"{name_of_file}:{start}", "\n".join(document), paragraphs)
            document, size = [], 0
    if document:
        yield RawDocument(f"{name_of_file}:{start}", "\n".join(document), paragraphs)
