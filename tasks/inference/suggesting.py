"""Choosing what to label next: items that the model doubts, that differ, and that are new."""

import collections
import heapq
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import regex

from tasks.inference.model import Prediction
from tasks.inference.predictor import Predictor, Record, Unit
from tasks.kinds import Problem
from tasks.kinds.example import Inputs, hashed
from tasks.kinds.styles import without_marks

_POOL = 10  # so many times as many as are wanted are kept, and the rest of the archive is not
_SETTLING_WORDS = 5  # what it costs a person to start on a sentence
_LABELLED_SHARE = 0.8
_STOP = regex.compile(r"\p{Sentence_Terminal}")
_NOT_A_LETTER = regex.compile(r"[^\p{L}\p{M}\p{N}]+")
_WORD = regex.compile(r"[\p{Han}\p{Thai}\p{Khmer}\p{Lao}\p{Myanmar}]{1,2}|\w+")


def fingerprints(inputs: Inputs) -> dict[str, int]:
    """A hash of each sentence, with its length. They hold however the text was cut and typed."""
    text = without_marks(" ".join(inputs)).casefold()
    sentences = (_NOT_A_LETTER.sub("", part) for part in _STOP.split(text))
    return {hashed(sentence): len(sentence) for sentence in sentences if sentence}


class _Candidate(NamedTuple):
    value: float
    key: str  # it breaks ties as if by chance
    doubts: dict[str, float]  # its value, divided among its words
    unit: Unit
    record: Record


def suggestions(
    predictor: Predictor, batches: Iterable[list[Unit]], count: int
) -> list[tuple[Unit, Record]]:
    """The items that are best to label, the best first. A sentence is an item by itself."""
    labelled = set(predictor.labelled())
    pool: list[_Candidate] = []
    in_pool: set[str] = set()
    for batch in batches:
        new = {key: unit for key, unit in _unlabelled(batch, labelled) if key not in in_pool}
        predictions = predictor.model.decode([unit.inputs for unit in new.values()]) if new else []
        records = predictor.records_of(list(new.values()), predictions)
        for (key, unit), prediction, record in zip(new.items(), predictions, records, strict=True):
            doubts = _doubts(predictor, unit.inputs, prediction)
            if unit.words:
                record["text"] = unit.raw
            unit = unit._replace(inputs=tuple(unit.inputs))  # without its passage, which is large
            heapq.heappush(pool, _Candidate(sum(doubts.values()), key, doubts, unit, record))
            in_pool.add(key)
            if len(pool) > _POOL * count:
                in_pool.remove(heapq.heappop(pool).key)
    chosen = enumerate(_varied(pool, count))
    return [(best.unit._replace(item=number), best.record) for number, best in chosen]


def _unlabelled(units: Iterable[Unit], labelled: set[str]) -> Iterator[tuple[str, Unit]]:
    for unit in units:
        lengths = fingerprints(unit.inputs)
        known = sum(length for key, length in lengths.items() if key in labelled)
        if known < _LABELLED_SHARE * sum(lengths.values()):
            yield "".join(lengths), _alone(unit)


def _alone(unit: Unit) -> Unit:
    """A sentence as all of its text, so that offsets count from its own start."""
    if not unit.words:
        return unit
    first = unit.words[0].start
    words = [word._replace(start=word.start - first, end=word.end - first) for word in unit.words]
    return unit._replace(raw=unit.raw[first : unit.words[-1].end], words=words)


def _doubts(predictor: Predictor, inputs: Inputs, prediction: Prediction) -> dict[str, float]:
    """A sentence's value is its doubt for each word: the longest would be the least sure."""
    kind = predictor.kind
    if not kind.labels_words:
        (confidence,), _ = kind.log_confidences(predictor.labels, [prediction])
        words = dict.fromkeys(_WORD.findall(" ".join(inputs).lower()) or [""])
        return dict.fromkeys(words, (1.001 - np.exp(min(confidence, 0))) / len(words))
    rows = prediction.probabilities
    confidences = rows.min(axis=1) if kind.problem is Problem.TREE else rows.max(axis=1)
    shares = ((1 - confidences) / (len(inputs) + _SETTLING_WORDS)).tolist()
    by_doubt = sorted(zip(shares, inputs, strict=True))
    return {word.lower(): share for share, word in by_doubt}


def _varied(pool: list[_Candidate], count: int) -> Iterator[_Candidate]:
    """The best in turn, where a word is worth less each time that it has been chosen.

    Values only fall, so only the first in line need be worked out again (Minoux 1978).
    """
    uses = collections.Counter[str]()
    line = [(-candidate.value, candidate.key, candidate) for candidate in pool]
    heapq.heapify(line)
    while line and count:
        _, key, candidate = heapq.heappop(line)
        value = sum(doubt / (1 + uses[word]) ** 2 for word, doubt in candidate.doubts.items())
        if line and -value > line[0][0]:
            heapq.heappush(line, (-value, key, candidate))
        else:
            uses.update(candidate.doubts.keys())
            count -= 1
            yield candidate
