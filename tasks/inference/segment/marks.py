"""Which hyphens, apostrophes, stops and other marks belong to the words beside them.

A decision list. Each mark has contexts, from the general (a hyphen between letters) to the
particular (the one between `e` and `mail`), and the most particular that has a rule decides.
Where none has, the language's default stands.
"""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Self

from tasks.inference.segment.atoms import Atom, atoms_of, closed_up, fold
from tasks.kinds.example import Inputs, hashed

# Where the mark is written: `a-b`, `a- b`, `a -b`, or against another mark.
Position = Literal["inner", "trailing", "leading", "pair"]
Side = Literal["both", "left", "right", "neither"]  # what the mark is joined to

_SIDES: dict[tuple[bool, bool], Side] = {
    (True, True): "both",
    (True, False): "left",
    (False, True): "right",
    (False, False): "neither",
}
_NOTHING = Atom(0, 0, "", "mark")  # beyond the ends of the text
_LEAST_TYPES = 3  # different words that are needed to make a rule for all words of their shape
_RARE = 2  # a word is rare if it occurs no more often than this
_LONGEST_CLITIC = 3
_LONGEST_ABBREVIATION = 5
_LEAST_USES = 2
_LEAST_SHARE = 0.3  # of an abbreviation's uses must have a stop and then more words
# Initials, ordinals and `U.S.` keep their stop where other words do not.
_SPECIAL_SHAPES = ("A", "number", "year", "dotted")
# The vote of a mark that stands alone. `a - b` may have had those spaces in the raw text too, and
# then it does not show how `a-b` is cut.
_FREE_WEIGHT = 0.5


class _Context(NamedTuple):
    name: str
    least_support: float
    names: Side | None = None  # which of the words beside the mark it names, if any


class _Use(NamedTuple):
    """A mark in the training set, with the atoms beside it."""

    position: Position
    left: str
    mark: str
    right: str
    side: Side
    is_final: bool = False  # in its sentence


@dataclasses.dataclass(frozen=True)
class MarkRules:
    rules: dict[str, Side]

    @classmethod
    def learn(cls, sentences: Sequence[Inputs]) -> Self:
        uses = collections.Counter(_uses(sentences))
        words = collections.Counter(fold(word) for sentence in sentences for word in sentence)
        contexts = {use: _contexts(use.position, use.left, use.mark, use.right) for use in uses}
        rules: dict[str, Side] = {}
        decided: dict[_Use, Side] = {}
        for level in range(max(map(len, contexts.values()), default=0)):
            groups = collections.defaultdict(list)
            for use, its_contexts in contexts.items():
                if level < len(its_contexts) and (context := its_contexts[level]):
                    groups[context].append(use)
            for context, group in groups.items():
                side = _vote(context, {use: uses[use] for use in group}, words)
                # A rule for a shape serves unseen words too, so it is kept even if it adds nothing.
                if side and not (context.names and all(decided.get(u) == side for u in group)):
                    rules[context.name] = side
                    decided.update(dict.fromkeys(group, side))
        return cls(rules)

    def apply(self, atoms: list[Atom], joins: list[bool]) -> None:
        """Overwrite `joins` beside each mark that has a rule."""
        for index, atom in enumerate(atoms):
            if atom.category != "mark":
                continue
            left = atoms[index - 1] if index else _NOTHING
            right = atoms[index + 1] if index + 1 < len(atoms) else _NOTHING
            touches_left = closed_up(atoms, index) and _is_word(left.text)
            touches_right = closed_up(atoms, index + 1) and _is_word(right.text)
            if touches_left or touches_right:
                position: Position = "trailing" if touches_left else "leading"
                if touches_left and touches_right:
                    position = "inner"
                is_inside = position == "trailing" and joins[index - 1]
                host = _last_part(atoms[index - 2].text, left.text) if is_inside else left.text
                side = self._side(position, host, atom.text, right.text)
                if side and touches_left:
                    joins[index] = side in ("both", "left")
                if side and touches_right:
                    joins[index + 1] = side in ("both", "right")
            if closed_up(atoms, index) and left.category == "mark":
                side = self._side("pair", left.text, atom.text, "")
                joins[index] = side == "left" if side else joins[index]

    def _side(self, position: Position, left: str, mark: str, right: str) -> Side | None:
        for context in reversed(_contexts(position, left, mark, right)):
            if context and hashed(context.name) in self.rules:
                return self.rules[hashed(context.name)]
        return None


