"""A BERT or one of its relatives to fine-tune: this run's, or anyone's."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Self, cast

from pydantic import Field, NonNegativeInt, PositiveInt, PrivateAttr, model_validator

from bert_flax.files import Path
from bert_flax.interop.hub import model_files, model_folder, pin
from bert_flax.interop.shape import read_shape
from bert_flax.pretraining.recipes import RecipeName, rate_for_width
from bert_flax.settings import Internal, ModelChoice, ModelName, Name, Share, refusal
from tasks.data.task import Task
from tasks.kinds import Kind
from tasks.systems.neural import NeuralSystem, Rates
from tasks.systems.student import HEAD_WIDTH, MOST_WORDS, Teacher, best_model
from tasks.systems.system import Fitted, Workspace

if TYPE_CHECKING:
    from tasks.systems.blend import WithLinear
    from tasks.systems.fine_tuned import FittedBert
    from tasks.systems.training import Problem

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


# Each of a student's keys, with the other key that it needs.
_STUDENT_KEYS = {
    "teacher_words": "teacher",
    "layers": "teacher",
    "hidden": "layers",
    "vocab_size": "layers",
}


class BertSystem(NeuralSystem, ModelChoice):
    type: Literal["bert"]
    model: ModelName | None = None
    """A transformers folder or a hub name. The default is the BERT that this run trains."""
    pretrained: bool = True
    """False is a control: the same shape and vocabulary, with random weights."""
    recipe: RecipeName | None = None
    """Chooses the [defaults](recipes.md#fine-tuning) of the keys below. Those shown here are for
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
    0 freezes only the embeddings. The default is to train everything."""
    best_epoch: bool = False
    """Keep the epoch that is best on dev, not the last."""
    crf: bool = False
    """For tagging and entities, add a CRF, which chooses a sentence's labels together."""
    linear: bool = False
    """Also fit the task's linear baseline, and add its scores with a weight that is fitted on dev.
    It does not apply to a treebank."""
    teacher: Name | None = None
    """The name of another system or an ensemble. The teacher labels the corpus, and this system
    learns from those labels as well as from the training set. [Students](students.md) have defaults
    of their own."""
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
    """As `bert.precision`. With `auto`, a wide teacher may label the corpus in int8."""
    # Without `epochs`: the updates to aim for, and the fewest and most epochs.
    epoch_rule: Internal[tuple[int, int, int] | None] = None
    # Without `learning_rate`: the rate at a width of 256, which is scaled to the model's.
    base_rate: Internal[float | None] = None

    _teachers: Mapping[str, Teacher] = PrivateAttr({})  # by task
    _base_model: str | None = PrivateAttr(None)  # the base model of the teacher that it is cut from

    @model_validator(mode="wrap")
    @classmethod
    def _null_is_set(cls, given: Any, validate: Any) -> Any:
        """A key that is `null` has its plain default, and takes no value from a recipe."""
        system = validate(given)
        if isinstance(given, dict):
            system.model_fields_set.update(given.keys() & cls.model_fields.keys())
        return system

    @model_validator(mode="after")
    def _freezes_only_pretrained_layers(self) -> Self:
        if self.freeze_layers is not None and not self.pretrained:
            raise refusal("freeze_layers", "with `pretrained: false`, they would stay random")
        return self

    @model_validator(mode="after")
    def _has_epochs_or_steps(self) -> Self:
        if self.epochs and self.steps:
            raise refusal("steps", "give this or `epochs`, not both")
        return self

    @model_validator(mode="after")
    def _is_one_kind_of_student(self) -> Self:
        for key, needed in _STUDENT_KEYS.items():
            is_given = getattr(self, key) != type(self).model_fields[key].default
            if is_given and not getattr(self, needed):
                raise refusal(key, f"this needs `{needed}` too")
        if self.layers and self.model:
            raise refusal(
                "layers", "give this or `model`, not both: the layers come from the teacher"
            )
        return self

    def with_teachers(self, teachers: Mapping[str, Teacher], base_model: str | None) -> Self:
        system = self.model_copy(update={"tasks": tuple(teachers)})
        system._teachers, system._base_model = teachers, base_model
        return system

    def teacher_of(self, task: str) -> Teacher:
        return self._teachers[task]

    def taught_by(self, task: str) -> tuple[str, ...]:
        return self._teachers[task].stages if self.teacher else ()

    def has_crf(self, kind: Kind) -> bool:
        from tasks.systems.heads import CRF_HEADS

        return self.crf and kind.name in CRF_HEADS

    def has_linear(self, kind: Kind) -> bool:
        from tasks.systems.heads import ENCODER_HEADS

        return self.linear and ENCODER_HEADS[kind.name].takes_linear

    def base_model(self) -> str | None:
        """The name or folder of the model that it descends from, unless that is this run's."""
        return self.model or self._base_model

    def beside(self, sections: Mapping[str, Any]) -> Self:
        bert = sections.get("bert") if self._starts_from_export else None
        usual: RecipeName = "fast" if self.hidden else "adapt" if self.layers else "paper"
        recipe: RecipeName = self.recipe or (bert.recipe if bert else usual)
        preset = for_model(recipe, bert.model.hidden if bert and not bert.init else None)
        if self.teacher:
            preset = preset | for_student(self.hidden)
        preset = {key: value for key, value in preset.items() if key not in self.model_fields_set}
        return self.model_copy(update=preset | {"recipe": recipe})

    def for_task(self, task: Task, items: int | None = None) -> Self:
        """A copy with the defaults that depend on the task filled in.

        `items` is the size of a student's epoch, which is larger than the training set.
        """
        system = self.resolved(task.kind)
        if system.epochs or not (system.epoch_rule and system.batch_size):
            return system
        steps = -(-(items or len(task.train)) // system.batch_size)
        epochs = epochs_for(system.epoch_rule, steps, self.steps)
        return system.model_copy(update={"epochs": epochs})

    def needs(self, task: str | None = None) -> tuple[str, ...]:
        taught = self.taught_by(task) if task else ()
        if self.layers:
            return ("corpus", *taught)
        if self.model:
            return taught
        return ("export", "corpus", *taught) if self.linear else ("export", *taught)

    def pin_revision(self) -> str | None:
        return pin(self)

    def device_precision(self) -> str:
        return self.precision

    def outside_files(self) -> list[Path]:
        return model_files(self.model) if self.model else []

    def check(self) -> None:
        if self.model:
            from tasks.systems import fine_tuning

            pin(self)
            fine_tuning.check(self, str(self.pinned_model))

    def scores_the_export(self) -> bool:
        return self.pretrained and self._starts_from_export

    def defaults(self, kind: Kind) -> dict[str, Any]:
        recipe = self.recipe or "paper"
        defaults = dict.fromkeys(("epochs", "epoch_rule", "base_rate")) | by_kind(recipe, kind)
        if self.steps or self.teacher:  # then the epochs depend on the amount of training data
            defaults["epochs"] = None
        if not defaults["epochs"]:
            defaults["epoch_rule"] = epoch_rule(recipe, kind, bool(self.teacher))
        if self.epochs:
            del defaults["epoch_rule"]
        if self.learning_rate:
            del defaults["base_rate"]
        return defaults

    def problem(self, task: Task, run: Workspace) -> "Problem":
        from tasks.systems import fine_tuning

        system = self.resolved(task.kind).model_copy(update={"model": self.pinned_model})
        if system.base_rate and not system.learning_rate:
            rate = rate_for_width(system.base_rate, system._width(task, run))
            system = system.model_copy(update={"learning_rate": (rate,)})
        return fine_tuning.problem(system, task, run)

    def fit_or_resume(
        self,
        task: Task,
        seed: int,
        run: Workspace,
        checkpoint: Path | None,
        chosen: Mapping[str, Any],
    ) -> Fitted:
        from tasks.systems.blend import Linear, WithLinear, linear_system

        # The baseline has no checkpoint, so it is fitted before the encoder, which can resume.
        baseline = linear_system(task.kind.labels_words, has_corpus=not self.model)
        linear = baseline.fit(task, seed, run) if self.has_linear(task.kind) else None
        encoder = cast("FittedBert", super().fit_or_resume(task, seed, run, checkpoint, chosen))
        return WithLinear.fit(encoder, cast(Linear, linear), task) if linear else encoder

    def load(self, folder: Path, run: Workspace) -> "FittedBert | WithLinear":
        from tasks.systems import fine_tuning

        return fine_tuning.load(self, folder, run)

    def _width(self, task: Task, run: Workspace) -> int:
        if self.hidden:
            return self.hidden
        if self.layers:
            name = str(best_model(self.teacher_of(task.name).encoders, task.kind))
        else:
            name = self.model or str(run.folder / "export")
        with model_folder(name, weights=False) as folder:
            return read_shape(name, folder).config.hidden

    @property
    def _starts_from_export(self) -> bool:
        return not (self.model or self.layers)
