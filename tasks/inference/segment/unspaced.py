"""Words that spaces do not mark: in scripts without spaces, and with spaces inside them.

Without spaces, the first guess is the cheapest path through the training set's words and the
language's default ones. An averaged perceptron over the characters beside each gap then corrects
it, where the training set's idea of a word differs.
"""

import collections
import dataclasses
import functools
import itertools
import math
import random
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Self

import regex

from bert_flax.language import Language
from bert_flax.language.characters import is_unspaced, script_of
from tasks.inference.segment.atoms import (
    Atom,
    Gap,
    atoms_of,
    closed_up,
    default_joins,
    fold,
    gap_score,
    joins_within,
    learn_weights,
)
from tasks.kinds.example import Inputs, hashed, hashed_keys, hashes

_LONGEST_WORD = 16  # atoms
_KNOWN_COST, _DEFAULT_COST, _FRAGMENT_COST = 1, 1.5, 3
_MOST_GAPS = 300_000  # that the perceptron learns from
_BY_CHARACTER = 0.98  # a set is cut by character if this share of its words has only one


@dataclasses.dataclass(frozen=True)
class UnspacedWords:
    by_character: list[str]
    """The categories of atoms in which each character is a word."""
    words: list[str]
    weights: dict[str, float]
    """The perceptron's, by feature. Two atoms are joined if their gap's sum is positive."""

    @classmethod
    def learn(cls, sentences: Sequence[Inputs], language: Language) -> Self:
        by_character = _cut_by_character(sentences)
        if by_character:
            return cls(by_character, [], {})
        sentences = [s for s in dict.fromkeys(sentences) if any(map(is_unspaced, s))]
        uses = collections.Counter(word for s in sentences for word in _unspaced_words(s))
        random.Random(0).shuffle(sentences)
        gaps = (gap for sentence in sentences for gap in _examples(sentence, uses, language))
        return cls([], sorted(uses), learn_weights(itertools.islice(gaps, _MOST_GAPS)))

    def apply(self, atoms: list[Atom], default: list[bool], joins: list[bool]) -> None:
        if self.by_character:
            for index in _gaps(atoms):
                joins[index] = False
        elif self.words:
            for index, guess, features in _features(atoms, default, self._is_known):
                joins[index] = gap_score(self.weights, features, guess) > 0

    def with_hashes(self) -> Self:
        return dataclasses.replace(
            self, words=hashes(self.words), weights=hashed_keys(self.weights)
        )

    def _is_known(self, word: str) -> bool:
        return hashed(word) in self._words

    @functools.cached_property
    def _words(self) -> frozenset[str]:
        return frozenset(self.words)


def _cut_by_character(sentences: Sequence[Inputs]) -> list[str]:
    """The categories of atoms that the training set cuts into single characters.

    Chinese and Korean sets often do that, and some cut `1998` and Latin words in the same way.
    """
    is_single: dict[str, list[bool]] = collections.defaultdict(list)
    for word, count in collections.Counter(itertools.chain.from_iterable(sentences)).items():
        atoms = atoms_of(word)
        if atoms:
            size = len(atoms) if atoms[0].category == "unspaced" else len(word)
            is_single[atoms[0].category] += [size == 1] * count
    found = sorted(c for c, flags in is_single.items() if sum(flags) >= _BY_CHARACTER * len(flags))
    script = max(("letters", "unspaced"), key=lambda category: len(is_single[category]))
    return found if script in found else []


def _unspaced_words(sentence: Inputs) -> set[str]:
    return {fold(word) for word in sentence if is_unspaced(word)}


