"""What ends a sentence in a language, as people type it."""

import collections
import dataclasses

import regex

from bert_flax.language import characters, cldr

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


def find_stops(script: str, known: cldr.Conventions, sample: str) -> Stops:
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


def _look_alikes(script: str, known: cldr.Conventions, sample: str) -> str:
    if script in _LOOK_ALIKES:
        return _LOOK_ALIKES[script]
    if script == "Arab":  # Urdu's stop is a dash, and Arabic's is a dot
        return _ARABIC_STOP_LOOK_ALIKE if "۔" in known.punctuation + sample else ""
    if len(characters.unicode_scripts(script)) == 1 and script not in ("Hans", "Hant", "Zyyy"):
        dandas = characters.matching(f"[[।᱾꯫]&[:scx={script}:]]")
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
