"""Tokens that are several words (`del`, `בבית`, `don't`), and words that are several tokens."""

import collections
import dataclasses
import itertools
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import regex

from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.language import is_unspaced
from tasks.data.conllu import Sentence, stream_conllu
from tasks.inference.segment.atoms import Atom, Offsets, closed_up, fold
from tasks.kinds.example import Inputs, hashed, plain

_Readings = dict[str, collections.Counter[tuple[str, ...]]]

_LONGEST_AFFIX = 8
_SHORTEST_HOST = 2
_LEAST_HOSTS = 2
_NEGATION = regex.compile(r"\p{Ll}'(\p{Ll}{1,2})")  # the shape of English n't

_UNDERSCORE = regex.compile(r"(?<=[\p{L}\p{M}\d.])_(?=[\p{L}\d])")
_PLAIN_WORDS = regex.compile(r"[\p{L}\p{M}]+(?:_[\p{L}\p{M}]+)+")
_SPACE = regex.compile(r"\p{Zs}+")
_NUMBER = regex.compile(r"\d{1,3}(?: \d{3})+(?:[.,]\d+)?")
_LEAST_UNDERSCORED = 0.02  # of all different words; user names and file names stay under it
_LEAST_NAMES = 3
_LONGEST = 8  # parts of one word


class Token(NamedTuple):
    """What is written, and the words that the training set has for it."""

    text: str
    words: tuple[str, ...]
    has_range: bool = False  # whether CoNLL-U gives it a line such as 1-2


@dataclasses.dataclass(frozen=True)
class MultiwordTokens:
    tokens: dict[str, list[str | list[int]]]
    """The words of each multiword token: where each lies in it, or else its spelling."""
    affixes: dict[str, list[str]]
    """For unseen tokens: `* lo` gives the words `*` and `lo`, where `*` is one of the `words`."""
    words: frozenset[str]
    clitics: list[str]
    """Endings that are words after any word, although no mark shows where they begin."""

    @classmethod
    def learn(cls, sentences: Sequence[Sequence[Token]]) -> Self:
        readings: _Readings = collections.defaultdict(collections.Counter)
        for token in itertools.chain.from_iterable(sentences):
            readings[fold(token.text)][tuple(map(fold, token.words))] += 1
        usual = {text: counts.most_common(1)[0][0] for text, counts in readings.items()}
        several: dict[str, list[str | list[int]]]
        several = {text: list(words) for text, words in usual.items() if len(words) > 1}
        words = {word for reading in usual.values() for word in reading} - set(several)
        affixes = _affixes(usual, words) if several else {}
        clitics = _clitics(sentences, set(usual))
        return cls(several, affixes, frozenset(words if affixes else ()), clitics)

    def with_places(self) -> Self:
        """With each word that its token spells out given by its place, so that none is stored."""
        placed = {text: [_place(w, text) for w in words] for text, words in self.tokens.items()}
        return dataclasses.replace(self, tokens=placed)

    def keep_clitics(self, atoms: list[Atom], joins: list[bool]) -> None:
        """Leave `mustn't` whole for `expand`, even where `John's` is cut at the apostrophe."""
        for index in range(1, len(atoms) - 1) if self.clitics else ():
            left, mark, right = (atom.text for atom in atoms[index - 1 : index + 2])
            is_closed_up = closed_up(atoms, index) and closed_up(atoms, index + 1)
            if is_closed_up and fold(left[-1] + mark + right) in self.clitics:
                joins[index] = joins[index + 1] = True

    def expand(self, token: str) -> list[str]:
        """The token's words, folded, or an empty list if it is a single word."""
        if not (self.tokens or self.clitics):
            return []
        text = fold(token)
        key = hashed(text)
        if key in self.tokens:
            return [w if isinstance(w, str) else text[slice(*w)] for w in self.tokens[key]]
        if key in self.words:
            return []
        for pattern, host in _analyses(text) if self.affixes else ():
            if pattern in self.affixes and hashed(host) in self.words:
                return [host if word == "*" else word for word in self.affixes[pattern]]
        for clitic in self.clitics if "'" in text else ():
            if text.endswith(clitic) and text[: -len(clitic)].isalpha():
                return [text.removesuffix(clitic), clitic]
        return []


def range_joints(sentences: Sequence[Sequence[Token]]) -> frozenset[str]:
    """The shorter word at each joint inside a range: `* lo` for `hacerlo`, or `ב *` for `בבית`."""
    ranges = (token.words for sentence in sentences for token in sentence if token.has_range)
    pairs = {pair for words in ranges for pair in itertools.pairwise(map(fold, words))}
    return frozenset(f"{a} *" if len(a) < len(b) else f"* {b}" for a, b in pairs)


def _place(word: str | list[int], token: str) -> str | list[int]:
    if isinstance(word, str) and word in token:
        return [token.index(word), token.index(word) + len(word)]
    return word


