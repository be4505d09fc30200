"""The named benchmarks that `init` offers for a language, as tasks of a config."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

import icu

from bert_flax.language import Language
from bert_flax.language.characters import unicode_scripts
from tasks.datasets.catalogue import Benchmark, benchmarks_for
from tasks.starter import rules


class Offer(NamedTuple):
    benchmark: Benchmark
    task: str  # its name under `tasks`
    settings: dict[str, Any]
    description: str


def offers(code: str, sample: str, taken: Collection[str]) -> list[Offer]:
    """`sample` is some of the user's text, which shows its script. No task gets a `taken` name."""
    script, benchmarks = Language.of(code, sample).script, benchmarks_for(code)
    names = {benchmark.name for benchmark in benchmarks}
    taken = {name.lower() for name in taken}
    found = []
    for benchmark in benchmarks:
        written = benchmark.language.partition("_")[2]
        if written not in ("", script) and benchmark.name.replace(written, script) in names:
            continue
        task = re.sub("[:_]", "-", benchmark.name.lower())
        while task in taken:
            task += "+"
        description = f"{benchmark.title}: {benchmark.kind_name}"
        if written and not unicode_scripts(written) & unicode_scripts(script):
            name = icu.Locale(f"und_{written}").getDisplayScript(icu.Locale("en"))
            description += f", but in the {name} script"
        found.append(Offer(benchmark, task, _settings(benchmark), description))
    return found


def _settings(benchmark: Benchmark) -> dict[str, Any]:
    settings: dict[str, Any] = {"benchmark": benchmark.name}
    train = benchmark.sizes.get("train", rules.FOLDS_BELOW)
    if "train" not in benchmark.files or train < rules.FOLDS_BELOW:
        return settings | {"folds": rules.FOLDS}
    return settings
