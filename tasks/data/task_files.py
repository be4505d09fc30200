"""Reading the files that a task's config names."""

import collections
import contextlib
import dataclasses
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from bert_flax.errors import UserError, suggestion
from bert_flax.files import Path
from bert_flax.settings import listed
from tasks.data.agreement import Agreement
from tasks.data.catalogue import benchmark_named
from tasks.data.config import TaskConfig, are_pairs, as_pairs
from tasks.data.fields import Columns, without_blanked
from tasks.data.read import examples_of, read_labelled
from tasks.data.splitting import identity, merge_annotators, non_copies, stable_test, without_copies
from tasks.data.unlabelled import named_form, read_items
from tasks.kinds import Kind
from tasks.kinds.context import with_neighbours
from tasks.kinds.example import Example, Labels, NoLabels, PartialLabels, Record, WarningCounts
from tasks.kinds.naming import is_missing, is_placeholder
from tasks.kinds.spans import SpanWords

NOTE = (
    "The test set's labels are hidden, so these scores are on the published dev set. Settings and "
    "epochs were chosen on a tenth of train."
)
_SET_ASIDE = "There is no test file, so about a fifth of the labelled items is set aside for that."


class _Contents(NamedTuple):
    examples: list[Example]
    documents: list[int]  # of each example
    outvoted: list[Example]  # other annotations of the same texts


class _Hidden(Exception):
    """A dev or test set cannot be scored. The message says why, as in "it has no labels"."""


def _read(
    path: Path, config: TaskConfig, columns: Columns, warnings: list[str], known: set[str] | None
) -> _Contents:
    """For a dev or test set, whose labels may be hidden, `known` has those of the training set."""
    kind = config.kind
    tally = WarningCounts()
    try:
        kept = without_blanked(read_labelled(path, kind, columns, tally), tally)
        kept = kept if known is None else _without_placeholders(kept, config, known, tally)
        examples = examples_of(path, kept, kind, config.labels, tally)
    except NoLabels as error:
        spellings = {*(known or ()), *map(str, range(len(config.labels)))}
        if known is None or _has_labels_elsewhere(kind, error.rows, spellings):
            raise
        try:
            items = list(read_items(path, kind, columns, spellings, unnamed_form(path, kind)))
        except UserError:
            raise error from None
        if not items:
            raise UserError(f"{path} has no examples.") from None
        raise _Hidden("it has no labels") from None
    labels = _labels(examples)
    if known is not None and len(labels) < 2:
        label = min(labels, default="")
        if not label or kind.is_filler(label) or (label not in known and len(examples) > 1):
            raise _Hidden(f"every label is `{label[:40]}`" if label else "it has no labels")
    warnings += tally.warnings()
    others = [
        Record(where, fields | {"label": label})
        for where, fields in kept
        for label in fields.get("outvoted", ())
        if label or not kind.fewest_labels or kind.labels_words
    ]
    outvoted = examples_of(path, others, kind, config.labels, WarningCounts()) if others else []
    return _Contents(examples, _documents(kept, examples), outvoted)


def _read_further(
    path: Path, config: TaskConfig, warnings: list[str], known: set[str] | None
) -> _Contents:
    """A further file may come from elsewhere, and have the default names of columns."""
    try:
        return _read(path, config, config.columns, warnings, known)
    except UserError:
        with contextlib.suppress(UserError):
            if config.columns != Columns():
                return _read(path, config, Columns(), warnings, known)
        raise


def _documents(records: list[Record], examples: list[Example]) -> list[int]:
    """Only the files of words mark documents, and there each record gives one example."""
    if len(records) != len(examples):
        return [0] * len(examples)
    runs = itertools.groupby(fields.get("document") for _, fields in records)
    return [number for number, (_, run) in enumerate(runs) for _ in run]


def _in_order(config: TaskConfig, examples: list[Example], documents: list[int]) -> list[Example]:
    """Let each sentence know its neighbours. A raw text is a document by itself."""
    if not config.has_order or any(isinstance(words, SpanWords) for words, _ in examples):
        return examples
    return with_neighbours(examples, collections.Counter(documents).values())


def _labels(examples: Iterable[Example]) -> set[str]:
    return {label for example in examples for label in example.labels}


def unnamed_form(path: Path, kind: Kind) -> str | None:
    """The form of a task file that `predict` would take for plain text, going by its name."""
    return "conll" if kind.labels_words and named_form(path, None) == "text" else None


