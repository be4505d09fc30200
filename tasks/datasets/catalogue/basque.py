"""The Basque benchmarks, from basque.toml."""

import functools

from tasks.datasets.catalogue.benchmark import GITHUB, Benchmark, File, Published, Suite
from tasks.datasets.catalogue.published import published_on
from tasks.datasets.catalogue.tables import read_toml
from tasks.datasets.columns import Columns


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
