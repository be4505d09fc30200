"""Files on a local disk or under gs://, written whole or not at all."""

import contextlib
import glob
import hashlib
import itertools
import json
import os
import pathlib
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO, Any

import fsspec
from etils.epath import Path

from bert_flax import hub_files
from bert_flax.errors import UserError

# A bucket changes under us (other hosts, TensorStore), so a listing must never come from a cache.
fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
_SECONDS_TO_ANSWER = 5


class Damaged(UserError):
    """A file that bert-flax wrote cannot be read."""


def is_remote(path: Path) -> bool:
    return os.fspath(path).startswith("gs://")


def files_under(folder: Path) -> list[Path]:
    """Every file in and below a folder, sorted, without hidden ones."""
    return _glob(folder, "**")


def matching(pattern: Path) -> list[Path]:
    """The files that a path names, be it a file, a folder or a glob."""
    if pattern.exists():
        return files_under(pattern) if pattern.is_dir() else [pattern]
    if not glob.has_magic(os.fspath(pattern)):
        return []
    root = pattern
    while glob.has_magic(os.fspath(root)) and not root.exists():
        root = root.parent
    return _glob(root, relative(pattern, root))


def _glob(root: Path, pattern: str) -> list[Path]:
    if is_remote(root):
        listed = fsspec.filesystem("gs").glob(f"{root}/{pattern}", detail=True)
        paths = [Path(f"gs://{name}") for name, info in listed.items() if _is_file(info)]
        if "/." not in f"/{pattern}":  # as on a disk, only a dot matches what is hidden
            paths = [path for path in paths if "/." not in f"/{relative(path, root)}"]
        return sorted(paths)
    names = glob.glob(pattern, root_dir=root, recursive=True)
    return sorted(root / name for name in names if os.path.isfile(root / name))


def _is_file(info: dict[str, Any]) -> bool:
    """A folder that was made in the Cloud Console is an empty object, whose name ends in /."""
    return info["type"] == "file" and not info["name"].endswith("/")


def is_reachable(folder: Path) -> bool:
    """Whether the folder is local, or its bucket answers within a few seconds."""
    if is_remote(folder):
        try:
            fsspec.filesystem("gs").exists(f"{folder}/.reachable", timeout=_SECONDS_TO_ANSWER)
        except Exception:  # gcsfs, aiohttp and google-auth each have their own error types
            return False
    return True


def relative(path: Path, folder: Path) -> str:
    return "/".join(path.parts[len(folder.parts) :])


def size(path: Path) -> int:
    """In bytes. `Path.stat` looks up a local file's owner, whom a container may not know."""
    if hub_files.is_on_hub(path):
        return hub_files.entry(path).size
    return path.stat().length if is_remote(path) else os.path.getsize(path)


def checksum(path: Path) -> str:
    if hub_files.is_on_hub(path):
        return hub_files.entry(path).checksum
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            digest.update(block)
    return digest.hexdigest()


def stamp(path: Path) -> str:
    """A string that changes whenever the file does. It is made without reading the file."""
    if is_remote(path):
        return _remote_stamp(fsspec.filesystem("gs").info(os.fspath(path)))
    status = os.stat(path)
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def stamps(paths: Sequence[Path]) -> list[str]:
    """The `stamp` of each file. Files in a bucket take one listing, and not a request each."""
    listed: dict[str, Any] = {}
    if len(paths) > 1 and all(map(is_remote, paths)):
        folder = os.path.commonpath([os.fspath(path).removeprefix("gs://") for path in paths])
        listed = fsspec.filesystem("gs").find(folder, detail=True) if folder else {}
    infos = ((path, listed.get(os.fspath(path).removeprefix("gs://"))) for path in paths)
    return [_remote_stamp(info) if info else stamp(path) for path, info in infos]


def _remote_stamp(info: dict[str, Any]) -> str:
    return f"{info['size']}-{info['generation']}"


@contextlib.contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """A binary file that appears at `path` only once it is complete."""
    if is_remote(path):
        with tempfile.NamedTemporaryFile() as file:
            yield file
            file.flush()
            # Not through an open file, which on closing would commit an upload that was cut short.
            fsspec.filesystem("gs").put_file(file.name, os.fspath(path))
        return
    make_folder(path.parent)
    partial = pathlib.Path(path.parent / f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = error.filename or os.fspath(path)  # a full disk names no file
        raise
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, content: str | bytes) -> None:
    with writing(path) as file:
        if isinstance(content, str):
            # It may quote a file name that is not valid UTF-8. JSON reads such an escape back.
            content = content.encode(errors="backslashreplace")
        file.write(content)


