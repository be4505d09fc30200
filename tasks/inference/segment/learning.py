"""Learning a task's segmenter, and cutting dev and test with it as `predict` would.

A file of raw texts is read with its words cut at its spans, which would tell a system where the
spans are. So the texts that are scored are cut again.
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import cast

from bert_flax.files import Path
from tasks.data.task import Task, TaskConfig
from tasks.inference.segment.multiword import read_tokens
from tasks.inference.segment.segmenter import Segmenter, as_json, parse_segmenter
from tasks.kinds.example import Example
from tasks.kinds.spans import SpanWords, without_offsets
from tasks.kinds.tagging import WordKind

_learn = functools.lru_cache(1)(Segmenter.learn)  # every seed of a task learns the same segmenter


def learn_segmenter(
    language: str, config: TaskConfig, task: Task, data_dir: Path | None = None
) -> Segmenter:
    """The stored splits hold only words, so multiword tokens come from the training file."""
    if task.segmenter:  # the one that cut its dev and test sets
        return parse_segmenter(task.segmenter)
    tokens = [sentence for path in config.own_train(data_dir) for sentence in read_tokens(path)]
    sentences = tuple(example.inputs for example in task.train)
    segmenter = _learn(language, sentences, tuple(map(tuple, tokens)))
    return segmenter.with_affixes(words for words in sentences if isinstance(words, SpanWords))


def cut_for_scoring(task: Task, language: str, config: TaskConfig, data_dir: Path | None) -> Task:
    """The task, fresh from its files, with dev and test cut by a segmenter that train teaches."""
    if not _has_raw_texts([*task.train, *task.dev, *task.test]):
        return task
    segmenter = learn_segmenter(language, config, task, data_dir)
    if task.folds:  # each item is cut by what the other folds teach
        by_fold = {}
        for number in set(task.folds):
            fold = task.variant(task.name, None, number)
            taught = learn_segmenter(language, config, fold, data_dir)
            by_fold[number] = iter(_cut(fold.test, task, taught))
        test = [next(by_fold[number]) for number in task.folds]
    else:
        test = _cut(task.test, task, segmenter)
    dev = _cut(task.dev, task, segmenter)
    return dataclasses.replace(task, dev=dev, test=test, segmenter=as_json(segmenter))


def cut_more_test(
    test: list[Example], task: Task, language: str, config: TaskConfig, data_dir: Path | None
) -> list[Example]:
    if not _has_raw_texts(test):
        return test
    return _cut(test, task, learn_segmenter(language, config, task, data_dir))


def trainable(fold: Task) -> Task:
    """A fold trains on items that were cut for scoring. A span there takes the words it lies in."""
    if not fold.segmenter:
        return fold
    train = [Example(words, tuple(map(without_offsets, tags))) for words, tags in fold.train]
    return dataclasses.replace(fold, train=train)


def _has_raw_texts(examples: Sequence[Example]) -> bool:
    return any(isinstance(example.inputs, SpanWords) for example in examples)


def _cut(examples: Sequence[Example], task: Task, segmenter: Segmenter) -> list[Example]:
    cut = []
    for example in examples:
        given = example.inputs
        if isinstance(given, SpanWords):
            words = segmenter.words(given.text)
            # The words of a token such as `del` all span it, and only the first counts its letters.
            edges = [0, *(word.end for word in words)]
            written = [given.text[start:end] for start, end in itertools.pairwise(edges)]
            tags = cast(WordKind, task.kind).from_iob2(given.tags_on(written))
            example = Example(tuple(word.form for word in words), tags)
        cut.append(example)
    return cut
