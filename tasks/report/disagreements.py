"""Where two systems disagree: the paper's Table 7."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from tasks.labels.annotation import Annotation, unpacked
from tasks.labels.example import Example, Labels
from tasks.report.outcome import Outcome
from tasks.report.parts import Table

T = TypeVar("T")

_ITEMS, _LONGEST_CELL = 6, 240
_SHORT_SENTENCE, _WORDS_OF_A_SENTENCE = 15, 3


def disagreements(outcome: Outcome, first: str, second: str) -> Table:
    """A few of the test items on which the first seeds of two systems differ."""
    answers = (outcome.runs[system][0].predicted for system in (first, second))
    differing = [item for item in zip(outcome.test, *answers, strict=True) if item[1] != item[2]]
    if outcome.kind.has_trees:
        short = [item for item in differing if len(item[0].inputs) <= _SHORT_SENTENCE]
        rows = [row for item in _evenly(short or differing, _ITEMS) for row in _by_word(*item)]
        headers = ["Text", "Word", "Gold", first, second]
    else:
        rows = [outcome.kind.show(*item) for item in _evenly(differing, _ITEMS)]
        headers = ["Text", "Gold", first, second]
    rows = [list(map(_shortened, row)) for row in rows]
    return Table(headers, rows, name=f"{outcome.name}-disagreements")


def _evenly(items: Sequence[T], count: int) -> Sequence[T]:
    """Up to `count` items, evenly spaced so that the sample favours neither system."""
    return items[:: max(1, len(items) // count)][:count]


def _by_word(example: Example, one: Labels, other: Labels) -> Iterator[list[str]]:
    """A row for each of a few words, with only the fields on which the two differ."""
    parses, text = list(map(unpacked, (example.labels, one, other))), " ".join(example.inputs)
    places = [place for place in range(len(one)) if one[place] != other[place]]
    for place in _evenly(places, _WORDS_OF_A_SENTENCE):
        fields = [_fields(parse[place], example.inputs) for parse in parses]
        disputed = [
            key for key in fields[1] | fields[2] if fields[1].get(key) != fields[2].get(key)
        ]
        cells = ("; ".join(side.get(key, f"no {key}") for key in disputed) for side in fields)
        yield [text, example.inputs[place], *cells]
        text = ""


def _fields(word: Annotation, words: Sequence[str]) -> dict[str, str]:
    """A word's annotation in readable parts: `NOUN`, `lemma etxe`, `nsubj of da`, `Case=Abs`."""
    arc = word.relation
    if word.head:
        head = words[word.head - 1]
        arc += f" of {head}" if words.count(head) == 1 else f" of {head} (word {word.head})"
    features = {one.partition("=")[0]: one for one in word.feats.split("|") if "=" in one}
    return {"tag": word.upos, "lemma": f"lemma {word.lemma}", "arc": arc} | features


def _shortened(text: str) -> str:
    return f"{text[:_LONGEST_CELL]}…" if len(text) > _LONGEST_CELL else text
