"""The report's parts as HTML, as Markdown and as spreadsheets."""

import base64
import csv
import functools
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

from tasks.report.parts import Figure, Heading, Part, Table, metric_name, visible
from tasks.systems.facts import counted, in_prose


def template(name: str) -> Any:
    """A file of templates/. Only HTML is escaped unasked: Markdown has the filter `paragraph`."""
    return environment().get_template(name)


@functools.cache
def environment() -> Any:
    import jinja2

    jinja = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    jinja.filters |= {f.__name__: f for f in (counted, in_prose, metric_name, visible)}
    jinja.filters |= {"paragraph": _markdown_escaped, "code": _code, "number": "{:,}".format}
    return jinja


def page(parts: Sequence[Part]) -> str:
    """The parts as HTML. The first is its title, and links come before the first section."""
    headings = {number: part for number, part in enumerate(parts) if isinstance(part, Heading)}
    return template("report.html").render(
        title=headings[0].text,
        sections={number: text for number, (text, level) in headings.items() if level == 2},
        parts=[(type(part).__name__, part) for part in parts],
        data_url=lambda svg: f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}",
    )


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
    if not isinstance(part, Table):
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


def _code(name: str) -> str:
    """Inline code, between more backticks than the name has in a row."""
    ticks = max(re.findall("`+", name), default="")
    return f"`{ticks} {visible(name)} {ticks}`" if ticks else f"`{visible(name)}`"


_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_GROUPED = re.compile(r"-?\d{1,3}(,\d{3})+")


def spreadsheet(table: Table) -> str:
    """CSV, with the BOM by which Excel knows UTF-8. `mean ± deviation` becomes two columns."""
    spread = {n for n in table.numbers if any(" ± " in cells[n] for cells in table.rows)}

    def row(cells: list[str], is_header: bool) -> list[str]:
        written = []
        for number, cell in enumerate(cells):
            if number not in spread:
                is_grouped = number in table.numbers and not is_header and _GROUPED.fullmatch(cell)
                written.append(cell.replace(",", "") if is_grouped else cell)
            else:
                written += [cell, f"{cell} deviation"] if is_header else cell.partition(" ± ")[::2]
        return list(map(_formula_escaped, written))

    file = io.StringIO()
    csv.writer(file).writerows(
        [row(table.headers, True), *(row(cells, False) for cells in table.rows)]
    )
    return f"\ufeff{file.getvalue()}"


def _formula_escaped(cell: str) -> str:
    """The cell, with an apostrophe in front if a spreadsheet would run it as a formula."""
    cell = visible(cell)
    return f"'{cell}" if cell.startswith(tuple("=+-@")) and not _NUMBER.fullmatch(cell) else cell
