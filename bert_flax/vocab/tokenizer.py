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

WORD_START = "▁"


@dataclasses.dataclass(frozen=True)
class SpecialIds:
    pad: int = 0
    unk: int = 1
    cls: int = 2
    sep: int = 3
    mask: int = 4


SPECIAL_PIECES = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_ROBERTA_PIECES = ("<pad>", "<unk>", "<s>", "</s>", "<mask>")


class Spelling(NamedTuple):
    """A piece, whichever way its vocabulary marks the start of a word."""

    starts_word: bool
    text: str


# Case and accents stay. Control characters go, and compatibility forms such as ﬁ are spelt out.
_NORMALIZER = normalizers.Sequence(
    [
        # Not the zero-width joiners, which are spelling in Persian, Sinhala and others.
        normalizers.Replace(tokenizers.Regex(r"[\p{Cc}\p{Cf}&&[^\s\x{200C}\x{200D}]]"), ""),
        normalizers.BertNormalizer(clean_text=False, lowercase=False, strip_accents=False),
        normalizers.NFKC(),
        normalizers.Replace(WORD_START, " "),
    ]
)
# Punctuation is a word of its own, so "etxea," and the pre-split "etxea", "," get the same ids.
_WORD_SPLITTER = pre_tokenizers.BertPreTokenizer()


def words(text: str) -> list[str]:
    """The units that the vocabulary is learnt from, and that no piece crosses."""
    return [word for word, _ in _WORD_SPLITTER.pre_tokenize_str(_NORMALIZER.normalize_str(text))]


class Tokenizer:
    """Text to ids. What looks like `[SEP]` in the text stays text."""

    def __init__(self, definition: str, special: SpecialIds | None = None) -> None:
        self.definition = definition  # a tokenizer.json
        self._backend = tokenizers.Tokenizer.from_str(definition)
        self._backend.no_padding()
        self._backend.no_truncation()
        self._backend.encode_special_tokens = True
        found = (self.numbers(names) for names in (SPECIAL_PIECES, _ROBERTA_PIECES))
        self.special = special or SpecialIds(*next((ids for ids in found if None not in ids), ()))

    @classmethod
    def from_unigram(cls, pieces: Iterable[tuple[str, float]]) -> Self:
        """From SentencePiece's pieces and their scores, the special ones first."""
        special = SpecialIds()
        backend = tokenizers.Tokenizer(models.Unigram(list(pieces), special.unk))
        backend.add_special_tokens(list(SPECIAL_PIECES))
        backend.normalizer = _NORMALIZER
        backend.pre_tokenizer = pre_tokenizers.Sequence(
            [_WORD_SPLITTER, pre_tokenizers.Metaspace(WORD_START)]
        )
        backend.decoder = decoders.Metaspace(WORD_START)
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
            return [Spelling(not own.startswith("##"), own.removeprefix("##")) for own in pieces]
        if isinstance(self._backend.decoder, decoders.ByteLevel):
            pieces = [
                self._backend.decoder.decode([own]).replace(" ", WORD_START) for own in pieces
            ]
        return [
            Spelling(own.startswith(WORD_START), own.removeprefix(WORD_START)) for own in pieces
        ]

    @functools.cached_property
    def starts_word(self) -> np.ndarray:
        """For each id, whether its piece opens a word."""
        return np.array([spelling.starts_word for spelling in self.spellings])

    def with_bert_pairs(self) -> Self:
        """Telling transformers to lay a pair out as our pre-training does."""
        ids, backend = (
            [self.special.cls, self.special.sep],
            tokenizers.Tokenizer.from_str(self.definition),
        )
        cls, sep = self.pieces(ids)
        backend.post_processor = processors.TemplateProcessing(
            single=f"{cls} $A {sep}",
            pair=f"{cls} $A {sep} $B:1 {sep}:1",
            special_tokens=list(zip((cls, sep), ids, strict=True)),
        )
        return type(self)(backend.to_str(), self.special)

    def for_words(self) -> Self:
        """A byte-level tokenizer must be told that each word follows a space. Others know."""
        definition = json.loads(self.definition)
        if (splitter := definition["pre_tokenizer"] or {}).get("type") != "ByteLevel":
            return self
        splitter["add_prefix_space"] = True
        return type(self)(json.dumps(definition), self.special)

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

    def encode_words(self, words: Sequence[str]) -> list[list[int]]:
        """The ids of each word, never none: a word that vanished would shift the labels."""
        return [ids or [self.special.unk] for ids in self.encode(words)]
