"""A named benchmark: its files, its licence and citation, and its published scores."""

import collections
import csv
import dataclasses
import functools
import tomllib
from importlib import resources
from typing import Any, NamedTuple, Self

from bert_flax import files
from bert_flax.files import Path
from tasks.data.fields import Columns
from tasks.kinds import Kind, kind_named
from tasks.kinds.kind import Scores

GITHUB = "https://raw.githubusercontent.com"


class File(NamedTuple):
    name: str
    sha256: str | None = None  # without it, only the release in the address fixes the content


class Source(NamedTuple):
    """Where published scores come from."""

    name: str  # as in prose: "Agerri et al. (2020)"
    note: str  # a sentence on how its scores were made
    reference: str = ""  # a key of references.bib


class Published(NamedTuple):
    """Someone else's test scores. Two sources may each have a row for one system."""

    system: str
    scores: Scores
    source: Source
    differs: str = ""  # how their data is not this benchmark's


class Suite(NamedTuple):
    """Benchmarks that are reported together. Its score is the plain mean of its tasks."""

    title: str
    tasks: dict[str, tuple[str, ...]]  # each is the mean of these benchmarks' headline scores
    published: tuple[Published, ...]  # by the names in `tasks`, and `Mean` where the source has it


@dataclasses.dataclass(frozen=True)
class Benchmark:
    name: str  # as a config gives it
    title: str  # as a paper's table gives it
    language: str  # an ISO 639 code, with a script if the benchmark names one
    kind_name: str
    address: str
    folder: str  # under `data_dir`
    files: dict[str, tuple[File, ...]]  # each split's parts, in order
    licence: str
    citation: str
    references: tuple[str, ...]  # keys of references.bib
    columns: Columns = dataclasses.field(default_factory=Columns)
    other_kinds: tuple[str, ...] = ()  # that a task may ask for instead
    sizes: dict[str, int] = dataclasses.field(default_factory=dict)  # in items, where known
    rows: tuple[Published, ...] = ()
    suite: Suite | None = None
    on_hub: tuple[str, str] | None = None  # the Hugging Face data set, and its name for this part
    has_text: bool = True  # a few treebanks may publish only their annotation

    @property
    def kind(self) -> Kind:
        return kind_named(self.kind_name)

    def by_kind(self) -> dict[str, Self]:
        """A copy of the benchmark for each kind of task that it can be read as."""
        names = (self.kind_name, *self.other_kinds)
        return {name: dataclasses.replace(self, kind_name=name) for name in names}

    @property
    def published_rows(self) -> tuple[Published, ...]:
        """The published rows that have the headline score of this kind of task."""
        return tuple(row for row in self.rows if self.kind.headlines[0] in row.scores)

    @property
    def cache_name(self) -> str:
        """The name of its TFDS config, and so of its folder in the user's cache."""
        name = self.name.replace(":", ".")
        return f"{name}.{self.kind_name}" if self.kind_name in self.other_kinds else name

    def path(self, file: File, data_dir: Path | None) -> Path:
        """The local path of one of its files.

        Downloads are laid out as `data_dir` is, so their folder can be copied to an offline
        machine.
        """
        path = (data_dir or files.cache() / "benchmarks") / self.folder / file.name
        if path.suffix == ".zip" and (unpacked := path.with_suffix(".jsonl")).exists():
            return unpacked
        return path

    def is_at_hand(self, data_dir: Path | None) -> bool:
        """Whether it can be read without a download."""
        if data_dir:
            parts = (file for split in self.files.values() for file in split)
            return all(self.path(file, data_dir).exists() for file in parts)
        prepared = files.cache() / "tfds" / "*" / self.cache_name / "*.*.*" / "dataset_info.json"
        return bool(files.matching(prepared))


def read_text(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def read_toml(name: str) -> dict[str, Any]:
    return tomllib.loads(read_text(name))


def read_tsv(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader(read_text(name).splitlines(), delimiter="\t"))


def published_on(name: str) -> tuple[Published, ...]:
    """The published scores on a benchmark, by its name, or on a suite, by its title."""
    return tuple(_rows().get(name, ()))


@functools.cache
def _rows() -> dict[str, list[Published]]:
    content = read_toml("published.toml")
    rows = collections.defaultdict(list)
    for table in content["tables"]:
        source = Source(**content["sources"][table["source"]])
        for system, numbers in table["rows"].items():
            scores = dict(zip(table["metrics"], numbers, strict=True))
            for name in table["on"]:
                rows[name].append(Published(system, scores, source, table.get("differs", "")))
    return rows
