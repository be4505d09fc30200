"""The one place that knows how a language is written, from Unicode, CLDR and a sample of text."""

import collections
import dataclasses
import functools
import itertools
import unicodedata
from typing import NamedTuple, Self

import icu
import regex

# Letters of the scripts that put no space between words. Tibetan marks only its syllables.
UNSPACED = (
    r"[[\p{lb=SA}\p{lb=ID}\p{lb=CJ}\p{lb=AK}\p{lb=AS}\p{Han}\p{Tibetan}\p{Javanese}\p{Balinese}]"
    r"&&[\p{L}\p{M}]--\p{Latin}--\p{Hangul}]"
)
# Control and formatting characters, except those that are part of a script's spelling: the
# zero-width joiners, the Mongolian vowel separator and Arabic's number signs.
INVISIBLE = r"[\p{Cc}\p{Bidi_Control}[[\p{Cf}&&\p{Script=Common}]--\p{PCM}]]"
ZERO_WIDTH_SPACE = "\u200b"
SUFFIX_SPACE = "\u202f"  # joins a Mongolian suffix to its word; anywhere else it is a space
VOWEL_SEPARATOR = "\u180e"
SYLLABLE_MARKS = "་༌"

_UNSPACED = regex.compile(UNSPACED, regex.V1)
_SPACED_WORD = regex.compile(r"(?:[^\s\x1c-\x1f]|(?<=\S)\u202f(?=\p{Mongolian}))+")
_SHARED_SCRIPTS = {"Zyyy", "Zinh", "Zzzz"}
# Codes that stand for several of Unicode's scripts, or for a variety of one.
_COMPOSITE = {
    "Hans": {"Hani"},
    "Hant": {"Hani"},
    "Jpan": {"Hani", "Hira", "Kana"},
    "Kore": {"Hang", "Hani"},
}


def is_unspaced(text: str) -> bool:
    """Whether the text holds a letter of a script that has no spaces."""
    return not text.isascii() and bool(_UNSPACED.search(text))


def split_at_spaces(text: str) -> list[str]:
    """As `str.split`, but a Mongolian suffix stays on its word."""
    return _SPACED_WORD.findall(text) if SUFFIX_SPACE in text else text.split()


def single_spaced(text: str) -> str:
    if text.isprintable() and "  " not in text:  # most text is, and no other space is printable
        return text.strip()
    return " ".join(split_at_spaces(text))


@functools.cache
def script_of(character: str) -> str:
    """The ISO 15924 code, such as `Latn`."""
    return icu.Script.getScript(character).getShortName()


def unicode_scripts(script: str) -> set[str]:
    return _COMPOSITE.get(script, {script})


@functools.cache
def letters_of(script: str) -> str:
    """A script's letters and combining marks. Korean's Han characters are too rare to count."""
    names = {"Hang"} if script == "Kore" else unicode_scripts(script) - _SHARED_SCRIPTS
    return "".join(matching(f"[[:sc={name}:]&[[:L:][:M:]]]") for name in sorted(names))


def count_scripts(characters: collections.Counter[str]) -> collections.Counter[str]:
    """Letters by script, weighed by their bytes: a Han character says more than a Latin one."""
    scripts: collections.Counter[str] = collections.Counter()
    for character, count in characters.items():
        if character.isalpha() and (script := script_of(character)) not in _SHARED_SCRIPTS:
            scripts[script] += count * len(character.encode())
    return scripts


def invisible_characters() -> list[str]:
    return regex.findall(INVISIBLE, matching("[[:Cc:][:Cf:]]"), regex.V1)


def matching(pattern: str) -> str:
    """The characters of a set in ICU's notation, such as `[[:Armn:]&[:P:]]`."""
    return "".join(icu.UnicodeSet(pattern))


# What CLDR says of a language, through ICU.

_MAIN, _AUXILIARY, _PUNCTUATION = 0, 1, 3  # ICU's sets of exemplar characters


class Code(NamedTuple):
    language: str  # `eu` for eu, eus and baq
    script: str  # the one that the code names or implies, or "" for an unknown language
    usual_script: str


