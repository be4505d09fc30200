"""The one error that users see."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Something that the user can mend. The message names the file and line, or the config key."""


def suggestion(wrong: str, valid: Iterable[str]) -> str:
    """The end of a message about a name that does not exist."""
    names = list(valid)
    if nearest := difflib.get_close_matches(wrong.lower(), names, n=1):
        return f"Did you mean `{nearest[0]}`?"
    return f"Choose from: {', '.join(names)}."


class Interrupted(KeyboardInterrupt):
    """The process was asked to stop, by Ctrl-C or by SIGTERM."""

    def __init__(self, signal: int) -> None:
        self.signal = signal
