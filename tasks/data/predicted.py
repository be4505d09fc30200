"""Reading another tool's predictions, and making sure that they are of the test set."""

import collections
import contextlib
import functools
import itertools
import logging
import operator
from collections.abc import Callable, Sequence

from bert_flax import text
from bert_flax.corpus.formats.tabular import WORKBOOKS
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.bare_labels import (
    PREDICTION_HEADERS,
    check_order,
    read_bare_labels,
    with_texts_by_id,
)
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
    Inputs,
    Labels,
    NamesError,
    NoLabelColumn,
    Record,
    WarningCounts,
)
from tasks.kinds.kind import Scores
from tasks.kinds.naming import is_placeholder

log = logging.getLogger(__name__)

_NEARLY_GOLD = 0.01  # of the items: the test set may have been corrected since the other tool ran
_FORMS = (
    "Give a file like the task's own, a table or JSON with `text` and `prediction`, or the task's "
    "labels alone, one on each line."
)


def read_predicted(
    path: Path, test: Sequence[Example], task: Task, config: TaskConfig, warnings: list[str]
) -> list[Labels]:
    """The predicted labels of each test item. Anything doubtful is added to `warnings`.

    The file may also have a column of gold labels. So if one way of reading it gives nearly the
    gold labels, the other ways are tried, and the one that differs most from the gold is used.
    """
    kind = task.kind
    known = kind.classes([*task.train, *task.dev, *test])
    errors = []
    candidates = []
    for read in _readers(path, config.test, kind, config.columns, known, test, WarningCounts()):
        records: list[Record] = []
        noticed: list[str] = []
        try:
            records = read()
            examples = examples_of(path, records, kind, config.labels, WarningCounts())
            examples = as_pairs(examples) if task.has_pairs else examples
            examples = _on_test_words(kind, _joined(examples, test), test)
            if problem := _mismatch(kind, examples, test, records):
                raise UserError(f"{path} does not match the test set: {problem}")
            if not any(inputs for inputs, _ in examples):
                check_order(path, kind, test, noticed)
            predicted = _in_known_spelling(path, kind, examples, known, noticed)
        except UserError as error:
            errors.append((bool(records), error))
            continue
        mistakes = sum(map(operator.ne, predicted, (labels for _, labels in test)))
        candidates.append((mistakes, predicted, noticed))
        if mistakes > max(1, _NEARLY_GOLD * len(test)):
            break
    if not candidates:
        # The error of a reading that found records says more than that of one that found none.
        raise max(errors, key=operator.itemgetter(0))[1]
    mistakes, predicted, noticed = max(candidates, key=operator.itemgetter(0))
    warnings += noticed + _gold_warnings(path, mistakes, len(test))
    return predicted


def _gold_warnings(path: Path, mistakes: int, items: int) -> list[str]:
    """A warning if the labels that were read are so accurate that they may be the gold column."""
    if mistakes > _NEARLY_GOLD * items:
        return []
    how = f"in all but {mistakes} item(s)" if mistakes else "exactly"
    advice = "call that `prediction` or, without a header, put it last."
    return [f"{path} has {how} the gold labels. If the predictions are in another column, {advice}"]


def _readers(
    path: Path,
    test_file: Path | None,
    kind: Kind,
    columns: Columns,
    known: set[str],
    test: Sequence[Example],
    tally: WarningCounts,
) -> list[Callable[[], list[Record]]]:
    """Functions that each read the file in one way, the likeliest first."""
    spellings = {plain_spelling(label) for label in known}

    @functools.cache
    def is_label(cell: str) -> bool:
        is_numbered = cell.removesuffix(".0").isdecimal()
        return is_numbered or kind.recognises(cell) or plain_spelling(cell) in spellings

    def read(chosen: Columns) -> list[Record]:
        try:
            return read_labelled(path, kind, chosen, tally, need_inputs=False, is_predicted=True)
        except NoLabelColumn:
            raise UserError(f"{path}: no predictions were found. {_FORMS}") from None

    lengths = [len(labels) for _, labels in test]
    by_id = with_texts_by_id(path, test_file, kind, columns)
    bare = by_id or read_bare_labels(path, kind, is_label, lengths)
    if bare:
        return [bare.copy]
    # Trying a name means reading the whole file, so a text file is first searched for the names.
    is_binary = text.suffix(path) in (*WORKBOOKS, ".parquet", ".arrow")
    with text.opened(path) as file:
        start = file.read(1 << 16).replace(b"\0", b"").lower()
    usual = list(dict.fromkeys((columns, Columns())))
    for name in PREDICTION_HEADERS:
        for chosen in usual if is_binary or name.encode() in start else ():
            with contextlib.suppress(UserError):
                return [read(chosen.model_copy(update={"label": name})).copy]
    return [functools.partial(read, chosen) for chosen in usual]


