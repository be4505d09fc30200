"""Other people's scores, as rows below ours."""

from collections.abc import Iterable, Iterator, Sequence

from tasks.datasets.catalogue import Published, Source
from tasks.report.parts import in_prose


def row_titles(rows: Iterable[Published]) -> dict[tuple[str, Source], str]:
    """A title for each system and source. A system's second and later rows name their source."""
    titles: dict[tuple[str, Source], str] = {}
    for row in sorted(rows, key=lambda row: row.source.name):
        title = f"{row.system}, published"
        further = f"{title} in {row.source.name}"
        titles.setdefault((row.system, row.source), further if title in titles.values() else title)
    return titles


def row_of(rows: Iterable[Published], key: tuple[str, Source]) -> Published | None:
    return next((row for row in rows if (row.system, row.source) == key), None)


def quoted(row: Published | None, metric: str) -> str:
    return f"{row.scores[metric]:.2f}" if row and metric in row.scores else ""


def source_notes(rows: Iterable[Published]) -> Iterator[str]:
    by_source: dict[Source, list[str]] = {}
    for system, source in row_titles(rows):
        by_source.setdefault(source, []).append(system)
    for source, systems in by_source.items():
        which = f"Published rows of {in_prose(systems)}" if len(by_source) > 1 else "Published rows"
        yield f"{which} are from {source.name}, and take no part in the tests. {source.note}"


def differences(rows: Sequence[Published]) -> Iterator[str]:
    """Sentences on how the data behind these rows differs from ours."""
    for sentence in dict.fromkeys(row.differs for row in rows if row.differs):
        sources = list(dict.fromkeys(row.source.name for row in rows if row.differs == sentence))
        is_all = all(row.differs == sentence for row in rows)
        yield sentence if is_all else f"For the rows from {in_prose(sources)}: {sentence}"
