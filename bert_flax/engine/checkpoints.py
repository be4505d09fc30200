"""Where Orbax checkpoints are, and which are finished. `saving.py` writes and reads them.

This imports neither Orbax nor JAX, so that `bert-flax status` answers at once.
"""

from bert_flax import files
from bert_flax.files import Path

_COMMIT_FILE = "commit_success.txt"


def checkpoints_folder(folder: Path) -> Path:
    return folder / "checkpoints"


def step_folder(folder: Path, step: int) -> Path:
    return checkpoints_folder(folder) / str(step)


def saved_steps(folder: Path) -> list[int]:
    """The steps with a finished checkpoint, oldest first."""
    if not (directory := checkpoints_folder(folder)).exists():
        return []
    numbered = (path for path in directory.iterdir() if path.name.isdecimal())
    return sorted(int(path.name) for path in numbered if _is_finished(path))


def _is_finished(path: Path) -> bool:
    """Orbax ends a save by renaming a temporary folder or, in a bucket, by writing one file."""
    return (path / _COMMIT_FILE).exists() if files.is_remote(path) else path.is_dir()