def _analyses(text: str) -> Iterator[tuple[str, str]]:
    """Each way to take a prefix, a suffix or both from a token, the longest host first."""
    for size in range(1, min(_LONGEST_AFFIX, len(text) - _SHORTEST_HOST) + 1):
        for start in range(size + 1):
            end = len(text) - size + start
            yield f"{text[:start]} * {text[end:]}".strip(), text[start:end]


def _affixes(usual: dict[str, tuple[str, ...]], words: set[str]) -> dict[str, list[str]]:
    """The patterns that are right for most of the different tokens that they fit."""
    fits: collections.Counter[str] = collections.Counter()
    right: _Readings = collections.defaultdict(collections.Counter)
    for token, reading in usual.items():
        for pattern, host in _analyses(token):
            if host in words:
                fits[pattern] += 1
                if host == max(reading, key=len):
                    right[pattern][tuple("*" if word == host else word for word in reading)] += 1
    best = {pattern: counts.most_common(1)[0] for pattern, counts in sorted(right.items())}
    return {
        pattern: list(reading)
        for pattern, (reading, hosts) in best.items()
        if hosts >= _LEAST_HOSTS and 2 * hosts > fits[pattern]
    }


def _clitics(sentences: Sequence[Sequence[Token]], tokens: set[str]) -> list[str]:
    """Words like English `n't`: they always follow a word, and their end (`t`) is never a token.

    `c'est` and `n'ụlọ` look alike, and are not clitics.
    """
    leaning: set[str] = set()
    free: set[str] = set()
    for sentence in sentences:
        words = [fold(word) for token in sentence for word in token.words]
        for before, word in itertools.pairwise(["", *words]):
            if "'" in word and _NEGATION.fullmatch(word):
                (leaning if before[-1:].isalpha() else free).add(word)
    return sorted(word for word in leaning - free if word.partition("'")[2] not in tokens)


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

    known: frozenset[str]
    joins_numbers: bool
    joins_names: bool
    """Whether capitalised words in a row are one word."""
    titles: frozenset[str]
    """Capitalised words that stay apart from a name that follows."""

    @classmethod
    def learn(cls, sentences: Sequence[Inputs]) -> Self:
        words = itertools.chain.from_iterable(sentences)
        spaced = collections.Counter(word for word in words if _SPACE.search(word.strip()))
        if not spaced:
            return cls(frozenset(), False, False, frozenset())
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
            frozenset(phrase for phrase, count in whole.items() if count >= apart[phrase]),
            any(map(_NUMBER.fullmatch, whole)),
            joins_names,
            frozenset(titles if joins_names else ()),
        )

    def join(self, text: str, spans: list[Offsets]) -> list[Offsets]:
        """Merge the spans that form one word, taking the longest match from the left."""
        if not self.known:
            return spans
        joined = []
        first = 0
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
        if hashed(folded) in self.known or (self.joins_numbers and _NUMBER.fullmatch(folded)):
            return True
        is_name = self.joins_names and len(parts) > 1 and all(map(_is_capitalised, parts))
        return is_name and hashed(fold(parts[0])) not in self.titles


def _is_capitalised(word: str) -> bool:
    composed = unicodedata.normalize("NFC", word)
    return composed.istitle() and composed.isalpha()


def read_tokens(path: Path) -> list[list[Token]]:
    """Each sentence's tokens as they were written, which its words alone do not show.

    A file that is gone, or is not CoNLL-U, has none.
    """
    try:
        return [_joined(_tokens(sentence)) for sentence in stream_conllu(path)]
    except UserError:
        return []


def _tokens(sentence: Sentence) -> Iterator[tuple[Token, bool]]:
    """Each token, and whether a space follows. Empty nodes such as 1.1 are not written."""
    forms = [plain(cells[1]).strip() for _, cells in sentence.words]
    done = 0
    for _, cells in sentence.rows:
        first, dash, last = cells[0].partition("-")
        if "." not in cells[0] and int(first) > done:
            words = tuple(forms[done : int(last or first)])
            done += len(words)
            has_space = "spaceafter=no" not in cells[-1].lower()
            yield Token(plain(cells[1]).strip(), words, bool(dash)), has_space


def _joined(tokens: Iterable[tuple[Token, bool]]) -> list[Token]:
    """Some treebanks have no range for `cannot` or `10km`, only `SpaceAfter=No`."""
    joined: list[Token] = []
    is_open = False
    for token, has_space in tokens:
        joint = joined[-1].text[-1:] + token.text[:1] if is_open else ""
        if joint.isalnum() and not is_unspaced(joint):
            before = joined.pop()
            has_range = before.has_range or token.has_range
            token = Token(before.text + token.text, before.words + token.words, has_range)
        joined.append(token)
        is_open = not has_space
    return joined
