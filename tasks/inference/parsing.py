"""From the vectors of a sentence's words to its tags, lemmas and tree.

Training shares the functions that take `xp`, which is `numpy` or `jax.numpy`.
"""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from bert_flax import files
from bert_flax.files import Path
from tasks.inference.model import Decoding, Prediction, Scores, Store
from tasks.kinds.example import Example, Inputs, hashed, hashed_keys
from tasks.kinds.trees import Tagsets, unpacked

VERSION = 2  # version 1 has words and lemmas where this has their hashes
FILE = "parser.json"
WEIGHTS_FILE = "parser.npz"

Weights = Mapping[str, Mapping[str, Any]]  # by layer: its `kernel` and `bias`

_DISTANCES = (1, 2, 3, 4, 5, 7, 10, 15, 23, 35)  # the least of each bucket, on either side
BUCKETS = 1 + 2 * len(_DISTANCES)
_WORDS_AT_ONCE = 1000

LemmaCounts = Mapping[str, Mapping[str, int]]  # by the word in lower case, and then by its lemma


class Candidates(NamedTuple):
    """The scripts that apply to a word."""

    scripts: np.ndarray
    lemmas: list[str]
    counts: np.ndarray  # [scripts, 2]: how often training gives the lemma to any word, and to this


class Lexicon:
    def __init__(self, tagsets: Tagsets, counts: LemmaCounts, *, is_hashed: bool = False) -> None:
        """It keeps only hashes of the words and lemmas, since `counts` goes into bundles."""
        if not is_hashed:
            counts = hashed_keys({word: hashed_keys(lemmas) for word, lemmas in counts.items()})
        self.tagsets = tagsets
        self.counts = counts
        self._totals = collections.Counter[str]()
        for lemmas in counts.values():
            self._totals.update(lemmas)
        self.candidates = functools.lru_cache(1 << 14)(self._candidates)

    def _candidates(self, word: str) -> Candidates:
        lemmas = self.tagsets.lemmas(word)
        of_word = self.counts.get(hashed(word.lower()), {})
        keys = map(hashed, lemmas.values())
        counts = [(self._totals.get(key, 0), of_word.get(key, 0)) for key in keys]
        return Candidates(
            np.fromiter(lemmas, np.int32),
            list(lemmas.values()),
            np.array(counts, np.float32).reshape(-1, 2),
        )


def count_lemmas(examples: Iterable[Example]) -> LemmaCounts:
    """A repeated sentence counts once, so that one subtraction leaves a word out of the counts."""
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for words, labels in dict.fromkeys(examples):
        for word, annotation in zip(words, unpacked(labels), strict=True):
            counts[word.lower()][annotation.lemma] += 1
    return dict(counts)


def lexicon_scores(xp: Any, gates: Any, counts: Any) -> Any:
    """What is added to the scripts' logits. The parser gives each word its own two `gates`."""
    return gates[..., :1] * (counts[..., 0] > 0) + gates[..., 1:] * xp.log1p(counts[..., 1])


def word_outputs(weights: Weights, rows: Any) -> dict[str, Any]:
    """Each layer's output. A row is a word's UPOS logits from its first piece, then its vector."""
    tags = len(weights["upos"]["bias"])
    outputs = {
        name: rows[..., tags:] @ layer["kernel"] + layer["bias"]
        for name, layer in weights.items()
        if "bias" in layer
    }
    return outputs | {"upos": outputs["upos"] + rows[..., :tags], "first_piece": rows[..., :tags]}


def distance_buckets(words: int) -> np.ndarray:
    """[dependents, heads]. The diagonal has a bucket of its own, which stands for the root."""
    offsets = np.arange(1 - words, words)
    buckets = np.sign(offsets) * np.searchsorted(_DISTANCES, abs(offsets), side="right")
    return np.lib.stride_tricks.sliding_window_view(buckets + len(_DISTANCES), words)[::-1]


def pair_scores(xp: Any, outputs: Mapping[str, Any]) -> Any:
    """[dependents, heads], with 0 on the diagonal: a biaffine product of low rank."""
    dependents = outputs["arc_dependent"]
    heads = outputs["arc_head"]
    scores = dependents @ heads.swapaxes(-1, -2) * dependents.shape[-1] ** -0.5
    return xp.where(xp.eye(scores.shape[-1], dtype=bool), 0, scores)


