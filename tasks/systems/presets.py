"""The values that each recipe gives to the keys of a `type: bert` system."""

from typing import Any

from bert_flax.pretraining.config import RecipeName
from tasks.kinds import Kind, Problem

PRESETS: dict[RecipeName, dict[str, Any]] = {
    "paper": {},
    "fast": {"dropout": 0.1, "masking": 0.15, "crf": True, "best_epoch": True, "linear": True},
    "adapt": {"dropout": 0.1, "crf": True, "best_epoch": True, "linear": True},
}

# Each is (updates, fewest epochs, most epochs). A fit gets the epochs that make about that many
# updates, so a small training set gets more.
EPOCHS = {"paper": (0, 3, 25), "fast": (2000, 4, 25), "adapt": (600, 3, 8)}
# A parser has far more new weights to learn than a tagger. The paper has no parser to follow.
PARSER_EPOCHS = {"paper": (2700, 3, 30), "fast": (10_000, 6, 60), "adapt": (2700, 3, 30)}
FAST_RATE = 5e-4  # at a width of 256
MIDDLE_RATE = 1e-4  # a few layers do the work of all, and so have further to move
# With every layer frozen, all the weights that are trained are new.
READOUT = {"epochs": None, "learning_rate": [1.5e-3], "base_rate": None, "warmup": 0.1}
READOUT_EPOCHS = (1500, 3, 25)


def by_kind(recipe: RecipeName, kind: Kind) -> dict[str, Any]:
    if recipe == "fast":
        return {"batch_size": 16, "learning_rate": None, "base_rate": FAST_RATE, "warmup": 0.1}
    if recipe == "adapt" or kind.problem is Problem.TREE:
        return {"batch_size": 16, "learning_rate": [5e-5], "warmup": 0.1}
    # For texts these are the paper's settings. For words they are the defaults of the transformers
    # example that the paper used.
    if kind.labels_words:
        return {"epochs": 3, "batch_size": 8, "learning_rate": [5e-5], "warmup": 0.0}
    return {"epochs": 3, "batch_size": 16, "learning_rate": [2e-5], "warmup": 0.1}
