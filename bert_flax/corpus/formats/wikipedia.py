"""Wikipedia's dumps and extracts as prose: no tables, lists, headings, captions or footnotes.

Templates cannot be expanded without the wiki. One that stands for words leaves a HOLE.
"""

import functools
import html
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any
from xml.parsers import expat

import regex
from mwparserfromhell.parser import CTokenizer, ParserError, tokens

from bert_flax import text
from bert_flax.corpus.formats import record
from bert_flax.corpus.formats.record import HOLE, Document, RawDocument, check_size, malformed
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError
from bert_flax.files import Path

_DEEPEST = 32
_MEDIA_AND_CATEGORIES = ("-2", "6", "14")  # the namespaces whose links put no words in the text
MOST_UNCLOSED = 200  # the parser goes back over the rest of the page for each

# The stretches of one construct, rendered, each with the kind of token that opened it.
Parts = list[tuple[type, str]]
_OPENERS = {
    tokens.WikilinkOpen, tokens.TemplateOpen, tokens.TagOpenOpen, tokens.HTMLEntityStart,
    tokens.ExternalLinkOpen, tokens.ArgumentOpen, tokens.HeadingStart, tokens.CommentStart,
}  # fmt: skip
_CLOSERS = {
    tokens.WikilinkClose, tokens.TemplateClose, tokens.TagCloseClose, tokens.TagCloseSelfclose,
    tokens.HTMLEntityEnd, tokens.ExternalLinkClose, tokens.ArgumentClose, tokens.HeadingEnd,
    tokens.CommentEnd,
}  # fmt: skip

