"""Building the corpus: read every source, split it into sentences, hold documents out."""

import array
import hashlib
import logging
import tempfile
from typing import IO, Self

import numpy as np
from pydantic import Field, model_validator

from bert_flax import files
from bert_flax.corpus.sentences import SentenceConfig, SentenceSplitter
from bert_flax.corpus.sources import Source, documents
from bert_flax.corpus.stored import SPLITS, Corpus, Counts, Split
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.progress import track
from bert_flax.settings import Settings, refusal

log = logging.getLogger(__name__)

# What is remembered of a document while its text waits on disk.
_ENTRY = np.dtype([("hash", "i8"), ("bytes", "i8"), ("sentences", "i8"), ("words", "i8")])


class CorpusConfig(Settings):
    sources: tuple[Source, ...] = Field(min_length=1)
    held_out: float = Field(0.01, gt=0, le=0.5)
    """The share of documents kept from training, to measure held-out loss."""
    sentences: SentenceConfig = SentenceConfig()

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        names = [source.name.lower() for source in self.sources]
        for index, name in enumerate(names):
            if name in names[:index]:
                raise refusal(f"sources.{index}.name", f"two sources are called `{name}`")
        return self


def build_corpus(config: CorpusConfig, language: str, folder: Path) -> Corpus:
    split = SentenceSplitter(language, config.sentences)
    corpus = Corpus(folder, {s.name: {part: Counts() for part in SPLITS} for s in config.sources})
    files.make_folder(folder)
    # Beside the output, since /tmp may be memory.
    with tempfile.TemporaryFile(dir=None if files.is_remote(folder) else folder) as spool:
        entries = [_spool(source, split, spool) for source in config.sources]
        held_out = _hold_out(np.concatenate(entries), config.held_out)
        spool.seek(0)
        for source, index in zip(config.sources, entries, strict=True):
            _deal(corpus, source.name, spool, index, np.isin(index["hash"], held_out))
    corpus.save_stats()
    train, valid = corpus.total("train"), corpus.total("valid")
    log.info(
        "corpus: %s words in %s documents, and %s documents held out",
        *(f"{count:,}" for count in (train.words, train.documents, valid.documents)),
    )
    return corpus


def _spool(source: Source, split: SentenceSplitter, spool: IO[bytes]) -> np.ndarray:
    """Write a source's documents in their final form, and return an entry for each."""
    entries = array.array("q")
    everything = (document for path in source.files() for document in documents(source, path))
    for paragraphs in track(everything, f"corpus, {source.name}", None, "documents"):
        if sentences := [sentence for paragraph in paragraphs for sentence in split(paragraph)]:
            block = ("\n".join(sentences) + "\n\n").encode()
            digest = int.from_bytes(hashlib.blake2b(block, digest_size=7).digest())
            entries.extend((digest, len(block), len(sentences), block.count(b" ") + len(sentences)))
            spool.write(block)
    if not entries:
        raise UserError(f"corpus.sources: `{source.name}` is empty: no text in {source.path}.")
    return np.frombuffer(entries, _ENTRY)


def _hold_out(entries: np.ndarray, share: float) -> np.ndarray:
    """The hashes of the held-out documents. Going by content keeps copies on the same side."""
    connected = np.unique(entries["hash"][entries["sentences"] > 1])
    single = np.unique(entries["hash"][entries["sentences"] == 1])
    if len(connected) + len(single) < 2:
        raise UserError(
            "corpus.sources: all the text is one document, so none can be held out, and no "
            "sentence can be drawn from another. Put a blank line between documents, or set "
            "`documents: line` on the source if each line is one."
        )

    def lowest(hashes: np.ndarray) -> np.ndarray:
        # Two at least, where there are enough: a held-out pair needs another document too.
        return hashes[: min(max(2, round(share * len(hashes))), len(hashes) // 2)]

    return np.concatenate([lowest(connected), lowest(single)])


def _deal(
    corpus: Corpus, source: str, spool: IO[bytes], entries: np.ndarray, held_out: np.ndarray
) -> None:
    with (
        files.writing(corpus.path("train", source)) as train,
        files.writing(corpus.path("valid", source)) as valid,
    ):
        for entry, held in zip(entries, held_out, strict=True):
            _, size, sentences, words = entry.item()
            split: Split = "valid" if held else "train"
            (valid if held else train).write(spool.read(size))
            corpus.sources[source][split].add(sentences, words)
