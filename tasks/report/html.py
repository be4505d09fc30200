"""A report as one HTML file, with no script and nothing to fetch."""

import base64
import html
from collections.abc import Sequence
from importlib import resources

from tasks.report.parts import Figure, Heading, Method, Paragraph, Part, Table, Verdict, visible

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
_MARKS = {"best": "<strong>{}</strong>", "close": "<u>{}</u>"}


def page(parts: Sequence[Part]) -> str:
    """The whole page. The first part is its title, and links come before the first section."""
    headings = {number: part for number, part in enumerate(parts) if isinstance(part, Heading)}
    sections = {number: heading.text for number, heading in headings.items() if heading.level == 2}
    shown, first = [_part(*numbered) for numbered in enumerate(parts)], min(sections, default=1)
    return _PAGE.format(
        title=_escaped(headings[0].text),
        style=(resources.files(__package__) / "style.css").read_text("utf-8"),
        opening="\n".join(shown[:first]),
        contents=" ".join(f'<a href="#s{n}">{_escaped(text)}</a>' for n, text in sections.items()),
        body="\n".join(shown[first:]),
    )


def _part(number: int, part: Part) -> str:
    if isinstance(part, Heading):
        return f'<h{part.level} id="s{number}">{_escaped(part.text)}</h{part.level}>'
    if isinstance(part, Paragraph | Method):
        return f"<p>{_escaped(part.text)}</p>"
    if isinstance(part, Verdict):
        return f'<p class="verdict">{_escaped(part.text)}</p>'
    if isinstance(part, Figure):
        source = f"data:image/svg+xml;base64,{base64.b64encode(part.svg.encode()).decode()}"
        return f'<img alt="{_escaped(part.description)}" src="{source}">'
    notes = (f'<p class="note">{_escaped(n)}</p>' for n in (part.caption, *part.notes) if n)
    table = f'<div class="scrolls">{_table(part)}</div>{"".join(notes)}'
    return (
        f"<details><summary>{_escaped(part.folded)}</summary>{table}</details>"
        if part.folded
        else table
    )


def _table(table: Table) -> str:
    def cell(text: str, number: int, column: int) -> str:
        tag, text = "th" if number < 0 else "td", _escaped(text)
        if mark := table.marks.get((number, column)):
            text = _MARKS[mark].format(text)
        kind = 'class="number"' if column in table.numbers else 'dir="auto"'
        return f"<{tag} {kind}>{text}</{tag}>"

    def row(number: int, cells: list[str]) -> str:
        opening = '<tr class="quoted">' if number >= len(table.rows) - table.quoted else "<tr>"
        return opening + "".join(cell(text, number, n) for n, text in enumerate(cells)) + "</tr>"

    body = "\n".join(row(*numbered) for numbered in enumerate(table.rows))
    return f"<table><thead>{row(-1, table.headers)}</thead><tbody>\n{body}\n</tbody></table>"


def _escaped(text: str) -> str:
    return html.escape(visible(text))
