"""The fine-tuning settings that suit the model of each recipe."""

from typing import Any

from bert_flax.pretraining.recipes import RecipeName
from tasks.kinds import Kind

# For every task.
PRESETS: dict[RecipeName, dict[str, Any]] = {
    "paper": {},
    "fast": {"dropout": 0.1, "crf": True, "best_epoch": True, "linear": True},
    "adapt": {"dropout": 0.1, "crf": True, "best_epoch": True, "linear": True},
}

# A small training set gets more epochs: as many as make this many updates, within the limits.
_EPOCHS = {"fast": (1500, 4, 15), "adapt": (600, 3, 8)}


def by_kind(recipe: RecipeName, kind: Kind) -> dict[str, Any]:
    if recipe != "paper":
        rate = 5e-4 if recipe == "fast" else 5e-5
        return {"batch_size": 16, "learning_rate": (rate,), "warmup": 0.1}
    # The paper's for texts, and for words the defaults of the transformers example that it used.
    if kind.labels_words:
        return {"epochs": 3, "batch_size": 8, "learning_rate": (5e-5,), "warmup": 0.0}
    return {"epochs": 3, "batch_size": 16, "learning_rate": (2e-5,), "warmup": 0.1}


def epochs_for(recipe: RecipeName, steps_in_epoch: int) -> int:
    steps, fewest, most = _EPOCHS[recipe]
    return min(max(round(steps / steps_in_epoch), fewest), most)
