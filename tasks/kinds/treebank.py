"""Each word's part of speech, features, lemma, head and relation, scored as UD scores them."""

import collections
import functools
import itertools
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from pydantic import Field

from bert_flax import text
from bert_flax.errors import UserError
from tasks.kinds import kind, trees
from tasks.kinds.example import Example, Inputs, Labels, Record, WarningCounts, plain
from tasks.kinds.kind import Answer, Disagreement, Problem, Scores, Span, Statistics, Weights
from tasks.kinds.tagging import WordKind
from tasks.kinds.trees import MOST_WORDS, UNKNOWN, Annotation, packed, universal, unpacked

FIELDS = ("upos", "feats", "lemmas", "heads", "deprels")  # a record's lists, as in `Annotation`
_COLUMNS = {"upos": "UPOS tags", "feats": "universal features", "lemmas": "lemmas"}
_SHORT_SENTENCE = 15  # words
_WORDS_SHOWN = 3  # of a sentence on which two systems differ

# The scorer of the CoNLL 2018 shared task ignores all other features.
_UNIVERSAL_FEATURES = frozenset(
    "Abbr Animacy Aspect Case Definite Degree Evident Foreign Gender Mood NumType Number Person "  # noqa: SIM905
    "Polarity Polite Poss PronType Reflex Tense VerbForm Voice".split()
)


class TreeRecord(kind.RecordSchema):
    """There is one for each sentence of a text. Each list has an entry for each word."""

    char_start: int = Field(description="Where it starts in the text that was sent.")
    char_end: int = Field(description="The code point after its last.")
    tokens: list[str]
    upos: list[str]
    feats: list[str]
    lemmas: list[str]
    heads: list[int] = Field(description="Words count from 1, and 0 is the root.")
    deprels: list[str]
    arc_scores: list[float] = Field(description="The probability of each head with its relation.")


