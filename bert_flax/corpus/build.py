"""Building the corpus: clean every source into shards, sift the whole, hold documents out.

Sifting decides what needs the whole corpus: boilerplate, duplicates and benchmark sentences.
"""

import functools
import hashlib
import itertools
import json
import logging
import pathlib
import shutil
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter

from bert_flax import files
from bert_flax.corpus import duplicates
from bert_flax.corpus.cleaning import Cleaner, Tally
from bert_flax.corpus.config import CleanConfig, CorpusConfig
from bert_flax.corpus.duplicates import Probes, digests
from bert_flax.corpus.formats.read import wanted_records
from bert_flax.corpus.formats.record import Document, RawDocument
from bert_flax.corpus.sources import Source
from bert_flax.corpus.stored import SPLITS, Corpus, Counts, Split, groups
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.parallel import Workers, cores
from bert_flax.progress import Progress, track

log = logging.getLogger(__name__)


_WORTH_WORKERS = 1 << 20  # bytes of input
_SHARDS_VERSION = 4  # raise it when cleaning or the format changes: older shards are made again
SHARD_SIZE = 1 << 20  # characters of input
_OVERHEAD = 50  # for each record, so that empty ones fill a shard too
KEPT, EXACT, NEAR = range(3)
_BOILERPLATE_DOCUMENTS = 10
_SHORTEST_ARTICLE = 300  # characters
_TALLY = TypeAdapter(Tally)


class Sifted(NamedTuple):
    """A row for each document that is left. The texts are in files beside the shards."""

    hashes: np.ndarray
    is_connected: np.ndarray  # of two sentences or more
    sizes: np.ndarray  # in characters
    verdicts: np.ndarray


def build_corpus(
    config: CorpusConfig,
    language: str,
    folder: Path,
    unwanted: Sequence[str] = (),
    added: Mapping[str, Sequence[str]] | None = None,
    workers: Workers | None = None,
) -> Corpus:
    """Build the corpus in `folder`, without the `unwanted` sentences.

    `added` has the documents of further sources, by name. The filters may leave nothing of them.
    """
    work = files.temporary_folder(folder.parent) / folder.name
    further = [_as_source(name, texts, work) for name, texts in (added or {}).items() if texts]
    sources = [*config.sources, *further]
    inputs = {source.name: list(map(_describe_file, source.files())) for source in sources}
    for source in config.sources:  # a stray file is found before hours of work
        for path in source.files():
            source.format_of(path)
    size = sum(file["bytes"] for described in inputs.values() for file in described)
    with workers or Workers(workers_for(config, size)) as workers:
        workers.preload(clean_source.__module__)
        shards = []
        for source in sources:
            made_from = (language, config.clean, config.sentences, source.model_dump())
            shard_folder = _shard_folder(work / source.name, (made_from, inputs[source.name]))
            shards.append(clean_source(Cleaner.of(config, source, language), shard_folder, workers))
        if not any(shards):
            check_source(config.sources[0], Tally(), [])
        everything = [path for paths in shards for path in paths]
        sifted = sift(config.clean, everything, Probes(unwanted), workers)

    corpus = Corpus(folder, {s.name: {part: Counts() for part in SPLITS} for s in sources})
    outcomes = zip(sifted.verdicts, _hold_out(sifted, config.held_out), strict=True)
    histories, read = {}, 0
    for source, paths in zip(sources, shards, strict=True):
        tally = _write_splits(corpus, source.name, paths, outcomes)
        if source in further:
            inputs[source.name] = []  # it was only our temporary file
        else:
            check_source(source, tally, list(corpus.sources[source.name].values()))
        read += tally.documents
        histories[source.name] = tally.plain() | {"files": inputs[source.name]}
        if source.is_on_hub:
            histories[source.name]["origin"] = source.origin()._asdict()
    train, valid = corpus.total("train"), corpus.total("valid")
    _check_split(train, valid, config.held_out, read)
    corpus.save_stats(histories)
    shutil.rmtree(work)
    log.info(
        f"corpus: {train.words:,} words in {train.documents:,} documents, and "
        f"{valid.documents:,} documents held out"
    )
    return corpus


def workers_for(config: CorpusConfig, size: int) -> int:
    return config.workers or (cores() if size > _WORTH_WORKERS else 1)


def _as_source(name: str, texts: Sequence[str], work: pathlib.Path) -> Source:
    path = work / f"{name}.jsonl"
    work.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return Source(name=name, path=Path(path), format="jsonl")


def _describe_file(path: Path) -> dict[str, Any]:
    return {"path": str(path), "bytes": files.size(path), "sha256": files.checksum(path)}


def _shard_folder(parent: pathlib.Path, made_from: object) -> pathlib.Path:
    """The folder for this input's shards. Shards of other inputs or settings are deleted."""
    folder = parent / hashlib.sha256(repr((_SHARDS_VERSION, made_from)).encode()).hexdigest()[:16]
    if done := len(list(folder.glob("*.shard"))):
        log.info("corpus, %s: resuming, with %d shard(s) done", parent.name, done)
    else:
        shutil.rmtree(parent, ignore_errors=True)
        folder.mkdir(parents=True)
    return folder


