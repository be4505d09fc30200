"""The one place where a command's failure becomes a line of text and an exit status."""

import errno
import os
import re
import signal
import sys
from collections.abc import Callable

from bert_flax.errors import UserError, causes, first_line, install_command
from tasks import console

_BROKEN_PIPE = 141  # as after SIGPIPE, which Windows lacks
_FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Libraries in C++ and Rust give the cause only in a message, under whatever type of exception.
_NO_MEMORY = re.compile(
    r"[Oo]ut of memory"  # XLA, CUDA
    r"|RESOURCE_EXHAUSTED.*(?:[Aa]llocat|memory)"  # XLA; alone, it may be a quota
    r"|can't allocate memory|not enough memory"  # PyTorch
    r"|Cannot allocate memory|std::bad_alloc"
    r"|can't start new thread|failed to map segment from shared object"  # under `ulimit -v`
)
_ERROR_NUMBER = re.compile(
    r"\(os error (\d+)\)"  # safetensors, tokenizers
    r"|os_error_code='(\d+)'|OS error (\d+)"  # TensorStore
)
_BUCKET_LIBRARIES = ("gcsfs", "aiohttp", "google.auth")
_QUOTED_PATH = re.compile(r"""["'](/[^"']+)["']""")


def exit_status(command: Callable[[], None], *, resumes: bool = False) -> int:
    """2 for a user's mistake and 1 for a failure of the machine. A bug keeps its traceback."""
    farewell = "Stopped. Run the same command to go on." if resumes else "Stopped."
    console.open_streams()
    console.use_library_caches()
    console.use_compilation_cache()
    try:
        with console.showing_progress(), console.stopping_promptly(farewell):
            command()
            sys.stdout.flush()
    except BaseException as error:  # a panic in Rust is no Exception
        _flush_or_discard_output()
        if _has_reader_left(error):
            return _BROKEN_PIPE
        if stop := next((c for c in causes(error) if isinstance(c, KeyboardInterrupt)), None):
            print(farewell, file=sys.stderr)
            return 128 + getattr(stop, "signal", signal.SIGINT)
        if not (message := explain(error)):
            raise
        print(f"error: {message}", file=sys.stderr)
        return 2 if isinstance(error, UserError) and message == str(error) else 1
    return 0


def _flush_or_discard_output() -> None:
    """Output that cannot be written would fail again at exit, with a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _has_reader_left(error: BaseException) -> bool:
    """Whether `| head` has read enough. Windows calls that an invalid argument."""
    if sys.platform == "win32" and isinstance(error, OSError) and not error.filename:
        return error.errno in (errno.EINVAL, errno.EPIPE)
    return isinstance(error, BrokenPipeError)


def explain(error: BaseException) -> str | None:
    """What went wrong and where, or None for a bug.

    A lack of memory or disk outranks what was made of it on the way up, such as "is damaged".
    """
    # A validation error prints the config that it refused, which YAML's aliases can make vast.
    chain = [cause for cause in causes(error) if type(cause).__name__ != "ValidationError"]
    # Our own messages quote users' text, so they are never searched for a cause.
    foreign = [cause for cause in reversed(chain) if not isinstance(cause, UserError)]
    is_worded = isinstance(error, UserError) or (type(error) is OSError and not error.errno)
    for cause in foreign:
        if (number := _error_number(cause)) in _FULL_DISK:
            if is_worded and os.strerror(number) in str(error):
                return str(error)
            return f"{_place(chain)}{os.strerror(number)}. Make room, and run again to go on."
        if _lacks_memory(cause):
            if isinstance(error, UserError) and "fit in" in str(error):  # it names the setting
                return str(error)
            return (
                f"{_place(chain)}Out of memory ({first_line(cause)}). Free some, or choose a "
                "smaller batch or model, and run again to go on."
            )
        if type(cause).__module__.startswith(_BUCKET_LIBRARIES):
            return (
                f"{_place(chain)}The bucket did not answer, or refused ({first_line(cause)}). Run "
                "again to go on. If your login has expired: gcloud auth application-default login"
            )
    if is_worded:
        return str(error)
    if isinstance(error, ModuleNotFoundError) and _is_library(error.name):
        return (
            f"This needs `{error.name}`, which is not installed. For the full install, run in the "
            f"bert-flax folder: {install_command('serve')}"
        )
    if number := _error_number(error):
        return f"{_place(chain)}{os.strerror(number)}."
    return f"{_place(chain)}{first_line(error)}" if isinstance(error, OSError) else None


def _is_library(module: str | None) -> bool:
    """A bundle's own install leaves most libraries out. A missing part of a package is a bug."""
    return module is not None and "." not in module


def _error_number(error: BaseException) -> int | None:
    if isinstance(error, OSError) and error.errno in errno.errorcode:
        return error.errno
    if found := _ERROR_NUMBER.search(str(error)):
        return int("".join(found.groups("")))
    return next((number for number in _FULL_DISK if os.strerror(number) in str(error)), None)


def _lacks_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))


def _place(chain: list[BaseException]) -> str:
    """The start of a message: the file that failed, or else what was being worked on."""
    files = [cause.filename for cause in chain if isinstance(cause, OSError)]
    quoted = [path for cause in chain for path in _QUOTED_PATH.findall(str(cause))]
    named = [vars(cause).get("working_on") for cause in reversed(chain)]
    return next((f"{path}: " for path in (*files, *quoted, *named) if path), "")
