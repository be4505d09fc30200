"""The corpus on disk, and the order in which epochs read it.

Each source has a file for each split, with a sentence a line and a blank line after a document.
"""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self, TypeVar

import numpy as np

from bert_flax import files
from bert_flax.files import Path
from bert_flax.progress import track

VERSION = 1
_LARGEST = 1 << 16  # bytes in a block
_FEWEST = 200  # blocks of each source, so that a fraction of a small one can be drawn too
T = TypeVar("T")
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


def groups(items: Iterable[T], total: int, size: Callable[[Any], int] = len) -> Iterator[list[T]]:
    """The items in lists, each of which ends once their sizes add up to `total`."""
    group, filled = [], 0
    for item in items:
        group.append(item)
        filled += size(item)
        if filled >= total:
            yield group
            group, filled = [], 0
    if group:
        yield group


def read_stats(folder: Path) -> dict[str, dict[str, Any]]:
    """The content of stats.json, by source."""
    return files.read_json(folder / "stats.json", version=VERSION)["sources"]


class Epochs:
    """The order in which epochs visit windows or blocks, given the sources' weights."""

    def __init__(self, bounds: np.ndarray, weights: np.ndarray, seed: Sequence[int]) -> None:
        """Source i has the windows from `bounds[i]` to `bounds[i + 1]`, and `weights[i]`."""
        self._bounds, self._seed = bounds, seed
        self._quota = np.ceil(weights * np.diff(bounds)).astype(np.int64)
        self._epoch = functools.lru_cache(maxsize=2)(self.order)
        self.size = int(self._quota.sum())

    def windows(self, examples: np.ndarray) -> np.ndarray:
        epochs, places = np.divmod(examples, self.size)
        windows = np.empty_like(places)
        for epoch in np.unique(epochs):
            windows[epochs == epoch] = self._epoch(int(epoch))[places[epochs == epoch]]
        return windows

    def order(self, epoch: int) -> np.ndarray:
        """The epoch's windows, shuffled.

        A source of weight 1.5 gives all of its windows once, and a random half of them again.
        """
        random = np.random.default_rng([*self._seed, epoch])
        bounds = self._bounds
        order = np.concatenate(
            [
                np.resize(start + random.permutation(end - start), quota)
                for start, end, quota in zip(bounds[:-1], bounds[1:], self._quota, strict=True)
            ]
        )
        random.shuffle(order)
        return order


class Blocks:
    """The training text for the models that read it as one long stream.

    Any block can be read on its own, so an epoch is only a list of their numbers.
    """

    def __init__(self, corpus: Corpus, weights: Mapping[str, float]) -> None:
        self._spans: list[tuple[os.PathLike[str], int, int]] = []
        bounds = [0]
        for name in corpus.sources:
            path = files.on_disk(corpus.path("train", name))
            size = path.stat().st_size
            edges = [*range(0, size, min(_LARGEST, size // _FEWEST + 1)), size]
            self._spans += [(path, start, end) for start, end in itertools.pairwise(edges)]
            bounds.append(len(self._spans))
        self._bounds = np.array(bounds)
        self._source_weights = np.array([weights.get(name, 1.0) for name in corpus.sources])
        self.weights = np.repeat(self._source_weights, np.diff(bounds))
        self.sizes = np.array([end - start for _, start, end in self._spans])

    def read(self, number: int) -> list[str]:
        """The sentences that start inside this block."""
        path, start, end = self._spans[number]
        with open(path, "rb") as file:
            if start:
                file.seek(start - 1)
                file.readline()
            content = file.read(max(0, end - file.tell()))
            if content and not content.endswith(b"\n"):
                content += file.readline()
        return [line for line in content.decode().split("\n") if line]

    def read_all(self, title: str) -> Iterator[list[str]]:
        """Each block in turn, with a progress bar."""
        count = len(self._spans)
        return track(map(self.read, range(count)), title, count, "blocks")

    def sentences(self, numbers: Iterable[int]) -> Iterator[str]:
        return itertools.chain.from_iterable(map(self.read, numbers))

    def epoch(self, seed: int, epoch: int) -> np.ndarray:
        """The numbers of the blocks that an epoch reads, in order."""
        return Epochs(self._bounds, self._source_weights, [seed]).order(epoch)
