"""The report as LaTeX that any engine compiles: text, tables that fit the page, and floats."""

import functools
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence

import icu
import regex

from tasks.report.parts import Figure, Method, Part, Table, visible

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


# In points, on the page of a 10-point article.
PAGE_WIDTH = 345
_PADDING = 12
_SMALL_PADDING = 6
_SMALL = 0.85  # the width of \footnotesize text
_BOLD = 1.05  # bold digits are wider, but `text_width` already allows for most of that
_LINES_ON_A_PAGE = 40
_MARKS = {"best": r"\textbf", "close": r"\underline"}


def latex(table: Table) -> str:
    """The table as one `tabular`, or as several if it is too wide or long for a page."""
    parts = tabulars(table)
    if len(parts) > 1:
        parts = [rf"\par\medskip\noindent{part}" for part in parts]
    return with_macro("".join(f"{part}%\n" for part in parts))


def tabulars(table: Table, page: float = PAGE_WIDTH, lines: int = _LINES_ON_A_PAGE) -> list[str]:
    """The table in parts, none wider than `page` or longer than so many `lines`."""
    rows = [[visible(cell) for cell in row] for row in (table.headers, *table.rows)]
    widths = [max(map(text_width, column)) for column in zip(*rows, strict=True)]
    for number, column in table.marks:
        widths[column] = max(widths[column], _BOLD * text_width(rows[number + 1][column]))
    if sum(widths) + _PADDING * len(widths) <= PAGE_WIDTH:
        return list(_tabulars(table, rows, dict.fromkeys(range(len(widths))), page, lines))
    setup = rf"{{\footnotesize\setlength{{\tabcolsep}}{{{_SMALL_PADDING // 2}pt}}%"
    return [
        f"{setup}\n{tabular}}}"
        for layout in _wrapped_columns(table, rows, widths, page)
        for tabular in _tabulars(table, rows, layout, page, lines)
    ]


def latex_paragraph(text: str) -> str:
    return with_macro(f"{breakable(visible(text), PAGE_WIDTH / 3)}\n")


def _wrapped_columns(
    table: Table, rows: list[list[str]], widths: list[float], page: float
) -> Iterator[dict[int, float | None]]:
    """Divide the columns into groups that fit the page, each of which repeats the first column.

    A group maps each of its columns to a share of the line's width.
    """
    least = []
    for number, (header, *cells) in enumerate(zip(*rows, strict=True)):
        whole = [max(cells, key=text_width, default="")] if number in table.numbers else []
        pieces = [
            piece for word in " ".join((header, *cells)).split() for piece in word_pieces(word)
        ]
        # Long text needs a wide column, or one row would fill a page.
        width = max([widths[number] / 15, *map(text_width, pieces + whole)])
        if any(column == number for _, column in table.marks):
            width *= _BOLD
        if number == 0:
            width = max(width, min(widths[0], page / 4))
        least.append(min(_SMALL * width + _SMALL_PADDING, page / 2))

    groups = [[0]]
    for number in range(1, len(least)):
        if sum(least[member] for member in groups[-1]) + least[number] > page:
            groups.append([0])
        groups[-1].append(number)
    for group in groups:
        spare = page - sum(least[number] for number in group)
        wanted = {n: max(0, _SMALL * widths[n] + _SMALL_PADDING - least[n]) for n in group}
        granted = min(1, spare / max(1, sum(wanted.values())))
        yield {n: (least[n] + granted * wanted[n]) / page for n in group}


def _tabulars(
    table: Table,
    rows: list[list[str]],
    shares: dict[int, float | None],
    page: float,
    most_lines: int,
) -> Iterator[str]:
    """A `tabular` for each page of the columns in `shares`.

    A column whose share is None is as wide as its text.
    """
    rooms = {n: (s * page - _SMALL_PADDING) / _SMALL for n, s in shares.items() if s}

    def column(number: int) -> str:
        if share := shares[number]:
            return rf"p{{\dimexpr{math.floor(1000 * share) / 1000}\linewidth-2\tabcolsep}}"
        return "r" if number in table.numbers else "l"

    def cell(row: int, number: int) -> str:
        text = rows[row][number]
        text = breakable(text, rooms[number]) if rooms else escape(text)
        return f"{_MARKS[mark]}{{{text}}}" if (mark := table.marks.get((row - 1, number))) else text

    def line(row: int) -> str:
        cells = (cell(row, number) for number in shares)
        if not rooms:
            return " & ".join(cells) + r" \\"
        sides = ("left" if number in table.numbers else "right" for number in shares)
        joined = " & ".join(map(r"\ragged{} {}".format, sides, cells))
        return rf"{joined} \tabularnewline"

    def height(row: list[str]) -> int:
        return max([1, *(_line_count(row[number], room) for number, room in rooms.items())])

    pages: list[list[str]] = [[]]
    used = height(rows[0])
    for number, row in enumerate(rows[1:]):
        if pages[-1] and used + height(row) > most_lines:
            pages.append([])
            used = height(rows[0])
        if pages[-1] and number == len(table.rows) - table.quoted:
            pages[-1].append(r"\midrule")
        pages[-1].append(line(number + 1))
        used += height(row)
    opening = rf"\begin{{tabular}}{{{''.join(map(column, shares))}}}"
    for body in pages:
        lines = [opening, r"\toprule", line(0), r"\midrule", *body, r"\bottomrule"]
        yield "\n".join([*lines, r"\end{tabular}"])