class Conventions(NamedTuple):
    letters: str = ""
    rare_letters: str = ""  # those of loan words and names
    punctuation: str = ""
    abbreviations: tuple[str, ...] = ()
    dots_ordinals: bool = False


def parse_code(code: str) -> Code:
    locale = icu.Locale.createCanonical(code)
    language = locale.getLanguage()
    if not language:  # `und`, which ICU would complete to English
        return Code("und", _if_encoded(locale.getScript()), "")
    usual = _if_encoded(_likely_script(language))
    return Code(language, _if_encoded(_likely_script(locale.getName())) or usual, usual)


def scripts_of(language: str) -> list[str]:
    """The scripts in which CLDR has the language."""
    return sorted(script for known, script in _locales() if known == language)


@functools.cache
def conventions(language: str, script: str) -> Conventions:
    # Never ask ICU about a locale that it lacks: it would answer for the machine's locale.
    if not (name := _locales().get((language, script))):
        return Conventions()
    locale = icu.Locale(name)
    data = icu.LocaleData(name)
    sets = ("".join(data.getExemplarSet(0, kind)) for kind in (_MAIN, _AUXILIARY, _PUNCTUATION))
    date = icu.DateFormat.createDateInstance(icu.DateFormat.LONG, locale).toPattern()
    return Conventions(
        next(sets), next(sets), next(sets), _listed_abbreviations(locale), "d." in date
    )


def usual_letters(script: str) -> str:
    """The alphabet of the script's most used language."""
    locale = icu.Locale(f"und_{script}")
    locale.addLikelySubtags()
    return conventions(locale.getLanguage(), script).letters


def _listed_abbreviations(locale: icu.Locale) -> tuple[str, ...]:
    try:
        rules = icu.ResourceBundle("ICUDATA-brkitr", locale)
        words = rules.get("exceptions").get("SentenceBreak")
    except icu.ICUError:  # only a few languages have a list
        return ()
    if words.getLocale().getLanguage() != locale.getLanguage():
        return ()
    return tuple(words.getStringEx(index) for index in range(words.getSize()))


def _if_encoded(script: str) -> str:
    """The code if Unicode has letters for it, or else "". `Aran`, for one, names only a style."""
    try:
        return script if script and letters_of(script) else ""
    except icu.ICUError:
        return ""


def _likely_script(name: str) -> str:
    locale = icu.Locale(name)
    locale.addLikelySubtags()
    return locale.getScript()


@functools.cache
def _locales() -> dict[tuple[str, str], str]:
    """The most general locale for each language and script."""
    names = sorted(icu.Locale.getAvailableLocales(), key=lambda name: (-len(name), name))
    return {(name.partition("_")[0], _likely_script(name)): name for name in names}


# What ends a sentence in a language, as people type it.

# Unicode's sentence terminals, without those that are commas in Burmese, Javanese and Balinese.
TERMINALS = r"[[\p{STerm}…།༎༑]--[၊꧈᭞]]"

# Keyboards often lack a script's stop, and people type what looks like it.
_LOOK_ALIKES = {
    "Armn": ":",
    "Ethi": "[:፡] ?[:፡]",
    "Grek": "[;\u037e]",
    "Mymr": "၊၊",
    "Tibt": "(?<=[ཀག][ིེོུ]?)(?= )",  # the stroke of these letters stands for the stop
}
_DANDA_LOOK_ALIKES = r"[|৷]|(?<=[\p{L}\p{M}])(?<!\p{Latin})[Il](?!\w)"
_ARABIC_STOP_LOOK_ALIKE = r"(?<=[\p{Arabic}\p{M}])-(?= )"
_DOT_IS_NO_STOP = ("Armn", "Thai")  # there it is a colon, or marks an abbreviation

_FLAGS = regex.V1 | regex.MULTILINE
_LEAST_USES = 3
_LONGEST_ABBREVIATION = 4  # characters, of those that are learnt


