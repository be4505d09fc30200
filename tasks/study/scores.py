"""Reading a fit's stored scores, and the note that goes with them."""

import contextlib
from typing import Any

from bert_flax import files
from tasks.datasets.task import VERSION as TASK_VERSION
from tasks.study.config import Study

VERSION = 1  # of scores.json and results.json


def read_scores(study: Study, stage: str) -> dict[str, Any]:
    return files.read_json(study.folder.result(stage).scores, version=VERSION)


def note_on(study: Study, task: str) -> str | None:
    """The config's note, and any on how the splits came about."""
    notes = [study.tasks[task].note]
    # The file may be lost or damaged, if the run stopped before repairing it.
    with contextlib.suppress(FileNotFoundError, files.Damaged):
        path = study.folder.task(task) / "task.json"
        notes.append(files.read_json(path, version=TASK_VERSION).get("note"))
    return " ".join(filter(None, notes)) or None
