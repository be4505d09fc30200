"""The transfer set: the corpus, cut into items like the task's, for a teacher to label."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from bert_flax.corpus.overlap import Probes
from bert_flax.corpus.shingles import bare_words
from bert_flax.corpus.stored import Corpus, groups
from tasks.datasets.task import Task
from tasks.labels.example import Inputs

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
