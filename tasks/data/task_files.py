"""Reading the files that a task's config names."""

import bisect
import contextlib
import functools
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeVar

from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data.catalogue import benchmark_named
from tasks.data.config import TaskConfig, are_pairs, as_pairs
from tasks.data.fields import Columns, without_blanked
from tasks.data.read import examples_of, read_labelled
from tasks.data.splitting import merge_annotators, non_copies, without_copies
from tasks.data.unlabelled import named_form, read_items
from tasks.kinds import Kind
from tasks.kinds.example import (
    Example,
    NoLabels,
    Record,
    WarningCounts,
    is_missing,
    is_placeholder,
    plain,
)

NOTE = (
    "The test set's labels are hidden, so these scores are on the published dev set. Settings and "
    "epochs were chosen on a tenth of train."
)


def read_held_out(
    path: Path,
    kind: Kind,
    columns: Columns,
    names: Sequence[str],
    known: Collection[str],
    tally: WarningCounts,
) -> list[Example] | str:
    """The examples of a dev or test set or, if its labels are hidden, a phrase that says how.

    The phrase is for a message, as in "it has no labels". `known` are the labels of the training
    set, and `names` is the task's `labels`.
    """
    try:
        records = without_blanked(read_labelled(path, kind, columns, tally), tally)
        if placeholder := _only_placeholder(records, known):
            return f"every label is `{placeholder}`"
        records = _without_placeholders(records, kind, {*known, *names}, tally)
        examples = examples_of(path, records, kind, names, tally)
    except NoLabels as error:
        spellings = {*known, *map(str, range(len(names)))}
        if _has_labels_elsewhere(kind, error.rows, spellings):
            raise
        try:
            items = list(read_items(path, kind, columns, spellings, unnamed_form(path, kind)))
        except UserError:
            raise error from None
        if not items:
            raise UserError(f"{path} has no examples.") from None
        return "it has no labels"
    if not (labels := {label for example in examples for label in example.labels}):
        return "it has no labels"
    label, *others = labels
    if not others and (kind.is_filler(label) or (label not in known and len(examples) > 1)):
        return f"every label is `{label[:40]}`"
    return examples


def unnamed_form(path: Path, kind: Kind) -> str | None:
    """The form of a task file that `predict` would take for plain text, going by its name."""
    return "conll" if kind.labels_words and named_form(path, None) == "text" else None


def _labels_in(record: Record) -> list[str]:
    if is_missing(label := record.fields.get("label")):
        return []
    return [str(one).strip() for one in (label if isinstance(label, list) else [label])]


def _only_placeholder(records: list[Record], known: Collection[str]) -> str | None:
    """The placeholder, such as `-1`, if the file has no real labels at all."""
    labels = {label for record in records for label in _labels_in(record)}
    is_hidden = labels and all(map(is_placeholder, labels)) and not labels <= set(known)
    return min(labels) if is_hidden else None


def _without_placeholders(
    records: list[Record], kind: Kind, known: Collection[str], tally: WarningCounts
) -> list[Record]:
    """The records that have a real label.

    Some sets hide the labels of single items, such as those on which the annotators disagreed.
    """
    kept, known = [], {label.removesuffix(".0") for label in known}
    for record in records:
        labels = [label.removesuffix(".0") for label in _labels_in(record)]
        if labels and all(kind.is_placeholder(label, known) for label in labels):
            tally.add(f"item(s) have `{labels[0]}` for a label, and are left out", record.where)
        else:
            kept.append(record)
    return kept


def _has_labels_elsewhere(kind: Kind, rows: list[Sequence[Any]], labels: Collection[str]) -> bool:
    """Whether some column holds the task's labels.

    If one does, the labels are not hidden: the file only names its columns differently from the
    training set.
    """
    for column in itertools.zip_longest(*rows):
        values = (str(cell[0] if isinstance(cell, list) and cell else cell) for cell in column)
        found = [value for value in values if value in labels or kind.recognises(value)]
        is_index = len(set(found)) == len(found) > 1 and all(map(str.isdecimal, found))
        if 2 * len(found) > len(rows) and not is_index:
            return True
    return False


T = TypeVar("T")


