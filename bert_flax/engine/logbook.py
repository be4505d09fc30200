"""The record of a run: metrics.jsonl, held_out.jsonl and TensorBoard."""

import contextlib
import json
import logging
import tempfile
import threading
import time
from typing import Any, Self

from bert_flax import files
from bert_flax.errors import first_line
from bert_flax.files import Path

log = logging.getLogger(__name__)

VERSION = 1
TRAIN, HELD_OUT = "metrics", "held_out"
_SECONDS_BETWEEN_UPLOADS = 60


def read_rows(folder: Path, name: str) -> list[dict[str, Any]]:
    path = folder / f"{name}.jsonl"
    lines = path.read_bytes().split(b"\n") if path.exists() else []
    rows = []
    for line in lines[:-1]:  # a kill can leave the last line unfinished
        with contextlib.suppress(ValueError):  # a power cut can leave a line of NULs
            rows.append(json.loads(line))
    files.check_version(path, max((row["version"] for row in rows), default=0), VERSION)
    return rows


class Logbook:
    """Goes on from step `done`, forgetting what an earlier run logged beyond it."""

    def __init__(self, folder: Path, done: int) -> None:
        from tensorboardX.event_file_writer import EventsWriter  # slow: it imports PyTorch

        self._folder = folder
        # A bucket's files cannot grow, so they grow here and are uploaded.
        self._scratch = tempfile.TemporaryDirectory() if files.is_remote(folder) else None
        self._local = Path(self._scratch.name) if self._scratch else folder
        self._is_due = threading.Event()
        self._is_closed = False
        self._uploader = threading.Thread(target=self._upload_now_and_then, daemon=True)
        for name in (TRAIN, HELD_OUT):
            kept = [row for row in read_rows(folder, name) if done and row["step"] <= done]
            files.write(self._local / f"{name}.jsonl", "".join(json.dumps(r) + "\n" for r in kept))
        # Not SummaryWriter, whose thread dies on a full disk and leaves the trainer waiting.
        files.make_folder(board := self._local / "tensorboard")
        self._board = EventsWriter(str(board / "events"), f".{time.time_ns()}")
        self._post(done + 1 if done else 0, session_log={"status": "START"})  # hides later steps
        if self._scratch:
            self._uploader.start()

    def write(self, name: str, step: int, values: dict[str, Any]) -> None:
        with open(self._local / f"{name}.jsonl", "a", newline="\n") as file:
            file.write(json.dumps({"step": step, **values, "version": VERSION}) + "\n")
        group = "train" if name == TRAIN else name
        known = [(key, value) for key, value in values.items() if value is not None]
        scalars = [{"tag": f"{group}/{key}", "simple_value": value} for key, value in known]
        self._post(step, summary={"value": scalars})

    def _post(self, step: int, **content: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._board.write_event(Event(wall_time=time.time(), step=step, **content))
        self._board.flush()

    def flush(self) -> None:
        """Start an upload to the bucket now. Training does not wait, and goes on if it fails."""
        self._is_due.set()

    def _upload_now_and_then(self) -> None:
        has_failed, is_last = False, False
        while not is_last:
            self._is_due.wait(_SECONDS_BETWEEN_UPLOADS)
            self._is_due.clear()
            is_last = self._is_closed
            try:
                for path in files.files_under(self._local):
                    files.copy(path, self._folder / files.relative(path, self._local))
            except Exception as error:  # gcsfs's errors are not OSErrors
                if not has_failed:
                    log.warning("The log has not reached %s: %s", self._folder, first_line(error))
                has_failed = True
            else:
                has_failed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._board.close()
        if self._scratch:
            self._is_closed = True
            self.flush()
            self._uploader.join()
            self._scratch.cleanup()
