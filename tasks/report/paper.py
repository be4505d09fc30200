"""The report's parts as a paper takes them: floats with captions, the method, and references."""

from collections.abc import Sequence

from tasks.report.latex import PAGE_WIDTH, tabulars
from tasks.report.latex_text import as_printed, breakable, with_macro
from tasks.report.parts import Figure, Method, Part, Table, visible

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
    found: dict[str, str | bytes] = {}
    floats = []
    for part in parts:
        if isinstance(part, Table) and part.caption:
            found[f"{part.name}-table.tex"] = table_float(part)
            floats.append(f"\\input{{{part.name}-table}}\n")
        elif isinstance(part, Figure):
            found[f"{part.name}.pdf"] = part.pdf
            floats.append(_FIGURE % {"name": part.name, "caption": _text(part.description)})
    method = [part for part in parts if isinstance(part, Method)]
    pieces = (piece for paragraph in method for piece in paragraph.pieces)
    cited = {one.key: one.bibtex for piece in pieces if isinstance(piece, tuple) for one in piece}
    # LaTeX holds only so many floats that wait for a page.
    pages = ("".join(floats[start : start + 12]) for start in range(0, len(floats), 12))
    return found | {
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
            else rf"~\citep{{{','.join(one.key for one in piece)}}}"
            for piece in paragraph.pieces
        )

    # Long names and numbers cannot be hyphenated, so some lines need wider spaces.
    opening = "\\providecommand{\\citep}{\\cite}%\n{\\sloppy\n"
    return with_macro(opening + "\n\n".join(map(source, paragraphs)) + "\\par}\n")


def _text(text: str) -> str:
    return breakable(visible(text), PAGE_WIDTH / 4)