# Half of a page's markup is in these, and parsing it only to drop it would take most of the time.
_NOTES = re.compile(
    r"<!--.*?(?:-->|\Z)|<ref\b[^<>]*+(?:(?<=/)>|>[^<]*+(?:<(?!/?ref\b)[^<]*+)*+</ref\s*>)",
    re.S | re.I,
)
_NOT_PROSE = re.compile(r"^(?:[*#;:|!]|=.*=\s*$|\{\||----).*", re.M)
_STYLE = re.compile(r"'{5}|'{2,3}(?!')|__[A-Z]+__")  # of four quotes, the first is text
_RAISED = str.maketrans("0123456789+-−", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻")
_MEDIA = re.compile(r"\.(?:jpe?g|png|svg|gif|tiff?|og[gav]|webm|webp|pdf|mp[34]|wav)$", re.I)
_BLOCK_TAGS = {
    "table", "gallery", "references", "ref", "timeline", "imagemap", "pre", "syntaxhighlight",
    "source", "graph", "mapframe", "score", "includeonly", "templatestyles", "ul", "ol", "dl",
}  # fmt: skip
_WRAPPERS = re.compile(r"lang(?:-[\w-]+)?|nowrap|nobr|small|transl")

# A template that touches the word or the punctuation before it is a footnote, as in
# `in 1990.{{citation needed}}`. After a word, that holds only in scripts that use spaces.
_FOOTNOTE = regex.compile(
    rf"""(?<=[\p{{STerm}},;:”»]|\S"){HOLE}++|(?<=\p{{STerm}}) (?:{HOLE} ?)++$"""
    rf"|(?<=\p{{LB=AL}}\p{{M}}*){HOLE}++(?=\p{{Term}})"
)
# Of the variants in `-{zh-hans:A;zh-hant:B}-`, the first is kept.
_SCRIPT_VARIANTS = re.compile(r"-\{(?:[^{}|]*+\|)?(?:[a-z-]++:)?([^{};]*+)[^{}]*+\}-")
_TAG = re.compile(r"<(?!br|hr|img)(/?)[a-z]\w*+[^<>]*+(?<!/)>", re.I)
_ASIDE = re.compile(rf" ?\((?:[^(){HOLE}]*+{HOLE}[^()]*+|[ ,;]*+)\)")


def read_mediawiki(source: Source, path: Path) -> Iterator[RawDocument]:
    """The articles of an XML dump in any language, as a stream."""
    dump = _Dump(source, path)
    with text.opened(path) as file:
        while block := file.read(1 << 20):
            yield from dump.feed(block)
        yield from dump.feed(b"")


class _Dump:
    """A parser built on expat, which knows its line and can refuse an entity unexpanded."""

    def __init__(self, source: Source, path: Path) -> None:
        self._records: list[RawDocument] = []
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

    def feed(self, block: bytes) -> list[RawDocument]:
        self._records = []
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
        return self._records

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
            self._records.append(RawDocument(page["where"], markup, parse))


def read_wikiextractor(source: Source, path: Path) -> Iterator[RawDocument]:
    """WikiExtractor's output, as `<doc>` elements or as JSON Lines.

    It is read by lines and not as XML, since the elements have no root and may hold stray markup.
    """
    name, start, size, body = str(path), "", 0, list[str]()
    for number, line in record.lines(source, path):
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
    page = text.json_object(line, where)
    document = _unescaped(text.string(text.field(page, "text", where), where), where)
    return document[1:] if document[0] == page.get("title") else document


def _unescaped(content: str, where: str) -> Document:
    return record.paragraphs(html.unescape(content), where)


def prose(hidden: frozenset[str], markup: str, where: str) -> Document:
    """A page's paragraphs. `hidden` has the wiki's names for files and categories, lower-cased."""
    markup = _NOTES.sub("", markup)
    if sum(-1 if closes else 1 for closes in _TAG.findall(markup)) > MOST_UNCLOSED:
        markup = _TAG.sub(" ", markup)  # careless HTML, which browsers forgive
    pairs = (("{", "}"), ("[", "]"))
    if sum(max(0, markup.count(a) - markup.count(b)) for a, b in pairs) > MOST_UNCLOSED:
        raise UserError(f"{where}: this page has over {MOST_UNCLOSED} unclosed brackets.")
    try:
        rendered = _render(CTokenizer().tokenize(markup, 0, True), hidden)
    except ParserError:
        raise UserError(f"{where}: this page's markup cannot be parsed.") from None
    rendered = _SCRIPT_VARIANTS.sub(r"\1", rendered)
    lines = (_tidied(line.strip()) for line in _NOT_PROSE.sub("", rendered).split("\n"))
    runs = itertools.groupby(lines, key=lambda line: bool(line.strip(f"{HOLE} ")))
    return [" ".join(run) for is_text, run in runs if is_text]  # only a blank line ends one


def _tidied(line: str) -> str:
    if "''" in line or "__" in line:
        marks = _STYLE.findall(line)
        both = marks.count("'''''")
        # As MediaWiki reads l'''Hamlet'': an apostrophe and italics, not an unclosed bold.
        if (marks.count("'''") + both) % 2 and (marks.count("''") + both) % 2:
            line = re.sub(r"(?<=\w)'''(?!')", "''''", line, count=1)
        line = _STYLE.sub("", line)
    return _ASIDE.sub("", _FOOTNOTE.sub("", line) if HOLE in line else line)


def _render(stream: Iterable[tokens.Token], hidden: frozenset[str]) -> str:
    """Render nested markup from the inside out. The library's tree takes ten times as long."""
    stack: list[tuple[Any, list[tuple[type, list[str]]]]] = [(None, [(tokens.Text, text := [])])]
    for token in stream:
        if (kind := type(token)) is tokens.Text:
            text.append(token["text"])
        elif kind in _OPENERS:
            stack.append((token, [(kind, text := [])]))
        elif kind in _CLOSERS:
            opener, parts = stack.pop()
            text = stack[-1][1][-1][1]
            text.append(_construct(opener, [(k, "".join(chunks)) for k, chunks in parts], hidden))
        else:
            stack[-1][1].append((kind, text := []))
    return "".join(text)


def _construct(opener: tokens.Token, parts: Parts, hidden: frozenset[str]) -> str:
    texts = [text for _, text in parts]
    match opener:
        case tokens.WikilinkOpen():
            return _link(texts[0].strip(), "".join(texts[1:]), hidden)
        case tokens.TemplateOpen():
            return _template(parts)
        case tokens.TagOpenOpen():
            contents = dict(parts).get(tokens.TagCloseOpen, "")
            return _tag(texts[0].lower(), contents, is_wiki=bool(opener.get("wiki_markup")))
        case tokens.HTMLEntityStart():
            return html.unescape(f"&{'#x'[: len(texts) - 1]}{texts[-1]};")
        case tokens.ExternalLinkOpen():
            return "".join(texts[1:] if opener.get("brackets") else texts)
    return HOLE if isinstance(opener, tokens.ArgumentOpen) else ""


def _link(title: str, label: str, hidden: frozenset[str]) -> str:
    prefix, colon, rest = title.partition(":")
    # A dump does not list a namespace's aliases, so a file is also known by its extension.
    if colon and (prefix.strip().lower().replace("_", " ") in hidden or _MEDIA.search(rest)):
        return ""
    is_elsewhere = colon and not rest.startswith(" ")  # another wiki, or another namespace
    return label or (HOLE if is_elsewhere else title)


def _template(parts: Parts) -> str:
    name, _, argument = parts[0][1].partition(":")
    name = name.strip().lower()
    if name == "formatnum" and argument:
        return argument.strip()
    if name in ("convert", "cvt", "formatnum") or _WRAPPERS.fullmatch(name):
        values = [
            text.strip()
            for (kind, text), (after, _) in itertools.pairwise([*parts[1:], (tokens.Text, "")])
            if tokens.TemplateParamEquals not in (kind, after)
        ]
        if name in ("convert", "cvt") and values:
            is_double = len(values) > 3 and values[2][:1].isdigit()  # 1 to 2 km, or 6 ft 2 in
            return " ".join(values[: 4 if is_double else 2])
        needed = 2 if name in ("lang", "transl") else 1  # these have a language code first
        return values[-1] if len(values) >= needed else HOLE
    is_box = any("\n" in text for _, text in parts[:5])
    return "" if is_box else HOLE


def _tag(name: str, contents: str, *, is_wiki: bool) -> str:
    if name in ("li", "dt", "dd", "hr"):
        return "*" if is_wiki else "\n"  # the star marks the line as a list's
    if name in ("math", "chem", "ce", "hiero"):
        return HOLE
    if name in _BLOCK_TAGS:
        return ""
    if name == "sup":  # 10⁶ is not 106
        return contents.translate(_RAISED)
    return f" {contents} " if name in ("br", "blockquote", "p", "div", "center") else contents