def _without_placeholders(
    records: list[Record], config: TaskConfig, known: set[str], tally: WarningCounts
) -> list[Record]:
    """The records that have a real label.

    Some sets hide the labels of single items, such as those on which the annotators disagreed.
    """
    values = (fields.get("label") for _, fields in records)
    written = [[] if is_missing(v) else [str(label).strip() for label in listed(v)] for v in values]
    labels = set().union(*written)
    if labels and all(map(is_placeholder, labels)) and not labels <= known:
        raise _Hidden(f"every label is `{min(labels)}`")
    known = {label.removesuffix(".0") for label in (*known, *config.labels)}
    kept = []
    for record, own in zip(records, written, strict=True):
        if own and all(config.kind.is_placeholder(x.removesuffix(".0"), known) for x in own):
            tally.add(f"item(s) have `{own[0]}` for a label, and are left out", record.where)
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
        matches = [value for value in values if value in labels or kind.recognises(value)]
        is_index = len(set(matches)) == len(matches) > 1 and all(map(str.isdecimal, matches))
        if 2 * len(matches) > len(rows) and not is_index:
            return True
    return False


@dataclasses.dataclass
class GivenSplits:
    """A task's examples as its files give them, before any split is cut."""

    splits: dict[str, list[Example]]
    marks: dict[str, list[int]]  # by split: each item's document, as its file counts them
    borrowed: list[Example]  # from the training files after the first
    warnings: list[str]
    note: str | None = None
    further: Sequence[Example] = ()  # the items of `more_tests`, if training has to avoid them
    outvoted: Sequence[Example] = ()
    agreement: Agreement | None = None

    def documents(self, *splits: str) -> list[int | None]:
        """The document number of each item of these splits, or None if its file marks none."""
        numbers: list[int | None] = []
        for split in splits:
            marks = self.marks[split]
            ranks = {mark: rank for rank, mark in enumerate(sorted(set(marks)), len(numbers))}
            numbers += [ranks[mark] if len(ranks) > 1 else None for mark in marks]
        return numbers

    def keep_order(self, config: TaskConfig) -> None:
        for split, examples in self.splits.items():
            self.splits[split] = _in_order(config, examples, self.marks[split])

    def take(self, split: str, indices: Sequence[int], source: str) -> None:
        """Make a split of these items of the split `source`."""
        self.splits[split] = [self.splits[source][index] for index in indices]
        self.marks[split] = [self.marks[source][index] for index in indices]

    def remove_copies(self, name: str, config: TaskConfig) -> None:
        """Leave test items out of dev, and dev and test items out of training."""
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
            count = f"{len(examples) - len(kept):,}"
            self.warnings.append(f"{count} {split} item(s) are also in {where}, and are left out.")
            self.take(split, kept, split)
            if not kept:  # dev was the test set again, so it is cut from train
                del self.splits[split]
        borrowed = without_copies(config.kind, self.borrowed, held_out)
        self.keep_borrowed(borrowed, "are in dev or test, and are left out of training")

    def keep_borrowed(self, kept: list[Example], why_not_others: str) -> None:
        if count := len(self.borrowed) - len(kept):
            self.warnings.append(f"{count:,} item(s) of the other training files {why_not_others}.")
        self.borrowed = kept


def keeps_copies(config: TaskConfig) -> bool:
    """Whether the task keeps its published split, with any dev or test items that train has."""
    return config.keep_copies or bool(config.benchmark)


def read_files(name: str, config: TaskConfig) -> GivenSplits:
    """Read the user's files. If the test labels are hidden, dev is the test set, as in GLUE."""
    given = _read_splits(name, config)
    if are_pairs(f"tasks.{name}", config, given.splits["train"]):
        for examples in (*given.splits.values(), given.borrowed):
            examples[:] = as_pairs(examples)
        if not config.pairs:
            given.warnings.append("Each text is read as a pair. If it is one, set `pairs: false`.")
    _merge_annotators(config, given)
    _compare_annotations(config, given)
    if not (config.test or config.folds):
        _cut_test(name, config, given)
    if not config.keep_copies:
        train = given.splits["train"] + given.borrowed
        tests = (read_more_test(name, test, config, train, []) for test in config.more_tests)
        given.further = list(itertools.chain(*tests))
    return given


def _merge_annotators(config: TaskConfig, given: GivenSplits) -> None:
    for split, examples in given.splits.items():
        others = given.borrowed if split == "train" else []
        merged = merge_annotators(config.kind, [*examples, *others])
        if len(merged) == len(examples) + len(others):
            continue
        given.warnings.append(
            f"{len(examples) + len(others) - len(merged):,} {split} item(s) repeat a text without "
            "labels, as each annotator's export does, and are merged with it."
        )
        others[:] = [example for index, example in merged.items() if index >= len(examples)]
        examples[:] = [merged.get(index, example) for index, example in enumerate(examples)]
        given.take(split, [index for index in merged if index < len(examples)], split)


def _compare_annotations(config: TaskConfig, given: GivenSplits) -> None:
    """Compare the annotations of each text. If two training files have it, the first counts."""
    whole = [item for item in given.borrowed if not isinstance(item.labels, PartialLabels)]
    train = given.splits["train"]
    firsts = {identity(config.kind, inputs): labels for inputs, labels in train}
    borrowed = [
        example
        for example in given.borrowed
        if _adds_to(firsts.get(identity(config.kind, example.inputs)), example.labels)
    ]
    repeated = len(borrowed) < len(given.borrowed)
    given.keep_borrowed(borrowed, "are also in the first, whose labels count")
    held_out = [item for split in ("dev", "test") for item in given.splits.get(split, ())]
    annotations = [*train, *whole, *without_copies(config.kind, held_out, train), *given.outvoted]
    agreement = Agreement.of(config.kind, annotations)
    if agreement and (agreement.table or given.outvoted or repeated):  # not merely repeats
        given.agreement = agreement


