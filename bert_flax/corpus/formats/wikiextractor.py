"""WikiExtractor's output, as `<doc>` elements or as JSON Lines."""

import html
from collections.abc import Iterator

from bert_flax import text
from bert_flax.corpus.formats.record import (
    Document,
    RawDocument,
    check_size,
    lines,
    malformed,
    paragraphs,
)
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError
from bert_flax.files import Path


def read_wikiextractor(source: Source, path: Path) -> Iterator[RawDocument]:
    """Read by lines and not as XML, since the elements have no root and may hold stray markup."""
    name, start, size, body = str(path), "", 0, list[str]()
    for number, line in lines(source, path):
        where, mark = f"{name}:{number}", line.strip()
        if mark.startswith("<doc "):
            if start:
                yield RawDocument(start, "this <doc> has no </doc>", malformed)
            start, size, body = where, 0, []
        elif start and mark == "</doc>":
            yield RawDocument(start, "\n".join(body[1:]), _unescaped)  # the first line is the title
            start = ""
        elif start and mark:
            check_size(size := size + len(line), where)
            body.append(line)
        elif mark.startswith("{"):
            yield RawDocument(where, line, _from_json)
        elif mark:
            yield RawDocument(where, "expected `<doc ...>` or a JSON object", malformed)
    if start:
        raise UserError(f"{start}: this <doc> has no </doc>: the file is cut short.")


def _from_json(line: str, where: str) -> Document:
    record = text.json_object(line, where)
    document = _unescaped(text.string(text.field(record, "text", where), where), where)
    return document[1:] if document[0] == record.get("title") else document


def _unescaped(content: str, where: str) -> Document:
    return paragraphs(html.unescape(content), where)
