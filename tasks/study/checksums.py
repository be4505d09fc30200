"""Checksums of inputs and outputs. A file is read again only when its stamp changes."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Sequence

from bert_flax import files
from bert_flax.files import Path
from tasks.study.layout import RunFolder

VERSION = 1
_WORTH_SAVING = 1 << 26  # bytes read


class Checksums:
    def __init__(self, run: Path) -> None:
        self._path = RunFolder(run).checksums
        self._known: dict[str, dict[str, str]] = {}
        self._bytes_read, self._is_lost = 0, True
        if self._path.exists():
            with contextlib.suppress(files.Damaged):  # it is only a cache
                self._known = files.read_json(self._path, version=VERSION).get("files", {})
                self._is_lost = False

    def of(self, path: Path) -> str:
        return self._of(path, files.stamp(path))

    def of_all(self, paths: Sequence[Path]) -> list[str]:
        return list(map(self._of, paths, files.stamps(paths)))

    def has_seen(self, path: Path) -> bool:
        return os.fspath(path) in self._known

    def _of(self, path: Path, stamp: str) -> str:
        key = os.fspath(path)
        if self._known.get(key, {}).get("stamp") != stamp:
            self._known[key] = {"sha256": files.checksum(path), "stamp": stamp}
            self._bytes_read += path.stat().length
        return self._known[key]["sha256"]

    def save(self) -> None:
        files.write_json(self._path, {"files": self._known}, version=VERSION)
        self._bytes_read, self._is_lost = 0, False

    @property
    def is_worth_saving(self) -> bool:
        """Whether the cache was lost or has gained much. Otherwise an idle run writes nothing."""
        return self._is_lost or self._bytes_read > _WORTH_SAVING


def digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("".join(parts).encode(errors="surrogateescape")).hexdigest()
