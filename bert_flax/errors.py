"""The errors that users see as a line of text, and what helps to word them."""

import contextlib
import difflib
import os
import signal
from collections.abc import Iterable, Iterator


class UserError(Exception):
    """Something that the user can fix. The message names the file and line, or the config key."""


class HubUnreachable(UserError):
    """A hub did not answer, or is out of order. Asking again later may work."""


def causes(error: BaseException) -> list[BaseException]:
    """The error, then each one that led to it, even where `from None` hides it."""
    chain = [error]
    while (earlier := chain[-1].__cause__ or chain[-1].__context__) and earlier not in chain:
        chain.append(earlier)
    return chain


def first_line(error: BaseException) -> str:
    """The first line of a library's error message, which may be empty or run to pages."""
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__


@contextlib.contextmanager
def working_on(path: str | os.PathLike[str]) -> Iterator[None]:
    """Attach `path` to any error, so that a full disk or a lack of memory is reported with it."""
    try:
        yield
    except Exception as error:
        vars(error).setdefault("working_on", os.fspath(path))
        raise


def suggestion(wrong: str, valid: Iterable[str]) -> str:
    """The end of a message about a name that does not exist."""
    names = list(valid)
    if nearest := difflib.get_close_matches(wrong.lower(), names, n=1):
        return f"Did you mean `{nearest[0]}`?"
    return f"Choose from: {', '.join(names)}."


def install_command(extra: str) -> str:
    """The command that installs an extra from the bert-flax folder, as the README gives it."""
    return f'pip install -c constraints.txt ".[{extra}]"'


def ending_signals() -> list[signal.Signals]:
    """SIGTERM, and SIGHUP unless it is ignored, as under nohup.

    At a shutdown, systemd sends SIGHUP straight after SIGTERM, so both must be handled.
    """
    hangup = getattr(signal, "SIGHUP", None)
    if hangup and signal.getsignal(hangup) != signal.SIG_IGN:
        return [signal.SIGTERM, hangup]
    return [signal.SIGTERM]


class Interrupted(KeyboardInterrupt):
    """The process was asked to stop, by Ctrl-C, SIGTERM or SIGHUP."""

    def __init__(self, signal: int) -> None:
        self.signal = signal
