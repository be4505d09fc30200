"""stage.json: what a stage was made from, what it holds, and where it was built."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import math
import os
import platform
from collections.abc import Iterable, Mapping
from importlib import metadata
from typing import Any

from bert_flax import files
from bert_flax.files import Path
from tasks.layout import RunFolder

VERSION = 3
NAME = "stage.json"
# A second copy, so that losing one small file does not cost days of training.
COPY = ".stage.json"


@dataclasses.dataclass(frozen=True)
class StageRecord:
    settings: dict[str, Any]  # every one, by dotted key
    inputs: dict[str, str]  # by config key, a digest of the files' content
    needs: dict[str, str | None]  # each one's `digest`
    # For settings that were left open, what the build found: a hub model's commit, for example.
    detected: dict[str, Any] = dataclasses.field(default_factory=dict)
    # The settings of the corpus, the vocabulary and the tasks behind it, to rebuild a lost one.
    made_from: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    # By config key, digests of the files' names and of the formats in which they were read.
    names: dict[str, str] = dataclasses.field(default_factory=dict)
    formats: dict[str, str] = dataclasses.field(default_factory=dict)
    # While it is unfinished: the files that were there before, and how far it is known to have got.
    found: list[str] = dataclasses.field(default_factory=list)
    progress: str | None = None
    # Once it is finished: each output's size, the checksums of outputs and extras, and a digest
    # of what later stages read. A stage whose outputs were cleared away has `outputs` of {}.
    outputs: dict[str, int] | None = None
    checksums: dict[str, str] = dataclasses.field(default_factory=dict)
    digest: str | None = None
    versions: dict[str, int] = dataclasses.field(default_factory=dict)  # of JSON outputs, if over 1
    # Versions, device and precision, for the report's method. They are never compared.
    environment: dict[str, str] = dataclasses.field(default_factory=dict)
    version: int = VERSION

    def agrees(self, key: str, settings: Mapping[str, Any]) -> bool:
        """Whether `settings` has the recorded value for this key. None is what was detected."""
        if key == "bert.recipe":  # only a name for other settings, which are compared
            return True
        values = (self.settings.get(key), settings.get(key))
        before, now = (self.detected.get(key) if value is None else value for value in values)
        return before == now

    def differing(self, settings: Mapping[str, Any]) -> list[str]:
        return [key for key in {**settings, **self.settings} if not self.agrees(key, settings)]


def read_record(folder: Path) -> StageRecord | None:
    """Raises `files.Damaged` if there is a record, and neither it nor its copy can be read."""
    paths = [path for path in (folder / NAME, folder / COPY) if path.exists()]
    record = next(filter(None, map(_read, paths)), None)
    if paths and not record:
        raise files.Damaged(f"{NAME} cannot be read")
    return record


def write_record(folder: Path, record: StageRecord) -> None:
    content = dataclasses.asdict(record)
    for name in (COPY, NAME):
        files.write_json(folder / name, content, version=record.version)


def restore_record(folder: Path) -> None:
    """If one of the two files is lost, write it again from the other."""
    record = _read(folder / NAME)
    copy = _read(folder / COPY)
    if copy and not record:
        files.copy(folder / COPY, folder / NAME)
    elif record and not copy and record.version > 1:
        files.copy(folder / NAME, folder / COPY)


def _read(path: Path) -> StageRecord | None:
    try:
        content = json.loads(path.read_bytes())
        files.check_version(path, content["version"], VERSION)
        return StageRecord(**content)
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


_CHECKSUMS_VERSION = 1
_WORTH_SAVING = 1 << 26  # bytes read


class Checksums:
    """The checksums of files, each of which is read again only once it has changed."""

    def __init__(self, run: Path) -> None:
        self._path = RunFolder(run).checksums
        self._known: dict[str, dict[str, str]] = {}
        self._bytes_read = math.inf  # since it was saved
        if self._path.exists():
            with contextlib.suppress(files.Damaged):  # it is only a cache
                stored = files.read_json(self._path, version=_CHECKSUMS_VERSION)
                self._known = stored.get("files", {})
                self._bytes_read = 0

    def of(self, path: Path, stamp: str | None = None) -> str:
        key = os.fspath(path)
        stamp = stamp or files.stamp(path)
        if self._known.get(key, {}).get("stamp") != stamp:
            self._known[key] = {"sha256": files.checksum(path), "stamp": stamp}
            self._bytes_read += files.size(path)
        return self._known[key]["sha256"]

    def has_seen(self, path: Path) -> bool:
        return os.fspath(path) in self._known

    def save(self) -> None:
        files.write_json(self._path, {"files": self._known}, version=_CHECKSUMS_VERSION)
        self._bytes_read = 0

    def save_if_worthwhile(self) -> None:
        """Only if the cache was lost or has gained much, so that an idle run writes nothing."""
        if self._bytes_read > _WORTH_SAVING:
            self.save()


def digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("".join(parts).encode(errors="surrogateescape")).hexdigest()


_PACKAGES = (
    "bert-flax", "numpy", "scikit-learn", "sentencepiece", "tokenizers", "jax", "flax", "optax",
    "fasttext-community", "flair", "torch",
)  # fmt: skip


def environment(uses_devices: bool, precision: str | None) -> dict[str, str]:
    """The versions that are installed and, for a stage on JAX's devices, what it computes on."""
    facts = dict(_versions())
    if uses_devices:
        import jax

        from bert_flax.model.hardware import choose_compute

        device = jax.local_devices()[0]
        facts["device"] = "CPU" if device.platform == "cpu" else device.device_kind
        if precision:
            facts["precision"] = choose_compute(device, precision).precision
    return facts


@functools.cache
def _versions() -> dict[str, str]:
    versions = {"Python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
