"""Finding a benchmark by its name, and the benchmarks of a language."""

import difflib
import re
from collections.abc import Iterable

from bert_flax.errors import UserError
from tasks.datasets.catalogue.basque import basque_benchmarks
from tasks.datasets.catalogue.benchmark import Benchmark
from tasks.datasets.catalogue.families import family_benchmarks
from tasks.datasets.catalogue.languages import is_same_language, is_variety
from tasks.kinds import Kind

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
        kinds = " or ".join(f"`{one}`" for one in readings)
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