class GivenSplits(NamedTuple):
    """A task's examples as its files give them, before any split is cut."""

    splits: dict[str, list[Example]]
    starts: dict[str, list[int]]  # by split: the items that start a document
    borrowed: list[Example]  # from the training files after the first
    warnings: list[str]
    note: str | None = None
    further: Sequence[Example] = ()  # the items of `more_tests`, if training has to avoid them

    def documents(self, *splits: str) -> list[int | None]:
        """The document number of each item of these splits, or None if its file marks none."""
        numbers: list[int | None] = []
        for split in splits:
            size, starts = len(self.splits[split]), set(self.starts.get(split, ())) - {0}
            counted = itertools.accumulate((n in starts for n in range(size)), initial=len(numbers))
            numbers += list(counted)[1:] if starts else [None] * size
        return numbers

    def replace_split(self, split: str, remaining: Mapping[int, Example]) -> None:
        """Keep only these items of a split, which are given by their indices, in order."""
        indices = list(remaining)
        self.splits[split] = list(remaining.values())
        self.starts[split] = [bisect.bisect_left(indices, n) for n in self.starts.get(split, ())]

    def without_copies(self, name: str, config: TaskConfig) -> Self:
        """The splits without test items in dev, and without dev or test items in training."""
        held_out = [*self.splits["test"], *self.further]
        for split in ("dev", "train"):
            examples = self.splits.get(split, [])
            kept = non_copies(config.kind, examples, () if keeps_copies(config) else held_out)
            if split == "dev":
                held_out += examples
            if len(kept) == len(examples):
                continue
            if split == "train" and not kept:
                raise UserError(f"tasks.{name}.train: every item is also in dev or a test set.")
            where = "a test set" if split == "dev" else "dev or a test set"
            count = len(examples) - len(kept)
            self.warnings.append(
                f"{count:,} {split} item(s) are also in {where}, and are left out."
            )
            self.replace_split(split, {index: examples[index] for index in kept})
            if not kept:  # dev was the test set again, so it is cut from train
                del self.splits[split]
        borrowed = without_copies(config.kind, self.borrowed, held_out)
        if len(borrowed) < len(self.borrowed):
            self.warnings.append(
                f"{len(self.borrowed) - len(borrowed):,} item(s) of the other training files are "
                "in dev or test, and are left out of training."
            )
        return self._replace(borrowed=borrowed)


def keeps_copies(config: TaskConfig) -> bool:
    """Whether the task keeps its published split, with any dev or test items that train has."""
    return config.keep_copies or bool(config.benchmark)


def read_files(name: str, config: TaskConfig) -> GivenSplits:
    """Read the user's files. If the test labels are hidden, dev is the test set, as in GLUE."""
    given = _read_splits(name, config)
    is_paired = are_pairs(f"tasks.{name}", config, given.splits["train"])
    if is_paired:
        for split, examples in given.splits.items():
            given.splits[split] = as_pairs(examples)
        given.borrowed[:] = as_pairs(given.borrowed)
    if is_paired and not config.pairs:
        given.warnings.append("Each text is read as a pair. If it is one, set `pairs: false`.")
    _merge_annotators(config, given)
    if config.keep_copies:
        return given
    train = given.splits["train"] + given.borrowed
    tests = (read_more_test(name, test, config, train, []) for test in config.more_tests)
    return given._replace(further=list(itertools.chain(*tests)))


def _merge_annotators(config: TaskConfig, given: GivenSplits) -> None:
    for split, examples in given.splits.items():
        others = given.borrowed if split == "train" else []
        merged = merge_annotators(config.kind, [examples, others] if others else [examples])
        if len(merged) == len(examples) + len(others):
            continue
        given.warnings.append(
            f"{len(examples) + len(others) - len(merged):,} {split} item(s) repeat a text without "
            "labels, as each annotator's export does, and are merged with it."
        )
        others[:] = [example for index, example in merged.items() if index >= len(examples)]
        given.replace_split(split, {n: merged[n] for n in merged if n < len(examples)})


def _read_splits(name: str, config: TaskConfig) -> GivenSplits:
    given = GivenSplits({}, {}, [], [])
    first, *others = config.train_files
    given.splits["train"], given.starts["train"] = _read(first, config, given, config.columns)
    for path in others:
        examples, _ = _with_columns_or_defaults(
            config, functools.partial(_read, path, config, given)
        )
        given.borrowed.extend(examples)
    known = {label for one in (*given.splits["train"], *given.borrowed) for label in one.labels}
    for split, path in (("dev", config.dev), ("test", config.test)):
        if not path:
            continue
        found = _read_held_out(path, config, config.columns, known, given.warnings)
        if not isinstance(found, str):
            given.splits[split] = found
            given.starts[split] = _starts_in(path, config, found) if config.folds else []
        elif config.folds:
            given.warnings.append(f"{path} is left out of the folds: {found}.")
        else:
            return _without_test(name, config, given, split, f"{path} cannot be scored: {found}.")
    return given


