"""A table as LaTeX that any engine compiles with booktabs alone, and that fits the page."""

import functools
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence

import icu
import regex

from tasks.report.parts import Table, visible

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
_ACCENTS = {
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

# In points, on the page of a 10-point article.
_PAGE_WIDTH, _PADDING, _SMALL_PADDING = 345, 12, 6
_SMALL = 0.85  # the width of \footnotesize text
_LINES_ON_A_PAGE = 40
_LONGEST_WORD = 14  # characters; a longer one may be broken


def latex(table: Table) -> str:
    """One `tabular`. A table that is too wide or long for a page becomes several."""
    rows = [[visible(cell) for cell in row] for row in (table.headers, *table.rows)]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    if sum(widths) + _PADDING * len(widths) <= _PAGE_WIDTH:
        parts = list(_tabulars(table, rows, dict.fromkeys(range(len(widths)))))
    else:
        setup = rf"{{\footnotesize\setlength{{\tabcolsep}}{{{_SMALL_PADDING // 2}pt}}%"
        layouts = _wrapped_columns(table, rows, widths)
        parts = [f"{setup}\n{t}}}" for layout in layouts for t in _tabulars(table, rows, layout)]
    if len(parts) > 1:
        parts = [rf"\par\medskip\noindent{part}" for part in parts]
    return _with_macro("".join(f"{part}%\n" for part in parts))


def latex_paragraph(text: str) -> str:
    return _with_macro(f"{_breakable(visible(text), _PAGE_WIDTH / 3)}\n")


def _with_macro(text: str) -> str:
    return f"{_UNICODE_MACRO}\n{text}" if r"\unicodetext" in text else text


def _wrapped_columns(
    table: Table, rows: list[list[str]], widths: list[float]
) -> Iterator[dict[int, float | None]]:
    """Groups of columns, each led by the first, with each column's share of the line's width."""
    least = []
    for number, (header, *cells) in enumerate(zip(*rows, strict=True)):
        whole = [max(cells, key=_width, default="")] if number in table.numbers else []
        pieces = [piece for word in " ".join((header, *cells)).split() for piece in _pieces(word)]
        # Long text needs a wide column, or one row would fill a page.
        width = max([widths[number] / 15, *map(_width, pieces + whole)])
        if number == 0:
            width = max(width, min(widths[0], _PAGE_WIDTH / 4))
        least.append(min(_SMALL * width + _SMALL_PADDING, _PAGE_WIDTH / 2))

    groups = [[0]]
    for number in range(1, len(least)):
        if sum(least[member] for member in groups[-1]) + least[number] > _PAGE_WIDTH:
            groups.append([0])
        groups[-1].append(number)
    for group in groups:
        spare = _PAGE_WIDTH - sum(least[number] for number in group)
        wanted = {n: max(0, _SMALL * widths[n] + _SMALL_PADDING - least[n]) for n in group}
        granted = min(1, spare / max(1, sum(wanted.values())))
        yield {n: (least[n] + granted * wanted[n]) / _PAGE_WIDTH for n in group}


def _tabulars(
    table: Table, rows: list[list[str]], shares: dict[int, float | None]
) -> Iterator[str]:
    """Those columns, a page at a time. One without a share is as wide as its text."""
    rooms = {n: (s * _PAGE_WIDTH - _SMALL_PADDING) / _SMALL for n, s in shares.items() if s}

    def column(number: int) -> str:
        if share := shares[number]:
            return rf"p{{\dimexpr{math.floor(1000 * share) / 1000}\linewidth-2\tabcolsep}}"
        return "r" if number in table.numbers else "l"

    def line(row: list[str]) -> str:
        if not rooms:
            return " & ".join(_escape(row[number]) for number in shares) + r" \\"
        sides = ("left" if number in table.numbers else "right" for number in shares)
        cells = (_breakable(row[number], rooms[number]) for number in shares)
        joined = " & ".join(map(r"\ragged{} {}".format, sides, cells))
        return rf"{joined} \tabularnewline"

    def height(row: list[str]) -> int:
        return max([1, *(_line_count(row[number], room) for number, room in rooms.items())])

    pages: list[list[str]] = [[]]
    used = height(rows[0])
    for number, row in enumerate(rows[1:]):
        if pages[-1] and used + height(row) > _LINES_ON_A_PAGE:
            pages.append([])
            used = height(rows[0])
        if pages[-1] and number == len(table.rows) - table.quoted:
            pages[-1].append(r"\midrule")
        pages[-1].append(line(row))
        used += height(row)
    opening = rf"\begin{{tabular}}{{{''.join(map(column, shares))}}}"
    for body in pages:
        lines = [opening, r"\toprule", line(rows[0]), r"\midrule", *body, r"\bottomrule"]
        yield "\n".join([*lines, r"\end{tabular}"])


def _line_count(text: str, room: float) -> int:
    count, used = 1, 0.0
    for width in (_width(f"{piece} ") for word in text.split() for piece in _pieces(word)):
        count, used = (count + 1, width) if used and used + width > room else (count, used + width)
    return count


def _breakable(text: str, room: float) -> str:
    words = ([word] if _width(word) <= room else _pieces(word) for word in text.split())
    return " ".join(r"\allowbreak{}".join(map(_escape, pieces)) for pieces in words)


def _pieces(word: str) -> Sequence[str]:
    """A word that is too long for a narrow column, in parts between which a line may end."""
    if len(_as_printed(word)) <= _LONGEST_WORD:
        return [word]
    if len(parts := re.split(r"(?<=\w[-|/_])(?=\w)", word)) > 1:
        return [piece for part in parts for piece in _pieces(part)]
    pieces = [""]
    for cluster in regex.findall(r"\X", word):
        is_long = len(_as_printed(cluster)) > _LONGEST_WORD  # as the code points of an emoji are
        for part in cluster if is_long else [cluster]:
            if pieces[-1] and len(_as_printed(pieces[-1] + part)) > _LONGEST_WORD // 2:
                pieces.append("")
            pieces[-1] += part
    return pieces


@functools.lru_cache(maxsize=4096)
def _width(text: str) -> float:
    """In points under pdfLaTeX, and rather too much than too little."""

    def of(character: str) -> float:
        if character in "mwMW%@&—…«»æÆœŒ":
            return 10.3
        if character in " .,:;!'iljtfr()[]-":
            return 4
        return 5.6 if character.islower() or character.isdigit() else 7.9

    return sum(map(of, _as_printed(text)))


def _as_printed(text: str) -> str:
    return "".join(stand_in or unit for unit, stand_in in _units(text))


def _escape(text: str) -> str:
    def of(unit: str, stand_in: str | None) -> str:
        if stand_in is None:
            return _native(unit) or ""
        style = r"\texttt" if "U+" in stand_in else r"\textit"
        escaped = "".join(_ESCAPES.get(character, character) for character in unit)
        return rf"\unicodetext{{{escaped}}}{{{style}{{{_escape(stand_in)}}}}}"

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
    if not (letter.isascii() and letter.isalpha() and set(marks) <= set(_ACCENTS)):
        return None
    for mark in reversed(marks):  # an accent above must be the innermost
        letter = f"\\{_ACCENTS[mark]}{{{letter}}}"
    return letter if sum(unicodedata.combining(mark) == 230 for mark in marks) < 2 else None


@functools.cache
def _romaniser() -> icu.Transliterator:
    return icu.Transliterator.createInstance("Any-Latin; Latin-ASCII")
