"""An entry of `tasks`: where a task's data is, and what is done with it."""

import math
import statistics
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field, WithJsonSchema, model_validator

from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.settings import (
    Internal,
    Name,
    Settings,
    UserPath,
    listed,
    refusal,
    resolve,
    unrecorded,
)
from tasks.data.catalogue import benchmark_named
from tasks.data.fields import Columns
from tasks.kinds import KINDS, Kind, Problem, kind_named
from tasks.kinds.example import Example, split_pair

SPLITS = ("train", "dev", "test")


def _one_or_several(given: Any) -> Path | tuple[Path, ...]:
    if not (paths := tuple(map(resolve, listed(given)))):
        raise ValueError("expected a path, or a list of them")
    return paths if len(paths) > 1 else paths[0]


UserPaths = Annotated[
    Path | tuple[Path, ...],
    pydantic.PlainValidator(_one_or_several),
    WithJsonSchema({"type": ["string", "array"], "items": {"type": ["string", "object"]}}),
]
Sizes = Annotated[tuple[Annotated[int, Field(ge=2)], ...], pydantic.BeforeValidator(listed)]
LabelName = Annotated[
    str, Field(coerce_numbers_to_str=True), WithJsonSchema({"type": ["string", "integer"]})
]
# A config names the kind, and is checked against the names in the table.
KindName = Annotated[
    Kind,
    pydantic.GetPydanticSchema(lambda _, handler: handler(Literal[*KINDS])),
    pydantic.AfterValidator(kind_named),
    pydantic.PlainSerializer(lambda kind: kind.name),
]


class _TrainFile(Settings):
    path: UserPath
    annotated: Annotated[tuple[LabelName, ...], pydantic.BeforeValidator(listed)] = ()


