"""The filters that look at one paragraph. Each returns it, mended or as it was, or drops it."""

import functools
import html
import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import regex

from bert_flax.corpus.formats.record import HOLE
from bert_flax.language.characters import INVISIBLE

# A zero-width space stays after a Khmer or Thai letter, where it separates words.
_CONTROL = regex.compile(rf"{INVISIBLE}(?<!\p{{Line_Break=SA}}\u200b)", regex.V1)
_MARKS = ("&", "<", "[[", "]]", "{{", "}}", "__", "'''")
_ENTITY = re.compile(r"&(?:amp;)?(#\d{1,7};|#[xX][\da-fA-F]{1,6};|\w{2,8};)")
_ATTRIBUTES = r"""(?: +[\w:-]+ ?= ?(?:"[^"<>]*"|'[^'<>]*'|[^\s"'<>]+))* */?>"""
_INLINE = "a|abbr|b|big|cite|code|em|font|i|nowiki|s|small|span|strong|sub|sup|u"
_BLOCK = (
    r"blockquote|br|center|div|h[1-6]|hr|img|li|ol|onlyinclude|p|ref|references|section|table|td|"
    r"templatestyles|th|tr|ul"
)
_INLINE_MARKUP = re.compile(rf"(?i:</?(?:{_INLINE}){_ATTRIBUTES})|__[A-Z]{{5,}}__|'''")
_BLOCK_MARKUP = re.compile(rf"<ref\b[^<>]*>[^<]*</ref>|</?(?:{_BLOCK}){_ATTRIBUTES}", re.I)
_LINK = re.compile(r"\[\[(?:[^\[\]|:]*+\|)?([^\[\]|:]*+)\]\]")
_SHORT_TEMPLATE = re.compile(r"(?<!\{)\{\{ ?[^\s{}|]++(?: [^\s{}|]++){0,2} ?\}\}")
# Doubled brackets alone may be someone's quotation marks. These are a template's or a link's.
_BEYOND_MENDING = re.compile(
    r"(?:\{\{|\[\[)[^{}\[\]|]{0,200}+[|{]|\[\[\w{1,30}:|^\{\{[^{}]*+$|^\||\{\{[#%]"
    r"|[|=][^{}\[\]|=]{0,200}+(?:\}\}|\]\])|</?(?:script|style)\b",
    re.I,
)
_NOT_LETTERS = regex.compile(r"[^\p{L}\p{M}]+")
# `AMANHÃ”` is valid UTF-8 by chance: a word in capitals, then a closing mark.
_END_OF_CAPITALS = regex.compile(r"(?<=\p{Lu}{2})[\p{P}\xa0®™](?!\p{L})|(?<=\p{Lu})Ã(?= )")
_ADDRESS = re.compile(r"(?:https?://|www\.)[!-~]+")


class Dropped(NamedTuple):
    cause: str
    place: int = 0  # where in the paragraph it shows


def mojibake(text: str) -> str:
    """Mends UTF-8 that was read in another encoding and saved again, as `Ã±` for `ñ`."""
    clues = () if text.isascii() else _mojibake_clue().finditer(text)
    if all(_END_OF_CAPITALS.match(text, clue.start()) for clue in clues):
        return text
    import ftfy

    return ftfy.fix_encoding(text)


@functools.cache
def _mojibake_clue() -> re.Pattern[str]:
    """A pattern for what may be one character's UTF-8 bytes. It is far quicker than asking ftfy."""
    from ftfy.chardata import UTF8_CLUES

    of_two, of_three, of_four = (UTF8_CLUES[f"utf8_first_of_{length}"] for length in (2, 3, 4))
    # Not the space: Sango's word `Â` before one is no mojibake. An `Ã` before one is an `à`.
    second = UTF8_CLUES["utf8_continuation"].replace(" ", "")
    others = "√¬–—≈ƒ‚├┬╨╤╬╧┼─Γ"  # first bytes in Mac OS Roman and DOS, which ftfy's clues lack
    after = (
        rf"(?<=[{of_two}].)|(?<=[{of_three}{of_four}].)[{second}]"
        rf"|(?<=Ã)(?= )|(?<=[\x80-\x9f])|(?<=[{others}])[^\0-\x7f]"
    )
    return re.compile(f"[{second}Ã{others}](?:{after})")


def unicode(paragraph: str) -> str:
    return unicodedata.normalize("NFC", paragraph)


def control(paragraph: str) -> str:
    return paragraph if paragraph.isprintable() else _CONTROL.sub("", paragraph)


def markup(paragraph: str) -> str | Dropped:
    if not any(map(paragraph.__contains__, _MARKS)):
        return paragraph
    mended = _ENTITY.sub(_character, paragraph)
    mended = _LINK.sub(r"\1", _INLINE_MARKUP.sub("", _BLOCK_MARKUP.sub(" ", mended)))
    if found := _BEYOND_MENDING.search(mended):
        return Dropped("a template, a link or a script", max(0, paragraph.find(found[0][:8])))
    return _SHORT_TEMPLATE.sub(HOLE, mended)


def _character(entity: re.Match[str]) -> str:
    decoded = html.unescape(f"&{entity[1]}")
    return control(" ".join(decoded.split()) or " ") if len(decoded) <= 2 else entity[0]


def junk(paragraph: str) -> str | Dropped:
    words = paragraph.split(" ")
    if _lacks_letters(paragraph, words):
        return Dropped("mostly numbers, signs or addresses")
    if paragraph.count("\ufffd") > max(1, len(paragraph) / 100):
        return Dropped("broken characters", paragraph.index("\ufffd"))
    if (len(words) >= 12 and len(set(words[:40])) < 0.2 * len(words[:40])) or (
        len(paragraph) >= 20 and len(set(paragraph[:40])) < 4 and len(set(paragraph)) < 4
    ):
        return Dropped("one thing repeated")
    if len(paragraph) > 50 * len(words) + 100 and paragraph.isascii():
        return Dropped("encoded data", paragraph.index(max(words, key=len)))
    return paragraph


def _lacks_letters(paragraph: str, words: list[str]) -> bool:
    if 2 * len("".join(filter(str.isalpha, words))) > len(paragraph):  # a shortcut for most text
        return False
    rest = _ADDRESS.sub("", paragraph).replace(" ", "")
    letters = len(_NOT_LETTERS.sub("", rest))
    return letters < 0.5 * len(rest) or letters < 0.25 * len(paragraph)


FILTERS: tuple[Callable[[str], str | Dropped], ...] = (unicode, control, markup, junk)
