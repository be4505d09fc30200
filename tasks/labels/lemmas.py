"""Lemmas as edit scripts, so that a classifier can lemmatise a word that it has never seen.

A script sets the word's letter case, and then replaces its prefix and its suffix: `["lower", "",
"", "ies", "y"]` turns `Cities` into `city`. It applies only to words that have that prefix and that
suffix.
"""

import collections
import difflib
import functools
import json
import unicodedata
from collections.abc import Callable, Sequence

from tasks.labels.annotation import UNKNOWN

NO_LEMMA = UNKNOWN  # the script of a word whose lemma the treebank does not give

_CASINGS: dict[str, Callable[[str], str]] = {
    "lower": str.lower,
    "title": str.capitalize,
    "same": str,
    "upper": str.upper,
}
_LONGEST_COMPARED = 200  # the comparison is quadratic


@functools.lru_cache(1 << 16)
def lemma_script(word: str, lemma: str) -> str:
    """The script that turns `word` into `lemma`, keeping as much of the word as it can."""
    if lemma == UNKNOWN:
        return NO_LEMMA
    kept, edit = 0, ["lower", "", "", word.lower(), lemma]
    for casing, change in _CASINGS.items():
        cased = change(word)
        at, to, size = _longest_match(cased, lemma)
        if size > kept:
            kept = size
            edit = [casing, cased[:at], lemma[:to], cased[at + size :], lemma[to + size :]]
    return json.dumps(edit, ensure_ascii=False)


class ScriptIndex:
    """Finds the few scripts that apply to a word, by their suffixes."""

    def __init__(self, scripts: Sequence[str]) -> None:
        self._unknown = {scripts.index(NO_LEMMA): UNKNOWN} if NO_LEMMA in scripts else {}
        self._edits = collections.defaultdict(list)
        for number, script in enumerate(scripts):
            if script != NO_LEMMA:
                casing, prefix, new_prefix, suffix, new_suffix = json.loads(script)
                self._edits[casing, suffix].append((number, prefix, new_prefix, new_suffix))
        self._longest = max((len(suffix) for _, suffix in self._edits), default=0)
        self.lemmas = functools.lru_cache(1 << 14)(self._lemmas)

    def _lemmas(self, word: str) -> dict[int, str]:
        """The lemma that each script makes of the word, by the script's number, if it applies."""
        found = dict(self._unknown)
        for casing, change in _CASINGS.items():
            cased = change(word)
            for end in range(max(0, len(cased) - self._longest), len(cased) + 1):
                for number, prefix, front, back in self._edits.get((casing, cased[end:]), ()):
                    if cased.startswith(prefix, 0, end):
                        lemma = front + cased[len(prefix) : end] + back
                        found[number] = unicodedata.normalize("NFC", lemma).strip()
        return {number: lemma for number, lemma in found.items() if lemma}


def _longest_match(word: str, lemma: str) -> tuple[int, int, int]:
    if word.startswith(lemma):
        return 0, 0, len(lemma)
    starts = word[:_LONGEST_COMPARED], lemma[:_LONGEST_COMPARED]
    return difflib.SequenceMatcher(None, *starts, autojunk=False).find_longest_match()