def _joined(predicted: list[Example], test: Sequence[Example]) -> list[Example]:
    """`predict` has a record for each sentence. Those that make up one test item are joined."""
    if len(predicted) <= len(test) or len(predicted[0].inputs) != len(predicted[0].labels):
        return predicted
    sentences = iter(predicted)
    joined = []
    for gold in test:
        words: Inputs = ()
        tags: Labels = ()
        for sentence in sentences:
            words += sentence.inputs
            tags += sentence.labels
            if len("".join(words)) >= len("".join(gold.inputs)):
                break
        if "".join(words) != "".join(gold.inputs):
            return predicted
        joined.append(Example(words, tags))
    return [*joined, *sentences]


def _on_test_words(kind: Kind, predicted: list[Example], test: Sequence[Example]) -> list[Example]:
    """Spans of characters become tags of the test set's words, however those were cut."""
    moved = list(map(kind.on_words, predicted, (example.inputs for example in test)))
    return moved + predicted[len(moved) :]


def _mismatch(
    kind: Kind, predicted: Sequence[Example], test: Sequence[Example], records: list[Record]
) -> str:
    """How the items differ from those of the test set, with the first difference, if they do.

    If either side has no texts or words, only the numbers of items and of tags can be compared.
    """
    has_inputs = all(any(inputs for inputs, _ in side) for side in (predicted, test))

    def key(item: Example) -> Inputs:
        if not has_inputs:
            return ("",) * len(item.labels) if kind.labels_words else ()
        return tuple(" ".join(without_apostrophes(part).split()) for part in item.inputs)

    theirs = list(map(key, predicted))
    ours = list(map(key, test))
    if theirs == ours:
        return ""
    unit, parts = ("sentence", "words") if kind.labels_words else ("text", "texts")
    pairs = list(zip(theirs, ours, strict=False))
    places = [place for place, (their, our) in enumerate(pairs) if their != our]
    count = f"they differ in {len(places):,} of {len(ours):,} {unit}s"
    if len(theirs) != len(ours):  # after a missing item, every later one is out of place
        extra = collections.Counter(theirs)
        lacking = collections.Counter(ours)
        number = max((extra - lacking).total(), (lacking - extra).total())
        count = f"it has {len(theirs):,} {unit}s for {len(ours):,}, with {number:,} difference(s)"
    elif kind.labels_words and all(len(their) == len(our) for their, our in pairs):
        wrong = sum(sum(map(operator.ne, *pair)) for pair in pairs)
        count += f", and {wrong:,} of {sum(map(len, ours)):,} words"
    first = min(places, default=len(pairs))
    if places:
        how = _difference(kind.texts(theirs[first]), kind.texts(ours[first]), parts)
    elif first < len(ours):
        how = f"is missing: `{' '.join(kind.texts(test[first].inputs))[:60]}`"
    else:
        how = "is one too many"
    where = f" ({records[first].where})" if first < len(records) == len(predicted) else ""
    is_reordered = has_inputs and sorted(theirs) == sorted(ours)
    advice = " It has the same items in another order." if is_reordered else ""
    return f"{count}. The first is {unit} {first + 1}{where}, which {how}.{advice}"


