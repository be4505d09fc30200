"""Cleaned text waiting on disk. Each shard carries its checksum, so a build resumes from them."""

import dataclasses
import functools
import itertools
import json
import pathlib
import zlib
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np

from bert_flax import files
from bert_flax.corpus.cleaning import Cleaner
from bert_flax.corpus.duplicates import digests
from bert_flax.corpus.formats.read import records
from bert_flax.corpus.formats.record import Document, RawDocument
from bert_flax.corpus.tally import Tally
from bert_flax.files import Path
from bert_flax.parallel import Workers
from bert_flax.progress import Progress

SHARD_SIZE = 1 << 20  # characters of input
_CHECKSUM_SIZE = 4
_ARRAYS = ("hashes", "paragraphs", "counts")
_OVERHEAD = 50  # for each record, so that empty ones fill a shard too


@dataclasses.dataclass
class Shard:
    documents: list[Document]
    tally: Tally
    hashes: np.ndarray  # one for each document
    paragraphs: np.ndarray  # the hashes of each document's distinct paragraphs, end to end
    counts: np.ndarray  # how many of those each document has

    @classmethod
    def of(cls, documents: list[Document], tally: Tally) -> Self:
        distinct = [dict.fromkeys(document) for document in documents]
        hashes, paragraphs = digests(map("\n".join, documents)), digests(itertools.chain(*distinct))
        return cls(documents, tally, hashes, paragraphs, np.array(list(map(len, distinct)), int))

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        fields = json.loads(stored[_CHECKSUM_SIZE:])
        arrays = {name: np.array(fields[name], np.int64) for name in _ARRAYS}
        return cls(fields["documents"], Tally.from_fields(fields["tally"]), **arrays)

    def to_bytes(self) -> bytes:
        arrays = {name: getattr(self, name).tolist() for name in _ARRAYS}
        content = as_json(vars(self) | arrays)
        return _checksum(content) + content


def as_json(content: object) -> bytes:
    """Not a pickle, which could run code in a run folder that someone else has sent."""
    return json.dumps(content, ensure_ascii=False, default=vars).encode(errors="surrogatepass")


def clean_source(cleaner: Cleaner, folder: pathlib.Path, workers: Workers) -> list[pathlib.Path]:
    """Clean the source into shards, whose edges do not depend on the number of workers."""
    for path in folder.glob("*.shard"):
        content = path.read_bytes()
        if content[:_CHECKSUM_SIZE] != _checksum(content[_CHECKSUM_SIZE:]):
            path.unlink()
    # The marker's name says how many shards the whole source has.
    if not (folder / f"finished-{len(list(folder.glob('*.shard')))}").exists():
        batches = enumerate(_batches(records(cleaner.source)))
        jobs = ((folder / f"{number:08}.shard", batch) for number, batch in batches)
        undone = (job for job in jobs if not job[0].exists())
        with Progress(f"corpus, {cleaner.source.name}", None, "words") as progress:
            for path, stored, words in workers.map(functools.partial(_clean, cleaner), undone):
                files.write(Path(path), stored)  # here, since a worker may be on another machine
                progress.advance(words)
    paths = sorted(folder.glob("*.shard"))
    files.write(Path(folder / f"finished-{len(paths)}"), "")
    return paths


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_SIZE)


def _batches(stream: Iterable[RawDocument]) -> Iterator[list[RawDocument]]:
    batch, size = [], 0
    for record in stream:
        batch.append(record)
        size += record.size + _OVERHEAD
        if size >= SHARD_SIZE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _clean(
    cleaner: Cleaner, job: tuple[pathlib.Path, list[RawDocument]]
) -> tuple[pathlib.Path, bytes, int]:
    path, batch = job
    tally = Tally()
    documents = [document for record in batch if (document := cleaner(record, tally))]
    return path, Shard.of(documents, tally).to_bytes(), tally.words
