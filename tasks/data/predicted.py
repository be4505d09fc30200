"""Reading another tool's predictions, and making sure that they are of the test set."""

import collections
import contextlib
import functools
import itertools
import logging
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

from bert_flax import text
from bert_flax.corpus.formats.cells import WORKBOOKS
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.bare_labels import PREDICTION_HEADERS, check_order, read_bare_labels
from tasks.data.cells import without_apostrophes
from tasks.data.config import as_pairs
from tasks.data.fields import Columns
from tasks.data.read import examples_of, read_examples, read_labelled
from tasks.data.splitting import plain_spelling
from tasks.data.task import Task, TaskConfig
from tasks.kinds import Kind
from tasks.kinds.example import (
    ColumnsError,
    Example,
    Labels,
    NamesError,
    NoLabelColumn,
    Record,
    WarningCounts,
    is_placeholder,
)
from tasks.kinds.kind import Scores
from tasks.kinds.spans import SpanWords
from tasks.kinds.tagging import WordKind

log = logging.getLogger(__name__)

Reading = Callable[[], list[Record]]

_NEARLY_GOLD = 0.01  # of the items: the test set may have been corrected since the other tool ran
_FORMS = (
    "Give a file like the task's own, a table or JSON with `text` and `prediction`, or the task's "
    "labels alone, one on each line."
)


class _Candidate(NamedTuple):
    """What one way of reading the file gave."""

    predicted: list[Labels]
    mistakes: int  # the number of items that differ from the gold labels
    warnings: list[str]


def read_predicted(
    path: Path, test: Sequence[Example], task: Task, config: TaskConfig, warnings: list[str]
) -> list[Labels]:
    """The predicted labels of each test item. Anything doubtful is added to `warnings`.

    The file may also have a column of gold labels. So if one way of reading it gives nearly the
    gold labels, the other ways are tried, and the one that differs most from the gold is used.
    """
    kind, gold = task.kind, [example.labels for example in test]
    known = kind.classes([*task.train, *task.dev, *test])
    errors: list[tuple[bool, UserError]] = []
    found: list[_Candidate] = []
    for read in readings(path, kind, config.columns, known, gold, WarningCounts()):
        records: list[Record] = []
        noticed: list[str] = []
        try:
            records = read()
            examples = examples_of(path, records, kind, config.labels, WarningCounts())
            if task.has_pairs:
                examples = as_pairs(examples)
            examples = _on_test_words(kind, examples, test)
            _check_items(path, kind, examples, test, records)
            if not any(example.inputs for example in examples):
                check_order(path, kind, test, noticed)
            predicted = _in_known_spelling(path, kind, examples, known, noticed)
        except UserError as error:
            errors.append((bool(records), error))
            continue
        mistakes = sum(map(operator.ne, predicted, gold))
        found.append(_Candidate(predicted, mistakes, noticed))
        if mistakes > max(1, _NEARLY_GOLD * len(gold)):
            break
    if not found:
        # The error of a reading that found records says more than that of one that found none.
        raise max(errors, key=lambda error: error[0])[1]
    chosen = max(found, key=lambda candidate: candidate.mistakes)
    warnings += chosen.warnings + gold_warnings(path, chosen.mistakes, len(gold))
    return chosen.predicted


def gold_warnings(path: Path, mistakes: int, items: int) -> list[str]:
    """A warning if the labels that were read are so accurate that they may be the gold column."""
    if mistakes > _NEARLY_GOLD * items:
        return []
    how = "exactly the gold labels"
    if mistakes:
        how = f"the gold labels in all but {mistakes} item(s)"
    return [
        f"{path} has {how}. If its predictions are in another column, call that `prediction` or, "
        "without a header, put it last."
    ]


def readings(
    path: Path,
    kind: Kind,
    columns: Columns,
    known: set[str],
    gold: Sequence[Labels],
    tally: WarningCounts,
) -> list[Reading]:
    """Functions that each read the file in one way, the likeliest first.

    `known` are the task's classes, and `gold` has the labels of each test item.
    """
    spellings = {plain_spelling(label) for label in known}

    def is_label(cell: str) -> bool:
        is_numbered = cell.removesuffix(".0").isdecimal()
        return is_numbered or kind.recognises(cell) or plain_spelling(cell) in spellings

    if bare := read_bare_labels(path, kind, functools.cache(is_label), list(map(len, gold))):
        return [lambda: bare]

    def read(chosen: Columns) -> list[Record]:
        try:
            return read_labelled(path, kind, chosen, tally, need_inputs=False, is_predicted=True)
        except NoLabelColumn:
            raise UserError(f"{path}: no predictions were found. {_FORMS}") from None

    usual = list(dict.fromkeys((columns, Columns())))
    for name, one in itertools.product(_prediction_headers(path), usual):
        with contextlib.suppress(UserError):
            return [functools.partial(list, read(one.model_copy(update={"label": name})))]
    return [functools.partial(read, one) for one in usual]