def read_named(name: str, config: TaskConfig, copies: Path | None) -> GivenSplits:
    """Read a named benchmark.

    If a dev set or folds will be cut from sentences, the original files are read too, because TFDS
    does not keep where the documents start.
    """
    from tasks.data.builders import read_benchmark  # TFDS is slow to import

    benchmark = benchmark_named(name, config.kind)
    given = GivenSplits(read_benchmark(name, copies, config.kind), {}, [], [])
    if config.kind.labels_words and (config.folds or "dev" not in given.splits):
        for split, parts in benchmark.files.items():
            paths = (benchmark.path(file, copies) for file in parts)
            records = [
                record
                for path in paths
                if path.exists()  # the first release kept none of its downloads
                for record in read_labelled(path, config.kind, benchmark.columns, WarningCounts())
            ]
            given.starts[split] = _starts(records, given.splits[split])
    return given


def read_more_test(
    name: str, test: str, config: TaskConfig, train: Sequence[Example], warnings: list[str]
) -> list[Example]:
    """Read one of the task's `more_tests`."""
    key = f"tasks.{name}.more_tests.{test}"
    path = config.more_tests[test]
    known = {label for example in train for label in example.labels}
    examples = _with_columns_or_defaults(
        config, lambda columns: _read_held_out(path, config, columns, known, warnings)
    )
    if isinstance(examples, str):
        raise UserError(f"{key}: {path} cannot be scored: {examples}.")
    if not config.kind.labels_words and len(train[0].inputs) == 2:
        return as_pairs(examples)
    return examples


def _with_columns_or_defaults(config: TaskConfig, read: Callable[[Columns], T]) -> T:
    """Call `read` with the task's `columns` and, if that fails, with the default names.

    A further file may come from elsewhere, and be laid out differently from the task's first.
    """
    try:
        return read(config.columns)
    except UserError:
        with contextlib.suppress(UserError):
            if config.columns != Columns():
                return read(Columns())
        raise


def _read(
    path: Path, config: TaskConfig, given: GivenSplits, columns: Columns
) -> tuple[list[Example], list[int]]:
    tally = WarningCounts()
    records = without_blanked(read_labelled(path, config.kind, columns, tally), tally)
    examples = examples_of(path, records, config.kind, config.labels, tally)
    given.warnings.extend(tally.warnings())
    return examples, _starts(records, examples)


def _read_held_out(
    path: Path, config: TaskConfig, columns: Columns, known: Collection[str], warnings: list[str]
) -> list[Example] | str:
    tally = WarningCounts()
    found = read_held_out(path, config.kind, columns, config.labels, known, tally)
    warnings += [] if isinstance(found, str) else tally.warnings()
    return found


def _starts_in(path: Path, config: TaskConfig, examples: list[Example]) -> list[int]:
    return _starts(read_labelled(path, config.kind, config.columns, WarningCounts()), examples)


def _starts(records: list[Record], examples: list[Example]) -> list[int]:
    """The indices of the examples that start a document.

    Records are matched to examples by their words, since a record without labels gives no example.
    """
    if not any(record.fields.get("starts_document") for record in records):
        return []
    starts, place = [], 0
    for record in records:
        if record.fields.get("starts_document"):
            starts.append(place)
        words = tuple(map(plain, record.fields["text"]))
        is_kept = place < len(examples) and examples[place].inputs == words
        place += is_kept or len(records) == len(examples)
    return starts


def _without_test(
    name: str, config: TaskConfig, given: GivenSplits, split: str, problem: str
) -> GivenSplits:
    """Use dev in place of a test set whose labels are hidden, or say what the user can do."""
    if split == "dev":
        raise UserError(
            f"tasks.{name}.dev: {problem} Remove `dev`, and a tenth of train takes its place."
        )
    form = config.test and unnamed_form(config.test, config.kind)
    flags = f"--file {config.test} --from {form}" if form else f"--file {config.test}"
    labelling = f"`bert-flax predict CONFIG SYSTEM {name} {flags}` labels it after the run."
    if "dev" not in given.splits:
        raise UserError(
            f"tasks.{name}.test: {problem} Name the published dev set as `dev`, and that is "
            "reported. If there is none, move a part of the training file to a file of its "
            f"own, and name that as `test`. Either way, {labelling}"
        )
    given.splits["test"] = given.splits.pop("dev")
    given.warnings.append(
        f"{problem} The scores called test will be those on {config.dev}, and a tenth of train "
        f"serves as dev. {labelling}"
    )
    return given._replace(note=NOTE)
