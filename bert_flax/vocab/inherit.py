"""Taking over another model's vocabulary: all of it, or the pieces that a corpus uses."""

import collections
import json
from collections.abc import Collection, Iterable
from typing import Any

import regex

from bert_flax.corpus.stored import SPLITS, Corpus, groups
from bert_flax.errors import UserError
from bert_flax.progress import track
from bert_flax.vocab.tokenizer import SpecialIds, Tokenizer
from bert_flax.vocab.train import MOST_WORDS

# ASCII, and the signs, digits, emoji and accents that belong to no one script.
_TYPED_ANYWHERE = regex.compile(r"[[!-~][[\p{Common}\p{Inherited}]--\p{L}]]", regex.V1)
_SEPARABLE = ("WordPiece", "Unigram")


def check_inheritable(name: str, tokenizer: Tokenizer) -> None:
    advice = "Use `vocabulary: new`."
    if Tokenizer(tokenizer.definition).special != tokenizer.special:
        raise UserError(f"{name} names its special pieces in an unusual way. {advice}")
    if tokenizer.kind not in _SEPARABLE:
        # BPE encodes a word differently after a space, and the token store encodes each word alone.
        raise UserError(f"{name} has a {tokenizer.kind} vocabulary, which cannot be kept. {advice}")


def trim(source: Tokenizer, corpus: Corpus, alphabet: Collection[str] | None) -> Tokenizer:
    """The source with only the pieces that the corpus uses, which it still cuts in the same way.

    With an `alphabet`, its letters stay too, and so do the signs that people type in any language.
    """
    used, characters = _used(source, corpus)
    return _only(source, used | _letters(source, characters, alphabet))


def commonest(
    source: Tokenizer, sentences: Iterable[str], alphabet: Collection[str], size: int
) -> Tokenizer:
    """At most `size` of the source's pieces: letters and signs, then those used most.

    A vocabulary that merges pieces, as BPE does, cannot lose any and is kept whole.
    """
    if source.kind not in _SEPARABLE:
        return source.with_bert_pairs()
    words = collections.Counter(word for sentence in sentences for word in sentence.split())
    counts = collections.Counter[int]()
    for ids, count in zip(source.encode(list(words)), words.values(), strict=True):
        for number in ids:
            counts[number] += count
    kept = {*vars(source.special).values(), *_letters(source, set().union(*words), alphabet)}
    if len(kept) > size:
        raise UserError(
            f"`vocab_size` is {size:,}, and letters and signs alone take {len(kept):,} pieces."
        )
    others = [number for number, _ in counts.most_common() if number not in kept]
    return _only(source, kept.union(others[: size - len(kept)]))


def _letters(source: Tokenizer, characters: set[str], alphabet: Collection[str] | None) -> set[int]:
    """The pieces that spell these characters one by one."""
    used = set[int]()
    spellings = [text for _, text in source.spellings]
    if alphabet is not None:
        # As the source normalises them. Its bytes, if it has them, spell any other character.
        used.update(*source.encode(sorted(alphabet)), source.byte_pieces)
        characters = characters.union(alphabet, filter(_TYPED_ANYWHERE.fullmatch, spellings))
    # A letter has a piece for the start of a word, and another for inside one.
    used.update(number for number, text in enumerate(spellings) if text in characters or not text)
    return used


def _only(source: Tokenizer, used: set[int]) -> Tokenizer:
    kept = source.pieces(sorted(used))
    number = {piece: index for index, piece in enumerate(kept)}

    definition: dict[str, Any] = json.loads(source.definition)
    model = definition["model"]
    if source.kind == "Unigram":
        scores = dict(model["vocab"])
        model["vocab"] = [[piece, scores.get(piece, 0.0)] for piece in kept]
        model["unk_id"] = number[source.pieces([source.special.unk])[0]]
    else:
        model["vocab"] = number
    added = (piece for piece in definition["added_tokens"] if piece["content"] in number)
    definition["added_tokens"] = [piece | {"id": number[piece["content"]]} for piece in added]
    special = SpecialIds(*(number[piece] for piece in source.pieces(vars(source.special).values())))
    return Tokenizer(json.dumps(definition), special).with_bert_pairs()


def _used(source: Tokenizer, corpus: Corpus) -> tuple[set[int], set[str]]:
    """The corpus's pieces with the special tokens, and its characters."""
    used = set(vars(source.special).values())
    seen = set[str]()
    characters = set[str]()
    documents = (document for split in SPLITS for document in corpus.documents(split))
    total = sum(corpus.total(split).documents for split in SPLITS)
    for group in groups(track(documents, "vocab, trimming", total, "documents"), 4096):
        new = {word for document in group for line in document for word in line.split(" ")} - seen
        used.update(*source.encode(list(new)))
        characters.update(*new)
        seen = seen if len(seen) < MOST_WORDS else set()
        seen |= new
    return used, characters
