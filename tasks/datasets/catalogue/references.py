"""The BibTeX entries of the benchmarks, and of the sources of their published scores."""

import functools
import re

from tasks.datasets.catalogue.tables import read_text


def bibtex(key: str) -> str:
    return _entries()[key]


@functools.cache
def _entries() -> dict[str, str]:
    return parse_bibtex(read_text("references.bib"))


def parse_bibtex(text: str) -> dict[str, str]:
    """The entries by their keys. Each must end with a `}` at the start of a line."""
    return {entry[1]: entry[0] for entry in re.finditer(r"(?ms)^@\w+\{([^,]+),.*?^\}", text)}
