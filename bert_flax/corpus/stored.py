"""The corpus on disk: a sentence a line, a blank line after each document, a file per source."""

import dataclasses
from collections.abc import Iterator
from typing import Literal, Self

from bert_flax import files
from bert_flax.files import Path

VERSION = 1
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
        stats = files.read_json(folder / "stats.json", version=VERSION)
        sources = {
            name: {split: Counts(**source[split]) for split in SPLITS}
            for name, source in stats["sources"].items()
        }
        return cls(folder, sources)

    def save_stats(self) -> None:
        sources = {
            name: {split: dataclasses.asdict(counts) for split, counts in source.items()}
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