def _prediction_headers(path: Path) -> Sequence[str]:
    """The usual names of a column of predictions that the file may have.

    Trying a name means reading the whole file, so a text file is first searched for the names.
    """
    if text.suffix(path) in (*WORKBOOKS, ".parquet", ".arrow"):
        return PREDICTION_HEADERS
    with text.opened(path) as file:
        start = file.read(1 << 16).replace(b"\0", b"").lower()
    return [name for name in PREDICTION_HEADERS if name.encode() in start]


def _on_test_words(kind: Kind, predicted: list[Example], test: Sequence[Example]) -> list[Example]:
    """Spans of characters become tags of the test set's words, however those were cut."""
    moved = predicted.copy()
    for place, ((words, _), gold) in enumerate(zip(predicted, test, strict=False)):
        if isinstance(words, SpanWords) and words.is_text_of(gold.inputs):
            tags = cast(WordKind, kind).from_iob2(words.tags_on(gold.inputs))
            moved[place] = Example(gold.inputs, tags)
    return moved


def _check_items(
    path: Path, kind: Kind, found: Sequence[Example], test: Sequence[Example], records: list[Record]
) -> None:
    """Refuse predictions whose items are not those of the test set, and show the first difference.

    If the file has no texts or words, only the numbers of items and of tags can be compared.
    """
    has_inputs = any(example.inputs for example in found)

    def key(example: Example) -> tuple[str, ...]:
        if not has_inputs:
            return ("",) * len(example.labels) if kind.labels_words else ()
        return tuple(" ".join(without_apostrophes(part).split()) for part in example.inputs)

    theirs, ours = list(map(key, found)), list(map(key, test))
    if theirs == ours:
        return
    pairs = enumerate(zip(theirs, ours, strict=False))
    places = [place for place, (one, other) in pairs if one != other]
    unit, first = "sentence" if kind.labels_words else "text", min(places, default=None)
    if len(theirs) == len(ours):
        count = f"they differ in {len(places):,} of {len(ours):,} {unit}s"
    else:  # after a missing item, every later one is out of place
        extra, lacking = collections.Counter(theirs), collections.Counter(ours)
        number = max((extra - lacking).total(), (lacking - extra).total())
        count = f"it has {len(theirs):,} {unit}s for {len(ours):,}, with {number:,} difference(s)"
    if first is None:
        first = min(len(theirs), len(ours))
        how = "is one too many" if first == len(ours) else "is missing"
        if first < len(ours):
            how += f": `{' '.join(kind.texts(test[first].inputs))[:60]}`"
    else:
        how = _difference(kind, theirs[first], ours[first], has_inputs)
    where = f" ({records[first].where})" if first < len(records) == len(found) else ""
    is_reordered = has_inputs and sorted(theirs) == sorted(ours)
    advice = " It has the same items in another order." if is_reordered else ""
    raise UserError(
        f"{path} does not match the test set: {count}. The first is {unit} {first + 1}{where}, "
        f"which {how}.{advice}"
    )


def _difference(
    kind: Kind, theirs: tuple[str, ...], ours: tuple[str, ...], has_inputs: bool
) -> str:
    if has_inputs:
        for one, other in zip(kind.texts(theirs), kind.texts(ours), strict=False):
            if one != other:
                same = itertools.takewhile(bool, map(str.__eq__, one, other))
                start = max(0, sum(same) - 30)
                one, other = (part[start : start + 60] for part in (one, other))
                return f"has `{one}` where the test set has `{other}`"
    if len(theirs) == len(ours):
        return "marks other spans than the test set"
    parts = "words" if kind.labels_words else "texts"
    return f"has {len(theirs)} {parts} where the test set has {len(ours)}"


def _in_known_spelling(
    path: Path, kind: Kind, examples: list[Example], known: set[str], warnings: list[str]
) -> list[Labels]:
    """The predicted labels, spelt as the task spells them, so that `POS` is no error for `pos`.

    A label that the task lacks gets a warning, and a file that has only such labels is refused.
    """
    spellings = {} if kind.is_case_sensitive else {plain_spelling(one): one for one in known}
    twins = {
        label: spellings[plain_spelling(label)]
        for label in kind.classes(examples) - known
        if plain_spelling(label) in spellings
    }
    predicted = [kind.canonical(twins.get(name, name) for name in labels) for _, labels in examples]
    found = kind.classes(Example((), labels) for labels in predicted)
    if strange := sorted(found - known):
        shown = ", ".join(f"`{label[:40]}`" for label in strange[:5])
        # `O` is in every tag set of entities, so sharing it does not show that they match.
        if all(map(kind.is_filler, found & known)):
            advice = "Write them as the task does."
            if strange[0].isdecimal():
                advice = "Give their names in the task's `labels`."
            raise UserError(
                f"{path} has labels such as {shown}, but the task has labels such as "
                f"`{min(known)[:40]}`. {advice}"
            )
        warnings.append(f"{path} has labels that the task lacks, which count as errors: {shown}")
    return predicted


# Scoring one file against another, once they are known to line up.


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
    except (ColumnsError, NamesError) as error:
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
