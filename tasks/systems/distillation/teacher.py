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
    stages: tuple[str, ...]  # all the teacher's stages that the student reads
    soft_labels: Path | None  # None if the student learns from the gold labels alone
    encoders: tuple[Fit, ...]  # for a student with `layers`, the fits that it may be cut from
    language: str  # such a student keeps the pieces for this language's alphabet


def best_model(fits: tuple[Fit, ...], kind: Kind) -> Path:
    """The model folder of the seed that is best on dev."""
    best = max(fits, key=lambda f: files.read_json(f.scores, version=1)["dev"][kind.headlines[0]])
    if not best.model.exists():
        raise UserError(
            f"{best.model} is missing, and a student needs it. "
            f"Remove {best.model.parent}, and run again."
        )
    return best.model
