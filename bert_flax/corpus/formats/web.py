"""Web pages, as files or in WARC and WET archives, without their menus, footers and comments."""

import codecs
import functools
import itertools
import logging
import re
from collections.abc import Iterator
from typing import IO, Any

import regex
from warcio.archiveiterator import WARCIterator
from warcio.exceptions import ArchiveLoadFailed

from bert_flax import text
from bert_flax.corpus.formats.record import Document, RawDocument, check_size, malformed, paragraphs
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError
from bert_flax.files import Path

_CHARSET = re.compile(r"""charset\s*=\s*["']?([\w-]+)""", re.I)
_META = re.compile(r"<meta\b[^<>]*", re.I)
_ENDS_A_SENTENCE = regex.compile(r"""[\p{STerm}…][\p{Pe}\p{Pf}"']*\s*$""", regex.REVERSE)
_LONG_LINE = 150  # characters
_AS_IN_BROWSERS = {
    "ascii": "cp1252", "iso8859-1": "cp1252", "gb2312": "gb18030", "gbk": "gb18030",
    "shift_jis": "cp932", "euc_kr": "cp949",
}  # fmt: skip


def read_html(source: Source, path: Path) -> Iterator[RawDocument]:
    with text.opened(path) as file:
        content = file.read(text.MAX_CHARACTERS + 1)
    yield RawDocument(str(path), content, functools.partial(_page, source, ""))


def read_warc(source: Source, path: Path) -> Iterator[RawDocument]:
    logging.getLogger("warcio").setLevel(logging.ERROR)
    with text.opened(path) as file:
        entries = WARCIterator(_StrictReader(file, path))
        for number in itertools.count(1):
            where = f"{path}, record {number}"
            try:
                if (entry := next(entries, None)) is None:
                    return
            except (ArchiveLoadFailed, AttributeError):  # the latter, for headers that break off
                raise UserError(f"{where}: this is not WARC, or it is cut short.") from None
            record = _record(source, entry, where)
            while entry.raw_stream.read(1 << 20):
                pass
            if not entry.length or entry.raw_stream.limit:
                if entry.rec_headers.get_header("Content-Length") != "0":
                    raise UserError(f"{where}: the archive is cut short. Fetch it again.")
            elif record:
                yield record


class _StrictReader:
    """A file that reports a truncated archive. warcio would take its EOFError for a normal end."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._file, self._path, self.tell = file, path, file.tell

    def read(self, size: int) -> bytes:
        try:
            return self._file.read(size)
        except EOFError:
            raise UserError(f"{self._path} is cut short. Fetch it again.") from None


def _record(source: Source, entry: Any, where: str) -> RawDocument | None:
    headers = entry.http_headers or entry.rec_headers
    kind = (headers.get_header("Content-Type") or "").lower()
    is_found = not entry.http_headers or headers.get_statuscode() == "200"
    if entry.rec_type == "conversion":
        parse: Any = _prose_lines
    elif entry.rec_type in ("response", "resource") and "html" in kind and is_found:
        parse = functools.partial(_page, source, kind)
    else:
        return None
    if (packing := (headers.get_header("Content-Encoding") or "").lower()) in ("br", "zstd"):
        return RawDocument(
            where, f"the page is packed with `{packing}`, which is not read", malformed
        )
    return RawDocument(where, entry.content_stream().read(text.MAX_CHARACTERS + 1), parse)


def _prose_lines(content: bytes, where: str) -> Document:
    """The lines of a WET record that are long or end a sentence. The rest are menus."""
    lines = paragraphs(content.decode(errors="replace"), where)
    return [line for line in lines if len(line) > _LONG_LINE or _ENDS_A_SENTENCE.search(line)]


def _page(source: Source, content_type: str, content: bytes, where: str) -> Document:
    import trafilatura

    logging.getLogger("trafilatura").setLevel(logging.CRITICAL)
    check_size(len(content), where)
    encoding = source.encoding or ("utf-8" if content.startswith(codecs.BOM_UTF8) else None)
    if not encoding:
        declarations = " ".join([content_type, *_META.findall(content[:4096].decode("latin-1"))])
        encoding = next(iter(_CHARSET.findall(declarations)), "utf-8")
    try:
        name = codecs.lookup(encoding).name
        "".encode(name)  # some codecs are not for text
        # An incremental decoder ignores the last bytes if a crawler cut the page in a character.
        page = codecs.getincrementaldecoder(_AS_IN_BROWSERS.get(name, name))().decode(content)
        if "\0" in page:
            raise UnicodeError
    except (UnicodeError, LookupError):
        raise UserError(
            f"{where}: this is not {encoding} text. Set {source.setting('encoding')}."
        ) from None
    main = trafilatura.extract(page, include_comments=False, include_tables=False)
    return paragraphs(main or "", where)
