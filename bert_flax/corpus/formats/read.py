"""From a source to its records. Each format's library is imported only if it is used."""

import importlib
import logging
from collections.abc import Generator, Sequence

from bert_flax.corpus.formats.fields import plain_name
from bert_flax.corpus.formats.record import RawDocument
from bert_flax.corpus.sources import Source
from bert_flax.files import Path

log = logging.getLogger(__name__)

# Any other format is read by the module of its own name.
_MODULES = {
    "text": "plain", "numbered": "plain", "json": "jsonl", "csv": "delimited", "tsv": "delimited",
    "html": "web", "warc": "web",
}  # fmt: skip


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
        from bert_flax.corpus.formats.tfds import read_tfds

        yield from read_tfds(source)
        return
    said = set() if said is None else said
    for path in paths or source.files():
        name = source.format_of(path)
        module = importlib.import_module(f"{__package__}.{_MODULES.get(name, name)}")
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
