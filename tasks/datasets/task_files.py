"""Reading the files that a task's config names."""

import contextlib
import functools
import itertools
import unicodedata
from collections.abc import Callable, Collection
from typing import NamedTuple, TypeVar

from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.datasets import hidden
from tasks.datasets.catalogue import benchmark_named
from tasks.datasets.columns import Columns
from tasks.datasets.forms.dispatch import read_labelled
from tasks.datasets.read import examples_of
from tasks.datasets.task_config import TaskConfig
from tasks.labels.example import Example
from tasks.labels.records import Record, WarningCounts

T = TypeVar("T")


class Source(NamedTuple):
    """A task as it is given, before any split is cut."""

    splits: dict[str, list[Example]]
    starts: dict[str, list[int]]  # by split: the items that start a document
    borrowed: list[Example]  # from the training files after the first
    warnings: list[str]
    note: str | None = None

    def documents(self, *splits: str) -> list[int | None]:
        """A number for each item of these splits, or None if its file marks no documents."""
        numbers: list[int | None] = []
        for split in splits:
            size, starts = len(self.splits[split]), set(self.starts.get(split, ())) - {0}
            counted = itertools.accumulate((n in starts for n in range(size)), initial=len(numbers))
            numbers += list(counted)[1:] if starts else [None] * size
        return numbers


def read_files(name: str, config: TaskConfig) -> Source:
    """As in GLUE, dev stands in for a hidden test set."""
    source = Source({}, {}, [], [])
    first, *others = config.train_files
    source.splits["train"], source.starts["train"] = _read(first, config, source, config.columns)
    for path in others:
        examples, _ = _with_either(config, functools.partial(_read, path, config, source))
        source.borrowed.extend(examples)
    known = {label for one in (*source.splits["train"], *source.borrowed) for label in one.labels}
    for split, path in (("dev", config.dev), ("test", config.test)):
        if not path:
            continue
        found = _read_held_out(path, config, config.columns, known, source.warnings)
        if not isinstance(found, str):
            source.splits[split] = found
            source.starts[split] = _starts_in(path, config, found) if config.folds else []
        elif config.folds:
            source.warnings.append(f"{path} is left out of the folds: {found}.")
        else:
            return _without_test(name, config, source, split, f"{path} cannot be scored: {found}.")
    return source


def read_named(name: str, config: TaskConfig, copies: Path | None) -> Source:
    """A benchmark. Where its splits are cut, its files say where the documents start."""
    from tasks.datasets.builders import read_benchmark  # TFDS is slow to import

    benchmark = benchmark_named(name, config.kind)
    source = Source(read_benchmark(name, copies, config.kind), {}, [], [])
    if config.kind.labels_words and (config.folds or "dev" not in source.splits):
        for split, parts in benchmark.files.items():
            paths = (benchmark.path(file, copies) for file in parts)
            records = [
                record
                for path in paths
                if path.exists()  # the first release kept none of its downloads
                for record in read_labelled(path, config.kind, benchmark.columns, WarningCounts())
            ]
            source.starts[split] = _starts(records, source.splits[split])
    return source


def read_more_test(
    key: str, path: Path, config: TaskConfig, known: Collection[str], warnings: list[str]
) -> list[Example]:
    found = _with_either(config, lambda one: _read_held_out(path, config, one, known, warnings))
    if isinstance(found, str):
        raise UserError(f"{key}: {path} cannot be scored: {found}.")
    return found


def _with_either(config: TaskConfig, read: Callable[[Columns], T]) -> T:
    """A file from elsewhere may have the usual columns, where the task's own files do not."""
    try:
        return read(config.columns)
    except UserError:
        with contextlib.suppress(UserError):
            if config.columns != Columns():
                return read(Columns())
        raise


def _read(
    path: Path, config: TaskConfig, source: Source, columns: Columns
) -> tuple[list[Example], list[int]]:
    tally = WarningCounts()
    records = read_labelled(path, config.kind, columns, tally)
    examples = examples_of(path, records, config.kind, config.labels, tally)
    source.warnings.extend(tally.warnings())
    return examples, _starts(records, examples)


def _read_held_out(
    path: Path, config: TaskConfig, columns: Columns, known: Collection[str], warnings: list[str]
) -> list[Example] | str:
    tally = WarningCounts()
    found = hidden.read_held_out(path, config.kind, columns, config.labels, known, tally)
    warnings += [] if isinstance(found, str) else tally.warnings()
    return found


def _starts_in(path: Path, config: TaskConfig, examples: list[Example]) -> list[int]:
    return _starts(read_labelled(path, config.kind, config.columns, WarningCounts()), examples)


def _starts(records: list[Record], examples: list[Example]) -> list[int]:
    """The examples that start a document. Records without labels have no example."""
    if not any(record.fields.get("starts_document") for record in records):
        return []
    starts, place = [], 0
    for record in records:
        if record.fields.get("starts_document"):
            starts.append(place)
        words = tuple(unicodedata.normalize("NFC", word) for word in record.fields["text"])
        is_kept = place < len(examples) and examples[place].inputs == words
        place += is_kept or len(records) == len(examples)
    return starts


def _without_test(
    name: str, config: TaskConfig, source: Source, split: str, problem: str
) -> Source:
    if split == "dev":
        raise UserError(
            f"tasks.{name}.dev: {problem} Remove `dev`, and a tenth of train takes its place."
        )
    labelling = (
        f"`bert-flax predict CONFIG SYSTEM {name} --file {config.test}` labels it after the run."
    )
    if "dev" not in source.splits:
        raise UserError(
            f"tasks.{name}.test: {problem} Name the published dev set as `dev`, and that is "
            "reported. If there is none, move a part of the training file to a file of its "
            f"own, and name that as `test`. Either way, {labelling}"
        )
    source.splits["test"] = source.splits.pop("dev")
    source.warnings.append(
        f"{problem} The scores called test will be those on {config.dev}, and a tenth of train "
        f"serves as dev. {labelling}"
    )
    return source._replace(note=hidden.NOTE)
