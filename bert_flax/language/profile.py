"""A language's script, alphabet and words."""

import collections
import dataclasses
import functools
import itertools
import unicodedata
from typing import Self

import icu
import regex

from bert_flax.language import characters, cldr
from bert_flax.language.characters import UNSPACED
from bert_flax.language.stops import Stops, find_stops

SAMPLE_SIZE = 100_000  # characters; more of a sample is not looked at
_LARGEST_ALPHABET = 1000  # Han and Hangul have thousands of characters, and most are rare
_MODIFIER_APOSTROPHES = "ʻʼ"
_TYPED_APOSTROPHES = "'‘’`´"
_WORD_MARKS = "[[:WB=ALetter:][:WB=MidLetter:]]&[:P:]"  # in ICU's notation
_QUOTES = "'\"’”"  # at the end of a word, these may close a quotation


@dataclasses.dataclass(frozen=True)
class Language:
    code: str
    """The shortest ISO 639 code, or `und`."""
    script: str
    """An ISO 15924 code, or `Zyyy` if neither the code nor the sample tells."""
    has_usual_script: bool
    has_known_script: bool
    """Whether the code names the script, or CLDR has the language in it."""
    core_alphabet: frozenset[str]
    """In both cases: the letters that CLDR lists, and the sample's letters of this script."""
    alphabet: frozenset[str]
    """With those that CLDR gives for loan words and names."""
    inner_marks: str
    """Punctuation that is spelling, such as the ‘ of Uzbek `o‘zbek`."""
    stops: Stops

    @classmethod
    def of(cls, code: str, sample: str = "") -> Self:
        """`code` is any usual one: eu, eus, zh-TW, hye_Armn. The sample has a paragraph a line."""
        sample = unicodedata.normalize("NFC", sample[:SAMPLE_SIZE])
        parsed, counts = cldr.parse(code), collections.Counter(sample)
        script = _script(parsed, counts)
        known = cldr.conventions(parsed.language, script)
        letters = known.letters or cldr.usual_letters(script)
        return cls(
            parsed.language,
            script,
            characters.unicode_scripts(script) == characters.unicode_scripts(parsed.usual_script),
            script == parsed.script or bool(known.letters),
            _alphabet(script, letters, counts),
            _alphabet(script, letters + known.rare_letters, counts),
            _inner_marks(script, known),
            find_stops(script, known, sample),
        )

    @property
    def is_spaced(self) -> bool:
        """Whether spaces stand between words."""
        return not any(map(characters.is_unspaced, characters.letters_of(self.script)[:50]))

    @property
    def separators(self) -> str:
        """Characters that look like spaces, or like nothing, and are spelling in this script."""
        if self.script == "Mong":
            return characters.SUFFIX_SPACE + characters.VOWEL_SEPARATOR
        breaks_by_dictionary = regex.search(r"\p{lb=SA}", characters.letters_of(self.script))
        return characters.ZERO_WIDTH_SPACE if breaks_by_dictionary else ""

    def inner_mark_pattern(self) -> str:
        """A regular expression for an inner mark in its place, in `regex` and `tokenizers`."""
        marks = "".join(mark for mark in self.inner_marks if mark not in _QUOTES)
        quotes = "".join(mark for mark in self.inner_marks if mark in _QUOTES)
        options = [f"[{marks}]"] if marks else []
        options += [rf"[{quotes}](?=\p{{L}})"] if quotes else []
        return rf"(?<=[\p{{L}}\p{{M}}])(?:{'|'.join(options)})" if options else r"[^\s\S]"

    def word_spans(self, text: str) -> list[tuple[int, int]]:
        """Where each word and each punctuation mark starts and ends."""
        spans: list[tuple[int, int]] = []
        for match in _word_pattern(self.inner_mark_pattern()).finditer(text):
            if match["unspaced"]:
                edges = [match.start() + edge for edge in _dictionary_breaks(match[0])]
                spans += itertools.pairwise(edges)
            else:
                spans.append(match.span())
        return spans


