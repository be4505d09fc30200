"""WebAnno TSV 3, which INCEpTION exports: a word on each line, and a column for each feature."""

import itertools
import re
from collections.abc import Iterator

from bert_flax import text
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.fields import TaskFile
from tasks.kinds.example import ColumnsError, Record

_FIRST_FEATURE = 3  # after the word's number, its offsets and the word
_VALUE = re.compile(r"((?:\\.|[^\\|\[])*)(\[\d+\])?")  # of the first span, if several are stacked
_ESCAPED = re.compile(r"\\(.)")


def is_webanno(path: Path) -> bool:
    lines = (line for _, line in itertools.islice(text.lines(path), 10) if line.strip())
    return next(lines, "").lstrip('"').upper().startswith("#FORMAT=WEBANNO TSV")


def read_webanno(file: TaskFile) -> Iterator[Record]:
    """A record for each word, and an empty one for each blank line."""
    features: list[tuple[str, str]] = []  # the layer and the name of each column
    column = None
    words: list[Record] = []  # of the sentence so far
    before = ""
    for number, line in text.lines(file.path):
        where = f"{file.path}:{number}"
        cells = line.split("\t")
        if line.startswith("#T_SP="):
            layer, *names = line.strip().removeprefix("#T_SP=").split("|")
            features += [(layer.rpartition(".")[2], name) for name in names]
        elif not line.strip():
            yield from (*words, Record(where, {}))
            words = []
        elif line.startswith("#"):
            continue
        elif len(cells) < _FIRST_FEATURE + len(features):
            raise UserError(f"{where}: WebAnno TSV has a column for each feature, between tabs.")
        else:
            is_part = "." in cells[0] and bool(words)  # of the word before it
            if not is_part:
                words.append(Record(where, {"text": _ESCAPED.sub(r"\1", cells[2])}))
            word = words[-1].fields
            if file.labelled and word.get("label", "O") == "O":
                column = column or _FIRST_FEATURE + _chosen(file, features)
                follows = len(words) > 1 and words[-2].fields["label"] != "O"
                word["label"], span = _tag(file, cells[column], before * follows, number)
                before = span or before
                if is_part and span:
                    file.warn("span(s) end inside a word, which is marked whole", number)
    yield from words


def _tag(file: TaskFile, cell: str, before: str, number: int) -> tuple[str, str]:
    """The word's tag and its span, if it has one. `before` is the span of the word before."""
    value = _VALUE.match(cell)
    assert value
    if value.end() < len(cell):
        file.warn("word(s) lie in several spans, of which the first counts", number)
    if value[1] == "*":
        file.warn("word(s) lie in a span that has no label, and count as outside", number)
    if value[1] in ("_", "*", ""):
        return "O", ""
    tag = _ESCAPED.sub(r"\1", value[1])
    if file.kind.inner_tag(tag):  # the words of one span have the same number
        tag = f"I-{tag}" if value[2] and value[0] == before else f"B-{tag}"
    return tag, value[0]


def _chosen(file: TaskFile, features: list[tuple[str, str]]) -> int:
    """The feature that `columns.label` names, or else the usual one for the task's kind."""
    usual = ("NamedEntity", "value") if file.kind.inner_tag("type") else ("POS", "PosValue")
    if file.columns.label:
        wanted = str(file.columns.label).lower()
        matches = [n for n, names in enumerate(features) if wanted in map(str.lower, names)]
    else:
        matches = [features.index(usual)] if usual in features else list(range(len(features)))
    if len(matches) != 1:
        names = ", ".join(map(".".join, features)) or "none"
        raise ColumnsError(
            f"{file.path}: its features are {names}. Name one, or its layer, in `columns.label`."
        )
    return matches[0]
