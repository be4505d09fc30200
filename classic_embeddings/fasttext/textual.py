"""The .vec format: a word and its numbers on each line, under an optional line of sizes."""

import array
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from bert_flax import files, text
from bert_flax.errors import UserError
from bert_flax.files import Path

_ADVICE = "Save it as UTF-8 or, if it is a fastText model, name it .bin."
_HEADER = re.compile(r"(\d{1,12}) +(\d{1,6})", re.ASCII)


def write_vec(path: Path, words: Sequence[str], vectors: Iterable[np.ndarray], dim: int) -> None:
    numbers = " %.5g" * dim
    with files.writing(path) as file:
        file.write(f"{len(words)} {dim}\n".encode())
        for word, vector in zip(words, vectors, strict=True):
            file.write(f"{word}{numbers % tuple(vector.tolist())}\n".encode())


def read_vec(path: Path) -> tuple[list[str], np.ndarray]:
    """The words and their vectors. A word may hold any white space but spaces and tabs."""
    stripped = (
        (number, line.replace("\t", " ").rstrip(" "))
        for number, line in text.lines(path, advice=_ADVICE)
    )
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
        raise UserError(
            f"{where}: expected a word and {dim} numbers, but {len(numbers)} follow it."
        )
    try:
        vector = np.array(numbers, np.float32)
    except ValueError as error:
        raise UserError(f"{where}: expected a word and {dim} numbers: {error!s:.80}.") from None
    if not np.isfinite(vector).all():
        raise UserError(f"{where}: a number is not finite.")
    return vector
