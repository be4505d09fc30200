"""The files of a data set on the Hugging Face hub, downloaded only as far as they are read."""

import contextlib
import functools
import io
import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple, TypeVar

from etils.epath import Path
from fsspec.utils import glob_translate

from bert_flax.errors import HubUnreachable, UserError, causes, first_line

log = logging.getLogger(__name__)

T = TypeVar("T")

FORM = "hf://datasets/OWNER/NAME/FOLDER"
_ADDRESS = re.compile(r"hf://datasets/([\w.-]+/[\w.-]+)(?:@([\w.-]+))?(?:/(.*))?")
_BLOCK = 1 << 20  # bytes
_SECONDS_TO_ANSWER = 10
_TOO_OFTEN = 429
_WAITS = (1, 4, 15, 60, 240)  # seconds. The hub counts requests over five minutes


class Address(NamedTuple):
    repository: str
    revision: str
    inside: str

    @staticmethod
    def of(path: Path | str) -> "Address":
        match = _ADDRESS.fullmatch(os.fspath(path))
        if not match or ".." in os.fspath(path).split("/"):
            raise ValueError(f"expected {FORM}, with @REVISION after the name if it is not main")
        return Address(match[1], match[2] or "main", (match[3] or "").strip("/"))

    @property
    def path(self) -> Path:
        return Path(f"hf://datasets/{self.repository}@{self.revision}/{self.inside}")


class Origin(NamedTuple):
    repository: str
    commit: str
    licence: str  # as its card gives it


class Entry(NamedTuple):
    size: int
    checksum: str  # SHA-256, or git's for a small file


_entries: dict[Path, Entry] = {}


def is_on_hub(path: Path | str) -> bool:
    return os.fspath(path).startswith("hf://")


@functools.cache
def origin(repository: str, revision: str = "main") -> Origin:
    from huggingface_hub import dataset_info

    options: dict[str, Any] = {"expand": ["sha", "cardData"], "timeout": _SECONDS_TO_ANSWER}
    address = Address(repository, revision, "")
    about = _ask(address, lambda: dataset_info(repository, revision=revision, **options))
    licences = (about.card_data and about.card_data.get("license")) or "not stated"
    names = [licences] if isinstance(licences, str) else licences
    return Origin(repository, str(about.sha), " and ".join(names))


def folders(address: Address) -> list[str]:
    """The names of the folders directly inside this one."""
    commit = origin(address.repository, address.revision).commit
    listed = _listing(address._replace(revision=commit), recursive=False)
    return [entry.path.rpartition("/")[2] for entry in listed if not hasattr(entry, "size")]


def matching(address: Address) -> list[Path]:
    """The files that a file, a folder or a glob names. Its revision is a commit."""
    root = re.sub(r"/?[^/]*[*?[].*", "", address.inside)
    listed = _listing(address._replace(inside=root), recursive=True)
    if not listed and root:  # a file cannot be listed itself
        listed = _listing(address._replace(inside=root.rpartition("/")[0]), recursive=False)
    wanted = glob_translate(address.inside)
    folder = f"{root}/" if root else ""
    paths = []
    for entry in listed:
        is_below = root == address.inside and entry.path.startswith(folder)
        is_data = hasattr(entry, "size") and not re.search(r"(^|/)(\.|README\.md$)", entry.path)
        if is_data and (is_below or re.match(wanted, entry.path)):
            path = address._replace(inside=entry.path).path
            _entries[path] = Entry(entry.size, entry.lfs.sha256 if entry.lfs else entry.blob_id)
            paths.append(path)
    return sorted(paths)


def entry(path: Path) -> Entry:
    """Of a file that `matching` has given."""
    return _entries[path]


def opened(path: Path) -> IO[bytes]:
    return io.BufferedReader(_Blocks(path))


@functools.cache
def _listing(address: Address, recursive: bool) -> list[Any]:
    from huggingface_hub import errors, list_repo_tree

    repository, revision, inside = address
    options: dict[str, Any] = {"recursive": recursive, "revision": revision, "repo_type": "dataset"}

    def request() -> list[Any]:
        with contextlib.suppress(errors.EntryNotFoundError):
            return list(list_repo_tree(repository, inside or None, **options))
        return []

    return _ask(address, request)