@dataclasses.dataclass(frozen=True)
class Stops:
    look_alikes: str
    """A regular expression for what is typed in place of the script's stop, or nothing."""
    has_full_stop: bool
    """Whether `.` can end a sentence."""
    ordinals: bool
    """Whether `3.` is an ordinal."""
    abbreviations: frozenset[str]
    """Without their last full stop. Their case counts."""
    final_words: frozenset[str]
    """Short words that are seen to end sentences, and so are no initials."""


def find_stops(script: str, known: Conventions, sample: str) -> Stops:
    look_alikes = _look_alikes(script, known, sample)
    other_stop = "|".join(filter(None, [rf"[{TERMINALS}--[.․]]", look_alikes]))
    endings = regex.findall(
        rf"(?<!\S)([\p{{L}}\p{{M}}]{{1,6}}) ?(?:\.$|{other_stop})", sample, _FLAGS
    )
    lines = [line.rstrip() for line in sample.split("\n") if line.strip()]
    # "3. mendea", and not the numbers of a list.
    ordinals = len(regex.findall(r"\p{L} \d{1,2}\. \p{Ll}", sample))
    return Stops(
        look_alikes,
        script not in _DOT_IS_NO_STOP or 3 * sum(line[-1] == "." for line in lines) > len(lines),
        known.dots_ordinals or ordinals >= max(_LEAST_USES, len(sample) / 30_000),
        frozenset(word.removesuffix(".") for word in known.abbreviations)
        | (_abbreviations(sample) - set(endings)),
        frozenset(endings),
    )


def _look_alikes(script: str, known: Conventions, sample: str) -> str:
    if script in _LOOK_ALIKES:
        return _LOOK_ALIKES[script]
    if script == "Arab":  # Urdu's stop is a dash, and Arabic's is a dot
        return _ARABIC_STOP_LOOK_ALIKE if "۔" in known.punctuation + sample else ""
    if len(unicode_scripts(script)) == 1 and script not in ("Hans", "Hant", "Zyyy"):
        dandas = matching(f"[[।᱾꯫]&[:scx={script}:]]")
        return _DANDA_LOOK_ALIKES if dandas else ""
    return ""


def _abbreviations(sample: str) -> set[str]:
    """Short words that hardly occur without a full stop, and that a sentence can go on after."""
    word = rf"[\p{{L}}\p{{M}}]{{1,{_LONGEST_ABBREVIATION}}}"
    dotted = collections.Counter(regex.findall(rf"(?<![^\s(])({word})\. ", sample))
    uses = collections.Counter(regex.findall(r"[\p{L}\p{M}]+", sample))
    # Where verbs come last, as in Turkish, some are never seen without a stop either.
    before_lower_case = regex.findall(rf"\b({word})\. (?!\p{{Georgian}})\p{{Ll}}", sample)
    opening = regex.findall(rf"(?:^|{TERMINALS} )({word})\. ", sample, _FLAGS)
    goes_on = {*before_lower_case, *opening, *filter(str.istitle, dotted)}
    return {word for word in goes_on if dotted[word] >= max(_LEAST_USES, 0.8 * uses[word])}


# A language's script, alphabet and words.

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
        parsed = parse_code(code)
        counts = collections.Counter(sample)
        script = _script(parsed, counts)
        known = conventions(parsed.language, script)
        letters = known.letters or usual_letters(script)
        return cls(
            parsed.language,
            script,
            unicode_scripts(script) == unicode_scripts(parsed.usual_script),
            script == parsed.script or bool(known.letters),
            _alphabet(script, letters, counts),
            _alphabet(script, letters + known.rare_letters, counts),
            _inner_marks(script, known),
            find_stops(script, known, sample),
        )

    @property
    def is_spaced(self) -> bool:
        """Whether spaces stand between words."""
        return not any(map(is_unspaced, letters_of(self.script)[:50]))

    @property
    def separators(self) -> str:
        """Characters that look like spaces, or like nothing, and are spelling in this script."""
        if self.script == "Mong":
            return SUFFIX_SPACE + VOWEL_SEPARATOR
        breaks_by_dictionary = regex.search(r"\p{lb=SA}", letters_of(self.script))
        return ZERO_WIDTH_SPACE if breaks_by_dictionary else ""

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


