"""Building the corpus: clean every source, sift the whole, hold documents out."""

import hashlib
import json
import logging
import pathlib
import shutil
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bert_flax import files
from bert_flax.corpus import sifting
from bert_flax.corpus.checks import check_source, check_split
from bert_flax.corpus.cleaning import Cleaner
from bert_flax.corpus.config import CorpusConfig
from bert_flax.corpus.overlap import Probes
from bert_flax.corpus.shards import clean_source
from bert_flax.corpus.sources import Source
from bert_flax.corpus.stored import SPLITS, Corpus, Counts, Split
from bert_flax.corpus.tally import Tally
from bert_flax.files import Path
from bert_flax.parallel import Workers, cores

log = logging.getLogger(__name__)

_WORTH_WORKERS = 1 << 20  # bytes of input
_SHARDS_VERSION = 3  # raise it when cleaning or the format changes: older shards are made again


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
        sifted = sifting.sift(config.clean, everything, Probes(unwanted), workers)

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
    train, valid = corpus.total("train"), corpus.total("valid")
    check_split(train, valid, config.held_out, read)
    corpus.save_stats(histories)
    shutil.rmtree(work)
    log.info(
        "corpus: %s words in %s documents, and %s documents held out",
        *(f"{count:,}" for count in (train.words, train.documents, valid.documents)),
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
    return {"path": str(path), "bytes": path.stat().length, "sha256": files.checksum(path)}


def _shard_folder(parent: pathlib.Path, made_from: object) -> pathlib.Path:
    """The folder for this input's shards. Shards of other inputs or settings are deleted."""
    folder = parent / hashlib.sha256(repr((_SHARDS_VERSION, made_from)).encode()).hexdigest()[:16]
    if done := len(list(folder.glob("*.shard"))):
        log.info("corpus, %s: resuming, with %d shard(s) done", parent.name, done)
    else:
        shutil.rmtree(parent, ignore_errors=True)
        folder.mkdir(parents=True)
    return folder


def _hold_out(sifted: sifting.Sifted, share: float) -> np.ndarray:
    """Which documents are held out, chosen by hash so that copies stay in one split."""
    kept = sifted.verdicts == sifting.KEPT

    def lowest_hashes(among: np.ndarray) -> np.ndarray:
        count = len(np.unique(sifted.hashes[among & kept]))
        # Two at least, where there are enough: a held-out pair needs another document too.
        wanted = min(max(2, round(share * count)), count // 2)
        # Pass over huge documents: one book among short articles would far exceed the share.
        typical = np.sort(sifted.sizes[among & kept])[: count // 2 + 1].max(initial=0)
        is_modest = sifted.sizes <= max(share * sifted.sizes.sum(), 4 * typical)
        return np.unique(sifted.hashes[among & kept & is_modest])[:wanted]

    chosen = np.concatenate(
        [lowest_hashes(sifted.is_connected), lowest_hashes(~sifted.is_connected)]
    )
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
        for texts, tally in map(sifting.sifted_texts, paths):
            for text, (verdict, is_held) in zip(texts, outcomes, strict=False):
                if verdict != sifting.KEPT:
                    tally.drop(
                        "duplicates" if verdict == sifting.EXACT else "near_duplicates", text
                    )
                    continue
                split: Split = "valid" if is_held else "train"
                (valid if is_held else train).write(f"{text}\n\n".encode())
                sentences = text.count("\n") + 1
                corpus.sources[source][split].add(sentences, text.count(" ") + sentences)
            total.add(tally)
    return total
