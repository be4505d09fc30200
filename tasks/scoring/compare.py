"""Scoring one file against another, once they are known to line up."""

import functools
import logging
import operator
from collections.abc import Callable

from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.datasets.checks import plain_spelling
from tasks.datasets.columns import Columns
from tasks.datasets.forms.formulas import without_apostrophes
from tasks.datasets.pairs import as_pairs
from tasks.datasets.predicted import gold_warnings, readings
from tasks.datasets.read import examples_of, read_examples
from tasks.datasets.row_order import check_order
from tasks.kinds import Kind, Scores
from tasks.labels.example import Example
from tasks.labels.names import is_placeholder
from tasks.labels.records import WarningCounts

log = logging.getLogger(__name__)


def score_files(gold: Path, predicted: Path, kind: Kind, *, by_position: bool = False) -> Scores:
    """Score the predictions in one file against the gold labels in another.

    Files whose words or texts differ are refused, unless `by_position` is set.
    """
    truths = _read(gold, functools.partial(read_examples, gold, kind, need_inputs=False))
    guesses = _read(predicted, functools.partial(_predictions, predicted, kind, truths))
    if all(is_placeholder(label) for truth in truths for label in truth.labels):
        raise UserError(f"{gold} has placeholders for labels, so nothing can be scored against it.")
    if not kind.labels_words and len(guesses[0].inputs) == 2:  # the gold may have both in a cell
        truths = as_pairs(truths)
    unit, parts = ("sentence", "words") if kind.labels_words else ("text", "texts")
    differences = []
    for number, (truth, guess) in enumerate(zip(truths, guesses, strict=False), 1):
        where = f"{predicted}: {unit} {number}"
        if kind.labels_words and len(truth.labels) != len(guess.labels):
            raise UserError(
                f"{where} has {len(guess.labels)} words, but {len(truth.labels)} in {gold}."
            )
        differences += [
            f"{where} has `{ours[:60]}` where {gold} has `{theirs[:60]}`."
            for theirs, ours in zip(truth.inputs, guess.inputs, strict=False)
            if theirs.split() != ours.split()
        ]
    if len(truths) != len(guesses):
        counts = f"{predicted} has {len(guesses)} {unit}s, but {gold} has {len(truths)}."
        raise UserError(" ".join([counts, *differences[:1]]))
    if differences:
        total = sum(len(truth.inputs) for truth in truths)
        message = f"{differences[0]} The files differ in {len(differences):,} of {total:,} {parts}."
        if not by_position:
            raise UserError(f"{message} If they are in the same order, pass --by-position.")
        log.warning("%s They are scored by position.", message)
    if not truths[0].inputs:
        log.warning("%s has no `text` or `tokens`, so the order is taken on trust.", gold)
    true, guessed = ([example.labels for example in examples] for examples in (truths, guesses))
    _check_labels(predicted, kind, kind.classes(truths), kind.classes(guesses))
    warnings = gold_warnings(predicted, sum(map(operator.ne, true, guessed)), len(true))
    if not guesses[0].inputs and not by_position:
        check_order(predicted, kind, truths, warnings)
    for warning in warnings:
        log.warning("%s", warning)
    return kind.evaluate(true, guessed)


def _predictions(path: Path, kind: Kind, truths: list[Example]) -> list[Example]:
    gold, tally = [truth.labels for truth in truths], WarningCounts()
    (read,) = readings(path, kind, Columns(), kind.classes(truths), gold, tally)
    examples = examples_of(path, read(), kind, (), tally)
    for warning in tally.warnings():
        log.warning("%s", warning)
    return examples


def _read(path: Path, read: Callable[[], list[Example]]) -> list[Example]:
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    try:
        examples = read()
    except UserError as error:
        if "`columns" not in str(error) and "`labels" not in str(error):
            raise
        raise UserError(
            f"{error} `score` reads no config: it takes the usual names of columns, or a run's "
            "copy of a split, such as tasks/TASK/test.jsonl."
        ) from None
    # `predict --to csv` puts an apostrophe before what a spreadsheet would run.
    return [Example(*(tuple(map(without_apostrophes, part)) for part in one)) for one in examples]


def _check_labels(predicted: Path, kind: Kind, true: set[str], guessed: set[str]) -> None:
    """Refuse labels that the two files write differently, since all would count as errors."""
    numbered = [all(label.isdecimal() for label in labels) for labels in (true, guessed)]
    if guessed and any(numbered) and not all(numbered) and true.isdisjoint(guessed):
        raise UserError(
            f"{predicted} has labels such as `{min(guessed)[:40]}`, but the gold file has "
            f"labels such as `{min(true)[:40]}`. Give names in both, or numbers in both."
        )
    spellings = {plain_spelling(label): label for label in true}
    for label in sorted(guessed - true):
        if twin := spellings.get(plain_spelling(label)):
            message = f"{predicted} has the label `{label}`, and the gold file `{twin}`."
            if not kind.is_case_sensitive:
                raise UserError(f"{message} Spell them in one way.")
            log.warning("%s They count as different.", message)
