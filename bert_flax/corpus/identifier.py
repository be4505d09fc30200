"""Telling which paragraphs are in another language, with the Compact Language Detector 2.

The detector gets no hint, since with one it takes every close neighbour for the hinted language.
Its mistakes are caught in two other ways: by the lengths at which it confuses close languages,
and by whether a paragraph is spelt as the rest of the source is.
"""

import collections
import dataclasses
import logging
import math
from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple, Self

import pycld2
import regex

from bert_flax.language import Language

log = logging.getLogger(__name__)

_SHORTEST = 50  # bytes; on shorter text, the detector is unreliable
_SURE_LENGTH = 500  # bytes; on this much text, the detector is trusted without a second check
_LEAST_SHARE = 25  # percent of a paragraph that must be in the language, if another has more
_CLD2_CODES = {"nb": "no", "he": "iw", "jv": "jw", "fil": "tl"}
_KNOWN = {code for name, code in pycld2.LANGUAGES if name in pycld2.DETECTED_LANGUAGES}
_REFUSED = regex.compile(r"[\p{Cc}\p{Noncharacter_Code_Point}]")
_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")
_COMMON_WORD = regex.compile(r"(?<![\p{L}\p{M}])[\p{Ll}\p{Lo}][\p{L}\p{M}]*")  # not names

# The bytes that the detector needs before it stops taking the first language for the second.
# Measured on FLORES-200: a close pair that is not here is told apart in a sentence.
_NEEDED_LENGTH = {
    **dict.fromkeys(permutations(("bs", "hr", "sr"), 2), math.inf),
    **dict.fromkeys([("id", "ms"), ("ms", "id"), ("rn", "rw"), ("ks", "ur")], math.inf),
    **dict.fromkeys(permutations(("nn", "no"), 2), _SURE_LENGTH),
    **dict.fromkeys([("ss", "zu"), ("xh", "zu"), ("zu", "xh"), ("nso", "tn")], _SURE_LENGTH),
    ("ja", "zh"): 150,  # a Japanese heading may have no kana
}


class Verdict(NamedTuple):
    language: str  # what the paragraph seems to be in
    is_sure: bool  # if not, it is kept


@dataclasses.dataclass(frozen=True)
class LetterNgrams:
    """The character 4-grams in a sample of the language."""

    seen: frozenset[str]
    novelty: float  # the expected share of unseen n-grams in more such text (Good-Turing)

    @classmethod
    def of(cls, text: str) -> Self:
        counts: collections.Counter[str] = collections.Counter()
        for word, uses in collections.Counter(_COMMON_WORD.findall(text)).items():
            for ngram in _ngrams(word):
                counts[ngram] += uses
        once = sum(count == 1 for count in counts.values())
        return cls(frozenset(counts), once / counts.total() if counts else 1)

    def is_familiar(self, text: str) -> bool:
        if self.novelty > 0.3:  # the sample is too small to tell
            return False
        ngrams = [ngram for word in _COMMON_WORD.findall(text) for ngram in _ngrams(word)]
        unseen = sum(ngram not in self.seen for ngram in ngrams)
        chance = 0.7 * math.sqrt(len(ngrams))  # about two standard deviations
        return unseen <= self.novelty * len(ngrams) + chance


@dataclasses.dataclass(frozen=True)
class Identifier:
    code: str  # the detector's
    varieties: tuple[str, ...]  # the codes that count as the language, that one included
    ngrams: LetterNgrams

    def foreign(self, paragraphs: list[str]) -> list[Verdict | None]:
        """A verdict for each paragraph in another language. Short ones follow their document."""
        judged = {text: self._judge(text) for text in paragraphs if _is_long_enough(text)}
        is_suspect = not judged or any(v and v.is_sure for v in judged.values())
        whole = " ".join(paragraphs) if is_suspect and len(judged) < len(paragraphs) else ""
        default = self._judge(whole) if _is_long_enough(whole) else None
        return [judged.get(text, default) for text in paragraphs]

    def _judge(self, text: str) -> Verdict | None:
        if not (other := _other_language(text, self.varieties)):
            return None
        size = len(text.encode())
        if size < _NEEDED_LENGTH.get((self.code, other), 0):
            return Verdict(other, False)
        return Verdict(other, size >= _SURE_LENGTH or not self.ngrams.is_familiar(text))


def identifier_for(language: Language, sample: list[str], source: str) -> Identifier | None:
    """The source's identifier, or None if CLD2 does not know the language in this script."""
    code = _CLD2_CODES.get(language.code, language.code)
    paragraphs = [text for text in sample if _is_long_enough(text)]
    start = f"corpus, {source}: the language identifier"
    is_known = code in _KNOWN
    if not (is_known and (language.has_usual_script or _is_recognised(paragraphs, code, language))):
        name = f"`{language.code}`" + (f" in the script {language.script}" if is_known else "")
        log.warning("%s does not know %s, so the language filter stays off.", start, name)
        return None
    alike = [f"`{b}`" for (a, b), size in _NEEDED_LENGTH.items() if a == code and size == math.inf]
    if alike:
        others = " or ".join(alike)
        log.warning(f"{start} cannot tell `{language.code}` from {others}, so text in those stays.")
    varieties = ("no", "nn") if language.code == "no" else (code,)
    native = (text for text in paragraphs if not _other_language(text, varieties))
    return Identifier(code, varieties, LetterNgrams.of(" ".join(native)))


def _is_recognised(paragraphs: list[str], code: str, language: Language) -> bool:
    """Whether the detector can be used on a sample that is not in the language's usual script.

    It can if it recognises the language, or if the sample is plainly in another. The second does
    not count for a script that the language does use: the detector may just not know it there.
    """
    votes = collections.Counter(_detect(text)[1][0][0] for text in paragraphs)
    ours = sum(n for name, n in votes.items() if name == code or (code, name) in _NEEDED_LENGTH)
    other = max((n for name, n in votes.items() if name != "un"), default=0)
    is_foreign = other > 0.8 * len(paragraphs) and not language.has_known_script
    return 2 * ours > len(paragraphs) or is_foreign


def _other_language(text: str, varieties: tuple[str, ...]) -> str | None:
    """The language that the text is clearly in, if that is none of `varieties`."""
    is_sure, shares = _detect(text)
    ours = sum(share for name, share in shares if name in varieties)
    best, share = shares[0]
    if not is_sure or ours >= _LEAST_SHARE or share < 50 or best == "un":
        return None
    return None if best == "ja" and not _KANA.search(text) else best


def _detect(text: str) -> tuple[bool, list[tuple[str, int]]]:
    text = text if text.isprintable() else _REFUSED.sub(" ", text)
    is_sure, _, languages = pycld2.detect(text, isPlainText=True)
    return is_sure, [(code.partition("-")[0], share) for _, code, share, _ in languages]


def _is_long_enough(text: str) -> bool:
    return len(text) >= _SHORTEST or len(text.encode()) >= _SHORTEST


def _ngrams(word: str) -> Iterator[str]:
    padded = f" {word} "
    return (padded[start : start + 4] for start in range(max(1, len(padded) - 3)))
