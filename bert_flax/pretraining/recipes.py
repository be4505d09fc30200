"""The presets behind `bert.recipe`. Any key of the config overrides its recipe's."""

from typing import Any, Literal

from bert_flax.model.config import ModelConfig

RecipeName = Literal["paper", "fast", "adapt"]
Section = dict[str, Any]

PUBLIC_MODEL = "FacebookAI/xlm-roberta-base"

PRESETS: dict[str, Section] = {
    "paper": {},
    "fast": {
        "model": {"type": "modernbert", "dropout": 0},
        "embeddings": "counted",
        "phases": [{"length": 128, "steps": 225_000}, {"length": 512, "steps": 25_000}],
        "masking": {"rate": 0.25, "whole_words": False},
        "optimizer": {"type": "muon", "beta2": 0.98, "bias_correction": True},
    },
    "adapt": {
        "init": {"model": PUBLIC_MODEL, "vocabulary": "trim"},
        "model": {"dropout": 0},
        "examples": "packed",
        "batch_size": 16,
        "phases": [{"length": 128, "steps": 10_000}],
        "masking": {"rate": 0.25},
        "optimizer": {"learning_rate": 2e-4, "beta2": 0.98, "bias_correction": True},
    },
}

NEAR_ATTENTION = {"rotary_base": 1000, "local_attention": {"window": 16, "rotary_base": 1000}}


def scaled_settings(
    recipe: RecipeName, steps: int, examples: int, model: ModelConfig, is_new: bool
) -> Section:
    """The settings that follow from the length of the run and the width of the model."""
    if recipe == "paper":
        return {}
    optimizer: Section = {"warmup_steps": min(steps // 15, 2500)}
    if recipe == "fast":
        optimizer["learning_rate"] = rate_for_width(3e-3, model.hidden)
    optimizer["decay_steps"] = max(1, steps // 2)
    # With these, held-out evaluation takes about a fortieth of a short run.
    held_out = {
        "every_steps": min(5000, -(-steps // 4)),
        "examples": min(4096, 16 + examples // 64),
    }
    settings: Section = {"optimizer": optimizer, "held_out": held_out}
    # A small model learns sooner if most layers see only their neighbours. A large one would lose
    # its fused attention by it.
    if recipe == "fast" and is_new and model.is_rotary and model.hidden < 512:
        settings["model"] = NEAR_ATTENTION
    return settings


def rate_for_width(rate: float, hidden: int) -> float:
    """Scale `rate`, a learning rate that suits a width of 256, to the width `hidden`."""
    scale = (256 / hidden) ** 1.5 if hidden > 256 else min(2, (256 / hidden) ** 0.75)
    return float(f"{rate * scale:.2g}")


def overridden(preset: Any, given: Any) -> Any:
    """Sections merge key by key, and anything else that is given replaces the preset's."""
    if not (isinstance(preset, dict) and isinstance(given, dict)):
        return given
    return preset | {key: overridden(preset.get(key), value) for key, value in given.items()}
