"""A task: its three splits, stored once so that every system sees the same."""

import dataclasses
import functools
import logging
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, Self

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.datasets import splitting
from tasks.datasets.checks import check_splits, findings
from tasks.datasets.jsonl import write_jsonl
from tasks.datasets.stored import read_stored
from tasks.datasets.task_config import SPLITS as SPLITS
from tasks.datasets.task_config import TaskConfig as TaskConfig
from tasks.datasets.task_files import Source, read_files, read_named
from tasks.kinds import Kind, kind_named
from tasks.labels.example import Example

log = logging.getLogger(__name__)

VERSION = 1
SHORTEST_EPOCH = 2000  # in items, on a subset of a training set that has so many

_FOLDS_NOTE = (
    "Cross-validated in {} folds: each item is labelled by a model that was trained on the other "
    "folds, and the scores are of all items together."
)
_STORED = ("note", "dev_cut", "borrowed", "whole_size", "folds", "documents")  # unless empty


@dataclasses.dataclass(frozen=True)
class Task:
    """If it has `folds`, `test` is every item, and only its variants may be scored on their own."""

    name: str
    kind: Kind
    train: list[Example]
    dev: list[Example]
    test: list[Example]
    note: str | None = None  # what a reader of the scores must know of these splits
    dev_cut: str | None = None  # "documents" or "blocks", if dev was cut from train in that way
    borrowed: int = 0  # the last so many of `train` are from the other training files
    whole_size: int = 0  # of the training set that `train` is a subset of, if it is one
    folds: tuple[int, ...] = ()  # of each test item, from 1
    documents: tuple[int | None, ...] = ()  # of each test item, if there are folds
    # What was noticed in reading the user's files. It is not stored.
    warnings: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    is_scattered: bool = dataclasses.field(default=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", kind_named(str(self.kind)))  # it may be given by name

    @classmethod
    def read(cls, name: str, config: TaskConfig, data_dir: Path | None = None) -> Self:
        """From the user's files, or from a named benchmark's."""
        if config.benchmark:
            source = read_named(config.benchmark, config, data_dir)
        else:
            source = read_files(name, config)
        splits, borrowed = source.splits, source.borrowed
        if not config.folds:  # there, each fold does this for itself
            held_out = [*splits.get("dev", ()), *splits["test"]]
            borrowed = [borrowed[place] for place in _apart_from(config.kind, held_out, borrowed)]
            if copies := len(source.borrowed) - len(borrowed):
                source.warnings.append(
                    f"{copies:,} item(s) of the other training files are in dev or test, and are "
                    "left out of training."
                )
        given = splits | ({"train": splits["train"] + borrowed} if borrowed else {})
        check_splits(name, config.kind, given, declared=config.labels)
        task = cls(name, config.kind, [], [], [], source.note, warnings=tuple(source.warnings))
        if config.folds:
            task = task._cross_validated(source, config.folds)
        elif "dev" in splits:
            train, dev, test = (given[split] for split in SPLITS)
            task = dataclasses.replace(task, train=train, dev=dev, test=test)
            task = dataclasses.replace(task, borrowed=len(borrowed))
        else:
            documents = None if config.scatters_dev else source.documents("train")
            task = dataclasses.replace(task, test=splits["test"])
            task = task._with_dev_cut(splits["train"], documents, borrowed)
        task._check_labels(str(config.benchmark or config.train_files[0]))
        return task

    @classmethod
    def open(cls, folder: Path) -> Self:
        """From what `save` wrote."""
        stored = files.read_json(folder / "task.json", version=VERSION)
        kind = kind_named(stored["kind"])
        train, dev, test = (read_stored(folder / f"{split}.jsonl", kind) for split in SPLITS)
        others: dict[str, Any] = {key: stored[key] for key in _STORED if key in stored}
        others |= {key: tuple(value) for key, value in others.items() if isinstance(value, list)}
        return cls(folder.name, kind, train, dev, test, **others)

    def save(self, folder: Path) -> None:
        for split in SPLITS:
            write_jsonl(folder / f"{split}.jsonl", self.kind, getattr(self, split))
        others = {key: value for key in _STORED if (value := getattr(self, key))}
        files.write_json(folder / "task.json", {"kind": self.kind.name, **others}, version=VERSION)

    def variant(self, name: str, size: int | None, fold: int | None) -> Self:
        """One of its folds, or itself, with only `size` items of its own training set."""
        task = self._fold(fold) if fold else self
        if size:
            if size > (count := len(task.train) - task.borrowed):
                where = f" in fold {fold}" if fold else ""
                raise UserError(
                    f"tasks.{self.name}.train_sizes: {size} is more than the {count:,} training "
                    f"items{where}. The curve ends with all of them in any case."
                )
            kept = sorted(splitting.subset_order(task.kind, task.train[:count])[:size])
            subset = [task.train[place] for place in kept] + task.train[count:]
            task = dataclasses.replace(task, train=subset, whole_size=len(task.train))
        task._check_labels(f"tasks.{name}")
        return dataclasses.replace(task, name=name)

    def repeated(self) -> Self:
        """For a network, which a few epochs of a small subset would leave untrained."""
        if self.repeats == 1:
            return self
        return dataclasses.replace(self, train=self.train * self.repeats, whole_size=0)

    @property
    def repeats(self) -> int:
        """How often a network sees each item of `train` in an epoch."""
        return max(1, round(min(self.whole_size, SHORTEST_EPOCH) / max(1, len(self.train))))

    @functools.cached_property
    def labels(self) -> list[str]:
        """The classes that a system can learn, and so predict."""
        return sorted(self.kind.classes(self.train))

    def numbered_labels(self) -> Iterator[int]:
        """Every label of `train`, in order, as its place in `labels`."""
        index = {label: number for number, label in enumerate(self.labels)}
        return (index[label] for example in self.train for label in example.labels)

    @property
    def has_pairs(self) -> bool:
        return not self.kind.labels_words and len(self.train[0].inputs) == 2

    def log_findings(self) -> None:
        """What a user should know before any system is fitted."""
        splits = {split: getattr(self, split) for split in SPLITS}
        sizes = ", ".join(f"{len(splits[split]):,} {split}" for split in SPLITS) + " items"
        if self.folds:
            splits, sizes = {"train": self.test}, f"{len(self.test):,} items"
            sizes += f" in {max(self.folds)} folds"
        sizes += f" ({self.borrowed:,} from other training files)" if self.borrowed else ""
        labels = textwrap.shorten(", ".join(self.labels), 100, placeholder=" …")
        classes = f"; {len(self.labels)} labels: {labels}" if self.labels else ""
        log.info("tasks.%s: %s%s", self.name, sizes, classes)
        for finding in (*self.warnings, *findings(self.kind, splits), *self._strange_labels()):
            log.warning("tasks.%s: %s", self.name, finding)

    def _strange_labels(self) -> Iterator[str]:
        count = len(self.train) - self.borrowed
        ours, theirs = map(self.kind.classes, (self.train[:count] + self.dev, self.train[count:]))
        if strange := sorted(theirs - ours):
            shown = ", ".join(strange[:10])
            yield f"the other training files have labels that the first lacks: {shown}"

    def _check_labels(self, where: str) -> None:
        if len(labels := {label for example in self.train for label in example.labels}) < 2:
            found = f"only one label, `{min(labels)}`" if labels else "no labels"
            raise UserError(f"{where}: training has {found}.")

    def _with_dev_cut(
        self, examples: list[Example], documents: splitting.Documents | None, others: list[Example]
    ) -> Self:
        """Without `documents`, dev is scattered. `others` are only trained on."""
        if len(examples) < 2:
            raise UserError(
                f"tasks.{self.name}.train: one example is too few to set any aside for dev."
            )
        if documents is None:
            places, cut = splitting.scattered_dev(len(examples)), None
        else:
            places, cut = splitting.contiguous_dev(self.kind, examples, documents)
        dev = [examples[place] for place in sorted(places)]
        others = [others[place] for place in _apart_from(self.kind, dev, others)]
        train = [example for place, example in enumerate(examples) if place not in places] + others
        return dataclasses.replace(
            self, train=train, dev=dev, dev_cut=cut, borrowed=len(others), is_scattered=not cut
        )

    def _cross_validated(self, source: Source, count: int) -> Self:
        """Its own `train` and `dev` are for the model that is kept, which learns from all folds."""
        present = [split for split in SPLITS if split in source.splits]
        examples = [example for split in present for example in source.splits[split]]
        documents, warnings = source.documents(*present), self.warnings
        if None not in documents and (found := len(set(documents))) < count:
            warnings += (f"{found} documents are too few for {count} folds, so they are cut.",)
            documents = [None] * len(examples)
        folds = splitting.folds_of(self.kind, examples, documents, count)
        if len(set(folds)) < count or len(examples) - max(map(folds.count, set(folds))) < 2:
            raise UserError(f"tasks.{self.name}.folds: there are too few items for {count} folds.")
        task = dataclasses.replace(
            self,
            test=examples,
            note=_FOLDS_NOTE.format(count),
            folds=tuple(folds),
            documents=tuple(documents) if set(documents) != {None} else (),
            warnings=warnings,
        )
        return task._with_dev_cut(examples, documents, source.borrowed)

    def _fold(self, number: int) -> Self:
        """Two documents may share a sentence, so duplicates are also taken out of training."""
        test = [one for one, fold in zip(self.test, self.folds, strict=True) if fold == number]
        places = _apart_from(self.kind, test, self.test)
        documents = [self.documents[place] if self.documents else None for place in places]
        others = self.train[len(self.train) - self.borrowed :]
        others = [others[place] for place in _apart_from(self.kind, test, others)]
        task = dataclasses.replace(self, test=test, note=None, folds=(), documents=())
        return task._with_dev_cut([self.test[place] for place in places], documents, others)


def _apart_from(kind: Kind, held_out: Sequence[Example], examples: Sequence[Example]) -> list[int]:
    """The places of the `examples` that are no duplicates of those held out."""
    identity = functools.partial(splitting.identity, kind)
    taken = set(map(identity, held_out)) if examples else set()
    return [place for place, example in enumerate(examples) if identity(example) not in taken]
