"""The `bert` section. The defaults are the paper's, and a recipe presets others."""

import dataclasses
from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from bert_flax.data.batches import Layout, MaskingConfig
from bert_flax.errors import UserError
from bert_flax.model.config import ModelConfig
from bert_flax.settings import (
    Internal,
    ModelChoice,
    ModelName,
    Settings,
    Share,
    refusal,
    unrecorded,
)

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

_SHORT_RUN = 20_000  # steps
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
        # In the narrowest, the output layer and Muon would take much of each step.
        if model.hidden < 256 and steps < _SHORT_RUN:
            settings |= {"sampled_pieces": 8 * model.hidden, "masking": {"rate": 0.4}}
            optimizer |= {"momentum": 0.85, "iterations": 3}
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


class PhaseConfig(Settings):
    length: int = Field(ge=8)
    """In pieces, with [CLS] and [SEP]. By default there are two phases, of 128 and 512."""
    steps: PositiveInt
    """Updates in this phase: by default 900,000 and 100,000."""
    batch_size: PositiveInt | None = None
    """The default is `bert.batch_size`."""
    accumulate: PositiveInt | None = unrecorded(None)
    """The default is `bert.accumulate`."""


class InitConfig(ModelChoice):
    """Go on from a pre-trained model. `init: MODEL` is short for `init: {model: MODEL}`."""

    model: ModelName
    """A hub name, a transformers folder, or the folder of an earlier run. It gives the shape."""
    vocabulary: Literal["new", "keep", "trim"] = "new"
    """`new` moves the model to the vocabulary of the `vocab` section. Without that section, `keep`
    takes the model's own, and `trim` those of its pieces that the corpus uses."""
    new_pieces: Literal["split", "fasttext", "random"] = "split"
    """A piece that the model lacks starts as the mean of the old pieces that spell it (`split`), or
    of the shared pieces that are nearest by this run's `fasttext` vectors. `random` is a control,
    in which the shared pieces too start as noise."""
    embedding_steps: NonNegativeInt = 0
    """Updates of the embeddings alone, before the phases and in the shape of the first."""
    embedding_learning_rate: PositiveFloat = 1e-3
    """It falls linearly to 0 over those, and always has Adam's bias correction."""

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, given: Any) -> Any:
        return {"model": given} if isinstance(given, str) and given else given

    @model_validator(mode="after")
    def _has_new_pieces(self) -> Self:
        if self.vocabulary != "new" and self.new_pieces != "split":
            raise refusal("new_pieces", f"with `vocabulary: {self.vocabulary}` there are none")
        return self


class OptimizerConfig(Settings):
    type: Literal["adam", "muon"] = "adam"
    """`muon` updates the layers' matrices by Muon, at Adam's scale, and the rest by Adam."""
    learning_rate: PositiveFloat = 1e-4
    """The peak. The rate falls linearly, to 0 at the end of the last phase."""
    warmup_steps: NonNegativeInt = 10_000
    """The rate rises from 0 over these."""
    decay_steps: PositiveInt | None = None
    """Hold the rate at its peak, and let it fall over only so many last steps."""
    beta1: Share = 0.9
    """Of Adam's mean."""
    beta2: Share = 0.999
    """Of Adam's variance."""
    epsilon: PositiveFloat = 1e-6
    """Adam's."""
    weight_decay: NonNegativeFloat = 0.01
    """Decoupled, and not applied to biases or layer norms."""
    clip_norm: PositiveFloat = 1.0
    """The gradient is scaled down to this norm before Adam sees it."""
    bias_correction: bool = False
    """The original BERT code's Adam has none."""
    momentum: Internal[Share] = 0.95  # Muon's
    iterations: Internal[Literal[3, 5]] = 5  # that make its updates orthogonal


class CheckpointConfig(Settings):
    every_steps: PositiveInt = 1000
    """Steps between checkpoints."""
    every_minutes: PositiveFloat = 15
    """A checkpoint is saved after this long or after `every_steps`, whichever is sooner."""
    min_minutes: NonNegativeFloat | None = None
    """`every_steps` never saves more often than this. The default is 2 on an accelerator, where a
    thousand steps may take seconds, and 0 on a CPU."""
    keep: int = Field(3, ge=2)
    """How many of the newest to keep, beside the one at the end of each phase."""


class HeldOutConfig(Settings):
    every_steps: PositiveInt = 5000
    """Steps between measurements. The end of each phase gets one too."""
    examples: PositiveInt = 4096
    """At most this many pairs, the same ones with the same masks each time."""


@dataclasses.dataclass(frozen=True)
class Phase:
    """A phase with its defaults filled in, and its place in the run."""

    index: int
    length: int
    batch_size: int
    accumulate: int
    start: int  # updates done when it begins
    end: int
    only_embeddings: bool = False
    first_example: int = 0

    def check_divides(self, devices: int) -> None:
        if self.batch_size % (devices * self.accumulate):
            raise UserError(
                f"bert.batch_size: {self.batch_size} examples (at length {self.length}) do not "
                f"divide among {devices} device(s) in {self.accumulate} pass(es). Use a multiple "
                f"of {devices * self.accumulate}, or change bert.accumulate."
            )


