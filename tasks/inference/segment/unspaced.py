"""Words in the scripts that have no spaces.

The first guess is the cheapest path through the training set's words and the language's default
ones. A perceptron over the characters beside each gap then corrects it.
"""

import collections
import dataclasses
import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Self

from bert_flax.language import Language, is_unspaced, script_of
from tasks.inference.segment.atoms import (
    Atom,
    Gap,
    atoms_of,
    closed_up,
    fold,
    gap_score,
    joins_within,
    learn_weights,
)
from tasks.kinds.example import Inputs, hashed

_LONGEST_WORD = 16  # atoms
_KNOWN_COST = 1
_DEFAULT_COST = 1.5
_FRAGMENT_COST = 3
_MOST_GAPS = 300_000  # that the perceptron learns from
_BY_CHARACTER = 0.98  # a set is cut by character if this share of its words has only one


@dataclasses.dataclass(frozen=True)
class UnspacedWords:
    by_character: list[str]
    """The categories of atoms in which each character is a word."""
    words: frozenset[str]
    weights: dict[str, float]
    """The perceptron's, by feature. Two atoms are joined if their gap's sum is positive."""

    @classmethod
    def learn(cls, sentences: Sequence[Inputs], language: Language) -> Self:
        by_character = _cut_by_character(sentences)
        if by_character:
            return cls(by_character, frozenset(), {})
        sentences = [s for s in dict.fromkeys(sentences) if any(map(is_unspaced, s))]
        uses = collections.Counter(word for s in sentences for word in _unspaced_words(s))
        random.Random(0).shuffle(sentences)
        gaps = (gap for sentence in sentences for gap in _examples(sentence, uses, language))
        return cls([], frozenset(uses), learn_weights(itertools.islice(gaps, _MOST_GAPS)))

    def apply(self, atoms: list[Atom], default: list[bool], joins: list[bool]) -> None:
        if self.by_character:
            for index in _gaps(atoms):
                joins[index] = False
        elif self.words:
            gaps = _features(atoms, default, lambda word: hashed(word) in self.words)
            for index, guess, features in gaps:
                joins[index] = gap_score(self.weights, features, guess) > 0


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
    cut = sorted(c for c, flags in is_single.items() if sum(flags) >= _BY_CHARACTER * len(flags))
    script = max(("letters", "unspaced"), key=lambda category: len(is_single[category]))
    return cut if script in cut else []


def _unspaced_words(sentence: Inputs) -> set[str]:
    return {fold(word) for word in sentence if is_unspaced(word)}


def _examples(
    sentence: Inputs, uses: collections.Counter[str], language: Language
) -> Iterator[Gap]:
    """Each gap's features, the first guess, and whether it lies inside a word."""
    text = ""
    spans = []
    for word in sentence:
        joint = text[-1:] + word[:1]
        text += " " if joint.isalnum() and not is_unspaced(joint) else ""
        spans.append((len(text), len(text) + len(word)))
        text += word
    atoms = atoms_of(text)
    present = _unspaced_words(sentence)
    default = joins_within(atoms, language.word_spans(text))
    gold = joins_within(atoms, spans)
    # A word that only this sentence has counts as unseen, so that the model learns of unseen words.
    gaps = _features(atoms, default, lambda word: uses[word] > (word in present))
    return (Gap(features, guess, gold[index]) for index, guess, features in gaps)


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
            starting[start] = size
            ending[end] = max(ending[end], size)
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
            is_default = is_edge[start] and is_edge[end]
            steps.append((end, _DEFAULT_COST if is_default else _FRAGMENT_COST))
            if is_edge[end]:
                break
        for end, cost in steps:
            best[end] = min(best[end], (best[start][0] + cost, start))
    joins = [True] * len(known)
    end = len(known)
    while end:
        end = best[end][1]
        joins[end] = False
    return joins
