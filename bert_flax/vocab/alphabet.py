"""Which of a language's letters and signs a vocabulary can write."""

import itertools
import logging
import string

from bert_flax.corpus.stored import Corpus
from bert_flax.language import SAMPLE_SIZE, Language
from bert_flax.vocab.tokenizer import Tokenizer

log = logging.getLogger(__name__)

_COMMON_SIGNS = string.digits + string.punctuation + "€£"
_MOST_SHOWN = 60


def language_of(corpus: Corpus, code: str) -> Language:
    """The language as the corpus writes it, sampling each source by its size."""
    sample = []
    total = max(1, corpus.total("train").words)
    for name, counts in corpus.sources.items():
        room = SAMPLE_SIZE * counts["train"].words // total
        for sentence in itertools.chain.from_iterable(corpus.documents("train", name)):
            sample.append(sentence[:room])
            if (room := room - len(sentence) - 1) <= 0:
                break
    return Language.of(code, "\n".join(sample))


def warn_of_lost(tokenizer: Tokenizer, language: Language, remedy: str) -> None:
    """Name the letters of the alphabet, and the common signs, that become [UNK]."""
    wanted = [*sorted(language.core_alphabet), *_COMMON_SIGNS]
    encoded = zip(wanted, tokenizer.encode(wanted), strict=True)
    if lost := [character for character, ids in encoded if tokenizer.special.unk in ids]:
        more = f" and {len(lost) - _MOST_SHOWN} more" if len(lost) > _MOST_SHOWN else ""
        shown = " ".join(lost[:_MOST_SHOWN])
        log.warning("vocab: these characters become [UNK]: %s%s. %s", shown, more, remedy)