def _line_count(text: str, room: float) -> int:
    count = 1
    used = 0.0
    for width in (text_width(f"{piece} ") for word in text.split() for piece in word_pieces(word)):
        if used and used + width > room:
            count += 1
            used = 0
        used += width
    return count


# The report's parts as a paper takes them: floats with captions, the method, and references.

# A table may be laid out for this width, in points, and is then scaled to fit a narrower page.
_WIDE_PAGE = 455
_SMALL_EM = 8.5  # of \footnotesize, in points
_LINES_IN_A_FLOAT = 26  # the caption and the notes need the rest of the page

_FLOAT = r"""\begin{table*}[tp]
\centering
\sbox0{%(tabular)s}%%
\ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi
%(notes)s\caption{%(caption)s}%(label)s
\end{table*}
"""
_FIGURE = r"""\begin{figure}[tp]
\centering
\includegraphics[width=\ifdim\linewidth>360pt 360pt\else\linewidth\fi]{%(name)s.pdf}
\caption{%(caption)s.}
\end{figure}
"""
_PREVIEW = r"""%% To compile: pdflatex preview; bibtex preview; pdflatex preview; pdflatex preview
\documentclass{article}
\usepackage{booktabs,graphicx}
\begin{document}
\section*{Method}
\input{method}
\bibliographystyle{plain}
{\raggedright\bibliography{references}}
\clearpage
%s\end{document}
"""


def paper_files(parts: Sequence[Part]) -> dict[str, str | bytes]:
    """The content of each file for a paper, by the file's name."""
    contents: dict[str, str | bytes] = {}
    floats = []
    for part in parts:
        if isinstance(part, Table) and part.caption:
            contents[f"{part.name}-table.tex"] = table_float(part)
            floats.append(f"\\input{{{part.name}-table}}\n")
        elif isinstance(part, Figure):
            contents[f"{part.name}.pdf"] = part.pdf
            floats.append(_FIGURE % {"name": part.name, "caption": _text(part.description)})
    method = [part for part in parts if isinstance(part, Method)]
    pieces = (piece for paragraph in method for piece in paragraph.pieces)
    works = (work for piece in pieces if isinstance(piece, tuple) for work in piece)
    cited = {work.key: work.bibtex for work in works}
    # LaTeX holds only so many floats that wait for a page.
    pages = ("".join(floats[start : start + 12]) for start in range(0, len(floats), 12))
    return contents | {
        "method.txt": "\n\n".join(visible(paragraph.text) for paragraph in method) + "\n",
        "method.tex": _method(method),
        "references.bib": "\n\n".join(cited.values()) + "\n",
        "preview.tex": with_macro(_PREVIEW % "\\clearpage\n".join(pages)),
    }


def table_float(table: Table) -> str:
    """A `table*`, or several if it is too large for one. It needs booktabs and graphicx."""
    layouts = {page: tabulars(table, page, _LINES_IN_A_FLOAT) for page in (PAGE_WIDTH, _WIDE_PAGE)}
    page, parts = min(layouts.items(), key=lambda layout: len(layout[1]))
    label = rf"\label{{tab:{''.join(c for c in as_printed(table.name) if c not in ' <>')}}}"
    notes = "".join(f"{_text(note)}\\par\n" for note in table.notes)
    notes = notes and f"\\par\\smallskip{{\\footnotesize\\raggedright\n{notes}}}\n"
    floats = []
    for number, tabular in enumerate(parts, 1):
        if r"\linewidth" in tabular:  # in em, its columns grow with the document's type
            opening = rf"\footnotesize\begin{{minipage}}{{{page / _SMALL_EM:.1f}em}}\centering"
            tabular = f"{opening}\n{tabular}\\end{{minipage}}"
        fields = {
            "tabular": tabular,
            "notes": notes if number == len(parts) else "",
            "caption": _text(table.caption) if number == 1 else "Continued.",
            "label": label if number == 1 else "",
        }
        floats.append(_FLOAT % fields)
    return with_macro("".join(floats))


def _method(paragraphs: Sequence[Method]) -> str:
    def source(paragraph: Method) -> str:
        return "".join(
            " ".join(map(_text, piece.split(" ")))  # the spaces at its ends stay
            if isinstance(piece, str)
            else rf"~\citep{{{','.join(work.key for work in piece)}}}"
            for piece in paragraph.pieces
        )

    # Long names and numbers cannot be hyphenated, so some lines need wider spaces.
    opening = "\\providecommand{\\citep}{\\cite}%\n{\\sloppy\n"
    return with_macro(opening + "\n\n".join(map(source, paragraphs)) + "\\par}\n")


def _text(text: str) -> str:
    return breakable(visible(text), PAGE_WIDTH / 4)
