"""Text as the parts that words are made of: runs of letters and digits, and single characters."""

import functools
import unicodedata
from collections.abc import Iterable
from typing import Literal, NamedTuple

import regex

from bert_flax.language import Language
from bert_flax.language.characters import UNSPACED

Category = Literal["letters", "digits", "unspaced", "mark"]

_ATOM = regex.compile(
    rf"(?P<unspaced>(?={UNSPACED})\X)|(?P<run>[\w\u180e--{UNSPACED}--_]+)"
    r"|(?P<mark>\p{RI}{1,2}|(?![\s\p{Cc}\p{Cf}])\X)",
    regex.V1,
)
# Apostrophes and hyphens that people type interchangeably.
_LOOK_ALIKES = str.maketrans("‘’`´ʼ‐‑", "'''''--")


class Atom(NamedTuple):
    start: int
    end: int
    text: str
    category: Category


def atoms_of(text: str) -> list[Atom]:
    """`Dr.Ali 10km` gives Dr, the stop, Ali and 10km. An unspaced script gives each character."""
    return [
        Atom(*match.span(), match[0], _category(match.lastgroup, match[0]))
        for match in _ATOM.finditer(text)
    ]


def _category(group: str | None, text: str) -> Category:
    if group == "run":
        return "digits" if text[0].isdigit() else "letters"
    return "unspaced" if group == "unspaced" else "mark"


@functools.lru_cache(1 << 16)
def fold(text: str) -> str:
    """The text in lower case and NFC, with one kind of apostrophe, of hyphen and of space."""
    return " ".join(unicodedata.normalize("NFC", text.lower()).translate(_LOOK_ALIKES).split())


def joins_within(atoms: list[Atom], spans: Iterable[tuple[int, int]]) -> list[bool]:
    """For each atom, whether it is in the same word as the one before. `spans` are the words."""
    inside = bytearray(atoms[-1].end if atoms else 0)
    for start, end in spans:
        inside[start + 1 : end] = b"\1" * (end - start - 1)
    return [inside[atom.start] == 1 for atom in atoms]


def default_joins(language: Language, text: str, atoms: list[Atom]) -> list[bool]:
    return joins_within(atoms, language.word_spans(text))


def closed_up(atoms: list[Atom], index: int) -> bool:
    """Whether an atom touches the one before it."""
    return 0 < index < len(atoms) and atoms[index - 1].end == atoms[index].start
