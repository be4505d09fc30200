"""Taking over another model's vocabulary: all of it, or the pieces that a corpus uses."""

import collections
import functools
import json
from collections.abc import Callable, Collection, Iterable
from typing import Any

import regex
from tokenizers import pre_tokenizers

from bert_flax.corpus.stored import SPLITS, Corpus, groups
from bert_flax.errors import UserError
from bert_flax.progress import track
from bert_flax.vocab.tokenizer import SpecialIds, Tokenizer
from bert_flax.vocab.train import MOST_WORDS

# ASCII, and the signs, digits, emoji and accents that belong to no one script.
_TYPED_ANYWHERE = regex.compile(r"[[!-~][[\p{Common}\p{Inherited}]--\p{L}]]", regex.V1)
_SEPARABLE = ("WordPiece", "Unigram", "BPE")


def check_inheritable(name: str, tokenizer: Tokenizer) -> None:
    advice = "Use `vocabulary: new`."
    if Tokenizer(tokenizer.definition).special != tokenizer.special:
        raise UserError(f"{name} names its special pieces in an unusual way. {advice}")
    if not _is_separable(tokenizer):
        raise UserError(f"{name} has a kind of vocabulary that cannot be kept. {advice}")


def _is_separable(tokenizer: Tokenizer) -> bool:
    """Whether each word can be encoded alone. Among other steps, `ByteLevel` cannot be told to."""
    steps = json.dumps(json.loads(tokenizer.definition)["pre_tokenizer"])
    return tokenizer.kind in _SEPARABLE and (tokenizer.is_byte_level or "ByteLevel" not in steps)


def trim(source: Tokenizer, corpus: Corpus, alphabet: Collection[str] | None) -> Tokenizer:
    """The source with only the pieces that the corpus uses, which it still cuts in the same way.

    With an `alphabet`, its letters stay too, and so do the signs that people type in any language.
    """
    used, characters = _used(source, corpus)
    used |= _letters(source, characters, alphabet)
    return _only(source, set().union(*map(_parts_of(source), used)))


def commonest(
    source: Tokenizer, sentences: Iterable[str], alphabet: Collection[str], size: int
) -> Tokenizer:
    """At most `size` of the source's pieces: letters and signs, then those used most."""
    if not _is_separable(source):
        return source.with_bert_pairs()
    words = collections.Counter(word for sentence in sentences for word in sentence.split())
    counts = collections.Counter[int]()
    for ids, count in zip(source.for_words().encode(list(words)), words.values(), strict=True):
        for number in ids:
            counts[number] += count
    parts_of = _parts_of(source)
    letters = _letters(source, set().union(*words), alphabet)
    kept = set(vars(source.special).values()).union(*map(parts_of, letters))
    if len(kept) > size:
        raise UserError(
            f"`vocab_size` is {size:,}, and letters and signs alone take {len(kept):,} pieces."
        )
    for number, _ in counts.most_common():
        if len(kept) + len(parts_of(number) - kept) <= size:
            kept |= parts_of(number)
    return _only(source, kept)


def _parts_of(source: Tokenizer) -> Callable[[int], frozenset[int]]:
    """For a piece, itself and any that BPE may merge on the way to it."""
    halves: dict[int, list[int]] = collections.defaultdict(list)
    if source.kind == "BPE":
        model = json.loads(source.definition)["model"]
        for merge in model["merges"]:
            *pair, whole = (model["vocab"][piece] for piece in _merged(model, merge))
            halves[whole] += pair

    @functools.cache
    def parts_of(number: int) -> frozenset[int]:
        return frozenset([number]).union(*map(parts_of, halves.get(number, ())))

    return parts_of


def _merged(model: dict[str, Any], merge: str | list[str]) -> tuple[str, str, str]:
    """A merge's two pieces, and the piece that they make."""
    left, right = merge.split(" ") if isinstance(merge, str) else merge
    return left, right, left + right.removeprefix(model.get("continuing_subword_prefix") or "")


def _letters(source: Tokenizer, characters: set[str], alphabet: Collection[str] | None) -> set[int]:
    """The pieces that spell these characters one by one."""
    used = set[int]()
    spellings = [text for _, text in source.spellings]
    if source.is_byte_level:  # it needs every byte, and has no piece for what it cannot spell
        used.update(set(source.numbers(pre_tokenizers.ByteLevel.alphabet())) - {None})
        spellings = [text if "\ufffd" not in text else "  " for text in spellings]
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
        if source.kind == "BPE":
            merges = model["merges"]
            model["merges"] = [
                m for m in merges if all(map(number.__contains__, _merged(model, m)))
            ]
    added = (piece for piece in definition["added_tokens"] if piece["content"] in number)
    definition["added_tokens"] = [piece | {"id": number[piece["content"]]} for piece in added]
    special = SpecialIds(*(number[piece] for piece in source.pieces(vars(source.special).values())))
    return Tokenizer(json.dumps(definition), special).with_bert_pairs()


def _used(source: Tokenizer, corpus: Corpus) -> tuple[set[int], set[str]]:
    """The corpus's pieces with the special tokens, and its characters."""
    used = set(vars(source.special).values())
    after_space = source.for_words()
    seen = set[str]()
    characters = set[str]()
    documents = (document for split in SPLITS for document in corpus.documents(split))
    total = sum(corpus.total(split).documents for split in SPLITS)
    for group in groups(track(documents, "vocab, trimming", total, "documents"), 4096):
        new = {word for document in group for line in document for word in line.split(" ")} - seen
        used.update(*after_space.encode(list(new)))
        if source.is_byte_level:  # a text's first word has no space before it
            firsts = {line.partition(" ")[0] for document in group for line in document}
            used.update(*source.encode(list(firsts)))
        characters.update(*new)
        seen = seen if len(seen) < MOST_WORDS else set()
        seen |= new
    return used, characters
