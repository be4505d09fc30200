"""An example, and the record it is read from: its texts, marks and labels, and their faults."""

import collections
import hashlib
import logging
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import regex

from bert_flax.errors import UserError
from bert_flax.language import INVISIBLE

log = logging.getLogger(__name__)

Inputs = tuple[str, ...]  # one or two texts, or the words of a sentence
Labels = tuple[str, ...]  # the labels of the text, or a label for each word


class Example(NamedTuple):
    inputs: Inputs
    labels: Labels


class PartialLabels(tuple[str, ...]):
    """Labels from a file that marks only some types, and says nothing about the others."""

    annotated: tuple[str, ...]

    @classmethod
    def of(cls, example: Example, annotated: Iterable[str]) -> Example:
        labels = cls(example.labels)
        labels.annotated = tuple(annotated)
        return Example(example.inputs, labels)


_JOINERS = r"\u200c\u200d\u034f"
# A joiner is spelling beside these, as in Persian, the Indic scripts and emoji.
_JOINING = (
    r"[[\p{L}\p{M}\p{Extended_Pictographic}]"
    rf"--[\p{{Latin}}\p{{Greek}}\p{{Cyrillic}}\u0300-\u036f{_JOINERS}]]"
)
_THAI_OR_KHMER = r"\p{Line_Break=SA}"  # there, a zero-width space separates words
_UNSEEN = regex.compile(
    rf"[[{INVISIBLE}{_JOINERS}]--[\s\x1c-\x1f]]"
    rf"(?<!{_THAI_OR_KHMER}\u200b(?={_THAI_OR_KHMER}))"
    rf"(?<!{_JOINING}[{_JOINERS}]{{1,2}}|[{_JOINERS}](?={_JOINING}))",
    regex.V1,
)


def visible(text: str) -> str:
    """The text without soft hyphens, direction marks, zero-width spaces and their like."""
    return text if text.isascii() and text.isprintable() else _UNSEEN.sub("", text)


def visible_places(text: str) -> list[int]:
    """Where each character of `visible(text)` lies in the text."""
    unseen = {match.start() for match in _UNSEEN.finditer(text)}
    return [place for place in range(len(text)) if place not in unseen]


def has_one_case(inputs: Inputs) -> bool:
    """Whether it is all in lower case or all in capitals."""
    whole = "".join(inputs)
    return whole.islower() or whole.isupper()


def plain(text: str) -> str:
    """A text or a word as a system gets it. One that is wholly invisible stays: it has a label."""
    return unicodedata.normalize("NFC", visible(text) or text)


# Hashes of words, which a bundle holds in place of its training text.

T = TypeVar("T")

# With a million features, about one look-up in 300 million finds another feature's weight.
_HASHER = hashlib.blake2s(digest_size=6)


def hashed(text: str) -> str:
    """The same on every machine, unlike Python's `hash`. Stored models depend on it."""
    hasher = _HASHER.copy()  # quicker than making a new one
    hasher.update(text.encode())
    return hasher.hexdigest()


def hashes(texts: Iterable[str]) -> list[str]:
    """Sorted by hash, since the texts' own order would help to guess them."""
    return sorted(map(hashed, texts))


def hashed_keys(table: Mapping[str, T]) -> dict[str, T]:
    by_hash = {hashed(text): value for text, value in table.items()}
    return {key: by_hash[key] for key in sorted(by_hash)}


# Some files write a line break or a tab as a backslash and a letter.
_SEPARATOR = r"[\r\n\t\v\x85\u2028\u2029]|\\[nt]|\[SEP\]|</s>|<br\s*/?>|\|\|\|"
_BREAK = re.compile(rf"(?:{_SEPARATOR})(?:\s|{_SEPARATOR})*+")


def split_pair(text: str) -> Inputs:
    """The two texts on either side of a line break, a tab or a mark, or else the text alone."""
    parts = tuple(filter(None, map(str.strip, _BREAK.split(text))))
    return parts if len(parts) == 2 else (text,)


class Record(NamedTuple):
    """A file's item or row. Its fields end up named by role: `text`, `text_pair` and `label`."""

    where: str  # the file, with the line or row
    fields: dict[str, Any]


