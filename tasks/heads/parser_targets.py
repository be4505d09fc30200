"""What a parser is trained towards: the gold annotation, or a teacher's."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tasks.serving.lexicon import Lexicon


class ParserTargets(NamedTuple):
    """Each field has a row for each word."""

    classes: Any  # UPOS, features, the offset to the head (0 for the root), and the relation
    weights: Any  # the weight of the loss on each field of an `Annotation`
    applies: Any  # for each script
    is_right: Any  # whether each edit script gives the word's lemma, as several may
    counts: Any  # for each edit script, the lexicon's counts, as in `Candidates`


@dataclasses.dataclass(frozen=True)
class AnnotatedWords:
    """The targets of many words. Arrays with a column for each edit script are built per batch."""

    lexicon: Lexicon
    words: list[str]
    classes: np.ndarray
    scripts: np.ndarray  # for each word, an edit script that gives its lemma, or -1
    weights: np.ndarray
    is_counted: np.ndarray  # whether the lexicon's counts include this occurrence

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        arrays = zip(*((p.classes, p.scripts, p.weights, p.is_counted) for p in parts), strict=True)
        words = [word for part in parts for word in part.words]
        return cls(parts[0].lexicon, words, *map(np.concatenate, arrays))

    def __call__(self, places: np.ndarray) -> ParserTargets:
        shape = len(places), len(self.lexicon.tagsets.scripts)
        applies, is_right = np.zeros((2, *shape), bool)
        counts = np.zeros((*shape, 2), np.float32)
        for row, place in enumerate(places.tolist()):
            if (script := int(self.scripts[place])) < 0:
                continue
            candidates = self.lexicon.candidates(word := self.words[place])
            lemma = self.lexicon.tagsets.lemmas(word)[script]
            gives_lemma = np.array([one == lemma for one in candidates.lemmas])
            at = row, candidates.scripts
            applies[at], is_right[at] = True, gives_lemma
            # Leave this occurrence out of the counts. Otherwise the parser would learn that the
            # right lemma is always in the lexicon.
            counts[at] = candidates.counts - gives_lemma[:, None] * self.is_counted[place]
        return ParserTargets(self.classes[places], self.weights[places], applies, is_right, counts)