def _difference(theirs: Inputs, ours: Inputs, parts: str) -> str:
    for pair in zip(theirs, ours, strict=False):
        if pair[0] != pair[1]:
            start = max(0, sum(itertools.takewhile(bool, map(operator.eq, *pair))) - 30)
            return "has `{}` in place of `{}`".format(*(part[start : start + 60] for part in pair))
    if len(theirs) == len(ours):
        return "marks other spans"
    return f"has {len(theirs)} {parts} where there should be {len(ours)}"


def _in_known_spelling(
    path: Path, kind: Kind, examples: list[Example], known: set[str], warnings: list[str]
) -> list[Labels]:
    """The predicted labels, spelt as the task spells them, so that `POS` is no error for `pos`.

    A label that the task lacks gets a warning, and a file that has only such labels is refused.
    """
    spellings = {} if kind.is_case_sensitive else {plain_spelling(name): name for name in known}
    twins = {
        label: spellings[plain_spelling(label)]
        for label in kind.classes(examples) - known
        if plain_spelling(label) in spellings
    }
    predicted = [kind.canonical(twins.get(name, name) for name in labels) for _, labels in examples]
    guessed = kind.classes(Example((), labels) for labels in predicted)
    if strange := sorted(guessed - known):
        shown = ", ".join(f"`{label[:40]}`" for label in strange[:5])
        # `O` is in every tag set of entities, so sharing it does not show that they match.
        if all(map(kind.is_filler, guessed & known)):
            advice = "Write them as the task does."
            if strange[0].isdecimal():
                advice = "Give their names in the task's `labels`."
            raise UserError(
                f"{path} has labels such as {shown}, but the task has labels such as "
                f"`{min(known)[:40]}`. {advice}"
            )
        warnings.append(f"{path} has labels that the task lacks, which count as errors: {shown}")
    return predicted


def score_files(gold: Path, predicted: Path, kind: Kind, *, by_position: bool = False) -> Scores:
    """Score the predictions in one file against the gold labels in another.

    Files whose words or texts differ are refused, unless `by_position` is set.
    """
    tally = WarningCounts()
    try:
        truths = read_examples(gold, kind, need_inputs=False)
        known = kind.classes(truths)
        (read,) = _readers(predicted, gold, kind, Columns(), known, truths, tally)
        records = read()
        guesses = examples_of(predicted, records, kind, (), tally)
    except (ColumnsError, NamesError) as error:
        raise UserError(
            f"{error} `score` reads no config: it takes the usual names of columns, or a run's "
            "copy of a split, such as tasks/TASK/test.jsonl."
        ) from None
    if all(is_placeholder(label) for truth in truths for label in truth.labels):
        raise UserError(f"{gold} has placeholders for labels, so nothing can be scored against it.")
    if kind.labels_words:
        guesses = _joined(guesses, truths)
        truths = _on_test_words(kind, truths, guesses)
        guesses = _on_test_words(kind, guesses, truths)
    if not kind.labels_words and len(guesses[0].inputs) == 2:  # the gold may have both in a cell
        truths = as_pairs(truths)
    # `predict --to csv` puts an apostrophe before what a spreadsheet would run.
    true, guessed = (
        [Example((), tuple(map(without_apostrophes, labels))) for _, labels in side]
        for side in (truths, guesses)
    )
    warnings = tally.warnings()
    if problem := _mismatch(kind, guesses, truths, records):
        problem = f"{predicted} does not match {gold}: {problem}"
        if _mismatch(kind, guessed, true, records):  # even without their words
            raise UserError(problem)
        if not by_position:
            raise UserError(f"{problem} If they are in the same order, pass --by-position.")
        warnings.append(f"{problem} They are scored by position.")
    if not truths[0].inputs:
        warnings.append(f"{gold} has no `text` or `tokens`, so the order is taken on trust.")
    _check_labels(predicted, kind, kind.classes(true), kind.classes(guessed))
    warnings += _gold_warnings(predicted, sum(map(operator.ne, true, guessed)), len(true))
    if not guesses[0].inputs and not by_position:
        check_order(predicted, kind, truths, warnings)
    for warning in warnings:
        log.warning("%s", warning)
    return kind.evaluate([labels for _, labels in true], [labels for _, labels in guessed])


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
