"""The corpus as piece ids, mapped from disk."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Self

import numpy as np

from bert_flax import files
from bert_flax.corpus.stored import SPLITS, Corpus, Split, groups
from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.progress import Progress
from bert_flax.vocab.tokenizer import Tokenizer

VERSION = 1
_OFFSET = "<i8"
_SENTENCES_AT_ONCE = 4096
_WORDS_REMEMBERED = 2_000_000


@dataclasses.dataclass(frozen=True)
class TokenStore:
    """`sentences` holds offsets into `ids`, and `documents` offsets into `sentences`.

    Both have one more entry, for the end.
    """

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

        offsets = mapped("sentences", _OFFSET), mapped("documents", _OFFSET)
        return cls(mapped("ids", index["dtype"]), *offsets, index["sources"][split])

    def weights(self, by_name: Mapping[str, float]) -> np.ndarray:
        return np.array([by_name.get(name, 1.0) for name in self.sources])


def tokenizer_checksum(folder: Path) -> str:
    """The checksum of the tokenizer whose ids the store holds."""
    return files.read_json(folder / "index.json", version=VERSION)["tokenizer"]


def count_pieces(folder: Path, split: Split) -> int:
    """The number of pieces in a split. It comes from the file's size, so nothing is downloaded."""
    dtype = files.read_json(folder / "index.json", version=VERSION)["dtype"]
    return files.size(folder / f"{split}.ids") // np.dtype(dtype).itemsize


def build_store(corpus: Corpus, tokenizer: Tokenizer, folder: Path) -> None:
    dtype = "<u2" if tokenizer.size <= 2**16 else "<u4"
    encode = _Encoder(tokenizer, dtype)
    total = sum(corpus.total(split).documents for split in SPLITS)
    with Progress("tokens", total, "documents") as progress:
        sources = {s: _write(corpus, s, encode, folder, progress) for s in SPLITS}
    index = {"tokenizer": tokenizer.checksum, "dtype": dtype, "sources": sources}
    files.write_json(folder / "index.json", index, version=VERSION)


def _write(
    corpus: Corpus, split: Split, encode: "_Encoder", folder: Path, progress: Progress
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
            for group in groups(corpus.documents(split, source), _SENTENCES_AT_ONCE):
                progress.advance(len(group))
                if not (documents := encode(group)):
                    continue
                sentences = list(itertools.chain.from_iterable(documents))
                sentence_ends = pieces_so_far + np.cumsum(list(map(len, sentences))) // encode.size
                document_ends = sentences_so_far + np.cumsum([len(d) for d in documents])
                ids.write(b"".join(sentences))
                sentence_offsets.write(sentence_ends.astype(_OFFSET).tobytes())
                document_offsets.write(document_ends.astype(_OFFSET).tobytes())
                pieces_so_far, sentences_so_far = sentence_ends[-1], document_ends[-1]
                counts[source] += len(documents)
    return counts


class _Encoder:
    """Encodes each distinct word only once, which is exact since no piece crosses a space."""

    def __init__(self, tokenizer: Tokenizer, dtype: str) -> None:
        self._tokenizer = tokenizer.for_words()
        self._dtype = dtype
        self.size = np.dtype(dtype).itemsize
        self._known: dict[str, bytes] = {}

    def __call__(self, documents: list[list[str]]) -> list[list[bytes]]:
        """The ids of each sentence, as bytes. Sentences and documents with none are left out."""
        if len(known := self._known) > _WORDS_REMEMBERED:
            known.clear()
        split = [[sentence.split(" ") for sentence in document] for document in documents]
        new = list(set().union(*itertools.chain(*split)).difference(known))
        for word, ids in zip(new, self._tokenizer.encode(new), strict=True):
            known[word] = np.array(ids, self._dtype).tobytes()
        encoded = (
            [b"".join(map(known.__getitem__, words)) for words in sentences] for sentences in split
        )
        return [document for sentences in encoded if (document := list(filter(None, sentences)))]
