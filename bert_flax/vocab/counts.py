"""The corpus as counts of words, which is all that a unigram model needs, in bounded memory."""

import collections

import numpy as np

from bert_flax.corpus.stored import Corpus
from bert_flax.progress import track
from bert_flax.vocab.cutting import WordCutter

MOST_WORDS = 1_000_000  # distinct ones
_LONGEST_WORD = 256  # characters; a longer one is learnt in parts


def count_words(
    corpus: Corpus, cutter: WordCutter | None = None
) -> tuple[collections.Counter[str], int]:
    """The words' counts, and the smallest count: above 1 if rare words had to be sampled."""
    cutter = cutter or WordCutter.bert()
    spaced: collections.Counter[str] = collections.Counter()
    counts: collections.Counter[str] = collections.Counter()
    random, total = np.random.default_rng(0), corpus.total("train").documents
    for document in track(corpus.documents("train"), "vocab, counting", total, "documents"):
        spaced.update(" ".join(document).split(" "))
        if len(spaced) > 2 * MOST_WORDS:
            _move_counts(spaced, counts, cutter)
            counts = _sample_rare_words(counts, 4 * MOST_WORDS, random)
    _move_counts(spaced, counts, cutter)
    counts = _sample_rare_words(counts, MOST_WORDS, random)
    return counts, min(counts.values(), default=1)


def _move_counts(
    spaced: collections.Counter[str], counts: collections.Counter[str], cutter: WordCutter
) -> None:
    """Normalise and cut each distinct string once, and move its count to `counts`."""
    while spaced:
        text, count = spaced.popitem()
        for word in cutter(text):
            for start in range(0, len(word), _LONGEST_WORD):
                counts[word[start : start + _LONGEST_WORD]] += count


def _sample_rare_words(
    counts: collections.Counter[str], most: int, random: np.random.Generator
) -> collections.Counter[str]:
    """At most `most` words. Rare ones are sampled, and keep their expected counts."""
    if len(counts) <= most:
        return counts
    values, floor = np.fromiter(counts.values(), np.int64), 2
    while np.minimum(values / floor, 1).sum() > most:
        floor += floor // 4 + 1
    chosen = zip(counts.items(), random.random(len(values)) * floor < values, strict=True)
    return collections.Counter({word: max(n, floor) for (word, n), is_kept in chosen if is_kept})
