"""A BERT or one of its relatives to fine-tune: this run's, or anyone's."""

import dataclasses
import errno
import logging
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, cast

from pydantic import Field, NonNegativeInt, PositiveInt, PrivateAttr, model_validator

from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.interop.card import language_name
from bert_flax.interop.hub import model_files, pin
from bert_flax.pretraining.config import BertConfig, RecipeName, rate_for_width
from bert_flax.settings import Internal, ModelChoice, ModelName, Name, Share, refusal
from tasks.data.task import Task
from tasks.kinds import Kind, Problem
from tasks.systems.blend import WithLinear
from tasks.systems.facts import (
    ENDS_IN_A_CRF,
    Description,
    EncoderWork,
    Lineage,
    Origin,
    Start,
    Work,
    public_name,
)
from tasks.systems.linear import SvmSystem
from tasks.systems.neural import NeuralSystem, Rates
from tasks.systems.perceptron import PerceptronSystem
from tasks.systems.system import Config, Fitted, System, Workspace

if TYPE_CHECKING:
    from bert_flax.interop.weights import Pretrained
    from tasks.systems.fine_tuned import FittedBert
    from tasks.systems.fine_tuning import Mixture
    from tasks.systems.training import Training

log = logging.getLogger(__name__)

_PRESETS: dict[RecipeName, dict[str, Any]] = {
    "paper": {},
    "fast": {"dropout": 0.1, "masking": 0.15, "crf": True, "best_epoch": True, "linear": True},
    "adapt": {"dropout": 0.1, "crf": True, "best_epoch": True, "linear": True},
}

# Each is (updates, fewest epochs, most epochs). A fit gets the epochs that make about that many
# updates, so a small training set gets more.
_EPOCHS = {"paper": (0, 3, 25), "fast": (2000, 4, 25), "adapt": (600, 3, 8)}
# A parser has far more new weights to learn than a tagger. The paper has no parser to follow.
_PARSER_EPOCHS = {"paper": (2700, 3, 30), "fast": (10_000, 6, 60), "adapt": (2700, 3, 30)}
_FAST_RATE = 5e-4  # at a width of 256
# With every layer frozen, all the weights that are trained are new.
_READOUT = {"epochs": None, "learning_rate": [1.5e-3], "base_rate": None, "warmup": 0.1}
_READOUT_EPOCHS = (1500, 3, 25)


_NOTE_ON_TREES = (
    "it predicts tags, features, lemmas as edit scripts, and a tree by biaffine attention "
    "[@dozat-manning-2017-deep]."
)
_NOTE_ON_READOUT = "no layer is trained, only a BiLSTM that reads several of them."
_NOTE_ON_CONTEXT = "neighbouring sentences of a document share a row, if that helps on dev."
_NOTE_ON_LINEAR = (
    "the scores of a linear model (a perceptron for words, an SVM for texts) are mixed into the "
    "encoder's."
)


def by_kind(recipe: RecipeName, kind: Kind) -> dict[str, Any]:
    if recipe == "fast":
        return {"batch_size": 16, "learning_rate": None, "base_rate": _FAST_RATE, "warmup": 0.1}
    if recipe == "adapt" or kind.problem is Problem.TREE:
        return {"batch_size": 16, "learning_rate": [5e-5], "warmup": 0.1}
    # For texts these are the paper's settings. For words they are the defaults of the transformers
    # example that the paper used.
    if kind.labels_words:
        return {"epochs": 3, "batch_size": 8, "learning_rate": [5e-5], "warmup": 0.0}
    return {"epochs": 3, "batch_size": 16, "learning_rate": [2e-5], "warmup": 0.1}


class OwnBert(NamedTuple):
    """The BERT that the run trains, if it trains one."""

    export: str | None = None  # its folder
    adapted_from: str | None = None
    language: str = ""


