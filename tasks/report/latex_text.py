"""Any text as LaTeX that every engine prints, and how wide that is."""

import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence

import icu
import regex

_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}",
    "[": "{[}", "]": "{]}", "*": "{*}",  # after a row's end they would be its options
    "±": r"$\pm$", "†": r"\dag{}", "‡": r"\ddag{}", "`": r"\textasciigrave{}",
    "▁": r"\_", "·": r"$\cdot$", "«": r"$\ll$", "»": r"$\gg$",
    **{character: character for character in "ßæÆœŒøØłŁı¡¿–—‘’“”…°€£§"},
}  # fmt: skip
# The combining marks that TeX's first fonts can put on any letter.
ACCENTS = {
    "\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0304": "=", "\u0306": "u",
    "\u0307": ".", "\u0308": '"', "\u030a": "r", "\u030b": "H", "\u030c": "v",
    "\u0323": "d", "\u0327": "c", "\u0331": "b",
}  # fmt: skip
_LIGATURE = re.compile(r"([-,'])(?=\1)")  # TeX would join the two into a dash or a quote
_OTHER_SCRIPT = r"(?:[\p{L}--\p{Latin}--\p{Common}][\p{M}\u200c\u200d]*)+"
_UNICODE_MACRO = (
    "% XeLaTeX and LuaLaTeX print the first argument, given a font that has it; pdfLaTeX prints\n"
    "% the second, a romanisation in italics or the code points.\n"
    r"\providecommand{\unicodetext}[2]{\ifdefined\Umathcode#1\else#2\fi}%"
)
_LONGEST_WORD = 14  # characters; a longer one may be broken


def with_macro(text: str) -> str:
    """The LaTeX, after the definition of the `unicodetext` macro if it uses that."""
    return f"{_UNICODE_MACRO}\n{text}" if r"\unicodetext" in text else text


def breakable(text: str, room: float) -> str:
    """The text as LaTeX, with line breaks allowed inside any word wider than `room` points."""
    words = ([word] if text_width(word) <= room else word_pieces(word) for word in text.split())
    return " ".join(r"\allowbreak{}".join(map(escape, pieces)) for pieces in words)


def word_pieces(word: str) -> Sequence[str]:
    """A word that is too long for a narrow column, in parts between which a line may end."""
    if len(as_printed(word)) <= _LONGEST_WORD:
        return [word]
    if len(parts := re.split(r"(?<=\w[-|/_])(?=\w)", word)) > 1:
        return [piece for part in parts for piece in word_pieces(part)]
    pieces = [""]
    for cluster in regex.findall(r"\X", word):
        is_long = len(as_printed(cluster)) > _LONGEST_WORD  # as the code points of an emoji are
        for part in cluster if is_long else [cluster]:
            if pieces[-1] and len(as_printed(pieces[-1] + part)) > _LONGEST_WORD // 2:
                pieces.append("")
            pieces[-1] += part
    return pieces


@functools.lru_cache(maxsize=4096)
def text_width(text: str) -> float:
    """The text's width in points under pdfLaTeX, erring on the wide side."""

    def of(character: str) -> float:
        if character in "mwMW%@&—…«»æÆœŒ":
            return 10.3
        if character in " .,:;!'iljtfr()[]-":
            return 4
        return 5.6 if character.islower() or character.isdigit() else 7.9

    return sum(map(of, as_printed(text)))


def as_printed(text: str) -> str:
    """The text as pdfLaTeX prints it: other scripts are romanised, or given as code points."""
    return "".join(stand_in or unit for unit, stand_in in _units(text))


def escape(text: str) -> str:
    def of(unit: str, stand_in: str | None) -> str:
        if stand_in is None:
            return _native(unit) or ""
        style = r"\texttt" if "U+" in stand_in else r"\textit"
        escaped = "".join(_ESCAPES.get(character, character) for character in unit)
        return rf"\unicodetext{{{escaped}}}{{{style}{{{escape(stand_in)}}}}}"

    return _LIGATURE.sub(r"\1{}", "".join(of(*unit) for unit in _units(text)))


def _units(text: str) -> Iterator[tuple[str, str | None]]:
    """Characters, and words of other scripts, each with a stand-in if pdfLaTeX lacks it."""
    for unit in regex.findall(rf"(?V1){_OTHER_SCRIPT}|\X", text):
        if _native(unit):
            yield unit, None
            continue
        is_word = regex.fullmatch(f"(?V1){_OTHER_SCRIPT}", unit)
        spelt = (_romaniser().transliterate(unit) if is_word else "") or unit
        yield unit, "".join(c if c.isascii() else f"<U+{ord(c):04X}>" for c in spelt)


def _native(unit: str) -> str | None:
    """The LaTeX for one character with its marks, if every installation can print it."""
    if unit in _ESCAPES or unit.isascii():
        return _ESCAPES.get(unit, unit)
    letter, *marks = list(unicodedata.normalize("NFD", unit))
    if not (letter.isascii() and letter.isalpha() and set(marks) <= set(ACCENTS)):
        return None
    for mark in reversed(marks):  # an accent above must be the innermost
        letter = f"\\{ACCENTS[mark]}{{{letter}}}"
    return letter if sum(unicodedata.combining(mark) == 230 for mark in marks) < 2 else None


@functools.cache
def _romaniser() -> icu.Transliterator:
    return icu.Transliterator.createInstance("Any-Latin; Latin-ASCII")
