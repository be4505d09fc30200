"""The report's parts as HTML, as Markdown and as spreadsheets."""

import base64
import csv
import html
import io
import re
from collections.abc import Iterable, Sequence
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
_HTML_MARKS = {"best": "<strong>{}</strong>", "close": "<u>{}</u>"}


def page(parts: Sequence[Part]) -> str:
    """The whole page. The first part is its title, and links come before the first section."""
    headings = {number: part for number, part in enumerate(parts) if isinstance(part, Heading)}
    sections = {number: heading.text for number, heading in headings.items() if heading.level == 2}
    shown, first = (
        [_html_part(*numbered) for numbered in enumerate(parts)],
        min(sections, default=1),
    )
    return _PAGE.format(
        title=_html_escaped(headings[0].text),
        style=(resources.files(__package__) / "style.css").read_text("utf-8"),
        opening="\n".join(shown[:first]),
        contents=" ".join(
            f'<a href="#s{n}">{_html_escaped(text)}</a>' for n, text in sections.items()
        ),
        body="\n".join(shown[first:]),
    )


def _html_part(number: int, part: Part) -> str:
    if isinstance(part, Heading):
        return f'<h{part.level} id="s{number}">{_html_escaped(part.text)}</h{part.level}>'
    if isinstance(part, Paragraph | Method):
        return f"<p>{_html_escaped(part.text)}</p>"
    if isinstance(part, Verdict):
        return f'<p class="verdict">{_html_escaped(part.text)}</p>'
    if isinstance(part, Figure):
        source = f"data:image/svg+xml;base64,{base64.b64encode(part.svg.encode()).decode()}"
        return f'<img alt="{_html_escaped(part.description)}" src="{source}">'
    notes = (f'<p class="note">{_html_escaped(n)}</p>' for n in (part.caption, *part.notes) if n)
    table = f'<div class="scrolls">{_html_table(part)}</div>{"".join(notes)}'
    return (
        f"<details><summary>{_html_escaped(part.folded)}</summary>{table}</details>"
        if part.folded
        else table
    )


def _html_table(table: Table) -> str:
    def cell(text: str, number: int, column: int) -> str:
        tag, text = "th" if number < 0 else "td", _html_escaped(text)
        if mark := table.marks.get((number, column)):
            text = _HTML_MARKS[mark].format(text)
        kind = 'class="number"' if column in table.numbers else 'dir="auto"'
        return f"<{tag} {kind}>{text}</{tag}>"

    def row(number: int, cells: list[str]) -> str:
        opening = '<tr class="quoted">' if number >= len(table.rows) - table.quoted else "<tr>"
        return opening + "".join(cell(text, number, n) for n, text in enumerate(cells)) + "</tr>"

    body = "\n".join(row(*numbered) for numbered in enumerate(table.rows))
    return f"<table><thead>{row(-1, table.headers)}</thead><tbody>\n{body}\n</tbody></table>"


def _html_escaped(text: str) -> str:
    return html.escape(visible(text))


# Also what a renderer would make a link of: addresses with :// or @, and www.
_SPECIAL = re.compile(r"[\\`*\[\]<>&|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]")
_LIST_NUMBER = re.compile(r"^(\d+)(?=[.)](?: |$))")
_MARKDOWN_MARKS = {"best": "**{}**", "close": "<ins>{}</ins>"}


def markdown(parts: Iterable[Part], figures: str = ".") -> str:
    """The parts as Markdown. `figures` is the folder of the SVG files, relative to the Markdown."""
    return "\n\n".join(_markdown_part(part, figures) for part in parts) + "\n"


def _markdown_part(part: Part, figures: str) -> str:
    if isinstance(part, Figure):
        return f"![{_markdown_escaped(part.description)}]({figures}/{part.name}.svg)"
    if isinstance(part, Heading):
        return f"{'#' * part.level} {_markdown_escaped(part.text)}"
    if isinstance(part, Paragraph | Verdict | Method):
        return _markdown_escaped(part.text)
    title = f"{_markdown_escaped(part.folded)}:" if part.folded else ""
    notes = map(_markdown_escaped, (part.caption, *part.notes))
    return "\n\n".join(filter(None, (title, _markdown_table(part), *notes)))


def _markdown_table(table: Table) -> str:
    rule = ["--:" if column in table.numbers else "---" for column in range(len(table.headers))]
    head, *body = (
        [_markdown_escaped(cell) for cell in row] for row in (table.headers, *table.rows)
    )
    for (number, column), mark in table.marks.items():
        body[number][column] = _MARKDOWN_MARKS[mark].format(body[number][column])
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *body))


def _markdown_escaped(text: str) -> str:
    return _LIST_NUMBER.sub(r"\1\\", _SPECIAL.sub(r"\\\g<0>", visible(text)))


_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_GROUPED = re.compile(r"-?\d{1,3}(,\d{3})+")


def spreadsheet(table: Table) -> str:
    """CSV, with the BOM by which Excel knows UTF-8. `mean ± deviation` becomes two columns."""
    spread = {n for n in table.numbers if any(" ± " in cells[n] for cells in table.rows)}

    def row(cells: list[str], is_header: bool) -> list[str]:
        found = []
        for number, cell in enumerate(cells):
            if number not in spread:
                is_grouped = number in table.numbers and not is_header and _GROUPED.fullmatch(cell)
                found.append(cell.replace(",", "") if is_grouped else cell)
            else:
                found += [cell, f"{cell} deviation"] if is_header else cell.partition(" ± ")[::2]
        return list(map(_formula_escaped, found))

    file = io.StringIO()
    csv.writer(file).writerows(
        [row(table.headers, True), *(row(cells, False) for cells in table.rows)]
    )
    return f"\ufeff{file.getvalue()}"


def _formula_escaped(cell: str) -> str:
    """The cell, with an apostrophe in front if a spreadsheet would run it as a formula."""
    cell = visible(cell)
    return f"'{cell}" if cell.startswith(tuple("=+-@")) and not _NUMBER.fullmatch(cell) else cell
