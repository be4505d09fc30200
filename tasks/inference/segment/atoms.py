"""Text as the parts that words are made of: runs of letters and digits, and single characters.

The segmenter decides, at each gap between two atoms, whether they are in one word.
"""

import collections
import functools
import itertools
import random
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

import regex

from bert_flax.language import UNSPACED
from tasks.kinds.example import hashed

Offsets = tuple[int, int]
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


def joins_within(atoms: list[Atom], spans: Iterable[Offsets]) -> list[bool]:
    """For each atom, whether it is in the same word as the one before. `spans` are the words."""
    inside = bytearray(atoms[-1].end if atoms else 0)
    for start, end in spans:
        inside[start + 1 : end] = b"\1" * (end - start - 1)
    return [inside[atom.start] == 1 for atom in atoms]


def closed_up(atoms: list[Atom], index: int) -> bool:
    """Whether an atom touches the one before it."""
    return 0 < index < len(atoms) and atoms[index - 1].end == atoms[index].start


_GUESS_WEIGHT = 4
_EPOCHS = 4


class Gap(NamedTuple):
    """An example for the averaged perceptron that corrects a first guess."""

    features: list[str]
    guess: bool
    answer: bool


def gap_score(weights: Mapping[str, float], features: Iterable[str], guess: bool) -> float:
    """Positive for yes. The `weights` are by the hash of each feature."""
    return _prior(guess) + sum(weights.get(hashed(feature), 0) for feature in features)


def learn_weights(gaps: Iterable[Gap]) -> dict[str, float]:
    index: dict[str, int] = collections.defaultdict(itertools.count().__next__)
    examples = [([index[f] for f in features], guess, answer) for features, guess, answer in gaps]
    weights = [0] * len(index)
    dated = [0] * len(index)  # each change times its step, for the mean
    shuffle = random.Random(0).shuffle
    step = 1
    for _ in range(_EPOCHS):
        shuffle(examples)
        for features, guess, answer in examples:
            sign = 1 if answer else -1
            if sign * (_prior(guess) + sum(map(weights.__getitem__, features))) < _GUESS_WEIGHT:
                for feature in features:
                    weights[feature] += sign
                    dated[feature] += sign * step
            step += 1
    means = {name: round(weights[n] - dated[n] / step, 1) for name, n in index.items()}
    return {name: mean for name, mean in means.items() if mean}


def _prior(guess: bool) -> int:
    return _GUESS_WEIGHT if guess else -_GUESS_WEIGHT
