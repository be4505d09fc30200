"""The corpus on disk: a sentence a line, a blank line after each document, a file per source."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self, TypeVar

from bert_flax import files
from bert_flax.files import Path

VERSION = 1
Parts = TypeVar("Parts", bound=Sequence[str])
Split = Literal["train", "valid"]
SPLITS: tuple[Split, ...] = ("train", "valid")


@dataclasses.dataclass
class Counts:
    documents: int = 0
    sentences: int = 0
    words: int = 0
    # Documents of two sentences or more: only these have a true next sentence.
    connected_documents: int = 0
    connected_words: int = 0

    def add(self, sentences: int, words: int) -> None:
        self.documents += 1
        self.sentences += sentences
        self.words += words
        if sentences > 1:
            self.connected_documents += 1
            self.connected_words += words


@dataclasses.dataclass(frozen=True)
class Corpus:
    folder: Path
    sources: dict[str, dict[Split, Counts]]

    @classmethod
    def open(cls, folder: Path) -> Self:
        sources = {
            name: {split: Counts(**source[split]) for split in SPLITS}
            for name, source in read_stats(folder).items()
        }
        return cls(folder, sources)

    def save_stats(self, histories: Mapping[str, dict[str, Any]]) -> None:
        """Write stats.json, with each source's input files and what its filters dropped."""
        sources = {
            name: {split: dataclasses.asdict(counts) for split, counts in source.items()}
            | histories[name]
            for name, source in self.sources.items()
        }
        files.write_json(self.folder / "stats.json", {"sources": sources}, version=VERSION)

    def total(self, split: Split) -> Counts:
        rows = (dataclasses.astuple(source[split]) for source in self.sources.values())
        return Counts(*map(sum, zip(*rows, strict=True)))

    def path(self, split: Split, source: str) -> Path:
        return self.folder / split / f"{source}.txt"

    def documents(self, split: Split, source: str | None = None) -> Iterator[list[str]]:
        """Each document as its sentences, from one source or from all."""
        for name in [source] if source else self.sources:
            with open(files.on_disk(self.path(split, name)), encoding="utf-8") as file:
                document: list[str] = []
                for line in file:
                    if line == "\n":
                        yield document
                        document = []
                    else:
                        document.append(line[:-1])


def groups(documents: Iterable[Parts], parts: int) -> Iterator[list[Parts]]:
    """Lists of whole documents, each list with about `parts` sentences (or words) in it."""
    group, size = [], 0
    for document in documents:
        group.append(document)
        size += len(document)
        if size >= parts:
            yield group
            group, size = [], 0
    if group:
        yield group


def read_stats(folder: Path) -> dict[str, dict[str, Any]]:
    """The content of stats.json, by source."""
    return files.read_json(folder / "stats.json", version=VERSION)["sources"]
