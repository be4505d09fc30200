"""How well a vocabulary fits the held-out text, and the folder that keeps both."""

import logging

from bert_flax import files
from bert_flax.corpus.stored import Corpus
from bert_flax.files import Path
from bert_flax.vocab.tokenizer import Tokenizer

log = logging.getLogger(__name__)

VERSION = 1


def save_vocabulary(tokenizer: Tokenizer, corpus: Corpus, folder: Path) -> None:
    tokenizer.save(folder)
    files.write_json(folder / "stats.json", measure(tokenizer, corpus), version=VERSION)


def measure(
    tokenizer: Tokenizer, corpus: Corpus, title: str = "vocab: on held-out text"
) -> dict[str, float]:
    pieces = unknown = 0
    for document in corpus.documents("valid"):
        for ids in tokenizer.encode(document):
            pieces += len(ids)
            unknown += ids.count(tokenizer.special.unk)
    per_word = pieces / max(corpus.total("valid").words, 1)
    unknown_rate = unknown / max(pieces, 1)
    log.info(
        "%s, %.2f pieces per word, %.3f%% of them unknown", title, per_word, 100 * unknown_rate
    )
    return {"size": tokenizer.size, "pieces_per_word": per_word, "unknown_rate": unknown_rate}