class BertConfig(Settings):
    recipe: RecipeName = unrecorded("paper")
    """The [defaults](models.md#recipes) of the other keys. `fast` trains a modern encoder from
    scratch, and `adapt` continues a public model. This page has the defaults of `paper`."""
    init: InitConfig | None = None
    model: ModelConfig = ModelConfig()
    embeddings: Literal["random", "counted"] = "random"
    """How they start, without `init`. `counted` ones come from which pieces occur together."""
    examples: Layout | None = None
    """`pairs` are the paper's, for masked words and next sentences. `packed` rows are filled with
    documents that do not see each other, for masked words alone. They are the default, and
    the only choice, for a `modernbert`."""
    batch_size: PositiveInt = 256
    """Examples in one update, over all devices."""
    phases: tuple[PhaseConfig, ...] = Field(
        (PhaseConfig(length=128, steps=900_000), PhaseConfig(length=512, steps=100_000)),
        min_length=1,
    )
    masking: MaskingConfig = MaskingConfig()
    sampled_pieces: PositiveInt | None = None
    """In training, set each masked piece against only so many others, drawn anew in each step."""
    optimizer: OptimizerConfig = OptimizerConfig()
    precision: Literal["auto", "bfloat16", "float32"] = unrecorded("auto")
    """Of activations, or on a CPU of the layers' products alone. `auto` is bfloat16 on TPUs and on
    GPUs that have it."""
    accumulate: PositiveInt = unrecorded(1)
    """Work through each batch in this many passes, to save memory. It is still one update."""
    sharding: Literal["data", "full"] = unrecorded("full")
    """`data` keeps all weights and moments on every device; `full` gives each device a share."""
    remat: bool = unrecorded(False)
    """Recompute each layer in the backward pass, to save memory."""
    fused_attention: bool | None = unrecorded(None)
    """Use the hardware's attention kernel, where it has one and attention dropout is 0. The default
    is yes on TPUs and on Hopper GPUs, such as the H100."""
    checkpoint: CheckpointConfig = unrecorded(CheckpointConfig())
    held_out: HeldOutConfig = unrecorded(HeldOutConfig())
    log_every: PositiveInt = unrecorded(100)
    """Steps between lines of metrics.jsonl."""
    profile_steps: tuple[NonNegativeInt, PositiveInt] | None = unrecorded(None)
    """Record a profiler trace from the first of these steps to the second."""

    @model_validator(mode="wrap")
    @classmethod
    def _follows_recipe(cls, given: Any, validate: Any) -> Any:
        if not (isinstance(given, dict) and (preset := PRESETS.get(str(given.get("recipe"))))):
            return validate(given)
        if isinstance(given.get("init"), str):
            given = given | {"init": {"model": given["init"]}}
        config = validate(overridden(preset, given))
        steps = sum(phase.steps for phase in config.phases)
        examples = steps * config.batch_size
        scaled = scaled_settings(config.recipe, steps, examples, config.model, not config.init)
        return validate(overridden(overridden(preset, scaled), given))

    @model_validator(mode="after")
    def _phases_are_possible(self) -> Self:
        if not self.model.has_pooler and self.examples == "pairs":
            raise refusal("examples", "a `modernbert` does not predict the next sentence")
        shortest = 0
        is_known = not self.init or "positions" in self.model.model_fields_set
        for phase in self.schedule()[-len(self.phases) :]:
            key = f"phases.{phase.index}"
            if is_known and phase.length > self.model.positions:
                raise refusal(f"{key}.length", f"over bert.model.positions, {self.model.positions}")
            if phase.length <= shortest:
                raise refusal(f"{key}.length", "each phase must be longer than the one before")
            if phase.batch_size % phase.accumulate:
                in_phase = self.phases[phase.index].accumulate
                message = f"{phase.accumulate} does not divide the batch size, {phase.batch_size}"
                raise refusal(f"{key}.accumulate" if in_phase else "accumulate", message)
            shortest = phase.length
        if self.profile_steps and self.profile_steps[0] >= self.profile_steps[1]:
            raise refusal("profile_steps", "the first step must come before the second")
        return self

    def recorded(self) -> dict[str, Any]:
        settings = super().recorded()
        settings["recipe"] = self.recipe
        for phase in settings["phases"]:
            phase["batch_size"] = phase["batch_size"] or self.batch_size
        shape = settings["model"]
        if self.init:  # what is not given comes from the model that it starts from
            shape |= dict.fromkeys(shape.keys() - self.model.model_fields_set)
            if shape["attention_dropout"] is None:
                shape["attention_dropout"] = shape["dropout"]
        else:
            shape["feed_forward"] = self.model.inner
            shape["attention_dropout"] = self.model.attention_rate
            settings["examples"] = self.layout
        return settings

    def scored_pieces(self, vocab_size: int) -> int:
        """How many get a logit in training. A sample of most of them would save nothing."""
        sampled = self.sampled_pieces or vocab_size
        return sampled if 2 * sampled < vocab_size else vocab_size

    @property
    def layout(self) -> Layout:
        return self.examples or ("pairs" if self.model.has_pooler else "packed")

    @property
    def embedding_steps(self) -> int:
        return self.init.embedding_steps if self.init else 0

    @property
    def steps(self) -> int:
        return self.embedding_steps + sum(phase.steps for phase in self.phases)

    def schedule(self) -> list[Phase]:
        phases, start = [], self.embedding_steps
        for index, given in enumerate(self.phases):
            size, passes = given.batch_size or self.batch_size, given.accumulate or self.accumulate
            phases.append(Phase(index, given.length, size, passes, start, start + given.steps))
            start += given.steps
        if early := (first := phases[0]).start:
            phases[:1] = (
                dataclasses.replace(first, start=0, end=early, only_embeddings=True),
                dataclasses.replace(first, first_example=early * first.batch_size),
            )
        return phases
