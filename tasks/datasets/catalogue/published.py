"""The scores that others published, from published.toml."""

import collections
import functools

from tasks.datasets.catalogue.benchmark import Published, Source
from tasks.datasets.catalogue.tables import read_toml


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
