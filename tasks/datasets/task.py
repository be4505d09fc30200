"""A task: its three splits, stored once so that every system sees the same."""

import dataclasses
import functools
import logging
import textwrap
from collections.abc import Iterator
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, WithJsonSchema, model_validator

from bert_flax import files
from bert_flax.errors import UserError, suggestion
from bert_flax.files import Path
from bert_flax.settings import Settings, UserPath, refusal, unrecorded
from tasks.datasets.catalogue import BENCHMARKS
from tasks.datasets.checks import check_splits, findings
from tasks.datasets.columns import Columns
from tasks.datasets.example import Example, Kind
from tasks.datasets.jsonl import write_jsonl
from tasks.datasets.read import read_examples
from tasks.datasets.stored import read_stored

log = logging.getLogger(__name__)

VERSION = 1
SPLITS = ("train", "dev", "test")
_DEV_SHARE = 0.1

LabelName = Annotated[
    str, Field(coerce_numbers_to_str=True), WithJsonSchema({"type": ["string", "integer"]})
]


class TaskConfig(Settings):
    benchmark: str | None = None
    """Instead of a kind and files: `bhtc`, `bec`, `ud-basque`, `eiec`, `nerc-id` or `qnli`."""
    kind: Kind
    """`classification` (micro and macro F1), `tagging` (accuracy) or `entities` (chunk F1)."""
    train: UserPath | None = unrecorded(None)
    """A task file. It is required without `benchmark`, as is `test`."""
    dev: UserPath | None = unrecorded(None)
    """What settings and epochs are chosen on. Without it, a tenth of `train` is set aside."""
    test: UserPath | None = unrecorded(None)
    """What is reported."""
    columns: Columns = Columns()
    labels: tuple[LabelName, ...] = ()
    """The names of labels that the files give as numbers, from 0."""
    note: str | None = unrecorded(None)
    """What a reader of this task's scores should know. It is shown wherever they are."""

    @model_validator(mode="before")
    @classmethod
    def _known_benchmark(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and "benchmark" in given):
            return given
        if (name := str(given["benchmark"]).lower().replace("_", "-")) not in BENCHMARKS:
            raise refusal("benchmark", f"there is none called that. {suggestion(name, BENCHMARKS)}")
        kind = BENCHMARKS[name].kind
        for key in (*SPLITS, "columns", "labels", "kind"):
            if key in given and given[key] != kind:
                raise refusal(key, "a named benchmark brings its own; remove this or `benchmark`")
        return {**given, "benchmark": name, "kind": kind}

    @model_validator(mode="after")
    def _has_data(self) -> Self:
        for split in () if self.benchmark else ("train", "test"):
            if not getattr(self, split):
                raise refusal(split, "this key is required")
        if self.test and self.test in (self.train, self.dev):
            raise refusal("test", "this file is also trained on, or chosen on")
        if self.columns.text_pair and self.kind != "classification":
            raise refusal("columns.text_pair", "only `classification` takes pairs")
        return self

    def paths(self) -> dict[str, Path]:
        return {split: path for split in SPLITS if (path := getattr(self, split))}


@dataclasses.dataclass(frozen=True)
class Task:
    name: str
    kind: Kind
    train: list[Example]
    dev: list[Example]
    test: list[Example]

    @classmethod
    def read(cls, name: str, config: TaskConfig, data_dir: Path | None = None) -> Self:
        """From the user's files, or from a named benchmark's."""
        if config.benchmark:
            from tasks.datasets.builders import read_benchmark

            splits = read_benchmark(config.benchmark, data_dir)
        else:
            splits = {
                split: read_examples(path, config.kind, config.columns, config.labels)
                for split, path in config.paths().items()
            }
        check_splits(name, config.kind, splits, declared=config.labels)
        if "dev" not in splits:
            splits["train"], splits["dev"] = _carve(name, splits["train"])
        task = cls(name, config.kind, **splits)
        if len(task.labels) < 2:
            raise UserError(f"{config.train}: training has only one label, `{task.labels[0]}`.")
        return task

    @classmethod
    def open(cls, folder: Path) -> Self:
        """From what `save` wrote."""
        kind = files.read_json(folder / "task.json", version=VERSION)["kind"]
        return cls(folder.name, kind, *(read_stored(folder / f"{s}.jsonl", kind) for s in SPLITS))

    def save(self, folder: Path) -> None:
        for split in SPLITS:
            write_jsonl(folder / f"{split}.jsonl", self.kind, getattr(self, split))
        files.write_json(folder / "task.json", {"kind": self.kind}, version=VERSION)

    @functools.cached_property
    def labels(self) -> list[str]:
        """Those that a system can learn, and so predict."""
        return sorted({label for example in self.train for label in example.labels})

    def numbered_labels(self) -> Iterator[int]:
        """Every label of `train`, in order, as its place in `labels`."""
        index = {label: number for number, label in enumerate(self.labels)}
        return (index[label] for example in self.train for label in example.labels)

    @property
    def has_pairs(self) -> bool:
        return self.kind == "classification" and len(self.train[0].inputs) == 2

    def log_findings(self) -> None:
        """What a user should know before any system is fitted."""
        sizes = ", ".join(f"{len(getattr(self, split)):,} {split}" for split in SPLITS)
        labels = textwrap.shorten(", ".join(self.labels), 100, placeholder=" …")
        log.info("tasks.%s: %s items; %d labels: %s", self.name, sizes, len(self.labels), labels)
        for finding in findings({split: getattr(self, split) for split in SPLITS}):
            log.warning("tasks.%s: %s", self.name, finding)


def _carve(name: str, examples: list[Example]) -> tuple[list[Example], list[Example]]:
    if len(examples) < 2:
        raise UserError(f"tasks.{name}.train: one example is too few to set any aside for dev.")
    order = np.random.default_rng(0).permutation(len(examples))
    dev = set(order[: max(1, round(_DEV_SHARE * len(examples)))].tolist())
    return [e for i, e in enumerate(examples) if i not in dev], [examples[i] for i in sorted(dev)]
