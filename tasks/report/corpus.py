"""The report on the corpus: its sources' sizes (the paper's Table 1), and what filters removed."""

import itertools
from collections.abc import Iterator
from typing import Any

from bert_flax import files
from bert_flax.corpus.stored import read_stats
from tasks.config import Study
from tasks.report.parts import Heading, Paragraph, Part, Table

OVERLAP_VERSION = 1

Stats = dict[str, dict[str, Any]]  # by source, as in corpus/stats.json

# In the order in which they run, with what each one drops.
_FILTERS = {
    "malformed": "records",
    "empty": "records",
    "mojibake": "paragraphs",
    "unicode": "paragraphs",
    "control": "paragraphs",
    "markup": "paragraphs",
    "junk": "paragraphs",
    "language": "paragraphs",
    "holes": "sentences",
    "duplicates": "documents",
    "boilerplate": "paragraphs",
    "overlap": "sentences",
    "near_duplicates": "documents",
}
_EXAMPLES = 6
_FILES = 20


def corpus_section(study: Study) -> Iterator[Part]:
    """What the run's report says of the corpus."""
    stats = read_stats(study.folder.corpus)
    yield Heading("The corpus")
    yield sizes_table(stats)
    yield from map(Paragraph, credits(stats))
    yield Heading("Filters", 3)
    yield filters_table(stats)
    yield Paragraph("corpus/report.md has examples of each.")
    if study.tasks:
        yield Heading("Overlap with the tasks", 3)
        yield overlap_table(study)


def corpus_report(stats: Stats) -> Iterator[Part]:
    """corpus/report.md."""
    yield Heading("The corpus", 1)
    yield sizes_table(stats)
    yield from map(Paragraph, credits(stats))
    yield Paragraph("A word is what stands between spaces. Kept text includes the held-out part.")
    yield Heading("Filters")
    yield filters_table(stats)
    for key in _FILTERS:
        lists = [
            [[name, example] for example in source["filters"][key]["examples"]]
            for name, source in stats.items()
            if key in source["filters"]
        ]
        in_turn = [row for rows in itertools.zip_longest(*lists) for row in rows if row]
        if in_turn:
            yield Heading(f"Examples: {key}", 3)
            yield Table(["Source", "Text"], in_turn[: max(_EXAMPLES, len(lists))])
    yield Heading("Inputs")
    rows = [
        [name, file["path"], f"{file['bytes']:,}", file["sha256"]]
        for name, source in stats.items()
        for file in source["files"][:_FILES]
    ]
    yield Table(["Source", "File", "Bytes", "SHA-256"], rows, range(2, 3))
    if any(len(source["files"]) > _FILES for source in stats.values()):
        yield Paragraph(f"These are each source's first {_FILES} files. stats.json has them all.")


def credits(stats: Stats) -> list[str]:
    """A sentence for each source that came from the Hugging Face hub."""
    return [
        f"The source {name} is from the data set {origin['repository']} on the Hugging Face hub, "
        f"at commit {origin['commit'][:8]}. Its licence: {origin['licence']}."
        for name, source in stats.items()
        if (origin := source.get("origin"))
    ]


def sizes_table(stats: Stats) -> Table:
    units = ("documents", "words")
    sizes = []
    for name, source in stats.items():
        read = [source["read"][unit] for unit in units]
        kept = [source["train"][unit] + source["valid"][unit] for unit in units]
        sizes.append((name, read + kept))
    sizes.append(("Total", [sum(column) for column in zip(*dict(sizes).values(), strict=True)]))
    rows = [[name, *(f"{n:,}" for n in row), f"{row[3] / row[1]:.1%}"] for name, row in sizes]
    headers = ["Source", "Documents read", "Words read", "Documents kept", "Words kept", "Share"]
    return Table(headers, rows, range(1, 6), "corpus")


def filters_table(stats: Stats) -> Table:
    rows = []
    for name, unit in _FILTERS.items():
        effects = [s["filters"][name] for s in stats.values() if name in s["filters"]]
        sums = (sum(effect[key] for effect in effects) for key in ("dropped", "changed", "words"))
        rows.append([name, unit, *(f"{count:,}" for count in sums)])
    return Table(["Filter", "Of", "Dropped", "Mended", "Words lost"], rows, range(2, 5), "filters")


def overlap_table(study: Study) -> Table:
    tasks = files.read_json(study.folder.overlap, version=OVERLAP_VERSION)["tasks"]
    rows = [
        [name, split, f"{overlap['searched']:,}", f"{len(overlap['found']):,}"]
        for name, splits in tasks.items()
        for split, overlap in splits.items()
    ]
    headers = ["Task", "Split", "Sentences searched for", "In the corpus"]
    return Table(headers, rows, range(2, 4), "overlap")
