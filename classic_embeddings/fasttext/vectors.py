"""Anyone's static vectors, and fastText's two formats for them: .vec and .bin."""

import abc
import array
import collections
import dataclasses
import functools
import itertools
import mmap
import pathlib
import re
import shutil
import struct
import tempfile
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from bert_flax import files, text
from bert_flax.corpus.stored import Blocks
from bert_flax.errors import UserError, working_on
from bert_flax.files import Path
from classic_embeddings import extra
from classic_embeddings.fasttext.config import FastTextConfig
from classic_embeddings.words import Sentence


class WordVectors(abc.ABC):
    def __init__(self, words: list[str], width: int, is_lower: bool) -> None:
        """With `is_lower`, a word that is not among `words` is read in lower case."""
        self.words, self.width = words, width
        self._is_lower = is_lower
        # Task files are in NFC. Of two equal words the first, and so the more frequent, counts.
        rows = reversed(range(len(words)))
        self._index = {unicodedata.normalize("NFC", words[row]): row for row in rows}

    @abc.abstractmethod
    def __getitem__(self, word: str) -> np.ndarray: ...

    def knows(self, word: str) -> bool:
        return self._spelling(word) in self._index

    def _spelling(self, word: str) -> str:
        return word.lower() if self._is_lower and word not in self._index else word

    def subwords(self) -> tuple[np.ndarray, tuple[int, int], bool]:
        """The rows of the words and then of the buckets, the n-grams' sizes, and `is_lower`."""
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
        rows = np.argsort(-cosines)[: count + 3]
        nearest = ((self.words[row], float(cosines[row])) for row in rows)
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
        super().__init__(words, self._table.shape[1], is_lower=True)

    def __getitem__(self, word: str) -> np.ndarray:
        row = self._index.get(self._spelling(word))
        return np.zeros(self.width, np.float32) if row is None else self._table[row]


class _BinVectors(WordVectors):
    """Vectors from a .bin file, which has one for any word through its n-grams."""

    def __init__(self, local: pathlib.Path, name: Path) -> None:
        import fasttext

        _check_bin(local, name)
        try:
            self._model = fasttext.load_model(str(local))
        except ValueError as error:
            raise UserError(f"{name} cannot be loaded: {error}") from None
        words = self._model.get_words(on_unicode_error="replace")
        # Lower-casing scripts tend to miss a few letters.
        with_capitals = sum(word != word.lower() for word in words)
        is_lower = with_capitals < 0.01 * sum(word.islower() for word in words if word != END)
        super().__init__(words, self._model.get_dimension(), is_lower)

    def __getitem__(self, word: str) -> np.ndarray:
        return word_vector(self._model, self._spelling(word))

    def subwords(self) -> tuple[np.ndarray, tuple[int, int], bool]:
        settings = self._model.f.getArgs()
        matrix = np.asarray(self._model.f.getInputMatrix())  # `get_input_matrix` would copy it
        return matrix, (settings.minn, settings.maxn), self._is_lower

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


END = "</s>"  # fastText counts the end of a line as a word
FEWEST_WORDS = 20

Splitter = Callable[[str], Sequence[str]]


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    words: list[str]  # the most frequent first
    counts: np.ndarray
    total: int  # running words, the rare ones included

    @classmethod
    def count(cls, blocks: Blocks, split: Splitter, min_count: int) -> Self:
        by_weight = {weight: collections.Counter[str]() for weight in blocks.weights.tolist()}
        read = blocks.read_all("fasttext, counting")
        for sentences, weight in zip(read, blocks.weights.tolist(), strict=True):
            by_weight[weight].update(" ".join(sentences).split(" "))
            by_weight[weight]["\n"] += len(sentences)

        counts: dict[str, float] = collections.defaultdict(float)
        for weight, spaced in by_weight.items():
            counts[END] += weight * spaced.pop("\n")
            for token, count in spaced.items():  # once for each distinct one, not for each use
                for word in split(token):
                    counts[word] += weight * count
        kept = [word for word, count in counts.items() if count >= min_count]
        kept.sort(key=lambda word: (-counts[word], word))
        if len(kept) < FEWEST_WORDS:
            raise UserError(
                f"fasttext.min_count: the corpus is too small: {len(kept)} words occur "
                f"{min_count} times or more, and {FEWEST_WORDS} are needed. Lower it, or add text."
            )
        rounded = np.rint([counts[word] for word in kept]).astype(np.int64)
        return cls(kept, rounded, round(sum(counts.values())))


_ADVICE = "Save it as UTF-8 or, if it is a fastText model, name it .bin."
_HEADER = re.compile(r"(\d{1,12}) +(\d{1,6})", re.ASCII)


def write_vec(path: Path, words: Sequence[str], vectors: Iterable[np.ndarray], dim: int) -> None:
    numbers = " %.5g" * dim
    with files.writing(path) as file:
        file.write(f"{len(words)} {dim}\n".encode())
        for word, vector in zip(words, vectors, strict=True):
            file.write(f"{word}{numbers % tuple(vector.tolist())}\n".encode())


