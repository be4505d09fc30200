"""A report as one HTML file, with no script and nothing to fetch."""

import base64
import html
from collections.abc import Sequence
from importlib import resources

from tasks.report.parts import Figure, Heading, Paragraph, Part, Table, Verdict, visible

_PAGE = """\
<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; \
img-src data:">
<title>{title}</title>
<style>{style}</style>
<main>
{opening}
<nav>{contents}</nav>
{body}
</main>
</html>
"""


def page(parts: Sequence[Part]) -> str:
    """The first part is the title. The links to the sections stand before the first of them."""
    headings = {number: part for number, part in enumerate(parts) if isinstance(part, Heading)}
    sections = {number: heading.text for number, heading in headings.items() if heading.level == 2}
    shown, first = [_part(*numbered) for numbered in enumerate(parts)], min(sections, default=1)
    return _PAGE.format(
        title=_escaped(headings[0].text),
        style=(resources.files(__package__) / "style.css").read_text(),
        opening="\n".join(shown[:first]),
        contents=" ".join(f'<a href="#s{n}">{_escaped(text)}</a>' for n, text in sections.items()),
        body="\n".join(shown[first:]),
    )


def _part(number: int, part: Part) -> str:
    if isinstance(part, Heading):
        return f'<h{part.level} id="s{number}">{_escaped(part.text)}</h{part.level}>'
    if isinstance(part, Paragraph):
        return f"<p>{_escaped(part.text)}</p>"
    if isinstance(part, Verdict):
        return f'<p class="verdict">{_escaped(part.text)}</p>'
    if isinstance(part, Figure):
        source = f"data:image/svg+xml;base64,{base64.b64encode(part.svg.encode()).decode()}"
        return f'<img alt="{_escaped(part.description)}" src="{source}">'
    table = f'<div class="scrolls">{_table(part)}</div>'
    return (
        f"<details><summary>{_escaped(part.folded)}</summary>{table}</details>"
        if part.folded
        else table
    )


def _table(table: Table) -> str:
    def row(cells: list[str], tag: str, is_quoted: bool = False) -> str:
        kinds = (
            'class="number"' if n in table.numbers else 'dir="auto"' for n in range(len(cells))
        )
        inner = (
            f"<{tag} {kind}>{_escaped(cell)}</{tag}>"
            for kind, cell in zip(kinds, cells, strict=True)
        )
        return ('<tr class="quoted">' if is_quoted else "<tr>") + "".join(inner) + "</tr>"

    ours = len(table.rows) - table.quoted
    body = "\n".join(row(cells, "td", number >= ours) for number, cells in enumerate(table.rows))
    return f"<table><thead>{row(table.headers, 'th')}</thead><tbody>\n{body}\n</tbody></table>"


def _escaped(text: str) -> str:
    return html.escape(visible(text))
