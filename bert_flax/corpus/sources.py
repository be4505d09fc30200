"""Where text comes from: each format becomes a stream of documents."""

import codecs
import re
from collections.abc import Iterator
from typing import Literal

from pydantic import field_validator

from bert_flax import files, text
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.settings import Name, Settings, UserPath, unrecorded

Document = list[str]  # its paragraphs

_LINE_END = re.compile("\r\n?|\n")
_JSON_RECORD = re.compile(r'\s*\{\s*"[^"]*"\s*:')
_NOT_PLAIN_TEXT = {
    ".csv", ".doc", ".docx", ".htm", ".html", ".json", ".jsonl", ".ndjson", ".odt", ".parquet",
    ".pdf", ".tar", ".tsv", ".warc", ".xml", ".zip", ".zst",
}  # fmt: skip


class Source(Settings):
    name: Name
    """Letters, digits, `-`, `_` and `+`."""
    path: UserPath = unrecorded()
    """A file, a folder or a glob. Files may be compressed (.gz, .bz2, .xz)."""
    format: Literal["text", "jsonl"] | None = None
    """The default goes by each file's extension."""
    encoding: str = "utf-8"
    """Any that Python knows, such as `cp1252` or `utf-16`."""
    documents: Literal["blank-line", "line", "file"] = "blank-line"
    """What ends a document in `text` files. The end of a file always does."""
    field: str = "text"
    """Where the text is in a `jsonl` record."""
    weight: float = unrecorded(1.0, gt=0, le=100)
    """How many times an epoch goes through this source. Fractions count."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError("unknown encoding; examples are utf-8, utf-16 and cp1252") from None
        return codecs.lookup(name).name

    def files(self) -> list[Path]:
        if found := files.matching(self.path):
            return found
        raise UserError(f"corpus.sources: `{self.name}` finds no file at {self.path}.")


def documents(source: Source, path: Path) -> Iterator[Document]:
    advice = f"Set `encoding` on source `{source.name}` to the one that it was saved in."
    lines = text.lines(path, source.encoding, advice=advice)
    read = _from_jsonl if _format(source, path) == "jsonl" else _from_text
    return read(source, path, lines)


def _format(source: Source, path: Path) -> str:
    suffix = text.suffix(path)
    if suffix in (".jsonl", ".ndjson") and source.format != "text":
        return "jsonl"
    if source.format is None and suffix in _NOT_PLAIN_TEXT:
        raise UserError(
            f"{path}: a {suffix} file is neither plain text nor JSON Lines by its name. "
            f"Set `format` on source `{source.name}`, or narrow its `path`."
        )
    return source.format or "text"


def _from_jsonl(source: Source, path: Path, lines: Iterator[tuple[int, str]]) -> Iterator[Document]:
    advice = f"Set `field` on source `{source.name}`."
    for number, line in lines:
        if line.strip():
            where = f"{path}:{number}"
            value = text.field(text.json_object(line, where), source.field, where, advice)
            yield _LINE_END.split(text.string(value, where))


def _from_text(source: Source, path: Path, lines: Iterator[tuple[int, str]]) -> Iterator[Document]:
    document: Document = []
    size = 0
    for number, line in lines:
        if number == 1 and source.format is None and _JSON_RECORD.match(line):
            raise UserError(
                f"{path}:1: this looks like JSON Lines. Set `format` on source `{source.name}`."
            )
        blank = not line.strip()
        if not blank:
            document.append(line)
            size += len(line)
        if size > text.MAX_CHARACTERS:
            raise UserError(
                f"{path}:{number}: a document over {text.MAX_CHARACTERS:,} characters. Put a blank "
                f"line between documents, or set `documents: line` on source `{source.name}`."
            )
        ended = source.documents == "line" or (blank and source.documents == "blank-line")
        if ended and document:
            yield document
            document, size = [], 0
    if document:
        yield document
