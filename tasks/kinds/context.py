"""Sentences that know their neighbours.

A sentence carries its whole passage with it. So however sentences are later sampled, batched or
mixed with other people's, each is read beside its own neighbours, and gets the same answer.
"""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from tasks.kinds.example import Example, Inputs

PASSAGE = 64  # sentences. A longer document is cut, so that a stream need not be read far ahead


class InContext(tuple[str, ...]):
    """A sentence's words. It equals the plain tuple, and most systems see no more than that."""

    passage: tuple[Inputs, ...]
    position: int


def in_context(document: Iterable[Inputs]) -> Iterator[Inputs]:
    """The sentences of one document, each with its passage."""
    sentences = iter(document)
    while passage := tuple(map(tuple, itertools.islice(sentences, PASSAGE))):
        for position, words in enumerate(passage):
            sentence = InContext(words)
            sentence.passage = passage
            sentence.position = position
            yield sentence


def follows(before: Inputs, after: Inputs) -> bool:
    if not (isinstance(before, InContext) and isinstance(after, InContext)):
        return False
    return after.passage is before.passage and after.position == before.position + 1


def run_lengths(inputs: Sequence[Inputs]) -> list[int]:
    """The lengths of the runs of sentences that follow each other, in order."""
    lengths = [1] if inputs else []
    for before, after in itertools.pairwise(inputs):
        if follows(before, after):
            lengths[-1] += 1
        else:
            lengths.append(1)
    return lengths


def in_runs(inputs: Sequence[Inputs], lengths: Iterable[int] | None = None) -> list[Inputs]:
    """Each run as a document of its own. By default, they forget the neighbours that are absent."""
    rest = iter(inputs)
    sentences: list[Inputs] = []
    for length in lengths or run_lengths(inputs):
        run = itertools.islice(rest, length)
        sentences += in_context(run) if length > 1 else alone(run)
    return sentences


def with_neighbours(examples: Sequence[Example], lengths: Iterable[int]) -> list[Example]:
    sentences = in_runs([example.inputs for example in examples], lengths)
    return list(map(Example, sentences, (example.labels for example in examples)))


def changed(inputs: Iterable[Inputs], change: Callable[[Inputs], Inputs]) -> list[Inputs]:
    """Each input as `change` gives it, beside neighbours that are changed too."""
    passages: dict[int, list[Inputs]] = {}

    def one(item: Inputs) -> Inputs:
        if not isinstance(item, InContext):
            return change(item)
        if id(item.passage) not in passages:
            passages[id(item.passage)] = list(in_context(map(change, item.passage)))
        return passages[id(item.passage)][item.position]

    return list(map(one, inputs))


def alone(inputs: Iterable[Inputs]) -> list[Inputs]:
    """The inputs without their neighbours."""
    return [tuple(item) if isinstance(item, InContext) else item for item in inputs]


def is_running_text(inputs: Sequence[Inputs]) -> bool:
    """Whether neighbours share rare words more often than distant sentences do."""
    inputs = list(dict.fromkeys(inputs))  # a small training set is repeated
    stems = [{word[:5].lower() for word in words if len(word) > 3} for words in inputs]
    counts = collections.Counter(itertools.chain.from_iterable(stems))
    most = max(2, len(inputs) // 50)
    rare = [{stem for stem in sentence if counts[stem] <= most} for sentence in stems]
    firsts = [n for n in range(len(inputs) - 1) if follows(inputs[n], inputs[n + 1])]
    near = sum(bool(rare[n] & rare[n + 1]) for n in firsts)
    far = sum(bool(rare[n] & rare[n - len(inputs) // 2]) for n in firsts)
    return near > 2 * far
