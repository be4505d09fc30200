"""Anyone's static vectors, from a .bin or a .vec."""

import abc
import functools
import pathlib
import shutil
import tempfile
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_flax import files, text
from bert_flax.errors import UserError, working_on
from bert_flax.files import Path
from classic_embeddings import extra
from classic_embeddings.embedder import Sentence
from classic_embeddings.fasttext.binary import check_bin
from classic_embeddings.fasttext.textual import read_vec
from classic_embeddings.fasttext.vocabulary import END


class Subwords(NamedTuple):
    """All that is needed to work out a .bin's vectors without the library."""

    matrix: np.ndarray  # a row for each word, and then one for each bucket of n-grams
    ngram_sizes: tuple[int, int]  # the fewest and most characters
    is_lower: bool  # whether an unlisted word is read in lower case


class WordVectors(abc.ABC):
    def __init__(self, words: list[str], width: int) -> None:
        self.words, self.width = words, width
        # Task files are in NFC. Of two equal words the first, and so the more frequent, counts.
        self._index = {
            unicodedata.normalize("NFC", words[row]): row for row in reversed(range(len(words)))
        }

    @abc.abstractmethod
    def __getitem__(self, word: str) -> np.ndarray: ...

    def knows(self, word: str) -> bool:
        return word in self._index

    def subwords(self) -> Subwords:
        raise UserError("A .vec has no n-grams.")

    def embed(self, sentences: Sequence[Sentence]) -> Iterator[np.ndarray]:
        vector = functools.lru_cache(maxsize=1 << 16)(self.__getitem__)
        return (np.array([vector(word) for word in sentence]) for sentence in sentences)

    def neighbours(self, word: str, count: int) -> list[tuple[str, float]]:
        """The nearest other words of the vocabulary, each with its cosine."""
        word = unicodedata.normalize("NFC", word)
        if not (vector := self[word]).any():
            raise UserError(f"`{word}` has no vector: neither it nor any part of it is known.")
        cosines = self._directions @ (vector / np.linalg.norm(vector))
        nearest = (
            (self.words[row], float(cosines[row])) for row in np.argsort(-cosines)[: count + 3]
        )
        itself = (word, END) if word in self._index else (word.lower(), END)
        return [pair for pair in nearest if pair[0] not in itself][:count]

    def _direction(self, word: str) -> np.ndarray:
        """The word's vector at any scale, which may be quicker to get."""
        return self[word]

    @functools.cached_property
    def _directions(self) -> np.ndarray:
        table = np.fromiter(map(self._direction, self.words), (np.float32, self.width))
        table /= np.linalg.norm(table, axis=1, keepdims=True).clip(min=1e-12)
        return table


class _VecVectors(WordVectors):
    """Vectors from a .vec file. An unlisted word gets its lower-case form's, or zeros."""

    def __init__(self, path: Path) -> None:
        words, self._table = read_vec(path)
        super().__init__(words, self._table.shape[1])

    def __getitem__(self, word: str) -> np.ndarray:
        row = self._row(word)
        return np.zeros(self.width, np.float32) if row is None else self._table[row]

    def knows(self, word: str) -> bool:
        return self._row(word) is not None

    def _row(self, word: str) -> int | None:
        return self._index.get(word, self._index.get(word.lower()))


class _BinVectors(WordVectors):
    """Vectors from a .bin file, which has one for any word through its n-grams."""

    def __init__(self, local: pathlib.Path, name: Path) -> None:
        import fasttext

        check_bin(local, name)
        try:
            self._model = fasttext.load_model(str(local))
        except ValueError as error:
            raise UserError(f"{name} cannot be loaded: {error}") from None
        words = self._model.get_words(on_unicode_error="replace")
        super().__init__(words, self._model.get_dimension())
        # Lower-casing scripts tend to miss a few letters.
        with_capitals = sum(word != word.lower() for word in words)
        self._is_lower = with_capitals < 0.01 * sum(word.islower() for word in words if word != END)

    def __getitem__(self, word: str) -> np.ndarray:
        return word_vector(self._model, self._spelling(word))

    def knows(self, word: str) -> bool:
        return self._spelling(word) in self._index

    def subwords(self) -> Subwords:
        settings = self._model.f.getArgs()
        matrix = np.asarray(self._model.f.getInputMatrix())  # `get_input_matrix` would copy it
        return Subwords(matrix, (settings.minn, settings.maxn), self._is_lower)

    def _spelling(self, word: str) -> str:
        return word.lower() if self._is_lower and word not in self._index else word

    def _direction(self, word: str) -> np.ndarray:
        return self._model.get_word_vector(word)


def word_vector(model: Any, word: str) -> np.ndarray:
    """The mean of the word's rows. fasttext-community's `get_word_vector` scales it to length 1."""
    rows = [model.get_input_vector(row) for row in model.get_subwords(word)[1]]
    return np.mean(rows, axis=0) if rows else np.zeros(model.get_dimension(), np.float32)


def load_vectors(path: Path) -> WordVectors:
    with working_on(path):
        return _load(path)


def _load(path: Path) -> WordVectors:
    if not path.exists() or path.is_dir():
        raise UserError(f"There is no file {path}. Word vectors are a .bin or a .vec.")
    if text.suffix(path) == ".zip":
        raise UserError(f"{path}: unpack this, and give the .bin or the .vec in it.")
    if text.suffix(path) not in (".bin", ".ftz"):
        return _VecVectors(path)
    extra.require("fasttext")
    if not text.is_compressed(path):
        return _BinVectors(files.on_disk(path), path)
    files.make_folder(files.cache())  # on a disk, where /tmp may be memory
    with tempfile.TemporaryDirectory(dir=files.cache()) as folder, text.opened(path) as packed:
        unpacked = pathlib.Path(folder, "vectors.bin")
        with working_on(files.cache()), unpacked.open("wb") as file:
            shutil.copyfileobj(packed, file)
        return _BinVectors(unpacked, path)
