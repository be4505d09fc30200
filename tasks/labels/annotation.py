"""What a treebank says of a word, and how that is packed into the word's one label."""

from collections.abc import Iterable
from typing import NamedTuple, Self

from tasks.labels.example import Labels

UNKNOWN = "_"  # as in CoNLL-U
ROOT = "root"


class Annotation(NamedTuple):
    upos: str
    feats: str
    lemma: str
    head: int  # words count from 1, and 0 is the root
    relation: str

    def pack(self) -> str:
        return "\t".join(map(str, self))

    @classmethod
    def unpack(cls, label: str) -> Self:
        upos, feats, lemma, head, relation = label.split("\t")
        return cls(upos, feats, lemma, int(head), relation)


def packed(words: Iterable[Annotation]) -> Labels:
    return tuple(word.pack() for word in words)


def unpacked(labels: Labels) -> list[Annotation]:
    return [Annotation.unpack(label) for label in labels]


def universal(relation: str) -> str:
    """The relation without its subtype: `nmod` for `nmod:poss`."""
    return relation.partition(":")[0]
