"""run.log, which has all of a run's messages, including those that a quiet terminal hides."""

import contextlib
import logging
import pathlib
from collections.abc import Iterator

from bert_flax import files
from bert_flax.files import Path
from bert_flax.progress import LOGGERS


class LogFile(logging.Handler):
    """Holds its lines back until `begin`, so that a run with nothing to do changes no file."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%F %T"))
        self._path, self._has_begun = path, False
        self._lines: list[str] = []

    def begin(self) -> None:
        self._has_begun = True

    def emit(self, record: logging.LogRecord) -> None:
        self._lines.append(f"{self.format(record)}\n")
        if not files.is_remote(self._path):  # a bucket cannot append, and gets them at the end
            self.flush()

    def flush(self) -> None:
        if not (self._has_begun and self._lines):
            return
        new, self._lines = "".join(self._lines).encode(errors="backslashreplace"), []
        # A failure to log must not stop the run or hide an error.
        with contextlib.suppress(Exception):
            if files.is_remote(self._path):
                earlier = self._path.read_bytes() if self._path.exists() else b""
                files.write(self._path, earlier + new)
            else:
                with pathlib.Path(self._path).open("ab") as file:
                    file.write(new)


@contextlib.contextmanager
def logging_into(path: Path) -> Iterator[LogFile]:
    handler = LogFile(path)
    loggers = [logging.getLogger(name) for name in (*LOGGERS, "py.warnings")]
    for logger in loggers:
        logger.addHandler(handler)
    try:
        yield handler
    except BaseException as error:
        handler.handle(logging.makeLogRecord({"levelname": "ERROR", "msg": repr(error)}))
        raise
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
        handler.flush()