def _hold_out(sifted: Sifted, share: float) -> np.ndarray:
    """Which documents are held out, chosen by hash so that copies stay in one split."""
    kept = sifted.verdicts == KEPT

    def lowest_hashes(among: np.ndarray) -> np.ndarray:
        count = len(np.unique(sifted.hashes[among & kept]))
        # Two at least, where there are enough: a held-out pair needs another document too.
        wanted = min(max(2, round(share * count)), count // 2)
        # Pass over huge documents: one book among short articles would far exceed the share.
        typical = np.sort(sifted.sizes[among & kept])[: count // 2 + 1].max(initial=0)
        is_modest = sifted.sizes <= max(share * sifted.sizes.sum(), 4 * typical)
        return np.unique(sifted.hashes[among & kept & is_modest])[:wanted]

    chosen = np.append(lowest_hashes(sifted.is_connected), lowest_hashes(~sifted.is_connected))
    if not len(chosen):  # of one single sentence and one longer document, hold out the sentence
        chosen = sifted.hashes[kept & ~sifted.is_connected & sifted.is_connected[kept].any()][:1]
    return np.isin(sifted.hashes, chosen)


def _write_splits(
    corpus: Corpus, source: str, paths: list[pathlib.Path], outcomes: Iterator[tuple[int, bool]]
) -> Tally:
    total = Tally()
    with (
        files.writing(corpus.path("train", source)) as train,
        files.writing(corpus.path("valid", source)) as valid,
    ):
        for path in paths:
            tally, texts = _unpacked(path.with_suffix(".sifted").read_bytes())
            for text, (verdict, is_held) in zip(texts, outcomes, strict=False):
                if verdict != KEPT:
                    tally.drop("duplicates" if verdict == EXACT else "near_duplicates", text)
                    continue
                split: Split = "valid" if is_held else "train"
                (valid if is_held else train).write(f"{text}\n\n".encode())
                sentences = text.count("\n") + 1
                corpus.sources[source][split].add(sentences, text.count(" ") + sentences)
            total.add(tally)
    return total


class _Hashes(NamedTuple):
    """Of a shard: cleaned text that waits on disk, so that a build can resume from it."""

    documents: np.ndarray
    paragraphs: np.ndarray  # each document's distinct ones, end to end
    counts: np.ndarray  # how many of those each document has


def _packed(tally: Tally, *content: object) -> bytes:
    """Not a pickle, which could run code in a run folder that someone else has sent."""
    text = json.dumps([tally, *content], ensure_ascii=False, default=vars)
    return zlib.compress(text.encode(errors="surrogatepass"), level=0)  # only for its checksum


def _unpacked(stored: bytes) -> list[Any]:
    fields, *content = json.loads(zlib.decompress(stored))
    return [_TALLY.validate_python(fields), *content]


def clean_source(cleaner: Cleaner, folder: pathlib.Path, workers: Workers) -> list[pathlib.Path]:
    """Clean the source into shards, whose edges do not depend on the number of workers."""
    for path in folder.glob("*.shard"):
        try:
            zlib.decompress(path.read_bytes())
        except zlib.error:
            path.unlink()
    # The marker's name says how many shards the whole source has.
    if not (folder / f"finished-{len(list(folder.glob('*.shard')))}").exists():
        records = wanted_records(cleaner.source)
        batches = groups(records, SHARD_SIZE, lambda raw: raw.size + _OVERHEAD)
        jobs = ((folder / f"{number:08}.shard", batch) for number, batch in enumerate(batches))
        undone = (job for job in jobs if not job[0].exists())
        with Progress(f"corpus, {cleaner.source.name}", None, "words") as progress:
            for path, stored, words in workers.map(functools.partial(_clean, cleaner), undone):
                files.write(Path(path), stored)  # here, since a worker may be on another machine
                progress.advance(words)
    paths = sorted(folder.glob("*.shard"))
    files.write(Path(folder / f"finished-{len(paths)}"), "")
    return paths


def _clean(
    cleaner: Cleaner, job: tuple[pathlib.Path, list[RawDocument]]
) -> tuple[pathlib.Path, bytes, int]:
    path, batch = job
    tally = Tally()
    documents = [document for record in batch if (document := cleaner(record, tally))]
    distinct = [dict.fromkeys(document) for document in documents]
    whole = digests(map("\n".join, documents)).tolist()
    paragraphs = digests(itertools.chain(*distinct)).tolist()
    hashes = whole, paragraphs, list(map(len, distinct))
    return path, _packed(tally, documents, hashes), tally.words


def _read_hashes(path: pathlib.Path) -> _Hashes:
    _, _, hashes = _unpacked(path.read_bytes())
    return _Hashes(*(np.array(values, np.int64) for values in hashes))


class _Job(NamedTuple):
    shard: bytes
    copies: np.ndarray  # true for a document that has occurred before
    boilerplate: set[int]  # the hashes of the shard's boilerplate paragraphs
    firsts: np.ndarray  # true for a document in which one of those occurs for the first time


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


def _jobs(config: CleanConfig, paths: Sequence[pathlib.Path]) -> Iterator[_Job]:
    shards = [_read_hashes(path) for path in paths]
    is_copy = duplicates.is_repeat(np.concatenate([shard.documents for shard in shards]))
    counts = np.concatenate([shard.counts for shard in shards])
    owners = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    # Copies do not count, or an article that was crawled ten times would be boilerplate.
    counted = ~is_copy[owners]
    paragraphs = np.concatenate([shard.paragraphs for shard in shards])[counted]
    hashes, first, uses = np.unique(paragraphs, return_index=True, return_counts=True)
    common = (uses >= _BOILERPLATE_DOCUMENTS) & config.boilerplate
    first_seen = np.zeros(len(counts), bool)
    first_seen[owners[counted][first[common]]] = True

    ends = np.cumsum([len(shard.documents) for shard in shards])[:-1]
    boilerplate = set(hashes[common].tolist())
    per_shard = [boilerplate.intersection(shard.paragraphs.tolist()) for shard in shards]
    stored = (path.read_bytes() for path in paths)
    return map(_Job, stored, np.split(is_copy, ends), per_shard, np.split(first_seen, ends))


def _sift_shard(
    config: CleanConfig, unwanted: Probes, job: _Job
) -> tuple[bytes, tuple[np.ndarray, ...]]:
    tally, cleaned, _ = _unpacked(job.shard)
    documents = []
    for document, is_copy, is_first in zip(cleaned, job.copies, job.firsts, strict=True):
        if is_copy and config.duplicates:
            tally.drop("duplicates", "\n".join(document))
        elif kept := _without(job.boilerplate, document, is_first, tally):
            documents.append("\n".join(kept).split("\n"))

    touched = {(m.document, sentence) for m in unwanted.find(documents) for sentence in m.sentences}
    for number, place in sorted(touched):
        tally.drop("overlap", documents[number][place])
        documents[number][place] = ""
    texts = [text for document in documents if (text := "\n".join(filter(None, document)))]

    is_connected = np.array(["\n" in text for text in texts], bool)
    signed = duplicates.signatures(texts if config.near_duplicates else [])
    sizes = np.array(list(map(len, texts)), int)
    return _packed(tally, texts), (duplicates.digests(texts), is_connected, sizes, *signed)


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


def check_source(source: Source, tally: Tally, splits: list[Counts]) -> None:
    """Warn if the filters dropped most of a source, and refuse one that they emptied."""
    key = f"corpus.sources: `{source.name}`"
    kept = sum(counts.words for counts in splits)
    if tally.documents == 1 and sum(counts.sentences for counts in splits) >= 200:
        log.warning("%s is one long document. If it is not, set its `documents`.", key)
    if malformed := tally.filters.get("malformed"):
        message = f"{key} has {malformed.dropped:,} malformed record(s): {malformed.examples[0]}"
        if not tally.words:
            raise UserError(message)
        log.warning("%s", message)
    if not tally.words:
        raise UserError(f"{key} is empty: no text in {source.path}.")
    if (doubtful := tally.doubtful.total() / tally.words) > 0.02:
        others = " or ".join(f"`{code}`" for code, _ in tally.doubtful.most_common(2))
        log.warning(
            f"{key} has {doubtful:.0%} of its words in paragraphs that may be in {others}. They "
            "are kept, since the language identifier cannot be sure of them."
        )
    if 2 * kept >= tally.words:
        return
    name = max(tally.filters, key=lambda name: tally.filters[name].words)
    message = f"{key} loses {1 - kept / tally.words:.0%} of its words, mostly to the filter {name}"
    if name == "language":
        others = ", ".join(code for code, _ in tally.languages.most_common(3))
        message += f" (it seems to be in {others}: is `language` right?)"
    switch = "corpus.remove_overlap: []" if name == "overlap" else f"corpus.clean.{name}: false"
    message += f". `{switch}` turns it off."
    if not kept and "duplicates" not in name:  # a source that repeats another costs nothing
        raise UserError(message)
    log.warning("%s", message)


def _check_split(train: Counts, valid: Counts, wanted: float, read: int) -> None:
    """Refuse a corpus with an empty split. `read` counts the documents before cleaning."""
    if not valid.documents and read > 1:
        raise UserError(
            f"corpus.sources: of {read:,} documents the filters leave only one, or only its "
            "copies, so none can be held out. Add text, or see `corpus.clean`."
        )
    if not (train.documents and valid.documents):
        raise UserError(
            "corpus.sources: all the text is one document, so none can be held out, and no "
            "sentence can be drawn from another. Put a blank line between documents, or set "
            "`documents: line` on the source if each line is one."
        )
    if (share := valid.words / (train.words + valid.words)) > max(0.1, 3 * wanted):
        log.warning(f"corpus: the documents are so few that {share:.0%} of the words are held out.")
