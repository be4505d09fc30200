"""The format of a file, from its name, its first bytes, and any numbers that open its lines."""

import collections
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import regex

from bert_flax import text
from bert_flax.corpus.formats.fields import Field, clear_column, named_column
from bert_flax.corpus.formats.tabular import WORKBOOKS
from bert_flax.errors import UserError
from bert_flax.files import Path

Format = Literal[
    "text", "numbered", "jsonl", "json", "csv", "tsv", "xlsx", "parquet", "mediawiki",
    "wikiextractor", "html", "warc", "tfds",
]  # fmt: skip

OPENING_LINES = 100
_OPENING_BYTES = 1 << 15

_BY_NAME_ALONE: dict[str, Format] = {
    ".csv": "csv", ".tsv": "tsv", ".tab": "tsv", **dict.fromkeys(WORKBOOKS, "xlsx"),
    ".parquet": "parquet", ".html": "html", ".htm": "html", ".xhtml": "html", ".warc": "warc",
    ".wet": "warc", ".jsonl": "jsonl", ".ndjson": "jsonl",
}  # fmt: skip
_UNLESS_IT_OPENS_OTHERWISE: dict[str, Format] = {".json": "json", ".xml": "mediawiki"}
_OPENINGS: dict[Format, str] = {
    "jsonl": r'\{[ \t]*"[^"]*"\s*:',
    "json": r'\[\s*\{\s*"|\[\s*\n\s*"|\{\s*\n\s*"',
    "wikiextractor": "<doc id=",
    "mediawiki": r"<mediawiki\b",
    "html": r"<!doctype html|<html\b",
    "warc": r"WARC/\d",
}
_PROLOG = re.compile(r"(?:\s|<\?xml.*?\?>|<!--.*?-->)*+", re.S)
_EXTRACTED_JSON = re.compile(r'\s*\{"id": "\d+", (?:"revid": "\d*", )?"url": "[^"]*\?curid=')
_WRAPPER = re.compile(r'[^\[]{,200}":\s*\[\s*[{"]')
_CSV_HEADER = re.compile(r'(?:["\w.-]*+[,;])++["\w.-]*')
_CSV_ROW = re.compile(r'"?\d+"?[,;][^\d\s]|"\d+"\t"')  # an id, and then text


def detect(path: Path, suffix: str, encoding: str, fields: Sequence[Field]) -> Format:
    if suffix in _BY_NAME_ALONE:
        return _BY_NAME_ALONE[suffix]
    start = _first_bytes(path)
    if start.startswith(b"PAR1") and b"\0" in start:
        return "parquet"
    # A wrong encoding is for the reader to report, with its line.
    opening = re.sub("\r\n?", "\n", start.decode(encoding, "replace")).removeprefix("\ufeff")
    body = _PROLOG.sub("", opening, count=1)
    apparent = next((name for name, mark in _OPENINGS.items() if re.match(mark, body, re.I)), None)
    if _EXTRACTED_JSON.match(opening):
        return "wikiextractor"
    if suffix == ".json" and apparent == "jsonl":
        return "json" if _is_one_value(opening) else "jsonl"
    if found := apparent or _UNLESS_IT_OPENS_OTHERWISE.get(suffix):
        return found
    lines = opening.strip("\n").split("\n")
    is_cut = len(start) == _OPENING_BYTES and len(lines) > 1
    return _format_of_lines((lines[:-1] if is_cut else lines)[:OPENING_LINES], fields)


def _first_bytes(path: Path) -> bytes:
    """The start of the file. It is empty if the file is gone, and the name alone then decides."""
    try:
        with text.opened(path) as file:
            return file.read(_OPENING_BYTES)
    except UserError:
        if path.exists():
            raise
        return b""


def _is_one_value(opening: str) -> bool:
    """Whether JSON that opens with an object goes on over lines, or has its records inside it."""
    first, _, rest = opening.strip().partition("\n")
    return not first.rstrip().endswith("}") if rest else bool(_WRAPPER.match(first))


def _format_of_lines(lines: list[str], fields: Sequence[Field]) -> Format:
    filled = [line for line in lines if line.strip()]
    if len(filled) > 1 and _CSV_HEADER.fullmatch(filled[0]):
        names = re.split("[,;]", filled[0].replace('"', ""))
        if named_column(names, fields) is not None:
            return "csv"
    if sum(map(bool, map(_CSV_ROW.match, filled))) > max(2, 0.7 * len(filled)):
        return "csv"
    rows = [line.split("\t") for line in filled if "\t" in line.strip()]
    is_tabbed = len(rows) > max(1, 0.9 * len(filled))
    names = [field for field in fields if isinstance(field, str)]
    if filled and "\t" in filled[0] and named_column(filled[0].split("\t"), names) is not None:
        return "tsv"
    if is_numbered(filled):
        has_header = is_tabbed and "\t" in filled[0] and not is_numbered(filled[:1])
        is_quoted = all(row[-1].startswith('"') for row in rows) or any(
            row[-1].startswith('"') and '""' in row[-1] for row in rows
        )
        return "tsv" if has_header or (is_tabbed and is_quoted) else "numbered"
    # Blank lines would end documents, which a table does not have.
    is_table = is_tabbed and len(lines) - len(filled) < 2
    is_chosen = list(fields) != ["text"]
    return "tsv" if is_table and (is_chosen or clear_column(rows) is not None) else "text"


