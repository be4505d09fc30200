"""The named benchmarks: their files, licences and citations, and their published scores."""

import collections
import csv
import dataclasses
import functools
import itertools
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from typing import Any, NamedTuple, Self

import icu

from bert_flax import files
from bert_flax.errors import UserError, suggestion
from bert_flax.files import Path
from bert_flax.language import parse_code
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
    published: Sequence[Published]  # by the names in `tasks`, and `Mean` where the source has it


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
    rows: Sequence[Published] = ()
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


def _text(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def _toml(name: str) -> dict[str, Any]:
    return tomllib.loads(_text(name))


def _tsv(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader(_text(name).splitlines(), delimiter="\t"))


@functools.cache
def _published() -> dict[str, list[Published]]:
    """By a benchmark's name, or a suite's title."""
    content = _toml("published.toml")
    rows = collections.defaultdict(list)
    for table in content["tables"]:
        source = Source(**content["sources"][table["source"]])
        for system, numbers in table["rows"].items():
            scores = dict(zip(table["metrics"], numbers, strict=True))
            for name in table["on"]:
                rows[name].append(Published(system, scores, source, table.get("differs", "")))
    return rows


def is_same_code(one: str, other: str) -> bool:
    """Whether two codes are the same in three letters, as `tw` and `twi` are."""
    return _three_letters(one) == _three_letters(other)


def is_same_language(one: str, other: str) -> bool:
    """Whether two codes name one language, as `eu`, `eus` and `baq` do.

    A macrolanguage counts as its standard variety, so Swahili is `sw`, `swa` and `swh` alike.
    """
    return _shortest(one) == _shortest(other)


def is_variety(one: str, other: str) -> bool:
    """Whether either is an ISO 639-3 macrolanguage that holds the other, as `ar` holds `ary`."""
    first = _three_letters(one)
    second = _three_letters(other)
    members = _macrolanguages()
    return second in members.get(first, ()) or first in members.get(second, ())


@functools.lru_cache(1024)
def _shortest(code: str) -> str:
    return parse_code(code).language


def _three_letters(code: str) -> str:
    language = re.split("[-_]", code.lower())[0]
    return icu.Locale(language).getISO3Language() or language


@functools.cache
def _macrolanguages() -> dict[str, list[str]]:
    return {row["macrolanguage"]: row["members"].split() for row in _tsv("macrolanguages.tsv")}


# The Basque benchmarks, from basque.toml.


@functools.cache
def basque_benchmarks() -> dict[str, Benchmark]:
    table = _toml("basque.toml")
    glue = table["basqueglue"]
    tasks = {task: tuple(names) for task, names in glue["tasks"].items()}
    suite = Suite("BasqueGLUE", tasks, _published()["BasqueGLUE"])
    benchmarks = {}
    for name, entry in table["benchmarks"].items():
        rows = list(_published()[name])
        if part := entry.get("basqueglue"):
            for row, task in itertools.product(suite.published, tasks):
                if tasks[task] == (name,):  # it has a column of the suite's table to itself
                    rows.append(row._replace(scores={entry["metric"]: row.scores[task]}))
            entry = {
                "path": f"{glue['path']}/{part}",
                "folder": f"basqueglue/{part}",
                **entry,
                "citation": f"{glue['citation']} {entry.get('citation', '')}".strip(),
                "references": [glue["reference"], *entry.get("references", ())],
            }
        benchmarks[name] = Benchmark(
            name=name,
            title=entry["title"],
            language="eu",
            kind_name=entry["kind"],
            address=f"{GITHUB}/{entry['path']}",
            folder=entry["folder"],
            files={split: (File(*file),) for split, file in entry["files"].items()},
            licence=entry["licence"],
            citation=entry["citation"],
            references=tuple(entry["references"]),
            columns=Columns(**entry.get("columns", {})),
            other_kinds=tuple(entry.get("other_kinds", ())),
            sizes=entry.get("sizes", {}),
            rows=rows,
            suite=suite if part else None,
            on_hub=(glue["on_hub"], part) if part else None,
        )
    return benchmarks


# The benchmarks that come in many languages, named as `masakhaner:wol` is.

_SPLITS = ("train", "dev", "test")


@functools.cache
def family_benchmarks() -> dict[str, Benchmark]:
    families = _toml("families.toml")
    members = (*_treebanks(families["ud"]), *_by_language(families))
    return {benchmark.name: benchmark for benchmark in members}


def _treebanks(family: dict[str, Any]) -> Iterator[Benchmark]:
    for row in _tsv("treebanks.tsv"):
        code = row["code"]
        repository = row["repository"]
        sizes = {split: int(row[split]) for split in _SPLITS if row[split]}
        stems = {split: [split] for split in sizes}
        if parts := family["parts"].get(code):
            stems["train"] = [f"train-{part}" for part in parts]
        yield Benchmark(
            name=(name := f"ud:{code}"),
            title=f"{family['title']} {repository.removeprefix('UD_').replace('_', ' ')}",
            language=family["languages"].get(code, code.partition("_")[0]),
            kind_name="treebank",
            address=f"{GITHUB}/UniversalDependencies/{repository}/{family['release']}",
            folder=f"{family['folder']}/{repository}",
            files={
                split: tuple(File(f"{code}-ud-{stem}.conllu") for stem in stems[split])
                for split in sizes
            },
            licence=row["licence"],
            citation=family["citation"],
            references=(family["reference"],),
            other_kinds=("tagging",),
            sizes=sizes,
            rows=_published()[name],
            has_text=code not in family["without_text"],
        )


def _by_language(families: dict[str, Any]) -> Iterator[Benchmark]:
    rows = _tsv("languages.tsv")
    versions = collections.Counter((row["family"], row["language"]) for row in rows)
    for row in rows:
        family = families[row["family"]]
        code = row["code"]
        language = row["language"]
        if versions[row["family"], language] > 1:
            language += f" ({code.partition('_')[2]})"
        path = f"{family['path']}/{code}"
        checksums = family.get("sha256", {}).get(code, {})
        yield Benchmark(
            name=(name := f"{row['family']}:{code}"),
            title=f"{family['title']} {language}",
            language=code,
            kind_name=family["kind"],
            address=f"{GITHUB}/{family['repository']}/{family['release']}/{path}",
            folder=f"{family['repository'].partition('/')[2]}/{path}",
            files={
                split: (File(split + family["suffix"], checksums.get(split)),) for split in _SPLITS
            },
            licence=family["licence"],
            citation=family["citation"],
            references=(family["reference"],),
            columns=Columns(**family.get("columns", {})),
            sizes=family.get("sizes", {}),
            rows=_published()[name],
        )


# Finding a benchmark by its name, and the benchmarks of a language.

_MOST_NAMED = 20  # in one message


def benchmark_named(name: str, kind: Kind | None = None) -> Benchmark:
    """The benchmark with this name in any letter case, read as `kind` if that is given."""
    known = family_benchmarks() if ":" in name else basque_benchmarks()
    key = _folded(name)
    benchmark = known.get(name) or next((b for b in known.values() if _folded(b.name) == key), None)
    if not benchmark:
        raise UserError(f"there is none called that. {_advice(key[:100])}")
    if not benchmark.has_text:
        others = _names(b for b in benchmarks_for(benchmark.language) if _family(b) == "ud")
        raise UserError(
            f"`{benchmark.name}` is published without its words. If you have restored them, give "
            f"the task `kind: treebank`, `train` and `test`. Otherwise choose from: {others}."
        )
    readings = benchmark.by_kind()
    if kind and kind.name not in readings:
        kinds = " or ".join(f"`{reading}`" for reading in readings)
        raise UserError(f"`{benchmark.name}` is a task of the kind {kinds}, not `{kind}`.")
    return readings[kind.name] if kind else benchmark


def benchmarks_for(language: str) -> list[Benchmark]:
    """The benchmarks in this language, and then those in its varieties or its macrolanguage."""
    usable = [benchmark for benchmark in all_benchmarks() if benchmark.has_text]
    same = [b for b in usable if is_same_language(b.language, language)]
    return same + [b for b in usable if is_variety(b.language, language) and b not in same]


def all_benchmarks() -> list[Benchmark]:
    return [*basque_benchmarks().values(), *family_benchmarks().values()]


def _folded(name: str) -> str:
    return re.sub(r"\s*:\s*", ":", name.strip().lower().replace("_", "-"))


def _family(benchmark: Benchmark) -> str:
    return benchmark.name.rpartition(":")[0]


def _advice(name: str) -> str:
    """What to suggest for an unknown name, which has been through `_folded`."""
    family, _, code = name.partition(":")
    members = [b for b in family_benchmarks().values() if _family(b) == family and b.has_text]
    if not members:
        families = dict.fromkeys(f"{_family(b)}:" for b in family_benchmarks().values())
        return suggestion(family, [*basque_benchmarks(), *families])
    if not code:
        return f"Add a language, as in `{members[0].name}`."
    language = code.partition("-")[0]
    in_language = benchmarks_for(language) if re.fullmatch("[a-z]{2,3}", language) else []
    words = set(code.removeprefix("ud-").split("-"))
    meant = [b for b in members if b in in_language] or [
        b for b in members if words <= set(re.split(r"\W+", b.title.lower())) - {""}
    ]
    if len(meant) == 1:
        return f"Did you mean `{meant[0].name}`?"
    if meant:
        return f"Choose from: {_names(meant)}."
    if in_language:
        return f"`{family}:` lacks that language, which has: {_names(in_language)}."
    return "`bert-flax init` names those that exist for your language."


def _names(benchmarks: Iterable[Benchmark]) -> str:
    return ", ".join([benchmark.name for benchmark in benchmarks][:_MOST_NAMED])


@functools.cache
def bibtex(key: str) -> str:
    return parse_bibtex(_text("references.bib"))[key]


def parse_bibtex(text: str) -> dict[str, str]:
    """The entries by their keys. Each must end with a `}` at the start of a line."""
    return {entry[1]: entry[0] for entry in re.finditer(r"(?ms)^@\w+\{([^,]+),.*?^\}", text)}
