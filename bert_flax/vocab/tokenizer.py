"""The tokenizer that pre-training, fine-tuning and export all share."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.language import SUFFIX_SPACE, Language, invisible_characters

WORD_START = "▁"
SPECIAL_PIECES = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
BYTE_PIECES = tuple(f"<0x{byte:02X}>" for byte in range(256))
_GEMMA_PIECES = ("<pad>", "<unk>", "<bos>", "<eos>", "<mask>")  # its `<s>` is a tag of HTML
_ROBERTA_PIECES = ("<pad>", "<unk>", "<s>", "</s>", "<mask>")

# Scripts that BERT's rules cut wrongly, whatever the vocabulary's settings.
_NOT_CUT_AS_BERT = ("Mong", "Tibt")
_PUNCTUATION = r"\p{P}!-/:-@\[-`{-~"  # BERT's: Unicode's, and every ASCII sign


@dataclasses.dataclass(frozen=True)
class WordCutter:
    """Normalises text, and cuts it into the words that no piece crosses.

    Case and accents stay. Punctuation is a word, so "etxea," is cut as "etxea", "," is.
    """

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
        normalizer = _normalizer(removed, normalizers.NFKC())
        return cls(normalizer, pre_tokenizers.BertPreTokenizer(), joins_scripts=False)

    def __call__(self, text: str) -> list[str]:
        normalized = self.normalizer.normalize_str(text)
        return [word for word, _ in self.pre_tokenizer.pre_tokenize_str(normalized)]


def _normalizer(removed: str, form: normalizers.Normalizer) -> normalizers.Normalizer:
    remove = normalizers.Replace(tokenizers.Regex(removed), "")
    space_han = normalizers.BertNormalizer(clean_text=False, lowercase=False, strip_accents=False)
    return normalizers.Sequence([remove, space_han, form, normalizers.Replace(WORD_START, " ")])


@dataclasses.dataclass(frozen=True)
class SpecialIds:
    pad: int = 0
    unk: int = 1
    cls: int = 2
    sep: int = 3
    mask: int = 4


class Spelling(NamedTuple):
    """A piece's text and whether it starts a word, without any `##` or `▁` mark."""

    starts_word: bool
    text: str


