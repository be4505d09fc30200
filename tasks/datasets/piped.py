"""Texts from standard input, read as they come."""

import codecs
import collections
import contextlib
import io
import re
import select
import shutil
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

from bert_flax import text
from bert_flax.errors import UserError
from bert_flax.files import Path

_CHUNK = 1 << 16
_IDLE_SECONDS = 0.01


class StandardInput:
    def __init__(self) -> None:
        self._stream: Any = sys.stdin.buffer
        self._waiting = collections.deque[tuple[int, str]]()

    def lines(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, with their numbers."""
        utf8 = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        decoder = io.IncrementalNewlineDecoder(utf8, translate=True)
        count, unfinished, has_ended = 0, io.StringIO(), False
        while not has_ended:
            has_ended = not (chunk := self._stream.read1(_CHUNK))
            decoded = decoder.decode(chunk, has_ended)
            first, *others = (f"{decoded}\n" if has_ended else decoded).split("\n")
            unfinished.write(first)
            if unfinished.tell() > text.MAX_CHARACTERS:
                raise UserError(
                    f"Standard input, line {count + 1}: over {text.MAX_CHARACTERS:,} characters."
                )
            if not others:
                continue
            ended = (line.removeprefix("\ufeff") for line in (unfinished.getvalue(), *others[:-1]))
            self._waiting.extend(pair for pair in enumerate(ended, count + 1) if pair[1].strip())
            count, unfinished = count + len(others), io.StringIO()
            unfinished.write(others[-1])
            while self._waiting:
                number, line = self._waiting.popleft()
                yield number, checked(number, line)

    def is_idle(self) -> bool:
        """Whether the next line would have to be waited for, as under `tail -f`."""
        if self._waiting:
            return False
        try:
            return not select.select([self._stream], [], [], _IDLE_SECONDS)[0]
        except OSError:  # Windows can wait only on a socket, so answer all that has come
            return True

    @contextlib.contextmanager
    def as_file(self, suffix: str) -> Iterator[Path]:
        """A temporary copy, for the readers of columns, which open their file several times."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / f"standard-input.{suffix}"
            with path.open("wb") as file:
                shutil.copyfileobj(self._stream, file)
            yield path


def checked(number: int, line: str) -> str:
    """The line, unless it is not valid UTF-8.

    Bytes that could not be decoded arrive as surrogates, both from standard input and in
    command-line arguments.
    """
    if re.search("[\ud800-\udfff]", line):
        raise UserError(f"Text {number} is not UTF-8.")
    return line