def _script(code: cldr.Code, counts: collections.Counter[str]) -> str:
    """The code's script, unless the text is in another."""
    if not (found := characters.count_scripts(counts)):
        return code.script or "Zyyy"
    commonest = found.most_common(1)[0][0]
    candidates = [code.script, *cldr.scripts_of(code.language)]
    fitting = [script for script in candidates if commonest in characters.unicode_scripts(script)]

    def letters_known(script: str) -> int:  # tells Traditional Chinese from Simplified
        return sum(counts[letter] for letter in cldr.conventions(code.language, script).letters)

    if fitting:
        return max(fitting, key=letters_known)
    # A sample may open with another language's text.
    named = sum(found[script] for script in characters.unicode_scripts(code.script))
    return code.script if named > 0.2 * found.total() else commonest


def _alphabet(script: str, listed: str, counts: collections.Counter[str]) -> frozenset[str]:
    letters = set(listed)
    if len(letters) > _LARGEST_ALPHABET:
        letters = {letter for letter in letters if characters.script_of(letter) in ("Hira", "Kana")}
    elif len(seen := set(counts).intersection(characters.letters_of(script))) <= _LARGEST_ALPHABET:
        letters |= seen
    both_cases = (form for letter in letters for form in (letter, letter.lower(), letter.upper()))
    composed = "".join(unicodedata.normalize("NFC", form) for form in both_cases)
    return frozenset(regex.findall(r"[\p{L}\p{M}]", composed))


def _inner_marks(script: str, known: cldr.Conventions) -> str:
    marks = regex.findall(r"\p{P}", known.letters)
    for name in characters.unicode_scripts(script) - {"Zyyy"}:
        marks += characters.matching(f"[{_WORD_MARKS}&[:sc={name}:]]")
    if set(known.letters) & set(_MODIFIER_APOSTROPHES):
        marks += _TYPED_APOSTROPHES
    marks += {"Hebr": _QUOTES, "Tibt": characters.SYLLABLE_MARKS}.get(script, "")
    return "".join(sorted(set(marks)))


@functools.cache
def _word_pattern(inner_mark: str) -> regex.Pattern[str]:
    # The ՞ of `Ինչպե՞ս` and the ״ of `צה״ל` cut no word, in whatever language it is quoted.
    spelling = characters.matching(f"[{_WORD_MARKS}-[:sc=Zyyy:]]") + characters.VOWEL_SEPARATOR
    letter = rf"(?:[\w--{UNSPACED}]|(?<=\w)[{spelling}]|{inner_mark})"
    # A hyphen or an apostrophe stays inside a word, and so does a point or a comma between digits.
    link = r"[-‐‑\u00ad'‘’]|(?<=\d)[.,:](?=\d)|\u202f(?=\p{Mongolian})"
    return regex.compile(
        rf"(?P<unspaced>{UNSPACED}[{UNSPACED}\p{{M}}ーｰ{characters.SYLLABLE_MARKS}]*)"
        rf"|{letter}+(?:(?:{link}){letter}+)*|\.{{2,}}|\p{{RI}}{{1,2}}|(?![\s\p{{Cc}}\p{{Cf}}])\X",
        regex.V1,
    )


def _dictionary_breaks(run: str) -> list[int]:
    """Word edges in a run of unspaced letters. A Tibetan word is a syllable with its mark."""
    if characters.script_of(run[0]) == "Tibt":
        marks = characters.SYLLABLE_MARKS
        return [0, *(match.end() for match in regex.finditer(f"[^{marks}]+[{marks}]*", run))]
    breaks = icu.BreakIterator.createWordInstance(icu.Locale.getRoot())
    breaks.setText(run)
    # ICU counts in UTF-16, where a rare Han character takes two units.
    units = itertools.accumulate(1 + (letter > "\uffff") for letter in run)
    places = {unit: place for place, unit in enumerate(units, 1)}
    return [0, *(places[unit] for unit in breaks)]