def read_vec(path: Path) -> tuple[list[str], np.ndarray]:
    """A word and its numbers on each line, under an optional line of sizes.

    A word may hold any white space but spaces and tabs.
    """
    numbered = text.lines(path, advice=_ADVICE)
    stripped = ((number, line.replace("\t", " ").rstrip(" ")) for number, line in numbered)
    lines: Iterator[tuple[int, str]] = (row for row in stripped if row[1])
    number, first = next(lines, (1, ""))
    if header := _HEADER.fullmatch(first.lstrip(" ")):
        promised, dim = map(int, header.groups())
    else:
        promised, dim = None, len(first.split(" ")) - 1
        lines = itertools.chain([(number, first)], lines)
    if dim < 2:
        raise UserError(f"{path}:{number}: expected a word and its numbers, parted by spaces.")

    words, values = [], array.array("f")
    for number, line in lines:
        word, *numbers = line.split(" ")
        words.append(word)
        values.frombytes(_vector(numbers, dim, f"{path}:{number}").tobytes())
    if not words or promised not in (None, len(words)):
        cause = " It may be cut short." if len(words) < (promised or 0) else ""
        raise UserError(f"{path} has {len(words):,} words, but says {promised or 0:,}.{cause}")
    return words, np.frombuffer(values, np.float32).reshape(-1, dim)


def _vector(numbers: list[str], dim: int, where: str) -> np.ndarray:
    if len(numbers) != dim:
        numbers = [number for number in numbers if number]
    if len(numbers) != dim:
        raise UserError(f"{where}: expected a word and {dim} numbers, but {len(numbers)} follow.")
    try:
        vector = np.array(numbers, np.float32)
    except ValueError as error:
        raise UserError(f"{where}: expected a word and {dim} numbers: {error!s:.80}.") from None
    if not np.isfinite(vector).all():
        raise UserError(f"{where}: a number is not finite.")
    return vector


MAGIC = struct.pack("<i", 793712314)
_VERSION, _NEGATIVE_SAMPLING, _CBOW = 12, 2, 1
_ARGUMENTS = struct.Struct("<13id")  # the version, then the training's settings
_DICTIONARY = struct.Struct("<3i2q")  # entries, words, labels, running words, pruned n-grams
_ENTRY = struct.Struct("<xqx")  # after the word: its end, its count, its kind
_MATRIX = struct.Struct("<?2q")  # whether it is quantised, rows, columns
_ROWS_AT_ONCE = 4096


def write_bin(
    path: Path,
    config: FastTextConfig,
    vocabulary: Vocabulary,
    places: np.ndarray,
    inputs: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Write a .bin whose input matrix has `inputs` at the rows `places`, and zeros elsewhere."""
    words, dim = len(vocabulary.words), config.dim
    settings = [dim, config.window, config.epochs, config.min_count, config.negatives, 1]
    settings += [_NEGATIVE_SAMPLING, _CBOW, config.buckets, *config.ngram_sizes, 100]
    with files.writing(path) as file:
        file.write(MAGIC + _ARGUMENTS.pack(_VERSION, *settings, config.subsampling))
        file.write(_DICTIONARY.pack(words, words, 0, vocabulary.total, -1))
        for word, count in zip(vocabulary.words, vocabulary.counts, strict=True):
            file.write(word.encode() + _ENTRY.pack(count))
        file.write(_MATRIX.pack(False, total := words + config.buckets, dim))
        for start in range(0, total, _ROWS_AT_ONCE):
            rows = np.zeros((min(_ROWS_AT_ONCE, total - start), dim), "<f4")
            first, last = np.searchsorted(places, [start, start + len(rows)])
            rows[places[first:last] - start] = inputs[first:last]
            file.write(rows.data)
        file.write(_MATRIX.pack(False, words, dim))
        file.write(outputs.astype("<f4", copy=False).data)


def _check_bin(local: pathlib.Path, name: Path) -> None:
    """Refuse a file that is not whole, which the library does not."""
    with local.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            raise UserError(
                f"{name} is not a fastText .bin. If it is word2vec's, save it as text, in a .vec."
            )
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            try:
                is_whole = _expected_size(content, name) == len(content)
            except (struct.error, OverflowError, ValueError):
                is_whole = False
    if not is_whole:
        raise UserError(f"{name} is cut short or damaged: its size is not what its header says.")


def _expected_size(content: mmap.mmap, name: Path) -> int:
    place = len(MAGIC) + _ARGUMENTS.size
    entries, *_, pruned = _DICTIONARY.unpack_from(content, place)
    place += _DICTIONARY.size
    for _ in range(entries):
        if (end := content.find(b"\0", place)) < 0:
            raise ValueError
        place = end + _ENTRY.size
    place += 8 * max(pruned, 0)
    for _ in ("inputs", "outputs"):
        is_quantised, rows, columns = _MATRIX.unpack_from(content, place)
        if is_quantised:
            raise UserError(f"{name} is quantised or damaged. Give the full .bin, or a .vec.")
        place += _MATRIX.size + 4 * rows * columns
    return place