def _uses(sentences: Sequence[Inputs]) -> Iterator[_Use]:
    """Each mark, in every position that it may have had: a training set does not keep spaces."""
    texts = functools.cache(lambda word: [atom.text for atom in atoms_of(word)])
    rows = [
        [(text, place > 0) for word in sentence for place, text in enumerate(texts(word))]
        for sentence in sentences
    ]
    for row, next_row in itertools.zip_longest(rows, rows[1:]):
        padded = [("", False), ("", False), *row, ("", False)]
        for index, (mark, joins_left) in enumerate(row):
            if _shape(mark) != "mark":
                continue
            (earlier, _), (left, is_inside), _, (right, joins_right) = padded[index : index + 4]
            side = _SIDES[joins_left, joins_right]
            # `Dr. Ali` had a space, and says nothing of `ali.com`.
            if _is_word(left) and _is_word(right) and (mark, side) != (".", "left"):
                yield _Use("inner", left, mark, right, side)
            if _is_word(left) and not (joins_right and _is_word(right)):
                host = _last_part(earlier, left) if is_inside else left
                use = _Use("trailing", host, mark, right, _SIDES[joins_left, False], not right)
                yield use
                if not right and next_row:  # in running text, the next sentence follows
                    yield use._replace(right=next_row[0][0])
            if _is_word(right) and not (joins_left and _is_word(left)):
                yield _Use("leading", "", mark, right, _SIDES[False, joins_right])
            if _shape(left) == "mark":
                yield _Use("pair", left, mark, "", _SIDES[joins_left, False])


def _contexts(position: Position, left: str, mark: str, right: str) -> list[_Context | None]:
    """A mark's contexts, from the general to the particular. Of a number, only the shape counts.

    None is a level that does not apply to this mark.
    """

    def context(before: str, after: str, least_support: float, names: Any = None) -> _Context:
        return _Context(f"{position} {before} {fold(mark)} {after}", least_support, names)

    if position == "pair":
        return [_Context(f"pair {left} {mark}", 0)]
    left_shape = _shape(left)
    right_shape = _shape(right)
    left_kind = _kind(left)
    right_kind = _kind(right)
    left_word = f"={fold(left)}" if left_kind == "word" else ""
    right_word = f"={fold(right)}" if right_kind == "word" else ""
    if position == "leading":
        return [
            context("*", right_kind, 0),
            context("*", right_word, 0, "right") if right_word else None,
        ]
    if position == "trailing":
        is_special = left_shape in _SPECIAL_SHAPES
        return [
            context(left_shape if is_special and mark == "." else left_kind, "*", 0),
            None if is_special and mark == "." else context(left_shape, "*", _LEAST_TYPES),
            context(left_shape, right_shape, 0 if is_special else _LEAST_TYPES),
            context(left_word, "*", 0, "left") if left_word else None,
            context(left_word, right_shape, 0, "left") if left_word else None,
        ]
    # A list or a date puts a free comma between numbers, whatever becomes of `3,500`.
    is_list = mark == "," and left_kind == right_kind == "digits"
    is_date = is_list and right_shape == "year"
    return [
        None if is_date else context(left_kind, right_kind, _LEAST_TYPES if is_list else 0),
        context(left_shape, right_shape, _LEAST_TYPES),
        context(left_kind, right_word, 2, "right") if right_word else None,
        context(left_word, right_kind, 2, "left") if left_word else None,
        context(left_word, right_word, 0, "both") if left_word and right_word else None,
    ]


def _vote(context: _Context, uses: dict[_Use, int], words: collections.Counter[str]) -> Side | None:
    """The side that most different words take, or None if it has too little support."""
    votes: dict[Side, float] = collections.defaultdict(float)
    is_inner = next(iter(uses)).position == "inner"
    is_one_word = context.names and not context.least_support
    for use in uses if is_inner or context.names else _examples_of_a_pattern(uses, words):
        weight = _FREE_WEIGHT if is_inner and use.side == "neither" else 1
        votes[use.side] += weight * (uses[use] if is_one_word else 1)
    side = max(sorted(votes), key=votes.__getitem__, default=None)
    # One use shows that `'s` or `l'` is a word.
    is_clitic = side == context.names and all(map(_is_clitic, uses))
    return side if side and (votes[side] >= context.least_support or is_clitic) else None


