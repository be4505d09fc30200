"""What every task file is read into."""

from typing import NamedTuple

Inputs = tuple[str, ...]  # one or two texts, or the words of a sentence
Labels = tuple[str, ...]  # the labels of the text, or a label for each word


class Example(NamedTuple):
    inputs: Inputs
    labels: Labels
