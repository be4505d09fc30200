"""The corpus as piece ids, mapped from disk."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np

from bert_flax import files
from bert_flax.corpus.stored import SPLITS, Corpus, Split
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.progress import Progress
from bert_flax.vocab.tokenizer import Tokenizer

VERSION = 1
_OFFSET = "<i8"
_SENTENCES_AT_ONCE = 4096


@dataclasses.dataclass(frozen=True)
class TokenStore:
    """Three levels, each holding offsets into the one before, with a last entry for the end."""

    ids: np.ndarray
    sentences: np.ndarray
    documents: np.ndarray
    sources: dict[str, int]  # the number of documents in each, in order

    @classmethod
    def open(cls, folder: Path, split: Split, tokenizer: Tokenizer) -> Self:
        index = files.read_json(folder / "index.json", version=VERSION)
        if index["tokenizer"] != tokenizer.checksum:
            raise UserError(
                f"{folder} holds ids from another vocabulary than the run's tokenizer.json. "
                "Put the original vocabulary back, or remove this folder to encode again."
            )

        def mapped(level: str, dtype: str) -> np.ndarray:
            return np.asarray(np.memmap(files.on_disk(folder / f"{split}.{level}"), dtype, "r"))

        return cls(
            mapped("ids", index["dtype"]),
            mapped("sentences", _OFFSET),
            mapped("documents", _OFFSET),
            index["sources"][split],
        )


def build_store(corpus: Corpus, tokenizer: Tokenizer, folder: Path) -> None:
    dtype = "<u2" if tokenizer.size <= 2**16 else "<u4"
    total = sum(corpus.total(split).documents for split in SPLITS)
    with Progress("tokens", total, "documents") as progress:
        sources = {s: _write(corpus, s, tokenizer, dtype, folder, progress) for s in SPLITS}
    index = {"tokenizer": tokenizer.checksum, "dtype": dtype, "sources": sources}
    files.write_json(folder / "index.json", index, version=VERSION)


def _write(
    corpus: Corpus, split: Split, tokenizer: Tokenizer, dtype: str, folder: Path, progress: Progress
) -> dict[str, int]:
    counts = dict.fromkeys(corpus.sources, 0)
    pieces_so_far = sentences_so_far = 0
    with (
        files.writing(folder / f"{split}.ids") as ids,
        files.writing(folder / f"{split}.sentences") as sentence_offsets,
        files.writing(folder / f"{split}.documents") as document_offsets,
    ):
        for offsets in (sentence_offsets, document_offsets):
            offsets.write(np.zeros(1, _OFFSET).tobytes())
        for source in corpus.sources:
            for group in _groups(corpus.documents(split, source)):
                progress.advance(len(group))
                if not (documents := _encode(tokenizer, group)):
                    continue
                sentences = list(itertools.chain.from_iterable(documents))
                sentence_ends = pieces_so_far + np.cumsum([len(s) for s in sentences])
                document_ends = sentences_so_far + np.cumsum([len(d) for d in documents])
                ids.write(np.fromiter(itertools.chain.from_iterable(sentences), dtype).tobytes())
                sentence_offsets.write(sentence_ends.astype(_OFFSET).tobytes())
                document_offsets.write(document_ends.astype(_OFFSET).tobytes())
                pieces_so_far, sentences_so_far = sentence_ends[-1], document_ends[-1]
                counts[source] += len(documents)
    return counts


def _groups(documents: Iterable[list[str]]) -> Iterator[list[list[str]]]:
    """Enough documents at a time to keep the tokenizer's threads busy."""
    group, size = [], 0
    for document in documents:
        group.append(document)
        size += len(document)
        if size >= _SENTENCES_AT_ONCE:
            yield group
            group, size = [], 0
    yield group


def _encode(tokenizer: Tokenizer, documents: list[list[str]]) -> list[list[list[int]]]:
    """Sentences and documents that come to no pieces are left out."""
    encoded = iter(tokenizer.encode(list(itertools.chain.from_iterable(documents))))
    sentences = ([ids for ids in itertools.islice(encoded, len(d)) if ids] for d in documents)
    return [document for document in sentences if document]
