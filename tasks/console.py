"""What the terminal shows, and a failure as a one-line message."""

import contextlib
import errno
import hashlib
import io
import logging
import os
import platform
import re
import signal
import socket
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from tqdm import tqdm

from bert_flax import files
from bert_flax.errors import (
    Interrupted,
    UserError,
    causes,
    ending_signals,
    first_line,
    install_command,
)
from bert_flax.progress import LOGGERS, NOTICE

SECONDS_TO_STOP = 5
COMPILATION_CACHE_BYTES = 2**30
_CACHES = {"MPLCONFIGDIR": "matplotlib", "NUMBA_CACHE_DIR": "numba", "CUDA_CACHE_PATH": "cuda"}


class _ProgressBarHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        clock = time.strftime("%H:%M:%S", time.localtime(record.created))
        warning = "warning: " if record.levelno >= logging.WARNING else ""
        with contextlib.suppress(OSError):  # a terminal that has hung up must not prevent a save
            tqdm.write(f"{clock} {warning}{record.getMessage()}", file=sys.stderr)


_SCREEN = _ProgressBarHandler()


def _unraisable_hook(unraisable: Any) -> None:
    is_from_failed_save = str(unraisable.exc_value) == "Event loop is closed"
    if not (is_from_failed_save or isinstance(unraisable.exc_value, KeyboardInterrupt)):
        sys.__unraisablehook__(unraisable)


def open_streams() -> None:
    """Put the null device in place of a closed stream, and write UTF-8 to a file or a pipe."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            # It takes the stream's free descriptor, which a file of the run would get otherwise.
            null = open(os.devnull, mode, encoding="utf-8")  # noqa: SIM115
            os.set_inheritable(null.fileno(), True)
            setattr(sys, name, null)
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)


@contextlib.contextmanager
def quietly(verbose: bool) -> Iterator[None]:
    """Leave detail and other libraries' warnings to the run's log.

    A pipe or a file still gets every message, since it cannot show a bar.
    """
    if sys.stderr.isatty() and not verbose:
        _SCREEN.setLevel(NOTICE)
        logging.captureWarnings(True)
    try:
        yield
    finally:
        logging.captureWarnings(False)
        _SCREEN.setLevel(logging.NOTSET)


@contextlib.contextmanager
def logging_to(handler: logging.Handler) -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in LOGGERS]
    for logger in loggers:
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False
    # When a save fails, Orbax leaves a traceback for every array. We report the cause in a line.
    for name in ("absl", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    sys.unraisablehook = _unraisable_hook
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
            logger.propagate = True


@contextlib.contextmanager
def stopping_promptly(farewell: str) -> Iterator[None]:
    """Signals to stop raise an exception, and end the process if that takes too long.

    Python handles no signal while it is inside a compiler, a solver or a download's threads. A run
    survives being ended at any point. Pre-training has its own handlers, and all the time to save.
    """
    finished = threading.Event()
    reader, writer = socket.socketpair()  # Windows cannot send signals to a pipe
    writer.setblocking(False)

    def stop(number: int, _: Any) -> None:
        raise Interrupted(number)

    def watch() -> None:
        with reader:
            while received := reader.recv(1):
                is_ours = signal.getsignal(received[0]) in (stop, signal.default_int_handler)
                if is_ours and not finished.wait(SECONDS_TO_STOP):
                    os.write(2, f"{farewell}\n".encode())
                    os._exit(128 + received[0])

    threading.Thread(target=watch, daemon=True).start()
    handlers = {number: signal.signal(number, stop) for number in ending_signals()}
    wakeup = signal.set_wakeup_fd(writer.fileno())
    try:
        yield
    finally:
        finished.set()
        for number, handler in handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(wakeup)
        writer.close()


def use_library_caches() -> None:
    """Keep what libraries would leave in the home folder, or in their own, in our cache."""
    for variable, name in _CACHES.items():
        os.environ.setdefault(variable, str(files.cache() / name))
    # PyTorch makes this folder as it is imported, though nothing here compiles with it.
    with contextlib.suppress(FileNotFoundError):  # a read-only container has no temporary folder
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", tempfile.gettempdir())


def use_compilation_cache() -> None:
    """Have JAX, which is not yet imported, keep compiled programs for later commands."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    # Machines may share a home folder, and one processor's code can crash another.
    processor = hashlib.sha256(_processor().encode()).hexdigest()[:16]
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(files.cache() / "compiled" / processor)
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(COMPILATION_CACHE_BYTES))
    # If the cache is damaged or read-only, JAX compiles as usual.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def _processor() -> str:
    """The CPU's instruction sets, or the machine's name where the system does not list them."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as file:
        if features := re.search(r"^(flags|Features)\s*:.*", file.read(), re.MULTILINE):
            return features[0]
    return platform.node()


# The one place where a command's failure becomes a line of text and an exit status.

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
    open_streams()
    use_library_caches()
    use_compilation_cache()
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "0" if sys.stderr.isatty() else "1")
    os.environ["MPLBACKEND"] = "agg"  # a notebook hands down one that only its kernel has
    try:
        with logging_to(_SCREEN), stopping_promptly(farewell):
            command()
            sys.stdout.flush()
    except BaseException as error:  # a panic in Rust is no Exception
        try:
            sys.stdout.flush()
        except OSError:  # it would fail again at exit, with a traceback
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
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
        if isinstance(cause, MemoryError) or _NO_MEMORY.search(str(cause)):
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
    # A bundle's own install leaves most libraries out. A missing part of a package is a bug.
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        return (
            f"This needs `{error.name}`, which is not installed. For the full install, run in the "
            f"bert-flax folder: {install_command('serve')}"
        )
    if number := _error_number(error):
        return f"{_place(chain)}{os.strerror(number)}."
    return f"{_place(chain)}{first_line(error)}" if isinstance(error, OSError) else None


def _error_number(error: BaseException) -> int | None:
    if isinstance(error, OSError) and error.errno in errno.errorcode:
        return error.errno
    if match := _ERROR_NUMBER.search(str(error)):
        return int("".join(match.groups("")))
    return next((number for number in _FULL_DISK if os.strerror(number) in str(error)), None)


def _place(chain: list[BaseException]) -> str:
    """The start of a message: the file that failed, or else what was being worked on."""
    files = [cause.filename for cause in chain if isinstance(cause, OSError)]
    quoted = [path for cause in chain for path in _QUOTED_PATH.findall(str(cause))]
    named = [vars(cause).get("working_on") for cause in reversed(chain)]
    return next((f"{path}: " for path in (*files, *quoted, *named) if path), "")
