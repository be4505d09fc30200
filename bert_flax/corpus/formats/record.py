"""What all formats have in common."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from bert_flax import text
from bert_flax.corpus.formats.fields import Field, whole_text
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError
from bert_flax.files import Path

Document = list[str]  # its paragraphs

HOLE = "\ufffc"  # stands for words that could not be recovered: its sentence is dropped
MAX_WHOLE_BYTES = 200_000_000  # of a file that cannot be read as a stream


class RawDocument(NamedTuple):
    """A document as read. Slow parsing is left to `parse`, which the workers call."""

    where: str
    content: Any
    parse: Callable[[Any, str], Document]  # a UserError from it means a malformed record
    field: Field | None = None  # the field or column that it was taken from
    warning: str = ""  # about the file, with the first of its records

    def document(self) -> Document:
        return self.parse(self.content, self.where)

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, str | bytes) else 0


def paragraphs(value: Any, where: str) -> Document:
    if isinstance(value, bytes):
        try:
            value = value.decode()
        except UnicodeError:
            raise UserError(f"{where}: this is not UTF-8 text.") from None
    check_size(len(content := text.string(value, where)), where)
    return content.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def with_warning(records: Iterator[RawDocument], warning: str) -> Iterator[RawDocument]:
    for first in records:
        yield first._replace(warning=f"{first.warning} {warning}".strip())
        yield from records


def malformed(problem: str, where: str) -> Document:
    """The `parse` of a record that its reader already knows to be bad."""
    raise UserError(f"{where}: {problem}.")


def lines(source: Source, path: Path) -> Iterator[tuple[int, str]]:
    return text.lines(path, source.encoding or "utf-8", advice=_encoding_advice(source))


def whole_file(source: Source, path: Path) -> str:
    return whole_text(path, MAX_WHOLE_BYTES, source.encoding or "utf-8", _encoding_advice(source))


def _encoding_advice(source: Source) -> str:
    return f"Set {source.setting('encoding')} to the one that it was saved in."


def check_size(size: int, where: str, advice: str = "") -> None:
    if size > text.MAX_CHARACTERS:
        limit = f"a document over {text.MAX_CHARACTERS:,} characters"
        raise UserError(f"{where}: {limit}. {advice}".strip())
