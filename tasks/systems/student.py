"""A student's teacher, its shape, and the text that is labelled for it."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bert_flax import files
from bert_flax.corpus.overlap import Probes
from bert_flax.corpus.shingles import bare_words
from bert_flax.corpus.stored import Corpus, groups
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.model.config import ModelConfig
from bert_flax.pretraining.recipes import NEAR_ATTENTION
from tasks.data.task import Task
from tasks.kinds import Kind
from tasks.kinds.example import Inputs


class Fit(NamedTuple):
    """One seed of a system."""

    scores: Path
    model: Path


class Teacher(NamedTuple):
    stages: tuple[str, ...]  # all the teacher's stages that the student reads
    soft_labels: Path | None  # None if the student learns from the gold labels alone
    encoders: tuple[Fit, ...]  # for a student with `layers`, the fits that it may be cut from
    language: str  # such a student keeps the pieces for this language's alphabet


def best_model(fits: tuple[Fit, ...], kind: Kind) -> Path:
    """The model folder of the seed that is best on dev."""
    best = max(fits, key=lambda f: files.read_json(f.scores, version=1)["dev"][kind.headlines[0]])
    if not best.model.exists():
        raise UserError(
            f"{best.model} is missing, and a student needs it. "
            f"Remove {best.model.parent}, and run again."
        )
    return best.model


HEAD_WIDTH = 32  # of each attention head, in a student that sets `hidden`


def student_shape(teacher: ModelConfig, layers: int, hidden: int | None) -> ModelConfig:
    """With `hidden` the student is a ModernBERT, which learns word order from less text than BERT.

    Without it, the student has the teacher's shape with fewer layers.
    """
    if hidden:
        if hidden > teacher.embedding_width:
            raise UserError(
                f"`hidden` is {hidden}, and the teacher's embeddings are only "
                f"{teacher.embedding_width} wide."
            )
        shape = {"layers": layers, "hidden": hidden, "heads": hidden // HEAD_WIDTH}
        return ModelConfig.model_validate({"type": "modernbert", **shape, **NEAR_ATTENTION})
    if layers > teacher.layers:
        raise UserError(f"`layers` is {layers}, and the teacher has only {teacher.layers}.")
    return teacher.model_copy(update={"layers": layers})


# The transfer set: the corpus, cut into items like the task's, for a teacher to label.

MOST_WORDS = 10_000_000  # a student holds its transfer set in memory
_CANDIDATES = 10  # how many times more words are ranked than are kept
_SENTENCES_AT_ONCE = 50_000


def transfer_set(
    corpus: Corpus,
    task: Task,
    words: int,
    held_out: Sequence[str],
    cut: Callable[[str], Inputs] | None,
) -> Iterator[Inputs]:
    """Items with about `words` words in all, starting with those most like the training set.

    None of the `held_out` sentences is among them. `cut` splits a sentence into words, if the task
    labels words.
    """
    documents = list(_without(held_out, sample(corpus, min(_CANDIDATES * words, MOST_WORDS))))
    if cut:
        items: list[Inputs] = [(sentence,) for document in documents for sentence in document]
    else:
        items = _passages(documents, task)
    items = list(dict.fromkeys(items))
    likeness = _likeness(items, [example.inputs for example in task.train])
    for number in np.argsort(-likeness, kind="stable"):
        if words <= 0:
            return
        words -= size(item := items[number])
        if inputs := cut(item[0]) if cut else item:
            yield inputs


def size(item: Inputs) -> int:
    """The number of words in an item, counted as the corpus counts them."""
    return sum(text.count(" ") + 1 for text in item)


def sample(corpus: Corpus, words: int) -> Iterator[list[str]]:
    """Documents from all over the corpus. A long one is sampled in parts."""
    share, random = words / corpus.total("train").words, np.random.default_rng(0)
    for document in corpus.documents("train"):
        for start in range(0, len(document), 100):
            if random.random() < share:
                yield document[start : start + 100]


def _without(sentences: Sequence[str], documents: Iterable[list[str]]) -> Iterator[list[str]]:
    """The documents without these sentences. `Probes` skips short ones, so those match exactly."""
    probes, unwanted = Probes(sentences), {tuple(bare_words(text)) for text in sentences}
    for group in groups(documents, _SENTENCES_AT_ONCE):
        found = {(match.document, n) for match in probes.find(group) for n in match.sentences}
        for number, document in enumerate(group):
            kept = (text for n, text in enumerate(document) if (number, n) not in found)
            yield [text for text in kept if tuple(bare_words(text)) not in unwanted]


def _passages(documents: list[list[str]], task: Task) -> list[Inputs]:
    """Join sentences into passages as long as the training texts.

    For a task with pairs, half of the pairs are neighbouring passages and half are not.
    """
    lengths = itertools.cycle(len(text) for example in task.train for text in example.inputs)
    passages: list[str] = []
    for document in documents:
        room = 0
        for sentence in document:
            if len(sentence) > 2 * room:
                passages.append(sentence)
                room = next(lengths) - len(sentence)
            else:
                passages[-1] += f" {sentence}"
                room -= len(sentence)
    if not task.has_pairs:
        return [(passage,) for passage in passages]
    firsts, seconds = passages[:-1:2], passages[1::2]
    seconds[::2] = seconds[::2][::-1]
    return list(zip(firsts, seconds, strict=True))


def _likeness(items: Sequence[Inputs], train: Sequence[Inputs]) -> np.ndarray:
    """How much likelier each item's words are in the training set (Moore and Lewis 2010).

    A word counts by its first letters and by its capital, so that new names count too.
    """

    def features(item: Inputs) -> list[str]:
        words = [word for word in " ".join(item).split() if word[0].isalnum()]
        capitals = (" A" if word.istitle() else " a" for word in words[1:])
        return [*(word[:4].lower() for word in words), *capitals]

    wanted, usual = (
        collections.Counter(itertools.chain.from_iterable(map(features, side)))
        for side in (train, items)
    )
    scale = (wanted.total() + 1) / (usual.total() + 1)
    gains = {key: np.log((wanted[key] + 1) / (scale * count + 1)) for key, count in usual.items()}
    # The 20 keeps an item of two or three words from coming first by chance.
    return np.array([sum(map(gains.__getitem__, f)) / (len(f) + 20) for f in map(features, items)])
