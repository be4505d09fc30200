"""Vectors for the stems of words, from the sentences of the corpus that they share.

They let a linear model weigh a word that no labelled text has, by the words that it occurs with.
"""

import collections
import dataclasses
import itertools
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from bert_flax.corpus.stored import Corpus
from tasks.serving.linear.texts import stems

_WIDTH = 300
_MOST_WORDS = 8_000_000
_MOST_STEMS = 40_000
_CONTEXTS = 10_000
_LONGEST_SENTENCE = 1000  # in characters, since a sentence's pairs of stems grow quadratically


def stem_vectorizer(terms: list[str] | None) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(sublinear_tf=True, analyzer=stems, lowercase=False, vocabulary=terms)


@dataclasses.dataclass(frozen=True)
class StemVectors:
    vectorizer: Any
    table: Float[np.ndarray, "stems width"]

    @classmethod
    def learn(cls, corpus: Corpus) -> Self | None:
        """Returns None if fewer than two stems occur in more than one sentence."""
        from bert_flax.data.cooccurrence import positive_pmi, row_vectors

        step = -(-corpus.total("train").words // _MOST_WORDS)
        every = itertools.chain.from_iterable(corpus.documents("train"))
        sentences = [one[:_LONGEST_SENTENCE] for one in itertools.islice(every, 0, None, step)]
        counts = collections.Counter(
            stem for one in sentences for stem in dict.fromkeys(stems(one))
        )
        terms = [stem for stem, count in counts.most_common(_MOST_STEMS) if count > 1]
        if len(terms) < 2:
            return None
        vectorizer = stem_vectorizer(terms)
        present = (vectorizer.fit_transform(sentences) > 0).astype(np.float32)
        together = present.T @ present[:, :_CONTEXTS]
        return cls(vectorizer, row_vectors(positive_pmi(together), _WIDTH, 0, passes=1))
