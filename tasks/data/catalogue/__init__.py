"""The named benchmarks."""

import collections
import difflib
import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any

import icu

from bert_flax.errors import UserError
from bert_flax.language import parse_code
from tasks.data.catalogue.benchmark import (
    GITHUB,
    Benchmark,
    File,
    Published,
    Suite,
    published_on,
    read_text,
    read_toml,
    read_tsv,
)
from tasks.data.fields import Columns
from tasks.kinds import Kind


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
    return {row["macrolanguage"]: row["members"].split() for row in read_tsv("macrolanguages.tsv")}


# The Basque benchmarks, from basque.toml.


@functools.cache
def basque_benchmarks() -> dict[str, Benchmark]:
    table = read_toml("basque.toml")
    glue = table["basqueglue"]
    tasks = {task: tuple(names) for task, names in glue["tasks"].items()}
    suite = Suite("BasqueGLUE", tasks, published_on("BasqueGLUE"))
    benchmarks = {}
    for name, entry in table["benchmarks"].items():
        rows = published_on(name)
        if part := entry.get("basqueglue"):
            rows += _from_suite(suite, name, entry.get("metric"))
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


def _from_suite(suite: Suite, name: str, metric: str | None) -> tuple[Published, ...]:
    """The suite's published scores for this benchmark, if it has a column to itself."""
    return tuple(
        row._replace(scores={metric: row.scores[task]})
        for task, names in suite.tasks.items()
        if metric and names == (name,)
        for row in suite.published
    )


# The benchmarks that come in many languages, named as `masakhaner:wol` is.

_SPLITS = ("train", "dev", "test")


@functools.cache
def family_benchmarks() -> dict[str, Benchmark]:
    families = read_toml("families.toml")
    members = (*_treebanks(families["ud"]), *_by_language(families))
    return {benchmark.name: benchmark for benchmark in members}


def _treebanks(family: dict[str, Any]) -> Iterator[Benchmark]:
    for row in read_tsv("treebanks.tsv"):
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
            rows=published_on(name),
            has_text=code not in family["without_text"],
        )


def _by_language(families: dict[str, Any]) -> Iterator[Benchmark]:
    rows = read_tsv("languages.tsv")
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
            rows=published_on(name),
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
    families = list(dict.fromkeys(map(_family, family_benchmarks().values())))
    family, colon, code = name.partition(":")
    if not colon:
        if name in families:
            example = next(b for b in benchmarks_for("wo") if _family(b) == name)
            return f"Add a language, as in `{example.name}`."
        if nearest := _nearest(name, all_benchmarks()):
            return f"Did you mean `{nearest.name}`?"
        starts = ", ".join(f"{family}:" for family in families)
        return f"Choose from: {', '.join(basque_benchmarks())}, or a language after {starts}."
    if family not in families:
        if not (close := difflib.get_close_matches(family, families, n=1)):
            return f"Before the colon, choose from: {', '.join(families)}."
        family = close[0]
    return _advice_in_family(family, code)


def _advice_in_family(family: str, code: str) -> str:
    members = [b for b in family_benchmarks().values() if _family(b) == family and b.has_text]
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
    # A code that is spelt alike is another language, so it is no help to someone who meant this.
    if in_language:
        return f"`{family}:` lacks that language, which has: {_names(in_language)}."
    if len(members) <= _MOST_NAMED:
        return f"Choose from: {_names(members)}."
    listing = "`bert-flax init` names those that exist for your language."
    nearest = _nearest(f"{family}:{code}", members, cutoff=0.85)
    return f"The nearest is `{nearest.name}`, {nearest.title}. {listing}" if nearest else listing


def _nearest(name: str, benchmarks: list[Benchmark], cutoff: float = 0.6) -> Benchmark | None:
    by_name = {_folded(benchmark.name): benchmark for benchmark in benchmarks}
    close = difflib.get_close_matches(name, by_name, n=1, cutoff=cutoff)
    return by_name[close[0]] if close else None


def _names(benchmarks: Iterable[Benchmark]) -> str:
    return ", ".join([benchmark.name for benchmark in benchmarks][:_MOST_NAMED])


def bibtex(key: str) -> str:
    return _entries()[key]


@functools.cache
def _entries() -> dict[str, str]:
    return parse_bibtex(read_text("references.bib"))


def parse_bibtex(text: str) -> dict[str, str]:
    """The entries by their keys. Each must end with a `}` at the start of a line."""
    return {entry[1]: entry[0] for entry in re.finditer(r"(?ms)^@\w+\{([^,]+),.*?^\}", text)}
