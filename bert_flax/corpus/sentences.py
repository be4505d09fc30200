"""Splitting paragraphs into sentences, by rules that depend on the language."""

from importlib import resources

import regex
from ruamel.yaml import YAML

from bert_flax.language import TERMINALS, Language, single_spaced
from bert_flax.settings import Settings

_CLOSERS = r"""(?:[\p{Pe}\p{Pf}"'“‘\u200b]| [»›])*+"""
# What cannot open a sentence. Georgian has only lower-case letters, and Afrikaans opens with 'n.
_GOES_ON = r"""(?!['‘’]\p{Ll} )[\p{Pi}\p{Ps}"']?(?!\p{Georgian})\p{Ll}|[,;:]"""
# These stops also stand inside words, numbers and addresses, so a space must follow them.
_NEEDS_SPACE = r"[\0-\u036f\u037e․…．﹒‼‽⁇⁈⁉]"
# Outside the Latin script, people often leave that space out. A dot may still be a name's.
_BETWEEN_LETTERS = r"(?<=[\p{L}\p{M}][^\w\s.․…]{1,3})(?!\p{Latin})(?=[\p{Lu}\p{Lo}])"

_OPENERS = "([{\"'«‹“‘„¿¡"
_INITIALS = regex.compile(r"(?:\p{Lu}\p{M}*\.-?)*\p{Lu}\p{M}*|(?:\X{1,2}\.)+\X(?<!\d)")
_TITLE = regex.compile(r"[B-DF-HJ-NP-TV-XZ][b-df-hj-np-tv-xz]{1,2}")  # Dr, Mrs, St: no vowel
_CASELESS = regex.compile(r"(?:(?=[\p{Lo}\p{Georgian}])(?!\p{Hangul})\X){1,2}")
_ORDINAL = regex.compile(r"(?:\d{1,3}\.?[-–])?\d{1,3}|(?:[IVX]+\.?[-–])?[IVX]+")
_LONGEST_ABBREVIATION = 40


class SentenceConfig(Settings):
    abbreviations: tuple[str, ...] = ()
    """Words whose full stop ends no sentence, beside those that are known or found in the text."""
    ordinals: bool | None = None
    """Whether `3.` and `XX.` are ordinals. The default is the language's rule, or the text's."""


class SentenceSplitter:
    def __init__(self, language: Language | str, config: SentenceConfig) -> None:
        """`language` may be a code, but a `Language` made from a sample of text knows more."""
        language = Language.of(language) if isinstance(language, str) else language
        self._stops = language.stops
        built_in = _built_in(language.code)
        words = built_in.abbreviations + config.abbreviations
        self._abbreviations = {word.lower().removesuffix(".") for word in words}
        choices = (config.ordinals, built_in.ordinals, self._stops.ordinals)
        self._ordinals = next(choice for choice in choices if choice is not None)

        terminals = TERMINALS if self._stops.has_full_stop else f"[{TERMINALS}--[.․]]"
        stop = "|".join(filter(None, [terminals, self._stops.look_alikes]))
        self._boundary = regex.compile(
            rf"(?:{stop})(?:{terminals})*+"
            rf"(?:(?<!{_NEEDS_SPACE}){_CLOSERS}(?! ?(?:{stop})|[,;:]) ?"
            rf"|{_BETWEEN_LETTERS}|{_CLOSERS} (?!{_GOES_ON}|{stop})|(*SKIP)(*FAIL))",
            regex.V1,
        )
        self._ends_without_dot = regex.compile(
            rf"(?:{stop})(?<![.!?…]){_CLOSERS}$", regex.V1 | regex.R
        )

    def __call__(self, paragraph: str) -> list[str]:
        """The sentences, with every run of white space made one space."""
        text = single_spaced(paragraph)
        sentences, start = [], 0
        for match in self._boundary.finditer(text):
            if match[0] != ". " or not self._is_part_of_word(text, start, match.start()):
                sentences.append(text[start : match.end()].strip())
                start = match.end()
        return [*sentences, text[start:].lstrip()] if text[start:] else sentences

    def _is_part_of_word(self, text: str, start: int, dot: int) -> bool:
        """Whether this full stop belongs to an abbreviation, an initial or a number."""
        before, _, word = text[max(start, dot - _LONGEST_ABBREVIATION) : dot].rpartition(" ")
        word = word.lstrip(_OPENERS)
        if word.lower() in self._abbreviations or word in self._stops.abbreviations:
            return True
        if word.isascii() and word.isalpha() and word.islower():  # most are, and no rule fits them
            return False
        if _INITIALS.fullmatch(word) or _TITLE.fullmatch(word):
            return True
        if _ORDINAL.fullmatch(word):
            return self._ordinals or dot - len(word) == start  # or the number of a list's item
        if not _CASELESS.fullmatch(word) or word in self._stops.final_words:
            return False
        # A script without capitals spells an initial as a short word: आर. के. शर्मा
        following = text[dot + 2 : dot + _LONGEST_ABBREVIATION].partition(" ")[0]
        return bool(
            len(word) == 1
            or before.endswith(".")
            or (following.endswith(".") and _CASELESS.fullmatch(following[:-1]))
            or self._ends_without_dot.match(text[-10:])
        )


def _built_in(code: str) -> SentenceConfig:
    rules = resources.files(__package__) / "languages" / f"{code}.yaml"
    if not rules.is_file():
        return SentenceConfig()
    return SentenceConfig(**YAML(typ="safe").load(rules.read_bytes()))