class Treebank(WordKind):
    """A word's label is a packed `Annotation`. The classes of the report are the relations."""

    name = "treebank"
    headlines = ("las", "upos", "lemmas")
    metrics = ("upos", "feats", "lemmas", "uas", "las")
    label_headers = ("heads", "head")
    problem = Problem.TREE
    class_noun = "relations"
    words_in_labels = "the edit scripts of lemmas, in which irregular words and lemmas stand whole"
    word_fields = FIELDS
    word_columns = {  # noqa: RUF012
        "word": "tokens", "lemma": "lemmas", "upos": "upos", "feats": "feats", "head": "heads",
        "deprel": "deprels", "arc_score": "arc_scores",
    }  # fmt: skip
    scores_field = "arc_scores"
    record_schema = TreeRecord
    lost_in_transformers = (
        "transformers loads this folder as a UPOS tagger, which reads only each word's first "
        "piece. It gives no features, lemmas or trees, and its tags can differ from the whole "
        "model's: the scores below have both."
    )
    disagreement_headers = ("Text", "Word", "Gold")
    fits_conllu = True
    is_case_sensitive = True

    def check_item(self, inputs: Inputs, where: str) -> None:
        if len(inputs) > MOST_WORDS:
            raise UserError(
                f"{where}: this sentence has {len(inputs):,} words, and a parser takes at most "
                f"{MOST_WORDS:,}. Cut it into shorter ones."
            )

    def examples(
        self, records: list[Record], names: Sequence[str], tally: WarningCounts
    ) -> Iterator[Example]:
        """The examples in records whose `label` has a list for each of the `FIELDS`.

        A record may also have `lines`, which says where each word is in the file, for messages.
        """
        for record in records:
            where = record.where
            words = self.inputs(record)
            columns = record.fields["label"]
            self.check_item(words, where)
            size = len(words if "text" in record.fields else columns["heads"])
            for name, values in columns.items():
                if not isinstance(values, list) or len(values) != size:
                    raise UserError(f"{where}: `{name}` must be a list of {size}, like the words.")
            lines = record.fields.get("lines", [where] * size)
            rows = zip(*(columns.get(name, [UNKNOWN] * size) for name in FIELDS), strict=True)
            parse = list(map(_annotation, rows, lines, range(1, size + 1)))
            if fault := trees.tree_fault([word.head for word in parse]):
                raise UserError(f"{lines[fault[0] - 1]}: {fault[1]}.")
            if parse:
                yield Example(words, packed(parse))

    def check(self, where: str, examples: Sequence[Example]) -> None:
        words = (word for example in examples for word in unpacked(example.labels))
        if {word.relation for word in words if word.head} == {UNKNOWN}:
            raise UserError(
                f"{where}: no word has a relation to its head, so there is no LAS to choose and "
                "compare systems by. For unlabelled trees, write `root` and `dep` as relations."
            )

    def findings(self, split: str, examples: Sequence[Example]) -> Iterator[str]:
        if split != "dev":
            for metric in self.unannotated([example.labels for example in examples]):
                use = "learnt" if split == "train" else "scored"
                yield f"{split} has no {_COLUMNS[metric]}, so they are not {use}."

    def unannotated(self, gold: Sequence[Labels]) -> list[str]:
        words = list(map(Annotation.unpack, set().union(*gold)))
        is_given = {
            "upos": any(word.upos != UNKNOWN for word in words),
            "feats": any(_universal_features(word.feats) for word in words),
            "lemmas": any(word.lemma != UNKNOWN for word in words),
        }
        return [metric for metric in is_given if words and not is_given[metric]]

    def is_placeholder(self, label: str, known: Iterable[str]) -> bool:
        return False

    def respelt(self, labels: Labels, spelling: Callable[[str], str]) -> Labels:
        return packed(word._replace(lemma=spelling(word.lemma)) for word in unpacked(labels))

    def encode(self, example: Example) -> dict[str, Any]:
        words = unpacked(example.labels)
        lists = {name: [word[at] for word in words] for at, name in enumerate(FIELDS)}
        return {"tokens": list(example.inputs), **lists}

    def decode(self, record: Any) -> Example:
        words = kind.strings(record["tokens"])
        heads = record["heads"]
        columns = [heads if name == "heads" else kind.strings(record[name]) for name in FIELDS]
        if len(heads) != len(words) or trees.tree_fault(heads):
            raise ValueError
        return Example(words, packed(map(Annotation._make, zip(*columns, strict=True))))

    def word_cells(self, record: dict[str, Any]) -> Iterator[dict[str, Any]]:
        return ({"id": n, **cells} for n, cells in enumerate(super().word_cells(record), 1))

    def probability_columns(self, labels: Sequence[str]) -> int:
        return len(Annotation._fields)

    def log_confidences(
        self, classes: Sequence[str], predictions: Sequence[Answer]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The last two columns are the probabilities of the head and the relation."""
        arcs = [kind.safe_log(answer.probabilities[:, -2:]).sum(axis=1) for answer in predictions]
        return np.array([sentence.sum() for sentence in arcs]), np.concatenate(arcs)

    def evaluate_export(self, gold: Sequence[Labels], predicted: Sequence[Labels]) -> Scores:
        """transformers loads a parser as a tagger, whose labels are UPOS tags."""
        words = unpacked(tuple(itertools.chain(*gold)))
        pairs = zip(words, itertools.chain(*predicted), strict=True)
        return {"upos": 100 * statistics.fmean(word.upos == tag for word, tag in pairs)}

    def statistics(self, gold: Sequence[Labels], predicted: Sequence[Labels]) -> Statistics:
        """For each sentence, the words that are right by each of the `metrics`, and all words."""
        rows = [
            [*map(sum, zip(*map(_agreement, *pair), strict=True)), len(pair[0])]
            for pair in zip(gold, predicted, strict=True)
        ]
        return np.array(rows, float).reshape(-1, len(self.metrics) + 1)

    def score(self, statistics: Statistics, weights: Weights) -> dict[str, np.ndarray]:
        sums = kind.totals(statistics, weights)
        return dict(zip(self.metrics, kind.percent(sums[:-1], sums[-1]), strict=True))

    def spans(self, labels: Labels) -> list[Span]:
        """The labelled arcs, each as the word's index, its head and its universal relation."""
        return [(at, w.head, universal(w.relation)) for at, w in enumerate(unpacked(labels))]

    def classes(self, examples: Iterable[Example]) -> set[str]:
        return {label.rpartition("\t")[2] for _, labels in examples for label in labels}

    def distinct_answers(self, items: Sequence[Labels]) -> set[Any]:
        """The relations of all words but the roots."""
        return {relation for labels in items for _, head, relation in self.spans(labels) if head}

    def vote(self, answers: Sequence[Labels]) -> Labels:
        """The tree whose arcs have the most votes (Sagae and Lavie 2006)."""
        parses = list(map(unpacked, answers))
        size = len(answers[0])
        votes = np.zeros((size, size + 1))
        for rank, parse in enumerate(parses, 1):  # all tie-breaks together are less than a vote
            votes[np.arange(size), [word.head for word in parse]] += 1 + 0.5**rank / size
        voted = []
        for head, words in zip(trees.best_tree(votes), zip(*parses, strict=True), strict=True):
            upos, feats, lemma = (_commonest(word[at] for word in words) for at in range(3))
            relation = _commonest(word.relation for word in words if word.head == head)
            voted.append(Annotation(upos, feats, lemma, head, relation))
        return packed(voted)

    def disagreements(self, differing: Sequence[Disagreement], count: int) -> Iterator[list[str]]:
        """A row for each of a few words, with only the fields on which the two systems differ."""
        short = [item for item in differing if len(item[0].inputs) <= _SHORT_SENTENCE]
        for (words, gold), first, second in kind.evenly(short or differing, count):
            sentence = " ".join(words)
            positions = [at for at in range(len(words)) if first[at] != second[at]]
            for at in kind.evenly(positions, _WORDS_SHOWN):
                sides = [_readable(labels[at], words) for labels in (gold, first, second)]
                _, left, right = sides
                disputed = [key for key in left | right if left.get(key) != right.get(key)]
                cells = (
                    "; ".join(side.get(key, f"no {key}") for key in disputed) for side in sides
                )
                yield [sentence, words[at], *cells]
                sentence = ""


def _readable(label: str, words: Inputs) -> dict[str, str]:
    """A word's annotation in readable parts: `NOUN`, `lemma etxe`, `nsubj of da`, `Case=Abs`."""
    word = Annotation.unpack(label)
    arc = word.relation
    if word.head:
        head = words[word.head - 1]
        arc += f" of {head}" if words.count(head) == 1 else f" of {head} (word {word.head})"
    features = {pair.partition("=")[0]: pair for pair in word.feats.split("|") if "=" in pair}
    return {"tag": word.upos, "lemma": f"lemma {word.lemma}", "arc": arc} | features


def _annotation(row: Sequence[Any], where: str, number: int) -> Annotation:
    upos, feats, lemma, head, relation = (_cell(value, where) for value in row)
    if not (head.isascii() and head.isdecimal() and len(head) < 10):
        problem = "no head" if head == UNKNOWN else f"the head `{head[:40]}`"
        raise UserError(
            f"{where}: word {number} has {problem}. A head is a word's number, or 0 for the root."
        )
    return Annotation(upos, feats, lemma, int(head), relation)


def _cell(value: Any, where: str) -> str:
    cell = "" if value is None else str(value) if type(value) is int else text.string(value, where)
    return plain(cell).replace("\t", " ").strip() or UNKNOWN


@functools.lru_cache(1 << 14)
def _universal_features(feats: str) -> list[str]:
    return sorted(f for f in feats.split("|") if f.partition("=")[0] in _UNIVERSAL_FEATURES)


def _agreement(gold: str, predicted: str) -> tuple[bool, ...]:
    truth = Annotation.unpack(gold)
    guess = Annotation.unpack(predicted)
    return (
        truth.upos == guess.upos,
        _universal_features(truth.feats) == _universal_features(guess.feats),
        truth.lemma in (guess.lemma, UNKNOWN),
        truth.head == guess.head,
        truth.head == guess.head and universal(truth.relation) == universal(guess.relation),
    )


def _commonest(values: Iterable[str]) -> str:
    """The commonest value, or the earliest of those that tie.

    With no values it is `dep`, the relation of an arc that the tree needs but no system proposed.
    """
    counts = collections.Counter(values)
    return max(counts, key=counts.__getitem__, default="dep")
