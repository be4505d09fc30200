"""A task's three splits, which are stored once so that every system gets the same data."""

import dataclasses
import functools
import logging
import textwrap
from collections.abc import Iterator
from typing import Any, Self

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.data import agreement, splitting
from tasks.data.config import SPLITS, TaskConfig
from tasks.data.splitting import check_splits, copies_in, findings, non_copies, without_copies
from tasks.data.stored import read_stored, write_jsonl
from tasks.data.task_files import GivenSplits, keeps_copies, read_files, read_named
from tasks.kinds import Kind, kind_named
from tasks.kinds.context import InContext, run_lengths, with_neighbours
from tasks.kinds.example import Example, PartialLabels
from tasks.kinds.styles import styles_of, typed_copies

log = logging.getLogger(__name__)

VERSION = 2  # from version 2 on, it may have a segmenter
SHORTEST_EPOCH = 2000  # in items; a smaller subset of a training set is repeated up to this

_FOLDS_NOTE = (
    "Cross-validated in {} folds: each item is labelled by a model that was trained on the other "
    "folds, and the scores are of all items together."
)
# These are stored if they are not empty.
_STORED = (
    *("note", "dev_cut", "borrowed", "whole_size", "folds", "documents", "segmenter"),
    *("styles", "cross_fits", "agreement"),
)
_SMALL_DEV = 80  # items
_MOST_CROSS_FITTED = 2000  # a larger training set costs too much to fit again, and can spare a dev


