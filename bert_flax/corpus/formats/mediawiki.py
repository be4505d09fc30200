"""A MediaWiki XML dump, in any language, as a stream of its articles."""

import functools
from collections.abc import Iterator
from xml.parsers import expat

from bert_flax import text
from bert_flax.corpus.formats.record import RawDocument, check_size
from bert_flax.corpus.formats.wikitext import prose
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError
from bert_flax.files import Path

_DEEPEST = 32
_MEDIA_AND_CATEGORIES = ("-2", "6", "14")  # the namespaces whose links put no words in the text


def read_mediawiki(source: Source, path: Path) -> Iterator[RawDocument]:
    dump = _Dump(source, path)
    with text.opened(path) as file:
        while True:
            block = file.read(1 << 20)
            dump.feed(block)
            yield from dump.records
            dump.records.clear()
            if not block:
                return


class _Dump:
    """A parser built on expat, which knows its line and can refuse an entity unexpanded."""

    def __init__(self, source: Source, path: Path) -> None:
        self.records: list[RawDocument] = []
        self._source, self._name = source, str(path)
        self._hidden = {"file", "image", "media", "category"}  # valid in every language
        self._other_namespaces: set[str] = set()
        self._page: dict[str, str] = {}
        self._parts: list[str] = []
        self._attributes: dict[str, str] = {}
        self._depth = self._unfinished = 0
        self._parser = expat.ParserCreate()
        self._parser.buffer_text = True
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end
        self._parser.CharacterDataHandler = self._parts.append
        self._parser.StartDoctypeDeclHandler = self._refuse_doctype

    def feed(self, block: bytes) -> None:
        try:
            self._parser.Parse(block, not block)
        except (expat.ExpatError, ValueError) as error:
            problem = str(error).partition(": line")[0]
            if self._depth and not block:
                problem = "it is cut short"
            elif "invalid token" in problem:
                problem += ". XML states its own `encoding`, in its first line"
            advice = f" If it is no dump, set {self._source.setting('format')}."
            message = f"{self._where}: not a whole XML file: {problem}."
            raise UserError(message if self._depth else message + advice) from None
        self._unfinished += len(block)
        check_size(self._unfinished - (1 << 20), self._where)

    @property
    def _where(self) -> str:
        return f"{self._name}:{self._parser.CurrentLineNumber}"

    def _refuse_doctype(self, *_: object) -> None:
        raise UserError(f"{self._where}: a DOCTYPE, which can expand entities. A dump has none.")

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        if self._depth == 0 and name != "mediawiki":
            raise UserError(
                f"{self._where}: <{name[:40]}> opens no MediaWiki dump, the only XML that is read. "
                f"Set {self._source.setting('format')}, or leave the file out of the path."
            )
        self._depth += 1
        if self._depth > _DEEPEST:
            raise UserError(f"{self._where}: elements are nested over {_DEEPEST} deep.")
        if name == "page":
            self._page = {"where": self._where}
        self._attributes = attributes
        self._parts.clear()

    def _end(self, name: str) -> None:
        self._depth, self._unfinished = self._depth - 1, 0
        if name == "namespace" and (title := "".join(self._parts).lower()):
            self._other_namespaces.add(title)
            if self._attributes.get("key") in _MEDIA_AND_CATEGORIES:
                self._hidden.add(title)
        elif name in ("title", "ns", "redirect", "text"):  # of several revisions, the last
            self._page[name] = "".join(self._parts)
        elif name == "page":
            page, parse = self._page, functools.partial(prose, frozenset(self._hidden))
            prefix = page.get("title", "").rpartition(":")[0].partition(":")[0].lower()
            is_main = page["ns"] == "0" if "ns" in page else prefix not in self._other_namespaces
            is_article = is_main and "redirect" not in page
            markup = page.get("text", "") if is_article else ""
            self.records.append(RawDocument(page["where"], markup, parse))
