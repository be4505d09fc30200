"""The keys of a `type: bert` system, and how those that are not set get their values."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from bert_flax.pretraining.config import BertConfig, RecipeName, rate_for_width
from bert_flax.settings import Internal, ModelChoice, ModelName, Name, Share, refusal
from tasks.kinds import Kind, Problem
from tasks.systems import presets
from tasks.systems.neural import NeuralSystem, Rates

MOST_WORDS = 10_000_000  # a student holds its transfer set in memory
HEAD_WIDTH = 32  # of each attention head, in a student that sets `hidden`
# Each of a student's keys, with the other key that it needs.
_STUDENT_KEYS = {
    "teacher_words": "teacher",
    "layers": "teacher",
    "hidden": "layers",
    "vocab_size": "layers",
}


class EncoderSettings(NeuralSystem, ModelChoice):
    type: Literal["bert"]
    model: ModelName | None = None
    """A transformers folder or a hub name. The default is the BERT that this run trains."""
    pretrained: bool = True
    """False is a control: the same shape and vocabulary, with random weights."""
    recipe: RecipeName | None = None
    """Chooses the [defaults](models.md#fine-tuning) of the keys below. Those shown here are for
    `paper`. This run's BERT defaults to the recipe that it was pre-trained with, and any other
    model to `paper`."""
    epochs: PositiveInt | None = None
    """Passes through the training set. The default is 3, and more for a treebank."""
    steps: PositiveInt | None = None
    """In place of `epochs`: each task gets enough epochs for about this many updates. That is from
    1 to 25 epochs, or to 8 with the `adapt` recipe. A treebank gets up to 30, or 60 with `fast`.
    A long text counts once, though its windows take further updates."""
    learning_rate: Rates | None = None
    """One rate, or a list from which the best on dev is kept. The default is 2e-5 for whole texts
    and 5e-5 for words. A small model needs a higher rate."""
    batch_size: PositiveInt | None = None
    """The default is 16 for whole texts and treebanks, and 8 for tagging and entities."""
    length: int = Field(128, ge=8)
    """The most pieces in a window. A longer text is read in several, and gets their mean logits."""
    warmup: Share | None = None
    """The share of the steps over which the learning rate rises. The default is 0.1, but 0 for
    tagging and entities."""
    dropout: Share | None = None
    """The default is the model's own."""
    masking: Share = 0
    """The share of the training pieces that are replaced by [MASK], anew in each epoch."""
    layer_decay: float = Field(1, gt=0, le=1)
    """Each layer's rate is this share of the rate of the layer above."""
    freeze_layers: NonNegativeInt | None = None
    """Do not train the embeddings and this many of the lowest layers, which saves time and memory.
    Their states are [computed once](models.md#middle-layers). 0 freezes only the embeddings. The
    default is to train everything."""
    keep_layers: PositiveInt | None = None
    """Drop the layers above this many. If it equals `freeze_layers`, only a small BiLSTM is
    trained, which reads several of the frozen layers."""
    context: bool = False
    """For tagging and entities: neighbouring sentences of a document [share a
    row](models.md#context), in training and in prediction, if that helps on dev."""
    best_epoch: bool = False
    """Keep the epoch that is best on dev, not the last, unless dev is too small to tell."""
    crf: bool = False
    """For tagging and entities, add a CRF, which chooses a sentence's labels together."""
    linear: bool = False
    """Also fit the task's linear baseline, and add its scores with a weight that is fitted on dev.
    It does not apply to a treebank."""
    # Every fit of this type records the five keys of a `StudentSystem`, so they are defined here.
    teacher: Name | None = None
    """The name of another system or an ensemble. The teacher labels the corpus, and this system
    learns from those labels as well as from the training set. [Students](models.md#students) have
    defaults of their own."""
    teacher_words: int | None = Field(None, ge=0, le=MOST_WORDS)
    """How many words the teacher labels for each task. The default is the whole corpus, up to ten
    million. 0 is a control: the student learns from the training set alone."""
    layers: PositiveInt | None = Field(None, le=256)
    """In place of `model`: the student starts from this many of its teacher's lowest layers."""
    hidden: PositiveInt | None = Field(None, multiple_of=HEAD_WIDTH)
    """Makes the student's `layers` new ones of this width. Only the embeddings then come from the
    teacher."""
    vocab_size: int = Field(30_000, ge=100)
    """A student with `layers` keeps at most this many of its teacher's pieces."""
    precision: Literal["auto", "bfloat16", "float32"] = "auto"
    """As `bert.precision`. With `auto`, a CPU may run a wide model's frozen layers, and a wide
    teacher's labelling, in int8."""
    # Without `epochs`: the updates to aim for, and the fewest and most epochs.
    epoch_rule: Internal[tuple[int, int, int] | None] = None
    # Without `learning_rate`: the rate at a width of 256, which is scaled to the model's.
    base_rate: Internal[float | None] = None

    @model_validator(mode="wrap")
    @classmethod
    def _null_is_set(cls, given: Any, validate: Any) -> Any:
        """A key that is `null` has its plain default, and takes no value from a recipe."""
        system = validate(given)
        if isinstance(given, dict):
            system.model_fields_set.update(given.keys() & cls.model_fields.keys())
        return system

    @model_validator(mode="after")
    def _keys_fit_together(self) -> Self:
        if self.freeze_layers is not None and not self.pretrained:
            raise refusal("freeze_layers", "with `pretrained: false`, they would stay random")
        if self.keep_layers and self.keep_layers < (self.freeze_layers or 0):
            raise refusal("keep_layers", f"keep at least the {self.freeze_layers} frozen layers")
        if self.epochs and self.steps:
            raise refusal("steps", "give this or `epochs`, not both")
        for key, needed in _STUDENT_KEYS.items():
            is_given = getattr(self, key) != type(self).model_fields[key].default
            if is_given and not getattr(self, needed):
                raise refusal(key, f"this needs `{needed}` too")
        if self.layers and self.model:
            raise refusal("layers", "give this or `model`, not both: its teacher gives the layers")
        return self

    def with_preset(self, bert: BertConfig | None) -> Self:
        """A copy with its recipe's values that suit every task. `bert` is the run's section."""
        preset = self._preset(bert if self._starts_from_export else None)
        unset = {key: value for key, value in preset.items() if key not in self.model_fields_set}
        return self.model_copy(update=unset | {"recipe": preset["recipe"]})

    def _preset(self, bert: BertConfig | None, usual: RecipeName = "paper") -> dict[str, Any]:
        recipe = self.recipe or (bert.recipe if bert else usual)
        preset = presets.PRESETS[recipe] | {"recipe": recipe}
        if recipe == "fast" and bert and not bert.init:  # no other model's width is known yet
            preset["learning_rate"] = (rate_for_width(presets.FAST_RATE, bert.model.hidden),)
        return preset

    def defaults(self, kind: Kind) -> dict[str, Any]:
        recipe = self.recipe or "paper"
        defaults = dict.fromkeys(("epochs", "epoch_rule", "base_rate"))
        defaults |= presets.by_kind(recipe, kind)
        if self._has_readout:
            defaults |= presets.READOUT
        elif self.keep_layers and recipe == "adapt":
            defaults["learning_rate"] = [presets.MIDDLE_RATE]
        if self.steps:  # then the epochs depend on the amount of training data
            defaults["epochs"] = None
        if self.epochs:
            del defaults["epoch_rule"]
        elif not defaults["epochs"]:
            rules = presets.PARSER_EPOCHS if kind.problem is Problem.TREE else presets.EPOCHS
            defaults["epoch_rule"] = presets.READOUT_EPOCHS if self._has_readout else rules[recipe]
        if self.learning_rate:
            del defaults["base_rate"]
        return defaults

    def epochs_for(self, items: int) -> int:
        """Once it is resolved: the number of epochs, if each has this many items."""
        if self.epochs:
            return self.epochs
        assert self.epoch_rule and self.batch_size
        steps, fewest, most = self.epoch_rule
        if self.steps:
            steps = self.steps
            fewest = 1
        steps_in_epoch = -(-items // self.batch_size)
        return min(max(round(steps / steps_in_epoch), fewest), most)

    def has_crf(self, kind: Kind) -> bool:
        return self.crf and kind.problem is Problem.TAGS

    def has_context(self, kind: Kind) -> bool:
        return self.context and kind.problem is Problem.TAGS

    @property
    def _has_readout(self) -> bool:
        return self.keep_layers is not None and self.keep_layers == self.freeze_layers

    def has_linear(self, kind: Kind) -> bool:
        return self.linear and kind.problem is not Problem.TREE

    @property
    def _starts_from_export(self) -> bool:
        return not (self.model or self.layers)
