"""`bert.init`: making someone's pre-trained model the first step of this run's.

Each piece of a new vocabulary gets a mixture of that model's embeddings.
"""

import collections
import logging
import unicodedata
from collections.abc import Callable, Mapping

import jax
import numpy as np
import optax
from jaxtyping import Float
from scipy import sparse

from bert_flax.errors import UserError
from bert_flax.interop.source import source_of, with_shape_of
from bert_flax.interop.weights import load_pretrained
from bert_flax.model.blocks import Params
from bert_flax.model.config import ModelConfig
from bert_flax.pretraining.config import BertConfig, InitConfig
from bert_flax.vocab.inherit import check_inheritable
from bert_flax.vocab.tokenizer import Spelling, Tokenizer, WordCutter

log = logging.getLogger(__name__)


Mixtures = dict[int, dict[int, float]]  # for each new id, the share of each old one
WordVector = Callable[[str], np.ndarray]

_MOST_WORDS = 500_000
_MOST_NEIGHBOURS = 128  # sparsemax gives nothing to nearly all of them


def check_source(config: BertConfig, init: InitConfig) -> None:
    """Refuse now what would otherwise fail after the corpus is built."""
    with_shape_of(name := source_of(init), config)
    source = load_pretrained(name, draw=False)
    if None in source.tokenizer.pieces(range(source.tokenizer.size)):
        raise UserError(f"{name}: the vocabulary has a gap. Does it list a piece twice?")
    if init.vocabulary != "new":
        check_inheritable(name, source.tokenizer)
    if init.embedding_steps and "mlm" in source.fresh:
        raise UserError(
            f"bert.init.embedding_steps: {name} has no head for masked words, so the embeddings "
            "alone can learn nothing. Remove the key."
        )


def starting_weights(
    init: InitConfig,
    shape: ModelConfig,
    tokenizer: Tokenizer,
    seed: int,
    similar: tuple[collections.Counter[str], WordVector] | None = None,
) -> Params:
    """The source's weights, with a row for each piece of `tokenizer`.

    `similar` has the corpus's word counts and its word vectors, for `new_pieces: fasttext`.
    """
    source = load_pretrained(source_of(init)).lowest(shape.layers)
    if source.fresh:
        log.info("init: the model has no %s: newly initialised.", " or ".join(source.fresh))
    old, params = source.tokenizer, source.params
    if init.vocabulary == "new":
        shared = shared_pieces(old, tokenizer)
    else:
        shared = dict(enumerate(old.numbers(tokenizer.pieces(range(tokenizer.size)))))

    others = [number for number in range(tokenizer.size) if number not in shared]
    mixtures = by_split(old, tokenizer, others)
    if similar:
        mixtures |= by_similarity(tokenizer, shared, *similar)
    counts = len(shared), len(mixtures), len(others) - len(mixtures)
    log.info("init: %d pieces are the model's own, %d mixtures of those, %d their mean", *counts)
    mixtures |= {number: {old_id: 1.0} for number, old_id in shared.items()}

    embeddings, head = params["encoder"]["embeddings"], params["mlm"]
    table, bias = (
        mix(rows, mixtures, tokenizer.size) for rows in (embeddings["pieces"], head["bias"])
    )
    if init.new_pieces == "random":
        ordinary, old_table = tokenizer.ordinary, embeddings["pieces"]
        noise = np.random.default_rng(seed).standard_normal(table[ordinary].shape)
        table[ordinary] = old_table.mean(0) + old_table.std(0) * noise
        bias[ordinary] = head["bias"].mean()
    embeddings["pieces"], head["bias"] = table, bias
    if "positions" in embeddings:
        embeddings["positions"] = embeddings["positions"][: shape.positions]
    params.pop("classifier", None)
    return params


def shared_pieces(old: Tokenizer, new: Tokenizer) -> dict[int, int]:
    """The old id of each new piece that the old vocabulary has too, as `##aren` and `aren`."""
    known = _by_spelling(old)
    shared = {n: known[spelling] for n, spelling in enumerate(new.spellings) if spelling in known}
    # We make a comma a word of its own, `▁,`. XLM-R keeps it on the word before, so it is that
    # model's `,` that has been trained.
    for number, (starts_word, text) in enumerate(new.spellings):
        if starts_word and _is_closing_mark(text):
            last = old.encode([f"a{text}"])[0][-1]
            shared |= {number: last} if old.spellings[last].text == text else {}
    return shared | dict(zip(vars(new.special).values(), vars(old.special).values(), strict=True))


