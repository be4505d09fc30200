"""The one place where a command's failure becomes a line of text and an exit status."""

import os
import signal
import sys
from collections.abc import Callable

from bert_flax.errors import UserError
from tasks import console


def exit_status(command: Callable[[], None]) -> int:
    try:
        with console.showing_progress(), console.stopping_on_sigterm():
            command()
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # `| head` has read enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        return 128 + signal.SIGPIPE
    except OSError as error:  # a full disk, say: no mistake of the user's, and none of ours
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        print("Stopped. Run the same command to go on.", file=sys.stderr)
        return 128 + getattr(stop, "signal", signal.SIGINT)
    return 0
