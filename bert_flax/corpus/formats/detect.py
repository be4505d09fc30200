"""The format of a file, from its name and its first bytes."""

import re
from collections.abc import Sequence
from typing import Literal

from bert_flax import text
from bert_flax.corpus.formats.cells import WORKBOOKS
from bert_flax.corpus.formats.fields import Field, clear_column, named_column
from bert_flax.corpus.formats.numbering import is_numbered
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
    apparent, by_name = apparent_format(opening), _UNLESS_IT_OPENS_OTHERWISE.get(suffix)
    if _EXTRACTED_JSON.match(opening):
        return "wikiextractor"
    if suffix == ".json" and apparent == "jsonl":
        return "json" if _is_one_value(opening) else "jsonl"
    if found := apparent or by_name:
        return found
    lines = opening.strip("\n").split("\n")
    is_cut = len(start) == _OPENING_BYTES and len(lines) > 1
    return _format_of_lines((lines[:-1] if is_cut else lines)[:OPENING_LINES], fields)


def apparent_format(opening: str) -> Format | None:
    """The format that announces itself at the start of a file, if one does."""
    start = _PROLOG.sub("", opening, count=1)
    return next((name for name, mark in _OPENINGS.items() if re.match(mark, start, re.I)), None)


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