def by_split(old: Tokenizer, new: Tokenizer, wanted: list[int]) -> Mixtures:
    """The mean of the old pieces that spell each new one."""
    known = _by_spelling(old)
    after_space = old.for_words()
    mixtures = {}
    for number in wanted:
        spelling = new.spellings[number]
        if (byte := new.byte_pieces.get(number)) is not None:
            if byte >= 0x80:  # part of a character, which the old model has never seen alone
                continue
            spelling = Spelling(False, chr(byte))
        parts = _longest_first(known, spelling)
        if not parts:  # the old model may know it in lower case, or as bytes
            (ids,) = (after_space if spelling.starts_word else old).encode([spelling.text])
            parts = [piece for piece in ids if piece != old.special.unk]
        if parts:
            mixtures[number] = {n: k / len(parts) for n, k in collections.Counter(parts).items()}
    return mixtures


def by_similarity(
    new: Tokenizer,
    shared: Mapping[int, int],
    counts: collections.Counter[str],
    vector: WordVector,
) -> Mixtures:
    """FOCUS (Dobler and de Melo 2023): sparsemax over a piece's cosines with the shared pieces."""
    vectors = _piece_vectors(new, counts, vector)
    occurs = np.flatnonzero(vectors.any(axis=1))
    is_shared = np.isin(occurs, list(shared))
    anchors, wanted = occurs[is_shared], occurs[~is_shared]
    if not len(anchors):
        return {}
    vectors -= vectors[occurs].mean(axis=0)  # or what all words have in common would decide
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)

    def nearest(query: jax.Array, others: jax.Array) -> tuple[jax.Array, jax.Array]:
        cosines, places = jax.lax.top_k(others @ query, min(_MOST_NEIGHBOURS, len(anchors)))
        return places, optax.projections.projection_simplex(cosines)

    each = jax.jit(lambda x, others: jax.lax.map(lambda a: nearest(a, others), x, batch_size=256))
    places, shares = jax.device_get(each(vectors[wanted], vectors[anchors]))
    old_ids = np.array([shared[anchor] for anchor in anchors])
    mixtures: Mixtures = {}
    for number, ids, row in zip(wanted.tolist(), old_ids[places], shares, strict=True):
        mixtures[number] = collections.defaultdict(float)
        for old, share in zip(ids[row > 0].tolist(), row[row > 0].tolist(), strict=True):
            mixtures[number][old] += share
    return mixtures


def mix(table: np.ndarray, mixtures: Mixtures, size: int) -> np.ndarray:
    """A row for each new id. One that has no mixture gets the mean of all old rows."""
    rows = np.tile(table.mean(axis=0, keepdims=True), (size, *[1] * (table.ndim - 1)))
    for number, shares in mixtures.items():
        rows[number] = np.array(list(shares.values())) @ table[list(shares)]
    return rows


def _by_spelling(tokenizer: Tokenizer) -> dict[Spelling, int]:
    ordinary = reversed(tokenizer.ordinary.tolist())  # of two alike, the first counts
    return {tokenizer.spellings[number]: number for number in ordinary}


def _longest_first(known: Mapping[Spelling, int], spelling: Spelling) -> list[int]:
    """The ids of known pieces that spell the text, longest first, or an empty list."""
    (starts_word, text), parts = spelling, []
    while text:
        size = next((n for n in range(len(text), 0, -1) if (starts_word, text[:n]) in known), 0)
        if not size:
            return []
        parts.append(known[Spelling(starts_word, text[:size])])
        starts_word, text = False, text[size:]
    return parts


def _is_closing_mark(text: str) -> bool:
    is_mark = len(text) == 1 and WordCutter.bert()(f"a{text}") == ["a", text]
    return is_mark and unicodedata.category(text) not in ("Ps", "Pi") and text not in "¿¡"


def _piece_vectors(
    tokenizer: Tokenizer, counts: collections.Counter[str], vector: WordVector
) -> Float[np.ndarray, "pieces width"]:
    """For each piece, the mean vector of the words that it occurs in, or zeros."""
    commonest, frequency = zip(*counts.most_common(_MOST_WORDS), strict=True)
    encoded = tokenizer.encode_words(commonest)
    owners = np.repeat(np.arange(len(encoded)), list(map(len, encoded)))
    uses = sparse.csr_array(
        (np.array(frequency, np.float32)[owners], (np.concatenate(encoded), owners)),
        shape=(tokenizer.size, len(encoded)),
    )
    table = np.array([vector(word) for word in commonest], np.float32)
    vectors = uses @ table / uses.sum(axis=1).clip(min=1)[:, None]
    vectors[list(vars(tokenizer.special).values())] = 0
    return vectors