def _examples(
    sentence: Inputs, uses: collections.Counter[str], language: Language
) -> Iterator[Gap]:
    """Each gap's features, the first guess, and whether it lies inside a word."""
    text, spans = "", []
    for word in sentence:
        joint = text[-1:] + word[:1]
        text += " " if joint.isalnum() and not is_unspaced(joint) else ""
        spans.append((len(text), len(text) + len(word)))
        text += word
    atoms, present = atoms_of(text), _unspaced_words(sentence)
    gold = joins_within(atoms, spans)
    # A word that only this sentence has counts as unseen, so that the model learns of unseen words.
    found = _features(
        atoms, default_joins(language, text, atoms), lambda word: uses[word] > (word in present)
    )
    return (Gap(features, guess, gold[index]) for index, guess, features in found)


def _gaps(atoms: list[Atom]) -> Iterator[int]:
    """The atoms that touch the one before, where either is of an unspaced script."""
    for index, pair in enumerate(itertools.pairwise(atoms), 1):
        if closed_up(atoms, index) and any(atom.category == "unspaced" for atom in pair):
            yield index


def _features(
    atoms: list[Atom], default: list[bool], is_known: Callable[[str], bool]
) -> Iterator[tuple[int, bool, list[str]]]:
    """For each gap: its index, the first guess, and its features."""
    known = _known_ends(atoms, is_known)
    guesses = _first_guess(known, default)
    ending, starting, across = ([0] * (len(atoms) + 1) for _ in range(3))
    for start, ends in enumerate(known):
        for end in ends:
            size = min(end - start, 4)
            starting[start], ending[end] = size, max(ending[end], size)
            across[start + 1 : end] = [max(size, other) for other in across[start + 1 : end]]
    padded = ["", *(fold(a.text) if a.category != "digits" else "0" for a in atoms), ""]
    for index in _gaps(atoms):
        a, b, c, d = padded[index - 1 : index + 3]
        votes = f"{guesses[index]:d}{default[index]:d}"
        features = [
            f"votes {votes} {script_of(b[0])} {script_of(c[0])}",
            f"words {votes} {ending[index]} {across[index]} {starting[index]}",
            f"across {across[index]}",
            f"{a} _|",
            f"{b}|",
            f"|{c}",
            f"|_ {d}",
            f"{b}| {votes}",
            f"|{c} {votes}",
            f"{a} {b}|",
            f"{b}|{c}",
            f"|{c} {d}",
            f"{a} {b}|{c}",
            f"{b}|{c} {d}",
        ]
        yield index, guesses[index], features


def _known_ends(atoms: list[Atom], is_known: Callable[[str], bool]) -> list[list[int]]:
    """For each atom, the ends of the known words that start with it."""
    texts = [fold(atom.text) for atom in atoms]
    touches = [closed_up(atoms, index) for index in range(len(atoms) + 1)]
    known: list[list[int]] = [[] for _ in atoms]
    for start, ends in enumerate(known):
        word = ""
        for index in range(start, start + _LONGEST_WORD):
            word += texts[index]
            if is_known(word):
                ends.append(index + 1)
            if not touches[index + 1]:
                break
    return known


def _first_guess(known: list[list[int]], default: list[bool]) -> list[bool]:
    is_edge = [*(not joins for joins in default), True]
    best = [(0.0, 0), *[(math.inf, 0)] * len(known)]  # a path's cost, and its last word's start
    for start, ends in enumerate(known):
        steps: list[tuple[int, float]] = [(end, _KNOWN_COST) for end in ends]
        for end in range(start + 1, start + _LONGEST_WORD + 1):
            steps.append(
                (end, _DEFAULT_COST if is_edge[start] and is_edge[end] else _FRAGMENT_COST)
            )
            if is_edge[end]:
                break
        for end, cost in steps:
            best[end] = min(best[end], (best[start][0] + cost, start))
    joins, end = [True] * len(known), len(known)
    while end:
        end = best[end][1]
        joins[end] = False
    return joins


Offsets = tuple[int, int]

