"""A treebank's labels: annotations, the edit scripts of lemmas, trees and tag sets."""

import collections
import dataclasses
import difflib
import functools
import json
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from tasks.kinds.example import Example, Inputs, Labels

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


# Lemmas as edit scripts, so that a classifier can lemmatise a word that it has never seen.
#
# A script sets the word's letter case, and then replaces its prefix and its suffix: `["lower", "",
# "", "ies", "y"]` turns `Cities` into `city`. It applies only to words that have that prefix and
# that suffix.

NO_LEMMA = UNKNOWN  # the script of a word whose lemma the treebank does not give

_CASINGS: dict[str, Callable[[str], str]] = {
    "lower": str.lower,
    "title": str.capitalize,
    "same": str,
    "upper": str.upper,
}
_LONGEST_COMPARED = 200  # the comparison is quadratic


@functools.lru_cache(1 << 16)
def lemma_script(word: str, lemma: str) -> str:
    """The script that turns `word` into `lemma`, keeping as much of the word as it can."""
    if lemma == UNKNOWN:
        return NO_LEMMA
    kept = 0
    edit = ["lower", "", "", word.lower(), lemma]
    for casing, change in _CASINGS.items():
        cased = change(word)
        at, to, size = _longest_match(cased, lemma)
        if size > kept:
            kept = size
            edit = [casing, cased[:at], lemma[:to], cased[at + size :], lemma[to + size :]]
    return json.dumps(edit, ensure_ascii=False)


class ScriptIndex:
    """Finds the few scripts that apply to a word, by their suffixes."""

    def __init__(self, scripts: Sequence[str]) -> None:
        self._unknown = {scripts.index(NO_LEMMA): UNKNOWN} if NO_LEMMA in scripts else {}
        self._edits = collections.defaultdict(list)
        for number, script in enumerate(scripts):
            if script != NO_LEMMA:
                casing, prefix, new_prefix, suffix, new_suffix = json.loads(script)
                self._edits[casing, suffix].append((number, prefix, new_prefix, new_suffix))
        self._longest = max((len(suffix) for _, suffix in self._edits), default=0)
        self.lemmas = functools.lru_cache(1 << 14)(self._lemmas)

    def _lemmas(self, word: str) -> dict[int, str]:
        """The lemma that each script makes of the word, by the script's number, if it applies."""
        known = dict(self._unknown)
        for casing, change in _CASINGS.items():
            cased = change(word)
            for end in range(max(0, len(cased) - self._longest), len(cased) + 1):
                for number, prefix, front, back in self._edits.get((casing, cased[end:]), ()):
                    if cased.startswith(prefix, 0, end):
                        lemma = front + cased[len(prefix) : end] + back
                        known[number] = unicodedata.normalize("NFC", lemma).strip()
        return {number: lemma for number, lemma in known.items() if lemma}


def _longest_match(word: str, lemma: str) -> tuple[int, int, int]:
    if word.startswith(lemma):
        return 0, 0, len(lemma)
    starts = word[:_LONGEST_COMPARED], lemma[:_LONGEST_COMPARED]
    return difflib.SequenceMatcher(None, *starts, autojunk=False).find_longest_match()


# Dependency trees, as the head of each word. Words count from 1, and 0 is the root.

MOST_WORDS = 2000  # in a sentence, since a parser scores every pair

_FAR = 1e9  # stands for infinity, so that differences stay numbers


def tree_fault(heads: Sequence[int]) -> tuple[int, str] | None:
    """The first word that keeps the heads from being a tree with one root, and why, or None."""
    for word, head in enumerate(heads, 1):
        if not 0 <= head <= len(heads):
            return word, f"word {word} has the head {head}, in a sentence of {len(heads)} word(s)"
        if head == word:
            return word, f"word {word} is its own head"
    roots = [word for word, head in enumerate(heads, 1) if head == 0]
    if len(roots) > 1:
        return roots[1], f"words {roots[0]} and {roots[1]} both have the head 0, and a tree has one"
    reached_from = [-1] + [0] * len(heads)
    for first in range(1, len(heads) + 1):
        word = first
        while not reached_from[word]:
            reached_from[word] = first
            word = heads[word - 1]
        if reached_from[word] == first:
            return word, f"the heads form a cycle through words {word} and {heads[word - 1]}"
    return None


def best_tree(scores: np.ndarray) -> list[int]:
    """The heads of the tree with one root whose arcs have the highest sum. Arcs may cross.

    `scores` is [words, 1 + words]: row i is word i + 1, column 0 the root, and column j word j.
    """
    size = len(scores)
    rows = np.nan_to_num(np.asarray(scores, float), nan=-_FAR).clip(-_FAR, _FAR)
    rows[np.arange(size), np.arange(1, size + 1)] = -np.inf
    greedy = rows.argmax(axis=1).tolist()
    return _chu_liu_edmonds(rows) if tree_fault(greedy) else greedy


def _chu_liu_edmonds(scores: np.ndarray) -> list[int]:
    """The maximum spanning tree, by Tarjan's quadratic form of the Chu-Liu-Edmonds algorithm.

    Cycles are contracted until one node is left, and only that may take the root as its head.
    """
    size = len(scores)
    # For each node that is not yet in a cycle: the best arc from each head, and its dependent.
    arcs = {word: (scores[word], np.full(size + 1, word)) for word in range(size)}
    node_of = np.arange(size)
    chosen: dict[int, tuple[int, int]] = {}  # a node's arc, as its dependent and its head
    cycle_of: dict[int, int] = {}
    path = [0]
    newest = size - 1
    while len(arcs) > 1:
        row, dependents = arcs[path[-1]]
        head = 1 + int(row[1:].argmax())
        chosen[path[-1]] = dependents[head], head
        row -= row[head]  # what another arc would gain over this one
        if (node := int(node_of[head - 1])) not in path:
            path.append(node)
            continue
        start = path.index(node)
        newest = newest + 1
        cycle = path[start:]
        path[start:] = [newest]
        rows, owners = map(np.stack, zip(*map(arcs.pop, cycle), strict=True))
        best = rows.argmax(axis=0), np.arange(size + 1)
        is_inside = np.isin(node_of, cycle)
        arcs[newest] = np.where(np.r_[False, is_inside], -np.inf, rows[best]), owners[best]
        node_of[is_inside] = newest
        cycle_of |= dict.fromkeys(cycle, newest)
    chosen[newest] = arcs[newest][1][0], 0

    heads = [0] * size
    entered = set[int]()
    for node in range(newest, -1, -1):
        if node not in entered:  # else an arc into its cycle has replaced its own
            inner, head = chosen[node]
            heads[inner] = head
            while inner != node:
                entered.add(inner)
                inner = cycle_of[inner]
    return heads


# The classes that a parser chooses among, and the decoding of its logits into a tree.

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