class NoLabels(UserError):
    """The file has no labels where they were looked for. In a test set they may be hidden."""

    def __init__(self, message: str, rows: Iterable[Sequence[Any]] = ()) -> None:
        super().__init__(message)
        self.rows = list(rows)  # the first few, to see if the labels are in another column


class ColumnsError(UserError):
    """Its message advises the task's `columns`. A command without a config has to add to that."""


class NamesError(UserError):
    """As `ColumnsError`, for the names in the task's `labels`."""


class NoLabelColumn(NoLabels, ColumnsError):
    """No column or field has one of the names that the labels were looked for under."""


class WarningCounts:
    """Counts what was left out or adjusted, so that each problem is reported once."""

    def __init__(self) -> None:
        self._counts = collections.Counter[str]()
        self._firsts: dict[str, str] = {}

    def add(self, what: str, where: str) -> None:
        """Count one case. `what` will follow the count, as in "3 span(s) cut a word"."""
        self._counts[what] += 1
        self._firsts.setdefault(what, where)

    def warnings(self) -> list[str]:
        return [
            f"{count:,} {what}. The first is at {self._firsts[what]}."
            for what, count in self._counts.items()
        ]

    def log(self) -> None:
        for warning in self.warnings():
            log.warning("%s", warning)


# Two spans in a text, or one in each of two, kept as marks inside the texts.
#
# Offsets would go wrong whenever a text is normalised. The marks are Unicode noncharacters, which
# are reserved for such use.

_EDGES = ("\ufdd0", "\ufdd1"), ("\ufdd2", "\ufdd3")  # each span's start and end
_MARKS = "".join(map("".join, _EDGES))
_MARK = re.compile(f"[{_MARKS}]")
_BRACKETS = re.compile(r"\[([^][]+)\]")


class Mention(NamedTuple):
    text: int  # 0, or 1 in the second text of a pair
    start: int  # in characters
    end: int


def marked(texts: Sequence[str], mentions: Sequence[Mention]) -> Inputs:
    """The texts with marks around the two mentions, which may come in any order and may overlap."""
    edges = [(text, at) for text, start, end in mentions for at in (start, end)]
    edited = [_MARK.sub("\ufffd", text) for text in texts]
    for (index, at), mark in sorted(zip(edges, _MARKS, strict=True), reverse=True):
        edited[index] = edited[index][:at] + mark + edited[index][at:]
    return tuple(edited)


def unmarked(inputs: Inputs) -> tuple[Inputs, tuple[Mention, Mention]]:
    """The inverse of `marked`."""
    edges = {
        match[0]: (text, match.start() - earlier)
        for text, part in enumerate(inputs)
        for earlier, match in enumerate(_MARK.finditer(part))
    }
    first, second = (Mention(*edges[a], edges[b][1]) for a, b in _EDGES)
    return without_marks(inputs), (first, second)


def is_marked(inputs: Inputs) -> bool:
    """Whether `marked` could have made these."""
    if sorted(_MARK.findall("".join(inputs))) != list(_MARKS):
        return False
    spans = zip((inputs[0], inputs[-1]), _EDGES, strict=True)
    texts = (re.search(f"{start}(.*){end}", text, re.DOTALL) for text, (start, end) in spans)
    return all(match and _MARK.sub("", match[1]) for match in texts)


def without_marks(inputs: Inputs) -> Inputs:
    return tuple(_MARK.sub("", text) for text in inputs)


def bracketed(inputs: Inputs) -> Inputs:
    """The texts with brackets for marks, as in `[Ane] said that [she] would come.`"""
    return tuple(text.translate(str.maketrans(_MARKS, "[][]")) for text in inputs)


def from_brackets(texts: Inputs) -> Inputs | None:
    """The inverse of `bracketed`, or None unless there are two spans and every text has one."""
    matches = [(at, match) for at, text in enumerate(texts) for match in _BRACKETS.finditer(text)]
    if [at for at, _ in matches] != [0, len(texts) - 1]:
        return None
    mentions = []
    for number, (at, match) in enumerate(matches):
        start = match.start() - 2 * (number - at)  # an earlier pair in this text is gone
        mentions.append(Mention(at, start, start + len(match[1])))
    return marked([_BRACKETS.sub(r"\1", text) for text in texts], mentions)
