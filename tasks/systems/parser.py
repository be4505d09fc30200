"""A treebank's heads: UPOS, features, lemmas, and a biaffine parser (Dozat and Manning 2017)."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from bert_flax.engine.step import cross_entropy
from bert_flax.model.blocks import Params
from tasks.data.task import Task
from tasks.inference import parsing
from tasks.inference.parsing import LemmaCounts, Lexicon, count_lemmas, lexicon_scores
from tasks.inference.windows import Reading, WordVectors
from tasks.kinds.example import Example, Labels
from tasks.kinds.trees import NO_LEMMA, Tagsets, unpacked
from tasks.systems.heads import Head, Logits, Scored, Targets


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
            script = int(self.scripts[place])
            if script < 0:
                continue
            word = self.words[place]
            candidates = self.lexicon.candidates(word)
            lemma = self.lexicon.tagsets.lemmas(word)[script]
            gives_lemma = np.array([other == lemma for other in candidates.lemmas])
            at = row, candidates.scripts
            applies[at] = True
            is_right[at] = gives_lemma
            # Leave this occurrence out of the counts. Otherwise the parser would learn that the
            # right lemma is always in the lexicon.
            counts[at] = candidates.counts - gives_lemma[:, None] * self.is_counted[place]
        return ParserTargets(self.classes[places], self.weights[places], applies, is_right, counts)


_MINUS_INFINITY = -1e9
_NEW_LAYERS_RATE = 1e-3
_LARGEST_FACTOR = 20  # by which the new layers' learning rate may exceed the encoder's
_FIRST_PIECE_WEIGHT = 0.3


@dataclasses.dataclass(frozen=True)
class Parser(Head):
    """`labels` are the UPOS tags. The network outputs their logits, joined to a word vector."""

    classes: tuple[str, ...] = ()  # all the tagsets, as `Tagsets.flat` lists them
    lemmas: LemmaCounts = dataclasses.field(default_factory=dict, compare=False, repr=False)

    name: ClassVar[str] = "parser"
    labels_words: ClassVar[bool] = True
    reading: ClassVar[type[Reading]] = WordVectors
    architecture: ClassVar[str] = "TokenClassification"
    unexported: ClassVar[tuple[str, ...]] = ("word", "parser")

    @classmethod
    def for_task(cls, task: Task) -> Self:
        tagsets = Tagsets.of(task.train)
        return cls(tuple(tagsets.upos), tuple(tagsets.flat()), count_lemmas(task.train))

    @functools.cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(Tagsets.from_flat(self.classes), self.lemmas)

    def init(self, width: int = 0, seed: int = 0) -> Params:
        tagsets = self.lexicon.tagsets
        random = np.random.default_rng(seed)
        arc = int(np.clip(width // 2, 16, 256))
        relation = int(np.clip(width // 4, 16, 96))

        def dense(size: int, scale: float = 0, bias: float = 0) -> Params:
            kernel = random.normal(0, scale * width**-0.5, (width, size))
            return {"kernel": kernel.astype(np.float32), "bias": np.full(size, bias, np.float32)}

        layers = {name: dense(len(names)) for name, names in dataclasses.asdict(tagsets).items()}
        layers |= {f"{name}_parts": dense(len(parts)) for name, parts in self._parts.items()}
        layers |= {"gates": dense(2, bias=1), "distances": dense(parsing.BUCKETS)}
        for side in ("dependent", "head"):
            layers |= {f"arc_{side}": dense(arc, 0.5), f"relation_{side}": dense(relation, 0.5)}
        shape = relation + 1, len(tagsets.relations), relation + 3
        return {"parser": layers | {"biaffine": {"kernel": np.zeros(shape, np.float32)}}}

    def rate_factors(self, rate: float) -> Mapping[str, float]:
        """The new layers get a higher rate. At the encoder's, they would need many more epochs."""
        factor = float(np.clip(_NEW_LAYERS_RATE / rate, 1, _LARGEST_FACTOR))
        return dict.fromkeys(("classifier", *self.unexported), factor)

    def targets(self, labels: Labels) -> np.ndarray:
        """The `classes` of `ParserTargets`."""
        upos, feats, relations = self._numbers
        rows = [
            (
                upos[w.upos],
                feats[w.feats],
                w.head and w.head - number,
                relations.get(w.relation, -1),
            )
            for number, w in enumerate(unpacked(labels), 1)
        ]
        return np.array(rows, np.int32).reshape(-1, 4)

    def gold(self, examples: Sequence[Example]) -> AnnotatedWords:
        return self.annotated(examples, None)

    def annotated(self, examples: Sequence[Example], shares: np.ndarray | None) -> AnnotatedWords:
        """The targets for these examples.

        `shares` are a teacher's probabilities for each word's five fields, or None for gold labels.
        """
        words = [word for example in examples for word in example.inputs]
        lemmas = (word.lemma for example in examples for word in unpacked(example.labels))
        scripts = np.fromiter(map(functools.cache(self._script), words, lemmas), np.int32)
        classes = np.concatenate([self.targets(example.labels) for example in examples])
        weights = np.ones((len(words), 5), np.float32) if shares is None else shares.copy()
        weights[scripts < 0, 2] = 0
        weights[classes[:, 3] < 0, 4] = 0  # a vote may give a relation that training lacks
        is_counted = np.full(len(words), shares is None)
        return AnnotatedWords(self.lexicon, words, classes, scripts, weights, is_counted)

    def loss(self, params: Params, logits: Logits, scored: Scored, targets: Targets) -> Array:
        """A row may hold several sentences, with a place that is not `scored` between them."""
        classes, shares, applies, is_right, counts = ParserTargets(*targets)
        upos, feats, offsets, relations = jnp.moveaxis(classes, -1, 0)
        weights = self._folded(params["parser"])
        outputs = parsing.word_outputs(weights, logits)

        upos_loss = cross_entropy(outputs["upos"], upos)
        # This extra loss makes the classifier that transformers loads a usable tagger by itself.
        upos_loss += _FIRST_PIECE_WEIGHT * cross_entropy(outputs["first_piece"], upos)
        scripts = outputs["scripts"] + lexicon_scores(jnp, outputs["gates"], counts)
        lemma_loss = _masked_logsumexp(scripts, applies) - _masked_logsumexp(scripts, is_right)

        places = jnp.arange(scored.shape[1])
        sentences = jnp.cumsum(~scored, axis=1)
        may_be_head = (sentences[:, :, None] == sentences[:, None]) & scored[:, None]
        is_head = may_be_head & ((places + offsets)[..., None] == places)
        buckets = jax.nn.one_hot(parsing.distance_buckets(len(places)), parsing.BUCKETS)
        arcs = parsing.pair_scores(jnp, outputs)
        arcs += jnp.einsum("bdk,dhk->bdh", outputs["distances"], buckets)
        head_vectors = is_head.astype(arcs.dtype) @ outputs["relation_head"]
        relation_logits = parsing.relation_logits(jnp, weights, outputs, head_vectors, offsets)
        is_inside = is_head.any(axis=-1)  # a long sentence's head may lie in another window
        arc_loss = _masked_logsumexp(arcs, may_be_head) - _masked_logsumexp(arcs, is_head)
        relation_loss = cross_entropy(relation_logits, relations)

        word_losses = upos_loss, cross_entropy(outputs["feats"], feats), lemma_loss
        stacked = jnp.stack([*word_losses, is_inside * arc_loss, is_inside * relation_loss], -1)
        return (stacked * shares * scored[..., None]).sum()

    def soft_loss(self, params: Params, logits: Logits, scored: Scored, taught: Any) -> Array:
        """The teacher's probabilities are the `weights` of its labels."""
        return self.loss(params, logits, scored, taught)

    def decoder(self, params: Params) -> parsing.TreeDecoder:
        return parsing.TreeDecoder(self.lexicon, params["parser"])

    def finish(self, params: Params) -> tuple[Self, Params]:
        return self, params | {"parser": self._folded(jax.device_get(params["parser"]))}

    def _folded(self, layers: Params) -> Params:
        """Add to each class's weights those of its parts, such as `Case=Abs` in a set of features.

        Classes share their parts, so a rare class learns from the common ones.
        """
        layers = dict(layers)
        for name, parts in self._parts.items():
            shared = layers.pop(f"{name}_parts")
            layers[name] = {key: layers[name][key] + shared[key] @ parts for key in shared}
        return layers

    def _script(self, word: str, lemma: str) -> int:
        lemmas = self.lexicon.tagsets.lemmas(word).items()
        return next((number for number, result in lemmas if result == lemma), -1)

    @functools.cached_property
    def _parts(self) -> dict[str, np.ndarray]:
        tagsets = self.lexicon.tagsets
        return {
            "feats": _incidence(tagsets.feats, lambda feats: feats.split("|")),
            "scripts": _incidence(tagsets.scripts, _script_parts),
        }

    @functools.cached_property
    def _numbers(self) -> list[dict[str, int]]:
        tagsets = self.lexicon.tagsets
        fields = tagsets.upos, tagsets.feats, tagsets.relations
        return [{name: number for number, name in enumerate(names)} for names in fields]


def _incidence(classes: Sequence[str], parts_of: Callable[[str], Iterable[str]]) -> np.ndarray:
    """[parts, classes], with 1 where the class has the part."""
    pairs = [(part, column) for column, name in enumerate(classes) for part in parts_of(name)]
    rows = {part: row for row, part in enumerate(sorted({part for part, _ in pairs}))}
    table = np.zeros((len(rows), len(classes)), np.float32)
    for part, column in pairs:
        table[rows[part], column] = 1
    return table


def _script_parts(script: str) -> list[str]:
    if script == NO_LEMMA:
        return [script]
    casing, prefix, new_prefix, suffix, new_suffix = json.loads(script)
    return [casing, f"{bool(prefix or new_prefix)} {bool(new_suffix)}", str(min(len(suffix), 10))]


def _masked_logsumexp(logits: Array, included: Array) -> Array:
    return jax.nn.logsumexp(jnp.where(included, logits, _MINUS_INFINITY), axis=-1)
