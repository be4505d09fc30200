"""Where a student finds its teacher's work, for one task."""

from typing import NamedTuple

from bert_flax import files
from bert_flax.errors import UserError
from bert_flax.files import Path
from tasks.kinds import Kind


class Fit(NamedTuple):
    """One seed of a system."""

    scores: Path
    model: Path


class Teacher(NamedTuple):
    stages: tuple[str, ...]  # all that the student reads
    soft_labels: Path | None  # unless it is to learn from the gold labels alone
    encoders: tuple[Fit, ...]  # the seeds of the encoder that it is cut from, if it is
    language: str  # whose letters such a student keeps


def best_model(fits: tuple[Fit, ...], kind: Kind) -> Path:
    """Of the seed that is best on dev."""
    best = max(fits, key=lambda f: files.read_json(f.scores, version=1)["dev"][kind.headlines[0]])
    if not best.model.exists():
        raise UserError(
            f"{best.model} is missing, and a student needs it. "
            f"Remove {best.model.parent}, and run again."
        )
    return best.model
