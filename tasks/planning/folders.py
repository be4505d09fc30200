"""`--task NAME=PATH`: which files are train, dev and test, and of what kind."""

import collections
import logging
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import pydantic

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.settings import Name, resolve
from tasks.data.catalogue import Benchmark, basque_benchmarks, benchmark_named
from tasks.data.fields import Columns
from tasks.data.read import examples_of, read_labelled
from tasks.data.task import SPLITS, Task, TaskConfig
from tasks.kinds import KINDS, Kind, kind_named
from tasks.kinds.example import ColumnsError, Example, WarningCounts
from tasks.kinds.tagging import Tagging

log = logging.getLogger(__name__)

# The words in a file's name that tell its split. CoNLL's dev set is called testa.
_SPLIT_OF = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "devel", "development", "val", "valid", "validation", "testa"), "dev"),
    **dict.fromkeys(("test", "testing", "testb"), "test"),
}
_ENTITIES = KINDS["entities"]
_TAGGING = KINDS["tagging"]
_CLASSES = KINDS["classification"]
_SEVERAL = KINDS["multilabel"]
_NUMBERS = KINDS["regression"]
FOLDS = 5
_FOLDS_BELOW = 1500  # items. A fifth of fewer would be too small a test set
_FEWEST_TRAINED = 100  # a benchmark with fewer training items is cross-validated

Attempt = list[Example] | UserError  # the outcome of reading a file as one kind of task


class TaskFolder(NamedTuple):
    name: str
    kind: Kind | None
    path: Path
    benchmark: Benchmark | None = None  # if no file has that name

    def flag(self, kind: Kind) -> str:
        return f"`--task {self.name}:{kind}=PATH`"

    def refusal(self, problem: str, *causes: Attempt) -> UserError:
        """`causes` are the readings whose errors `problem` quotes."""
        is_of_columns = any(isinstance(cause, ColumnsError) for cause in causes)
        return (ColumnsError if is_of_columns else UserError)(f"--task {self.name}: {problem}")

    def ambiguity(self, problem: str, *kinds: Kind) -> UserError:
        return self.refusal(
            f"{problem} Say which it is, with {' or '.join(map(self.flag, kinds))}."
        )


def read_flags(flags: Sequence[str]) -> list[TaskFolder]:
    folders: dict[str, TaskFolder] = {}
    for flag in flags:
        label, _, path = flag.partition("=")
        name, _, kind = label.partition(":")
        if not path:
            raise UserError(
                f"--task {flag}: expected NAME=PATH or NAME=BENCHMARK, as in ner=data/ner."
            )
        if name.lower() in folders:
            raise UserError(f"--task: two tasks are called `{name}`.")
        try:
            pydantic.TypeAdapter(Name).validate_python(name)
            folder = TaskFolder(name, kind_named(kind.lower()) if kind else None, resolve(path))
        except pydantic.ValidationError:
            raise UserError(f"--task {flag}: a name has letters, digits, -, _ and +.") from None
        except ValueError as error:
            raise UserError(f"--task {flag}: {error}.") from None
        folders[name.lower()] = folder._replace(benchmark=_benchmark(folder, path))
    return list(folders.values())


def _benchmark(folder: TaskFolder, name: str) -> Benchmark | None:
    is_named = re.fullmatch(r"\w+:[\w-]+", name) or name.lower() in basque_benchmarks()
    if not is_named or folder.path.exists():
        return None
    try:
        return benchmark_named(name, folder.kind)
    except UserError as error:
        raise folder.refusal(f"`{name}` is no file, and as a benchmark, {error}") from None


def benchmark_entry(benchmark: Benchmark) -> dict[str, Any]:
    entry: dict[str, Any] = {"benchmark": benchmark.name}
    if benchmark.kind_name in benchmark.other_kinds:
        entry["kind"] = benchmark.kind_name
    train = benchmark.sizes.get("train", _FEWEST_TRAINED)
    if "train" not in benchmark.files or train < _FEWEST_TRAINED:
        entry["folds"] = FOLDS
    return entry


def read_task(folder: TaskFolder) -> tuple[dict[str, Any], Task]:
    """The task's entry in the config, and the task as a run will read it."""
    if folder.benchmark:
        named = benchmark_entry(folder.benchmark)
        return named, Task.read(folder.name, TaskConfig.model_validate(named))
    paths = _splits(folder)
    try:
        kind = folder.kind or _kind(folder, paths["train"])
        entry: dict[str, Any] = {"kind": kind.name}
        entry |= {split: os.fspath(path) for split, path in paths.items()}
        if "test" not in paths:
            items = read_labelled(paths["train"], kind, Columns(), WarningCounts())
            entry |= {"folds": FOLDS} if len(items) < _FOLDS_BELOW else {}
        task = Task.read(folder.name, TaskConfig.model_validate(entry))
    except ColumnsError as error:
        raise UserError(
            f"{error} `init` has no flag for `columns`: change the file, or leave this task out "
            "and add it to the config afterwards."
        ) from None
    log.info("tasks.%s: the kind is %s", folder.name, kind)
    task.log_findings()
    return entry, task


