"""What CLDR says of a language, through ICU."""

import functools
from typing import NamedTuple

import icu

from bert_flax.language import characters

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


def parse(code: str) -> Code:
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
    locale, data = icu.Locale(name), icu.LocaleData(name)
    sets = ("".join(data.getExemplarSet(0, kind)) for kind in (_MAIN, _AUXILIARY, _PUNCTUATION))
    date = icu.DateFormat.createDateInstance(icu.DateFormat.LONG, locale).toPattern()
    return Conventions(next(sets), next(sets), next(sets), _abbreviations(locale), "d." in date)


def usual_letters(script: str) -> str:
    """The alphabet of the script's most used language."""
    locale = icu.Locale(f"und_{script}")
    locale.addLikelySubtags()
    return conventions(locale.getLanguage(), script).letters


def _abbreviations(locale: icu.Locale) -> tuple[str, ...]:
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
        return script if script and characters.letters_of(script) else ""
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