MOST_WORDS = 10_000_000  # a student holds its transfer set in memory
HEAD_WIDTH = 32  # of each attention head, in a student that sets `hidden`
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
    Their states are [computed once](recipes.md#middle-layers). 0 freezes only the embeddings. The
    default is to train everything."""
    keep_layers: PositiveInt | None = None
    """Drop the layers above this many. If it equals `freeze_layers`, only a small BiLSTM is
    trained, which reads several of the frozen layers."""
    context: bool = False
    """For tagging and entities: neighbouring sentences of a document [share a
    row](recipes.md#context), in training and in prediction, if that helps on dev."""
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

    _own: OwnBert = PrivateAttr(OwnBert())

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
        if self.keep_layers and self.keep_layers < (self.freeze_layers or 0):
            raise refusal("keep_layers", f"keep at least the {self.freeze_layers} frozen layers")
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

    # Defaults

    def link(self, key: str, config: Config) -> Self:
        bert = config.bert
        export = os.fspath(config.folder.export) if bert else None
        adapted_from = bert.init.model if bert and bert.init else None
        linked = self.with_preset(bert)
        linked._own = OwnBert(export, adapted_from, config.language)
        return linked

    def with_preset(self, bert: BertConfig | None) -> Self:
        """A copy with its recipe's values that suit every task. `bert` is the run's section."""
        preset = self._preset(bert if self._starts_from_export else None)
        unset = {key: value for key, value in preset.items() if key not in self.model_fields_set}
        return self.model_copy(update=unset | {"recipe": preset["recipe"]})

    def _preset(self, bert: BertConfig | None, usual: RecipeName = "paper") -> dict[str, Any]:
        recipe = self.recipe or (bert.recipe if bert else usual)
        preset = _PRESETS[recipe] | {"recipe": recipe}
        if recipe == "fast" and bert and not bert.init:  # no other model's width is known yet
            preset["learning_rate"] = (rate_for_width(_FAST_RATE, bert.model.hidden),)
        return preset

    def defaults(self, kind: Kind) -> dict[str, Any]:
        recipe = self.recipe or "paper"
        defaults = dict.fromkeys(("epochs", "epoch_rule", "base_rate")) | by_kind(recipe, kind)
        if self._has_readout:
            defaults |= _READOUT
        if self.steps:  # then the epochs depend on the amount of training data
            defaults["epochs"] = None
        if self.epochs:
            del defaults["epoch_rule"]
        elif not defaults["epochs"]:
            rules = _PARSER_EPOCHS if kind.problem is Problem.TREE else _EPOCHS
            defaults["epoch_rule"] = _READOUT_EPOCHS if self._has_readout else rules[recipe]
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

    def _baseline(self, kind: Kind) -> System:
        if kind.labels_words:
            return PerceptronSystem(type="perceptron")
        return SvmSystem(type="svm", stems=not self.model)

    @property
    def _starts_from_export(self) -> bool:
        return not (self.model or self.layers)

    # Fitting

    def check(self) -> None:
        if not self.model:
            return
        from bert_flax.interop.weights import load_pretrained

        pin(self)
        name = str(self.pinned_model)
        source = load_pretrained(name, draw=False)
        self._shortened(name, source)
        if source.fresh:
            log.info("%s has no %s: newly initialised.", name, " or ".join(source.fresh))

    def training(self, task: Task, run: Workspace) -> "Training":
        from tasks.systems import fine_tuning

        source = self._source(task, run)
        mixture = self._mixture(task, run)
        system = self.resolve(task.kind)
        epochs = system.epochs_for(len(mixture.inputs if mixture else task.train))
        rates = system.learning_rate
        if system.base_rate and not rates:
            rates = (rate_for_width(system.base_rate, source.config.hidden),)
        keys = dict(system) | {
            "epochs": epochs,
            "learning_rate": rates,
            "crf": self.has_crf(task.kind),
            "context": self.has_context(task.kind),
            "best_epoch": self.best_epoch and not task.cross_fits,
        }
        options = fine_tuning.Options._make(keys[key] for key in fine_tuning.Options._fields)
        tuner = fine_tuning.FineTuner(options, task, source, mixture)
        return tuner.training(run.folder)

    def fit_or_resume(
        self,
        task: Task,
        seed: int,
        run: Workspace,
        checkpoint: Path | None,
        chosen: Mapping[str, Any],
    ) -> Fitted:
        if not self.has_linear(task.kind):
            return super().fit_or_resume(task, seed, run, checkpoint, chosen)
        # The baseline has no checkpoint, so it is fitted before the encoder, which can resume.
        linear = self._baseline(task.kind).fit(task, seed, run)
        encoder = super().fit_or_resume(task, seed, run, checkpoint, chosen)
        return WithLinear.fit(cast("FittedBert", encoder), linear, task)

    def load(self, folder: Path, run: Workspace) -> Fitted:
        from tasks.systems import fine_tuned
        from tasks.systems.heads import WordSoftmax

        encoder = fine_tuned.load(folder, self.precision)
        encoder = dataclasses.replace(encoder, frozen=self.freeze_layers)
        # A record of format 1 would not show the loss, and the fit would answer differently.
        if self.crf and type(encoder.head) is WordSoftmax:
            raise FileNotFoundError(errno.ENOENT, "No such folder", str(folder / "crf"))
        return WithLinear.load(encoder, folder, run) if (folder / "linear").exists() else encoder

    def load_as_transformers(self, folder: Path) -> Fitted:
        from tasks.systems import fine_tuned

        return fine_tuned.load(folder, self.precision, only_export=True)

    def _source(self, task: Task, run: Workspace) -> "Pretrained":
        from bert_flax.interop.weights import load_pretrained

        name = self.pinned_model or str(run.folder / "export")
        return run.once("model", name, lambda: self._shortened(name, load_pretrained(name)))

    def _mixture(self, task: Task, run: Workspace) -> "Mixture | None":
        return None

    def _shortened(self, name: str, source: "Pretrained") -> "Pretrained":
        """The model with only `keep_layers`. This refuses more layers than it has."""
        layers = source.config.layers
        if (self.keep_layers or 0) > layers:
            raise UserError(f"`keep_layers` is {self.keep_layers}, and {name} has only {layers}.")
        if not self.keep_layers and (self.freeze_layers or 0) >= layers:
            raise UserError(
                f"`freeze_layers` is {self.freeze_layers}, which leaves no layer of {name} to "
                f"train. Give at most {layers - 1} or, to train only a head, set both it and "
                f"`keep_layers` to {layers}."
            )
        return source.lowest(self.keep_layers or layers)

    # What it says of itself

    def needs(self, task: str | None = None) -> tuple[str, ...]:
        if self.model:
            return ()
        return ("export", "corpus") if self.linear else ("export",)

    def outside_files(self) -> list[Path]:
        return model_files(self.model) if self.model else []

    def start(self) -> Start:
        return Start(self.pinned_model, keep_layers=self.keep_layers)

    def model_choice(self) -> Self:
        return self

    def device_precision(self) -> str:
        return self.precision

    def work(self, kind: Kind, sections: Mapping[str, Any]) -> Work:
        system = self.resolve(kind)
        assert system.batch_size
        encoder = EncoderWork(
            epochs=system.epochs_for,
            batch_size=system.batch_size,
            length=self.length,
            trials=len(system.searched_rates()) or 1,
            precision=self.precision,
            truncate=self.truncate,
            freeze_layers=self.freeze_layers,
            masking=bool(self.masking),
            context=self.has_context(kind),
            best_epoch=self.best_epoch,
            crf=self.has_crf(kind),
        )
        if not self.has_linear(kind):
            return Work(rate=0, encoder=encoder)
        return self._baseline(kind).work(kind, sections)._replace(encoder=encoder)

    def describe(self, task: Task) -> Description:
        notes = [ENDS_IN_A_CRF] if self.has_crf(task.kind) else []
        notes += [_NOTE_ON_TREES] if task.kind.problem is Problem.TREE else []
        notes += [_NOTE_ON_READOUT] if self._has_readout else []
        notes += [_NOTE_ON_CONTEXT] if self.has_context(task.kind) else []
        notes += [_NOTE_ON_LINEAR] if self.has_linear(task.kind) else []
        epochs = self.resolve(task.kind).epochs_for(len(task.augmented().train))
        return Description(
            self._summary("{model}"),
            tuple(notes),
            packages=("scikit-learn", "tokenizers"),
            settings={"epochs": epochs, "vocab_size": None, "revision": self.commit},
            covered=(
                "pretrained",
                "teacher",
                "teacher_words",
                "crf",
                "linear",
                "recipe",
                "context",
            ),
        )

    def _summary(self, model: str) -> str:
        verb = "fine-tunes" if self.pretrained else "trains, from random weights, the shape of"
        optimizer = "AdamW [@loshchilov-hutter-2019-decoupled], with linear warm-up and decay"
        return f"{verb} {model} by {optimizer}."

    def lineage(self) -> Lineage:
        outside = None if self.model == self._own.export else self.model
        card = f"Trained from {self.first_weights()}."
        if not self.pretrained:
            return Lineage("none", outside, card=card)
        origin: Origin = "outside" if outside else "bert"
        return Lineage(origin, outside, outside or self._own.adapted_from, card=card)

    def first_weights(self) -> str:
        """For a card: what its training started from."""
        if not self.pretrained:
            return "random weights"
        if self.model not in (None, self._own.export):
            return str(public_name(self.model))
        corpus = f"a corpus in {language_name(self._own.language)}"
        if self._own.adapted_from:
            return f"{public_name(self._own.adapted_from)}, adapted to {corpus}"
        return f"an encoder pre-trained on {corpus}"

    def scores_the_export(self) -> bool:
        return self.pretrained and self._starts_from_export

    def left_out_by_transformers(self, kind: Kind) -> list[str] | None:
        if self._has_readout:
            return None
        parts = ["a CRF"] if self.has_crf(kind) else []
        parts += ["context"] if self.has_context(kind) else []
        return parts + (["a linear part"] if self.has_linear(kind) else [])