def _splits(folder: TaskFolder) -> dict[str, Path]:
    if not folder.path.exists():
        raise folder.refusal(f"{folder.path} does not exist.")
    if not folder.path.is_dir():
        return {"train": folder.path}
    by_split = collections.defaultdict(list)
    for path in files.files_under(folder.path):
        name = files.relative(path, folder.path)
        if path.name.startswith("~$") or path.name.endswith("~") or re.search(r"(^|/)\.", name):
            continue  # an editor's lock or backup
        words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
        splits = {_SPLIT_OF[word] for word in words if word in _SPLIT_OF}
        if len(splits) > 1:
            both = " or ".join(split for split in SPLITS if split in splits)
            raise folder.refusal(f"by its name, {path} could be {both}. Rename it.")
        for split in splits:
            by_split[split].append(name)
    for split, names in by_split.items():
        if len(names) > 1:
            raise folder.refusal(
                f"both {names[0]} and {names[1]} in {folder.path} could be the {split} set. Keep "
                "one of them there, or join them."
            )
    if "test" not in by_split and "dev" in by_split:
        by_split["test"] = by_split.pop("dev")
        log.warning(
            "tasks.%s: there is no test file, so %s is the test set, and a tenth of train is dev.",
            folder.name,
            by_split["test"][0],
        )
    if "train" not in by_split:
        raise folder.refusal(
            f"no file in {folder.path} has `train` in its name. Name one labelled file, or a "
            "folder with files such as train.tsv, dev.tsv and test.tsv."
        )
    paths = {split: folder.path / by_split[split][0] for split in SPLITS if split in by_split}
    for path in paths.values():
        if not files.size(path):
            raise folder.refusal(f"{path} is empty.")
    return paths


def _kind(folder: TaskFolder, path: Path) -> Kind:
    if _has_trees(path):
        remedy = f"For parts of speech alone, give {folder.flag(_TAGGING)}."
        log.info("tasks.%s: %s has trees. %s", folder.name, path, remedy)
        return KINDS["treebank"]
    if isinstance(_try_reading(path, KINDS["span_pair"]), list):
        return KINDS["span_pair"]
    entities = _try_reading(path, _ENTITIES)
    tags = _try_reading(path, _TAGGING)
    if _are_sentences(entities) or _are_sentences(tags):
        return _word_kind(folder, path, entities, tags)
    classes = _try_reading(path, _CLASSES)
    several = _try_reading(path, _SEVERAL)
    numbers = _try_reading(path, _NUMBERS)
    has_several = isinstance(several, list) and any(len(item.labels) > 1 for item in several)
    if isinstance(numbers, list):
        values = {float(example.labels[0]) for example in numbers}
        if isinstance(classes, UserError) or not all(value.is_integer() for value in values):
            return _NUMBERS
        if len(values) > 2 and not has_several:
            problem = f"the labels in {path} are whole numbers, and are taken as classes."
            remedy = f"If they are amounts, give {folder.flag(_NUMBERS)}."
            log.warning("tasks.%s: %s %s", folder.name, problem, remedy)
    if isinstance(classes, UserError):
        if has_several:
            return _SEVERAL
        if isinstance(tags, list) or tags.args == classes.args:  # the same fault is told once
            raise classes
        problem = f"read as labelled texts, {classes} Read as tagged words, {tags}"
        raise folder.refusal(problem, classes, tags)
    if has_several:
        problem = f"the items of {path} could have one label each, or several."
        raise folder.ambiguity(problem, _CLASSES, _SEVERAL)
    if all(" " not in item.inputs[0] and _ENTITIES.recognises(item.labels[0]) for item in classes):
        if isinstance(entities, UserError):
            raise entities
        raise folder.refusal(f"{path} has tagged words, but no empty line between its sentences.")
    return _CLASSES


def _has_trees(path: Path) -> bool:
    """Malformed trees count too, so that reading the task reports their line."""
    try:
        return bool(read_labelled(path, KINDS["treebank"], Columns(), WarningCounts()))
    except UserError:
        return False


def _word_kind(folder: TaskFolder, path: Path, entities: Attempt, tags: Attempt) -> Kind:
    if isinstance(entities, list):
        others = _TAGGING.classes(tags) if isinstance(tags, list) else set()
        if not all(map(_ENTITIES.recognises, others)) and _differ(tags, entities):
            problem = f"{path} has both entities and other tags."
            raise folder.ambiguity(problem, _ENTITIES, _TAGGING)
        return _ENTITIES
    assert isinstance(tags, list)
    labels = [label for example in tags for label in example.labels]
    if 2 * sum(map(_ENTITIES.recognises, labels)) > len(labels):
        remedy = f"If these are not entity tags, give {folder.flag(_TAGGING)}."
        raise folder.refusal(f"{entities} {remedy}", entities)
    if all(label.isdecimal() for label in labels):
        raise folder.refusal(
            f"the tags in {path} are numbers, which do not show whether they mark entities. "
            f"Write their names, such as B-PER, or give {folder.flag(_TAGGING)}."
        )
    return _TAGGING


def _differ(tags: Attempt, entities: list[Example]) -> bool:
    """Whether the two readings are of different labels. Spans of characters suit either kind."""
    return isinstance(tags, list) and any(
        Tagging().from_iob2(as_entities.labels) != as_tags.labels
        for as_entities, as_tags in zip(entities, tags, strict=False)
    )


def _are_sentences(attempt: Attempt) -> bool:
    """A table of texts and labels also reads as one long sentence, whose words are the texts."""
    if isinstance(attempt, UserError):
        return False
    words = [word for example in attempt for word in example.inputs]
    phrases = sum((" " in word.strip() and len(word) > 15) or len(word) > 30 for word in words)
    return 1 < len(attempt) < len(words) and 4 * phrases < len(words)


def _try_reading(path: Path, kind: Kind) -> Attempt:
    warnings = WarningCounts()
    try:
        return examples_of(path, read_labelled(path, kind, Columns(), warnings), kind, (), warnings)
    except UserError as error:
        return error