def relation_logits(
    xp: Any, weights: Weights, outputs: Mapping[str, Any], of_heads: Any, offsets: Any
) -> Any:
    """Each word's logits for the relation to one given head.

    `of_heads` has those heads' `relation_head` outputs, and `offsets` their signed distances.
    """
    kernel = weights["biaffine"]["kernel"]  # [dependent, relations, head]
    sides = xp.stack([offsets < 0, offsets == 0, offsets > 0], axis=-1).astype(of_heads.dtype)
    heads = xp.concatenate([xp.maximum(of_heads, 0), sides], axis=-1)
    dependents = xp.maximum(outputs["relation_dependent"], 0)
    dependents = xp.concatenate([dependents, xp.ones_like(dependents[..., :1])], axis=-1)
    mixed = (dependents @ kernel.reshape(len(kernel), -1)).reshape(
        *offsets.shape, -1, heads.shape[-1]
    )
    return outputs["relations"] + (mixed * heads[..., None, :]).sum(axis=-1)


@dataclasses.dataclass(frozen=True, eq=False)
class TreeDecoder(Decoding):
    lexicon: Lexicon
    weights: Weights

    name = "parser"

    @classmethod
    def read(cls, store: Store, settings: dict[str, Any]) -> Self:
        about = files.read_json(Path(store / FILE), version=VERSION)
        weights: dict[str, Any] = {}
        with np.load(store / WEIGHTS_FILE) as arrays:
            for path, array in arrays.items():
                layer, name = path.split("/")
                weights.setdefault(layer, {})[name] = array.astype(np.float32)
        tagsets = Tagsets.from_flat(about["classes"])
        lexicon = Lexicon(tagsets, about["lemmas"], is_hashed=about.get("is_hashed", False))
        return cls(lexicon, weights)

    def write(self, store: Store, int8_sample: Sequence[Inputs] | None) -> dict[str, Any]:
        about = {"classes": self.lexicon.tagsets.flat(), "lemmas": self.lexicon.counts}
        files.write_json(Path(store / FILE), about | {"is_hashed": True}, version=VERSION)
        arrays: dict[str, Any] = {
            f"{layer}/{name}": np.asarray(array, np.float16 if int8_sample else np.float32)
            for layer, named in sorted(self.weights.items())
            for name, array in sorted(named.items())
        }
        np.savez(store / WEIGHTS_FILE, **arrays)
        return {}

    def __call__(
        self,
        logits: Sequence[Scores],
        probabilities: bool = True,
        chains: Sequence[int] = (),
        inputs: Sequence[Inputs] = (),
    ) -> list[Prediction]:
        """One tree for each sentence, however many windows its words were read in."""
        sentences = zip(inputs, self._outputs(logits), strict=True)
        return [self._parse(words, outputs) for words, outputs in sentences]

    def _outputs(self, logits: Sequence[Scores]) -> Iterator[dict[str, np.ndarray]]:
        """Each sentence's `word_outputs`, a few at a time, since a word has thousands of logits."""
        ends = np.cumsum([len(rows) for rows in logits], dtype=int)
        first = 0
        while first < len(logits):
            last = int(np.searchsorted(ends, ends[first] + _WORDS_AT_ONCE))
            outputs = word_outputs(self.weights, np.concatenate(logits[first:last]))
            start = 0
            for size in map(len, logits[first:last]):
                yield {name: rows[start : start + size] for name, rows in outputs.items()}
                start += size
            first = last

    def _parse(self, words: Inputs, outputs: dict[str, np.ndarray]) -> Prediction:
        if not words:
            return Prediction((), np.zeros((0, 5), np.float32))
        places = np.arange(len(words))
        scripts = outputs["scripts"]
        for word, logits, gates in zip(words, scripts, outputs["gates"], strict=True):
            candidates = self.lexicon.candidates(word)
            logits[candidates.scripts] += lexicon_scores(np, gates, candidates.counts)
        by_distance = np.take_along_axis(outputs["distances"], distance_buckets(len(words)), axis=1)
        arcs = pair_scores(np, outputs) + by_distance

        def relations(heads: np.ndarray) -> np.ndarray:
            at = np.where(heads == 0, places, heads - 1)
            of_heads = outputs["relation_head"][at]
            return relation_logits(np, self.weights, outputs, of_heads, at - places)

        scores = outputs["upos"], outputs["feats"], scripts, np.c_[arcs.diagonal(), arcs]
        return Prediction(*self.lexicon.tagsets.annotate(words, *scores, relations))
