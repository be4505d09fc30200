"""A linear tagger, lemmatiser and arc-factored parser (McDonald et al. 2005), on hashed features.

A feature is a key, and its weights for several classes lie side by side from that key on.
"""

import dataclasses
import functools
import json
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tasks.inference.clusters import Clusters
from tasks.inference.linear import CONTEXT_FREE, ENDINGS, LOWER, WordFeatures, remembered
from tasks.inference.model import Decoding, Prediction, Scores, Store
from tasks.kinds.example import Inputs
from tasks.kinds.trees import Tagsets

FILE = "parser.npz"

Keys = np.ndarray  # uint32, with the features as the last axis

_SCALE = 0.1  # the perceptron's scores times this are read as logits
_ARCS_AT_ONCE = 1 << 14

# What is known of a word when its head is chosen. The tags are predicted ones.
_TRAITS = ("word", "lemma", "ending", "upos", "feats", "case", "before", "after")
# An arc's features: these traits of the head, together with these of the dependent.
_TEMPLATES = (
    *(("", traits) for traits in ("word", "lemma upos", "ending", "upos", "upos feats")),
    *((traits, "") for traits in ("word", "lemma upos", "ending", "upos", "upos feats")),
    *(
        ("upos", traits)
        for traits in ("word", "lemma", "ending", "upos", "upos feats", "upos case")
    ),
    *((traits, "upos") for traits in ("word", "lemma", "ending", "upos feats")),
    *((traits, "upos case") for traits in ("lemma", "ending", "upos case", "upos feats")),
    *((traits, traits) for traits in ("lemma", "ending", "feats")),
    *((f"upos {a}", f"upos {b}") for a in ("before", "after") for b in ("before", "after")),
    *((f"upos {side}", "upos case") for side in ("before", "after")),
    *(("upos", f"upos {side}") for side in ("before", "after")),
    ("upos", "upos case after"),
    ("upos feats", "word"),
)
_USES = np.array(
    [
        [[trait in traits.split() for traits in side] for trait in _TRAITS]
        for side in zip(*_TEMPLATES, strict=True)
    ],
    np.uint32,
)  # [head or dependent, traits, templates]
_DISTANCES = np.array([2, 3, 4, 5, 7, 11])  # where each band after the first starts


class Sentence(NamedTuple):
    """A sentence's features that depend only on its words, and not on predicted tags."""

    words: Inputs
    keys: Keys  # [words, features]
    # For each script that applies to a word: that word's place, the script, and its lemma's keys.
    owners: np.ndarray
    scripts: np.ndarray
    lemmas: Keys


class Choice(NamedTuple):
    """The scores of each word's classes, and the keys that they come from."""

    scores: np.ndarray
    keys: Keys


class Arcs:
    """The features of any arc of a sentence whose words are tagged."""

    def __init__(self, traits: Keys, upos: np.ndarray) -> None:
        """`traits` is [1 + words, traits], with the root first."""
        self._heads, self._dependents = (
            _mixed(_mixed(traits, side) @ uses, 2 + side) for side, uses in enumerate(_USES)
        )
        tags = np.unique(upos)
        self._seen = np.pad(upos[:, None] == tags, ((1, 0), (0, 0))).cumsum(axis=0, dtype=np.uint32)
        self._tags = _mixed(tags[:, None], 4)[:, 0]
        self._pair = _TEMPLATES.index(("upos", "upos"))

    def keys(self, dependents: np.ndarray, heads: np.ndarray) -> Keys:
        """Each template with the direction and with the distance; then the tags in between."""
        pairs = self._heads[heads] ^ self._dependents[dependents]
        direction = np.sign(heads - dependents) * (heads > 0)
        distance = direction * (2 + _DISTANCES.searchsorted(abs(heads - dependents), "right"))
        directed, measured = (
            pairs ^ _mixed(offsets[..., None], 5) for offsets in (direction, distance)
        )
        first = np.minimum(heads, dependents)
        last = np.maximum(heads, dependents)
        between = np.minimum(self._seen[np.maximum(last - 1, first)] - self._seen[first], 2)
        inner = (directed[..., self._pair, None] ^ self._tags) + between
        return np.concatenate([directed, measured, inner], axis=-1)


