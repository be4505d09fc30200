"""A BERT or one of its relatives to fine-tune: this run's, or anyone's."""

import errno
import logging
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

from pydantic import PrivateAttr

from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.interop.card import language_name
from bert_flax.interop.hub import model_files, pin
from tasks.data.task import Task
from tasks.kinds import Kind, Problem
from tasks.systems.blend import WithLinear
from tasks.systems.encoder_settings import EncoderSettings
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
from tasks.systems.perceptron import PerceptronSystem
from tasks.systems.system import Config, Fitted, System, Workspace

if TYPE_CHECKING:
    from bert_flax.interop.weights import Pretrained
    from tasks.systems.fine_tuned import FittedBert
    from tasks.systems.fine_tuning import Mixture
    from tasks.systems.training import Training

log = logging.getLogger(__name__)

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


class OwnBert(NamedTuple):
    """The BERT that the run trains, if it trains one."""

    export: str | None = None  # its folder
    adapted_from: str | None = None
    language: str = ""


class BertSystem(EncoderSettings):
    packages = ("scikit-learn", "tokenizers")
    covered = ("pretrained", "teacher", "teacher_words", "crf", "linear", "recipe", "context")

    _own: OwnBert = PrivateAttr(OwnBert())

    def link(self, key: str, config: Config) -> Self:
        bert = config.bert
        export = os.fspath(config.folder.export) if bert else None
        adapted_from = bert.init.model if bert and bert.init else None
        linked = self.with_preset(bert)
        linked._own = OwnBert(export, adapted_from, config.language)
        return linked

    def _baseline(self, kind: Kind) -> System:
        if kind.labels_words:
            return PerceptronSystem(type="perceptron")
        return SvmSystem(type="svm", stems=not self.model)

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
        from tasks.systems.fine_tuning import FineTuner

        settings = self.resolve(task.kind)
        tuner = FineTuner(settings, task, self._source(task, run), self._mixture(task, run))
        return tuner.training(run.folder)

    def fit(
        self, task: Task, seed: int, run: Workspace, checkpoint: Path | None = None, rate: float = 0
    ) -> Fitted:
        if not self.has_linear(task.kind):
            return super().fit(task, seed, run, checkpoint, rate)
        # The baseline has no checkpoint, so it is fitted before the encoder, which can resume.
        linear = self._baseline(task.kind).fit(task, seed, run)
        encoder = super().fit(task, seed, run, checkpoint, rate)
        return WithLinear.fit(cast("FittedBert", encoder), linear, task)

    def load(self, folder: Path, run: Workspace) -> Fitted:
        from tasks.systems import fine_tuned
        from tasks.systems.heads import WordSoftmax

        encoder = fine_tuned.load(folder, self.precision)
        if self.freeze_layers is not None:
            encoder = encoder.sharing(self.freeze_layers)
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
        key = name, self.keep_layers
        return run.once("model", key, lambda: self._shortened(name, load_pretrained(name)))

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
        settings = {"epochs": epochs, "vocab_size": None, "revision": self.commit}
        summary = self._summary("{model}")
        return Description(summary, tuple(notes), self.packages, settings, self.covered)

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
