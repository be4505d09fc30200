"""fastText's .bin: writing one, and checking that one is whole, which the library does not."""

import mmap
import pathlib
import struct

import numpy as np

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.files import Path
from classic_embeddings.fasttext.config import FastTextConfig
from classic_embeddings.fasttext.vocabulary import Vocabulary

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


def check_bin(local: pathlib.Path, name: Path) -> None:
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