@dataclasses.dataclass(frozen=True, eq=False)
class LinearParser(Decoding):
    """Each choice is a feature of the next, so it scores as it decodes, and needs no scorer."""

    tagsets: Tagsets
    weights: np.ndarray  # a power of two of them, and then `spare(tagsets)` more
    clusters: Clusters | None = None

    name = "linear_parser"

    @staticmethod
    def spare(tagsets: Tagsets) -> int:
        """How many extra weights the table needs at its end, for the classes of the last key."""
        return max(len(tagsets.upos), len(tagsets.relations), _attributes(tagsets.feats).shape[1])

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], clusters: Clusters | None) -> Self:
        about = json.loads(arrays["about"].tobytes())
        weights = np.zeros(about["size"], np.float32)
        weights[arrays["gaps"].cumsum(dtype=np.int64)] = arrays["values"]
        return cls(Tagsets.from_flat(about["labels"]), weights, clusters)

    def arrays(self, small: bool = False) -> dict[str, Any]:
        """Only the weights that are not 0, each with its distance from the one before."""
        about = json.dumps({"size": len(self.weights), "labels": self.tagsets.flat()})
        used = np.flatnonzero(self.weights)
        return {
            "about": np.frombuffer(about.encode(), np.uint8),
            "gaps": np.diff(used, prepend=0).astype(np.uint32),
            "values": self.weights[used].astype(np.float16 if small else np.float32),
        }

    @classmethod
    def read(cls, store: Store, settings: dict[str, Any]) -> Self:
        with np.load(store / FILE) as arrays:
            return cls.from_arrays(dict(arrays), Clusters.read(store, settings))

    def write(self, store: Store, int8_sample: Sequence[Inputs] | None) -> dict[str, Any]:
        np.savez_compressed(store / FILE, **self.arrays(small=bool(int8_sample)))
        return self.clusters.write(store, small=bool(int8_sample)) if self.clusters else {}

    def __call__(
        self,
        logits: Sequence[Scores],
        probabilities: bool = True,
        chains: Sequence[int] = (),
        inputs: Sequence[Inputs] = (),
    ) -> list[Prediction]:
        return [self.parse(self.sentence(words)) for words in inputs]

    def sentence(self, words: Inputs) -> Sentence:
        scripts, lemmas = zip(*map(self._candidates, words), strict=True)
        owners = np.arange(len(words)).repeat(list(map(len, scripts)))
        keys = _mixed(self._features(words), 6)
        return Sentence(words, keys, owners, np.concatenate(scripts), np.concatenate(lemmas))

    def parse(self, sentence: Sentence) -> Prediction:
        upos, feats, scripts, arcs = self.tag(sentence)
        return Prediction(
            *self.tagsets.annotate(
                sentence.words,
                _SCALE * upos.scores,
                _SCALE * feats.scores,
                _SCALE * scripts.scores,
                _SCALE * self.heads(arcs, len(sentence.words)),
                lambda heads: _SCALE * self.relations(arcs, heads).scores,
            )
        )

    def tag(self, sentence: Sentence) -> tuple[Choice, Choice, Choice, Arcs]:
        """UPOS, features and scripts, each of which sees the best of those before it."""
        words, keys, owners, candidates, lemmas = sentence
        upos = self._choice(keys, len(self.tagsets.upos))
        tags = upos.scores.argmax(axis=1)
        padded = np.r_[-1, -1, tags, -1]
        around = np.stack([padded[1:-1], padded[:-2], padded[2:]], axis=1)  # the root first

        keys = np.hstack([_mixed(keys, 7), _mixed(around[1:], 8)])
        keys = np.hstack([keys, keys[:, ENDINGS] ^ keys[:, -3, None]])
        feats = self._choice(keys, self.attributes.shape[1])
        feats = feats._replace(scores=feats.scores @ self.attributes.T)
        bundles = feats.scores.argmax(axis=1)

        tagged = _mixed(np.stack([tags, bundles], axis=1), 9)
        keys = np.hstack([sentence.keys[:, CONTEXT_FREE], tagged])[owners]
        keys = keys ^ _mixed(candidates[:, None], 10)
        keys = np.hstack([keys, lemmas, lemmas ^ tagged[owners, :1]])
        scripts = Choice(
            np.full((len(words), len(self.tagsets.scripts)), -np.inf, np.float32), keys
        )
        scripts.scores[owners, candidates] = self._sums(keys)

        traits = np.zeros((1 + len(words), len(_TRAITS)), np.uint32)
        is_best = candidates == scripts.scores.argmax(axis=1)[owners]
        traits[1 + owners[is_best], 1] = lemmas[is_best, 0]
        traits[1:, 0] = sentence.keys[:, LOWER]
        traits[1:, 2] = sentence.keys[:, ENDINGS[2]]
        traits[1:, 4] = bundles
        traits[1:, 5] = self._cases[bundles]
        traits[:, [3, 6, 7]] = around
        return upos, feats, scripts, Arcs(traits, tags)

    def heads(self, arcs: Arcs, size: int) -> np.ndarray:
        """[words, 1 + words]: the score of each head."""
        places = np.arange(size + 1)
        step = max(1, _ARCS_AT_ONCE // size)
        blocks = (places[start : start + step, None] for start in range(1, size + 1, step))
        return np.concatenate([self._sums(arcs.keys(block, places[None])) for block in blocks])

    def relations(self, arcs: Arcs, heads: np.ndarray) -> Choice:
        keys = _mixed(arcs.keys(np.arange(1, len(heads) + 1), heads)[:, : 2 * len(_TEMPLATES)], 11)
        return self._choice(keys, len(self.tagsets.relations))

    def places(self, keys: Keys) -> np.ndarray:
        return keys & self._mask

    @functools.cached_property
    def attributes(self) -> np.ndarray:
        """[feats, attributes]: a word's features score as the sum of parts such as `Case=Ine`."""
        return _attributes(self.tagsets.feats)

    def _sums(self, keys: Keys) -> np.ndarray:
        return self.weights.take(self.places(keys)).sum(axis=-1)

    def _choice(self, keys: Keys, width: int) -> Choice:
        return Choice(self._rows[self.places(keys), :width].sum(axis=1), keys)

    @functools.cached_property
    def _rows(self) -> np.ndarray:
        return np.lib.stride_tricks.sliding_window_view(self.weights, self.spare(self.tagsets))

    @functools.cached_property
    def _mask(self) -> np.uint32:
        return np.uint32(len(self._rows) - 2)

    @functools.cached_property
    def _features(self) -> WordFeatures:
        return WordFeatures(_hash, self.clusters)

    @functools.cached_property
    def _cases(self) -> np.ndarray:
        """Of all its features, a word's case or verb form says most about its head."""
        parts = (feats.split("|") for feats in self.tagsets.feats)
        kept = (
            [a for a in attributes if a.startswith(("Case=", "VerbForm="))] for attributes in parts
        )
        return np.array([_hash("|".join(attributes)) for attributes in kept])

    @functools.cached_property
    def _candidates(self) -> Callable[[str], tuple[np.ndarray, Keys]]:
        lemmas_of = self.tagsets.lemmas

        def candidates(word: str) -> tuple[np.ndarray, Keys]:
            lemmas = lemmas_of(word)
            parts = [
                (_hash(lemma), _hash(lemma[-2:]), _hash(lemma[-4:])) for lemma in lemmas.values()
            ]
            return np.array(list(lemmas), int), _mixed(np.array(parts).reshape(-1, 3), 12)

        return remembered(candidates)


def _attributes(feats: Sequence[str]) -> np.ndarray:
    names = sorted({name for joined in feats for name in joined.split("|")})
    column = {name: number for number, name in enumerate(names)}
    table = np.zeros((len(feats), len(names)), np.float32)
    for row, joined in zip(table, feats, strict=True):
        row[[column[name] for name in joined.split("|")]] = 1
    return table


def _hash(name: str) -> int:
    return zlib.crc32(name.encode()) >> 1


def _mixed(values: np.ndarray, salt: int) -> Keys:
    """Keys that look random, and differ by `salt` and by column. The mixing is MurmurHash3's."""
    keys = values.astype(np.uint32) + _offsets(salt, values.shape[-1])
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        keys ^= keys >> shift
        keys *= factor
    return keys ^ (keys >> 16)


@functools.cache
def _offsets(salt: int, columns: int) -> Keys:
    return np.array([_hash(f"{salt} {column}") for column in range(columns)], np.uint32)
