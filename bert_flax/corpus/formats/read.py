"""From a source to its records, and plain text. A format's library is imported only if used."""

import importlib
import itertools
import logging
from collections.abc import Generator, Iterable, Iterator, Sequence

from bert_flax.corpus.formats.detect import OPENING_LINES, counts_up, has_id_cells, without_numbers
from bert_flax.corpus.formats.fields import plain_name
from bert_flax.corpus.formats.record import RawDocument, check_size, lines, paragraphs, with_warning
from bert_flax.corpus.formats.structured import read_tfds
from bert_flax.corpus.sources import Source
from bert_flax.files import Path

log = logging.getLogger(__name__)

Lines = Iterable[tuple[int, str]]

_FEWEST_TO_WARN = 10  # lines; fewer may be a list in an article
# The module that has each format's `read_NAME`.
_MODULES = {
    **dict.fromkeys(("text", "numbered"), "read"),
    **dict.fromkeys(("csv", "tsv", "xlsx"), "table"),
    **dict.fromkeys(("jsonl", "json", "parquet"), "structured"),
    **dict.fromkeys(("mediawiki", "wikiextractor"), "wikipedia"),
    **dict.fromkeys(("html", "warc"), "web"),
}


def records(
    source: Source,
    paths: Sequence[Path] | None = None,
    *,
    quiet: bool = False,
    said: set[str] | None = None,
) -> Generator[RawDocument]:
    """The records of all the source's files, or of `paths` among them.

    What was detected in a file, such as its column of text, is logged unless `quiet` is set.
    `said` collects those messages, so that several calls give each only once.
    """
    if source.format == "tfds":
        yield from read_tfds(source)
        return
    said = set() if said is None else said
    for path in paths or source.files():
        name = source.format_of(path)
        module = importlib.import_module(f"{__package__}.{_MODULES[name]}")
        stream = getattr(module, f"read_{name}")(source, path)
        for first in stream:
            notes = {_choice(source, name, first): logging.INFO, first.warning: logging.WARNING}
            for note, level in notes.items():
                if note and note not in said and not quiet:
                    said.add(note)
                    log.log(level, "%s: %s", path, note)
            yield first
            yield from stream


def _choice(source: Source, name: str, first: RawDocument) -> str:
    """A message about what was detected in a file and not set in the config, or nothing."""
    if name == "numbered" and not source.format:
        return (
            f"the numbers of its lines are left out. {source.setting('format: text')} keeps them."
        )
    if first.field and source.fields == ("text",) and plain_name(str(first.field)) != "text":
        which = f"column {first.field}" if isinstance(first.field, int) else f"`{first.field}`"
        return f"the text is taken from {which}. {source.setting('field')} chooses another."
    return ""


def read_text(source: Source, path: Path) -> Iterator[RawDocument]:
    """Plain text, with a paragraph on each line."""
    opening, everything = _with_opening(source, path)
    return with_warning(_documents(source, path, everything), _doubt(source, opening))


def read_numbered(source: Source, path: Path) -> Iterator[RawDocument]:
    opening, everything = _with_opening(source, path)
    return _documents(source, path, without_numbers(everything, opening))


def _with_opening(source: Source, path: Path) -> tuple[list[str], Lines]:
    stream = lines(source, path)
    start = list(itertools.islice(stream, OPENING_LINES))
    return [line for _, line in start if line.strip()], itertools.chain(start, stream)


def _doubt(source: Source, opening: list[str]) -> str:
    """A warning, if the lines may hold more than text."""
    if len(opening) < _FEWEST_TO_WARN:
        return ""
    if has_id_cells(opening) or (not source.format and counts_up(opening)):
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
    name_of_file = str(path)
    document: list[str] = []
    size = start = 0
    for number, line in numbered:
        blank = not line.strip()
        ends = source.documents == "line" or (blank and source.documents == "blank-line")
        if not blank or (document and not ends):
            start = start if document else number
            size += len(line) + 1
            document.append(line)
            check_size(size, f"{name_of_file}:{number}", advice)
        if ends and document:
            yield RawDocument(f"{name_of_file}:{start}", "\n".join(document), paragraphs)
            document = []
            size = 0
    if document:
        yield RawDocument(f"{name_of_file}:{start}", "\n".join(document), paragraphs)
