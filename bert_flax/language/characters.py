"""What Unicode says of characters, whatever the language."""

import collections
import functools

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
