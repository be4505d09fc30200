"""Text as every system reads it: in NFC, and without the characters that nobody can see."""

import unicodedata

import regex

from bert_flax.language.characters import INVISIBLE

_JOINERS = r"\u200c\u200d\u034f"
# A joiner is spelling beside these, as in Persian, the Indic scripts and emoji.
_JOINING = (
    r"[[\p{L}\p{M}\p{Extended_Pictographic}]"
    rf"--[\p{{Latin}}\p{{Greek}}\p{{Cyrillic}}\u0300-\u036f{_JOINERS}]]"
)
_THAI_OR_KHMER = r"\p{Line_Break=SA}"  # there, a zero-width space separates words
_UNSEEN = regex.compile(
    rf"[[{INVISIBLE}{_JOINERS}]--[\s\x1c-\x1f]]"
    rf"(?<!{_THAI_OR_KHMER}\u200b(?={_THAI_OR_KHMER}))"
    rf"(?<!{_JOINING}[{_JOINERS}]{{1,2}}|[{_JOINERS}](?={_JOINING}))",
    regex.V1,
)


def visible(text: str) -> str:
    """The text without soft hyphens, direction marks, zero-width spaces and their like."""
    return text if text.isascii() and text.isprintable() else _UNSEEN.sub("", text)


def visible_places(text: str) -> list[int]:
    """Where each character of `visible(text)` lies in the text."""
    unseen = {match.start() for match in _UNSEEN.finditer(text)}
    return [place for place in range(len(text)) if place not in unseen]


def plain(text: str) -> str:
    """A text or a word as a system gets it. One that is wholly invisible stays: it has a label."""
    return unicodedata.normalize("NFC", visible(text) or text)
