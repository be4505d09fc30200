"""The paths of a fit's checkpoints, and the progress that they record."""

import contextlib

from bert_flax import files
from bert_flax.files import Path


def rate_checkpoint(checkpoint: Path, number: int) -> Path:
    return checkpoint.parent / f"rate-{number}" / checkpoint.name


def checkpoints_of(checkpoint: Path) -> list[Path]:
    """A fit's existing checkpoints: its own, and those of rates that ran as separate jobs."""
    paths = [checkpoint, *files.matching(checkpoint.parent / "rate-*" / checkpoint.name)]
    return [path for path in paths if path.exists()]


def saved_progress(checkpoint: Path) -> str | None:
    """How far a fit has got, if it has a checkpoint that can be read."""
    for path in checkpoints_of(checkpoint):
        from bert_flax.engine import snapshot  # imports JAX, which `status` seldom needs

        with contextlib.suppress(FileNotFoundError, files.Damaged):
            return snapshot.read_about(path)["progress"]
    return None
