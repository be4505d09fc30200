"""What can be decided only from the whole corpus: boilerplate, duplicates, benchmark sentences."""

import dataclasses
import functools
import itertools
import json
import pathlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bert_flax.corpus import duplicates
from bert_flax.corpus.config import CleanConfig
from bert_flax.corpus.formats.record import Document
from bert_flax.corpus.overlap import Probes
from bert_flax.corpus.shards import Shard, as_json
from bert_flax.corpus.tally import Tally
from bert_flax.parallel import Workers
from bert_flax.progress import track

KEPT, EXACT, NEAR = range(3)
_BOILERPLATE_DOCUMENTS = 10
_SHORTEST_ARTICLE = 300  # characters


class Sifted(NamedTuple):
    """A row for each document that is left. The texts are in files beside the shards."""

    hashes: np.ndarray
    is_connected: np.ndarray  # of two sentences or more
    sizes: np.ndarray  # in characters
    verdicts: np.ndarray


class _Job(NamedTuple):
    shard: bytes
    is_copy: np.ndarray
    boilerplate: np.ndarray  # the hashes of the shard's boilerplate paragraphs
    first_seen: np.ndarray  # true for a document in which one of those occurs for the first time


def sift(
    config: CleanConfig, paths: Sequence[pathlib.Path], unwanted: Probes, workers: Workers
) -> Sifted:
    sieve = functools.partial(_sift_shard, config, unwanted)
    done = track(workers.map(sieve, _jobs(config, paths)), "corpus, sifting", len(paths), "shards")
    parts = []
    for (texts, arrays), path in zip(done, paths, strict=True):
        path.with_suffix(".sifted").write_bytes(texts)
        parts.append(arrays)
    hashes, is_connected, sizes, is_long, signed = map(np.concatenate, zip(*parts, strict=True))
    verdicts = np.zeros(len(hashes), np.uint8)
    if config.near_duplicates:
        # With `duplicates` off, an identical copy stays or goes with its original.
        is_near = np.zeros(len(hashes), bool)
        is_near[is_long] = duplicates.is_near_repeat(signed)
        verdicts[np.isin(hashes, hashes[is_near & ~duplicates.is_repeat(hashes)])] = NEAR
    if config.duplicates:  # those that became identical when their boilerplate went
        verdicts[duplicates.is_repeat(hashes)] = EXACT
    return Sifted(hashes, is_connected, sizes, verdicts)


def sifted_texts(path: pathlib.Path) -> tuple[list[str], Tally]:
    texts, tally = json.loads(path.with_suffix(".sifted").read_bytes())
    return texts, Tally.from_fields(tally)


def _jobs(config: CleanConfig, paths: Sequence[pathlib.Path]) -> Iterator[_Job]:
    whole = (Shard.from_bytes(path.read_bytes()) for path in paths)
    shards = [dataclasses.replace(shard, documents=[]) for shard in whole]
    is_copy = duplicates.is_repeat(np.concatenate([shard.hashes for shard in shards]))
    counts = np.concatenate([shard.counts for shard in shards])
    owners = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    # Copies do not count, or an article that was crawled ten times would be boilerplate.
    counted = ~is_copy[owners]
    paragraphs = np.concatenate([shard.paragraphs for shard in shards])[counted]
    hashes, first, uses = np.unique(paragraphs, return_index=True, return_counts=True)
    common = (uses >= _BOILERPLATE_DOCUMENTS) & config.boilerplate
    first_seen = np.zeros(len(counts), bool)
    first_seen[owners[counted][first[common]]] = True

    ends = np.cumsum([len(shard.hashes) for shard in shards])[:-1]
    boilerplate = set(hashes[common].tolist())
    per_shard = [
        np.array(list(boilerplate.intersection(s.paragraphs.tolist())), int) for s in shards
    ]
    stored = (path.read_bytes() for path in paths)
    return map(_Job, stored, np.split(is_copy, ends), per_shard, np.split(first_seen, ends))


def _sift_shard(
    config: CleanConfig, unwanted: Probes, job: _Job
) -> tuple[bytes, tuple[np.ndarray, ...]]:
    shard, boilerplate = Shard.from_bytes(job.shard), set(job.boilerplate.tolist())
    tally, documents = shard.tally, []
    for document, is_copy, is_first in zip(
        shard.documents, job.is_copy, job.first_seen, strict=True
    ):
        if is_copy and config.duplicates:
            tally.drop("duplicates", "\n".join(document))
        elif kept := _without(boilerplate, document, is_first, tally):
            documents.append("\n".join(kept).split("\n"))

    touched = {(m.document, sentence) for m in unwanted.find(documents) for sentence in m.sentences}
    for number, place in sorted(touched):
        tally.drop("overlap", documents[number][place])
        documents[number][place] = ""
    texts = [text for document in documents if (text := "\n".join(filter(None, document)))]

    is_connected = np.array(["\n" in text for text in texts], bool)
    signed = duplicates.signatures(texts if config.near_duplicates else [])
    sizes = np.array(list(map(len, texts)), int)
    return as_json((texts, tally)), (duplicates.digests(texts), is_connected, sizes, *signed)


def _without(boilerplate: set[int], document: Document, is_first: bool, tally: Tally) -> Document:
    if not boilerplate:
        return document
    is_common = [digest in boilerplate for digest in duplicates.digests(document).tolist()]
    common = list(itertools.compress(document, is_common))
    # A document that is mostly repeated paragraphs, and has them first, is a much reprinted
    # article. This one copy of it stays.
    if is_first and sum(map(len, common)) > max(_SHORTEST_ARTICLE, sum(map(len, document)) / 2):
        return document
    for paragraph in common:
        tally.drop("boilerplate", paragraph)
    return [paragraph for paragraph, drop in zip(document, is_common, strict=True) if not drop]
