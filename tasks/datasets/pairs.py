"""Telling whether a task's file gives a pair of texts in each cell."""

import statistics
from collections.abc import Sequence

from bert_flax.errors import UserError
from tasks.datasets.task_config import TaskConfig
from tasks.labels.example import Example
from tasks.labels.pairs import split_pair

_BODY_TO_TITLE = 3  # a second part that is so much longer is the text under a title


def are_pairs(key: str, config: TaskConfig, train: Sequence[Example]) -> bool:
    """Whether the texts are to be split. Numbers for two sentences are their similarity."""
    kind = config.kind
    if kind.labels_words or kind.marks_spans or len(train[0].inputs) == 2:
        return False
    parts = (split_pair(example.inputs[0]) for example in train)
    ratios = [len(pair[1]) / len(pair[0]) for pair in parts if len(pair) == 2]
    if config.pairs and not ratios:
        raise UserError(f"{key}.pairs: no text has a line break or a tab between two parts.")
    if config.pairs is not None:
        return config.pairs
    if 2 * len(ratios) <= len(train):
        return False
    has_titles = statistics.median(ratios) > _BODY_TO_TITLE
    if kind.has_classes and has_titles:
        return False
    if kind.has_classes or has_titles or len(ratios) < len(train):
        raise UserError(
            f"{key}: {len(ratios):,} of its {len(train):,} texts have two parts, with a line "
            "break, a tab or a mark between them. Give the task `pairs: true` if each is a pair of "
            "texts, or else `pairs: false`."
        )
    return True


def as_pairs(examples: Sequence[Example]) -> list[Example]:
    """The examples with each single text split in two, if it has two parts."""
    return [
        Example(split_pair(inputs[0]) if len(inputs) == 1 else inputs, labels)
        for inputs, labels in examples
    ]