def _adds_to(first: Labels | None, later: Labels) -> bool:
    """Whether the first file lacks a text, or did not mark all the types that a later one does."""
    if not isinstance(first, PartialLabels):
        return first is None
    return not isinstance(later, PartialLabels) or not set(later.annotated) <= set(first.annotated)


def _cut_test(name: str, config: TaskConfig, given: GivenSplits) -> None:
    examples = given.splits["train"]
    places = stable_test(config.kind, examples, given.documents("train"))
    if not 1 < len(places) < len(examples) / 2:
        raise UserError(
            f"tasks.{name}: too few items or documents to set a test set aside. Give a `test` "
            "file, or `folds: 5`."
        )
    given.take("test", sorted(places), "train")
    given.take("train", sorted(set(range(len(examples))) - places), "train")
    given.note = _SET_ASIDE


def _partial(config: TaskConfig, contents: Mapping[Path, _Contents]) -> None:
    """Mark the examples of the files that leave some type unmarked."""
    kind = config.kind
    marked = {
        path: {span[2] for _, labels in file.examples for span in kind.spans(labels)}
        for path, file in contents.items()
    }
    types = set().union(*marked.values())
    for path, annotated in config.annotated.items():
        for name in sorted(set(annotated) - types):
            raise UserError(f"{path}: `annotated` has `{name}`. {suggestion(name, types)}")
        for name in sorted(marked[path].difference(annotated)):
            raise UserError(f"{path} marks `{name}`, which its `annotated` does not list.")
        if types - set(annotated):
            examples = contents[path].examples
            examples[:] = [PartialLabels.of(example, sorted(annotated)) for example in examples]


def _read_splits(name: str, config: TaskConfig) -> GivenSplits:
    given = GivenSplits({}, {}, [], [])
    first, *others = config.train_files
    contents = {first: _read(first, config, config.columns, given.warnings, None)}
    contents |= {path: _read_further(path, config, given.warnings, None) for path in others}
    if config.annotated:
        _partial(config, contents)
    given.splits["train"], given.marks["train"], _ = contents[first]
    for path in others:
        given.borrowed += _in_order(config, contents[path].examples, contents[path].documents)
    known = _labels(given.splits["train"] + given.borrowed)
    for split in ("dev", "test"):
        try:
            if path := getattr(config, split):
                contents[path] = _read(path, config, config.columns, given.warnings, known)
                given.splits[split], given.marks[split], _ = contents[path]
        except _Hidden as why:
            if config.folds:
                given.warnings.append(f"{path} is left out of the folds: {why}.")
            else:
                _test_on_dev(name, config, given, split, f"{path} cannot be scored: {why}.")
    given.outvoted = [example for file in contents.values() for example in file.outvoted]
    return given


def read_named(name: str, config: TaskConfig, copies: Path | None) -> GivenSplits:
    """Read a named benchmark.

    If its items are sentences, the original files are read too, because TFDS does not keep where
    the documents start.
    """
    from tasks.data.builders import read_benchmark  # TFDS is slow to import

    benchmark = benchmark_named(name, config.kind)
    given = GivenSplits(read_benchmark(name, copies, config.kind), {}, [], [])
    for split, parts in benchmark.files.items():
        paths = (benchmark.path(file, copies) for file in parts if config.kind.labels_words)
        records = [
            record
            for path in paths
            if path.exists()  # the first release kept none of its downloads
            for record in read_labelled(path, config.kind, benchmark.columns, WarningCounts())
        ]
        given.marks[split] = _documents(records, given.splits[split])
    return given


def read_more_test(
    name: str, test: str, config: TaskConfig, train: Sequence[Example], warnings: list[str]
) -> list[Example]:
    path = config.more_tests[test]
    try:
        examples = _in_order(config, *_read_further(path, config, warnings, _labels(train))[:2])
    except _Hidden as why:
        key = f"tasks.{name}.more_tests.{test}"
        raise UserError(f"{key}: {path} cannot be scored: {why}.") from None
    has_pairs = not config.kind.labels_words and len(train[0].inputs) == 2
    return as_pairs(examples) if has_pairs else examples


def _test_on_dev(
    name: str, config: TaskConfig, given: GivenSplits, split: str, problem: str
) -> None:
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
    given.marks["test"] = given.marks.pop("dev")
    given.warnings.append(
        f"{problem} The scores called test will be those on {config.dev}, and a tenth of train "
        f"serves as dev. {labelling}"
    )
    given.note = NOTE