def copy(source: Path, target: Path) -> None:
    with source.open("rb") as original, writing(target) as file:
        shutil.copyfileobj(original, file)


def make_folder(folder: Path) -> None:
    if not is_remote(folder):  # a bucket has no folders, only names with slashes
        folder.mkdir(parents=True, exist_ok=True)


def remove_partial_files(folder: Path, *, recursive: bool = True) -> None:
    """Delete what a killed `writing` left. No other process may be writing in the folder."""
    if is_remote(folder):
        return
    search = pathlib.Path(folder).rglob if recursive else pathlib.Path(folder).glob
    for path in list(search(".*.[0-9]*.partial")):
        path.unlink()


def remove_folder(folder: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        if is_remote(folder):
            fsspec.filesystem("gs").rm(os.fspath(folder), recursive=True)
        else:
            shutil.rmtree(folder)


def remove_empty_folders(folder: Path) -> None:
    """Remove a folder's empty subfolders, and itself if empty. Hidden ones such as .git stay."""
    if is_remote(folder):
        return
    for name in ["", *glob.glob("**/", root_dir=folder, recursive=True)][::-1]:
        with contextlib.suppress(OSError):  # it is not empty
            os.rmdir(folder / name)


def free_name(stem: Path) -> Path:
    """The first of STEM-1, STEM-2, ... that does not exist."""
    names = (stem.parent / f"{stem.name}-{number}" for number in itertools.count(1))
    return next(name for name in names if not name.exists())


def move(path: Path, target: Path) -> None:
    """Move a file or a folder."""
    if is_remote(path):
        fsspec.filesystem("gs").mv(os.fspath(path), os.fspath(target), recursive=path.is_dir())
    else:
        make_folder(target.parent)
        path.rename(target)


def cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or pathlib.Path.home() / ".cache") / "bert-flax"


def temporary_folder(folder: Path) -> pathlib.Path:
    """A hidden local folder for the unfinished work on `folder`. Not /tmp, which may be memory."""
    local = cache() / os.fspath(folder).removeprefix("gs://") if is_remote(folder) else folder
    return pathlib.Path(local) / ".work"


@contextlib.contextmanager
def scratch(folder: Path) -> Iterator[pathlib.Path]:
    """Make the `temporary_folder` of `folder`, and delete it afterwards."""
    (path := temporary_folder(folder)).mkdir(parents=True, exist_ok=True)
    try:
        yield path
    finally:
        shutil.rmtree(path)


def on_disk(path: Path) -> pathlib.Path:
    """The file itself, or its copy in the user's cache if it is in a bucket."""
    if not is_remote(path):
        return pathlib.Path(path)
    local = cache() / os.fspath(path).removeprefix("gs://") / stamp(path)
    if not local.exists():
        copy(path, local)
    return pathlib.Path(local)


def write_json(path: Path, content: dict[str, Any], *, version: int) -> None:
    write(path, json.dumps({"version": version, **content}, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path, *, version: int) -> dict[str, Any]:
    """Read what `write_json` wrote, refusing a format newer than `version`."""
    try:
        content = json.loads(path.read_bytes())
        stored = int(content.pop("version"))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise Damaged(f"{path} is damaged, or was not written by bert-flax.") from None
    check_version(path, stored, version)
    return content


def may_be_our_json(path: Path) -> bool:
    """Whether `write_json` may have written the file, even if it is now empty or cut short."""
    with path.open("rb") as file:
        return b'{"version":'.startswith(b"".join(file.read(64).strip(b"\0").split())[:11])


def version_of(path: Path) -> int:
    """The format version that `write_json` put first in the file, or else 1."""
    if path.suffix != ".json" or not path.exists():
        return 1
    with path.open("rb") as file:
        match = re.match(rb'\{\s*"version": (\d+),', file.read(32))
    return int(match[1]) if match else 1


def check_version(path: Path, stored: int, newest: int) -> None:
    if stored > newest:
        raise UserError(
            f"{path} has format version {stored}, and this bert-flax reads up to {newest}. "
            "Upgrade bert-flax."
        )