class TaskConfig(Settings):
    benchmark: str | None = None
    """Instead of a kind and files: [a benchmark](tasks.md#benchmarks), as `bhtc`, `ud:wo_wtb`
    or `sib200:wol_Latn`."""
    kind: KindName
    """The kind decides how the files are read and [scored](tasks.md#kinds-and-scores)."""
    train: UserPaths | None = unrecorded(None)
    """A task file, or [a list](tasks.md#experiments) with the task's own
    first. One that marks only some types is `{path: FILE, annotated: [PER, LOC]}`."""
    annotated: Internal[dict[UserPath, tuple[str, ...]]] = unrecorded({})
    dev: UserPath | None = unrecorded(None)
    """What settings and epochs are chosen on. Without it, a tenth of `train` is set aside."""
    dev_cut: Literal["blocks", "scattered"] = "blocks"
    """[How that tenth is chosen](tasks.md#splits). `blocks` takes whole
    documents or neighbouring items, and `scattered` single items at random."""
    test: UserPath | None = unrecorded(None)
    """What is reported. If its labels are hidden, `dev` is reported in its place. Without it or
    `folds`, a fifth of `train` is set aside."""
    names: UserPath | None = unrecorded(None)
    """For entities: a table of [names and their types](loop.md#names), which override the model in
    `predict` and in bundles."""
    augment: bool = True
    """Also train and score on text [as people type it](loop.md#text-as-people-type-it): in lower
    case, in capitals and without its marks."""
    cross_fit: bool = True
    """If dev has under 80 items, [score the training items too](loop.md#few-labels), with three
    more fits."""
    columns: Columns = Columns()
    labels: tuple[LabelName, ...] = ()
    """The names of labels that the files give as numbers, from 0."""
    pairs: bool | None = None
    """Whether each text is [a pair in one cell](tasks.md#task-files), as with a line
    break between two sentences. It is asked for if the training file looks so."""
    keep_copies: bool = False
    """Train also on [items that are in dev or a test set](tasks.md#splits),
    to keep a published split. A named benchmark always does."""
    more_tests: dict[Name, UserPath] = unrecorded({})
    """Further test files, each under a name. The same fitted models are scored on them."""
    train_sizes: Sizes = unrecorded(())
    """Every system is also fitted on so many training items, for a learning curve."""
    folds: int | None = Field(None, ge=2, le=100)
    """Cross-validate: the splits are pooled, and every item is tested once."""
    title: str | None = unrecorded(None, min_length=1)
    """Its name in the report's tables and plots."""
    note: str | None = unrecorded(None)
    """What a reader of this task's scores should know. It is shown wherever they are."""
    keeps_order: Internal[bool] = True  # whether its splits record which sentences are neighbours

    @model_validator(mode="before")
    @classmethod
    def _known_benchmark(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and "benchmark" in given):
            return given
        try:
            benchmark = benchmark_named(str(given["benchmark"]))
        except UserError as error:
            raise refusal("benchmark", str(error)) from None
        kind = str(given.get("kind", benchmark.kind_name))
        is_its_kind = kind in (benchmark.kind_name, *benchmark.other_kinds)
        for key in (*SPLITS, "columns", "labels", *(() if is_its_kind else ("kind",))):
            if key in given:
                raise refusal(key, "a named benchmark brings its own; remove this or `benchmark`")
        if "train" not in benchmark.files and not given.get("folds"):
            raise refusal(
                "benchmark",
                f"`{benchmark.name}` has no training set. With `folds: 5`, each fifth of it is "
                "labelled by a model that was trained on the rest",
            )
        return {**given, "benchmark": benchmark.name, "kind": kind}

    @model_validator(mode="before")
    @classmethod
    def _partly_annotated(cls, given: Any) -> Any:
        """The files that mark the most types come first, since dev is cut from the first."""
        entries = listed(given.get("train")) if isinstance(given, dict) else []
        if not any(isinstance(entry, dict) for entry in entries):
            return given
        try:
            files = [
                _TrainFile.model_validate(entry if isinstance(entry, dict) else {"path": entry})
                for entry in entries
            ]
        except pydantic.ValidationError:
            raise refusal("train", "expected a path, or {path: FILE, annotated: [PER]}") from None
        files.sort(key=lambda file: -len(set(file.annotated)) or -math.inf)
        annotated = {file.path: file.annotated for file in files if file.annotated}
        return given | {"train": [file.path for file in files], "annotated": annotated}

    @model_validator(mode="after")
    def _can_score_every_type(self) -> Self:
        if self.names and not self.kind.inner_tag("type"):
            raise refusal("names", "this is for `kind: entities`")
        if not self.annotated:
            return self
        if not self.kind.may_be_partial:
            raise refusal("train", "`annotated` is for entities and multilabel")
        types = set().union(*self.annotated.values())
        is_cut = self.folds or not (self.dev and self.test)
        if is_cut and types != set(self.annotated.get(self.train_files[0], types)):
            raise refusal(
                "train", "no file marks every type, so give `dev` and `test` files that do"
            )
        return self

    @model_validator(mode="after")
    def _has_data(self) -> Self:
        if not (self.benchmark or self.train):
            raise refusal("train", "this key is required")
        if len(set(self.train_files)) < len(self.train_files):
            raise refusal("train", "a file is listed twice")
        tests = {f"more_tests.{name}": path for name, path in self.more_tests.items()}
        for key, path in {"test": self.test, **tests}.items():
            if path and path in (*self.train_files, self.dev):
                raise refusal(key, "this file is also trained on, or used as dev")
            if self.folds and key != "test" and path == self.test:
                raise refusal(key, "with `folds`, this file is also trained on")
        for name in set(SPLITS).intersection(self.more_tests):
            raise refusal(f"more_tests.{name}", "this is the name of a split: choose another")
        if self.folds and self.dev_cut == "scattered":
            raise refusal("dev_cut", "with `folds`, dev is always cut in blocks")
        if self.columns.text_pair and self.kind.labels_words:
            raise refusal(
                "columns.text_pair", f"`{self.kind.name}` labels words, and takes no pairs"
            )
        if self.labels and not self.kind.has_classes:
            raise refusal("labels", f"`{self.kind.name}` has numbers, which take no names")
        return self

    def recorded(self) -> dict[str, Any]:
        settings = super().recorded()
        if self.kind.problem is not Problem.TAGS:
            del settings["keeps_order"]
        return settings

    @property
    def has_order(self) -> bool:
        return self.keeps_order and self.kind.problem is Problem.TAGS

    @property
    def train_files(self) -> tuple[Path, ...]:
        """The training files. Dev and folds are cut only from the first."""
        return tuple(listed(self.train or ()))

    def own_train(self, data_dir: Path | None) -> list[Path]:
        """The local paths of the first training file, or of the parts of a benchmark's."""
        if not self.benchmark:
            return list(self.train_files[:1])
        benchmark = benchmark_named(self.benchmark)
        parts = benchmark.files.get("train") or benchmark.files["test"]
        return [benchmark.path(file, data_dir) for file in parts]

    def paths(self) -> dict[str, Path]:
        """The files of the splits, under `train`, `train.1` and so on, `dev` and `test`."""
        train = {}
        for number, path in enumerate(self.train_files):
            key = f"train.{number}" if number else "train"
            if path in self.annotated:  # in the key, so that a change makes the task stale
                key += f" (annotated: {', '.join(sorted(self.annotated[path]))})"
            train[key] = path
        return train | {split: path for split in SPLITS[1:] if (path := getattr(self, split))}


_BODY_TO_TITLE = 3  # a second part that is so much longer is the text under a title


def are_pairs(key: str, config: TaskConfig, train: Sequence[Example]) -> bool:
    """Whether the texts are to be split. Numbers for two sentences are their similarity."""
    kind = config.kind
    if kind.labels_words or not kind.takes_raw_text or len(train[0].inputs) == 2:
        return False
    parts = (split_pair(example.inputs[0]) for example in train)
    ratios = [len(pair[1]) / len(pair[0]) for pair in parts if len(pair) == 2]
    if config.pairs and not ratios:
        raise UserError(f"{key}.pairs: no text has a line break or a tab between two parts.")
    if config.pairs is not None:
        return config.pairs
    if 2 * len(ratios) <= len(train):
        return False
    has_titles = statistics.median(ratios) > _BODY_TO_TITLE
    if kind.has_classes and has_titles:
        return False
    if kind.has_classes or has_titles or len(ratios) < len(train):
        raise UserError(
            f"{key}: {len(ratios):,} of its {len(train):,} texts have two parts, with a line "
            "break, a tab or a mark between them. Give the task `pairs: true` if each is a pair of "
            "texts, or else `pairs: false`."
        )
    return True


def as_pairs(examples: Sequence[Example]) -> list[Example]:
    """The examples with each single text split in two, if it has two parts."""
    return [
        Example(split_pair(inputs[0]) if len(inputs) == 1 else inputs, labels)
        for inputs, labels in examples
    ]
