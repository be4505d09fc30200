"""A report as Markdown."""

import re
from collections.abc import Iterable

from tasks.report.parts import Figure, Heading, Method, Paragraph, Part, Table, Verdict, visible

# Also what a renderer would make a link of: addresses with :// or @, and www.
_SPECIAL = re.compile(r"[\\`*\[\]<>&|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]")
_LIST_NUMBER = re.compile(r"^(\d+)(?=[.)](?: |$))")
_MARKS = {"best": "**{}**", "close": "<ins>{}</ins>"}


def markdown(parts: Iterable[Part], figures: str = ".") -> str:
    """The parts as Markdown. `figures` is the folder of the SVG files, relative to the Markdown."""
    return "\n\n".join(_part(part, figures) for part in parts) + "\n"


def _part(part: Part, figures: str) -> str:
    if isinstance(part, Figure):
        return f"![{_escaped(part.description)}]({figures}/{part.name}.svg)"
    if isinstance(part, Heading):
        return f"{'#' * part.level} {_escaped(part.text)}"
    if isinstance(part, Paragraph | Verdict | Method):
        return _escaped(part.text)
    title = f"{_escaped(part.folded)}:" if part.folded else ""
    notes = map(_escaped, (part.caption, *part.notes))
    return "\n\n".join(filter(None, (title, _table(part), *notes)))


def _table(table: Table) -> str:
    rule = ["--:" if column in table.numbers else "---" for column in range(len(table.headers))]
    head, *body = ([_escaped(cell) for cell in row] for row in (table.headers, *table.rows))
    for (number, column), mark in table.marks.items():
        body[number][column] = _MARKS[mark].format(body[number][column])
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *body))


def _escaped(text: str) -> str:
    return _LIST_NUMBER.sub(r"\1\\", _SPECIAL.sub(r"\\\g<0>", visible(text)))