class Tokenizer:
    """Text to ids. What looks like `[SEP]` in the text stays text."""

    def __init__(self, definition: str, special: SpecialIds | None = None) -> None:
        self.definition = definition  # a tokenizer.json
        self._backend = tokenizers.Tokenizer.from_str(definition)
        self._backend.no_padding()
        self._backend.no_truncation()
        self._backend.encode_special_tokens = True
        namings = map(self.numbers, (SPECIAL_PIECES, _GEMMA_PIECES, _ROBERTA_PIECES))
        self.special = special or SpecialIds(*next((ids for ids in namings if None not in ids), ()))

    @classmethod
    def from_unigram(
        cls,
        pieces: Iterable[tuple[str, float]],
        cutter: WordCutter | None = None,
        byte_fallback: bool = False,
    ) -> Self:
        """A tokenizer from SentencePiece's pieces and scores, the special tokens first."""
        special = SpecialIds()
        cutter = cutter or WordCutter.bert()
        backend = tokenizers.Tokenizer(models.Unigram(list(pieces), special.unk, byte_fallback))
        backend.add_special_tokens(list(SPECIAL_PIECES))
        backend.normalizer = cutter.normalizer
        mark_starts = pre_tokenizers.Metaspace(WORD_START)
        backend.pre_tokenizer = pre_tokenizers.Sequence([cutter.pre_tokenizer, mark_starts])
        backend.decoder = decoders.Metaspace(WORD_START)
        if byte_fallback:
            backend.decoder = decoders.Sequence([decoders.ByteFallback(), backend.decoder])
        return cls(backend.to_str()).with_bert_pairs()

    @classmethod
    def open(cls, folder: Path) -> Self:
        definition = (folder / "tokenizer.json").read_bytes()
        try:
            return cls(definition.decode())
        except Exception as error:  # the Rust library raises a bare Exception
            raise UserError(f"{folder / 'tokenizer.json'} is damaged: {error}") from None

    def save(self, folder: Path) -> None:
        files.write(folder / "tokenizer.json", self.definition)

    @functools.cached_property  # the library copies its whole vocabulary to count it
    def size(self) -> int:
        return self._backend.get_vocab_size()

    @functools.cached_property
    def checksum(self) -> str:
        return hashlib.sha256(self.definition.encode()).hexdigest()

    @functools.cached_property
    def kind(self) -> str:
        return type(self._backend.model).__name__

    @functools.cached_property
    def ordinary(self) -> np.ndarray:
        """The ids that are not special."""
        return np.setdiff1d(np.arange(self.size), list(vars(self.special).values()))

    @functools.cached_property
    def spellings(self) -> list[Spelling]:
        pieces = self.pieces(range(self.size))
        if self.kind == "WordPiece":
            return [Spelling(not p.startswith("##"), p.removeprefix("##")) for p in pieces]
        decoder = self._backend.decoder
        if isinstance(decoder, decoders.ByteLevel):
            pieces = [decoder.decode([piece]).replace(" ", WORD_START) for piece in pieces]
        return [Spelling(p.startswith(WORD_START), p.removeprefix(WORD_START)) for p in pieces]

    @functools.cached_property
    def starts_word(self) -> np.ndarray:
        """For each id, whether its piece opens a word."""
        return np.array([spelling.starts_word for spelling in self.spellings])

    @functools.cached_property
    def byte_pieces(self) -> dict[int, int]:
        """The byte that each fallback piece stands for, by id. Most vocabularies have none."""
        ids = self.numbers(BYTE_PIECES)
        return {} if None in ids else {number: byte for byte, number in enumerate(ids)}

    def with_bert_pairs(self) -> Self:
        """A copy whose template lays out pairs as pre-training does, for transformers."""
        ids = [self.special.cls, self.special.sep]
        backend = tokenizers.Tokenizer.from_str(self.definition)
        cls, sep = self.pieces(ids)
        backend.post_processor = processors.TemplateProcessing(
            single=f"{cls} $A {sep}",
            pair=f"{cls} $A {sep} $B:1 {sep}:1",
            special_tokens=list(zip((cls, sep), ids, strict=True)),
        )
        return type(self)(backend.to_str(), self.special)

    def for_words(self) -> Self:
        """A copy for pre-split words: a byte-level tokenizer must add a space before each."""
        if not self.is_byte_level:
            return self
        definition = json.loads(self.definition)
        definition["pre_tokenizer"]["add_prefix_space"] = True
        return type(self)(json.dumps(definition), self.special)

    @property
    def is_byte_level(self) -> bool:
        return isinstance(self._backend.pre_tokenizer, pre_tokenizers.ByteLevel)

    @property
    def adds_space(self) -> bool:
        return getattr(self._backend.pre_tokenizer, "add_prefix_space", False)

    def pieces(self, ids: Iterable[int]) -> list[str]:
        return [self._backend.id_to_token(index) for index in ids]

    def numbers(self, pieces: Iterable[str]) -> list[int]:
        return [self._backend.token_to_id(piece) for piece in pieces]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text, without [CLS] and [SEP]."""
        encodings = self._backend.encode_batch_fast(texts, add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def encode_with_offsets(
        self, texts: Sequence[str]
    ) -> list[tuple[list[int], list[tuple[int, int]]]]:
        """As `encode`, with the characters at which each piece starts and ends."""
        encodings = self._backend.encode_batch(texts, add_special_tokens=False)
        return [(encoding.ids, encoding.offsets) for encoding in encodings]

    def encode_words(self, words: Sequence[str]) -> list[list[int]]:
        """The ids of each word. One with no piece gets [UNK], or the labels would shift."""
        return [ids or [self.special.unk] for ids in self.encode(words)]
