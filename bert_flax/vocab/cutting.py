"""How text is normalised and cut into the words that no piece crosses."""

import dataclasses
from typing import Self

import tokenizers
from tokenizers import normalizers, pre_tokenizers

from bert_flax.language import Language
from bert_flax.language.characters import SUFFIX_SPACE, invisible_characters

WORD_START = "▁"

# Scripts that BERT's rules cut wrongly, whatever the vocabulary's settings.
_NOT_CUT_AS_BERT = ("Mong", "Tibt")
_PUNCTUATION = r"\p{P}!-/:-@\[-`{-~"  # BERT's: Unicode's, and every ASCII sign


@dataclasses.dataclass(frozen=True)
class WordCutter:
    """Case and accents stay. Punctuation is a word, so "etxea," is cut as "etxea", "," is."""

    normalizer: normalizers.Normalizer
    pre_tokenizer: pre_tokenizers.PreTokenizer
    joins_scripts: bool  # whether a word may hold marks that belong to no script

    @classmethod
    def of(cls, language: Language, lossless: bool) -> Self:
        if not lossless and language.script not in _NOT_CUT_AS_BERT:
            return cls.bert()
        # NFC, since NFKC would take Thai's ำ apart and make a space of Mongolian's suffix space.
        invisible = set(invisible_characters()) - set(language.separators)
        removed = "".join(rf"\x{{{ord(c):X}}}" for c in sorted(invisible) if not c.isspace())
        suffix = rf"{SUFFIX_SPACE}(?=\p{{Mongolian}})"
        letter = rf"[^\s{_PUNCTUATION}]|{language.inner_mark_pattern()}|{suffix}"
        word = tokenizers.Regex(rf"(?:{letter})+|\S")
        return cls(
            _normalizer(f"[{removed}]", normalizers.NFC()),
            pre_tokenizers.Split(word, "removed", invert=True),
            bool(language.inner_marks or language.separators),
        )

    @classmethod
    def bert(cls) -> Self:
        """Control characters go, but for the joiners. Forms such as ﬁ are spelt out."""
        removed = r"[\p{Cc}\p{Cf}&&[^\s\x{200C}\x{200D}]]"
        return cls(
            _normalizer(removed, normalizers.NFKC()), pre_tokenizers.BertPreTokenizer(), False
        )

    def __call__(self, text: str) -> list[str]:
        normalized = self.normalizer.normalize_str(text)
        return [word for word, _ in self.pre_tokenizer.pre_tokenize_str(normalized)]


def _normalizer(removed: str, form: normalizers.Normalizer) -> normalizers.Normalizer:
    return normalizers.Sequence(
        [
            normalizers.Replace(tokenizers.Regex(removed), ""),
            normalizers.BertNormalizer(clean_text=False, lowercase=False, strip_accents=False),
            form,
            normalizers.Replace(WORD_START, " "),
        ]
    )
