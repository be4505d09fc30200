"""One run in a folder at a time. A killed run never blocks the next."""

import contextlib
import logging
import os
import signal
import threading
import time
import uuid
from collections.abc import Iterator

import filelock

from bert_flax import files
from bert_flax.errors import UserError, first_line
from bert_flax.files import Path
from bert_flax.progress import NOTICE

log = logging.getLogger(__name__)

LEASE_SECONDS = 60.0
_NAME = ".lock"


@contextlib.contextmanager
def locked(run: Path) -> Iterator[None]:
    with contextlib.ExitStack() as held:
        try:
            files.make_folder(run)
            if files.is_remote(run):
                held.enter_context(_lease(run / _NAME))
            else:  # wait a moment, since `status` takes the lock briefly
                held.enter_context(filelock.FileLock(run / _NAME, timeout=0.5))
        except filelock.Timeout:
            raise UserError(f"Another bert-flax is running in {run}.") from None
        except OSError as error:
            raise UserError(f"output: {run} cannot be written to ({error}).") from None
        yield


def is_locked(run: Path) -> bool:
    path = run / _NAME
    if not path.exists():
        return False
    if files.is_remote(run):
        return time.time() - path.stat().mtime < LEASE_SECONDS
    try:
        with filelock.FileLock(path, blocking=False):
            return False
    except filelock.Timeout:
        return True
    except OSError:  # the folder is read-only, and so is its lock
        return False


@contextlib.contextmanager
def _lease(path: Path) -> Iterator[None]:
    """A bucket has no locks, so the owner keeps rewriting a file. If that stops, it has died."""
    me = uuid.uuid4().hex
    ending = threading.Event()
    _wait_for_expiry(path)
    files.write(path, f"{me} 0")
    time.sleep(LEASE_SECONDS / 30)  # of two that started together, the later writer wins
    if not _read(path).startswith(me):
        raise filelock.Timeout(os.fspath(path))

    def renew() -> None:
        while not ending.wait(LEASE_SECONDS / 6):
            try:
                if not _read(path).startswith(me):
                    log.warning("Another run has taken over %s, so this one stops.", path.parent)
                    # SIGKILL, since a last checkpoint would corrupt the other run's.
                    os.kill(os.getpid(), signal.SIGKILL)
                files.write(path, f"{me} {time.time()}")
            except Exception as error:  # the next renewal may get through
                log.warning("The lock %s could not be renewed: %s", path, first_line(error))

    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield
    finally:
        ending.set()
        renewing.join()
        path.unlink(missing_ok=True)


def _wait_for_expiry(path: Path) -> None:
    first = _read(path)
    if not first:
        return
    message = "%s exists. Waiting %.0f s to see whether another run still holds it."
    log.log(NOTICE, message, path, LEASE_SECONDS)
    for _ in range(12):
        time.sleep(LEASE_SECONDS / 12)
        now = _read(path)
        if not now:
            return
        if now != first:
            raise filelock.Timeout(os.fspath(path))


def _read(path: Path) -> str:
    return path.read_bytes().decode() if path.exists() else ""