@dataclasses.dataclass(frozen=True)
class Task:
    """A task's examples, split into train, dev and test.

    With `folds`, `test` holds every item, and `train` overlaps it. Scores must then come from the
    single folds, which `variant` gives.
    """

    name: str
    kind: Kind
    train: list[Example]
    dev: list[Example]
    test: list[Example]
    note: str | None = None  # what a reader of the scores must know of these splits
    dev_cut: str | None = None  # "documents" or "blocks", if dev was cut from train in that way
    borrowed: int = 0  # how many items at the end of `train` are from further training files
    whole_size: int = 0  # of the training set that `train` is a subset of, if it is one
    folds: tuple[int, ...] = ()  # of each test item, from 1
    documents: tuple[int | None, ...] = ()  # of each test item, if there are folds
    # If its files give raw texts: what cut those of dev and test, as JSON.
    segmenter: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    styles: tuple[str, ...] = ()  # of typing, in which it is also trained and scored
    cross_fits: bool = False  # whether dev is too small to choose or calibrate by
    agreement: str | None = dataclasses.field(default=None, compare=False)  # of its annotators
    disagreements: str = dataclasses.field(default="", compare=False, repr=False)  # as CSV
    # What was noticed in reading the user's files. It is not stored.
    warnings: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    # So that equal tasks have the same neighbours for each sentence, and mark the same types.
    _runs: list[list[Any]] = dataclasses.field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", kind_named(str(self.kind)))  # it may be given by name
        object.__setattr__(self, "_runs", [])
        for split in SPLITS:  # a sentence forgets any neighbour that has gone to another split
            examples = getattr(self, split)
            self._runs.append(run_lengths([example.inputs for example in examples]))
            if any(isinstance(example.inputs, InContext) for example in examples):
                object.__setattr__(self, split, with_neighbours(examples, self._runs[-1]))
        self._runs.append([getattr(labels, "annotated", None) for _, labels in self.train])

    @classmethod
    def read(cls, name: str, config: TaskConfig, data_dir: Path | None = None) -> Self:
        """Read a task from the user's files or a named benchmark's, and cut any missing splits."""
        if config.benchmark:
            given = read_named(config.benchmark, config, data_dir)
        else:
            given = read_files(name, config)
        given.keep_order(config)
        splits = given.splits | {"train": given.splits.get("train", []) + given.borrowed}
        check_splits(name, config.kind, splits, declared=config.labels)
        if not config.folds:  # with folds, `_fold` removes the copies of each fold
            given.remove_copies(name, config)
        task = cls(name, config.kind, [], [], [], given.note, warnings=tuple(given.warnings))
        if config.folds:
            task = task._cross_validated(given, config.folds, config.keep_copies)
        elif "dev" in given.splits:
            train, dev, test = (given.splits[split] for split in SPLITS)
            task = dataclasses.replace(
                task, train=train + given.borrowed, dev=dev, test=test, borrowed=len(given.borrowed)
            )
        else:
            documents = None if config.dev_cut == "scattered" else given.documents("train")
            task = dataclasses.replace(task, test=given.splits["test"])
            task = task._with_dev_cut(
                given.splits["train"], documents, given.borrowed, keeps_copies(config)
            )
        task._check_labels(str(config.benchmark or config.train_files[0]))
        is_small = len(task.dev) < _SMALL_DEV and len(task.train) <= _MOST_CROSS_FITTED
        summary, table = given.agreement or (None, "")
        return dataclasses.replace(
            task,
            styles=styles_of(task.train) if config.augment else (),
            cross_fits=config.cross_fit and is_small,
            agreement=summary,
            disagreements=table,
        )

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Read the task that `save` wrote to `folder`."""
        stored = files.read_json(folder / "task.json", version=VERSION)
        kind = kind_named(stored["kind"])
        train, dev, test = (read_stored(folder / f"{split}.jsonl", kind) for split in SPLITS)
        others: dict[str, Any] = {key: stored[key] for key in _STORED if key in stored}
        others |= {key: tuple(value) for key, value in others.items() if isinstance(value, list)}
        return cls(folder.name, kind, train, dev, test, **others)

    def save(self, folder: Path) -> None:
        for split in SPLITS:
            write_jsonl(folder / f"{split}.jsonl", self.kind, getattr(self, split))
        if self.disagreements:
            files.write(folder / agreement.FILE, f"\ufeff{self.disagreements}")
        others = {key: value for key in _STORED if (value := getattr(self, key))}
        # Without a segmenter it has the bytes of version 1, so a rebuilt task leaves its fits done.
        version = VERSION if self.segmenter else 1
        files.write_json(folder / "task.json", {"kind": self.kind.name, **others}, version=version)

    def variant(
        self, name: str, size: int | None, fold: int | None, keep_copies: bool = False
    ) -> Self:
        """The task under a new `name`, limited to one `fold` and to `size` training items.

        Either limit may be None. Items from further training files are all kept, and do not count
        towards `size`.
        """
        task = self._fold(fold, keep_copies) if fold else self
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
        return dataclasses.replace(task, name=name, agreement=None, disagreements="")

    def augmented(self) -> Self:
        """The task with copies of some training items in its `styles`."""
        return dataclasses.replace(self, train=self.train + self.typed) if self.styles else self

    @functools.cached_property
    def typed(self) -> list[Example]:
        return typed_copies(self.kind, self.train, self.styles)

    def repeated(self) -> Self:
        """The task with `train` repeated, if that is a small subset of the training set.

        A few epochs of a small subset would be too few steps to train a network.
        """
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
        """Every label of `train`, in order, as its index in `labels`."""
        index = {label: number for number, label in enumerate(self.labels)}
        return (index[label] for example in self.train for label in example.labels)

    @functools.cached_property
    def copies(self) -> list[int]:
        """The indices of the test items that are also trained on, as in some published splits."""
        return [] if self.folds else copies_in(self.kind, self.test, self.train)

    @property
    def has_pairs(self) -> bool:
        return not self.kind.labels_words and len(self.train[0].inputs) == 2

    def log_findings(self) -> None:
        """Log the sizes of the splits, and warn of anything doubtful in them."""
        splits = {split: getattr(self, split) for split in SPLITS}
        sizes = ", ".join(f"{len(splits[split]):,} {split}" for split in SPLITS) + " items"
        if self.folds:
            splits = {"train": self.test}
            sizes = f"{len(self.test):,} items in {max(self.folds)} folds"
        sizes += f" ({self.borrowed:,} from other training files)" if self.borrowed else ""
        labels = textwrap.shorten(", ".join(self.labels), 100, placeholder=" …")
        classes = f"; {len(self.labels)} labels: {labels}" if self.labels else ""
        log.info("tasks.%s: %s%s", self.name, sizes, classes)
        if self.agreement:
            log.warning("tasks.%s: %s", self.name, self.agreement)
        for finding in (*self.warnings, *findings(self.kind, splits), *self._strange_labels()):
            log.warning("tasks.%s: %s", self.name, finding)

    def _strange_labels(self) -> Iterator[str]:
        count = len(self.train) - self.borrowed
        ours, theirs = map(self.kind.classes, (self.train[:count] + self.dev, self.train[count:]))
        is_declared = any(isinstance(labels, PartialLabels) for _, labels in self.train)
        unmarked = sorted({name.removeprefix("B-") for name in ours - theirs if name[:2] != "I-"})
        if unmarked and self.borrowed and self.kind.may_be_partial and not is_declared:
            yield (
                f"the other training files never mark {', '.join(unmarked[:10])}. If nobody "
                "looked for those, give each as {path: FILE, annotated: [ITS, TYPES]}."
            )
        if strange := sorted(theirs - ours):
            shown = ", ".join(strange[:10])
            yield f"the other training files have labels that the first lacks: {shown}"

    def _check_labels(self, where: str) -> None:
        if len(labels := {label for example in self.train for label in example.labels}) < 2:
            problem = f"only one label, `{min(labels)}`" if labels else "no labels"
            raise UserError(f"{where}: training has {problem}.")

    def _with_dev_cut(
        self,
        examples: list[Example],
        documents: splitting.Documents | None,
        others: list[Example],
        keep_copies: bool,
    ) -> Self:
        """The task with `examples` divided into train and dev.

        Dev is drawn at random if `documents` is None. `others` are the items of further training
        files, which go to train. Copies of dev items do not, but for the task's own with
        `keep_copies`.
        """
        if len(examples) < 2:
            raise UserError(
                f"tasks.{self.name}.train: one example is too few to set any aside for dev."
            )
        if documents is None:
            places = splitting.scattered_dev(len(examples))
            cut = None
        else:
            places, cut = splitting.contiguous_dev(self.kind, examples, documents)
        if any(isinstance(labels, PartialLabels) for _, labels in others):
            places = splitting.with_every_class(self.kind, examples, places)
        dev = [examples[place] for place in sorted(places)]
        train = [example for place, example in enumerate(examples) if place not in places]
        if not keep_copies:
            train = without_copies(self.kind, train, dev)
        others = without_copies(self.kind, others, dev)
        return dataclasses.replace(
            self, train=train + others, dev=dev, dev_cut=cut, borrowed=len(others)
        )

    def _cross_validated(self, given: GivenSplits, count: int, keep_copies: bool) -> Self:
        """The task with all its items in `test`, each assigned to one of `count` folds.

        `train` and `dev` are cut from all the items too. They are for the final model, which is the
        one that is kept, and the only one that further test sets score.
        """
        present = [split for split in SPLITS if split in given.splits]
        examples = [example for split in present for example in given.splits[split]]
        documents = given.documents(*present)
        warnings = self.warnings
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
        places = non_copies(self.kind, examples, given.further)
        return task._with_dev_cut(
            [examples[place] for place in places],
            [documents[place] for place in places],
            without_copies(self.kind, given.borrowed, given.further),
            keep_copies,
        )

    def _fold(self, number: int, keep_copies: bool) -> Self:
        """The task that tests on one fold and trains on the others.

        Copies of the fold's items are left out of training, since two documents may share a
        sentence.
        """
        test = [item for item, fold in zip(self.test, self.folds, strict=True) if fold == number]
        places = non_copies(self.kind, self.test, test)
        documents = [self.documents[place] if self.documents else None for place in places]
        examples = [self.test[place] for place in places]
        others = without_copies(self.kind, self.train[len(self.train) - self.borrowed :], test)
        task = dataclasses.replace(self, test=test, note=None, folds=(), documents=())
        return task._with_dev_cut(examples, documents, others, keep_copies)
