"""Reading users' text files, with errors that name the line."""

import contextlib
import errno
import io
import json
import lzma
import os
import re
import zlib
from collections.abc import Iterator
from typing import IO, Any

import fsspec

from bert_flax import hub_files
from bert_flax.errors import UserError
from bert_flax.files import Path, is_remote, size

MAX_CHARACTERS = 20_000_000  # in one line or one document
COMPRESSION = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}

# Undecodable bytes arrive as surrogates, and UTF-16 read as anything else is full of NULs.
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in COMPRESSION


def suffix(path: Path) -> str:
    """The extension that tells the format: `.jsonl` for `News.JSONL.gz`."""
    return (path.with_suffix("") if is_compressed(path) else path).suffix.lower()


@contextlib.contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """A user's file, decompressed. A failure to read it becomes a message that names it."""
    try:
        if is_compressed(path) and not size(path):
            raise EOFError  # gzip would read an empty file as empty text
        unpacked = fsspec.compression.compr[COMPRESSION.get(path.suffix.lower())]
        with _raw(path) as raw, unpacked(raw, mode="rb") as file:
            yield file
    except FileNotFoundError:
        raise UserError(f"{path} does not exist.") from None
    except EOFError:
        raise UserError(f"{path} is cut short: the archive has no end. Fetch it again.") from None
    except (OSError, lzma.LZMAError, zlib.error) as error:
        if getattr(error, "errno", None) == errno.ENOSPC:  # the caller's write failed
            raise
        raise UserError(f"{path} cannot be read: {error}") from None


def _raw(path: Path) -> IO[bytes]:
    if hub_files.is_on_hub(path):
        return hub_files.opened(path)
    return fsspec.filesystem("gs" if is_remote(path) else "file").open(os.fspath(path))


def lines(
    path: Path,
    encoding: str = "utf-8",
    *,
    advice: str = "Save it as UTF-8.",
    keep_ends: bool = False,
) -> Iterator[tuple[int, str]]:
    """Numbered lines, by default without their ends. Only LF, CRLF and CR end a line."""
    wrong_encoding = f"this is not {encoding} text. {advice}"
    number = 0
    newline = "" if keep_ends else None
    try:
        with (
            opened(path) as raw,
            io.TextIOWrapper(raw, encoding, "surrogateescape", newline) as file,
        ):
            while line := file.readline(MAX_CHARACTERS + 1):
                number += 1
                if len(line) > MAX_CHARACTERS:
                    raise UserError(f"{path}:{number}: a line over {MAX_CHARACTERS:,} characters.")
                if ("\0" in line or not line.isascii()) and (match := _NOT_TEXT.search(line)):
                    nul = "there is a NUL, so perhaps " if match[0] == "\0" else ""
                    raise UserError(f"{path}:{number}: {nul}{wrong_encoding}")
                line = line if keep_ends else line.removesuffix("\n")
                # Joined files have a BOM each. One that fills a cell is a word, and stays.
                has_bom = line[:1] == "\ufeff" and (number == 1 or line[1:2] not in [*"\t ,;|"])
                yield number, line[1:] if has_bom else line
    except UnicodeError:
        raise UserError(f"{path}:{number + 1}: {wrong_encoding}") from None


def json_object(line: str, where: str) -> dict[str, Any]:
    """One line of a JSON Lines file."""
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        reason = str(error).replace("line 1 ", "")
        raise UserError(f"{where}: not valid JSON ({reason}). Give one object per line.") from None
    if not isinstance(record, dict):
        raise UserError(f'{where}: expected one JSON object per line, as in {{"text": ...}}.')
    return record


def field(record: dict[str, Any], name: str, where: str, advice: str = "") -> Any:
    """A record's value under `name`, in whatever letter case the file spells it."""
    keys = [name] if name in record else [k for k in record if k.strip().lower() == name.lower()]
    if len(keys) != 1:
        present = ", ".join(record) or "no fields"
        raise UserError(f"{where}: no field `{name}`; the record has {present}. {advice}".strip())
    return record[keys[0]]


def string(value: Any, where: str) -> str:
    """A JSON value as text. Half an emoji, which a cut tweet leaves, becomes U+FFFD."""
    if not isinstance(value, str):
        raise UserError(f"{where}: expected text, found {json.dumps(value, default=str)[:40]}.")
    return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
