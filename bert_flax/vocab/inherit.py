"""Taking over another model's vocabulary: all of it, or the pieces that a corpus uses."""

import json
from collections.abc import Iterable
from typing import Any

import regex

from bert_flax.corpus.stored import SPLITS, Corpus, groups
from bert_flax.errors import UserError
from bert_flax.progress import track
from bert_flax.vocab.counts import MOST_WORDS
from bert_flax.vocab.tokenizer import Tokenizer

# ASCII, and the signs, digits, emoji and accents that belong to no one script.
_TYPED_ANYWHERE = regex.compile(r"[[!-~][[\p{Common}\p{Inherited}]--\p{L}]]", regex.V1)


def check_inheritable(name: str, tokenizer: Tokenizer) -> None:
    advice = "Use `vocabulary: new`."
    if Tokenizer(tokenizer.definition).special != tokenizer.special:
        raise UserError(f"{name} names its special pieces in an unusual way. {advice}")
    if tokenizer.kind not in ("WordPiece", "Unigram"):
        # It would spell a word in two ways, after a space and without, and the token store has one.
        raise UserError(f"{name} has a {tokenizer.kind} vocabulary, which cannot be kept. {advice}")


def inherit(source: Tokenizer, corpus: Corpus | None, alphabet: Iterable[str] = ()) -> Tokenizer:
    """The source's tokenizer, trimmed to the corpus's pieces, the alphabet and common signs.

    The corpus is still cut in the same way.
    """
    if corpus is None:
        return source.with_bert_pairs()
    kept = source.pieces(sorted(_used(source, corpus, set(alphabet))))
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
    return Tokenizer(json.dumps(definition)).with_bert_pairs()


def _used(source: Tokenizer, corpus: Corpus, alphabet: set[str]) -> set[int]:
    used, seen = {*vars(source.special).values(), *source.byte_pieces}, set[str]()
    documents = (document for split in SPLITS for document in corpus.documents(split))
    total = sum(corpus.total(split).documents for split in SPLITS)
    for group in groups(track(documents, "vocab, trimming", total, "documents"), 4096):
        new = {word for document in group for line in document for word in line.split(" ")} - seen
        used.update(*source.encode(list(new)))
        alphabet.update(*new)
        seen = seen if len(seen) < MOST_WORDS else set()
        seen |= new
    # So that any word in the alphabet can be spelt, as the source normalises it.
    used.update(*source.encode(sorted(alphabet)))
    alphabet.update(*(source.spellings[number].text for number in used))
    return used.union(
        number
        for number, (_, text) in enumerate(source.spellings)
        if not text or text in alphabet or _TYPED_ANYWHERE.fullmatch(text)
    )
