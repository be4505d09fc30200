"""The classes that a parser chooses among, and the decoding of its logits into a tree."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Self

import numpy as np

from tasks.labels.annotation import ROOT, UNKNOWN, Annotation, packed, universal, unpacked
from tasks.labels.example import Example, Inputs, Labels
from tasks.labels.lemmas import NO_LEMMA, ScriptIndex, lemma_script
from tasks.labels.trees import best_tree

_FIELDS = ("upos", "feats", "scripts", "relations")


@dataclasses.dataclass(frozen=True)
class Tagsets:
    upos: list[str]
    feats: list[str]  # all the features of a word are one class
    scripts: list[str]
    relations: list[str]

    @classmethod
    def of(cls, examples: Iterable[Example]) -> Self:
        """The classes in the examples. `_` is a lemma class only if the treebank has no lemmas."""
        rows = {row for example in examples for row in _classes(example)}
        upos, feats, scripts, relations = map(set, zip(*rows, strict=True))
        return cls(*map(sorted, (upos, feats, scripts - {NO_LEMMA} or scripts, relations)))

    def flat(self) -> list[str]:
        """All the classes in one list, each with its field in front, as in `upos:NOUN`."""
        return [f"{field}:{name}" for field in _FIELDS for name in getattr(self, field)]

    @classmethod
    def from_flat(cls, labels: Iterable[str]) -> Self:
        names: dict[str, list[str]] = {field: [] for field in _FIELDS}
        for label in labels:
            field, _, name = label.partition(":")
            names[field].append(name)
        return cls(**names)

    @functools.cached_property
    def lemmas(self) -> Callable[[str], dict[int, str]]:
        """A function from a word to its possible lemmas, by the index of the script for each."""
        return ScriptIndex(self.scripts).lemmas

    def numbered(self, examples: Iterable[Example]) -> list[np.ndarray]:
        """For each sentence, an array [words, 5] with the fields in the order of `Annotation`.

        A class is given as its index in its tagset, or -1 if it is not there. A head is its number.
        """
        indices = [{name: at for at, name in enumerate(getattr(self, field))} for field in _FIELDS]
        found = []
        for example in examples:
            rows = [
                [index.get(name, -1) for index, name in zip(indices, row, strict=True)]
                for row in _classes(example)
            ]
            heads = [word.head for word in unpacked(example.labels)]
            found.append(np.insert(np.array(rows, np.int32).reshape(-1, 4), 3, heads, axis=1))
        return found

    def annotate(
        self,
        words: Inputs,
        upos: np.ndarray,
        feats: np.ndarray,
        scripts: np.ndarray,
        arcs: np.ndarray,
        relations: Callable[[np.ndarray], np.ndarray],
    ) -> tuple[Labels, np.ndarray]:
        """Decode logits into a valid tree, with the probability of each choice as [words, 5].

        `upos`, `feats` and `scripts` are [words, classes], and `arcs` is as `best_tree` takes it.
        `relations` is called with the chosen heads, and returns [words, relations].
        """
        places = np.arange(len(words))
        arcs = np.array(arcs, np.float32)
        arcs[places, places + 1] = -np.inf
        heads = np.array(best_tree(arcs))
        of_relations = self._root_masked(relations(heads), heads)
        lemmas, of_lemmas = zip(*map(self._lemma, words, scripts), strict=True)
        logits = upos, feats, arcs, of_relations
        chosen = upos.argmax(1), feats.argmax(1), heads, of_relations.argmax(1)
        found = (
            Annotation(self.upos[tag], self.feats[bundle], lemma, head, self.relations[relation])
            for lemma, tag, bundle, head, relation in zip(lemmas, *chosen, strict=True)
        )
        shares = np.stack(list(map(_probability, logits, chosen)), axis=1)
        return packed(found), np.insert(shares, 2, of_lemmas, axis=1)

    def _root_masked(self, logits: np.ndarray, heads: np.ndarray) -> np.ndarray:
        """Mask the logits so that the root, and no other word, gets the relation `root`.

        A treebank without that relation needs no mask.
        """
        is_root = np.array([universal(name) == ROOT for name in self.relations])
        if is_root.all() or not is_root.any():
            return logits
        return np.where((heads == 0)[:, None] == is_root, logits, -np.inf)

    def _lemma(self, word: str, logits: np.ndarray) -> tuple[str, float]:
        """The likeliest lemma and its probability, summed over the scripts that give it.

        If no script applies, the word is its own lemma.
        """
        if not (lemmas := self.lemmas(word)):
            return " ".join(word.split()) or UNKNOWN, 0
        scores = logits[list(lemmas)]
        weights = dict.fromkeys(lemmas.values(), 0.0)
        for lemma, weight in zip(
            lemmas.values(), np.exp(scores - scores.max()).tolist(), strict=True
        ):
            weights[lemma] += weight
        best = max(weights, key=weights.__getitem__)
        return best, weights[best] / sum(weights.values())


def _classes(example: Example) -> Sequence[tuple[str, str, str, str]]:
    return [
        (one.upos, one.feats, lemma_script(word, one.lemma), one.relation)
        for word, one in zip(example.inputs, unpacked(example.labels), strict=True)
    ]


def _probability(logits: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float32)
    return weights[np.arange(len(chosen)), chosen] / weights.sum(axis=1)