def _examples_of_a_pattern(uses: Collection[_Use], words: collections.Counter[str]) -> list[_Use]:
    """A use of each word that tells what becomes of a mark at the edge of an unseen word.

    Abbreviations (`Dr.`) and clitics (`l'`, `'s`) are a list, and no pattern. So a mark that stays
    on a plain word counts only if several words do that: rare ones, or the last of a sentence.
    """
    is_before_lower_case = all(_shape(use.right) == "aa" for use in uses)
    sure = {}
    doubtful = {}
    for use in uses:
        host = use.right if use.position == "leading" else use.left
        word = fold(use.mark + host if use.position == "leading" else host + use.mark)
        is_plain = _kind(host) == "word" and fold(use.mark) in (".", "'", "-")
        is_initial = use.mark == "." and _shape(host) in _SPECIAL_SHAPES
        if use.side == "neither" or is_initial or not is_plain:
            sure[use.side, word] = use
        elif (use.is_final or is_before_lower_case) if use.mark == "." else words[word] <= _RARE:
            doubtful[word] = use
    return [*sure.values(), *(doubtful.values() if len(doubtful) >= _LEAST_TYPES else ())]


def _is_clitic(use: _Use) -> bool:
    host = {"left": use.left, "right": use.right}.get(use.side, "")
    return host.islower() and len(fold(host)) <= _LONGEST_CLITIC


def _last_part(mark: str, text: str) -> str:
    """The ends of `U.S` and `DON'T` keep the mark in front, so as not to pass for initials."""
    return fold(mark) + text if fold(mark) in (".", "'") and _kind(text) == "word" else text


def _is_word(text: str) -> bool:
    return _kind(text) in ("word", "digits")


def _kind(text: str) -> str:
    shape = _shape(text)
    if shape in ("number", "year", "suffixed"):
        return "digits"
    return shape if shape in ("nothing", "mark", "unspaced") else "word"


@functools.lru_cache(1 << 16)
def _shape(text: str) -> str:
    """The shape of an atom's text, such as `Aa` for `Ali`, `year` for `1998` or `mark`."""
    if not text:
        return "nothing"
    if text[0] in ".'" and text[1:2].isalpha():
        return "dotted" if text[0] == "." else "aa"
    category = atoms_of(text)[0].category
    if category == "digits":
        return ("year" if len(text) > 3 else "number") if text.isdigit() else "suffixed"
    if category != "letters":
        return category
    if len(fold(text)) == 1:
        return "A" if text.isupper() else "a"
    if text.isupper():
        return "AA"
    return "Aa" if text[0].isupper() else "aa"


@dataclasses.dataclass(frozen=True)
class InnerStops:
    """The full stops that end no sentence in a training set."""

    abbreviations: frozenset[str]
    """With their stop, even if the training set makes it a word, as in `Dr . Ali`."""
    keeps_final_stops: bool
    """Whether a sentence's last word keeps the stop, as in a set that is cut only at spaces."""

    @classmethod
    def learn(cls, sentences: Sequence[Inputs]) -> Self:
        uses = collections.Counter(fold(w).removesuffix(".") for s in sentences for w in s)
        inner: collections.Counter[str] = collections.Counter()
        for sentence in sentences:
            for index, (word, following) in enumerate(itertools.pairwise(sentence)):
                if word.endswith(".") and following[:1].isalnum():
                    inner[fold(sentence[index - 1] if index and word == "." else word[:-1])] += 1
        final = {fold("".join(s[-2:]) if s[-1] == "." else s[-1]) for s in sentences if s}
        abbreviations = frozenset(
            f"{word}."
            for word, count in inner.items()
            if word[:1].isalpha() and len(word) <= _LONGEST_ABBREVIATION
            if count >= max(_LEAST_USES, _LEAST_SHARE * uses[word]) and f"{word}." not in final
        )
        last_words = [sentence[-1] for sentence in sentences if sentence]
        kept = sum(map(_has_stop, last_words))
        return cls(abbreviations, kept > max(_LEAST_USES, last_words.count(".")))

    def goes_on(self, before: str, word: str) -> bool:
        """Whether the sentence goes on after `word`."""
        if hashed(fold(before + word if word == "." else word)) in self.abbreviations:
            return True
        return _has_stop(word) and not self.keeps_final_stops


def _has_stop(word: str) -> bool:
    return word.endswith(".") and any(map(str.isalnum, word))