def _script(code: Code, counts: collections.Counter[str]) -> str:
    """The code's script, unless the text is in another."""
    if not (scripts := count_scripts(counts)):
        return code.script or "Zyyy"
    commonest = scripts.most_common(1)[0][0]
    candidates = [code.script, *scripts_of(code.language)]
    fitting = [script for script in candidates if commonest in unicode_scripts(script)]

    def letters_known(script: str) -> int:  # tells Traditional Chinese from Simplified
        return sum(counts[letter] for letter in conventions(code.language, script).letters)

    if fitting:
        return max(fitting, key=letters_known)
    # A sample may open with another language's text.
    named = sum(scripts[script] for script in unicode_scripts(code.script))
    return code.script if named > 0.2 * scripts.total() else commonest


def _alphabet(script: str, listed: str, counts: collections.Counter[str]) -> frozenset[str]:
    letters = set(listed)
    if len(letters) > _LARGEST_ALPHABET:
        letters = {letter for letter in letters if script_of(letter) in ("Hira", "Kana")}
    elif len(seen := set(counts).intersection(letters_of(script))) <= _LARGEST_ALPHABET:
        letters |= seen
    both_cases = (form for letter in letters for form in (letter, letter.lower(), letter.upper()))
    composed = "".join(unicodedata.normalize("NFC", form) for form in both_cases)
    return frozenset(regex.findall(r"[\p{L}\p{M}]", composed))


def _inner_marks(script: str, known: Conventions) -> str:
    marks = regex.findall(r"\p{P}", known.letters)
    for name in unicode_scripts(script) - {"Zyyy"}:
        marks += matching(f"[{_WORD_MARKS}&[:sc={name}:]]")
    if set(known.letters) & set(_MODIFIER_APOSTROPHES):
        marks += _TYPED_APOSTROPHES
    marks += {"Hebr": _QUOTES, "Tibt": SYLLABLE_MARKS}.get(script, "")
    return "".join(sorted(set(marks)))


@functools.cache
def _word_pattern(inner_mark: str) -> regex.Pattern[str]:
    # The ՞ of `Ինչպե՞ս` and the ״ of `צה״ל` cut no word, in whatever language it is quoted.
    spelling = matching(f"[{_WORD_MARKS}-[:sc=Zyyy:]]") + VOWEL_SEPARATOR
    letter = rf"(?:[\w--{UNSPACED}]|(?<=\w)[{spelling}]|{inner_mark})"
    # A hyphen or an apostrophe stays inside a word, and so does a point or a comma between digits.
    link = r"[-‐‑\u00ad'‘’]|(?<=\d)[.,:](?=\d)|\u202f(?=\p{Mongolian})"
    return regex.compile(
        rf"(?P<unspaced>{UNSPACED}[{UNSPACED}\p{{M}}ーｰ{SYLLABLE_MARKS}]*)"
        rf"|{letter}+(?:(?:{link}){letter}+)*|\.{{2,}}|\p{{RI}}{{1,2}}|(?![\s\p{{Cc}}\p{{Cf}}])\X",
        regex.V1,
    )


def _dictionary_breaks(run: str) -> list[int]:
    """Word edges in a run of unspaced letters. A Tibetan word is a syllable with its mark."""
    if script_of(run[0]) == "Tibt":
        marks = SYLLABLE_MARKS
        return [0, *(match.end() for match in regex.finditer(f"[^{marks}]+[{marks}]*", run))]
    breaks = icu.BreakIterator.createWordInstance(icu.Locale.getRoot())
    breaks.setText(run)
    # ICU counts in UTF-16, where a rare Han character takes two units.
    units = itertools.accumulate(1 + (letter > "\uffff") for letter in run)
    places = {unit: place for place, unit in enumerate(units, 1)}
    return [0, *(places[unit] for unit in breaks)]