_UNDERSCORE = regex.compile(r"(?<=[\p{L}\p{M}\d.])_(?=[\p{L}\d])")
_PLAIN_WORDS = regex.compile(r"[\p{L}\p{M}]+(?:_[\p{L}\p{M}]+)+")
_SPACE = regex.compile(r"\p{Zs}+")
_NUMBER = regex.compile(r"\d{1,3}(?: \d{3})+(?:[.,]\d+)?")
_LEAST_UNDERSCORED = 0.02  # of all different words; user names and file names stay under it
_LEAST_NAMES = 3
_LONGEST = 8  # parts of one word


def uses_underscores(sentences: Sequence[Inputs]) -> bool:
    """Whether the training set writes `_` for the space inside a word."""
    words = set(itertools.chain.from_iterable(sentences))
    return sum(bool(_PLAIN_WORDS.fullmatch(w)) for w in words) > _LEAST_UNDERSCORED * len(words)


def with_spaces(word: str) -> str:
    return _UNDERSCORE.sub(" ", word)


def with_underscores(word: str) -> str:
    return _SPACE.sub("_", word)


@dataclasses.dataclass(frozen=True)
class Phrases:
    """Words with spaces inside: Vietnamese `học sinh` or `học_sinh`, names, and `10 000`."""

    known: list[str]
    joins_numbers: bool
    joins_names: bool
    """Whether capitalised words in a row are one word."""
    titles: list[str]
    """Capitalised words that stay apart from a name that follows."""

    @classmethod
    def learn(cls, sentences: Sequence[Inputs]) -> Self:
        words = itertools.chain.from_iterable(sentences)
        spaced = collections.Counter(word for word in words if _SPACE.search(word.strip()))
        if not spaced:
            return cls([], False, False, [])
        whole = collections.Counter(map(fold, spaced.elements()))
        apart = collections.Counter(
            phrase
            for sentence in sentences
            for size in (2, 3)
            for start in range(len(sentence) - size + 1)
            if (phrase := fold(" ".join(sentence[start : start + size]))) in whole
        )
        names = [word.split() for word in spaced if all(map(_is_capitalised, word.split()))]
        before_names = {
            fold(word)
            for sentence in sentences
            for word, following in itertools.pairwise(sentence)
            if _is_capitalised(word) and following[:1].isupper()
        }
        titles = before_names - {fold(name[0]) for name in names}
        joins_names = len(names) >= max(_LEAST_NAMES, len(before_names))
        return cls(
            sorted(phrase for phrase, count in whole.items() if count >= apart[phrase]),
            any(map(_NUMBER.fullmatch, whole)),
            joins_names,
            sorted(titles) if joins_names else [],
        )

    def with_hashes(self) -> Self:
        return dataclasses.replace(self, known=hashes(self.known), titles=hashes(self.titles))

    def join(self, text: str, spans: list[Offsets]) -> list[Offsets]:
        """Merge the spans that form one word, taking the longest match from the left."""
        if not self.known:
            return spans
        joined, first = [], 0
        while first < len(spans):
            start = spans[first][0]
            lasts = range(min(first + _LONGEST, len(spans)) - 1, first, -1)
            last = next((n for n in lasts if self._is_word(text[start : spans[n][1]])), first)
            joined.append((start, spans[last][1]))
            first = last + 1
        return joined

    def _is_word(self, phrase: str) -> bool:
        parts = _SPACE.split(phrase)
        if len(parts) != len(phrase.split()):  # it goes over a tab or the end of a line
            return False
        folded = fold(phrase)
        if hashed(folded) in self._known or (self.joins_numbers and _NUMBER.fullmatch(folded)):
            return True
        is_name = self.joins_names and len(parts) > 1 and all(map(_is_capitalised, parts))
        return is_name and hashed(fold(parts[0])) not in self._titles

    @functools.cached_property
    def _known(self) -> frozenset[str]:
        return frozenset(self.known)

    @functools.cached_property
    def _titles(self) -> frozenset[str]:
        return frozenset(self.titles)


def _is_capitalised(word: str) -> bool:
    composed = unicodedata.normalize("NFC", word)
    return composed.istitle() and composed.isalpha()