class _Blocks(io.RawIOBase):
    """Each block is kept in the hub's cache, so a download that was stopped goes on."""

    def __init__(self, path: Path) -> None:
        from huggingface_hub import cached_assets_path

        self._address = Address.of(path)
        self._size, checksum = entry(path)
        self._folder = cached_assets_path("bert-flax", self._address.repository, checksum)
        self._position = 0
        self._latest: dict[int, bytes] = {}  # one block, by its number

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        number, offset = divmod(self._position, _BLOCK)
        if number not in self._latest:
            self._latest = {number: self._block(number)}
        content = self._latest[number][offset : offset + len(buffer)]
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def _block(self, number: int) -> bytes:
        path = self._folder / str(number)
        start = number * _BLOCK
        size = min(_BLOCK, self._size - start)
        content = path.read_bytes() if path.exists() else b""
        if len(content) != size:  # a short one was being written, perhaps by another run
            content = self._download(start, size)
            path.write_bytes(content)
        return content

    def _download(self, start: int, size: int) -> bytes:
        from huggingface_hub import hf_hub_url
        from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff

        repository, revision, inside = self._address
        url = hf_hub_url(repository, inside, repo_type="dataset", revision=revision)
        headers = build_hf_headers() | {"Range": f"bytes={start}-{start + size - 1}"}

        def fetch() -> bytes:
            response = http_backoff("GET", url, headers=headers, timeout=3 * _SECONDS_TO_ANSWER)
            hf_raise_for_status(response)
            return response.content

        content = _ask(self._address, fetch)
        if len(content) != size:
            raise HubUnreachable(
                f"{url} gave {len(content):,} bytes, where {size:,} were asked for."
            )
        return content


def _ask(address: Address, request: Callable[[], T]) -> T:
    """The library tries a cut connection again, but not a request that came too soon."""
    with explained(address.repository, address.revision, is_model=False):
        for seconds in _WAITS:
            try:
                return request()
            except Exception as error:  # its type depends on the version of huggingface_hub
                if _status_of(error) != _TOO_OFTEN:
                    raise
            log.warning("The Hugging Face hub asks for a pause: waiting %d s.", seconds)
            time.sleep(seconds)
        return request()


def _status_of(error: BaseException) -> int | None:
    responses = (getattr(cause, "response", None) for cause in causes(error))
    return next((response.status_code for response in responses if response is not None), None)


@contextlib.contextmanager
def explained(repository: str, revision: str, *, is_model: bool) -> Iterator[None]:
    """Turn the hub's refusal of a model or a data set, or its silence, into a message."""
    from huggingface_hub import constants, errors

    name = f"`{repository}`"
    start = f"{name} is not a folder, and" if is_model else f"For the data set {name},"
    try:
        yield
    except (UserError, AttributeError, TypeError, ImportError):
        raise  # a bug must not pass for a hub that is down
    except errors.GatedRepoError:
        page = f"{constants.ENDPOINT}/{'' if is_model else 'datasets/'}{repository}"
        raise UserError(
            f"{name} is gated. Accept its terms at {page}, and then run `hf auth login`."
        ) from None
    except errors.RevisionNotFoundError:
        raise UserError(f"{name} has no revision `{revision}` on the Hugging Face hub.") from None
    except Exception as error:
        if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
            raise  # the cache's disk failed, not the network
        status = _status_of(error)
        if status in (401, 403, 404):
            raise UserError(
                f"{start} the Hugging Face hub shows no such name ({status}). Check the spelling. "
                "If it is private or gated, or your token has expired, run `hf auth login`."
            ) from None
        is_refused = status and status < 500 and status != _TOO_OFTEN
        if is_refused or isinstance(error, errors.HFValidationError):
            reason = first_line(error)
            raise UserError(f"{start} the Hugging Face hub did not give it: {reason}") from None
        remedy = "Or name the model's folder." if is_model else "What has come is kept."
        raise HubUnreachable(
            f"{start} the Hugging Face hub cannot be reached at {constants.ENDPOINT} "
            f"({first_line(causes(error)[-1])}). Run again later. {remedy}"
        ) from None