# Telling the number of a line or verse from a number that opens its sentence.

# Cells of their own, as in `12<TAB>`, `GEN 1:1<TAB>` and `2|255|`, are never part of a sentence.
_ID_CELL = r"(?=[^\t]{0,30}\d)\S{1,30}(?: \S{1,15}){0,2} *\t+"
_ID_CELLS = regex.compile(rf" *{_ID_CELL}(?:{_ID_CELL}(?=\S))*|(?:\d+\|)+")
# A number before a space may belong to the sentence: `12 `, `12. `, `[12] `, `1 John 3:16 `.
_NUMBER = regex.compile(
    r"\s*(?:(?P<chapter>(?:(?:\d ?)?[\p{L}\p{M}]+\.? )?\d{1,3}:|\d{1,3}\.)|[\[(])?"
    r"(?P<number>\d{1,9})(?P<mark>[.):\]]?)(?:\s+|$)"
)
_MOST = 0.7  # headings and titles have no number
_LONGEST_STEP = 4  # translations leave verses out, or join them


class _Number(NamedTuple):
    value: int
    style: tuple[bool, str]  # whether a chapter comes before it, and the mark after it
    rest: str

    @property
    def runs_on(self) -> bool:
        """Whether a lower-case word follows, which suggests that the number is in the sentence."""
        return self.rest[:1].title() != self.rest[:1]

    def follows(self, before: "_Number | None", step: int = 1) -> bool:
        return before is not None and 0 < self.value - before.value <= step


def has_id_cells(lines: Sequence[str]) -> bool:
    """Whether the lines are each an id and a text, with no other column."""
    rests = [line[found.end() :] for line in lines if (found := _ID_CELLS.match(line))]
    return sum("\t" not in rest.strip() for rest in rests) > _MOST * len(lines)


def counts_up(lines: Sequence[str]) -> bool:
    """Whether the lines open with consecutive numbers. These may still be years or ordinals."""
    numbers = list(filter(None, map(_number, lines)))
    steps = sum(after.follows(before) for before, after in itertools.pairwise(numbers))
    restarts = sum(number.value == 1 for number in numbers[1:])
    return steps >= max(2, restarts) and 1 + steps + restarts > _MOST * len(lines)


def is_numbered(lines: Sequence[str]) -> bool:
    """Whether the lines open with line or verse numbers, and not with years or amounts.

    Years do not count from 1, and the word after an ordinal or an amount is in lower case.
    """
    if has_id_cells(lines):
        return True
    if not counts_up(lines):
        return False
    numbers = list(filter(None, map(_number, lines)))
    run_on = sum(number.runs_on for number in numbers)
    return any(number.value == 1 for number in numbers) and 2 * run_on < len(numbers)


def without_numbers(
    lines: Iterable[tuple[int, str]], opening: Sequence[str]
) -> Iterator[tuple[int, str]]:
    """The lines without their line or verse numbers.

    A number is removed only if it is written like those in `opening`, and continues the count.
    A line that held only a number is left out, since a blank line would end its document.
    """
    styles = collections.Counter(number.style for number in map(_number, opening) if number)
    style = styles.most_common(1)[0][0] if styles and not has_id_cells(opening) else None
    parsed = ((place, line, _number(line) if style else None) for place, line in lines)
    last = None
    for (place, line, number), (_, _, following) in itertools.pairwise(
        itertools.chain(parsed, [(0, "", None)])
    ):
        rest = line
        if cells := _ID_CELLS.match(line):
            rest = line[cells.end() :]
        elif number and number.style == style and _fits(last, number, following):
            rest, last = number.rest, number
        if rest.strip() or not line.strip():
            yield place, rest


def _fits(last: _Number | None, number: _Number, following: _Number | None) -> bool:
    if following and following.follows(number):
        return True
    if following and following.follows(last):  # the count goes on without this line
        return False
    if number.runs_on and not number.style[0]:
        return number.follows(last)
    return number.value == 1 or number.follows(last, _LONGEST_STEP)


def _number(line: str) -> _Number | None:
    if not (found := _NUMBER.match(line)):
        return None
    style = (bool(found["chapter"]), found["mark"])
    return _Number(int(found["number"]), style, line[found.end() :])
