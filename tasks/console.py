"""What a command sets up in its process: streams, logging, signals and caches."""

import contextlib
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
import warnings
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

from bert_flax import files
from bert_flax.errors import Interrupted, ending_signals
from bert_flax.progress import LOGGERS, NOTICE

SECONDS_TO_STOP = 5
COMPILATION_CACHE_BYTES = 2**30
_LIBRARY_CACHES = {
    "MPLCONFIGDIR": "matplotlib",
    "NUMBA_CACHE_DIR": "numba",
    "CUDA_CACHE_PATH": "cuda",
}


class _ProgressBarHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = "warning: " if record.levelno >= logging.WARNING else ""
        with contextlib.suppress(OSError):  # a terminal that has hung up must not prevent a save
            tqdm.write(f"{self.format(record)} {warning}{record.getMessage()}", file=sys.stderr)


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
def showing_progress() -> Iterator[None]:
    handler = _ProgressBarHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s", "%H:%M:%S"))
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "0" if sys.stderr.isatty() else "1")
    os.environ["MPLBACKEND"] = "agg"  # a notebook hands down one that only its kernel has
    with logging_to(handler):
        yield


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Leave detail and other libraries' warnings to the run's log."""
    handlers = logging.getLogger("tasks").handlers
    shown = next(one for one in handlers if isinstance(one, _ProgressBarHandler))
    shown.setLevel(NOTICE)
    logging.captureWarnings(True)
    try:
        yield
    finally:
        logging.captureWarnings(False)
        shown.setLevel(logging.NOTSET)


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
    for variable, name in _LIBRARY_CACHES.items():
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
