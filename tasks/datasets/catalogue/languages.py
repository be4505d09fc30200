"""Whether two language codes can mean the same language."""

import functools
import re

import icu

from bert_flax.language import cldr
from tasks.datasets.catalogue.tables import read_tsv


def is_same_language(one: str, other: str) -> bool:
    """Whether two codes name one language, as `eu`, `eus` and `baq` do.

    A macrolanguage counts as its standard variety, so Swahili is `sw`, `swa` and `swh` alike.
    """
    return _shortest(one) == _shortest(other)


def is_variety(one: str, other: str) -> bool:
    """Whether either is an ISO 639-3 macrolanguage that holds the other, as `ar` holds `ary`."""
    first, second, members = _three_letters(one), _three_letters(other), _macrolanguages()
    return second in members.get(first, ()) or first in members.get(second, ())


@functools.lru_cache(1024)
def _shortest(code: str) -> str:
    return cldr.parse(code).language


def _three_letters(code: str) -> str:
    language = re.split("[-_]", code.lower())[0]
    return icu.Locale(language).getISO3Language() or language


@functools.cache
def _macrolanguages() -> dict[str, list[str]]:
    return {row["macrolanguage"]: row["members"].split() for row in read_tsv("macrolanguages.tsv")}
