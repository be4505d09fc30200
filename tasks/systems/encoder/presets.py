"""The fine-tuning settings that suit the model of each recipe."""

from typing import Any

from bert_flax.pretraining.recipes import RecipeName, rate_for_width
from tasks.kinds import Kind

_PRESETS: dict[RecipeName, dict[str, Any]] = {
    "paper": {},
    "fast": {"dropout": 0.1, "masking": 0.15, "crf": True, "best_epoch": True, "linear": True},
    "adapt": {"dropout": 0.1, "crf": True, "best_epoch": True, "linear": True},
}
_STUDENT: dict[str, Any] = {
    "batch_size": 32,
    "dropout": 0.1,
    "crf": True,
    "best_epoch": True,
    "linear": False,
}

# Each is (updates, fewest epochs, most epochs). A fit gets the epochs that make about that many
# updates, so a small training set gets more.
_EPOCHS = {"paper": (0, 3, 25), "fast": (2000, 4, 25), "adapt": (600, 3, 8)}
_STUDENT_EPOCHS = (4000, 2, 25)
# A parser has far more new weights to learn than a tagger. The paper has no parser to follow.
_PARSER_EPOCHS = {"paper": (2700, 3, 30), "fast": (10_000, 6, 60), "adapt": (2700, 3, 30)}
_FAST_RATE, _STUDENT_RATE = 5e-4, 1e-3  # at a width of 256


def for_model(recipe: RecipeName, hidden: int | None) -> dict[str, Any]:
    """The settings that suit every task. `hidden` is known only for this run's own model."""
    if recipe == "fast" and hidden:
        return _PRESETS[recipe] | {"learning_rate": (rate_for_width(_FAST_RATE, hidden),)}
    return _PRESETS[recipe]


def for_student(hidden: int | None) -> dict[str, Any]:
    """`hidden` is the width of a student whose layers are new."""
    if not hidden:
        return _STUDENT
    return _STUDENT | {"learning_rate": (rate_for_width(_STUDENT_RATE, hidden),), "masking": 0.1}


def by_kind(recipe: RecipeName, kind: Kind) -> dict[str, Any]:
    if recipe == "fast":
        return {"batch_size": 16, "learning_rate": None, "base_rate": _FAST_RATE, "warmup": 0.1}
    if recipe == "adapt" or kind.has_trees:
        return {"batch_size": 16, "learning_rate": [5e-5], "warmup": 0.1}
    # For texts these are the paper's settings. For words they are the defaults of the transformers
    # example that the paper used.
    if kind.labels_words:
        return {"epochs": 3, "batch_size": 8, "learning_rate": [5e-5], "warmup": 0.0}
    return {"epochs": 3, "batch_size": 16, "learning_rate": [2e-5], "warmup": 0.1}


def epoch_rule(recipe: RecipeName, kind: Kind, is_student: bool) -> tuple[int, int, int]:
    if is_student:
        return _STUDENT_EPOCHS
    return (_PARSER_EPOCHS if kind.has_trees else _EPOCHS)[recipe]


def epochs_for(rule: tuple[int, int, int], steps_in_epoch: int, wanted_steps: int | None) -> int:
    steps, fewest, most = rule
    if wanted_steps:
        steps = wanted_steps
        fewest = 1
    return min(max(round(steps / steps_in_epoch), fewest), most)
